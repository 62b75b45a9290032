//! Where a step may end before its statement does, and which of those places the search can skip.

use super::{Builder, Step, Stop, Subject, Wanted};
use crate::failure::Result;
use crate::runs::state::{Activity, Ordered};
use crate::runs::statements::{Class, StatementId};
use crate::runs::step::{Action, Isolation, MAX_PAUSES, OutcomeId, Progress, Slot};
use crate::search::world::World;
use crate::text::effects::Effects;
use crate::text::pause::{Pause, PauseKind};
use crate::wire::message::{Message, backend};
use smallvec::SmallVec;

/// A process that has polled so often in vain waits for the others, for as long as one of those can move.
pub(crate) const MAX_POLLS: usize = 3;

impl Builder<'_, '_> {
    pub(super) fn drop_needless_polls(&mut self, world: &World) {
        let histories = &self.semantics.sandbox.histories;
        let polls = |world: &World, process: usize| {
            world.processes[process].operation.as_ref().map_or(0, |it| histories.polls(it.history))
        };
        let (process, before) = (self.process, polls(world, self.process));
        let can_go_on = |other| {
            other != process && self.may_move(world, other) && polls(world, other) < MAX_POLLS
        };
        if before >= MAX_POLLS
            && !self.semantics.plan.is_serial
            && self.wanted != Wanted::None
            && (0..world.processes.len()).any(can_go_on)
        {
            let count = self.done.len();
            self.done.retain(|step| polls(&step.world, process) <= before);
            self.semantics.sandbox.met.polling |= self.done.len() < count;
        }
    }

    fn may_move(&self, world: &World, process: usize) -> bool {
        match &world.processes[process].operation {
            None => matches!(world.next_line(self.semantics.plan, process), Ok(Some(_))),
            Some(_) => self.semantics.slots(world, process).into_iter().all(|slot| {
                self.blockers(world, slot).is_empty() || self.is_deadlocked(world, slot)
            }),
        }
    }

    /// Adds the step that ends here, before a move that would go on with its statement.
    pub(super) fn pause(&mut self, step: &Step, stop: Stop) {
        let (world, plan) = (&step.world, self.semantics.plan);
        let is_useful = || {
            (0..world.processes.len())
                .any(|other| other != self.process && self.may_move(world, other))
        };
        if step.moves.is_empty() && stop != Stop::AfterClock
            || self.wanted == Wanted::None
            || plan.is_serial
            || self.wanted == Wanted::Useful && !is_useful()
        {
            return;
        }
        match stop {
            Stop::AtPause(slot)
                if self
                    .semantics
                    .session(world, slot)
                    .is_some_and(|it| it.pause_number() > MAX_PAUSES) =>
            {
                self.semantics.sandbox.met.many_pauses = true;
            }
            _ => self.done.push(Step { stop, is_local: false, ..step.clone() }),
        }
    }

    /// Whether all that could happen during this pause could as well happen at another.
    pub(super) fn is_needless(&mut self, world: &World, slot: Slot) -> Result<bool> {
        let (uses_clock, server) =
            (self.semantics.sandbox.uses_clock(), &mut self.semantics.sandbox.server);
        let (config, Some(session)) =
            (server.config(world.server), server.session(world.server, slot))
        else {
            return Ok(false);
        };
        let Activity::Paused(Pause { kind, .. }) = session.activity else { return Ok(false) };
        let has_one_snapshot = session.isolation(config) != Isolation::ReadCommitted;
        let (is_serializable, reduces) =
            (session.isolation(config) == Isolation::Serializable, config.ordered != Ordered::All);
        Ok(reduces
            && match kind {
                // With one snapshot for the transaction, a read is the same at any time, and a write has its own pause.
                PauseKind::Line => has_one_snapshot && !uses_clock,
                // Up to the pause of its first row, a write may do no more than read from its snapshot.
                PauseKind::Write if !is_serializable => {
                    let next = server.step(world.server, (slot, Action::Resume))?;
                    next.iter().map(|(outcome, _)| &server.outcomes[*outcome]).all(|outcome| {
                        let is_at_row = matches!(
                            outcome.progress[0].1,
                            Progress::Paused(Pause { kind: PauseKind::Row, .. })
                        );
                        is_at_row
                            && outcome.has_only_read
                            && !outcome.progress[0]
                                .2
                                .intersects(Effects::NOTICES_OTHERS | Effects::ADVISORY)
                    })
                }
                _ => false,
            })
    }

    /// Whether the step has only gone from a pause to a wait behind another session. One commit would
    /// wake both, and they would race. So this one stays at its pause, from which it can go first or second.
    pub(super) fn is_needless_wait(&self, step: &Step, slot: Slot) -> bool {
        let Some(&((_, Action::Resume), outcome)) = step.moves.last() else { return false };
        let statement = self.semantics.session(&step.world, slot).and_then(|it| it.statement);
        // If another waits for this one, the wait may be part of a deadlock.
        let sessions = &self.semantics.sandbox.server.states[step.world.server].sessions;
        let blocks = |(other, _): &(Slot, _)| {
            self.blockers(&step.world, *other)
                .iter()
                .any(|blocker| blocker.process() == slot.process())
        };
        self.wanted == Wanted::Useful
            && self.semantics.sandbox.server.outcomes[outcome].is_queued
            && !sessions.iter().any(blocks)
            && statement.is_some_and(|statement| self.splits_rows(&step.world, statement))
    }

