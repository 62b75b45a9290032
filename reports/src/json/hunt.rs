//! The results of `hunt`. Those of a protocol and those of a file have different keys.

use reparent_scenarios::to_toml;
use serde::Serialize;

use super::shared::{WitnessJson, trace, witness};
use crate::document::View;
use crate::views::hunt::pairs::{PairCounts, Pairs};
use crate::views::hunt::sample::Sample;
use crate::views::hunt::{Cause, Flaw, Hunt, Tried};

pub(crate) fn hunt(hunt: &Hunt) -> impl Serialize {
    #[derive(Serialize)]
    struct HuntJson<'a, S, P> {
        status: &'a str,
        protocol: &'a str,
        #[serde(flatten)]
        sample: Option<S>,
        #[serde(flatten)]
        pairs: Option<P>,
    }
    let (sample, pairs) = match &hunt.tried {
        Tried::Sample(tried) => (Some(sample(hunt, tried)), None),
        Tried::Pairs(tried) => (None, Some(pairs(hunt, tried))),
    };
    HuntJson { status: hunt.status().name(), protocol: hunt.catalog.name, sample, pairs }
}

fn sample<'a>(hunt: &'a Hunt, sample: &'a Sample) -> impl Serialize {
    #[derive(Serialize)]
    struct SampleJson<'a> {
        seed: u64,
        max_states: u64,
        tried: u64,
        exhausted: u64,
        interrupted: bool,
        undecided: Option<UndecidedJson<'a>>,
        flaws: Vec<FlawJson<'a>>,
    }
    #[derive(Serialize)]
    struct UndecidedJson<'a> {
        scenario: String,
        why: &'a str,
    }
    #[derive(Serialize)]
    struct FlawJson<'a> {
        cause: String,
        cause_is_named: bool,
        property: &'a str,
        covered_by: &'a Option<String>,
        file: &'a Option<String>,
        scenario: String,
        message: &'a str,
        trace: Vec<String>,
    }
    let flaws = hunt.flaws.iter().map(|flaw @ Flaw { witness, .. }| FlawJson {
        cause: flaw.words(),
        cause_is_named: flaw.named_cause().is_some(),
        property: witness.property(),
        covered_by: &flaw.covered_by,
        file: &witness.saved,
        scenario: to_toml(&witness.scenario),
        message: witness.message(),
        trace: trace(Some(&witness.trace)),
    });
    let &Sample { seed, max_states, tried, exhausted, ref undecided, .. } = sample;
    let undecided =
        undecided.as_ref().map(|(it, why)| UndecidedJson { scenario: to_toml(it), why });
    let (interrupted, flaws) = (hunt.is_interrupted, flaws.collect());
    SampleJson { seed, max_states, tried, exhausted, interrupted, undecided, flaws }
}

fn pairs<'a>(hunt: &'a Hunt, pairs: &'a Pairs) -> impl Serialize {
    #[derive(Serialize)]
    struct PairsJson<'a> {
        interrupted: bool,
        pairs: usize,
        pairs_tried: usize,
        triples_tried: usize,
        matrix: Vec<CellJson<'a>>,
        flaws: Vec<FlawJson<'a>>,
        unfinished: Vec<UnfinishedJson<'a>>,
        assumptions: &'a [String],
    }
    #[derive(Serialize)]
    struct CellJson<'a> {
        operations: [&'a str; 2],
        #[serde(flatten)]
        counts: PairCounts,
    }
    #[derive(Serialize)]
    struct FlawJson<'a> {
        operations: &'a [String],
        calls: Vec<&'a str>,
        needs_race: bool,
        scenario: String,
        #[serde(flatten)]
        witness: WitnessJson<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        covered_by: &'a Option<String>,
    }
    #[derive(Serialize)]
    struct UnfinishedJson<'a> {
        calls: &'a [String],
        why: &'a str,
    }
    let matrix = pairs.matrix.iter().map(|(forms, counts)| CellJson {
        operations: forms.map(|form| &*pairs.operations[form]),
        counts: *counts,
    });
    let flaws = hunt.flaws.iter().filter_map(|flaw @ Flaw { covered_by, .. }| {
        let Cause::Operations { forms: ref operations, needs_race } = flaw.cause else {
            return None;
        };
        let (scenario, witness) = (to_toml(&flaw.witness.scenario), witness(&flaw.witness));
        Some(FlawJson {
            operations,
            calls: flaw.calls(),
            needs_race,
            scenario,
            witness,
            covered_by,
        })
    });
    let unfinished = pairs.unfinished.iter().map(|(calls, why)| UnfinishedJson { calls, why });
    PairsJson {
        interrupted: hunt.is_interrupted,
        pairs: pairs.total().pairs,
        pairs_tried: pairs.total().tried,
        triples_tried: pairs.triples_tried,
        matrix: matrix.collect(),
        flaws: flaws.collect(),
        unfinished: unfinished.collect(),
        assumptions: &pairs.assumptions,
    }
}
