//! Cycles and orphans in the rows of `tree`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use reparent_checker::Violation;
use reparent_scenarios::abridged;

use super::answer::TextRow;
use crate::terms::{ACYCLIC, NO_ORPHAN};

pub fn violations(rows: &[TextRow]) -> impl Iterator<Item = Violation> + use<> {
    let found = [(ACYCLIC, cycle(rows)), (NO_ORPHAN, orphan(rows))];
    found.into_iter().filter_map(|(property, message)| Some(Violation::new(property, message?)))
}

fn links(rows: &[TextRow]) -> impl Iterator<Item = (&str, &str)> {
    rows.iter().filter_map(|row| Some((row[0].as_deref()?, row[1].as_deref()?)))
}

fn cycle(rows: &[TextRow]) -> Option<String> {
    let mut parents = BTreeMap::<_, BTreeSet<_>>::new();
    links(rows).for_each(|(node, parent)| _ = parents.entry(node).or_default().insert(parent));
    // What remains once no node has all its parents outside is on a cycle, or below one.
    let children = links(rows).map(|(node, parent)| (parent, node)).into_group_map();
    let mut open = Vec::from_iter(parents.keys().copied());
    while let Some(node) = open.pop() {
        if parents
            .get(node)
            .is_some_and(|own| own.iter().all(|parent| !parents.contains_key(parent)))
        {
            parents.remove(node);
            open.extend(children.get(node).into_iter().flatten());
        }
    }
    let mut path = vec![*parents.keys().next()?];
    loop {
        let next =
            *parents[path[path.len() - 1]].iter().find(|parent| parents.contains_key(*parent))?;
        if let Some(start) = path.iter().position(|node| *node == next) {
            return Some(format!(
                "{next} is its own ancestor: {} under {next}",
                abridged(&path[start..].join(" under "))
            ));
        }
        path.push(next);
    }
}

fn orphan(rows: &[TextRow]) -> Option<String> {
    let nodes = BTreeSet::from_iter(rows.iter().filter_map(|row| row[0].as_deref()));
    let (node, parent) = links(rows).find(|(_, parent)| !nodes.contains(parent))?;
    Some(format!("{node} is under {parent}, which is no node"))
}
