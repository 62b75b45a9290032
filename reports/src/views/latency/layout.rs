//! Measurements as a document: plots, and tables with the variants side by side.

use indexmap::{IndexMap, IndexSet};
use reparent_checker::Status;
use reparent_model::benchmark::{Measurement, Metric, Spread};
use thousands::Separable;

use super::{Budget, Latencies, Sweep, column, figure, plot, unit};
use crate::document::{Block, Case, Fit, Link, Medium, Notice, Plot, Section, Span, Suite, View};
use crate::words::Mark;

impl View for Latencies {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let mut section = Section::new("latency", "Latency", Vec::new());
        let blocks = &mut section.blocks;
        for sweep in &self.sweeps {
            blocks.push(Block::heading(sweep.catalog.heading()));
            blocks.push(Block::line("  ", self.basis(sweep)));
            if medium == Medium::Page {
                let axes = sweep.axes.iter().map(|it| format!("`{}`: {}", it.term, it.term.about));
                blocks.extend([
                    Block::lines("- ", axes),
                    plots(sweep),
                    Block::Fold("The figures".into(), tables(sweep)),
                ]);
            } else {
                blocks.extend(tables(sweep));
            }
        }
        let overruns = Vec::from_iter(self.overruns().iter().map(ToString::to_string));
        blocks.push(Block::lines("", overruns.iter().map(|it| Span::marked(Mark::Failure, it))));
        blocks
            .extend(self.conclusion().map(|text| Block::Conclusion(Latencies::status(self), text)));
        let subject = || Span {
            link: Some(Link::Section("latency")),
            ..Span::marked(Mark::Failure, "latency")
        };
        section.notices =
            overruns.into_iter().map(|text| Notice { subject: subject(), text }).collect();
        section.headline = self.conclusion().is_none().then_some((None, "Simulated latency"));
        section.suites = vec![budgets(self)];
        vec![section]
    }

    fn rows(&self) -> Option<Vec<Vec<String>>> {
        Some(measurements(self))
    }
}

fn plots<'a>(sweep: &Sweep) -> Block<'a> {
    let times = sweep.metrics.iter().enumerate().filter(|(_, metric)| metric.is_time);
    let plot = |(index, Metric { term, .. }): (usize, &Metric)| {
        let (svg, legend) = plot::bare(sweep, index);
        Plot { caption: format!("`{term}` {}", term.about), svg, legend }
    };
    Block::Plots(times.map(plot).collect())
}

/// A table for each time, in the order of the metrics, and then one for all the counts.
fn tables<'a>(sweep: &Sweep) -> Vec<Block<'a>> {
    let (times, counts): (Vec<_>, Vec<_>) =
        (0..sweep.metrics.len()).partition(|metric| sweep.metrics[*metric].is_time);
    let mut tables = Vec::from_iter(times.iter().map(|time| table(sweep, &[*time], &[0, 1, 2, 3])));
    tables.extend((!counts.is_empty()).then(|| table(sweep, &counts, &[0, 3])));
    tables.into_iter().flatten().collect()
}

fn table<'a>(sweep: &Sweep, metrics: &[usize], statistics: &[usize]) -> [Block<'a>; 2] {
    let columns = || {
        metrics.iter().flat_map(|metric| statistics.iter().map(|statistic| (*metric, *statistic)))
    };
    let name = |(metric, statistic): (usize, usize)| match &sweep.metrics[metric] {
        Metric { is_time: true, .. } => Spread::STATISTICS[statistic].to_owned(),
        Metric { term, .. } => format!("{term} {}", Spread::STATISTICS[statistic]),
    };
    let points: Vec<_> = sweep.measurements.chunk_by(|a, b| a.values == b.values).collect();
    let mut heading = Vec::from_iter(sweep.axes.iter().map(|axis| ("", axis.term.to_string())));
    for Measurement { variant, .. } in points[0] {
        heading.push((variant.name(), "moves".into()));
        heading.extend(columns().map(|column| ("", name(column))));
    }
    let row = |variants: &&[Measurement]| {
        let mut row = sweep.values(&variants[0]);
        for Measurement { samples, spreads, .. } in *variants {
            row.push(samples.separate_with_commas());
            row.extend(columns().map(|(metric, statistic)| {
                figure(&sweep.metrics[metric], spreads[metric].0[statistic])
            }));
        }
        row
    };
    let terms = metrics.iter().map(|metric| sweep.metrics[*metric].term);
    let heading = heading.iter().map(|(variant, name)| (format!("{variant}\n{name}"), Fit::Number));
    [
        Block::lines("  ", terms.map(|term| format!("{term}: {}", term.about))),
        Block::table("figures", heading, points.iter().map(row)),
    ]
}

fn budgets(latencies: &Latencies) -> Suite {
    let overruns = latencies.overruns();
    let budget = |budget: &Budget| {
        let exceeded = overruns.iter().filter(|overrun| std::ptr::eq(overrun.budget, budget));
        let exceeded: String = exceeded.map(|overrun| format!("{overrun}\n")).collect();
        let (status, words) = match (exceeded.is_empty(), latencies.is_interrupted) {
            (false, _) => (Status::Unexpected, "over budget, in simulation"),
            (true, true) => (Status::Undecided, "interrupted"),
            (true, false) => (Status::AsExpected, "within budget, in simulation"),
        };
        Case { details: exceeded, ..Case::new(&budget.name(), status, words, None) }
    };
    let whole = if latencies.is_interrupted { Status::Undecided } else { Status::AsExpected };
    let bases = Vec::from_iter(latencies.sweeps.iter().map(|sweep| latencies.basis(sweep)));
    let timed = Case::new("every move is timed", whole, &bases.join(" "), None);
    Suite::new("latency", latencies.budgets.iter().map(budget).chain([timed]))
}

/// A row for each metric of each measurement.
fn measurements(latencies: &Latencies) -> Vec<Vec<String>> {
    let axes = latencies.sweeps.iter().flat_map(|sweep| sweep.axes);
    let axes: IndexSet<_> = axes.map(|axis| column(axis, 0).0).collect();
    let before = ["protocol", "variant", "simulated_with_profile"].into_iter();
    let after = ["samples", "metric", "unit"].into_iter().chain(Spread::STATISTICS);
    let mut rows = vec![Vec::from_iter(
        before.chain(axes.iter().map(String::as_str)).chain(after).map(String::from),
    )];
    for sweep in &latencies.sweeps {
        for measurement in &sweep.measurements {
            let columns = sweep.axes.iter().zip(&measurement.values);
            let columns: IndexMap<_, _> =
                columns.map(|(axis, value)| column(axis, *value)).collect();
            for (metric, Spread(figures)) in sweep.metrics.iter().zip(&measurement.spreads) {
                let mut row = [sweep.catalog.name, measurement.variant.name(), &sweep.profile.name]
                    .map(String::from)
                    .to_vec();
                row.extend(
                    axes.iter()
                        .map(|axis| columns.get(axis).map(ToString::to_string).unwrap_or_default()),
                );
                row.extend([
                    measurement.samples.to_string(),
                    metric.term.name.into(),
                    unit(metric).into(),
                ]);
                row.extend(figures.map(|figure| figure.to_string()));
                rows.push(row);
            }
        }
    }
    rows
}
