//! Where a step may end before its statement does, and which of those places the search can skip.

use reparent_apps::failure::Result;

use super::step::{Step, Stop, Subject};
use super::{Builder, Granularity};
use crate::graph::state::{Activity, Ordered, Session};
use crate::graph::statements::StatementId;
use crate::graph::step::{Action, FIRST_PAUSES, Outcome, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Next, PauseKind};
use crate::sandbox::Sandbox;
use crate::search::world::World;

impl Builder<'_, '_> {
    pub(super) fn may_move(&self, world: &World, process: usize) -> bool {
        match &world.processes[process].operation {
            None => matches!(world.next_line(self.semantics.plan, process), Ok(Some(_))),
            Some(_) => {
                self.has_free_request(world, process)
                    || self.semantics.current_slot(world, process).is_none_or(|slot| {
                        self.blockers(world, slot).is_empty() || self.is_deadlocked(world, slot)
                    })
            }
        }
    }

    /// Adds the step that ends here, before a move that would go on with its statement.
    pub(super) fn pause(&mut self, step: &Step, stop: Stop) {
        let (world, plan) = (&step.world, self.semantics.plan);
        let is_useful = || {
            self.may_overlap(world)
                || self.may_run_timers(step)
                || (0..world.processes.len())
                    .any(|other| other != self.process && self.may_move(world, other))
        };
        if step.moves.is_empty() && stop != Stop::AfterClock
            || !self.granularity.is_fine()
            || plan.is_serial
            || self.granularity == Granularity::Reduced && !is_useful()
        {
            return;
        }
        if let Stop::AtPause(slot) = stop
            && let Some(session) = self.semantics.session(world, slot)
            && !self.is_tried(session)
        {
            self.semantics.sandbox.bounds_reached.many_pauses = true;
            return;
        }
        self.done.push(Step { stop, is_local: false, ..step.clone() });
    }

    /// Whether the pause that a session is at is among its first, or leads to a wait. A pinned step may name any.
    fn is_tried(&self, session: &Session) -> bool {
        let Sandbox { graph, row_splits, .. } = &*self.semantics.sandbox;
        session.pause_number() <= FIRST_PAUSES
            || !self.semantics.plan.spec.pins().is_empty()
            || row_splits.has_late_pause(&graph.statements, session)
    }

    /// Whether all that could happen during this pause could as well happen at another.
    pub(super) fn is_redundant_pause(&mut self, step: &Step, slot: Slot) -> Result<bool> {
        let (sandbox, world) = (&*self.semantics.sandbox, &step.world);
        let config = sandbox.graph.config(world.server);
        let session =
            sandbox.graph.session(world.server, slot).filter(|_| config.ordered != Ordered::All);
        Ok(match session.map(|session| (session.pause(), session.isolation(config))) {
            // With one snapshot for the transaction, a read is the same at any time, and a write has its own pause.
            Some((Some(PauseKind::Line), level)) => {
                level != Isolation::ReadCommitted && !sandbox.uses_clock()
            }
            Some((Some(PauseKind::Write), level)) if level != Isolation::Serializable => {
                // A pinned step may name any pause that a search has ever stopped at.
                let is_uncontended = self.semantics.plan.spec.pins().is_empty()
                    && session
                        .and_then(|session| session.statement)
                        .is_some_and(|id| !sandbox.row_splits.has(&sandbox.graph.statements[id]));
                // ON CONFLICT can meet a key with no wait and no error.
                let may_probe_key = session.is_some_and(|session| matches!(&session.activity, Activity::Paused(pause) if matches!(pause.next, Next::ProbeKey(_))));
                let next = self.semantics.step(world.server, (slot, Action::Resume))?;
                next.iter()
                    .map(|(outcome, _)| &self.semantics.sandbox.graph.outcomes[*outcome])
                    .all(|outcome| {
                        only_reads_up_to_row(outcome)
                            || is_uncontended && !may_probe_key && shows_conflicts(outcome)
                    })
            }
            Some((Some(PauseKind::Row), _)) if session.is_some_and(Session::is_at_reading) => {
                let next = self.semantics.step(world.server, (slot, Action::Resume))?;
                let outcomes = &self.semantics.sandbox.graph.outcomes;
                let has_drawn = step.moves.iter().any(|(_, id)| outcomes[*id].has_drawn_or_read());
                !next.iter().any(|(id, _)| needs_pause_at_reading(has_drawn, &outcomes[*id]))
            }
            _ => false,
        })
    }

