//! The rows of a property's query.

use std::collections::BTreeMap;

use itertools::Itertools;
use reparent_checker::Violation;
use reparent_scenarios::abridged;

use crate::digest::Digest;
use crate::workload::{Query, Workload};

/// How many rows a message quotes.
const QUOTED_ROWS: usize = 3;

pub type TextRow = Vec<Option<String>>;

/// The result of a query.
#[derive(Default)]
pub struct Answer {
    pub columns: Vec<String>,
    /// Sorted, since their order says nothing.
    pub rows: Vec<TextRow>,
    /// For `tree`: what tells apart the new rows that it may refer to, by their table and their serial key.
    pub referents: BTreeMap<(String, i64), Digest>,
}

impl Answer {
    /// The violation of a query that must have no row, if it has one.
    pub fn violation(&self, workload: &Workload, query: &Query) -> Option<Violation> {
        let message = || {
            let sql = query.sql.value.split_whitespace().join(" ");
            format!("its query finds {}. The query is `{}`", self.quote(&self.rows), abridged(&sql))
        };
        (!self.rows.is_empty()).then(|| Violation::new(workload.property(query), message()))
    }

    /// The first column of each row.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().filter_map(|row| row[0].as_deref())
    }

    pub fn lacks_node_of(&self, other: &Answer) -> bool {
        let own = std::collections::HashSet::<_>::from_iter(self.nodes());
        other.nodes().any(|node| !own.contains(node))
    }

    /// Some of these rows, in words.
    pub fn quote<'a>(&self, rows: impl IntoIterator<Item = &'a TextRow>) -> String {
        let rows = Vec::from_iter(rows);
        let column = |(name, value): (&String, &Option<String>)| {
            format!("{name} = {}", abridged(value.as_deref().unwrap_or("null")))
        };
        let quoted = rows
            .iter()
            .take(QUOTED_ROWS)
            .map(|row| format!("({})", self.columns.iter().zip(*row).map(column).join(", ")));
        let more = rows.len().checked_sub(QUOTED_ROWS + 1).map(|more| format!("{} more", more + 1));
        Some(quoted.chain(more).join(" and "))
            .filter(|text| !text.is_empty())
            .unwrap_or("no such row".into())
    }
}
