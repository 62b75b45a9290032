//! The results of the commands that run on a real server.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;

use super::latency::{RowJson, SpreadJson, row, spread};
use super::shared::{ReplayedJson, StepJson, replayed, steps};
use crate::document::View;
use crate::views::calibration::{Calibration, error};
use crate::views::check::results::Skip;
use crate::views::conform::{Conformances, FreeRuns, conditions};
use crate::views::latency::unit;
use crate::views::server_replay::{Difference, ServerOutcome, ServerReplay, Tally};

/// The results of `replay --on`.
pub(crate) fn server_replay(result: &ServerReplay) -> impl Serialize {
    #[derive(Serialize)]
    struct ServerReplayJson<'a> {
        #[serde(flatten)]
        run: ReplayedJson<'a>,
        server: &'a str,
        reproduced: bool,
        difference: Option<&'a Difference>,
        tally: &'a Tally,
    }
    let ServerReplay { replay, server, trace, ending, outcome, tally } = result;
    let mut run = replayed(&replay.scenario, result.status().name(), Some(trace));
    run.ending = Some(ending);
    let difference =
        if let ServerOutcome::Differs(difference) = outcome { Some(difference) } else { None };
    let reproduced = matches!(outcome, ServerOutcome::Reproduced);
    ServerReplayJson { run, server, reproduced, difference, tally }
}

/// The results of `conform`.
pub(crate) fn conformances(
    all @ Conformances { server, seed, protocols, scenarios, skipped }: &Conformances,
) -> impl Serialize {
    #[derive(Serialize)]
    struct ConformancesJson<'a> {
        status: &'a str,
        server: &'a str,
        seed: u64,
        skipped: &'a [Skip],
        results: Vec<ConformanceJson<'a>>,
        scenarios: Vec<FreeRunsJson<'a>>,
    }
    #[derive(Serialize)]
    struct FreeRunsJson<'a> {
        status: &'a str,
        #[serde(flatten)]
        found: &'a FreeRuns,
    }
    #[derive(Serialize)]
    struct ConformanceJson<'a> {
        protocol: &'a str,
        status: &'a str,
        schedules: u64,
        scenarios: usize,
        conditions: &'a BTreeMap<String, u64>,
        tally: &'a Tally,
        divergence: Option<DivergenceJson<'a>>,
    }
    #[derive(Serialize)]
    struct DivergenceJson<'a> {
        scenario: &'a str,
        conditions: String,
        steps_drawn: usize,
        steps: Vec<StepJson<'a>>,
        difference: &'a Difference,
    }
    let results = protocols.iter().map(|(protocol, result)| ConformanceJson {
        protocol,
        status: result.status().name(),
        schedules: result.schedules,
        scenarios: result.scenarios.len(),
        conditions: &result.settings,
        tally: &result.tally,
        divergence: result.divergence.as_ref().map(|found| DivergenceJson {
            scenario: &found.scenario.name,
            conditions: conditions(&found.scenario),
            steps_drawn: found.drawn,
            steps: steps(&found.trace.steps),
            difference: &found.difference,
        }),
    });
    ConformancesJson {
        status: all.status().name(),
        server,
        seed: *seed,
        skipped,
        results: results.collect(),
        scenarios: scenarios
            .iter()
            .map(|found| FreeRunsJson { status: found.status().name(), found })
            .collect(),
    }
}

/// The results of `latency --on`.
pub(crate) fn calibration(
    all @ Calibration { server, predicted, measured, saved }: &Calibration,
) -> impl Serialize {
    #[derive(Serialize)]
    struct CalibrationJson<'a> {
        status: &'a str,
        server: &'a str,
        profile_file: &'a Option<String>,
        results: Vec<ComparedRowJson<'a>>,
    }
    #[derive(Serialize)]
    struct ComparedRowJson<'a> {
        #[serde(flatten)]
        row: RowJson<'a>,
        samples: u64,
        metrics: IndexMap<&'a str, ComparedJson>,
    }
    #[derive(Serialize)]
    struct ComparedJson {
        measured: SpreadJson,
        predicted: SpreadJson,
        error_percent: Option<f64>,
    }
    let mut results = Vec::new();
    for (sweep, (real, simulated)) in predicted
        .iter()
        .cycle()
        .zip(measured.iter().zip(predicted.iter().flat_map(|it| &it.measurements)))
    {
        let times = sweep.metrics.iter().zip(real.spreads.iter().zip(&simulated.spreads));
        let metrics = times.map(|(metric, (real, simulated))| {
            let [measured, predicted] = [real, simulated].map(|times| spread(unit(metric), times));
            (
                metric.term.name,
                ComparedJson {
                    measured,
                    predicted,
                    error_percent: error(simulated.0[0], real.0[0]),
                },
            )
        });
        results.push(ComparedRowJson {
            row: row(sweep, real),
            samples: real.samples,
            metrics: metrics.collect(),
        });
    }
    CalibrationJson { status: all.status().name(), server, profile_file: saved, results }
}
