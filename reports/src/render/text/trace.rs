//! A run as a table of steps.

use reparent_checker::{Step, Trace};
use reparent_scenarios::Located;

use super::layout::{Page, cell, paragraph, table};
use crate::document::{Detail, Example};
use crate::words::scenario::{cast, departures, effect as told, headline, why_no_steps};
use crate::words::strings;

const REQUEST_WIDTH: usize = 64;
const EFFECT_WIDTH: usize = 60;

/// The violation, the steps that lead to it, and the command that tells the rest.
pub(super) fn run(
    example @ Example { scenario, trace, .. }: &Example<'_>,
    detail: Detail,
) -> String {
    let Some(command) = &example.command else {
        let is_blank = trace.steps.is_empty() && trace.violation.is_none();
        return if is_blank { String::new() } else { steps(trace, Detail::AllSteps) };
    };
    let traces = [*trace].into_iter().chain(example.alike.iter().copied());
    let headlines =
        traces.map(|trace| paragraph(&format!("{} ", example.mark().symbol()), &headline(trace)));
    let headline = Vec::from_iter(headlines).join("\n");
    let mut parts = vec![
        headline + &String::from_iter(departures(scenario).iter().map(|it| format!("\n  {it}"))),
    ];
    if !trace.has_steps {
        return format!("{}\n\n  {} To repeat it: {command}", parts[0], why_no_steps(trace));
    }
    if let Some(shrunk) = example.shrunk {
        let script = |lines: &[Located<String>]| {
            cell(&Vec::from_iter(lines.iter().map(|line| &*line.value)).join("; "), 76)
        };
        let setup =
            (!shrunk.setup.is_empty()).then(|| vec!["  setup".into(), script(&shrunk.setup)]);
        let actors =
            shrunk.actors.iter().map(|it| vec![format!("  {}", cast(it)), script(&it.script)]);
        parts.push(format!("  Shrunk to:\n{}", table(setup.into_iter().chain(actors), &[])));
    }
    parts.push(steps(trace, detail));
    let (shown, all) = (trace.steps.iter().filter(|step| step.key).count(), trace.steps.len());
    parts.push(match detail {
        Detail::KeySteps if shown < all => {
            format!("  {shown} of {all} steps shown. All of them: {command}")
        }
        _ => format!("  Again, step by step: {command}"),
    });
    parts.join("\n\n")
}

/// The violation and its key steps, for a search that goes on.
pub fn found(trace: &Trace) -> String {
    let mut page = Page::default();
    page.add(paragraph("✗ ", &headline(trace)));
    page.add(steps(trace, Detail::KeySteps));
    page.finish()
}

pub(crate) fn effect(step: &Step) -> String {
    cell(&told(step), EFFECT_WIDTH)
}

fn steps(trace: &Trace, detail: Detail) -> String {
    if trace.steps.is_empty() {
        return format!("  {}", why_no_steps(trace));
    }
    let all = detail == Detail::AllSteps;
    let mut rows = vec![strings(["#", "actor", "request", "effect", ""])];
    // Where most steps are left out, an actor's name does not show which operation it is in.
    let is_abridged = trace.steps.iter().any(|step| step.brief.is_some());
    for (number, step) in (1..).zip(&trace.steps) {
        let aside =
            |text| vec![String::new(), step.actor.clone(), text, String::new(), String::new()];
        rows.extend(
            step.begins.iter().filter(|_| all || is_abridged).map(|op| aside(format!("▸ {op}"))),
        );
        if !all && !step.key {
            continue;
        }
        let (request, effect) = match step.brief.as_ref().filter(|_| !all) {
            Some(brief) => (
                cell(&step.shown(Some(&brief.request)), REQUEST_WIDTH),
                cell(&brief.effect, EFFECT_WIDTH),
            ),
            None => (cell(&step.shown(None), REQUEST_WIDTH), effect(step)),
        };
        let details = String::from_iter(step.details().map(|line| format!("\n{line}")));
        let undoes = step.undoes.map(|undone| format!("← undoes step {}", undone + 1));
        rows.push(vec![
            usize::to_string(&number),
            step.actor.clone(),
            request + &details,
            effect,
            undoes.unwrap_or_default(),
        ]);
        let returns = step.returns.iter().filter(|_| all);
        rows.extend(returns.map(|outcome| aside(cell(&format!("◂ {outcome}"), 44))));
    }
    table(rows, &[0])
}
