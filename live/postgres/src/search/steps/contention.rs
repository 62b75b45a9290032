//! Seeing from a step which statements are contended, and so must be split at their rows.

use reparent_apps::failure::Result;

use super::Builder;
use crate::graph::state::Session;
use crate::graph::statements::Class;
use crate::graph::step::{DataId, Outcome, OutcomeId, Progress, ReplyId, Slot};
use crate::rewrite::effects::Effects;
use crate::sandbox::Sandbox;
use crate::search::world::{Operation, World};
use crate::wire::message::{Message, backend};

/// Whether a statement that has come so far has waited, or has drawn from a sequence for several `rows`.
fn is_contended(outcome: &Outcome, progress: &Progress, rows: impl FnOnce(ReplyId) -> u64) -> bool {
    match progress {
        Progress::Waiting(_) => true,
        Progress::Done { reply, .. } => outcome.sequences.is_some() && rows(*reply) > 1,
        Progress::Paused(_) => false,
    }
}

/// Whether a blocker has held its locks across a commit. Its waiter may have acted on that commit, and so
/// cannot be put first. Then no run has the blocker wait, though its statements are contended.
fn is_overtaken(blocker: &Session, data: DataId) -> bool {
    blocker.locked_at.is_some_and(|then| then != data)
}

/// How many rows a reply says that its statement has had.
fn rows_in(reply: &[Message]) -> u64 {
    let tag = reply.iter().rfind(|message| message.tag == backend::COMMAND_COMPLETE);
    tag.and_then(|tag| tag.reader().text().rsplit(' ').next()?.parse().ok()).unwrap_or(0)
}

impl Builder<'_, '_> {
    /// Notes what a move from `world` has shown.
    pub(super) fn note_contention(&mut self, world: &World, outcome: OutcomeId) -> Result<()> {
        let Sandbox { graph, row_splits, .. } = &mut *self.semantics.sandbox;
        let (outcome, data) = (&graph.outcomes[outcome], graph.states[world.server].data);
        let (mut contended, mut overtaken) = (Vec::new(), Vec::new());
        for (slot, progress, effects) in &outcome.progress {
            row_splits.add_effects(*effects);
            if !progress.blockers().is_empty() {
                row_splits.add_wait(*effects);
            }
            contended.extend(
                is_contended(outcome, progress, |reply| rows_in(&graph.replies[reply]))
                    .then_some(*slot),
            );
            overtaken.extend(progress.blockers().iter().copied().filter(|blocker| {
                graph
                    .session(world.server, *blocker)
                    .is_some_and(|session| is_overtaken(session, data))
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
        if let Some((id, _)) = statements.get(operation.done).or(statements.last()) {
            sandbox.row_splits.add(&sandbox.graph.statements[*id]);
        }
        Ok(())
    }

    /// Has each statement split by which an operation may have locked a row so far.
    fn split_all(&mut self, operation: &Operation) -> Result<()> {
        let mut earlier = operation.clone();
        let sent = self.semantics.sandbox.histories.requests_since_break(operation.history);
        for history in Vec::from_iter(sent.map(|(id, _)| id).chain([operation.history])) {
            earlier.history = history;
            let (request, sandbox) =
                (self.semantics.request(&earlier)?, &mut *self.semantics.sandbox);
            let all = request.iter().flat_map(|request| &request.statements);
            let all = all.map(|(id, _)| &sandbox.graph.statements[*id]);
            all.filter(|sent| sent.class != Class::Commit && sent.has(Effects::WRITES_OR_LOCKS))
                .for_each(|sent| sandbox.row_splits.add(sent));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::step::Isolation;
    use crate::graph::testing::{ALICE, BOB, Step};

    #[test]
    fn a_wait_is_contention_and_so_is_a_draw_for_several_rows() {
        let is_contended = |step: Step, sequences: Option<usize>, rows| {
            let outcome = Outcome {
                sequences: sequences.map(Into::into),
                ..step.outcome(Isolation::default())
            };
            is_contended(&outcome, &outcome.progress[0].1, |_| rows)
        };
        let write = Step::write(ALICE)[1];
        assert!(is_contended(Step::wait(ALICE, BOB), None, 0));
        assert!(is_contended(write, Some(1), 2));
        assert!(!is_contended(write, Some(1), 1));
        assert!(!is_contended(write, None, 2));
    }

    #[test]
    fn a_blocker_is_overtaken_by_a_commit_after_its_first_lock() {
        let mut blocker = Session::default();
        assert!(!is_overtaken(&blocker, 1.into()));
        blocker.locked_at = Some(0.into());
        assert_eq!([0, 1].map(|data| is_overtaken(&blocker, data.into())), [false, true]);
    }
}
