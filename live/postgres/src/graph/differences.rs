//! Two outcomes of one step, in words.

use itertools::Itertools;
use reparent_apps::failure::Failure;
use reparent_scenarios::abridged;

use super::Graph;
use super::paths::Edge;
use super::step::{Outcome, OutcomeId, Progress};
use crate::connect::connection::Row;
use crate::rewrite::tokens::one_line;
use crate::wire::message::{Message, backend};
use crate::wire::shown::shown;

impl Graph {
    /// The failure of a check in which a known step has had this `actual` outcome.
    pub(crate) fn unrepeatable(&self, edge: Edge, actual: OutcomeId) -> Failure {
        let (known, statement) = (edge.outcome, self.statement_of(edge));
        let what =
            statement.map(|id| format!("`{}`", one_line(&self.statements.statement(id).sql)));
        Failure::undecided(format!(
            "a run could not be repeated: after the same steps, {} {}",
            what.unwrap_or("a commit".into()),
            between(self, [known, actual].map(|id| &self.outcomes[id]))
        ))
    }
}

/// The end of a sentence about the step, such as `gives 1 in one run, and 2 in another`.
fn between(graph: &Graph, outcomes: [&Outcome; 2]) -> String {
    let [one, other] = outcomes.map(|outcome| parts(graph, outcome));
    let pairs = one.iter().zip_longest(&other).map(|pair| {
        pair.map_any(String::as_str, String::as_str).or("does no more", "does no more")
    });
    let (one, other) =
        { pairs }.find(|(one, other)| one != other).unwrap_or(("has one result", "another"));
    format!("{} in one run, and {} in another", abridged(one), abridged(other))
}

fn parts(graph: &Graph, outcome: &Outcome) -> Vec<String> {
    let row = |row: &Row| format!("({})", row.iter().map(shown).join(", "));
    let message = |message: &Message| match message.tag {
        backend::DATA_ROW => Some(format!("gives {}", row(&message.reader().values()))),
        backend::ERROR | backend::NOTICE => Some(format!("says {}", message.complaint())),
        backend::COMMAND_COMPLETE => Some(format!("ends as {}", message.reader().text())),
        _ => None,
    };
    let mut parts = Vec::new();
    for (_, progress, _) in &outcome.progress {
        match progress {
            Progress::Done { reply, .. } => {
                parts.extend(graph.replies[*reply].iter().filter_map(message))
            }
            Progress::Paused(pause) => parts.push(format!("stops before {}", pause.place)),
            Progress::Waiting(_) => parts.push("waits for a lock".into()),
        }
    }
    for difference in outcome.commit.iter().flat_map(|(data, _)| &graph.data[*data]) {
        let table = &graph.schema.relations[difference.table].name;
        parts.extend(
            difference.added.iter().map(|added| format!("leaves {} in {table}", row(added))),
        );
        parts.extend(
            difference
                .removed
                .iter()
                .map(|removed| format!("removes {} from {table}", row(removed))),
        );
    }
    parts
}
