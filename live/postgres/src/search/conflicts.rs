//! Which steps of a long trace explain its violation, and which write undoes another.
//!
//! This only chooses what a reader sees first. No verdict rests on it, and the whole trace is always kept.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use reparent_apps::terms::{ACYCLIC, NO_ORPHAN, OF_TREE};
use reparent_checker::{Brief, Trace};
use reparent_scenarios::{abridged, abridged_to};

use super::commits::{RowChange, changes};
use super::narration::{change, some_of, value};
use super::semantics::Semantics;
use super::steps::step::{Step, Stop, Subject};
use crate::connect::connection::Row;
use crate::graph::Graph;
use crate::graph::statements::{Class, StatementId};
use crate::rewrite::abridge::{abridged_sql, column_list};
use crate::rewrite::effects::TextFootprint;
use crate::rewrite::tokens::{Token, tokens};
use crate::sandbox::Sandbox;
use crate::sandbox::schema::RelationId;
use crate::wire::message::{backend, error_in};

/// A trace of so many steps and sources, whose requests have so many characters, is shown whole.
const FEW_LINES: usize = 20;
const FEW_CHARACTERS: usize = 1500;

const HALF_A_LINE: usize = 50;

type Tables = BTreeSet<RelationId>;

/// A step of the run, with what it does to the tables.
struct Taken<'a> {
    process: usize,
    step: &'a Step,
    statement: Option<StatementId>,
    /// The tables that its statement writes, and those whose writes it commits. A write need not change a value.
    writes: Tables,
    commits: Tables,
    changes: Vec<RowChange>,
}

fn taken<'a>(graph: &Graph, run: &'a [(usize, Step)]) -> Vec<Taken<'a>> {
    let mut open =
        vec![Tables::new(); run.iter().map(|(process, _)| process + 1).max().unwrap_or(0)];
    let taken = |&(process, ref step): &'a (usize, Step)| {
        let statement =
            if let Some(Subject::Statement(id)) = step.subject { Some(id) } else { None };
        let written =
            statement.and_then(|id| graph.observed.written_by.get(&id)).into_iter().flatten();
        let writes =
            Tables::from_iter(written.flat_map(|table| graph.schema.with_dependents(*table)));
        open[process].extend(&writes);
        let has_ended = step.moves.iter().any(|(_, id)| !graph.outcomes[*id].writers.is_empty());
        let changes = changes(graph, [step.from, step.world.server]);
        let mut commits =
            if has_ended { std::mem::take(&mut open[process]) } else { Tables::new() };
        commits.extend(changes.iter().map(|one| one.table));
        Taken { process, step, statement, writes, commits, changes }
    };
    run.iter().map(taken).collect()
}

/// The names in a property's `query`. One that judges the shape of the tree has no use for the columns after the parent.
fn words_judged(query: &str, is_of_shape: bool) -> HashSet<String> {
    let all = tokens(query).unwrap_or_default();
    let (list, columns) = column_list(&all);
    let columns = columns.into_iter().take(if is_of_shape { 2 } else { usize::MAX }).flatten();
    all[..list.start]
        .iter()
        .chain(columns)
        .chain(&all[list.end..])
        .filter_map(Token::name)
        .map(String::from)
        .collect()
}

