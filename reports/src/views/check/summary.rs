//! What a whole command has shown, within which bounds, and where that ends.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use reparent_checker::{Effort, ScenarioResult, Status, Verdict};
use reparent_scenarios::{Catalog, Purpose, Scenario, Variant};

use super::results::{Entry, Run, Skip};
use crate::document::Block;
use crate::words::{counted, listed, listed_briefly};

/// What a reader of these verdicts must be told.
pub(crate) fn notes<'a>(
    entries: impl Iterator<Item = &'a Entry>,
) -> impl Iterator<Item = &'a String> {
    IndexSet::<_>::from_iter(entries.flat_map(|entry| &entry.result.notes)).into_iter()
}

/// What was left out, a sentence for each reason.
pub(crate) fn skipped<'a>(skips: &[Skip]) -> Block<'a> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for skip in skips {
        by_reason.entry(&skip.why).or_default().push(skip.scenario.as_str());
    }
    let sentence = |(why, names): (_, Vec<_>)| {
        let which = if names.len() > 8 { counted(names.len(), "scenario") } else { listed(names) };
        format!("{which} ({why}).")
    };
    Block::lines("Skipped: ", by_reason.into_iter().map(sentence))
}

/// What one protocol's scenarios show. Each sentence is made from verdicts, not expectations.
pub(crate) fn findings(catalog: &Catalog, entries: &[&Entry]) -> Vec<String> {
    let mut results = Vec::from_iter(entries.iter().map(|entry| &entry.result));
    results.retain(|result| result.coverage.is_exhaustive());
    let Some(headline) = catalog.properties.first().map(|property| property.name) else {
        return Vec::new();
    };
    let verdict = |result: &ScenarioResult| result.property(headline).map(|found| found.verdict);
    let is_violated = |result: &ScenarioResult| {
        result.properties.iter().any(|found| found.verdict == Verdict::Violated)
    };
    let (broken, whole): (Vec<&ScenarioResult>, Vec<_>) =
        results.iter().partition(|result| !result.scenario.without.is_empty());
    let (hardened, whole): (Vec<_>, Vec<_>) =
        whole.into_iter().partition(|result| result.scenario.variant.value == Variant::Hardened);
    let (patched, intact): (Vec<_>, Vec<_>) =
        whole.into_iter().partition(|result| !result.scenario.with.is_empty());
    let holding: Vec<_> =
        intact.iter().copied().filter(|r| verdict(r) == Some(Verdict::Holds)).collect();
    let failing: Vec<_> =
        intact.iter().copied().filter(|r| verdict(r) == Some(Verdict::Violated)).collect();

    let mut sentences = Vec::from_iter(new_failures(entries));
    if !holding.is_empty() {
        let failed = purposes(&failing, |purpose| matches!(purpose, Purpose::Against(_)));
        let withstood = purposes(&holding, |purpose| matches!(purpose, Purpose::Against(_)));
        let against = listed(withstood.difference(&failed));
        let against = if against.is_empty() { against } else { format!(" against {against}:") };
        sentences.push(format!("{headline} holds{against} {}.", bounds(&holding)));
    }
    let caught = broken.iter().filter(|r| verdict(r) == Some(Verdict::Violated));
    let rules: IndexSet<_> =
        caught.flat_map(|r| &r.scenario.without).map(|rule| &rule.value).collect();
    if !rules.is_empty() {
        sentences.push(format!("{headline} is violated once a rule is broken: {}.", listed(rules)));
    }
    let flawed: Vec<_> = intact.iter().copied().filter(|result| is_violated(result)).collect();
    let residuals = purposes(&flawed, |purpose| matches!(purpose, Purpose::Residual(_)));
    let flaws = purposes(&flawed, |purpose| matches!(purpose, Purpose::Flaw(_)));
    for (found, noun, which) in
        [(residuals, "residual", "admits"), (flaws, "flaw", "does not list")]
    {
        if !found.is_empty() {
            let verb = if found.len() == 1 { "reproduces" } else { "reproduce" };
            let (count, found) = (counted(found.len(), noun), listed_briefly(found));
            sentences.push(format!("{count} that the design {which} {verb}: {found}."));
        }
    }
    sentences.extend(guarantee_ends(catalog, entries));
    let names = |results: &[&ScenarioResult]| {
        listed_briefly(
            results.iter().filter(|r| is_violated(r)).map(|r| purpose(r)).collect::<IndexSet<_>>(),
        )
    };
    if patched.iter().any(|result| is_violated(result)) {
        sentences.push(format!(
            "With single repairs or alternatives on, a property is still violated by {}.",
            names(&patched)
        ));
    }
    if hardened.iter().any(|result| is_violated(result)) {
        sentences.push(format!("Hardened, a property is still violated by {}.", names(&hardened)));
    } else if !hardened.is_empty()
        && hardened.iter().all(|r| {
            r.ignored.is_empty() && r.properties.iter().all(|p| p.verdict == Verdict::Holds)
        })
    {
        sentences.push(format!("Hardened, every property holds {}.", bounds(&hardened)));
    }
    sentences
}

