//! The results of `check`, `simulate`, `mutate` and `replay`.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use reparent_checker::{Effort, Expected, PropertyResult, Replay, Replayed, ScenarioResult};
use reparent_scenarios::Change;
use reparent_scenarios::{Budget, Located};
use serde::Serialize;
use serde_json::Value;

use super::shared::{ReplayedJson, StepJson, message, names, replayed, steps, trace};
use crate::views::check::results::{Entry, Run, Skip};
use crate::views::mutate::{Mutants, Weakening};

#[derive(Serialize)]
pub(crate) struct RunJson<'a> {
    status: &'a str,
    results: Vec<ResultJson<'a>>,
    skipped: &'a [Skip],
}

#[derive(Serialize)]
struct ResultJson<'a> {
    scenario: &'a str,
    protocol: &'a str,
    title: &'a Option<String>,
    variant: &'a str,
    without: &'a [Located<String>],
    with: &'a [Located<String>],
    status: &'a str,
    states: u64,
    cut_short: &'a Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    preemptions: Option<u32>,
    bounds: BoundsJson<'a>,
    reach: IndexMap<&'a str, bool>,
    ignored: Vec<&'a str>,
    notes: &'a [String],
    warnings: Vec<WarningJson<'a>>,
    properties: Vec<PropertyJson<'a>>,
    #[serde(flatten)]
    effort: EffortJson,
    #[serde(flatten)]
    statistics: Option<StatisticsJson<'a>>,
}

#[derive(Serialize)]
struct BoundsJson<'a> {
    processes: usize,
    operations: usize,
    any_number_of: &'a [String],
    daemons: usize,
    /// Each is a number, or `true` for no limit.
    faults: IndexMap<&'a str, Value>,
    assumptions: &'a [String],
    pinned_steps: usize,
    sustained_seconds: Option<f64>,
}

#[derive(Serialize)]
struct WarningJson<'a> {
    kind: &'a str,
    line: Option<usize>,
    message: &'a str,
}

#[derive(Serialize)]
struct PropertyJson<'a> {
    name: &'a str,
    verdict: &'a str,
    expected: &'a str,
    expected_causes: Vec<&'a str>,
    mark: &'a str,
    status: &'a str,
    note: &'a Option<String>,
    message: Option<&'a str>,
    seed: Option<u64>,
    trace: Vec<String>,
    trace_file: Option<&'a String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum EffortJson {
    States { collision_chance: f64 },
    Seeds { first_seed: u64, seeds: u64 },
}

#[derive(Serialize)]
struct StatisticsJson<'a> {
    operations: u64,
    requests: u64,
    simulated_seconds: f64,
    troubles: &'a BTreeMap<&'static str, u64>,
    situations: IndexMap<&'a str, SituationJson>,
}

#[derive(Serialize)]
struct SituationJson {
    runs: u64,
    times: u64,
}

pub(crate) fn run(run: &Run) -> RunJson<'_> {
    RunJson {
        status: run.status().name(),
        results: run.entries.iter().map(result).collect(),
        skipped: &run.skipped,
    }
}

fn result(entry @ Entry { result, .. }: &Entry) -> ResultJson<'_> {
    let ScenarioResult { scenario, bounds, coverage, catalog, .. } = result;
    let faults = bounds.faults.iter().map(|(fault, budget)| match budget {
        Budget::AtMost(count) => (fault.name, (*count).into()),
        Budget::Unlimited => (fault.name, true.into()),
    });
    let (states, effort) = match coverage.effort {
        Effort::States(states) => {
            (states, EffortJson::States { collision_chance: coverage.collision_chance() })
        }
        Effort::Seeds { first, count } => {
            (0, EffortJson::Seeds { first_seed: first, seeds: count })
        }
    };
    let warnings = result.warnings.iter();
    let warnings = warnings.map(|warning| WarningJson {
        kind: warning.kind.name(),
        line: warning.line,
        message: &warning.message,
    });
    ResultJson {
        scenario: &scenario.name,
        protocol: catalog.name,
        title: &scenario.title,
        variant: scenario.variant.value.name(),
        without: &scenario.without,
        with: &scenario.with,
        status: result.status().name(),
        states,
        cut_short: &coverage.cut_short,
        preemptions: coverage.preemptions,
        bounds: BoundsJson {
            processes: bounds.processes,
            operations: bounds.operations,
            any_number_of: &bounds.any_number_of,
            daemons: bounds.daemons,
            faults: faults.collect(),
            assumptions: &bounds.assumptions,
            pinned_steps: bounds.pinned,
            sustained_seconds: bounds.sustained.map(|time| time.as_secs_f64()),
        },
        reach: result.reach.iter().map(|(situation, met)| (situation.name, *met)).collect(),
        ignored: result.ignored.iter().map(|property| &*property.name).collect(),
        notes: &result.notes,
        warnings: warnings.collect(),
        properties: result.properties.iter().map(|found| property(entry, found)).collect(),
        effort,
        statistics: result.statistics.as_ref().map(|all| StatisticsJson {
            operations: all.operations,
            requests: all.requests,
            simulated_seconds: all.simulated.as_secs_f64(),
            troubles: &all.troubles,
            situations: IndexMap::from_iter(catalog.situations.iter().map(|situation| {
                let (runs, times) = all.situations.get(situation.name).copied().unwrap_or_default();
                (situation.name, SituationJson { runs, times })
            })),
        }),
    }
}

