//! Which steps of a long trace explain its violation, and which write undoes another.
//!
//! This only chooses what a reader sees first. No verdict rests on it, and the whole trace is always kept.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use reparent_checker::{Brief, Trace};

use super::commits::{RowChange, changes};
use super::narration::{change, some_of, value};
use super::semantics::Semantics;
use super::steps::step::{Step, Stop, Subject};
use crate::graph::statements::{Class, StatementId};
use crate::rewrite::abridge::abridged_sql;
use crate::rewrite::effects::TextFootprint;
use crate::rewrite::tokens::tokens;
use crate::sandbox::Sandbox;
use crate::sandbox::schema::RelationId;
use crate::wire::message::{backend, error_in};

/// A trace of so many steps is shown whole.
const FEW_STEPS: usize = 20;

/// Which stale reads are shown.
#[derive(Clone, Copy, PartialEq)]
enum Stale {
    /// Those of a value that their process then changes itself. If there are any, they are the likely cause.
    Rewritten,
    Any,
}

struct Taken<'a> {
    process: usize,
    step: &'a Step,
    changes: Vec<RowChange>,
}

impl Taken<'_> {
    fn statement(&self) -> Option<StatementId> {
        if let Some(Subject::Statement(id)) = self.step.subject { Some(id) } else { None }
    }
}

fn names_in(sql: &str) -> HashSet<String> {
    tokens(sql).iter().flatten().filter_map(|token| token.name().map(String::from)).collect()
}

/// `run` has each step of the `trace` with its process.
pub(super) fn mark(semantics: &mut Semantics<'_>, run: &[(usize, Step)], trace: &mut Trace) {
    let Some(violation) = &trace.violation else { return };
    let (plan, sandbox) = (semantics.plan, &mut *semantics.sandbox);
    let mut own = plan.always.iter().chain(&plan.finally);
    let query = own.find(|query| query.name == violation.property.name).or(plan.tree.as_ref());
    let query = query.map_or("", |query| &query.sql.value);
    let judged = sandbox.graph.schema.footprint(TextFootprint::of_text(query)).relations;
    let taken = Vec::from_iter(run.iter().map(|(process, step)| Taken {
        process: *process,
        step,
        changes: changes(&sandbox.graph, [step.from, step.world.server]),
    }));
    let conflicts = Conflicts::new(sandbox, taken, &judged, &names_in(query));
    let is_long = run.len() > FEW_STEPS && !conflicts.tables.is_empty();
    let mut stale_reads = HashSet::new();
    let has_lost_update =
        (0..run.len()).any(|index| conflicts.stale(index, Stale::Rewritten).is_some());
    let stale = if has_lost_update { Stale::Rewritten } else { Stale::Any };
    for (index, told) in trace.steps.iter_mut().enumerate() {
        told.undoes = conflicts.undone(index);
        if !is_long {
            continue;
        }
        let taken @ Taken { process, step, .. } = &conflicts.run[index];
        let is_last = trace.at_last_step && index + 1 == run.len();
        let is_eventful = step.fault.is_some()
            || step.stop != Stop::AtEnd
            || step.replies.iter().any(|reply| error_in(&sandbox.graph.replies[*reply]).is_some())
            || step.exited.as_ref().is_some_and(|exited| !exited.outcome.is_ok());
        let effect = match conflicts.committed(taken) {
            _ if is_eventful || is_last => Some(told.narration.effect.clone()),
            None if conflicts.is_write(taken) => Some(told.narration.effect.clone()),
            None => conflicts
                .stale(index, stale)
                .filter(|read| stale_reads.insert((*process, read.clone()))),
            committed => committed,
        };
        told.key = effect.is_some();
        let sql = taken.statement().map(|id| sandbox.graph.statements.statement(id).inlined());
        let request =
            sql.map_or(told.request.clone(), |sql| abridged_sql(&sql, &conflicts.columns));
        told.brief = effect.map(|effect| Brief { request, effect });
    }
    // A step that undoes another names it by its number.
    for undone in
        Vec::from_iter(trace.steps.iter().filter(|told| told.key).filter_map(|told| told.undoes))
    {
        trace.steps[undone].key = true;
    }
}

