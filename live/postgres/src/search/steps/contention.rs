//! Seeing from a step which statements are contended, and so must be split at their rows.

use reparent_apps::failure::Result;

use super::Builder;
use crate::graph::state::Session;
use crate::graph::step::{OutcomeId, Progress, ReplyId, Slot};
use crate::sandbox::Sandbox;
use crate::search::world::{Operation, World};
use crate::wire::message::error_in;

/// Whether a statement that has come so far is seen to contend with others. It has waited, or has failed, or has
/// drawn or read a shared counter more than once in a step. An error can come of a key that is there or is missing, and leaves no lock.
fn is_contended(progress: &Progress, draws: u64, is_error: impl FnOnce(ReplyId) -> bool) -> bool {
    draws > 1
        || match progress {
            Progress::Waiting(_) => true,
            Progress::Done { reply, .. } => is_error(*reply),
            Progress::Paused(_) => false,
        }
}

impl Builder<'_, '_> {
    /// Notes what a move from `world` has shown.
    pub(super) fn note_contention(&mut self, world: &World, outcome: OutcomeId) -> Result<()> {
        let Sandbox { graph, row_splits, .. } = &mut *self.semantics.sandbox;
        let (outcome, before) = (&graph.outcomes[outcome], graph.states[world.server].sequences);
        let draws = outcome.sequences.map_or(0, |after| {
            graph.tables.draws(
                graph.config(world.server).sequences,
                [before, after].map(|id| &graph.sequences[id]),
            )
        });
        let draws = draws.saturating_add(outcome.shared_readings());
        // In a table that is picked from, where a row comes to lie counts as a second draw.
        let draws =
            draws.saturating_add((!graph.config(world.server).ordered_tables.is_empty()).into());
        let is_error = |reply| error_in(&graph.replies[reply]).is_some();
        let (mut contended, mut overtaken) = (Vec::new(), Vec::new());
        for (slot, progress, effects) in &outcome.progress {
            row_splits.add_effects(*effects);
            if !progress.blockers().is_empty() {
                row_splits.add_wait(*effects);
                if let Some(session) = graph.session(world.server, *slot) {
                    row_splits.add_late_pauses(&graph.statements, session);
                }
            }
            contended.extend(is_contended(progress, draws, is_error).then_some(*slot));
            overtaken.extend(progress.blockers().iter().copied().filter(|blocker| {
                graph.session(world.server, *blocker).is_some_and(Session::is_overtaken)
            }));
        }
        let operation = |slot: Slot| world.processes[slot.process()].operation.as_ref();
        contended
            .into_iter()
            .filter_map(operation)
            .try_for_each(|operation| self.split_last(operation))?;
        overtaken
            .into_iter()
            .filter_map(operation)
            .try_for_each(|operation| self.split_all(operation))
    }

    /// A wait in an implicit commit counts for the last statement, whose setting lasts until then.
    fn split_last(&mut self, operation: &Operation) -> Result<()> {
        let (request, sandbox) = (self.semantics.request(operation)?, &mut *self.semantics.sandbox);
        let statements = request.as_ref().map_or(&[][..], |request| &request.statements);
        if let Some((id, _)) = statements.get(operation.served.done).or(statements.last()) {
            sandbox.row_splits.add(&sandbox.graph.statements[*id]);
        }
        Ok(())
    }

    /// Has each statement split by which an operation may have locked a row so far, if another's commit can change which.
    fn split_all(&mut self, operation: &Operation) -> Result<()> {
        let mut earlier = operation.clone();
        let sent = self.semantics.sandbox.histories.requests_since_break(operation.history);
        for history in Vec::from_iter(sent.map(|(id, _)| id).chain([operation.history])) {
            earlier.history = history;
            let (request, sandbox) =
                (self.semantics.request(&earlier)?, &mut *self.semantics.sandbox);
            let all = request.iter().flat_map(|request| &request.statements);
            let all = all.map(|(id, _)| &sandbox.graph.statements[*id]);
            all.filter(|sent| sandbox.dependent.contains(&sent.shape))
                .for_each(|sent| sandbox.row_splits.add(sent));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::testing::{ALICE, BOB, Step};
    use crate::isolation::Isolation;

    #[test]
    fn a_wait_is_contention_and_so_are_several_draws_and_an_error() {
        let is_contended = |step: Step, draws, is_error| {
            is_contended(&step.outcome(Isolation::default()).progress[0].1, draws, |_| is_error)
        };
        let write = Step::write(ALICE)[1];
        assert!(is_contended(Step::wait(ALICE, BOB), 0, false));
        assert!(is_contended(write, 2, false));
        assert!(is_contended(write, 0, true));
        assert!(!is_contended(write, 1, false));
    }
}
