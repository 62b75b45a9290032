//! The rows of a property's query.

use itertools::Itertools;
use reparent_checker::Violation;
use reparent_scenarios::{Error, abridged};

use crate::plan::{Plan, Query};
use crate::values::shown;
use crate::wire::message::{Message, backend, error_in, field};

/// How many rows a message quotes.
const QUOTED_ROWS: usize = 3;

pub(crate) type TextRow = Vec<Option<String>>;

/// The result of a query.
pub(crate) struct Answer {
    pub(crate) columns: Vec<String>,
    /// Sorted, since their order says nothing.
    pub(crate) rows: Vec<TextRow>,
}

impl Answer {
    /// Reads the server's `reply` to a query of the scenario.
    pub(crate) fn new(plan: &Plan, query: &Query, reply: &[Message]) -> Result<Answer, Error> {
        let refuse = |why: String, offset: usize| {
            let lines = query.sql.value.chars().take(offset).filter(|c| *c == '\n').count();
            let error = Error::new(format!("`{}`: {why}", query.name)).at(query.sql.line + lines);
            Err(error.within(&plan.spec.scenario.name))
        };
        if let Some(error) = error_in(reply) {
            return refuse(error.complaint(), error.field(field::POSITION).parse().unwrap_or(0));
        }
        let Some(description) =
            reply.iter().find(|message| message.tag == backend::ROW_DESCRIPTION)
        else {
            return refuse("this must be a query, such as a SELECT".into(), 0);
        };
        let columns = description.column_names();
        if columns.len() < 2 && plan.tree.as_ref().is_some_and(|tree| tree.sql == query.sql) {
            return refuse("its first two columns must be a node and its parent".into(), 0);
        }
        let rows = reply.iter().filter(|message| message.tag == backend::DATA_ROW);
        let text = |row: &Message| {
            row.reader()
                .values()
                .iter()
                .map(|value| value.is_some().then(|| shown(value)))
                .collect()
        };
        Ok(Answer { columns, rows: rows.map(text).sorted().collect() })
    }

    /// The violation of a query that must have no row, if it has one.
    pub(crate) fn violation(&self, plan: &Plan, query: &Query) -> Option<Violation> {
        let message = || format!("its query finds {}", self.quote(&self.rows));
        (!self.rows.is_empty()).then(|| Violation::new(plan.property(query), message()))
    }

    /// The first column of each row.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().filter_map(|row| row[0].as_deref())
    }

    pub(crate) fn lacks_node_of(&self, other: &Answer) -> bool {
        let own = std::collections::HashSet::<_>::from_iter(self.nodes());
        other.nodes().any(|node| !own.contains(node))
    }

    /// Some of these rows, in words.
    pub(crate) fn quote<'a>(&self, rows: impl IntoIterator<Item = &'a TextRow>) -> String {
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
