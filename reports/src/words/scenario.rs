//! What is said of one scenario.

use reparent_checker::{
    Bounds, Effort, Expected, PropertyResult, ScenarioResult, Status, Step, Trace, Verdict, Warning,
};
use reparent_scenarios::{Actor, Budget, Copies, Located, Scenario, Variant};

use super::{Mark, counted, length, listed};

/// A scenario's verdicts in a line.
pub(crate) fn verdicts(result: &ScenarioResult) -> String {
    let named = |label: &str, wanted: &dyn Fn(&PropertyResult) -> bool| {
        let names = result.properties.iter().filter(|p| wanted(p)).map(|p| &*p.property.name);
        let names = names.collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| format!("{label}: {names}"))
    };
    let missed = |p: &PropertyResult| p.verdict == Verdict::Unrefuted && p.expected.is_violation();
    let ignored: Vec<_> = result.ignored.iter().map(|property| &*property.name).collect();
    let parts = [
        named("violated", &|p| p.verdict == Verdict::Violated && p.status != Status::AsExpected),
        named("known flaw", &|p| Mark::from(p) == Mark::KnownFlaw),
        named("known flaw not reached", &missed),
        (result.coverage.cut_short.is_some()
            || result.properties.iter().any(|p| p.verdict == Verdict::Inconclusive))
        .then(|| "inconclusive".into()),
        (!ignored.is_empty()).then(|| format!("ignored: {}", ignored.join(", "))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let verdicts = match (parts.is_empty(), result.coverage.effort) {
        (true, Effort::States(_)) => "all hold".into(),
        (true, Effort::Seeds { .. }) => "all unrefuted".into(),
        (false, _) => parts.join("; "),
    };
    match result.warnings.len() {
        0 => verdicts,
        count => format!("{verdicts}; {}", counted(count, "warning")),
    }
}

pub(crate) fn budget(fault: &str, budget: Budget) -> String {
    match budget {
        Budget::AtMost(count) => format!("{fault} (at most {count})"),
        Budget::Unlimited => format!("{fault} (unlimited)"),
    }
}

pub(crate) fn coverage(result: &ScenarioResult) -> String {
    let Bounds { processes, operations, daemons, faults, pinned, sustained, .. } = &result.bounds;
    let faults = faults.iter().map(|(fault, limit)| budget(fault.name, *limit));
    let faults = Some(listed(faults)).filter(|faults| !faults.is_empty());
    let pinned = (*pinned > 0).then(|| format!(", after {}", counted(*pinned, "pinned step")));
    let daemons =
        (*daemons > 0).then(|| format!("{} in the background, ", counted(*daemons, "process")));
    let unbounded =
        Some(listed(&result.bounds.any_number_of)).filter(|unbounded| !unbounded.is_empty());
    let unbounded = unbounded.map(|unbounded| format!("any number of {unbounded} besides, "));
    let bounds = format!(
        "Bounds: {}, {}, {}{}{}{}.",
        counted(*processes, "process"),
        counted(*operations, "operation")
            + &sustained.map(|time| format!(" in {} on average", length(time))).unwrap_or_default(),
        unbounded.unwrap_or_default(),
        daemons.unwrap_or_default(),
        faults.unwrap_or("no faults".into()),
        pinned.unwrap_or_default(),
    );
    let work = match (result.coverage.effort, &result.coverage.cut_short) {
        (Effort::States(states), None) => {
            format!("Every run checked, in {}.", counted(states, "state"))
        }
        (Effort::States(states), Some(why)) => {
            let covered = result.coverage.preemptions.map(|most| {
                format!(" Every run with at most {} has been checked.", counted(most, "preemption"))
            });
            format!(
                "Inconclusive after {}: {why}.{}",
                counted(states, "state"),
                covered.unwrap_or_default()
            )
        }
        (Effort::Seeds { first, count }, None) => {
            format!("Simulated {} from {first}.", counted(count, "seed"))
        }
        (Effort::Seeds { .. }, Some(why)) => format!("Inconclusive: {why}."),
    };
    format!("{bounds} {work}")
}

/// Whatever else the verdicts rest on, if there is anything.
pub(crate) fn assumptions(result: &ScenarioResult) -> Option<String> {
    let all = &result.bounds.assumptions;
    (!all.is_empty()).then(|| format!("Assumed: {}", all.join(" ")))
}

/// The bounds with the assumptions, for a format that has one place for both.
pub(crate) fn coverage_in_full(result: &ScenarioResult) -> String {
    Vec::from_iter([coverage(result)].into_iter().chain(assumptions(result))).join(" ")
}

/// Each warning on a scenario, with its place.
pub(crate) fn warnings(result: &ScenarioResult) -> impl Iterator<Item = String> {
    result.warnings.iter().map(|Warning { line, message, .. }| {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {message}", result.scenario.name)
    })
}

/// What a verdict's name does not say.
pub(crate) fn remarks(result: &PropertyResult) -> String {
    let unexpected = match (result.status, &result.expected) {
        (Status::Unexpected, Expected::Holds) => Some("expected to hold"),
        (Status::AsExpected, _) if result.verdict == Verdict::Violated => {
            Some("a known flaw, as expected")
        }
        _ => None,
    };
    let seed = result.seed.map(|seed| format!("seed {seed}"));
    Vec::from_iter([unexpected, result.note.as_deref(), seed.as_deref()].into_iter().flatten())
        .join("; ")
}

/// The situations of `reach` that no run has met, if there are any.
pub(crate) fn unreached(result: &ScenarioResult) -> Option<String> {
    let unmet = Some(listed(result.unreached().map(|situation| situation.name)));
    unmet.filter(|unmet| !unmet.is_empty()).map(|unmet| match result.coverage.is_exhaustive() {
        true => format!("no run meets {unmet}, so a pass here may be vacuous"),
        false => format!("not reached: {unmet}"),
    })
}

/// What the scenario has changed in the design.
pub(crate) fn departures(scenario: &Scenario) -> Vec<String> {
    let named = |label: &str, names: &[Located<String>]| {
        (!names.is_empty())
            .then(|| format!("{label}: {}", listed(names.iter().map(|name| &name.value))))
    };
    let broken = if scenario.without.len() == 1 { "rule broken" } else { "rules broken" };
    let changes = scenario.sql.changes.iter().map(|change| format!("changed: {}", change.value));
    let hardened = scenario.variant.value == Variant::Hardened;
    (hardened.then(|| "variant: hardened".into()).into_iter())
        .chain(named(broken, &scenario.without))
        .chain(named("with", &scenario.with))
        .chain(changes)
        .collect()
}

/// An actor's name, with its number of copies if it has several.
pub(crate) fn cast(actor: &Actor) -> String {
    match actor.copies.value {
        Copies::Exactly(copies @ 2..) => format!("{} × {copies}", actor.name.value),
        _ => actor.name.value.clone(),
    }
}

/// What comes of a step, and the fault that strikes it.
pub(crate) fn effect(step: &Step) -> String {
    let fault = step.fault.filter(|fault| fault.name != step.request);
    let fault = fault.map(|fault| format!(" [{}]", fault.name)).unwrap_or_default();
    format!("{}{fault}", step.narration.effect).trim_start().to_owned()
}

pub(crate) fn why_no_steps(trace: &Trace) -> &'static str {
    match (trace.has_steps, &trace.violation) {
        (false, _) => "The run could not be shrunk to a trace.",
        (true, Some(_)) => "The setup alone does this.",
        (true, None) => "No step is taken.",
    }
}

pub(crate) fn title(Scenario { name, title, .. }: &Scenario) -> String {
    title.as_ref().map_or(name.clone(), |title| format!("{name}: {title}"))
}

/// A line for each step.
pub(crate) fn steps(trace: Option<&Trace>) -> Vec<String> {
    let line = |Step { actor, request, narration, fault, .. }: &Step| {
        let fault = fault.map(|fault| format!(" [{fault}]")).unwrap_or_default();
        let colon = if narration.effect.is_empty() { "" } else { ": " };
        format!("{actor}: {request}{colon}{}{fault}", narration.effect)
    };
    trace.iter().flat_map(|trace| &trace.steps).map(line).collect()
}

pub(crate) fn message(trace: Option<&Trace>) -> Option<&str> {
    Some(&trace?.violation.as_ref()?.message)
}

pub(crate) fn headline(trace: &Trace) -> String {
    match &trace.violation {
        Some(violation) => format!("{}: {}", violation.property.name, violation.message),
        None => "A run with no violation".into(),
    }
}
