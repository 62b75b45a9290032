//! The changes that follow from the rows which the operations write when they run one at a time.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use pg_escape::{quote_identifier, quote_literal};
use reparent_apps::failure::Result;
use reparent_apps::program::variable;
use reparent_scenarios::{Change, ChangeKind};

use crate::connect::connection::{Row, rows_of, text};
use crate::graph::Graph;
use crate::graph::state::Ordered;
use crate::graph::statements::StatementId;
use crate::rewrite::assignments::columns_set;
use crate::rewrite::edit::shape;
use crate::rewrite::tokens::{Token, tokens};
use crate::sandbox::schema::RelationId;
use crate::search::commits::{RowChange, between};
use crate::search::exercised::SearchLog;
use crate::search::loaded::Loaded;
use crate::search::semantics::Semantics;

/// A column that is a unique key, and the table and the column of a foreign key that refers to it.
struct Key {
    table: RelationId,
    column: String,
    referrer: Option<(RelationId, String)>,
}

fn changes_of(graph: &Graph, log: &SearchLog, calls: &[usize]) -> Vec<RowChange> {
    let own = log.changes.iter().filter(|(call, _)| calls.contains(call));
    own.flat_map(|(_, data)| between(graph, *data)).collect()
}

impl Loaded {
    /// Each change that writes fewer columns or locks a further row. The last search must have had only serial runs, and that of `raced` any.
    pub fn strengthenings_by_rows(&self, raced: &Loaded) -> Vec<Change> {
        let [log, raced] = [self, raced].map(|loaded| loaded.activity.lock().clone());
        let by_form =
            log.sent.keys().copied().map(|call| (self.plan.form(call), call)).into_group_map();
        let all = self.with(|semantics| {
            let (keys, mut all) = (keys(semantics)?, Vec::new());
            for (form, calls) in BTreeMap::from_iter(by_form) {
                let graph = &semantics.sandbox.graph;
                let changed = changed_columns(graph, [&log, &raced], &calls);
                all.extend(narrower_updates(graph, &log, form, &calls, &changed));
                let locks = calls.iter().map(|call| self.locks(semantics, &log, &keys, *call));
                let common = locks.reduce(|one, other| Ok(&one? & &other?)).transpose()?;
                let change = |sql| Change {
                    statement: Some(sql),
                    ..Change::of_operation(ChangeKind::LockRow, form)
                };
                all.extend(common.into_iter().flatten().map(change));
            }
            Ok(all)
        });
        all.unwrap_or_default()
    }

    /// A query for each row that a call does not read, and that one of its arguments names or a row that it writes refers to.
    fn locks(
        &self,
        semantics: &mut Semantics<'_>,
        log: &SearchLog,
        keys: &[Key],
        call: usize,
    ) -> Result<BTreeSet<String>> {
        let (arguments, start) =
            (&self.plan.programs[call].arguments, self.start(semantics, Ordered::None).server);
        let touched =
            BTreeSet::from_iter(log.touched(semantics, call).into_iter().map(|(table, _)| table));
        let (changes, mut locks) =
            (changes_of(&semantics.sandbox.graph, log, &[call]), BTreeSet::new());
        for Key { table, column, referrer } in keys {
            let graph = &semantics.sandbox.graph;
            let is_near = touched.contains(table)
                || referrer.as_ref().is_some_and(|(other, _)| touched.contains(other));
            let referred = referrer.iter().flat_map(|(other, column)| {
                changes.iter().filter(move |one| one.table == *other).filter_map(move |one| {
                    let at =
                        graph.tables.saved[other].columns.iter().position(|name| name == column)?;
                    one.row()[at].is_some().then(|| text(&one.row()[at]))
                })
            });
            let values = arguments
                .iter()
                .map(|(_, value)| value.clone())
                .filter(|_| is_near)
                .chain(referred);
            let values = BTreeSet::from_iter(values.filter(|value| {
                !log.sent[&call].iter().any(|id| names_row(graph, *id, (*table, column), value))
            }));
            let (from, column) =
                (graph.schema.relations[*table].qualified.clone(), quote_identifier(column));
            for value in values {
                let query =
                    format!("SELECT FROM {from} WHERE {column}::text = {}", quote_literal(&value));
                let (reply, _) =
                    semantics.on_replica(|replica, graph| replica.query(graph, start, &query))?;
                let argument = arguments.iter().find(|(_, own)| *own == value);
                let value = argument
                    .map_or(quote_literal(&value), |(name, _)| format!(":'{}'", variable(name)));
                let is_there = rows_of(&reply).is_ok_and(|rows| !rows.is_empty());
                locks.extend(is_there.then(|| {
                    format!("SELECT FROM {from} WHERE {column} = {value} FOR NO KEY UPDATE")
                }));
            }
        }
        Ok(locks)
    }
}

