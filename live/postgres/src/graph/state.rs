//! A name for a state of the server.
//!
//! A server cannot be copied or hashed. But its state follows from the committed data, the
//! sequences, and each session's *trail*: the steps of its open transaction, each with what
//! it can depend on (`transition`). Runs whose names agree are taken for one.

use std::collections::BTreeSet;

use reparent_apps::digest::Digest;
use reparent_apps::judge::serial::SequenceStart;
use reparent_apps::variant::Variant;
use smallvec::SmallVec;

use super::counters::Counters;
use super::statements::{PlanLabel, StatementId};
use super::step::{DataId, SequencesId, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Next, Pause, PauseKind};
use crate::sandbox::harness::Bodies;
use crate::sandbox::schema::RelationId;
use crate::wire::request::Transaction;

reparent_checker::ids!(pub(crate) StateId, pub(crate) SessionId, pub(crate) ConfigId);

/// Some values reveal the order of steps: transaction ids show which has written first. Runs that
/// differ in such an order must not be merged, so the order of these steps is part of a state's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ordered {
    #[default]
    None,
    /// The steps that take an id or commit, which decide the ids in the rows.
    TransactionIds,
    /// The steps that may write.
    Writes,
    /// Every step, so that no two runs are one.
    All,
}

/// What stays the same in a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    pub(crate) ordered: Ordered,
    /// The relations whose writes are ordered too, since code picks among their rows by where those lie.
    pub(crate) ordered_tables: BTreeSet<RelationId>,
    pub(crate) isolation: Isolation,
    pub(crate) bodies: Bodies,
    pub(crate) sequences: SequenceStart,
    pub(crate) variant: Variant,
    /// The tables whose rows are stored in the reverse of the setup's order.
    pub(crate) reversed: BTreeSet<RelationId>,
    /// The statements that are planned as on large tables.
    pub(crate) indexed: BTreeSet<PlanLabel>,
    /// Whether a wait can time out.
    pub(crate) times_out: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    pub(crate) config: ConfigId,
    /// The steps that are ordered.
    pub(crate) log: Digest,
    pub(crate) data: DataId,
    pub(crate) sequences: SequencesId,
    pub(crate) counters: Counters,
    /// Those that differ from a new one, in order.
    pub(crate) sessions: SmallVec<[(Slot, SessionId); 4]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Activity {
    #[default]
    Ready,
    Paused(Pause),
    Waiting(SmallVec<[Slot; 4]>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Session {
    /// The trails of its earlier transactions that have left something, and its prepared statements.
    pub(super) past: Digest,
    pub(super) trail: Digest,
    /// If it waits in a step that only locks: its trail before that step.
    pub(super) trail_before_wait: Option<Digest>,
    /// What the step in which it waits may do.
    pub(super) next_before_wait: Next,
    pub(crate) transaction: Transaction,
    /// `None` for the default level.
    pub(super) isolation: Option<Isolation>,
    pub(crate) activity: Activity,
    /// The statement that it is in, and how often that has paused: at rows, and elsewhere. A Sync is none.
    pub(crate) statement: Option<StatementId>,
    pub(crate) row_pauses: u32,
    pub(crate) pauses: u32,
    /// What its transaction may have done.
    pub(crate) effects: Effects,
    /// Whether its transaction may have taken a snapshot, and whether it is sure to have.
    pub(super) may_have_snapshot: bool,
    pub(crate) has_snapshot: bool,
    /// Whether it may hold a lock that stops a write.
    pub(super) has_locks: bool,
    /// The sum of the commits that it has been open across, and in order the serializable transactions that have ended.
    pub(super) commits: Digest,
    pub(super) outlived: Digest,
    /// For how many microseconds it may be idle in its transaction, if that has a limit.
    pub(crate) idle_timeout: Option<i64>,
    pub(crate) has_session_lock: bool,
    pub(super) has_temporary_table: bool,
    /// Whether its statement has come to a write.
    pub(super) is_writing: bool,
    /// Whether it has come to one whose order is kept, as in [`Config`].
    pub(super) writes_ordered_table: bool,
    /// At SERIALIZABLE, the table of each step of its transaction that may have written, if that is known.
    pub(super) writes: Vec<Option<RelationId>>,
    /// How many of its transaction's steps may have written a deferrable key.
    pub(super) key_writes: usize,
}

impl Session {
    pub(crate) fn isolation(&self, config: &Config) -> Isolation {
        self.isolation.unwrap_or(config.isolation)
    }

    pub(crate) fn past_and_trail(&self) -> (Digest, Digest) {
        (self.past, self.trail)
    }

    pub(crate) fn pause(&self) -> Option<PauseKind> {
        if let Activity::Paused(pause) = &self.activity { Some(pause.kind) } else { None }
    }

    /// The most that it may do to rows when it goes on. Every write comes after the pause that is named for it.
    pub(super) fn next(&self) -> Next {
        match &self.activity {
            _ if !self.is_writing => Next::Lock,
            Activity::Paused(pause) => pause.next,
            _ => self.next_before_wait,
        }
    }

    pub(crate) fn is_at_reading(&self) -> bool {
        matches!(&self.activity, Activity::Paused(pause) if pause.is_at_reading)
    }

    pub(crate) fn blockers(&self) -> &[Slot] {
        if let Activity::Waiting(blockers) = &self.activity { blockers } else { &[] }
    }

    /// The number of the pause that it is at. Those at rows are counted by themselves.
    pub(crate) fn pause_number(&self) -> u32 {
        if self.pause() == Some(PauseKind::Row) { self.row_pauses } else { self.pauses }
    }

    pub(crate) fn is_serializable(&self, config: &Config) -> bool {
        self.may_have_snapshot && self.isolation(config) == Isolation::Serializable
    }

    /// Whether it holds nothing and waits for nothing, so that only a lock on a whole table could notice it.
    pub(crate) fn is_inert(&self) -> bool {
        !self.has_locks && !self.has_session_lock && !matches!(self.activity, Activity::Waiting(_))
    }

    /// Whether it has held its locks or its snapshot across a commit. A waiter may have acted on that commit,
    /// and so cannot be put first. Then no run has this session wait, though its statements are contended.
    pub(crate) fn is_overtaken(&self) -> bool {
        self.commits != 0
    }

    /// Whether what it does next can depend on a commit that comes before that, apart from the data.
    pub(super) fn notices_commits(&self, config: &Config) -> bool {
        self.has_locks
            || self.activity != Activity::Ready
            || self.may_have_snapshot && self.isolation(config) != Isolation::ReadCommitted
    }
}

impl State {
    pub(crate) fn session_id(&self, slot: Slot) -> Option<SessionId> {
        self.sessions.iter().find(|(other, _)| *other == slot).map(|(_, id)| *id)
    }
}
