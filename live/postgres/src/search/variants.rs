//! The ways in which a run can begin.
//!
//! Four things that code can tell are settled before its first step. As a rule, no two readings of the clock
//! or random numbers tie, random values fall one way, rows lie in the order in which the setup left them, and
//! plans are those for small tables. Each that the operations are seen to depend on is also tried the other
//! way. So is each other random choice of one process.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::variant::OtherStream;

use crate::graph::state::Config;
use crate::plan::Plan;
use crate::sandbox::Sandbox;
use crate::sandbox::schema::{RelationId, Schema};

/// The words with which the name of a run's first step says how it has begun.
const TIED: &str = " (with ties)";
const MIRRORED: &str = " (with mirrored random values)";
const INDEXED: &str = " (with index scans)";

fn reversed(schema: &Schema, table: RelationId) -> String {
    format!(" (with {} stored in reverse)", schema.relations[table].name)
}

fn other_stream(plan: &Plan, OtherStream { process, number }: OtherStream) -> String {
    format!(" (with random stream {number} for {})", plan.processes[process].1)
}

/// What is to be tried the other way too.
#[derive(Clone, PartialEq)]
pub(crate) struct VariantSpace {
    has_ties: bool,
    is_mirrored: bool,
    reversed: BTreeSet<RelationId>,
    prefers_indexes: bool,
    other_streams: BTreeSet<OtherStream>,
    /// Whether a pinned step wants all of these at once.
    is_pinned: bool,
}

/// Which things to turn in each further variant, given those that `vary`. Each two of them then come in
/// all four combinations, since turning both could cancel out. Of three or more, each variant turns all but one.
fn combinations(vary: [bool; 4]) -> impl Iterator<Item = [bool; 4]> {
    let count = |all: [bool; 4]| all.into_iter().filter(|is_set| *is_set).count();
    (1..16).map(|bits| [1, 2, 4, 8].map(|bit| bits & bit != 0)).filter(move |turned| {
        turned.iter().zip(vary).all(|(is_turned, varies)| varies || !is_turned)
            && (count(vary) < 3 || count(*turned) == count(vary) - 1)
    })
}

impl VariantSpace {
    /// What a pinned first step names, or else all that the runs have shown.
    pub(crate) fn of(plan: &Plan, sandbox: &Sandbox) -> VariantSpace {
        let graph = &sandbox.graph;
        if let Some(name) = plan.spec.pins().first().map(|pin| &pin.value.step) {
            let tables = graph.schema.relations.iter().positions(|relation| relation.kind == 'r');
            let streams = (0..plan.processes.len()).cartesian_product(1..=OtherStream::MAX);
            let streams = streams.map(|(process, number)| OtherStream { process, number });
            return VariantSpace {
                other_streams: streams
                    .filter(|stream| name.contains(&other_stream(plan, *stream)))
                    .collect(),
                has_ties: name.contains(TIED),
                prefers_indexes: name.contains(INDEXED),
                is_pinned: true,
                is_mirrored: name.contains(MIRRORED),
                reversed: tables
                    .filter(|id| name.contains(&reversed(&graph.schema, *id)))
                    .collect(),
            };
        }
        // The order in which a statement locks rows shows only to one that wants them too.
        let all = graph.observed.locked_in_stored_order.iter();
        let contended = all.filter(|(id, _)| sandbox.row_splits.has(&graph.statements[**id]));
        let has_order = |table: &&RelationId| {
            graph.tables.saved.get(table).is_none_or(|saved| saved.rows.len() > 1)
        };
        let reversed = BTreeSet::from_iter(
            contended.flat_map(|(_, tables)| tables).filter(has_order).copied(),
        );
        let streams = sandbox.histories.other_streams().iter().copied();
        VariantSpace {
            other_streams: streams.filter(|stream| stream.process < plan.processes.len()).collect(),
            has_ties: sandbox.uses_clock() || graph.observed.asked.random_number,
            is_mirrored: sandbox.uses_randomness() || graph.tables.are_random(),
            prefers_indexes: !reversed.is_empty(),
            reversed,
            is_pinned: false,
        }
    }

    /// The configs besides the `usual` one.
    pub(crate) fn configs(&self, usual: &Config) -> Vec<Config> {
        let config = |[has_ties, is_mirrored, is_reversed, prefers_indexes]: [bool; 4]| {
            let mut config = Config { prefers_indexes, ..usual.clone() };
            (config.variant.has_ties, config.variant.randomness.is_mirrored) =
                (has_ties, is_mirrored);
            config.reversed.extend(self.reversed.iter().filter(|_| is_reversed));
            config
        };
        let with_stream = |stream: &OtherStream| {
            let mut config = usual.clone();
            config.variant.randomness.other_stream = Some(*stream);
            config
        };
        let vary =
            [self.has_ties, self.is_mirrored, !self.reversed.is_empty(), self.prefers_indexes];
        let turned = match self.is_pinned {
            true => Vec::from_iter(vary.contains(&true).then_some(vary)),
            false => combinations(vary).collect(),
        };
        turned.into_iter().map(config).chain(self.other_streams.iter().map(with_stream)).collect()
    }
}

/// What the name of a run's first step ends in.
pub(crate) fn described(config: &Config, plan: &Plan, schema: &Schema) -> String {
    let variant = config.variant;
    let fixed = [
        (variant.has_ties, TIED),
        (variant.randomness.is_mirrored, MIRRORED),
        (config.prefers_indexes, INDEXED),
    ];
    let fixed = fixed.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.into());
    let stream = variant.randomness.other_stream.map(|stream| other_stream(plan, stream));
    fixed
        .chain(stream)
        .chain(config.reversed.iter().map(|table| reversed(schema, *table)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_two_things_that_vary_come_in_every_combination() {
        for vary in (0..16).map(|bits| [1, 2, 4, 8].map(|bit| bits & bit != 0)) {
            let all = Vec::from_iter(combinations(vary).chain([[false; 4]]));
            for (one, other) in (0..4).tuple_combinations() {
                let seen = all.iter().map(|turned| (turned[one], turned[other])).unique().count();
                assert_eq!(seen, 1 << (usize::from(vary[one]) + usize::from(vary[other])));
            }
        }
    }
}