fn keys(semantics: &mut Semantics<'_>) -> Result<Vec<Key>> {
    let rows = semantics.worker.replica.admin.texts(include_str!("../queries/keys.sql"))?;
    let schema = &semantics.sandbox.graph.schema;
    let key = |row: Vec<String>| {
        let [table, column, other, referring] = row.try_into().ok()?;
        Some(Key {
            table: schema.relation(&table)?,
            column,
            referrer: schema.relation(&other).map(|other| (other, referring)),
        })
    };
    Ok(rows.into_iter().filter_map(key).collect())
}

/// Whether a statement reads a table, and compares a key of it with this value. Then FOR UPDATE can lock that row.
fn names_row(
    graph: &Graph,
    id: StatementId,
    (table, key): (RelationId, &str),
    value: &str,
) -> bool {
    let (analysis, sql) = (&graph.statements[id], graph.statements.statement(id).inlined());
    let is_comparison = |three: &[Token<'_>]| {
        three[0].name() == Some(key) && three[2].text.trim_matches('\'') == value
    };
    ["select", "with"].contains(&&*analysis.verb)
        && analysis.footprint.relations.contains(&table)
        && tokens(&sql).unwrap_or_default().windows(3).any(is_comparison)
}

/// The columns that these `calls` change, other than by putting back in a race what another call has replaced.
fn changed_columns<'a>(
    graph: &'a Graph,
    [serial, raced]: [&SearchLog; 2],
    calls: &[usize],
) -> BTreeSet<(RelationId, &'a String)> {
    let cells = |log, calls: &[usize], row: fn(&RowChange) -> &Option<Row>| {
        let of = |one: RowChange| {
            let cell = |at: usize| Some((one.table, at, row(&one).as_ref()?[at].clone()));
            Vec::from_iter(one.columns().into_iter().filter_map(cell))
        };
        BTreeSet::from_iter(changes_of(graph, log, calls).into_iter().flat_map(of))
    };
    let others = Vec::from_iter(raced.sent.keys().copied().filter(|call| !calls.contains(call)));
    let in_races = &cells(raced, calls, |one| &one.new) - &cells(raced, &others, |one| &one.old);
    let all = cells(serial, calls, |one| &one.new).into_iter().chain(in_races);
    all.map(|(table, at, _)| (table, &graph.tables.saved[&table].columns[at])).collect()
}

/// Whether a statement reads this column of one of the `tables`, by its name or by `*`.
fn reads_column(
    graph: &Graph,
    id: StatementId,
    tables: &BTreeSet<RelationId>,
    column: &str,
) -> bool {
    let all = tokens(&graph.statements.statement(id).sql).unwrap_or_default();
    let is_star =
        |two: &[Token<'_>]| ["select", ",", "."].contains(&two[0].word()) && two[1].word() == "*";
    ["select", "with"].contains(&&*graph.statements[id].verb)
        && graph.statements[id].footprint.relations.iter().any(|table| tables.contains(table))
        && (all.windows(2).any(is_star) || all.iter().any(|token| token.name() == Some(column)))
}

/// A change for each UPDATE that writes back a column which these `calls` read and never change, beside one that they do
/// change. A column that they do not read is one that they mean to set, though its value may happen to be the same.
fn narrower_updates(
    graph: &Graph,
    log: &SearchLog,
    form: &str,
    calls: &[usize],
    changed: &BTreeSet<(RelationId, &String)>,
) -> Vec<Change> {
    let sent = || calls.iter().flat_map(|call| &log.sent[call]);
    let change = |id: &StatementId| {
        let (sql, written) =
            (&graph.statements.statement(*id).sql, graph.observed.written_by.get(id)?);
        let tables = BTreeSet::from_iter(
            written.iter().flat_map(|table| graph.schema.with_dependents(*table)),
        );
        let (columns, others): (Vec<_>, Vec<_>) = columns_set(sql).into_iter().partition(|name| {
            tables.iter().any(|table| changed.contains(&(*table, name)))
                || !sent().any(|read| reads_column(graph, *read, &tables, name))
        });
        let whole = Change::of_operation(ChangeKind::WriteOnly, form);
        (!columns.is_empty() && !others.is_empty()).then(|| Change {
            statement: Some(shape(sql)),
            columns,
            ..whole
        })
    };
    sent().filter_map(change).unique().collect()
}