    /// Others can run both before and after a client reads the clock.
    pub(super) fn give_input(&mut self, step: Step) -> Result<()> {
        let mut after = step.clone();
        self.semantics.give_input(&mut after.world, self.process)?;
        self.stop_after_clock(&mut after);
        if after.world.server != step.world.server && step.subject.is_some() && !step.has_read_clock
        {
            self.pause(&step, Stop::BeforeClock);
        }
        self.open.push(after);
        Ok(())
    }

    /// Adds the step that ends here, if the client has just read the clock and has sent nothing.
    pub(super) fn stop_after_clock(&mut self, step: &mut Step) {
        let history = step.world.operation(self.process).history;
        if self.semantics.sandbox.histories[history].has_read_clock {
            if step.subject.is_none() && !step.has_read_clock {
                self.pause(
                    &Step { subject: Some(Subject::Clock), ..step.clone() },
                    Stop::AfterClock,
                );
            }
            (step.has_read_clock, step.is_local) = (true, false);
        }
    }

    pub(super) fn splits_rows(&self, world: &World, statement: StatementId) -> bool {
        let sandbox = &*self.semantics.sandbox;
        let statement = &sandbox.server.runner.statements[statement];
        let is_wanted = match self.wanted {
            Wanted::None => false,
            Wanted::Useful => sandbox.row_splits.has(statement),
            Wanted::All => true,
        };
        is_wanted
            && world.unsplit_steps == 0
            && !self.semantics.plan.is_serial
            && !statement.is_local()
    }

    /// Notes what a move from `world` has shown of the statements that must be split at their rows.
    pub(super) fn note_row_splits(&mut self, world: &World, outcome: OutcomeId) -> Result<()> {
        let mut overtaken = SmallVec::<[usize; 2]>::new();
        for index in 0..self.semantics.sandbox.server.outcomes[outcome].progress.len() {
            let sandbox = &mut *self.semantics.sandbox;
            let outcome = &sandbox.server.outcomes[outcome];
            let (slot, progress, effects) = &outcome.progress[index];
            sandbox.row_splits.add_effects(*effects);
            let is_contended = match progress {
                Progress::Waiting(blockers) => {
                    sandbox.row_splits.add_wait(*effects);
                    let (server, data) =
                        (&sandbox.server, sandbox.server.states[world.server].data);
                    let is_overtaken = |blocker: &&Slot| {
                        let session = server.session(world.server, **blocker);
                        session.and_then(|it| it.locked_at).is_some_and(|then| then != data)
                    };
                    overtaken.extend(blockers.iter().filter(is_overtaken).map(|it| it.process()));
                    true
                }
                Progress::Done { reply, .. } => {
                    outcome.sequences.is_some()
                        && rows_in(&sandbox.server.runner.replies[*reply]) > 1
                }
                Progress::Paused(_) => false,
            };
            let operation =
                world.processes[slot.process()].operation.as_ref().filter(|_| is_contended);
            let Some(operation) = operation else { continue };
            // A wait in an implicit commit counts for the last statement, whose setting lasts until then.
            let request = self.semantics.request(operation)?;
            let sent = request
                .and_then(|it| it.statements.get(operation.done).or(it.statements.last()).copied());
            let sandbox = &mut *self.semantics.sandbox;
            sent.into_iter()
                .for_each(|(id, _)| sandbox.row_splits.add(&sandbox.server.runner.statements[id]));
        }
        // A waiter that has acted on a later commit cannot be put before its blocker, which so never waits for it.
        for operation in
            overtaken.into_iter().filter_map(|it| world.processes[it].operation.clone())
        {
            let mut earlier = operation.clone();
            let sent = self.semantics.sandbox.histories.requests_since_break(operation.history);
            for history in Vec::from_iter(sent.map(|(id, _)| id).chain([operation.history])) {
                earlier.history = history;
                let (request, sandbox) =
                    (self.semantics.request(&earlier)?, &mut *self.semantics.sandbox);
                let all = request.iter().flat_map(|request| &request.statements);
                let all = all.map(|(id, _)| &sandbox.server.runner.statements[*id]);
                all.filter(|sent| sent.class != Class::Commit && sent.has(Effects::ACTS))
                    .for_each(|sent| sandbox.row_splits.add(sent));
            }
        }
        Ok(())
    }
}

/// How many rows a reply says that its statement has had.
fn rows_in(reply: &[Message]) -> u64 {
    let tag = reply.iter().rfind(|message| message.tag == backend::COMMAND_COMPLETE);
    tag.and_then(|tag| tag.reader().text().rsplit(' ').next()?.parse().ok()).unwrap_or(0)
}
