//! Two outcomes of one step, in words.

use itertools::Itertools;
use reparent_scenarios::abridged;

use super::runner::Runner;
use super::step::{Outcome, Progress};
use crate::server::connection::Row;
use crate::values::shown;
use crate::wire::message::{Message, backend};

/// The end of a sentence about the step, such as `gives 1 in one run, and 2 in another`.
pub(super) fn between(runner: &Runner, outcomes: [&Outcome; 2]) -> String {
    let [one, other] = outcomes.map(|outcome| parts(runner, outcome));
    let pairs = one.iter().zip_longest(&other).map(|pair| {
        pair.map_any(String::as_str, String::as_str).or("does no more", "does no more")
    });
    let (one, other) =
        { pairs }.find(|(one, other)| one != other).unwrap_or(("has one result", "another"));
    format!("{} in one run, and {} in another", abridged(one), abridged(other))
}

fn parts(runner: &Runner, outcome: &Outcome) -> Vec<String> {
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
                parts.extend(runner.replies[*reply].iter().filter_map(message))
            }
            Progress::Paused(pause) => parts.push(format!("stops before {}", pause.place)),
            Progress::Waiting(_) => parts.push("waits for a lock".into()),
        }
    }
    for difference in outcome.commit.iter().flat_map(|(data, _)| &runner.data[*data]) {
        let table = &runner.schema.relations[difference.table].name;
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