/// `run` has each step of the `trace` with its process.
pub(super) fn mark(semantics: &mut Semantics<'_>, run: &[(usize, Step)], trace: &mut Trace) {
    let Some(violated) = trace.violation.as_ref().map(|violation| &violation.property.name) else {
        return;
    };
    let (plan, sandbox) = (semantics.plan, &mut *semantics.sandbox);
    let tree =
        plan.tree.iter().filter(|_| OF_TREE.iter().any(|property| property.name == violated));
    let own = plan.always.iter().chain(&plan.finally).filter(|query| query.name == *violated);
    let query = own.chain(tree).next().map_or("", |query| &query.sql.value);
    let judged = sandbox.graph.schema.footprint(TextFootprint::of_text(query)).relations;
    let named =
        words_judged(query, [ACYCLIC, NO_ORPHAN].iter().any(|shape| shape.name == violated));
    let conflicts = Conflicts::new(sandbox, taken(&sandbox.graph, run), &judged, &named);
    let characters: usize = trace.steps.iter().map(|step| step.request.len()).sum();
    let lines = run.len() + trace.steps.iter().filter(|step| !step.source.is_empty()).count();
    let is_long =
        (lines > FEW_LINES || characters > FEW_CHARACTERS) && !conflicts.tables.is_empty();
    let mut reads = HashSet::new();
    for (index, (told, taken)) in trace.steps.iter_mut().zip(&conflicts.run).enumerate() {
        told.undoes = conflicts.undone(index);
        if !is_long {
            continue;
        }
        let is_last = trace.at_last_step && index + 1 == run.len();
        let whole = || abridged(&told.narration.effect).into_owned();
        let effect = match conflicts.committed(taken) {
            _ if is_last || conflicts.is_eventful(taken) => Some(whole()),
            None if conflicts.writes_or_locks(taken) => {
                Some(abridged_to(&told.narration.effect, HALF_A_LINE).into())
            }
            None if conflicts.stale_reads.contains(&index) => {
                // An object mapper often loads one row several times.
                let overwritten = conflicts.overwritten(index, &|_| true);
                let is_new =
                    overwritten.is_empty() || reads.insert((taken.process, overwritten.clone()));
                let cells = overwritten.into_iter().map(|(_, cells)| cells);
                is_new.then(|| {
                    Some(some_of(cells)).filter(|text| !text.is_empty()).unwrap_or_else(whole)
                })
            }
            committed => committed,
        };
        let sql = taken.statement.map(|id| sandbox.graph.statements.statement(id).inlined());
        let request =
            sql.map_or(told.request.clone(), |sql| abridged_sql(&sql, &conflicts.columns));
        // The step that has begun the statement shows the rest of it.
        let request =
            if told.resumes { abridged_to(&request, HALF_A_LINE).into() } else { request };
        told.key = effect.is_some();
        told.brief = effect.map(|effect| Brief { request, effect });
    }
}

struct Conflicts<'a> {
    sandbox: &'a Sandbox,
    run: Vec<Taken<'a>>,
    /// The positions of the reads to show.
    stale_reads: BTreeSet<usize>,
    /// The tables and the columns that matter.
    tables: Tables,
    columns: HashSet<String>,
}

/// Those of `all` that are `wanted`, or all of them if none is.
fn preferred<T, Set: FromIterator<T>>(
    all: impl Iterator<Item = T>,
    wanted: impl Fn(&T) -> bool,
) -> Set {
    let (wanted, others): (Vec<_>, Vec<_>) = all.partition(wanted);
    if wanted.is_empty() { others } else { wanted }.into_iter().collect()
}

impl<'a> Conflicts<'a> {
    /// The violated property reads the `judged` tables, and has the `named` words.
    fn new(
        sandbox: &'a Sandbox,
        run: Vec<Taken<'a>>,
        judged: &Tables,
        named: &HashSet<String>,
    ) -> Self {
        let written = run.iter().flat_map(|taken| taken.writes.union(&taken.commits)).copied();
        let tables = preferred(written, |table| judged.contains(table));
        let mut own = Conflicts {
            sandbox,
            run,
            stale_reads: BTreeSet::new(),
            tables,
            columns: HashSet::new(),
        };
        own.columns = own.changed_columns(&own.tables, named);
        // A value that is read, changed by another and then written again is the likely cause. Other reads would hide it.
        let stale = (0..own.run.len()).filter(|index| !own.outdated_tables(*index).is_empty());
        own.stale_reads = preferred(stale, |index| own.is_lost_update(*index));
        let read =
            Tables::from_iter(own.stale_reads.iter().flat_map(|index| own.outdated_tables(*index)));
        own.columns.extend(own.changed_columns(&(&read - &own.tables), named));
        own.tables.extend(read);
        own
    }

