//! The results of `latency`.

mod layout;
mod plot;

use std::time::Duration;

use reparent_checker::Status;
use reparent_model::benchmark::{Axis, Measurement, Metric, Spread};
use reparent_scenarios::{Catalog, Profile};
use thousands::Separable;

pub use plot::svg;

use crate::words::counted;

/// All that was measured, and how it compares with the budgets.
#[derive(Clone, Debug)]
pub struct Latencies {
    /// One for each protocol.
    pub sweeps: Vec<Sweep>,
    pub budgets: Vec<Budget>,
    /// The flags that changed the protocols' rules.
    pub flags: Vec<String>,
    /// Whether the work was ended early, so that rows are missing.
    pub is_interrupted: bool,
}

/// One protocol's measurements.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub catalog: Catalog,
    /// What was varied.
    pub axes: &'static [Axis],
    /// What was measured.
    pub metrics: Vec<Metric>,
    /// How long requests took.
    pub profile: Profile,
    /// The variants of one combination of values are next to each other.
    pub measurements: Vec<Measurement>,
}

/// A limit on one statistic of one metric, in every measurement that has the metric.
#[derive(Clone, Debug)]
pub struct Budget {
    pub metric: Metric,
    /// The statistic's position in [`Spread::STATISTICS`].
    pub statistic: usize,
    /// The most that it may be.
    pub limit: f64,
}

/// A figure that is over its budget.
pub(crate) struct Overrun<'a> {
    pub(crate) budget: &'a Budget,
    pub(crate) sweep: &'a Sweep,
    pub(crate) measurement: &'a Measurement,
    pub(crate) figure: f64,
}

impl std::fmt::Display for Overrun<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Overrun { budget, sweep, measurement, figure: value } = self;
        let [value, limit] = [*value, budget.limit].map(|value| figure(&budget.metric, value));
        let (name, protocol, point) =
            (budget.name(), sweep.catalog.name, sweep.label(measurement, 0));
        write!(f, "{name} is {value}, over its budget of {limit}, for {protocol} with {point}")
    }
}

impl Budget {
    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.metric.term.name, Spread::STATISTICS[self.statistic])
    }
}

impl Latencies {
    pub(crate) fn overruns(&self) -> Vec<Overrun<'_>> {
        let mut overruns = Vec::new();
        for budget in &self.budgets {
            for sweep in &self.sweeps {
                let is_limited = |metric: &Metric| metric.term.name == budget.metric.term.name;
                let Some(index) = sweep.metrics.iter().position(is_limited) else { continue };
                for measurement in &sweep.measurements {
                    let figure = measurement.spreads[index].0[budget.statistic];
                    overruns.extend((figure > budget.limit).then_some(Overrun {
                        budget,
                        sweep,
                        measurement,
                        figure,
                    }));
                }
            }
        }
        overruns
    }

    /// Whether every budget is kept.
    pub fn status(&self) -> Status {
        match (self.overruns().is_empty(), self.is_interrupted) {
            (false, _) => Status::Unexpected,
            (true, true) => Status::Undecided,
            (true, false) => Status::AsExpected,
        }
    }

    /// What a sweep's figures rest on.
    pub(crate) fn basis(&self, Sweep { profile, .. }: &Sweep) -> String {
        let source = profile.source.as_ref().map(|source| format!(" {source}")).unwrap_or_default();
        let flags = Some(self.flags.join(" ")).filter(|flags| !flags.is_empty());
        let flags = flags.map(|flags| format!(", under {flags}")).unwrap_or_default();
        format!("These figures are simulated{flags}, with the profile {}.{source}", profile.name)
    }

    /// The verdict, if there is one to give.
    pub(crate) fn conclusion(&self) -> Option<String> {
        Some(match self.overruns().len() {
            over @ 1.. => format!("Over budget: {}.", counted(over, "figure")),
            _ if self.is_interrupted => "Interrupted, so some moves are not timed.".into(),
            _ if self.budgets.is_empty() => return None,
            _ => format!(
                "Every figure is within its budget, of {}.",
                counted(self.budgets.len(), "budget")
            ),
        })
    }
}

impl Sweep {
    /// The measurement's value of each axis, for a reader.
    pub(crate) fn values(&self, measurement: &Measurement) -> Vec<String> {
        let told = |(axis, value): (&Axis, &u64)| match axis.is_time {
            true => humantime::format_duration(Duration::from_micros(*value)).to_string(),
            false => value.separate_with_commas(),
        };
        self.axes.iter().zip(&measurement.values).map(told).collect()
    }

    /// `services 12, hardened`, from the axis at `first` on.
    pub(crate) fn label(&self, measurement: &Measurement, first: usize) -> String {
        let named = self.axes.iter().zip(self.values(measurement)).skip(first);
        let named = named.map(|(axis, value)| format!("{} {value}, ", axis.term.name));
        named.collect::<String>() + measurement.variant.name()
    }
}

/// The name and the value of an axis for a program. A time is in milliseconds, and its name says so.
pub(crate) fn column(axis: &Axis, value: u64) -> (String, serde_json::Value) {
    let name = axis.term.name.replace('-', "_");
    if axis.is_time { (name + "_ms", (value as f64 / 1000.0).into()) } else { (name, value.into()) }
}

pub(crate) fn unit(metric: &Metric) -> &'static str {
    if metric.is_time { "ms" } else { "count" }
}

/// A figure for a reader. A time has three significant digits.
pub(crate) fn figure(metric: &Metric, value: f64) -> String {
    if !metric.is_time {
        return value.separate_with_commas();
    }
    let (value, unit) = if value >= 999.5 { (value / 1000.0, "s") } else { (value, "ms") };
    let decimals = [0.9995, 9.995, 99.95].iter().filter(|edge| value < **edge).count();
    format!("{value:.decimals$} {unit}")
}
