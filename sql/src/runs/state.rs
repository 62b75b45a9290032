//! A name for a state of the server.
//!
//! A server cannot be copied or hashed. But its state follows from the committed data, the
//! sequences, and each session's *trail*: the steps of its open transaction, each with the data
//! that it ran on. Runs whose names agree are taken for one.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::counters::{Counter, Counters};
use super::statements::{Analysis, Class, StatementId};
use super::step::{
    Action, DataId, Isolation, Move, Outcome, OutcomeId, Progress, SequencesId, Slot,
};
use crate::client::request::Transaction;
use crate::digest::{Digest, digest};
use crate::harness::Bodies;
use crate::judge::serial::Sequences;
use crate::schema::RelationId;
use crate::simulation::Variant;
use crate::text::effects::Effects;
use crate::text::pause::{Pause, PauseKind};
use reparent_checker::intern::Interner;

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
    pub(crate) isolation: Isolation,
    pub(crate) bodies: Bodies,
    pub(crate) sequences: Sequences,
    pub(crate) variant: Variant,
    /// The tables whose rows are stored in the reverse of the setup's order.
    pub(crate) reversed: BTreeSet<RelationId>,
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
    past: Digest,
    trail: Digest,
    pub(crate) transaction: Transaction,
    /// `None` for the default level.
    isolation: Option<Isolation>,
    pub(crate) activity: Activity,
    /// The statement that it is in, and how often that has paused: at rows, and elsewhere. A Sync is none.
    pub(crate) statement: Option<StatementId>,
    pub(crate) row_pauses: u32,
    pub(crate) pauses: u32,
    /// What its transaction may have done.
    pub(crate) effects: Effects,
    pub(crate) has_snapshot: bool,
    /// If it may hold a lock that stops a write: the data when it first did.
    pub(crate) locked_at: Option<DataId>,
    pub(crate) has_session_lock: bool,
    has_temporary_table: bool,
    /// Whether another serializable transaction has ended during this one. Only then can either be made to fail.
    has_outlived: bool,
    /// Whether its statement has come to a write.
    is_writing: bool,
    /// At SERIALIZABLE, how many steps its transaction has taken, and how many of those may write.
    steps: u16,
    writes: u16,
    /// How many of its transaction's steps may have written a deferrable key.
    key_writes: u16,
}

impl Session {
    pub(crate) fn isolation(&self, config: &Config) -> Isolation {
        self.isolation.unwrap_or(config.isolation)
    }

    /// The number of the pause that it is at. Those at rows are counted by themselves.
    pub(crate) fn pause_number(&self) -> u32 {
        match self.activity {
            Activity::Paused(Pause { kind: PauseKind::Row, .. }) => self.row_pauses,
            _ => self.pauses,
        }
    }

    pub(super) fn is_serializable(&self, config: &Config) -> bool {
        self.has_snapshot && self.isolation(config) == Isolation::Serializable
    }

    /// Whether it holds nothing and waits for nothing, so that only a lock on a whole table could notice it.
    pub(super) fn is_inert(&self) -> bool {
        self.locked_at.is_none()
            && !self.has_session_lock
            && !matches!(self.activity, Activity::Waiting(_))
    }

    /// Whether what it does next can depend on a commit that comes before that, apart from the data.
    fn notices_commits(&self, config: &Config) -> bool {
        self.activity != Activity::Ready
            || self.has_snapshot && self.isolation(config) != Isolation::ReadCommitted
    }
}

/// One step, with all that its successor's name is made from.
pub(super) struct Taken<'a> {
    pub(super) config: &'a Config,
    pub(super) movement: Move,
    /// The statement, if the step sends one.
    pub(super) sent: Option<&'a Analysis>,
    pub(super) outcome: (OutcomeId, &'a Outcome),
}

impl Taken<'_> {
    /// Whether the mover has only read, or only changed its own session, and has come to the end of that.
    pub(super) fn is_plain(&self) -> bool {
        let is_plain =
            |sent: &Analysis| matches!(sent.class, Class::Read | Class::Begin | Class::Setting);
        self.sent.is_some_and(is_plain)
            && matches!(self.outcome.1.progress[..], [(_, Progress::Done { .. }, _)])
    }

    /// Whether the mover has paused before its transaction has locked any row or key.
    fn has_locked_nothing(&self) -> bool {
        let (outcome, other_locks) =
            (self.outcome.1, Effects::ADVISORY | Effects::LOCKS_TABLE | Effects::LASTS);
        outcome.has_only_read && !outcome.progress[0].2.intersects(other_locks)
    }

    /// Whether it has come only as far as the pause before its own first write.
    pub(super) fn has_only_begun(&self) -> bool {
        let is_write = |sent: &Analysis| {
            let may_lock_first = Effects::NOTICES_OTHERS | Effects::LOCKS_TABLE | Effects::LASTS;
            ["insert", "update", "delete"].contains(&&*sent.verb)
                && !sent.has(may_lock_first)
                && sent.reach.functions.is_empty()
        };
        self.sent.is_some_and(is_write)
            && matches!(
                self.outcome.1.progress[..],
                [(_, Progress::Paused(Pause { kind: PauseKind::Write, .. }), _)]
            )
    }
}

