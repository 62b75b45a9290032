//! The results of `latency`.

use reparent_model::benchmark::{Measurement, Metric, Spread};
use thousands::Separable;

use super::layout::{Page, counted, mark, paragraph, table};
use crate::latency::{Latencies, Overrun, Sweep, figure};

/// For each protocol, a table for each time and one for the counts, with the variants side by side.
pub fn latency(latencies: &Latencies) -> String {
    let mut page = Page::default();
    for sweep in &latencies.sweeps {
        let source =
            sweep.profile.source.as_ref().map(|source| format!(" {source}")).unwrap_or_default();
        let flags = Some(latencies.flags.join(" ")).filter(|flags| !flags.is_empty());
        let flags = flags.map(|flags| format!(", under {flags}")).unwrap_or_default();
        let basis = format!(
            "These figures are simulated{flags}, with the profile {}.{source}",
            sweep.profile.name
        );
        page.add(format!(
            "{}: {}\n{}",
            sweep.catalog.name,
            sweep.catalog.title,
            paragraph("  ", &basis)
        ));
        let (times, counts): (Vec<_>, Vec<_>) =
            sweep.metrics.iter().enumerate().partition(|(_, metric)| metric.is_time);
        for (index, metric) in times {
            let columns = Spread::STATISTICS
                .iter()
                .enumerate()
                .map(|(statistic, name)| (name.to_string(), index, statistic));
            page.add(format!(
                "{}\n{}",
                about(metric),
                side_by_side(sweep, &Vec::from_iter(columns))
            ));
        }
        if !counts.is_empty() {
            let column = |(index, metric): &(usize, &Metric)| {
                [0, 3].map(|statistic| {
                    (
                        format!("{} {}", metric.term.name, Spread::STATISTICS[statistic]),
                        *index,
                        statistic,
                    )
                })
            };
            let meanings: String = counts.iter().map(|(_, metric)| about(metric) + "\n").collect();
            page.add(
                meanings + &side_by_side(sweep, &Vec::from_iter(counts.iter().flat_map(column))),
            );
        }
    }
    let overruns = latencies.overruns();
    page.add(Vec::from_iter(overruns.iter().map(overrun)).join("\n"));
    if !latencies.budgets.is_empty() {
        let text = match overruns.len() {
            0 => format!(
                "Every figure is within its budget, of {}.",
                counted(latencies.budgets.len(), "budget")
            ),
            over => format!("Over budget: {}.", counted(over, "figure")),
        };
        page.add(paragraph(&format!("{} ", mark(latencies.standing())), &text));
    }
    page.finish()
}

fn about(metric: &Metric) -> String {
    paragraph("  ", &format!("{}: {}", metric.term.name, metric.term.about))
}

/// Each of `columns` is a heading, a metric and a statistic.
fn side_by_side(sweep: &Sweep, columns: &[(String, usize, usize)]) -> String {
    let points: Vec<_> = sweep.measurements.chunk_by(|a, b| a.values == b.values).collect();
    let mut heading: Vec<String> =
        sweep.axes.iter().map(|axis| format!("\n{}", axis.term.name)).collect();
    for Measurement { variant, .. } in points[0] {
        heading.push(format!("{}\nmoves", variant.name()));
        heading.extend(columns.iter().map(|(name, ..)| format!("\n{name}")));
    }
    let row = |variants: &&[Measurement]| {
        let mut row = sweep.values(&variants[0]);
        for Measurement { samples, spreads, .. } in *variants {
            row.push(samples.separate_with_commas());
            row.extend(columns.iter().map(|(_, metric, statistic)| {
                figure(&sweep.metrics[*metric], spreads[*metric].0[*statistic])
            }));
        }
        row
    };
    let all = Vec::from_iter(0..heading.len());
    table(std::iter::once(heading).chain(points.iter().map(row)), &all)
}

fn overrun(Overrun { budget, sweep, measurement, figure: value }: &Overrun<'_>) -> String {
    let [value, limit] = [*value, budget.limit].map(|value| figure(&budget.metric, value));
    let point = sweep.label(measurement, 0);
    paragraph(
        "✗ ",
        &format!(
            "{} is {value}, over its budget of {limit}, for {} with {point}",
            budget.name(),
            sweep.catalog.name
        ),
    )
}
