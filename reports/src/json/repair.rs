//! The results of `hunt` and `repair` on sql.

use reparent_scenarios::{Change, to_toml};
use serde::Serialize;

use super::shared::{document, trace};
use crate::Witness;
use crate::views::races::{PairCounts, Races};
use crate::views::repair::Repairs;

#[derive(Serialize)]
struct WitnessJson<'a> {
    property: &'a str,
    message: &'a str,
    trace: Vec<String>,
    file: &'a Option<String>,
}

fn witness(it: &Witness) -> WitnessJson<'_> {
    WitnessJson {
        property: it.property(),
        message: it.message(),
        trace: trace(Some(&it.trace)),
        file: &it.saved,
    }
}

pub(crate) fn races(races: &Races) -> String {
    #[derive(Serialize)]
    struct RacesJson<'a> {
        status: &'a str,
        protocol: &'a str,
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
    }
    #[derive(Serialize)]
    struct UnfinishedJson<'a> {
        calls: &'a [String],
        why: &'a str,
    }
    let matrix = races.matrix.iter().map(|(forms, counts)| CellJson {
        operations: forms.map(|form| &*races.operations[form]),
        counts: *counts,
    });
    let flaws = races.flaws.iter().map(|flaw| FlawJson {
        operations: &flaw.operations,
        calls: flaw.calls(),
        needs_race: flaw.needs_race,
        scenario: to_toml(&flaw.witness.scenario),
        witness: witness(&flaw.witness),
    });
    document(RacesJson {
        status: races.status().name(),
        protocol: "sql",
        interrupted: races.is_interrupted,
        pairs: races.total().pairs,
        pairs_tried: races.total().tried,
        triples_tried: races.triples_tried,
        matrix: matrix.collect(),
        flaws: flaws.collect(),
        unfinished: races
            .unfinished
            .iter()
            .map(|(calls, why)| UnfinishedJson { calls, why })
            .collect(),
        assumptions: &races.assumptions,
    })
}

pub(crate) fn repairs(found: &Repairs) -> String {
    #[derive(Serialize)]
    struct RepairsJson<'a> {
        status: &'a str,
        repairs: Vec<RepairJson<'a>>,
        violated: &'a [String],
        failed: Vec<FailedJson<'a>>,
        without_race: Vec<WitnessJson<'a>>,
        tried: usize,
        cut_short: &'a Option<String>,
        assumptions: &'a [String],
    }
    #[derive(Serialize)]
    struct RepairJson<'a> {
        changes: &'a [Change],
        edits: Vec<String>,
        waits: &'a [[String; 2]],
        aborts: &'a [[String; 2]],
    }
    #[derive(Serialize)]
    struct FailedJson<'a> {
        name: &'a str,
        changes: &'a [Change],
        edits: Vec<String>,
        #[serde(flatten)]
        witness: WitnessJson<'a>,
    }
    let edits = |changes: &[Change]| changes.iter().map(Change::to_string).collect();
    let repairs = found.repairs.iter().map(|it| RepairJson {
        changes: &it.changes,
        edits: edits(&it.changes),
        waits: &it.waits,
        aborts: &it.aborts,
    });
    let failed = found.failed.iter().map(|it| FailedJson {
        name: it.name,
        changes: &it.changes,
        edits: edits(&it.changes),
        witness: witness(&it.witness),
    });
    document(RepairsJson {
        status: found.status().name(),
        repairs: repairs.collect(),
        violated: &found.violated,
        failed: failed.collect(),
        without_race: found.without_race.iter().map(witness).collect(),
        tried: found.tried,
        cut_short: &found.cut_short,
        assumptions: &found.assumptions,
    })
}
