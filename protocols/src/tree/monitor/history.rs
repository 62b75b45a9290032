//! Each change of a pointer: `history-complete`, `enacted-stays` and `undo-is-safe`.

use reparent_model::Report;
use reparent_model::postgres::{Change, Name};

use super::state::{TreeMonitor, Watch, violate};
use crate::common::narrate::listed;
use crate::tree::catalog::{property, situation};
use crate::tree::history::Reparent;
use crate::tree::op::Op;
use crate::tree::schema::{
    self, ENACTED, EVENTS, KIND, OPERATIONS, PARENT, PROVENANCE, REPARENTED, UNITS, id,
};

const RECORDS: [(&str, &str); 3] =
    [(EVENTS, "events"), (PROVENANCE, "provenance rows"), (OPERATIONS, "operations")];

impl TreeMonitor {
    pub(super) fn follow_history(
        &mut self,
        op: &Op,
        watch: &mut Watch,
        committed: &[&Change],
        report: &mut Report,
    ) {
        for Change { table, before, after, .. } in committed {
            match (before, after) {
                (Some(unit), None) if table == UNITS => violate(
                    report,
                    property::HISTORY_COMPLETE,
                    format!("{} has disappeared", id(unit)),
                ),
                (Some(before), Some(after))
                    if table == UNITS && before.get(PARENT) != after.get(PARENT) =>
                {
                    let made = Reparent {
                        unit: id(after).clone(),
                        prior: before.text(PARENT).cloned(),
                        parent: after.text(PARENT).cloned(),
                    };
                    report.meet(situation::MOVE_COMMITTED);
                    if schema::has_status(before, ENACTED) {
                        violate(
                            report,
                            property::ENACTED_STAYS,
                            format!("an enacted unit moves: {}", told(&made)),
                        );
                    }
                    let moves = self.moves.entry(made.unit.clone()).or_default();
                    *moves += 1;
                    if matches!(op, Op::Undo(_)) && *moves > 2 {
                        violate(
                            report,
                            property::UNDO_IS_SAFE,
                            format!("`{op}` overrides a later move, by taking {}", told(&made)),
                        );
                    }
                    watch.made.push(made);
                }
                (None, Some(row))
                    if RECORDS.iter().any(|(name, _)| table == name)
                        && row.text(KIND).is_none_or(|kind| kind == REPARENTED) =>
                {
                    watch.recorded.extend(Reparent::of(row).map(|record| (table.clone(), record)));
                }
                _ => {}
            }
        }
    }
}

/// An operation has ended, so all that it will ever commit is known.
pub(super) fn judge_records(op: &Op, watch: &Watch, report: &mut Report) {
    let sorted = |reparents: Vec<&Reparent>| {
        let mut told: Vec<_> = reparents.into_iter().map(told).collect();
        told.sort();
        if told.is_empty() { "nothing".into() } else { listed(told, " and ") }
    };
    let made = sorted(watch.made.iter().collect());
    for (table, noun) in RECORDS {
        let recorded = sorted(
            watch
                .recorded
                .iter()
                .filter(|(other, _)| other == table)
                .map(|(_, record)| record)
                .collect(),
        );
        if recorded != made {
            return violate(
                report,
                property::HISTORY_COMPLETE,
                format!("`{op}` moved {made}, and its {noun} say {recorded}"),
            );
        }
    }
}

fn told(Reparent { unit, prior, parent }: &Reparent) -> String {
    let name = |parent: &Option<Name>| parent.clone().unwrap_or_else(|| "no parent".into());
    format!("{unit} from {} to {}", name(prior), name(parent))
}
