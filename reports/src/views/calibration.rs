//! The result of `latency --on`.

use reparent_checker::Status;
use reparent_model::benchmark::Measurement;
use thousands::Separable;

use super::latency::{Sweep, figure};
use crate::document::{Block, Case, Fit, Medium, Section, View};
use crate::words::listed;

/// Real times beside simulated ones.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// The server, in words.
    pub server: String,
    /// The simulator's figures, under the profile that the smallest size gave. `None` if the work
    /// was interrupted.
    pub predicted: Option<Sweep>,
    /// The real ones, row for row. They have a spread for each time, and none for the counts.
    pub measured: Vec<Measurement>,
    /// The file that the profile was written to.
    pub saved: Option<String>,
}

/// By how many percent a `predicted` figure is over the `measured` one.
pub(crate) fn error(predicted: f64, measured: f64) -> Option<f64> {
    (measured > 0.0).then(|| (predicted / measured - 1.0) * 100.0)
}

impl View for Calibration {
    fn sections(&self, _: Medium) -> Vec<Section<'_>> {
        let Calibration { server, predicted, measured, saved } = self;
        let Some(sweep) = predicted else {
            let conclusion =
                Block::Conclusion(Status::Undecided, "Interrupted, so there is no profile.".into());
            return Section::new("latency", "Latency", vec![conclusion]).tested("latency", []);
        };
        let mut blocks = vec![Block::heading(sweep.catalog.heading())];
        for (index, metric) in sweep.metrics.iter().enumerate().take(measured[0].spreads.len()) {
            let axes = sweep.axes.iter().map(|axis| format!("\n{}", axis.term));
            let rest = [
                "\nvariant",
                "\nmoves",
                "measured\np50",
                "\np95",
                "predicted\np50",
                "\np95",
                "error\nof p50",
            ];
            let columns = axes.chain(rest.map(String::from)).map(|name| (name, Fit::Number));
            let row = |(real, simulated): (&Measurement, &Measurement)| {
                let mut row = sweep.values(real);
                row.extend([real.variant.name().into(), real.samples.separate_with_commas()]);
                let [real, simulated] = [real, simulated].map(|measured| measured.spreads[index].0);
                row.extend(
                    [real[0], real[1], simulated[0], simulated[1]].map(|it| figure(metric, it)),
                );
                row.push(
                    error(simulated[0], real[0]).map(|it| format!("{it:+.0}%")).unwrap_or_default(),
                );
                row
            };
            blocks.push(Block::line("  ", format!("{}: {}", metric.term, metric.term.about)));
            blocks.push(Block::table(
                "figures",
                columns,
                measured.iter().zip(&sweep.measurements).map(row),
            ));
        }
        let kinds = listed(measured[0].requests.iter().map(|(kind, _)| kind));
        let file =
            saved.as_ref().map(|file| format!(" It is saved in {file}.")).unwrap_or_default();
        let basis = format!(
            "Measured on {server}. Every prediction is simulated with one profile, fitted to the {kinds} requests of the smallest size.{file}"
        );
        blocks.push(Block::line("", &basis));
        let section = Section {
            headline: Some((None, "Measured latency")),
            ..Section::new("latency", "Latency", blocks)
        };
        section
            .tested("latency", [Case::new("every move is timed", Status::AsExpected, &basis, None)])
    }
}