    /// Whether the step has only gone from a pause to a wait behind another session. One commit would
    /// wake both, and they would race. So this one stays at its pause, from which it can go first or second.
    pub(super) fn joins_queue(&self, step: &Step, slot: Slot) -> bool {
        let Some(&((_, Action::Resume), outcome)) = step.moves.last() else { return false };
        let statement =
            self.semantics.session(&step.world, slot).and_then(|session| session.statement);
        // If another waits for this one, the wait may be part of a deadlock.
        let sessions = &self.semantics.sandbox.graph.states[step.world.server].sessions;
        let blocks = |(other, _): &(Slot, _)| {
            self.blockers(&step.world, *other)
                .iter()
                .any(|blocker| blocker.process() == slot.process())
        };
        self.granularity == Granularity::Reduced
            && self.semantics.sandbox.graph.outcomes[outcome].is_queued
            && !self.has_free_request(&step.world, self.process)
            && !sessions.iter().any(blocks)
            && statement.is_some_and(|statement| self.splits_rows(&step.world, statement))
    }

    /// Others can run both before and after a client reads the clock.
    pub(super) fn give_input(&mut self, step: Step) -> Result<()> {
        self.stop_before_reply(&step);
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
        let statement = &sandbox.graph.statements[statement];
        let is_wanted = match self.granularity {
            Granularity::Alone | Granularity::Statements => false,
            Granularity::Reduced => sandbox.row_splits.has(statement),
            Granularity::Finest => true,
        };
        is_wanted
            && world.unsplit_steps == 0
            && !self.semantics.plan.is_serial
            && !statement.is_local()
    }
}

/// Whether a write has done no more than read from its snapshot, on its way to the pause of its first row.
fn only_reads_up_to_row(outcome: &Outcome) -> bool {
    let (_, progress, effects) = &outcome.progress[0];
    progress.pause() == Some(PauseKind::Row)
        && !progress.is_at_reading()
        && outcome.has_locked_nothing()
        && !effects.intersects(Effects::NOTICES_OTHERS)
}

/// Whether a pause at a reading is needed before the move that has this `outcome`. It is between two draws or
/// readings, and it is where a session stays in place of joining a queue.
fn needs_pause_at_reading(has_drawn_or_read: bool, outcome: &Outcome) -> bool {
    has_drawn_or_read && outcome.has_drawn_or_read() || !outcome.progress[0].1.blockers().is_empty()
}

/// Whether a step could depend on another transaction only through a wait or an error. If its statement is
/// never seen to have either, it may as well follow its snapshot at once.
fn shows_conflicts(outcome: &Outcome) -> bool {
    outcome.sequences.is_none()
        && outcome.readings.is_empty()
        && !outcome.progress[0].2.intersects(Effects::HIDES_CONFLICTS | Effects::READS_SEQUENCE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::step::Progress;
    use crate::graph::testing::{ALICE, Step};
    use crate::rewrite::pause::Pause;

    #[test]
    fn the_first_row_stands_for_the_snapshot_only_if_no_lock_lies_between() {
        let stands = |kind, has_only_read, effects| {
            let progress = vec![(
                ALICE,
                Progress::Paused(Pause {
                    kind,
                    place: "".into(),
                    next: Next::Write(None),
                    table: None,
                    is_at_reading: false,
                }),
                effects,
            )];
            only_reads_up_to_row(&Outcome { progress, has_only_read, ..Outcome::default() })
        };
        assert!(stands(PauseKind::Row, true, Effects::WRITES_OR_LOCKS));
        assert!(!stands(PauseKind::Row, false, Effects::WRITES_OR_LOCKS));
        assert!(!stands(PauseKind::Line, true, Effects::WRITES_OR_LOCKS));
        assert!(!stands(PauseKind::Row, true, Effects::ADVISORY));
        assert!(!stands(PauseKind::Row, true, Effects::SKIPS_LOCKS));
    }

    #[test]
    fn a_write_that_draws_or_catches_errors_keeps_its_pause() {
        let outcome = |effects| Step::write(ALICE)[1].with(effects).outcome(Isolation::default());
        assert!(shows_conflicts(&outcome(Effects::empty())));
        assert!(!shows_conflicts(&outcome(Effects::CATCHES)));
        assert!(!shows_conflicts(&Outcome {
            sequences: Some(1.into()),
            ..outcome(Effects::empty())
        }));
    }
}
