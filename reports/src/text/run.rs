//! The results of `check` and `simulate`.

use reparent_model::verdict::{
    Bounds, Effort, Expected, PropertyResult, ScenarioResult, Standing, Verdict,
};
use reparent_scenarios::{Budget, Scenario};
use thousands::Separable;

use super::layout::{Page, cell, counted, headings, listed, mark, paragraph, table};
use super::story::{self, Detail};
use super::summary;
use crate::{Entry, Run};

/// One scenario is reported in full. Several get a line each, and in full only what was not expected.
pub fn run(run: &Run, detail: Detail) -> String {
    let mut page = Page::default();
    if let [entry] = &run.entries[..] {
        in_full(&mut page, entry, detail);
    } else {
        page.add(overview(run));
        for entry in &run.entries {
            if entry.result.standing() != Standing::AsExpected {
                in_full(&mut page, entry, detail);
            }
        }
        if run.standing() == Standing::AsExpected {
            sample(&mut page, run, detail);
        }
    }
    summary::add(&mut page, run);
    page.finish()
}

pub(super) fn title(scenario: &Scenario) -> String {
    match &scenario.title {
        Some(title) => paragraph("", &format!("{}: {title}", scenario.name)),
        None => scenario.name.clone(),
    }
}

fn overview(run: &Run) -> String {
    let mut rows = Vec::new();
    let mut unit = "";
    for Entry { result, .. } in &run.entries {
        let amount;
        (unit, amount) = match result.coverage.effort {
            Effort::States(states) => ("states", states),
            Effort::Seeds { count, .. } => ("seeds", count),
        };
        let name = format!("{} {}", mark(result.standing()), result.scenario.name);
        rows.push(vec![name, amount.separate_with_commas(), cell(&verdicts(result), 56)]);
    }
    table(std::iter::once(headings(["  scenario", unit, "verdicts"])).chain(rows), &[1])
}

