//! The results of `latency`.

use indexmap::IndexMap;
use reparent_model::benchmark::{Measurement, Spread};
use serde::Serialize;
use serde_json::Value;

use crate::views::latency::{Latencies, Overrun, Sweep, column, unit};

#[derive(Serialize)]
pub(crate) struct LatenciesJson<'a> {
    status: &'a str,
    simulated: bool,
    flags: &'a [String],
    results: Vec<MeasurementJson<'a>>,
    over_budget: Vec<OverrunJson<'a>>,
}

/// Which row of a sweep a figure belongs to.
#[derive(Serialize)]
pub(super) struct RowJson<'a> {
    protocol: &'a str,
    variant: &'a str,
    parameters: IndexMap<String, Value>,
}

#[derive(Serialize)]
struct MeasurementJson<'a> {
    #[serde(flatten)]
    row: RowJson<'a>,
    profile: ProfileJson<'a>,
    samples: u64,
    metrics: IndexMap<&'a str, SpreadJson>,
    requests: IndexMap<&'a str, SpreadJson>,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    name: &'a str,
    source: &'a Option<String>,
}

#[derive(Serialize)]
struct OverrunJson<'a> {
    #[serde(flatten)]
    row: RowJson<'a>,
    budget: String,
    limit: f64,
    value: f64,
}

#[derive(Serialize)]
pub(super) struct SpreadJson {
    unit: &'static str,
    p50: f64,
    p95: f64,
    p99: f64,
    max: f64,
}

pub(super) fn spread(unit: &'static str, &Spread([p50, p95, p99, max]): &Spread) -> SpreadJson {
    SpreadJson { unit, p50, p95, p99, max }
}

pub(super) fn row<'a>(sweep: &'a Sweep, measurement: &Measurement) -> RowJson<'a> {
    let values =
        sweep.axes.iter().zip(&measurement.values).map(|(axis, value)| column(axis, *value));
    let parameters = values.collect();
    RowJson { protocol: sweep.catalog.name, variant: measurement.variant.name(), parameters }
}

pub(crate) fn latencies(latencies: &Latencies) -> LatenciesJson<'_> {
    let all = latencies
        .sweeps
        .iter()
        .flat_map(|sweep| sweep.measurements.iter().map(move |it| (sweep, it)));
    let results = all.map(|(sweep, measurement)| {
        let metrics = sweep.metrics.iter().zip(&measurement.spreads);
        MeasurementJson {
            row: row(sweep, measurement),
            profile: ProfileJson { name: &sweep.profile.name, source: &sweep.profile.source },
            samples: measurement.samples,
            metrics: metrics
                .map(|(metric, of)| (metric.term.name, spread(unit(metric), of)))
                .collect(),
            requests: measurement
                .requests
                .iter()
                .map(|(kind, of)| (*kind, spread("ms", of)))
                .collect(),
        }
    });
    let overruns =
        latencies.overruns().into_iter().map(|Overrun { budget, sweep, measurement, figure }| {
            OverrunJson {
                row: row(sweep, measurement),
                budget: budget.name(),
                limit: budget.limit,
                value: figure,
            }
        });
    LatenciesJson {
        status: latencies.status().name(),
        simulated: true,
        flags: &latencies.flags,
        results: results.collect(),
        over_budget: overruns.collect(),
    }
}