impl State {
    pub(crate) fn session_id(&self, slot: Slot) -> Option<SessionId> {
        self.sessions.iter().find(|(other, _)| *other == slot).map(|(_, id)| *id)
    }

    /// The name of the state after a step.
    pub(super) fn after(
        &self,
        taken: &Taken<'_>,
        interned: &Interner<SessionId, Session>,
    ) -> State {
        let (&Taken { config, movement: (mover, action), .. }, (_, outcome)) =
            (taken, taken.outcome);
        let session =
            |slot| self.session_id(slot).map(|id| interned[id].clone()).unwrap_or_default();
        let mut changed = SmallVec::<[(Slot, Session); 4]>::new();
        let mut ended = SmallVec::<[Digest; 2]>::new();
        // The mover of an elapse has no session.
        let elapses = matches!(action, Action::Elapse { .. });
        for (slot, progress, effects) in &outcome.progress[usize::from(elapses)..] {
            let mut session = session(*slot);
            self.advance(&mut session, (*slot, progress, *effects), taken, interned);
            if let Progress::Done { transaction: Transaction::None, .. } = progress {
                ended.extend(session.is_serializable(config).then_some(session.trail));
                session = end_transaction(session, config, progress);
            }
            changed.push((
                *slot,
                if (*slot, action) == (mover, Action::Disconnect) {
                    Session::default()
                } else {
                    session
                },
            ));
        }
        let mut sessions = SmallVec::<[_; 4]>::new();
        let is_noticed = outcome.commit.is_some() || !ended.is_empty();
        for (slot, id) in
            self.sessions.iter().filter(|(slot, _)| outcome.progress.iter().all(|it| it.0 != *slot))
        {
            match is_noticed && interned[*id].notices_commits(config) {
                true => changed.push((*slot, interned[*id].clone())),
                false => sessions.push((*slot, *id)),
            }
        }
        for (slot, mut session) in
            changed.into_iter().filter(|(_, session)| *session != Session::default())
        {
            if outcome.commit.is_some() && session.notices_commits(config) {
                session.trail = digest((session.trail, outcome.commit));
            }
            // The server remembers a serializable transaction's reads for as long as one that overlaps it is open.
            if !ended.is_empty() && session.is_serializable(config) {
                (session.trail, session.has_outlived) = (digest((session.trail, &ended)), true);
            }
            sessions.push((slot, interned.intern(session)));
        }
        sessions.sort_unstable();
        let is_logged = match config.ordered {
            Ordered::None => false,
            Ordered::TransactionIds => {
                outcome.commit.is_some()
                    || outcome.readings.iter().any(|it| it.counter == Counter::TransactionIds)
            }
            Ordered::Writes => !taken.is_plain() && !taken.has_only_begun(),
            Ordered::All => true,
        };
        let mut counters = self.counters.clone();
        outcome.readings.iter().for_each(|reading| counters.apply(reading));
        State {
            config: self.config,
            log: if is_logged {
                digest((self.log, taken.movement, outcome.commit))
            } else {
                self.log
            },
            data: outcome.commit.map_or(self.data, |(data, _)| data),
            sequences: outcome.sequences.unwrap_or(self.sequences),
            counters,
            sessions,
        }
    }

