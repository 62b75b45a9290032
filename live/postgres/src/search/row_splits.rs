//! Which statements are split between their rows.
//!
//! A statement that locks rows can be overtaken between two of them. But a step that runs in between
//! can tell only if it needs one of those rows, or a sequence that the statement draws from. If it
//! needs a row, then some run without the split has that step first, with its transaction still open,
//! and there the statement waits. So a statement is split once it has been seen to wait, and the search
//! then starts again. Rows that are never contended cost nothing.

use reparent_apps::digest::Digest;
use reparent_scenarios::Pin;
use rustc_hash::FxHashSet;

use crate::graph::state::Session;
use crate::graph::statements::{Analysis, Statements};
use crate::graph::step::FIRST_PAUSES;

use crate::rewrite::effects::Effects;
use crate::rewrite::pause::PauseKind;

/// A step's name has these words if a pause of kind `Row` plays a part in it.
pub(crate) const ROW_PAUSE: &str = "row pause";

#[derive(Default)]
pub(crate) struct RowSplits {
    /// By their shapes, so that a statement need not be found again with each of its arguments.
    shapes: FxHashSet<Digest>,
    /// Whether some statement can meet a lock without a wait, so that no wait would tell us.
    are_all_split: bool,
    /// The pauses past the first few of a statement, after which it has been seen to wait.
    late_pauses: FxHashSet<LatePause>,
}

/// A statement's shape, whether the pause is of kind `Row`, and its number.
type LatePause = (Option<Digest>, bool, u32);

fn shape_of(statements: &Statements, session: &Session) -> Option<Digest> {
    session.statement.map(|id| statements[id].shape)
}

impl RowSplits {
    pub(crate) fn has(&self, statement: &Analysis) -> bool {
        // These meet another's lock, or stop another's plain read, with no wait of their own to show it.
        let never_waits = statement.has(Effects::LOCKS_TABLE)
            || statement.has(Effects::ADVISORY)
                && statement.has(Effects::OBSERVES | Effects::TRIES_ADVISORY);
        self.are_all_split || never_waits || self.shapes.contains(&statement.shape)
    }

    /// Notes a statement that is seen to be contended.
    pub(crate) fn add(&mut self, statement: &Analysis) {
        self.shapes.insert(statement.shape);
    }

    /// Notes what some transaction may do.
    pub(crate) fn add_effects(&mut self, effects: Effects) {
        self.are_all_split |= effects.contains(Effects::SKIPS_LOCKS);
    }

    /// Notes what a transaction may have done before it has waited. The wait for a deferrable key comes
    /// later than the write, so it does not tell which statement is contended.
    pub(crate) fn add_wait(&mut self, earlier: Effects) {
        self.are_all_split |= earlier.contains(Effects::DEFERRED_KEY);
    }

    /// Notes the last pause of each kind that a session has come to, before it is seen to be contended.
    pub(crate) fn add_late_pauses(&mut self, statements: &Statements, session: &Session) {
        let shape = shape_of(statements, session);
        let last = [(shape, true, session.row_pauses), (shape, false, session.pauses)];
        self.late_pauses.extend(last.into_iter().filter(|(.., number)| *number > FIRST_PAUSES));
    }

    pub(crate) fn has_late_pause(&self, statements: &Statements, session: &Session) -> bool {
        let is_at_row = session.pause() == Some(PauseKind::Row);
        self.late_pauses.contains(&(
            shape_of(statements, session),
            is_at_row,
            session.pause_number(),
        ))
    }

    /// It grows whenever the steps of a search change.
    pub(crate) fn size(&self) -> usize {
        if self.are_all_split { usize::MAX } else { self.shapes.len() }
    }

    pub(crate) fn late_pauses(&self) -> usize {
        self.late_pauses.len()
    }
}

/// How many steps at the start of each run are taken with no statement split at its rows. Pinned steps
/// that name no such pause have had none, also where a commit has woken a statement.
pub(crate) fn unsplit_steps<'a>(pins: impl ExactSizeIterator<Item = &'a Pin>) -> usize {
    let count = pins.len();
    if { pins }.any(|pin| pin.step.contains(ROW_PAUSE)) { 0 } else { count }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_that_is_skipped_has_every_statement_split() {
        let mut splits = RowSplits::default();
        splits.add_effects(Effects::WRITES_OR_LOCKS | Effects::OBSERVES);
        assert_eq!(splits.size(), 0);
        splits.add_effects(Effects::SKIPS_LOCKS);
        splits.add_effects(Effects::empty());
        assert_eq!(splits.size(), usize::MAX);
    }

    #[test]
    fn a_deferrable_key_has_every_statement_split_once_its_writer_waits() {
        let mut splits = RowSplits::default();
        splits.add_effects(Effects::DEFERRED_KEY);
        splits.add_wait(Effects::WRITES_OR_LOCKS);
        assert_eq!(splits.size(), 0);
        splits.add_wait(Effects::WRITES_OR_LOCKS | Effects::DEFERRED_KEY);
        assert_eq!(splits.size(), usize::MAX);
    }
}
