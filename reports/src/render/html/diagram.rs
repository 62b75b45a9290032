//! A run as a sequence diagram that can be stepped through.
//!
//! All of it is in the markup. The script only says which step is the current one.

use indexmap::IndexMap;
use maud::{Markup, html};
use reparent_checker::{Status, Step, Trace};
use reparent_scenarios::{Located, Scenario};

use super::inline::{prose, sign};
use super::links::Links;
use super::state;
use crate::document::{Example, FEW};
use crate::render::page::Lanes;
use crate::words::scenario::{departures, effect, why_no_steps};
use crate::words::{Mark, counted, heading};

/// Those that are not as expected are open. Many of the others are folded, by protocol.
pub(super) fn examples(all: &[&Example<'_>], links: &Links<'_>) -> Markup {
    let (mut shown, mut groups) = (Vec::new(), IndexMap::<_, Vec<_>>::new());
    for one in all {
        match all.len() <= FEW || one.status != Status::AsExpected {
            true => shown.push(one),
            false => groups.entry(&one.scenario.protocol.value).or_default().push(one),
        }
    }
    html! {
        p { "A counterexample is a run that violates a property. Each has its steps beside the data as it stands after them." }
        @for one in shown { (example(one, links, all.len() == 1 || one.status == Status::Unexpected)) }
        @for (protocol, group) in groups {
            details.group {
                summary { (sign(Mark::KnownFlaw)) (counted(group.len(), "expected counterexample")) " of " (protocol) }
                @for one in group { (example(one, links, false)) }
            }
        }
    }
}

fn example(example: &Example<'_>, links: &Links<'_>, is_open: bool) -> Markup {
    let Example { scenario, trace, .. } = example;
    let length = trace.has_steps.then(|| counted(trace.steps.len(), "step"));
    let status = heading(example.status).to_lowercase();
    let facts = departures(scenario).into_iter().chain(length).chain([status]);
    html! {
        details.run id=[links.id(trace)] open[is_open] {
            summary {
                (sign(example.mark()))
                span.title { (prose(&example.headline())) }
                span.aside { code { (scenario.name) } " " (Vec::from_iter(facts).join("; ")) }
            }
            @if let Some(title) = &scenario.title { p.aside { "The race: " (title) "." } }
            @if let Some(violation) = &trace.violation {
                p.aside { code { (violation.property.name) } " says: " (prose(&violation.property.about)) }
            }
            @if let Some(shrunk) = example.shrunk { (scripts(shrunk)) }
            @if trace.steps.is_empty() { p { (why_no_steps(trace)) } } @else { (player(example)) }
            @if let Some(command) = &example.command { p.aside { "In a terminal: " code { (command) } } }
        }
    }
}

fn scripts(scenario: &Scenario) -> Markup {
    let script = |lines: &[Located<String>]| {
        Vec::from_iter(lines.iter().map(|line| &*line.value)).join("; ")
    };
    html! {
        p.aside {
            "Shrunk to " code { "setup" } ": " (script(&scenario.setup)) "."
            @for actor in &scenario.actors { " " code { (crate::words::scenario::cast(actor)) } ": " (script(&actor.script)) "." }
        }
    }
}

fn player(example: &Example<'_>) -> Markup {
    let trace = example.trace;
    let lanes @ Lanes { actors, stores } = &Lanes::of(trace.steps.iter());
    let has_key_steps =
        [true, false].iter().all(|key| trace.steps.iter().any(|step| step.key == *key));
    html! {
        div.player tabindex="0" role="group" aria-label="A run. The arrow keys step through it." {
            div.controls {
                button data-go="first" { "Start" }
                button data-go="back" { "← Back" }
                button data-go="next" { "Next →" }
                button data-go="last" { "End" }
                output aria-live="polite" {}
                @if has_key_steps { label { input type="checkbox" checked; " Only the steps that explain it" } }
            }
            div.diagram style={ "--lanes:" (actors.len() + stores.len()) } {
                div.lanes {
                    @for actor in actors { div { span.actor { (actor) } } }
                    @for store in stores { div { span.store { (store) } } }
                }
                ol { @for index in 0..trace.steps.len() { (row(example, index, lanes)) } }
                @if trace.violation.is_some() && !trace.at_last_step { p.verdict { "✗ " (prose(&example.headline())) } }
            }
            @if !trace.snapshots.is_empty() { (state::panel(trace)) }
        }
    }
}

fn row(example: &Example<'_>, index: usize, lanes: &Lanes<'_>) -> Markup {
    let Trace { steps, .. } = example.trace;
    let step @ Step { begins, returns, .. } = &steps[index];
    let (from, to) = lanes.ends(step);
    let (effect, is_undone) = (effect(step), steps.iter().any(|later| later.undoes == Some(index)));
    html! {
        li.key[step.key].offends[example.offends(index)].undone[is_undone].fault[step.fault.is_some()]
            style={ "--from:" (from) ";--to:" (to.unwrap_or(from)) }
        {
            @if let Some(operation) = begins { p.operation { span { "▸ " (operation) } } }
            p { span { b { (index + 1) } " " span.who { (step.actor) ": " } (step.shown(None)) } }
            @for line in step.details() { p.effect { span { (line) } } }
            @if to.is_some() { div.arrow {} }
            @if !effect.is_empty() { p.effect { span { (effect) } } }
            @if let Some(outcome) = returns { p.operation { span { "◂ " (outcome) } } }
            @if is_undone { p.mark { span { "undone by step " (steps.len()) } } }
            @if example.offends(index) {
                p.mark { span { "✗ the violation" @if let Some(undone) = step.undoes { ": it undoes step " (undone + 1) } } }
            }
        }
    }
}