/// A scenario's verdicts in a line.
fn verdicts(result: &ScenarioResult) -> String {
    let named = |label: &str, wanted: &dyn Fn(&PropertyResult) -> bool| {
        let names = result.properties.iter().filter(|p| wanted(p)).map(|p| p.property.name);
        let names = names.collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| format!("{label}: {names}"))
    };
    let missed = |p: &PropertyResult| p.verdict == Verdict::Unrefuted && p.expected.is_violation();
    let ignored: Vec<_> = result.ignored.iter().map(|property| property.name).collect();
    let parts = [
        named("violated", &|p| p.verdict == Verdict::Violated),
        named("known flaw not reached", &missed),
        result
            .properties
            .iter()
            .any(|p| p.verdict == Verdict::Inconclusive)
            .then(|| "inconclusive".into()),
        (!ignored.is_empty()).then(|| format!("ignored: {}", ignored.join(", "))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    match (parts.is_empty(), result.coverage.effort) {
        (true, Effort::States(_)) => "all hold".into(),
        (true, Effort::Seeds { .. }) => "all unrefuted".into(),
        (false, _) => parts.join("; "),
    }
}

fn in_full(page: &mut Page, entry: &Entry, detail: Detail) {
    let result = &entry.result;
    page.add(format!("{}\n{}", title(&result.scenario), paragraph("  ", &coverage(result))));
    let judged = result.properties.iter().map(|result| {
        let surprise = match (result.standing, &result.expected) {
            (Standing::Unexpected, Expected::Holds) => Some("expected to hold"),
            (Standing::AsExpected, _) if result.verdict == Verdict::Violated => Some("as expected"),
            _ => None,
        };
        let seed = result.seed.map(|seed| format!("seed {seed}"));
        let remarks = [surprise, result.note.as_deref(), seed.as_deref()];
        vec![
            format!("{} {}", mark(result.standing), result.property.name),
            result.verdict.name().into(),
            cell(&remarks.into_iter().flatten().collect::<Vec<_>>().join("; "), 60),
        ]
    });
    let ignored = (result.ignored.iter())
        .map(|property| vec![format!("  {}", property.name), "ignored".into(), String::new()]);
    page.add(table(judged.chain(ignored), &[]));
    page.add(reach(result));
    let surprises_only =
        entry.violations().any(|(found, _)| found.standing == Standing::Unexpected);
    for (found, story) in entry.violations() {
        if !surprises_only || found.standing == Standing::Unexpected {
            page.add(story::violation(
                &result.scenario,
                story,
                detail,
                &entry.replay_command(found),
            ));
        }
    }
}

fn coverage(result: &ScenarioResult) -> String {
    let Bounds { processes, operations, daemons, faults, pinned, sustained, .. } = &result.bounds;
    let faults = faults.iter().map(|(fault, budget)| match budget {
        Budget::AtMost(count) => format!("{} (at most {count})", fault.name),
        Budget::Unlimited => format!("{} (unlimited)", fault.name),
    });
    let faults = Some(listed(faults)).filter(|faults| !faults.is_empty());
    let pinned = (*pinned > 0).then(|| format!(", after {}", counted(*pinned, "pinned step")));
    let daemons =
        (*daemons > 0).then(|| format!("{} in the background, ", counted(*daemons, "process")));
    let bounds = format!(
        "Bounds: {}, {}, {}{}{}.",
        counted(*processes, "process"),
        counted(*operations, "operation")
            + &sustained
                .map(|time| format!(" in {} on average", super::census::length(time)))
                .unwrap_or_default(),
        daemons.unwrap_or_default(),
        faults.unwrap_or("no faults".into()),
        pinned.unwrap_or_default(),
    );
    let work = match (result.coverage.effort, &result.coverage.cut_short) {
        (Effort::States(states), None) => {
            format!("Every run checked, in {}.", counted(states, "state"))
        }
        (Effort::States(states), Some(why)) => {
            format!("Inconclusive after {}: {why}.", counted(states, "state"))
        }
        (Effort::Seeds { first, count }, None) => {
            format!("Simulated {} from {first}.", counted(count, "seed"))
        }
        (Effort::Seeds { .. }, Some(why)) => format!("Inconclusive: {why}."),
    };
    format!("{bounds} {work}")
}

fn reach(result: &ScenarioResult) -> String {
    let met =
        listed(result.reach.iter().filter(|(_, met)| *met).map(|(situation, _)| situation.name));
    let unmet = listed(result.unreached().map(|situation| situation.name));
    let mut lines = Vec::new();
    if !met.is_empty() {
        lines.push(paragraph("  ✓ ", &format!("reached: {met}")));
    }
    if !unmet.is_empty() {
        lines.push(if result.coverage.is_exhaustive() {
            paragraph("  ✗ ", &format!("no run meets {unmet}, so a pass here may be vacuous"))
        } else {
            paragraph("    ", &format!("not reached: {unmet}"))
        });
    }
    lines.join("\n")
}

/// Shows what a caught rule looks like: the first protocol's first rule that a scenario breaks.
fn sample(page: &mut Page, run: &Run, detail: Detail) {
    let rank = |entry: &Entry| {
        let ScenarioResult { scenario, catalog, .. } = &entry.result;
        let [broken] = &scenario.without[..] else { return None };
        let rule = catalog.rules.iter().position(|rule| rule.name == broken.value)?;
        scenario.with.is_empty().then_some(rule)
    };
    let first = run.entries.first().map(|entry| entry.result.catalog.name);
    let candidates = run.entries.iter().filter(|entry| Some(entry.result.catalog.name) == first);
    let candidates =
        candidates.filter_map(|entry| Some((rank(entry)?, entry, entry.violations().next()?)));
    if let Some((_, entry, (found, story))) = candidates.min_by_key(|(rank, ..)| *rank) {
        let scenario = &entry.result.scenario;
        page.add(format!("For example, as expected of {}:", scenario.name));
        page.add(story::violation(scenario, story, detail, &entry.replay_command(found)));
    }
}