struct Conflicts<'a> {
    sandbox: &'a Sandbox,
    run: Vec<Taken<'a>>,
    /// The tables and the columns that matter: those that the run changes, and of those the ones that the property reads.
    tables: BTreeSet<RelationId>,
    columns: HashSet<String>,
}

/// Those of `all` that are `wanted`, or all of them if none is.
fn preferred<T: Clone, Set: FromIterator<T>>(all: Vec<T>, wanted: impl Fn(&T) -> bool) -> Set {
    let has_any = all.iter().any(&wanted);
    all.into_iter().filter(|one| !has_any || wanted(one)).collect()
}

impl<'a> Conflicts<'a> {
    fn new(
        sandbox: &'a Sandbox,
        run: Vec<Taken<'a>>,
        judged: &BTreeSet<RelationId>,
        named: &HashSet<String>,
    ) -> Self {
        let all = || run.iter().flat_map(|taken| &taken.changes);
        let tables: BTreeSet<_> =
            preferred(all().map(|one| one.table).collect(), |id| judged.contains(id));
        let changed = all().filter(|one| tables.contains(&one.table)).flat_map(|one| {
            let names = &sandbox.graph.tables.saved[&one.table].columns;
            let is_named = |name: &&String| !one.is_update() && named.contains(*name);
            one.columns()
                .into_iter()
                .map(|at| &names[at])
                .chain(names.iter().filter(is_named))
                .cloned()
                .collect_vec()
        });
        let columns = preferred(changed.collect(), |name| named.contains(name));
        Conflicts { sandbox, run, tables, columns }
    }

    /// The names of the columns that an update has changed, each with its position, if they matter.
    fn columns_of(&self, one: &RowChange) -> Vec<(usize, &'a String)> {
        let names = &self.sandbox.graph.tables.saved[&one.table].columns;
        let all = one.columns().into_iter().map(|at| (at, &names[at]));
        all.filter(|(_, name)| self.columns.contains(*name)).collect()
    }

    fn matters(&self, one: &RowChange) -> bool {
        self.tables.contains(&one.table) && !(one.is_update() && self.columns_of(one).is_empty())
    }

    fn committed(&self, taken: &Taken<'_>) -> Option<String> {
        let shown = taken.changes.iter().filter(|one| self.matters(one));
        let shown = shown
            .map(|one| change(self.sandbox, one, &|name| self.columns.contains(name)))
            .collect_vec();
        (!shown.is_empty()).then(|| some_of(shown.into_iter()))
    }

    fn names_column(&self, id: StatementId) -> bool {
        !names_in(&self.sandbox.graph.statements.statement(id).sql).is_disjoint(&self.columns)
    }

    /// Whether it writes what matters, in a transaction that is still open.
    fn is_write(&self, taken: &Taken<'_>) -> bool {
        let graph = &self.sandbox.graph;
        let has_ended =
            taken.step.moves.iter().any(|(_, id)| !graph.outcomes[*id].writers.is_empty());
        taken.statement().filter(|_| !has_ended).is_some_and(|id| {
            graph
                .observed
                .written_by
                .get(&id)
                .is_some_and(|written| !written.is_disjoint(&self.tables))
                && (graph.statements[id].verb != "update" || self.names_column(id))
        })
    }

