//! The second way for a run to begin.
//!
//! Some things that code can tell are settled before its first step. By default, no two readings of the
//! clock tie, random values fall one way, and rows lie in the order in which the setup left them. If the
//! operations are seen to depend on any of these, each run is also tried with the opposite.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::plan::Plan;
use crate::runs::state::Config;
use crate::sandbox::Sandbox;
use crate::schema::{RelationId, Schema};

/// The words with which the name of a run's first step says how it has begun.
const TIED: &str = " (with tied times)";
const MIRRORED: &str = " (with mirrored random values)";

fn reversed(schema: &Schema, table: RelationId) -> String {
    format!(" (with {} stored in reverse)", schema.relations[table].name)
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Opposite {
    has_ties: bool,
    is_mirrored: bool,
    reversed: BTreeSet<RelationId>,
}

impl Opposite {
    /// The one that a pinned first step names, or else the one for all that the runs have shown.
    pub(crate) fn of(plan: &Plan, sandbox: &Sandbox) -> Opposite {
        let runner = &sandbox.server.runner;
        if let Some(name) = plan.spec.pins().first().map(|pin| &pin.value.step) {
            let tables = runner.schema.relations.iter().positions(|relation| relation.kind == 'r');
            return Opposite {
                has_ties: name.contains(TIED),
                is_mirrored: name.contains(MIRRORED),
                reversed: tables
                    .filter(|id| name.contains(&reversed(&runner.schema, *id)))
                    .collect(),
            };
        }
        // The order in which a statement locks rows shows only to one that wants them too.
        let all = runner.locked_in_stored_order.iter();
        let contended = all.filter(|(id, _)| sandbox.row_splits.has(&runner.statements[**id]));
        let has_order =
            |table: &&RelationId| runner.tables.saved.get(table).is_none_or(|it| it.rows.len() > 1);
        Opposite {
            has_ties: sandbox.uses_clock(),
            is_mirrored: sandbox.uses_randomness() || runner.tables.are_random(),
            reversed: contended.flat_map(|(_, tables)| tables).filter(has_order).copied().collect(),
        }
    }

    /// `None` if it would be the `usual` one.
    pub(crate) fn config(self, usual: &Config) -> Option<Config> {
        let mut config = Config { reversed: self.reversed, ..usual.clone() };
        config.variant.has_ties = self.has_ties;
        config.variant.randomness.is_mirrored = self.is_mirrored;
        Some(config).filter(|config| config != usual)
    }
}

/// What the name of a run's first step ends in.
pub(crate) fn described(config: &Config, schema: &Schema) -> String {
    let variant = config.variant;
    let fixed = [(variant.has_ties, TIED), (variant.randomness.is_mirrored, MIRRORED)];
    let fixed = fixed.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.into());
    fixed.chain(config.reversed.iter().map(|table| reversed(schema, *table))).collect()
}
