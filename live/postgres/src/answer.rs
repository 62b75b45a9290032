//! Reading the reply to a property's query.

use itertools::Itertools;
use reparent_apps::judge::answer::Answer;
use reparent_apps::workload::Query;
use reparent_scenarios::Error;

use crate::plan::Plan;
use crate::wire::message::{Message, backend, error_in, field};
use crate::wire::shown::shown;

/// Reads the server's `reply` to a query of the scenario.
pub(crate) fn read_answer(plan: &Plan, query: &Query, reply: &[Message]) -> Result<Answer, Error> {
    let refuse = |why: String, offset: usize| {
        let lines = query.sql.value.chars().take(offset).filter(|c| *c == '\n').count();
        let error = Error::new(format!("`{}`: {why}", query.name)).at(query.sql.line + lines);
        Err(error.within(&plan.spec.scenario.name))
    };
    if let Some(error) = error_in(reply) {
        return refuse(error.complaint(), error.field(field::POSITION).parse().unwrap_or(0));
    }
    let Some(description) = reply.iter().find(|message| message.tag == backend::ROW_DESCRIPTION)
    else {
        return refuse("this must be a query, such as a SELECT".into(), 0);
    };
    let columns = description.column_names();
    if columns.len() < 2 && plan.tree.as_ref().is_some_and(|tree| tree.sql == query.sql) {
        return refuse("its first two columns must be a node and its parent".into(), 0);
    }
    let rows = reply.iter().filter(|message| message.tag == backend::DATA_ROW);
    let text = |row: &Message| {
        row.reader().values().iter().map(|value| value.is_some().then(|| shown(value))).collect()
    };
    Ok(Answer { columns, rows: rows.map(text).sorted().collect(), ..Answer::default() })
}
