//! The results of `repair`.

use reparent_scenarios::Change;
use serde::Serialize;

use super::shared::{WitnessJson, witness};

use crate::views::repair::Repairs;

pub(crate) fn repairs(found: &Repairs) -> impl Serialize {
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
    RepairsJson {
        status: found.status().name(),
        repairs: repairs.collect(),
        violated: &found.violated,
        failed: failed.collect(),
        without_race: found.without_race.iter().map(witness).collect(),
        tried: found.tried,
        cut_short: &found.cut_short,
        assumptions: &found.assumptions,
    }
}
