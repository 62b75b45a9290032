//! What `replay --step` prints.

use reparent_checker::{Choice, Snapshot, Violation};
use reparent_scenarios::Scenario;

use crate::render::text::layout::{Page, cell, paragraph, table};
use crate::render::text::trace::effect;
use crate::words::changes::between;
use crate::words::counted;
use crate::words::scenario::title;

const VALUE_WIDTH: usize = 70;

/// Lines for a terminal, with control characters spelt out.
pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    let mut page = Page::default();
    page.add(Vec::from_iter(lines.into_iter().filter(|line| !line.is_empty())).join("\n"));
    page.finish()
}

/// The scenario, and the store after its setup.
pub fn opening(scenario: &Scenario, steps: usize, start: &Snapshot) -> String {
    let advice = format!(
        "The run has {}. Enter takes the next, and `help` lists the commands.",
        counted(steps, "step")
    );
    lines([paragraph("", &title(scenario)), summary(start), advice])
}

/// The store in the monitor's words.
pub fn summary(snapshot: &Snapshot) -> String {
    Vec::from_iter(snapshot.summary.iter().map(|line| format!("  {line}"))).join("\n")
}

/// A step, all that it has changed, and what it violates.
pub fn step(
    number: usize,
    Choice { step, violations, .. }: &Choice,
    before: &Snapshot,
    after: &Snapshot,
) -> String {
    let begins = step.begins.iter().map(|op| format!("{} ▸ {op}", step.actor));
    let effect = Some(effect(step).replace('\n', " ")).filter(|effect| !effect.is_empty());
    let effect = effect.map(|effect| format!(": {effect}")).unwrap_or_default();
    let told =
        paragraph(&format!("{number}. "), &format!("{}  {}{effect}", step.actor, step.request));
    let returns = step.returns.iter().map(|outcome| format!("{} ◂ {outcome}", step.actor));
    lines(
        begins
            .chain([told, changes(before, after)])
            .chain(returns)
            .chain(violations.iter().map(violation)),
    )
}

/// A violation in a line.
pub fn violation(found: &Violation) -> String {
    paragraph("✗ ", &format!("{}: {}", found.property.name, found.message))
}

fn changes(before: &Snapshot, after: &Snapshot) -> String {
    let row = |(sign, name, held): (char, &str, String)| {
        vec![format!(" {sign} {name}"), cell(&held, VALUE_WIDTH)]
    };
    table(between(before, after).into_iter().map(row), &[])
}

/// Everything whose name has all of `words`.
pub fn contents(snapshot: &Snapshot, words: &[&str]) -> String {
    let is_meant =
        |name: &str| words.iter().all(|word| name.to_lowercase().contains(&word.to_lowercase()));
    let meant = snapshot.contents.iter().filter(|(name, _)| is_meant(name));
    let rows: Vec<_> =
        meant.map(|(name, held)| vec![name.clone(), cell(held, VALUE_WIDTH)]).collect();
    lines([if rows.is_empty() {
        format!("Nothing here is named `{}`.", words.join(" "))
    } else {
        table(rows, &[])
    }])
}

/// Steps, numbered from 1.
pub fn numbered(steps: &[Choice]) -> String {
    let row = |(index, Choice { step, .. }): (usize, &Choice)| {
        vec![(index + 1).to_string(), step.actor.clone(), step.shown(None), effect(step)]
    };
    lines([if steps.is_empty() {
        "  (none)".into()
    } else {
        table(steps.iter().enumerate().map(row), &[0])
    }])
}