fn property<'a>(entry: &'a Entry, result: &'a PropertyResult) -> PropertyJson<'a> {
    let (expected, expected_causes) = match &result.expected {
        Expected::Holds => ("holds", Vec::new()),
        Expected::Violated(causes) => ("violated", names(causes)),
    };
    PropertyJson {
        name: &result.property.name,
        verdict: result.verdict.name(),
        expected,
        expected_causes,
        status: result.status.name(),
        mark: crate::words::Mark::from(result).name(),
        note: &result.note,
        message: message(result.trace.as_ref()),
        seed: result.seed,
        trace: trace(result.trace.as_ref()),
        trace_file: entry.saved.get(&result.property),
    }
}

#[derive(Serialize)]
pub(crate) struct MutantsJson<'a> {
    rules: Vec<MutantJson<'a>>,
}

#[derive(Serialize)]
struct MutantJson<'a> {
    protocol: &'a str,
    rule: String,
    status: &'a str,
    masked_by: Option<&'a str>,
    caught_by: Vec<&'a str>,
    steps: Option<usize>,
    scenario: Option<&'a String>,
    variant: Option<&'a str>,
    message: Option<&'a str>,
    trace: Vec<String>,
    trace_file: Option<&'a String>,
    survives_because: Option<&'a str>,
    undecided: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<&'a Change>,
}

pub(crate) fn mutants(Mutants(mutants): &Mutants) -> MutantsJson<'_> {
    let rules = mutants.iter().map(|mutant| {
        let best = mutant.catches.first();
        MutantJson {
            protocol: mutant.catalog.name,
            rule: mutant.weakening.to_string(),
            status: mutant.status().name(),
            masked_by: mutant.masked_by.as_ref().map(|(other, _)| other.name),
            caught_by: mutant.caught_by(),
            steps: best.map(|catch| catch.trace.steps.len()),
            scenario: best.map(|catch| &catch.scenario.name),
            variant: best.map(|catch| catch.scenario.variant.value.name()),
            message: message(best.map(|catch| &catch.trace)),
            trace: trace(best.map(|catch| &catch.trace)),
            trace_file: best.and_then(|catch| catch.saved.as_ref()),
            survives_because: mutant.declared_reason(),
            undecided: mutant.undecided.as_ref().filter(|_| best.is_none()),
            change: if let Weakening::Code(change) = &mutant.weakening {
                Some(change)
            } else {
                None
            },
        }
    });
    MutantsJson { rules: rules.collect() }
}

#[derive(Serialize)]
pub(crate) struct ReplayJson<'a> {
    #[serde(flatten)]
    run: ReplayedJson<'a>,
    #[serde(flatten)]
    failure: Option<FailureJson<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum FailureJson<'a> {
    Misfit { line: usize, actor: &'a str, request: &'a str, possible: Vec<StepJson<'a>> },
    CutShort(&'a str),
}

pub(crate) fn replay(replay: &Replay) -> ReplayJson<'_> {
    let failure = match &replay.outcome {
        Replayed::Misfit { pin: Located { value: pin, line }, possible } => {
            Some(FailureJson::Misfit {
                line: *line,
                actor: &pin.actor,
                request: &pin.step,
                possible: steps(possible),
            })
        }
        Replayed::Inconclusive(why) => Some(FailureJson::CutShort(why)),
        _ => None,
    };
    ReplayJson {
        run: replayed(&replay.scenario, replay.status().name(), replay.trace.as_ref()),
        failure,
    }
}
