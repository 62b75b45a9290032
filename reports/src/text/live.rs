//! The results of the commands that run on a real server.

use reparent_checker::Trace;
use thousands::Separable;

use super::layout::{Page, headings, paragraph, table};
use super::run::title;
use super::trace::{self, Detail};
use crate::latency::figure;
use crate::live::{
    Calibration, Conformances, Difference, FreeEnding, FreeRuns, ServerOutcome, ServerReplay,
    Tally, conditions, error,
};
use crate::words::{counted, listed, mark};

fn difference(Difference { at, model, server }: &Difference) -> String {
    let side = |name: &str, lines: &[String]| {
        let lines: String =
            lines.iter().map(|line| format!("\n{}", paragraph("    ", line))).collect();
        format!("\n  {name}:{lines}")
    };
    format!("✗ They differ at {at}{}{}", side("The model", model), side("The server", server))
}

fn notes(tally: &Tally) -> String {
    Vec::from_iter(tally.notes().iter().map(|note| paragraph("  Note: ", note))).join("\n")
}

/// Every step as the server took it, and what that amounts to.
pub fn server_replay(told: &ServerReplay) -> String {
    let ServerReplay { replay, trace, ending, outcome, .. } = told;
    let mut page = Page::default();
    page.add(title(&replay.scenario));
    if !trace.steps.is_empty() {
        page.add(trace::steps(trace, Detail::AllSteps));
    }
    match outcome {
        ServerOutcome::Differs(found) => page.add(difference(found)),
        ServerOutcome::Inconclusive(_) => {}
        _ => page.add(format!("  The server then holds:\n    {}", ending.join("\n    "))),
    }
    page.add(trace::headline(&replay.scenario, trace));
    page.add(notes(&told.tally));
    page.add(paragraph(&format!("{} ", mark(told.status())), &told.conclusion()));
    page.finish()
}

/// For each protocol, what ran, and its difference if it has one.
pub fn conformances(all: &Conformances) -> String {
    let mut page = Page::default();
    for (protocol, compared) in &all.protocols {
        let settings = compared
            .settings
            .iter()
            .map(|(name, count)| format!("{} {name}", count.separate_with_commas()));
        let summary = format!(
            "{protocol}: {} of {} ({}). The server answered {}, with {} and {}.",
            counted(compared.schedules, "schedule"),
            counted(compared.scenarios.len(), "scenario"),
            Vec::from_iter(settings).join("; "),
            counted(compared.tally.requests, "request"),
            counted(compared.tally.waits, "lock wait"),
            counted(compared.tally.pauses, "staged pause"),
        );
        page.add(
            format!(
                "{}\n{}",
                paragraph(&format!("{} ", mark(compared.status())), &summary),
                notes(&compared.tally)
            )
            .trim_end(),
        );
        if let Some(found) = &compared.divergence {
            let (name, steps) = (&found.scenario.name, counted(found.steps.len(), "step"));
            page.add(format!(
                "  In {name} ({}), after {steps}, shrunk from {}:",
                conditions(&found.scenario),
                found.drawn
            ));
            if !found.steps.is_empty() {
                page.add(trace::steps(&Trace::of_steps(found.steps.clone()), Detail::AllSteps));
            }
            page.add(difference(&found.difference));
        }
    }
    all.scenarios.iter().for_each(|found| free_runs(&mut page, found));
    for which in crate::words::summary::skipped(&all.skipped) {
        page.add(paragraph("Skipped: ", &which));
    }
    page.add(paragraph(&format!("{} ", mark(all.status())), &all.conclusion()));
    page.finish()
}

fn free_runs(page: &mut Page, found: &FreeRuns) {
    let FreeRuns { scenario, runs, endings, checked_endings, differences, cut_short } = found;
    let checked =
        checked_endings.map(|count| format!(" The check has {count}.")).unwrap_or_default();
    let why = cut_short.as_ref().map(|why| format!(" Cut short: {why}.")).unwrap_or_default();
    let summary = format!(
        "{scenario}: {} with {}.{checked}{why}",
        counted(*runs, "free run"),
        counted(*endings, "ending")
    );
    page.add(paragraph(&format!("{} ", mark(found.status())), &summary));
    for FreeEnding { count, is_unknown, violates, results, changes } in differences {
        let which = if *is_unknown { ", which the check does not have" } else { "" };
        let violations = violates
            .iter()
            .map(|(property, message)| paragraph("    ✗ ", &format!("{property}: {message}")));
        let unchanged = changes.is_empty().then(|| "no row has changed".to_owned());
        let facts =
            results.iter().chain(changes).chain(&unchanged).map(|line| paragraph("    ", line));
        let heading = format!("  {count} of them had this ending{which}:");
        page.add(Vec::from_iter([heading].into_iter().chain(violations).chain(facts)).join("\n"));
    }
}

/// For each time, the measured and the predicted figures side by side.
pub fn calibration(Calibration { server, predicted, measured, saved }: &Calibration) -> String {
    let mut page = Page::default();
    let Some(sweep) = predicted else { return "? Interrupted, so there is no profile.\n".into() };
    page.add(format!("{}: {}", sweep.catalog.name, sweep.catalog.title));
    for (index, metric) in sweep.metrics.iter().enumerate().take(measured[0].spreads.len()) {
        let mut heading = Vec::from_iter(sweep.axes.iter().map(|axis| format!("\n{}", axis.term)));
        heading.extend(headings([
            "\nvariant",
            "\nmoves",
            "measured\np50",
            "\np95",
            "predicted\np50",
            "\np95",
            "error\nof p50",
        ]));
        let numeric = Vec::from_iter(0..heading.len());
        let row = |(real, simulated): (&_, &reparent_model::benchmark::Measurement)| {
            let mut row = sweep.values(real);
            row.extend([real.variant.name().into(), real.samples.separate_with_commas()]);
            let [real, simulated] = [real, simulated].map(|measured| measured.spreads[index].0);
            row.extend(
                [real[0], real[1], simulated[0], simulated[1]].map(|value| figure(metric, value)),
            );
            row.push(
                error(simulated[0], real[0]).map(|own| format!("{own:+.0}%")).unwrap_or_default(),
            );
            row
        };
        let rows =
            std::iter::once(heading).chain(measured.iter().zip(&sweep.measurements).map(row));
        page.add(format!("  {}: {}\n{}", metric.term, metric.term.about, table(rows, &numeric)));
    }
    let kinds = listed(measured[0].requests.iter().map(|(kind, _)| kind));
    let file = saved.as_ref().map(|file| format!(" It is saved in {file}.")).unwrap_or_default();
    page.add(paragraph(
        "",
        &format!("Measured on {server}. Every prediction is simulated with one profile, fitted to the {kinds} requests of the smallest size.{file}"),
    ));
    page.finish()
}
