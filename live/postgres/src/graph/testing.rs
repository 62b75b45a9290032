//! Made-up steps, for the tests of the rules that name states and predict steps.

use std::collections::BTreeSet;

use reparent_apps::digest::{Digest, digest};
use reparent_checker::intern::Interner;

use super::state::{Config, Session, SessionId, State};
use super::statements::{Analysis, Class, StatementId};
use super::step::{Action, Outcome, OutcomeId, Progress, Slot};
use super::transition::Transition;
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Next, Pause, PauseKind};
use crate::sandbox::schema::Footprint;
use crate::wire::request::Transaction;

pub(crate) const ALICE: Slot = Slot::new(0, 0);
pub(crate) const BOB: Slot = Slot::new(1, 0);
pub(crate) const CAROL: Slot = Slot::new(2, 0);

#[derive(Clone, Copy, Hash)]
enum Kind {
    Read,
    Notify,
    /// Up to the pause before a write, and on from there.
    BeginWrite,
    EndWrite,
    Wait(Slot),
    /// It leaves the data of this number.
    Commit(usize),
}

/// A step inside a transaction block.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Step {
    slot: Slot,
    kind: Kind,
    effects: Effects,
}

impl Step {
    pub(crate) fn read(slot: Slot) -> Step {
        Step { slot, kind: Kind::Read, effects: Effects::READS }
    }

    pub(crate) fn notify(slot: Slot) -> Step {
        Step { slot, kind: Kind::Notify, effects: Effects::WRITES_OR_LOCKS }
    }

    pub(crate) fn write(slot: Slot) -> [Step; 2] {
        [Kind::BeginWrite, Kind::EndWrite]
            .map(|kind| Step { kind, ..Step::read(slot).with(Effects::WRITES_OR_LOCKS) })
    }

    pub(crate) fn wait(slot: Slot, blocker: Slot) -> Step {
        Step { kind: Kind::Wait(blocker), ..Step::write(slot)[0] }
    }

    pub(crate) fn commit(slot: Slot, data: usize) -> Step {
        Step { slot, kind: Kind::Commit(data), effects: Effects::empty() }
    }

    pub(crate) fn with(self, effects: Effects) -> Step {
        Step { effects: self.effects | effects, ..self }
    }

    fn sent(self) -> Option<Analysis> {
        let (verb, class) = match self.kind {
            Kind::Read => ("select", Class::Read),
            Kind::BeginWrite | Kind::Wait(_) => ("update", Class::Other),
            Kind::Notify => ("notify", Class::Other),
            Kind::EndWrite => return None,
            Kind::Commit(_) => ("commit", Class::Commit),
        };
        let footprint = Footprint { effects: self.effects, ..Footprint::default() };
        Some(Analysis {
            verb: verb.into(),
            shape: 0,
            class,
            footprint,
            messages: Vec::new(),
            prelude: None,
            opens_cursor: false,
            is_plain_insert: false,
            executes: true,
            prepares: false,
        })
    }

    pub(crate) fn outcome(self, isolation: Isolation) -> Outcome {
        let reads = isolation == Isolation::Serializable && matches!(self.kind, Kind::Read);
        let done = |transaction| Progress::Done { reply: 0.into(), transaction, isolation };
        let (progress, commit) = match self.kind {
            Kind::Read | Kind::Notify | Kind::EndWrite => (done(Transaction::Block), None),
            Kind::BeginWrite => (
                Progress::Paused(Pause {
                    table: None,
                    kind: PauseKind::Write,
                    place: "".into(),
                    is_at_reading: false,
                    next: if self.effects.contains(Effects::DEFERRED_KEY) {
                        Next::ProbeKey(None)
                    } else {
                        Next::Write(None)
                    },
                }),
                None,
            ),
            Kind::Wait(blocker) => (Progress::Waiting([blocker][..].into()), None),
            Kind::Commit(data) => (done(Transaction::None), Some((data.into(), 0))),
        };
        Outcome {
            progress: vec![(self.slot, progress, self.effects)],
            commit,
            readers: BTreeSet::from_iter(reads.then_some((self.slot, 0))),
            ..Outcome::default()
        }
    }
}

pub(crate) struct Names {
    config: Config,
    sessions: Interner<SessionId, Session>,
    statements: Interner<StatementId, Digest>,
    outcomes: Interner<OutcomeId, Outcome>,
}

impl Names {
    pub(crate) fn new(config: Config) -> Names {
        let (sessions, statements, outcomes) = Default::default();
        Names { config, sessions, statements, outcomes }
    }

    /// The state after these steps.
    pub(crate) fn after(&self, steps: &[Step]) -> State {
        let (counters, sessions) = Default::default();
        let first = State {
            config: 0.into(),
            log: 0,
            data: 0.into(),
            sequences: 0.into(),
            counters,
            sessions,
        };
        steps.iter().fold(first, |state, step| {
            self.with(&state, *step, |transition| transition.successor())
        })
    }

    pub(super) fn with<T>(
        &self,
        from: &State,
        step: Step,
        look: impl FnOnce(&Transition<'_>) -> T,
    ) -> T {
        let (sent, outcome_id) =
            (step.sent(), self.outcomes.intern(step.outcome(self.config.isolation)));
        let statement = self.statements.intern(digest(step));
        let send = Action::Send { statement, syncs: true, splits_rows: false, reads_clock: false };
        look(&Transition {
            from,
            sessions: &self.sessions,
            config: &self.config,
            movement: (step.slot, if sent.is_some() { send } else { Action::Resume }),
            sent: sent.as_ref(),
            outcome_id,
            outcome: &self.outcomes[outcome_id],
        })
    }
}
