//! The few pairs of calls that stand for two operations in a quick look.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use reparent_apps::digest::Digest;

use super::calls::{Argument, Call};

/// For each two operations, and each way in which their arguments can be equal, the one of the `pairs` that has the most
/// `rows` in common. The best of each two operations comes first, then the second best, and so on.
pub(super) fn promising(
    pairs: impl Iterator<Item = Vec<Call>>,
    rows: &BTreeMap<Call, BTreeSet<Digest>>,
) -> Vec<Vec<Call>> {
    let (mut best, none) = (BTreeMap::<_, BTreeMap<_, (_, Vec<Call>)>>::new(), BTreeSet::new());
    for pair in pairs {
        let [one, other] = [0, 1].map(|side| rows.get(&pair[side].numbered(0)).unwrap_or(&none));
        let score = (one.intersection(other).count(), one.len() + other.len());
        let places = pair[0]
            .arguments
            .iter()
            .enumerate()
            .cartesian_product(pair[1].arguments.iter().enumerate());
        let equal = places
            .filter(|((_, one), (_, other))| one == other && matches!(one, Argument::Node(_)));
        let equal = Vec::from_iter(equal.map(|((one, _), (other, _))| (one, other)));
        let known = best
            .entry([pair[0].form, pair[1].form])
            .or_default()
            .entry(equal)
            .or_insert((score, pair.clone()));
        if score > known.0 {
            *known = (score, pair);
        }
    }
    let ranked = best.into_values().flat_map(|ways| {
        // Calls that share a node come first, and of those the ones that share their first.
        let ways = ways.into_iter().sorted_by_key(|(equal, (score, _))| {
            (equal.is_empty(), equal.len(), equal.clone(), Reverse(*score))
        });
        ways.map(|(_, (_, pair))| pair).enumerate()
    });
    ranked.sorted_by_key(|(rank, _)| *rank).map(|(_, pair)| pair).collect()
}