/// The properties whose verdicts are not as expected, if there are any.
fn new_failures(entries: &[&Entry]) -> Option<String> {
    let failures = entries.iter().map(|entry| &entry.result).flat_map(|result| {
        let failed = result.properties.iter().filter(|found| found.status == Status::Unexpected);
        failed.map(|found| format!("{} in {}", found.property, result.scenario.name))
    });
    let failures = Vec::from_iter(failures);
    (!failures.is_empty()).then(|| format!("✗ Not as expected: {}.", listed_briefly(failures)))
}

/// What violates a protocol's first property as the design is written, if anything does.
pub(crate) fn guarantee_ends(catalog: &Catalog, entries: &[&Entry]) -> Option<String> {
    let headline = catalog.properties.first()?.name;
    let is_failing = |result: &&ScenarioResult| {
        let Scenario { variant, with, without, .. } = &result.scenario;
        (variant.value == Variant::AsWritten && with.is_empty() && without.is_empty())
            && result.property(headline).is_some_and(|found| found.verdict == Verdict::Violated)
    };
    let failing = entries.iter().map(|entry| &entry.result).filter(is_failing);
    let causes = listed(IndexSet::<_>::from_iter(failing.map(purpose)));
    (!causes.is_empty()).then(|| {
        format!("The guarantee ends here: with no rule broken, {headline} is violated by {causes}.")
    })
}

fn purpose(result: &ScenarioResult) -> &str {
    result.scenario.purpose.as_ref().map_or(&result.scenario.name, Purpose::text)
}

fn purposes<'a>(results: &[&'a ScenarioResult], wanted: fn(&Purpose) -> bool) -> IndexSet<&'a str> {
    let purposes = results.iter().filter_map(|result| result.scenario.purpose.as_ref());
    purposes.filter(|purpose| wanted(purpose)).map(Purpose::text).collect()
}

fn bounds(results: &[&ScenarioResult]) -> String {
    let most =
        |size: fn(&ScenarioResult) -> usize| results.iter().map(|r| size(r)).max().unwrap_or(0);
    let faults = results.iter().flat_map(|result| &result.bounds.faults);
    let faults = listed(faults.map(|(fault, _)| fault.name).collect::<IndexSet<_>>());
    let has_unbounded = results.iter().any(|result| !result.bounds.any_number_of.is_empty());
    let unbounded = if has_unbounded { " besides actors with any number of copies" } else { "" };
    format!(
        "in every run of {}, of up to {} and {}{unbounded}, {}",
        counted(results.len(), "scenario"),
        counted(most(|result| result.bounds.processes), "process"),
        counted(most(|result| result.bounds.operations), "operation"),
        if faults.is_empty() { "with no faults".into() } else { format!("some with {faults}") },
    )
}

pub(crate) fn conclusion(run: &Run) -> String {
    let results = Vec::from_iter(run.entries.iter().map(|entry| &entry.result));
    let count = |status| results.iter().filter(|result| result.status() == status).count();
    let all = counted(results.len(), "scenario");
    let mut text = match (count(Status::Unexpected), count(Status::Undecided)) {
        (0, 0) => format!("Every verdict is as expected, in {all}."),
        (0, undecided) => format!("Inconclusive: {undecided} of {all}."),
        (unexpected, 0) => format!("Not as expected: {unexpected} of {all}."),
        (unexpected, undecided) => {
            format!("Not as expected: {unexpected} of {all}. Inconclusive: {undecided}.")
        }
    };
    if run.warnings() > 0 {
        let fate = if results.iter().any(|result| result.denies_warnings) {
            "which --deny-warnings refuses"
        } else {
            "so a pass may be hollow"
        };
        let verb = if run.warnings() == 1 { "is" } else { "are" };
        text += &format!(" There {verb} {}, {fate}.", counted(run.warnings(), "warning"));
    }
    let states = results.iter().map(|result| match result.coverage.effort {
        Effort::States(states) => Some(states),
        Effort::Seeds { .. } => None,
    });
    text += &match states.sum::<Option<u64>>() {
        Some(_) if run.status() != Status::AsExpected => String::new(),
        Some(states) => {
            let chance: f64 = results.iter().map(|result| result.coverage.collision_chance()).sum();
            format!(
                " A pass covers its scenario's processes, operations and faults, under its \
                 assumptions, and no more. \
                 Of {}, the chance that a fingerprint collision hid one is {chance:.0e}.",
                counted(states, "state"),
            )
        }
        None => " A simulation samples runs and proves nothing. `check` tries every order of \
                  the steps, but they take no time there, so it can miss what a slow step causes."
            .into(),
    };
    if results.iter().any(|result| result.coverage.is_interrupted()) {
        text.insert_str(0, "Interrupted. ");
    }
    text
}