    /// What the step at `index` has read that another process changes before this one has done writing.
    fn stale(&self, index: usize, wanted: Stale) -> Option<String> {
        let (taken, graph) = (&self.run[index], &self.sandbox.graph);
        let id = taken.statement().filter(|id| graph.statements[*id].class != Class::Commit)?;
        let writes = |other: &Taken<'_>| {
            other.process == taken.process && other.changes.iter().any(|one| self.matters(one))
        };
        let meanwhile = self.run.get(index..self.run.iter().rposition(writes)?)?.iter();
        let later = meanwhile
            .filter(|other| other.process != taken.process)
            .flat_map(|other| &other.changes);
        let read = &graph.statements[id].footprint.relations;
        let own = self.run[index..]
            .iter()
            .filter(|own| own.process == taken.process)
            .flat_map(|own| &own.changes);
        let is_rewritten = |one: &RowChange| {
            own.clone()
                .any(|own| one.columns().into_iter().any(|at| self.is_same_cell(own, one, at)))
        };
        let later = later.filter(|one| self.matters(one) && read.contains(&one.table));
        let later = later.filter(|one| wanted == Stale::Any || is_rewritten(one)).collect_vec();
        let reply = &graph.replies[*taken.step.replies.first()?];
        let heading = reply.iter().find(|message| message.tag == backend::ROW_DESCRIPTION);
        let names = heading.map(|heading| heading.column_names()).unwrap_or_default();
        let rows = reply
            .iter()
            .filter(|message| message.tag == backend::DATA_ROW)
            .map(|row| row.reader().values())
            .collect_vec();
        let overwritten = |row: &Vec<_>| {
            let got =
                |name: &String| names.iter().position(|other| other == name).map(|at| &row[at]);
            let cells = later.iter().filter_map(|one| {
                let (saved, old) = (&graph.tables.saved[&one.table], one.old.as_ref()?);
                let is_same_row = saved
                    .key
                    .iter()
                    .all(|at| got(&saved.columns[*at]).is_none_or(|key| *key == old[*at]));
                let all = if one.is_update() {
                    self.columns_of(one)
                } else {
                    saved.key.iter().map(|at| (*at, &saved.columns[*at])).collect()
                };
                let seen = all
                    .into_iter()
                    .filter(move |(at, name)| is_same_row && got(name) == Some(&old[*at]));
                Some(seen.map(|(at, name)| format!("{name} = {}", value(&old[at]))))
            });
            Some(cells.flatten().unique().join(", ")).filter(|text| !text.is_empty())
        };
        let stale = rows.iter().filter_map(overwritten).collect_vec();
        if !stale.is_empty() {
            return Some(some_of(stale.into_iter()));
        }
        // A count, or a search that finds nothing, shows no row that could be compared.
        let is_derived = rows.is_empty()
            || names.iter().all(|name| {
                later.iter().all(|one| !graph.tables.saved[&one.table].columns.contains(name))
            });
        let told = || rows.first().map_or("no row".into(), |row| row.iter().map(value).join(", "));
        (wanted == Stale::Any && is_derived && !later.is_empty() && self.names_column(id))
            .then(told)
    }

    /// Whether both have changed the column at this position of one row.
    fn is_same_cell(&self, one: &RowChange, other: &RowChange, at: usize) -> bool {
        let key = &self.sandbox.graph.tables.saved[&one.table].key;
        one.table == other.table
            && [one, other].iter().all(|change| change.columns().contains(&at))
            && key.iter().all(|at| one.row()[*at] == other.row()[*at])
    }

    /// The step of another process whose change of a value the step at `index` takes back.
    fn undone(&self, index: usize) -> Option<usize> {
        let taken = &self.run[index];
        let takes_back = |own: &RowChange, at: usize| {
            let is_same_cell = |other: &&RowChange| self.is_same_cell(own, other, at);
            let mut earlier = self.run[..index].iter().enumerate().rev();
            let (undone, other) = earlier.find_map(|(undone, other)| {
                Some((undone, other.changes.iter().find(is_same_cell)?))
            })?;
            let is_overlapped = self.run[undone + 1..=index]
                .iter()
                .all(|own| own.process != taken.process || own.step.begins.is_none());
            (self.run[undone].process != taken.process
                && is_overlapped
                && other.old.as_ref()?[at] == own.row()[at])
                .then_some(undone)
        };
        let own = taken.changes.iter().filter(|own| self.matters(own));
        own.flat_map(|own| {
            self.columns_of(own).into_iter().filter_map(move |(at, _)| takes_back(own, at))
        })
        .min()
    }
}
