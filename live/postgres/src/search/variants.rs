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
use crate::graph::statements::StatementId;
use crate::plan::Plan;
use crate::rewrite::effects::Effects;
use crate::sandbox::Sandbox;
use crate::sandbox::schema::{RelationId, Schema};

/// The words with which the name of a run's first step says how it has begun.
const TIED: &str = " (with ties)";
const MIRRORED: &str = " (with mirrored random values)";

/// A large table gives some statements an index scan and others a scan in stored order. So the processes
/// at even positions and those at odd ones each have their own setting, unless they share a statement.
fn indexed(plan: &Plan, prefers_indexes: [bool; 2]) -> String {
    let processes = plan.processes.iter().zip(prefers_indexes.into_iter().cycle());
    let names = processes.filter(|(_, prefers)| *prefers).map(|((_, name), _)| name).join(" and ");
    match prefers_indexes {
        [true, true] => " (with index scans)".into(),
        _ if names.is_empty() => String::new(),
        _ => format!(" (with index scans for {names})"),
    }
}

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
    prefers_indexes: [bool; 2],
    /// Whether all processes have one setting, since one statement must not get two plans.
    plans_alike: bool,
    other_streams: BTreeSet<OtherStream>,
    /// Whether a pinned step wants all of these at once.
    is_pinned: bool,
}

/// Which things to turn in each further variant, given those that `vary`. Each two of them then come in
/// all four combinations, since turning both could cancel out. Of three or more, each variant turns all but one.
fn combinations(vary: [bool; 5]) -> impl Iterator<Item = [bool; 5]> {
    let count = |all: [bool; 5]| all.into_iter().filter(|is_set| *is_set).count();
    (1..32).map(|bits| [1, 2, 4, 8, 16].map(|bit| bits & bit != 0)).filter(move |turned| {
        turned.iter().zip(vary).all(|(is_turned, varies)| varies || !is_turned)
            && (count(vary) < 3 || count(*turned) == count(vary) - 1)
    })
}

/// The tables of which a statement has had several rows, if their order can show. It does once rows are
/// contended, since a client may lock them in the order in which it has read them. And an update can meet
/// a unique key that it is about to free.
fn order_sensitive_tables(Sandbox { graph, row_splits, .. }: &Sandbox) -> BTreeSet<RelationId> {
    let mut sent = graph.observed.written_by.keys().map(|id| &graph.statements[*id]);
    let are_contended = sent.any(|statement| {
        statement.has(Effects::READS)
            && statement.has(Effects::WRITES_OR_LOCKS)
            && row_splits.has(statement)
    });
    let shifts_key = |id: StatementId| {
        let mut written =
            graph.observed.written_by[&id].iter().map(|table| &graph.schema.relations[*table]);
        graph.statements[id].verb != "delete" && written.any(|table| table.has_natural_key)
    };
    let shown =
        graph.observed.several_rows.iter().filter(|(id, _)| are_contended || shifts_key(**id));
    shown.flat_map(|(_, tables)| tables).copied().collect()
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
                prefers_indexes: [[true, true], [true, false], [false, true]]
                    .into_iter()
                    .find(|setting| {
                        Some(indexed(plan, *setting))
                            .is_some_and(|words| !words.is_empty() && name.contains(&words))
                    })
                    .unwrap_or_default(),
                is_pinned: true,
                plans_alike: false,
                is_mirrored: name.contains(MIRRORED),
                reversed: tables
                    .filter(|id| name.contains(&reversed(&graph.schema, *id)))
                    .collect(),
            };
        }
        let scanned = order_sensitive_tables(sandbox);
        let has_order = |table: &&RelationId| {
            graph.tables.saved.get(table).is_none_or(|saved| saved.rows.len() > 1)
        };
        let reversed = BTreeSet::from_iter(scanned.iter().filter(has_order).copied());
        let streams = sandbox.histories.other_streams().iter().copied();
        VariantSpace {
            other_streams: streams.filter(|stream| stream.process < plan.processes.len()).collect(),
            has_ties: sandbox.uses_clock() || graph.observed.asked.random_number,
            is_mirrored: sandbox.uses_randomness() || graph.tables.are_random(),
            prefers_indexes: [0, 1]
                .map(|process| !scanned.is_empty() && process < plan.processes.len()),
            reversed,
            is_pinned: false,
            plans_alike: graph.observed.scanners.values().any(|parities| *parities == [true; 2]),
        }
    }

    /// The configs besides the `usual` one.
    pub(crate) fn configs(&self, usual: &Config) -> Vec<Config> {
        let config = |[has_ties, is_mirrored, is_reversed, even, odd]: [bool; 5]| {
            let mut config = Config {
                prefers_indexes: [even, if self.plans_alike { even } else { odd }],
                ..usual.clone()
            };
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
        let [even, odd] = self.prefers_indexes;
        let vary = [
            self.has_ties,
            self.is_mirrored,
            !self.reversed.is_empty(),
            even,
            odd && !self.plans_alike,
        ];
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
    let fixed = [(variant.has_ties, TIED), (variant.randomness.is_mirrored, MIRRORED)];
    let fixed = fixed.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.into());
    let stream = variant.randomness.other_stream.map(|stream| other_stream(plan, stream));
    fixed
        .chain([indexed(plan, config.prefers_indexes)])
        .chain(stream)
        .chain(config.reversed.iter().map(|table| reversed(schema, *table)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_two_things_that_vary_come_in_every_combination() {
        for vary in (0..32).map(|bits| [1, 2, 4, 8, 16].map(|bit| bits & bit != 0)) {
            let all = Vec::from_iter(combinations(vary).chain([[false; 5]]));
            for (one, other) in (0..5).tuple_combinations() {
                let seen = all.iter().map(|turned| (turned[one], turned[other])).unique().count();
                assert_eq!(seen, 1 << (usize::from(vary[one]) + usize::from(vary[other])));
            }
        }
    }
}
