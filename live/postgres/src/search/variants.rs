//! The ways in which a run can begin.
//!
//! Some things that code can tell are settled before its first step. In the usual run, no two readings of the
//! clock or random numbers tie, random values fall one way, rows lie in the order in which the setup left them,
//! plans are those for small tables, and a process's oldest request goes first. A *factor* is one such thing the other way, and a *variant* is a set of
//! factors. Only those are tried that the operations are seen to depend on.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::terms::STALL;
use reparent_apps::time::{MILLISECOND, SECOND};
use reparent_apps::variant::OtherStream;

use crate::graph::Graph;
use crate::graph::state::Config;
use crate::graph::statements::{PlanLabel, StatementId};
use crate::plan::Plan;
use crate::rewrite::effects::Effects;
use crate::sandbox::Sandbox;
use crate::sandbox::schema::{RelationId, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Ties,
    Seconds,
    Frozen,
    Mirrored,
    SmallNumbers,
    RepeatedNumbers,
    LatestFirst(usize),
    SlowLogins,
    Indexed(PlanLabel),
    Stream(OtherStream),
    Reversed(RelationId),
}

type Variant = BTreeSet<Factor>;

impl Factor {
    fn all_of(config: &Config) -> impl Iterator<Item = Factor> {
        let (variant, randomness) = (config.variant, config.variant.randomness);
        (variant.has_ties.then_some(Factor::Ties).into_iter())
            .chain((variant.extra_ticks > 0).then_some(Factor::Seconds))
            .chain(variant.is_frozen.then_some(Factor::Frozen))
            .chain(randomness.is_mirrored.then_some(Factor::Mirrored))
            .chain(variant.has_small_numbers.then_some(Factor::SmallNumbers))
            .chain(variant.repeats_numbers.then_some(Factor::RepeatedNumbers))
            .chain(
                (0..u32::BITS as usize)
                    .filter(move |process| variant.takes_latest(*process))
                    .map(Factor::LatestFirst),
            )
            .chain(variant.has_slow_logins.then_some(Factor::SlowLogins))
            .chain(config.indexed.iter().copied().map(Factor::Indexed))
            .chain(randomness.other_stream.map(Factor::Stream))
            .chain(config.reversed.iter().copied().map(Factor::Reversed))
    }

    fn apply(self, config: &mut Config) {
        match self {
            Factor::Ties => config.variant.has_ties = true,
            Factor::Seconds => config.variant.extra_ticks = SECOND / MILLISECOND - 1,
            Factor::Frozen => config.variant.is_frozen = true,
            Factor::SmallNumbers => config.variant.has_small_numbers = true,
            Factor::RepeatedNumbers => config.variant.repeats_numbers = true,
            Factor::LatestFirst(process) => config.variant.latest_first |= 1 << process,
            Factor::SlowLogins => config.variant.has_slow_logins = true,
            Factor::Mirrored => config.variant.randomness.is_mirrored = true,
            Factor::Indexed(label) => drop(config.indexed.insert(label)),
            Factor::Stream(stream) => config.variant.randomness.other_stream = Some(stream),
            Factor::Reversed(table) => drop(config.reversed.insert(table)),
        }
    }

    /// The words that it adds to the name of a run's first step. Saved traces have them.
    fn words(self, plan: &Plan, schema: &Schema) -> String {
        let what = match self {
            Factor::Ties => "ties".into(),
            Factor::Seconds => "a second between readings".into(),
            Factor::Frozen => "a frozen clock".into(),
            Factor::SmallNumbers => "extreme random numbers".into(),
            Factor::RepeatedNumbers => "repeated random numbers".into(),
            Factor::LatestFirst(process) => {
                format!("the latest request of {} first", plan.processes[process].1)
            }
            Factor::SlowLogins => "slow logins".into(),
            Factor::Mirrored => "mirrored random values".into(),
            Factor::Indexed(label) => format!("index scans for {label}"),
            Factor::Stream(OtherStream { process, number }) => {
                format!("random stream {number} for {}", plan.processes[process].1)
            }
            Factor::Reversed(id) => format!("{} stored in reverse", schema.relations[id].name),
        };
        format!(" (with {what})")
    }
}

/// What the name of a run's first step ends in.
pub(crate) fn described(config: &Config, plan: &Plan, schema: &Schema) -> String {
    Factor::all_of(config).map(|factor| factor.words(plan, schema)).collect()
}

