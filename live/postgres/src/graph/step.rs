//! The smallest steps that the server is asked to take, and what can come of them.

use std::collections::BTreeSet;

use reparent_apps::digest::Digest;
use smallvec::SmallVec;

use super::counters::{Counter, Reading};
use super::statements::StatementId;
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Pause, PauseKind};
use crate::sandbox::schema::RelationId;
use crate::wire::request::Transaction;

reparent_checker::ids!(pub(crate) ReplyId, pub(crate) DataId, pub(crate) SequencesId, pub(crate) OutcomeId);

/// The most connections on which one operation may send requests.
pub(crate) const MAX_CONNECTIONS: usize = 16;
/// How many pauses of one statement are all tried, of kind `Row` and of the other kinds. A later one is
/// tried if the statement has been seen to wait after it.
pub(crate) const FIRST_PAUSES: u32 = 32;
/// After so many pauses of kind `Row`, a session makes no more in its statement.
pub(crate) const MAX_ROW_PAUSES: usize = 256;

/// One connection of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot(u16);

/// Each process has a slot for each connection, and one for its clock.
const SLOTS: usize = MAX_CONNECTIONS + 1;

impl Slot {
    pub(crate) const fn new(process: usize, connection: usize) -> Slot {
        Slot((process * SLOTS + connection) as u16)
    }

    /// The mover of [`Action::Elapse`], which has no session.
    pub(crate) fn clock(process: usize) -> Slot {
        Slot::new(process, MAX_CONNECTIONS)
    }

    pub(crate) fn process(self) -> usize {
        usize::from(self.0) / SLOTS
    }

    pub(crate) fn connection(self) -> usize {
        usize::from(self.0) % SLOTS
    }
}

/// Each runs until its session is done, pauses or waits, and so do the sessions that it wakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// Unless it `syncs`, an implicit transaction stays open.
    Send {
        statement: StatementId,
        syncs: bool,
        /// Whether it also stops at the pauses of kind `Row`.
        splits_rows: bool,
        /// Whether the clock is read as it starts, for it or its transaction to ask for later.
        reads_clock: bool,
    },
    /// Goes on from a pause.
    Resume,
    /// Commits the implicit transaction.
    Sync,
    /// Fails the waiting statement as a deadlock's victim.
    Abort,
    Disconnect,
    /// Time passes. Only in a stall do the timeouts of the sessions that wait run out.
    Elapse {
        micros: i64,
        is_stall: bool,
    },
}

pub(crate) type Move = (Slot, Action);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Progress {
    /// The isolation level is the transaction's, or if there is none, the next one's.
    Done {
        reply: ReplyId,
        transaction: Transaction,
        isolation: Isolation,
    },
    Paused(Pause),
    /// It waits for these.
    Waiting(SmallVec<[Slot; 4]>),
}

impl Progress {
    pub(crate) fn pause(&self) -> Option<PauseKind> {
        if let Progress::Paused(pause) = self { Some(pause.kind) } else { None }
    }

    pub(crate) fn is_at_reading(&self) -> bool {
        matches!(self, Progress::Paused(pause) if pause.is_at_reading)
    }

    pub(crate) fn blockers(&self) -> &[Slot] {
        if let Progress::Waiting(blockers) = self { blockers } else { &[] }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Outcome {
    /// How far the mover has got, and then each session that it has woken; with what their
    /// transactions may have done so far.
    pub(crate) progress: Vec<(Slot, Progress, Effects)>,
    /// The data after a commit that has written, and which rows it has written.
    pub(crate) commit: Option<(DataId, Digest)>,
    /// The sequences, if one has changed.
    pub(crate) sequences: Option<SequencesId>,
    /// The sessions that have ended a transaction with writes.
    pub(crate) writers: Vec<Slot>,
    pub(crate) leftovers: Leftovers,
    /// Where a stall can strike: the sessions that are now idle in a transaction, and for how many microseconds each may be.
    pub(crate) idle_timeouts: Vec<(Slot, i64)>,
    pub(crate) readings: Vec<Reading>,
    /// The serializable sessions that have got new predicate locks, each with the table.
    pub(crate) readers: BTreeSet<(Slot, RelationId)>,
    /// The rows and the advisory keys that the mover has been seen to get, if it tries for locks without waiting.
    pub(crate) locked: Option<Digest>,
    /// The statements that have turned out to need the time at which they start.
    pub(crate) untimed: Vec<(Slot, StatementId)>,
    /// Whether the mover now waits behind another session, so that one commit could wake both.
    pub(crate) is_queued: bool,
    /// Whether the mover has paused, and its transaction has not written, locked a row or drawn a value.
    pub(crate) has_only_read: bool,
}

/// What a session still has when its client disconnects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Leftovers {
    /// Writes that it could still commit.
    pub(crate) writes: bool,
    /// An advisory lock that no end of a transaction frees.
    pub(crate) lock: bool,
}

impl Outcome {
    /// Whether the mover has paused before its transaction has locked any row, key or table.
    pub(crate) fn has_locked_nothing(&self) -> bool {
        let other_locks = Effects::ADVISORY | Effects::LOCKS_TABLE | Effects::CHANGES_SESSION;
        self.has_only_read && !self.progress[0].2.intersects(other_locks)
    }

    /// How often it has read the clock or taken a transaction id. Others can tell the order of those.
    pub(crate) fn shared_readings(&self) -> u64 {
        let is_shared = |reading: &&Reading| {
            matches!(reading.counter, Counter::Clock | Counter::TransactionIds)
        };
        self.readings.iter().filter(is_shared).count() as u64
    }

    /// Whether it has done either, or has drawn from a sequence.
    pub(crate) fn has_drawn_or_read(&self) -> bool {
        self.sequences.is_some() || self.shared_readings() > 0
    }

    /// Whether several sessions have run at once, so that it could have gone another way.
    pub(crate) fn is_raced(&self) -> bool {
        self.progress.len() > 1
    }
}
