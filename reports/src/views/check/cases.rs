//! The results of `check` and `simulate` as test cases, and as rows.

use reparent_checker::Status;

use super::results::{Entry, Run};
use crate::document::{Case, Suite};
use crate::words::scenario::{coverage_in_full, message, remarks, unreached, warnings};
use crate::words::strings;

/// A suite for each scenario, with a case for each property.
pub(super) fn suites(run: &Run) -> Vec<Suite> {
    let skips = run.skipped.iter();
    let skips =
        skips.map(|it| Suite::new(&it.scenario, [Case::new("scenario", None, &it.why, None)]));
    run.entries.iter().map(suite).chain(skips).collect()
}

fn suite(entry: &Entry) -> Suite {
    let (result, mut cases) = (&entry.result, Vec::new());
    for found in &result.properties {
        let (trace, remarks) = (found.trace.as_ref(), remarks(found));
        let words = [found.verdict.name(), message(trace).unwrap_or_default(), &remarks];
        let words = Vec::from_iter(words.into_iter().filter(|part| !part.is_empty())).join("; ");
        let mut case = Case::new(&found.property.name, found.status, &words, trace);
        case.details.extend(trace.map(|_| entry.replay_command(found)));
        cases.push(case);
    }
    cases.extend(result.ignored.iter().map(|it| Case::new(&it.name, None, "ignored", None)));
    let status = match (&result.coverage.cut_short, unreached(result)) {
        (Some(_), _) => Status::Undecided,
        (None, Some(_)) if result.coverage.is_exhaustive() => Status::Unexpected,
        (None, _) => Status::AsExpected,
    };
    let words =
        Vec::from_iter([coverage_in_full(result)].into_iter().chain(unreached(result))).join(" ");
    cases.push(Case::new("coverage", status, &words, None));
    if !result.warnings.is_empty() {
        let words = Vec::from_iter(warnings(result)).join("\n");
        cases.push(Case::new("warnings", result.status_of_warnings(), &words, None));
    }
    Suite { title: result.scenario.title.clone(), ..Suite::new(&result.scenario.name, cases) }
}

/// A row for each property of each scenario, and for whatever else bears on the exit code.
pub(super) fn rows(run: &Run) -> Vec<Vec<String>> {
    let mut rows = vec![strings([
        "scenario", "title", "protocol", "variant", "property", "verdict", "status", "remarks",
        "message", "bounds",
    ])];
    for result in run.entries.iter().map(|entry| &entry.result) {
        let (scenario, bounds) = (&result.scenario, coverage_in_full(result));
        let mut add = |[property, verdict, status, remarks, message]: [&str; 5]| {
            let (title, variant) =
                (scenario.title.as_deref().unwrap_or_default(), scenario.variant.value.name());
            rows.push(strings([
                &scenario.name,
                title,
                result.catalog.name,
                variant,
                property,
                verdict,
                status,
                remarks,
                message,
                &bounds,
            ]));
        };
        for found in &result.properties {
            let message = message(found.trace.as_ref()).unwrap_or_default();
            add([
                &found.property.name,
                found.verdict.name(),
                found.status.name(),
                &remarks(found),
                message,
            ]);
        }
        result.ignored.iter().for_each(|property| add([&property.name, "ignored", "", "", ""]));
        if let Some(why) = &result.coverage.cut_short {
            add(["coverage", "inconclusive", Status::Undecided.name(), why, ""]);
        }
        if let Some(why) = unreached(result).filter(|_| result.coverage.is_exhaustive()) {
            add(["reach", "", result.status().name(), &why, ""]);
        }
        for warning in &result.warnings {
            add([
                "warning",
                "",
                result.status_of_warnings().name(),
                warning.kind.name(),
                &warning.message,
            ]);
        }
    }
    for skip in &run.skipped {
        rows.push(strings([&skip.scenario, "", "", "", "", "skipped", "", &skip.why, "", ""]));
    }
    rows
}