    /// Adds a step to the trail of a session that has moved in it.
    fn advance(
        &self,
        session: &mut Session,
        (slot, progress, effects): (Slot, &Progress, Effects),
        taken: &Taken<'_>,
        interned: &Interner<SessionId, Session>,
    ) {
        let (config, (mover, action), (outcome_id, outcome)) =
            (taken.config, taken.movement, taken.outcome);
        let sent = taken.sent.filter(|_| slot == mover);
        match action {
            Action::Send { statement, .. } if slot == mover => {
                (session.statement, session.pauses, session.row_pauses) = (Some(statement), 0, 0)
            }
            Action::Sync if slot == mover => {
                (session.statement, session.pauses, session.row_pauses) = (None, 0, 0)
            }
            _ => {}
        }
        // Every write comes after the pause that is named for it.
        let writes = session.is_writing && sent.is_none();
        let may_write_next = matches!(
            progress,
            Progress::Paused(Pause { kind: PauseKind::Write | PauseKind::Commit, .. })
        );
        session.is_writing =
            (writes || may_write_next) && !matches!(progress, Progress::Done { .. });
        if sent.is_some_and(|sent| sent.prepares) {
            session.past = digest((session.past, session.statement));
        }
        let takes_no_snapshot = sent.is_some_and(|sent| {
            matches!(sent.class, Class::Begin | Class::Setting | Class::Commit | Class::Rollback)
                || sent.verb == "lock"
        });
        session.has_snapshot |= !takes_no_snapshot;
        session.effects |= effects;
        // A session remembers what it has drawn from a sequence, for `currval`.
        if outcome.sequences.is_some() {
            session.past = digest((session.past, outcome.sequences));
        }
        session.has_session_lock |= effects.contains(Effects::LOCKS_SESSION);
        if !(taken.is_plain() || slot == mover && taken.has_locked_nothing()) {
            session.locked_at.get_or_insert(self.data);
        }

        let others = self.sessions.iter().filter(|(other, _)| *other != slot);
        let is_read_committed = session.isolation(config) == Isolation::ReadCommitted;
        let leaves_nothing =
            sent.is_some_and(|it| !(it.has(Effects::LASTS) && it.has(Effects::READS)));
        let has_failed =
            matches!(progress, Progress::Done { transaction: Transaction::Failed, .. });
        session.trail =
            if taken.is_plain() && leaves_nothing && (is_read_committed || takes_no_snapshot) {
                digest((session.trail, action, has_failed, &outcome.readings))
            } else {
                // Where it has stopped, and what it has skipped, depends on what those others hold.
                // NOWAIT gets all of its locks or fails, which its reply shows unless a function catches that.
                let observes = effects.contains(Effects::OBSERVES)
                    || effects.contains(Effects::SKIPS_LOCKS | Effects::CATCHES);
                let is_noticed = |(other, id): &&(Slot, SessionId)| {
                    observes && !interned[*id].is_inert()
                        || matches!(progress, Progress::Waiting(all) if all.contains(other))
                };
                let noticed = SmallVec::<[_; 4]>::from_iter(others.clone().filter(is_noticed));
                digest((
                    session.trail,
                    (slot == mover).then_some(action),
                    self.data,
                    (config.ordered == Ordered::TransactionIds).then_some(self.log),
                    self.sequences,
                    outcome_id,
                    noticed,
                ))
            };
        // Of two equal deferrable keys, only the one that was written later waits for the other.
        let is_before_first_row = matches!(
            (&session.activity, progress),
            (
                Activity::Paused(Pause { kind: PauseKind::Write, .. }),
                Progress::Paused(Pause { kind: PauseKind::Row, .. })
            )
        );
        if writes && effects.contains(Effects::DEFERRED_KEY) && !is_before_first_row {
            let marks = others.clone().map(|(other, id)| (other, interned[*id].key_writes));
            let marks = SmallVec::<[_; 4]>::from_iter(marks.filter(|(_, count)| *count > 0));
            session.trail = digest((session.trail, marks));
            session.key_writes += 1;
        }
        // Whether a read comes before or after a write can decide which transaction fails.
        if session.is_serializable(config) && !takes_no_snapshot && !taken.has_only_begun() {
            let rivals = others.map(|(other, id)| (other, &interned[*id])).filter(|(_, it)| {
                it.is_serializable(config) && (it.has_outlived || session.has_outlived)
            });
            let marks =
                rivals.map(|(other, it)| (other, if writes { it.steps } else { it.writes }));
            let marks = SmallVec::<[_; 4]>::from_iter(marks.filter(|(_, count)| *count > 0));
            session.trail = digest((session.trail, marks));
            session.steps += 1;
            session.writes += u16::from(writes);
        }
        session.activity = match progress {
            Progress::Paused(pause) => Activity::Paused(pause.clone()),
            Progress::Waiting(blockers) => Activity::Waiting(blockers.clone()),
            Progress::Done { .. } => Activity::Ready,
        };
        match progress {
            Progress::Paused(Pause { kind: PauseKind::Row, .. }) => session.row_pauses += 1,
            Progress::Paused(_) => session.pauses += 1,
            _ => {}
        }
        if let Progress::Done { transaction, isolation, .. } = progress
            && *transaction != Transaction::None
        {
            (session.statement, session.pauses, session.row_pauses) = (None, 0, 0);
            session.transaction = *transaction;
            session.isolation = Some(*isolation).filter(|level| *level != config.isolation);
        }
    }
}

/// What is left of a session once its transaction is over.
fn end_transaction(session: Session, config: &Config, progress: &Progress) -> Session {
    let has_temporary_table =
        session.has_temporary_table || session.effects.contains(Effects::TEMPORARY);
    let lasts = session.effects.contains(Effects::LASTS)
        || has_temporary_table && session.effects.contains(Effects::ACTS);
    let isolation = match progress {
        Progress::Done { isolation, .. } => {
            Some(*isolation).filter(|level| *level != config.isolation)
        }
        _ => None,
    };
    Session {
        past: if lasts { digest((session.past, session.trail)) } else { session.past },
        isolation,
        has_session_lock: session.has_session_lock,
        has_temporary_table,
        ..Session::default()
    }
}