/// The variants that a search tries besides the usual one.
#[derive(PartialEq)]
pub(crate) struct VariantSpace(Factors);

#[derive(PartialEq)]
enum Factors {
    /// A pinned step wants all of these at once.
    Pinned(Variant),
    Observed(Variant),
}

impl VariantSpace {
    pub(crate) fn of(plan: &Plan, sandbox: &Sandbox) -> VariantSpace {
        VariantSpace(match plan.spec.pins().first() {
            Some(pin) => Factors::Pinned(named(&pin.value.step, plan, &sandbox.graph.schema)),
            None => Factors::Observed(observed(plan, sandbox)),
        })
    }

    pub(crate) fn configs(&self, usual: &Config) -> Vec<Config> {
        let variants = match &self.0 {
            Factors::Pinned(all) => vec![all.clone()],
            Factors::Observed(all) => covering(all),
        };
        let config = |variant: Variant| {
            let mut config = usual.clone();
            variant.into_iter().for_each(|factor| factor.apply(&mut config));
            config
        };
        variants.into_iter().filter(|variant| !variant.is_empty()).map(config).collect()
    }
}

/// The factors that the `name` of a first step has.
fn named(name: &str, plan: &Plan, schema: &Schema) -> Variant {
    let streams = (0..plan.processes.len()).cartesian_product(1..=OtherStream::MAX);
    let tables = schema.relations.iter().positions(|relation| relation.kind == 'r');
    ([Factor::Ties, Factor::Seconds, Factor::Frozen].into_iter())
        .chain([
            Factor::Mirrored,
            Factor::SmallNumbers,
            Factor::RepeatedNumbers,
            Factor::SlowLogins,
        ])
        .chain((0..plan.processes.len()).map(Factor::LatestFirst))
        .chain(PlanLabel::all_in(name).map(Factor::Indexed))
        .chain(streams.map(|(process, number)| Factor::Stream(OtherStream { process, number })))
        .chain(tables.map(Factor::Reversed))
        .filter(|factor| name.contains(&factor.words(plan, schema)))
        .collect()
}

/// The factors that the runs so far have depended on.
fn observed(plan: &Plan, sandbox: &Sandbox) -> Variant {
    let Graph { observed, tables, statements, .. } = &sandbox.graph;
    let streams = sandbox.histories.other_streams().iter().copied();
    let mut factors = Variant::from_iter(
        streams.filter(|stream| stream.process < plan.processes.len()).map(Factor::Stream),
    );
    factors.extend((sandbox.uses_clock() || observed.asked.random_number).then_some(Factor::Ties));
    factors.extend((sandbox.uses_randomness() || tables.are_random()).then_some(Factor::Mirrored));
    factors.extend(observed.has_whole_seconds.then_some(Factor::Seconds));
    factors.extend(observed.has_hash_of_time.then_some(Factor::Frozen));
    factors.extend(observed.asked.random_number.then_some(Factor::SmallNumbers));
    factors.extend(observed.has_drawn_again.then_some(Factor::RepeatedNumbers));
    let concurrent = sandbox.histories.concurrent.range(..plan.processes.len());
    factors.extend(concurrent.copied().map(Factor::LatestFirst));
    let may_time_out = plan.budget(STALL).is_some() && sandbox.histories.has_timeouts();
    let may_leave = sandbox.histories.has_abandoned_request;
    factors.extend((may_time_out || may_leave).then_some(Factor::SlowLogins));
    let has_order = |id: &RelationId| tables.saved.get(id).is_none_or(|saved| saved.rows.len() > 1);
    factors.extend(observed.picked.iter().copied().filter(has_order).map(Factor::Reversed));
    for id in order_sensitive(sandbox) {
        let scan = &observed.scans[&id];
        factors.extend(scan.tables.iter().copied().filter(has_order).map(Factor::Reversed));
        if scan.follows_plan == Some(true) {
            factors.insert(Factor::Indexed(statements[id].plan_label()));
        }
    }
    factors
}

/// The statements that have had several rows, if their order can show. It does once rows are
/// contended, since a client may lock them in the order in which it has read them. And an update can meet
/// a unique key that it is about to free.
fn order_sensitive(
    Sandbox { graph, row_splits, .. }: &Sandbox,
) -> impl Iterator<Item = StatementId> {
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
    let scans = graph.observed.scans.iter();
    scans
        .filter(move |(id, scan)| scan.picks || are_contended || shifts_key(**id))
        .map(|(id, _)| *id)
}

