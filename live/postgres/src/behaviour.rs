//! What the operations have done in a search, for the commands that go on from there.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::Failure;
use reparent_apps::judge::answer::TextRow;
use reparent_apps::judge::serial::Endings;
use reparent_scenarios::Error;
use smol_str::SmolStr;

use crate::connect::connection::Row;
use crate::graph::state::{ConfigId, Ordered};
use crate::graph::tables::{Data, Difference};
use crate::sandbox::schema::Columns;
use crate::search::answers::answer;
use crate::search::commits::between;
use crate::search::loaded::Loaded;
use crate::search::semantics::Semantics;

/// What some run of the last search has had. A call is known by its position in the spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Behaviour {
    /// The calls that have succeeded.
    pub succeeded: BTreeSet<usize>,
    /// The other results of each call.
    pub refusals: BTreeMap<usize, BTreeSet<SmolStr>>,
    /// The calls that have committed a row.
    pub committed: BTreeSet<usize>,
    /// The rows that they have changed or removed, each by its table and its key.
    pub rows: BTreeSet<Digest>,
    /// The parents that `tree` has had in the end.
    pub parents: BTreeSet<String>,
    /// The values that it has had there, in any column.
    pub values: BTreeSet<String>,
    /// The pairs of calls of which the first has waited for the second.
    pub waits: BTreeSet<(usize, usize)>,
    /// Each call that has had to run again, with each call of another process that shares a table
    /// with it which either writes.
    pub aborts: BTreeSet<(usize, usize)>,
}

impl Loaded {
    /// What the last search has seen.
    pub fn behaviour(&self) -> Behaviour {
        let (activity, plan) = (self.activity.lock(), &self.plan);
        let calls = (0..plan.processes.len()).flat_map(|process| {
            plan.script(process).iter().filter_map(move |line| Some((process, line.call()?)))
        });
        let rivals = calls.clone().cartesian_product(calls);
        let rivals =
            rivals.filter(|(one, other)| one.0 != other.0 && activity.retried.contains(&one.1));
        let aborts = self.with(|semantics| {
            let conflict = |&(one, other): &(usize, usize)| {
                let (one, other) =
                    (activity.touched(semantics, one), activity.touched(semantics, other));
                one.iter().cartesian_product(&other).any(|(a, b)| a.0 == b.0 && (a.1 || b.1))
            };
            Ok(rivals.map(|(one, other)| (one.1, other.1)).filter(conflict).collect())
        });
        let rows = self.with(|Semantics { sandbox, .. }| {
            let changes =
                activity.changes.iter().flat_map(|(_, data)| between(&sandbox.graph, *data));
            let key = |table, row: Row| {
                digest((
                    table,
                    sandbox.graph.tables.saved[&table].key.iter().map(|at| &row[*at]).collect_vec(),
                ))
            };
            Ok(changes.filter_map(|one| Some(key(one.table, one.old?))).collect())
        });
        Behaviour {
            rows: rows.unwrap_or_default(),
            succeeded: activity.exercised.succeeded.clone(),
            refusals: activity.exercised.refusals.clone(),
            committed: activity.committed.clone(),
            parents: activity.parents.clone(),
            values: activity.values.clone(),
            waits: activity.waits.clone(),
            aborts: aborts.unwrap_or_default(),
        }
    }

    /// How the runs of the last search have ended, and the columns in which the clock or
    /// chance has made them differ.
    pub(crate) fn endings(
        &self,
    ) -> reparent_apps::failure::Result<(BTreeSet<(Endings, Data)>, Columns)> {
        self.with(|semantics| {
            let (graph, activity) = (&semantics.sandbox.graph, self.activity.lock());
            // Each new value of each column, with the variants that have it.
            let (mut endings, mut values) = (BTreeSet::new(), BTreeMap::<_, HashSet<_>>::new());
            let variant = |config: &ConfigId| graph.configs[*config].variant;
            for (results, data, config) in &activity.endings {
                for Difference { table, added, .. } in &graph.data[*data] {
                    let first = &graph.tables.saved[table].rows;
                    let cells = added.iter().flat_map(|row| row.iter().enumerate());
                    for (column, value) in cells
                        .filter(|(column, value)| first.iter().all(|row| row[*column] != **value))
                    {
                        values
                            .entry(((*table, column), value))
                            .or_default()
                            .insert(variant(config));
                    }
                }
                endings.insert((results.clone(), graph.data[*data].clone()));
            }
            let variants =
                activity.endings.iter().map(|(.., config)| variant(config)).unique().count();
            let varying = values.into_iter().filter(|(_, seen)| seen.len() < variants);
            Ok((endings, varying.map(|((column, _), _)| column).collect()))
        })
    }

    /// The rows of `tree` after the setup, or why they could not be read.
    pub fn tree(&self) -> Result<Result<Vec<TextRow>, String>, Error> {
        let rows = self.with(|semantics| {
            let query = semantics.plan.tree.as_ref();
            let query = query.ok_or(Failure::input(
                "this needs `tree`, a query of the nodes and their parents",
            ))?;
            let start = self.start(semantics, Ordered::None);
            Ok(answer(semantics, start.server, query)?.rows.clone())
        });
        self.unless_wrong(rows.map_err(|failure| failure.to_string()))
    }
}