    fn names(&self, table: RelationId) -> &'a [String] {
        &self.sandbox.graph.tables.saved[&table].columns
    }

    /// The columns that the run changes in these tables, or the `named` ones among them.
    fn changed_columns(&self, tables: &Tables, named: &HashSet<String>) -> HashSet<String> {
        let all = self
            .run
            .iter()
            .flat_map(|taken| &taken.changes)
            .filter(|one| tables.contains(&one.table));
        let changed = all.flat_map(|one| {
            let names = self.names(one.table);
            let of_whole_row =
                names.iter().filter(|name| !one.is_update() && named.contains(*name));
            one.columns()
                .into_iter()
                .map(|at| &names[at])
                .chain(of_whole_row)
                .cloned()
                .collect_vec()
        });
        preferred(changed, |name| named.contains(name))
    }

    /// The positions of the columns that an update has changed, if they matter.
    fn columns_of(&self, one: &RowChange) -> Vec<usize> {
        one.columns()
            .into_iter()
            .filter(|at| self.columns.contains(&self.names(one.table)[*at]))
            .collect()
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

    fn is_eventful(&self, Taken { step, .. }: &Taken<'_>) -> bool {
        step.fault.is_some()
            || step.stop != Stop::AtEnd
            || step
                .replies
                .iter()
                .any(|reply| error_in(&self.sandbox.graph.replies[*reply]).is_some())
            || step.exited.as_ref().is_some_and(|exited| !exited.outcome.is_ok())
    }

    /// Whether it takes a lock, or writes what matters, or commits such a write that has changed nothing.
    fn writes_or_locks(&self, taken: &Taken<'_>) -> bool {
        let statements = &self.sandbox.graph.statements;
        let matters = |tables: &Tables| !tables.is_disjoint(&self.tables);
        let sets_column = |update: StatementId| {
            let all = tokens(&statements.statement(update).sql).unwrap_or_default();
            let mut names =
                all.iter().take_while(|token| token.word() != "where").filter_map(Token::name);
            self.columns.is_empty() || names.any(|name| self.columns.contains(name))
        };
        match taken
            .statement
            .filter(|id| matches!(statements[*id].class, Class::Other | Class::Procedure))
        {
            Some(id) if taken.writes.is_empty() => {
                !["declare", "fetch", "move"].contains(&&*statements[id].verb)
            }
            Some(id) => {
                matters(&taken.writes) && (statements[id].verb != "update" || sets_column(id))
            }
            None => {
                matters(&taken.commits)
                    && taken.changes.iter().all(|one| !self.tables.contains(&one.table))
            }
        }
    }

    /// The steps of the other processes between the one at `index` and its own last write of what matters, and their
    /// later commits of what they have written by then.
    fn meanwhile(&self, index: usize) -> impl Iterator<Item = &Taken<'a>> {
        let (process, later) = (self.run[index].process, &self.run[index..]);
        let acts = |own: &Taken<'_>| {
            own.process == process
                && own.writes.union(&own.commits).any(|table| self.tables.contains(table))
        };
        let end = later.iter().rposition(acts).unwrap_or(later.len());
        let commits_earlier_write = move |other: &&Taken<'_>| {
            let mut earlier =
                self.run[..index + end].iter().filter(|it| it.process == other.process);
            earlier.any(|it| !it.writes.is_disjoint(&other.commits))
        };
        let late_commits =
            later[end..].iter().filter(commits_earlier_write).unique_by(|other| other.process);
        later[..end].iter().chain(late_commits).filter(move |other| other.process != process)
    }

    /// The tables that the step at `index` reads and another process then writes, if the search has seen its
    /// statement get another reply.
    fn outdated_tables(&self, index: usize) -> Tables {
        let graph = &self.sandbox.graph;
        let varies = |id: &StatementId| {
            graph.statements[*id].class == Class::Read
                && graph.observed.replies.get(id) == Some(&None)
        };
        let read = self.run[index]
            .statement
            .filter(varies)
            .into_iter()
            .flat_map(|id| &graph.statements[id].footprint.relations);
        let read = Tables::from_iter(read.flat_map(|table| graph.schema.with_dependents(*table)));
        self.meanwhile(index).flat_map(|other| other.commits.intersection(&read)).copied().collect()
    }

    /// The key of each row in the reply at `index` that another process then changes in a `wanted` way, with the
    /// values that were read. A reply that lacks the key has none.
    fn overwritten(&self, index: usize, wanted: &dyn Fn(&RowChange) -> bool) -> Vec<(Row, String)> {
        let (graph, tables) = (&self.sandbox.graph, self.outdated_tables(index));
        let reply = self.run[index].step.replies.first().map_or(&[][..], |id| &graph.replies[*id]);
        let heading = reply.iter().find(|message| message.tag == backend::ROW_DESCRIPTION);
        let heading = heading.map(|heading| heading.column_names()).unwrap_or_default();
        let rows = reply
            .iter()
            .filter(|message| message.tag == backend::DATA_ROW)
            .map(|row| row.reader().values());
        let later = self.meanwhile(index).flat_map(|other| &other.changes);
        let later = later
            .filter(|one| tables.contains(&one.table) && self.matters(one) && wanted(one))
            .collect_vec();
        let seen = |(row, one): (Row, &RowChange)| {
            let (names, key, old) =
                (self.names(one.table), &graph.tables.saved[&one.table].key, one.old.as_ref()?);
            let has = |at: &usize| heading.iter().zip(&row).contains(&(&names[*at], &old[*at]));
            let cells = self
                .columns_of(one)
                .into_iter()
                .filter(has)
                .map(|at| format!("{} = {}", names[at], value(&old[at])))
                .join(", ");
            (!key.is_empty() && key.iter().all(has) && !cells.is_empty())
                .then(|| (key.iter().map(|at| old[*at].clone()).collect(), cells))
        };
        rows.cartesian_product(later).filter_map(seen).collect()
    }

    fn is_lost_update(&self, index: usize) -> bool {
        let own = self.run[index..].iter().filter(|own| own.process == self.run[index].process);
        let own = own.flat_map(|own| &own.changes).collect_vec();
        let is_rewritten = |one: &RowChange| {
            self.columns_of(one)
                .into_iter()
                .any(|at| own.iter().any(|own| self.is_same_cell(own, one, at)))
        };
        !self.overwritten(index, &is_rewritten).is_empty()
    }

    /// Whether both have changed the column at this position of one row.
    fn is_same_cell(&self, one: &RowChange, other: &RowChange, at: usize) -> bool {
        let key = &self.sandbox.graph.tables.saved[&one.table].key;
        one.table == other.table
            && [one, other].iter().all(|change| change.columns().contains(&at))
            && key.iter().all(|at| one.row()[*at] == other.row()[*at])
    }

    /// The step of another process whose change of a value the step at `index` takes back, in an
    /// operation that has read the table before that change.
    fn undone(&self, index: usize) -> Option<usize> {
        let (taken, graph) = (&self.run[index], &self.sandbox.graph);
        let began = self.run[..=index]
            .iter()
            .rposition(|own| own.process == taken.process && own.step.begins.is_some())?;
        let takes_back = |own: &RowChange, at: usize| {
            let mut earlier = (began..index)
                .rev()
                .flat_map(|step| self.run[step].changes.iter().map(move |other| (step, other)));
            let (undone, other) = earlier.find(|(_, other)| self.is_same_cell(own, other, at))?;
            let reads = |id: StatementId| {
                graph.statements[id].verb != "update"
                    && graph.statements[id].footprint.relations.contains(&own.table)
            };
            let has_read = self.run[began..undone]
                .iter()
                .any(|own| own.process == taken.process && own.statement.is_some_and(reads));
            (self.run[undone].process != taken.process
                && has_read
                && other.old.as_ref()?[at] == own.row()[at])
                .then_some(undone)
        };
        let own = taken.changes.iter().filter(|own| self.matters(own));
        own.flat_map(|own| {
            self.columns_of(own).into_iter().filter_map(move |at| takes_back(own, at))
        })
        .min()
    }
}
