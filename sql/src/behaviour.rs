//! What the operations have done in a search, for the commands that go on from there.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use reparent_scenarios::Error;
use smol_str::SmolStr;

use crate::failure::Failure;
use crate::judge::answer::TextRow;
use crate::judge::serial::Endings;
use crate::runs::state::Ordered;
use crate::runs::tables::{Data, Difference};
use crate::schema::Columns;
use crate::search::properties::answer;
use crate::search::system::Loaded;
use crate::simulation::Variant;

/// What some run of the last exhaustive search has had. A call is known by its position in the spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Behaviour {
    /// The calls that have succeeded.
    pub succeeded: BTreeSet<usize>,
    /// The other results of each call.
    pub refusals: BTreeMap<usize, BTreeSet<SmolStr>>,
    /// The calls that have committed a row.
    pub committed: BTreeSet<usize>,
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
    /// What the last exhaustive search has seen.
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
        Behaviour {
            succeeded: activity.exercised.succeeded.clone(),
            refusals: activity.exercised.refusals.clone(),
            committed: activity.committed.clone(),
            parents: activity.parents.clone(),
            values: activity.values.clone(),
            waits: activity.waits.clone(),
            aborts: aborts.unwrap_or_default(),
        }
    }

    /// How the runs of the last exhaustive search have ended, and the columns in which the clock or
    /// chance has made them differ.
    pub(crate) fn endings(&self) -> crate::failure::Result<(BTreeSet<(Endings, Data)>, Columns)> {
        self.with(|semantics| {
            let (server, activity) = (&semantics.sandbox.server, self.activity.lock());
            // Each new value of each column, with whether the usual variant has it, and whether another has.
            let (mut endings, mut values) = (BTreeSet::new(), BTreeMap::<_, [bool; 2]>::new());
            for (results, data, config) in &activity.endings {
                let is_opposite = server.configs[*config].variant != Variant::default();
                for Difference { table, added, .. } in &server.runner.data[*data] {
                    let first = &server.runner.tables.saved[table].rows;
                    for (column, value) in added.iter().flat_map(|row| row.iter().enumerate()) {
                        let is_old = first.iter().any(|row| row[column] == *value);
                        let seen = values.entry(((*table, column), value)).or_insert([is_old; 2]);
                        seen[usize::from(is_opposite)] = true;
                    }
                }
                endings.insert((results.clone(), server.runner.data[*data].clone()));
            }
            let has_opposite = values.values().any(|[usual, opposite]| !usual && *opposite);
            let only_usual =
                values.into_iter().filter(|(_, seen)| has_opposite && *seen == [true, false]);
            Ok((endings, only_usual.map(|((column, _), _)| column).collect()))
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
