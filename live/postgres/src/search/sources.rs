//! The places in an application's code that the statements of a trace come from.

use std::sync::LazyLock;

use regex_lite::Regex;
use reparent_apps::supervisor::process::Output;
use reparent_checker::Trace;

use super::semantics::Semantics;
use super::steps::step::{Step, Stop, Subject};
use crate::rewrite::tokens::tokens;

/// The `FILE:LINE` in a comment, as Rails and sqlcommenter write one.
fn in_comment(sql: &str) -> Option<String> {
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\w./-]+\.[a-z]+:\d+").expect("the pattern is valid"));
    let all = tokens(sql)?;
    let starts = [0].into_iter().chain(all.iter().map(|token| token.place.end));
    let ends = all.iter().map(|token| token.place.start).chain([sql.len()]);
    starts.zip(ends).find_map(|(start, end)| {
        let comment = percent_encoding::percent_decode_str(&sql[start..end]).decode_utf8_lossy();
        PLACE.find(&comment).map(|place| place.as_str().into())
    })
}

fn source(semantics: &mut Semantics<'_>, process: usize, step: &Step) -> Option<Vec<String>> {
    let Subject::Statement(id) = step.subject? else { return None };
    let (statement, histories) =
        (semantics.sandbox.graph.statements.statement(id), &semantics.sandbox.histories);
    if let Some(place) = in_comment(&statement.sql) {
        return Some(vec![place]);
    }
    let operation = step.world.processes[process].operation.as_ref();
    let last = operation
        .map(|operation| operation.history)
        .or(step.exited.as_ref().map(|exited| exited.history))?;
    let is_unanswered =
        step.stop != Stop::AtEnd || operation.is_some_and(|operation| operation.served.done > 0);
    let current = match &histories[last].output {
        Output::Request(request) if is_unanswered => Some((last, request)),
        _ => None,
    };
    let mut requests = current.into_iter().chain(histories.requests_since_break(last));
    let sent = requests.find(|(_, request)| request.statements.contains(statement))?.0;
    drop(requests);
    semantics.runner().source(sent).ok().map(Vec::from)
}

/// Gives each step of a `trace` its source, where that can be found. The last come first, since one run serves all before it.
pub(super) fn add(semantics: &mut Semantics<'_>, run: &[(usize, Step)], trace: &mut Trace) {
    for ((process, step), told) in
        run.iter().zip(&mut trace.steps).rev().filter(|(_, told)| !told.resumes)
    {
        told.source = source(semantics, *process, step).unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_counts_only_in_a_comment() {
        let rails = "SELECT 1 /*source_location='app%2Fmodels%2Fpage.rb%3A12%3Ain+%60move%27'*/";
        assert_eq!(in_comment(rails).unwrap(), "app/models/page.rb:12");
        assert_eq!(in_comment("SELECT 'page.rb:12' -- no place"), None);
    }
}
