//! Noticing that one change of a table commits between another's read and its commit.

use reparent_model::Exchange;
use reparent_model::postgres::{Cluster, Statement};

/// How many commits have written the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Overlap(u32);

/// How many had when a process first used the table, in its present attempt at a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reading(Option<u32>);

impl Overlap {
    /// Whether `exchange` commits a write that another's write of `table` has overlapped.
    pub(crate) fn follow(
        &mut self,
        reading: &mut Reading,
        table: &str,
        exchange: &Exchange<Cluster>,
    ) -> bool {
        let statement = exchange.request.statement();
        if statement.and_then(Statement::table).is_some_and(|used| used == table) {
            reading.0.get_or_insert(self.0);
        }
        let mut committed = exchange.changes.iter().filter(|change| change.committed).peekable();
        let commits = committed.peek().is_some();
        let overlapped = commits && reading.0.is_some_and(|then| then < self.0);
        if commits || exchange.reply.is_err() {
            reading.0 = None;
        }
        self.0 += u32::from(committed.any(|change| change.table == table));
        overlapped
    }
}