/// The variants to try, the usual one first. Each other stream is one by itself, and so are the
/// slow clock and the frozen one, which ties would undo. Slow logins concern only the order of a process's own requests.
/// Any variant may leave a run to the same with repeated numbers.
fn covering(factors: &Variant) -> Vec<Variant> {
    let repeated = Variant::from([Factor::RepeatedNumbers]);
    if factors.is_superset(&repeated) {
        let others = covering(&(factors - &repeated));
        return others
            .iter()
            .cloned()
            .chain(others.iter().map(|other| other | &repeated))
            .collect();
    }
    let (alone, factors): (Vec<_>, Vec<_>) = factors.iter().copied().partition(|factor| {
        matches!(factor, Factor::Stream(_) | Factor::Seconds | Factor::Frozen | Factor::SlowLogins)
    });
    let mut variants = pairwise(&factors);
    add_both_stored_orders(&mut variants, &factors);
    let latest = factors.iter().copied().filter(|factor| matches!(factor, Factor::LatestFirst(_)));
    let with_latest = Variant::from_iter(latest.chain([Factor::SlowLogins]));
    variants.extend(
        (alone.contains(&Factor::SlowLogins) && with_latest.len() > 1).then_some(with_latest),
    );
    variants.extend(alone.into_iter().map(|factor| Variant::from([factor])));
    variants
}

/// The fewest variants in which each two factors come in all four combinations, since two at once could cancel
/// out. No factor is in the first variant. Each is in a different majority of the others, so that any two
/// meet, and neither includes the other.
fn pairwise(factors: &[Factor]) -> Vec<Variant> {
    let majorities = |count: usize| (1..count).combinations(count.div_ceil(2));
    let count = (1..).find(|count| majorities(*count).count() >= factors.len()).unwrap_or(1);
    let mut variants = vec![Variant::new(); count];
    for (factor, majority) in factors.iter().zip(majorities(count)) {
        majority.into_iter().for_each(|index| _ = variants[index].insert(*factor));
    }
    variants
}

/// One statement follows an index, and another the stored order. They agree in one stored order at most, so
/// each such mix of plans gets both.
fn add_both_stored_orders(variants: &mut Vec<Variant>, factors: &[Factor]) {
    let of_kind = |is_wanted: fn(&Factor) -> bool| factors.iter().copied().filter(is_wanted);
    let tables = Variant::from_iter(of_kind(|factor| matches!(factor, Factor::Reversed(_))));
    for pair in of_kind(|factor| matches!(factor, Factor::Indexed(_))).permutations(2) {
        let is_mixed =
            |variant: &&Variant| variant.contains(&pair[0]) && !variant.contains(&pair[1]);
        let mixed = Vec::from_iter(variants.iter().filter(is_mixed));
        if tables.iter().any(|table| mixed.iter().map(|one| one.contains(table)).all_equal()) {
            variants.push(mixed[0] ^ &tables);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn factors(statements: u128, tables: usize) -> Variant {
        let plans = (0..statements).map(|shape| Factor::Indexed(PlanLabel::of(shape)));
        plans.chain((0..tables).map(Factor::Reversed)).collect()
    }

    fn combinations(variants: &[Variant], of: &[&Factor]) -> BTreeSet<Vec<bool>> {
        variants.iter().map(|one| of.iter().map(|factor| one.contains(factor)).collect()).collect()
    }

    #[test]
    fn each_two_factors_come_in_every_combination_and_in_few_variants() {
        let sizes = [0, 1, 2, 3, 4, 10, 11, 35].map(|count| {
            let (all, variants) = (factors(0, count), covering(&factors(0, count)));
            assert!(variants[0].is_empty());
            for pair in all.iter().combinations(2.min(count)) {
                assert_eq!(combinations(&variants, &pair).len(), 1 << pair.len());
            }
            variants.len()
        });
        assert_eq!(sizes, [1, 2, 4, 4, 5, 6, 7, 8]);
    }

    #[test]
    fn each_mix_of_two_plans_meets_each_table_in_both_stored_orders() {
        for (statements, tables) in (2..6).cartesian_product(1..4) {
            let variants = covering(&factors(statements, tables));
            let (plans, tables) = (factors(statements, 0), factors(0, tables));
            for (pair, table) in plans.iter().permutations(2).cartesian_product(&tables) {
                let seen = combinations(&variants, &[pair[0], pair[1], table]);
                assert!([true, false].iter().all(|way| seen.contains(&vec![true, false, *way])));
            }
        }
    }
}
