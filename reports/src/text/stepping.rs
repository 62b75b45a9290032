//! What `replay --step` prints.

use indexmap::IndexMap;
use reparent_model::Violation;
use reparent_model::check::{Choice, Snapshot};
use reparent_scenarios::Scenario;

use super::layout::{Page, cell, counted, paragraph, table};
use super::run::title;
use super::story::effect;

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
    lines([title(scenario), summary(start), advice])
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
    let [before, after] = [before, after]
        .map(|snapshot| IndexMap::<_, _>::from_iter(snapshot.contents.iter().cloned()));
    let mut rows = Vec::new();
    for (name, held) in &after {
        match before.get(name) {
            None => rows.push(vec![format!(" + {name}"), cell(held, VALUE_WIDTH)]),
            Some(old) if old != held => {
                rows.push(vec![format!(" ~ {name}"), cell(&difference(old, held), VALUE_WIDTH)])
            }
            Some(_) => {}
        }
    }
    let gone = before.keys().filter(|name| !after.contains_key(*name));
    rows.extend(gone.map(|name| vec![format!(" - {name}"), String::new()]));
    table(rows, &[])
}

/// The parts of two lists that differ. A `name = value` that both have is one change.
fn difference(old: &str, new: &str) -> String {
    let [mut gone, come] = [(old, new), (new, old)].map(|(own, other)| {
        Vec::from_iter(
            own.split(", ").filter(|part| other.split(", ").all(|shared| shared != *part)),
        )
    });
    let (mut changes, mut added) = (Vec::new(), Vec::new());
    for part in come {
        let earlier = part.split_once(" = ").and_then(|(name, value)| {
            let same = |old: &&str| old.split_once(" = ").is_some_and(|(other, _)| other == name);
            Some((gone.iter().position(same)?, value))
        });
        match earlier {
            Some((index, value)) => changes.push(format!("{} → {value}", gone.remove(index))),
            None => added.push(part),
        }
    }
    let [gone, added] = [gone, added].map(|parts| parts.join(", "));
    match (gone.is_empty(), added.is_empty()) {
        (true, true) if changes.is_empty() => changes.push(format!("{old} → {new}")),
        (true, true) => {}
        (true, false) => changes.push(format!("gains {added}")),
        (false, true) => changes.push(format!("loses {gone}")),
        (false, false) => changes.push(format!("{gone} → {added}")),
    }
    changes.join(", ")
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
        vec![(index + 1).to_string(), step.actor.clone(), step.request.clone(), effect(step)]
    };
    lines([if steps.is_empty() {
        "  (none)".into()
    } else {
        table(steps.iter().enumerate().map(row), &[0])
    }])
}
