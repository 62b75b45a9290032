//! Seeing whether the code picks among the rows of a table by their stored order, as `LIMIT 1` does.
//!
//! Each statement is run alone on the data that it has met, with a table stored in one order and then in the other.
//! If its reply, writes or locks differ, the table is *picked*. The search then tries the setup's rows in both orders,
//! and keeps each order of the writes to that table apart, since those decide where rows lie.

use std::collections::BTreeSet;

use itertools::{Itertools, izip};
use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::Result;
use reparent_apps::judge::serial::SequenceStart;
use reparent_apps::locked::Locked;
use rustc_hash::FxHashMap;

use super::oracle::Starts;
use super::plans::{is_single_scan, picks_in_query, runs_other_statements};
use super::{ALL_SEQUENCES, Replica};
use crate::connect::connection::{rows_of, text};
use crate::graph::Graph;
use crate::graph::Trial;
use crate::graph::state::{Config, StateId};
use crate::graph::statements::StatementId;
use crate::graph::step::Slot;
use crate::rewrite::effects::Effects;
use crate::rewrite::simulation::simulated;
use crate::rewrite::tokens::tokens;
use crate::sandbox::schema::RelationId;
use crate::wire::message::{Message, backend, error_in, field, frontend};

/// A statement that waits for another actor would never end by itself.
const BEGIN: &str = "BEGIN; SET LOCAL statement_timeout = '1s'";
const ADVISORY_KEYS: &str = "SELECT classid, objid FROM pg_catalog.pg_locks \
                             WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid()";
/// No id that a trial draws is in the data already.
const SEQUENCES: SequenceStart = SequenceStart::Advanced(1000);
/// The classes of the errors which say that a statement cannot be run alone, as a procedure that commits cannot.
const NOT_ALONE: [&str; 7] = ["0A", "25", "26", "2D", "34", "42", "57"];

/// How many steps the server takes before the first trials, unless the search ends sooner.
const FIRST_LOOK: u64 = 100;

/// The tables that a statement uses, among those that the actors write.
fn tables_of(graph: &mut Graph, id: StatementId) -> BTreeSet<RelationId> {
    let Graph { statements, observed, schema, .. } = graph;
    let mut footprint = statements[id].footprint.clone();
    let own = observed.written_by.get(&id).into_iter().flatten();
    own.for_each(|table| footprint.add(schema.footprint_of_write(*table)));
    let leaves = |all: &mut dyn Iterator<Item = &RelationId>| {
        let all = all.flat_map(|table| schema.with_dependents(*table));
        BTreeSet::from_iter(all.filter(|table| schema.relations[*table].kind == 'r'))
    };
    let written = leaves(&mut observed.written_by.values().flatten());
    match footprint.effects.contains(Effects::DYNAMIC) {
        true => written,
        false => &written & &leaves(&mut footprint.relations.iter()),
    }
}

fn has_word(sql: &str, word: &str) -> bool {
    tokens(sql).is_none_or(|all| all.iter().any(|token| token.word() == word))
}

/// Whether the order of a single scan can show: in the rows that it gives, or in the numbers that they draw.
fn scan_shows_order(graph: &Graph, id: StatementId) -> bool {
    let (statement, sql) = (&graph.statements[id], &graph.statements.statement(id).sql);
    let only_changes_rows = ["update", "delete"].contains(&&*statement.verb)
        && !has_word(sql, "returning")
        && statement.footprint.relations.iter().all(|id| graph.schema.relations[*id].kind != 'S');
    graph.observed.scans.contains_key(&id) && !only_changes_rows || has_word(sql, "ctid")
}

impl Replica {
    /// A pick restarts the search, so it is looked for each time that the steps taken have doubled.
    pub(crate) fn find_picks_if_due(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        let is_due = self.misses >= FIRST_LOOK.max(2 * self.tried.misses)
            && !self.database.timeout.deadline.is_over();
        if is_due { self.find_picks(graph) } else { Ok(()) }
    }

    /// Adds to the tables that are known to be picked, and leaves the server reset.
    pub(super) fn find_picks(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        self.verify_reset(graph)?;
        self.tried.misses = self.misses;
        self.run_trials(graph)?;
        if std::mem::take(&mut self.tried.has_loaded) {
            self.reset_to_usual(graph)?;
            // A trial can take a branch that no run does, and draw from a sequence that no reset puts back.
            self.first_sequences = self.sessions.controller.rows(ALL_SEQUENCES)?;
        }
        Ok(())
    }

    fn run_trials(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        let mut uses = FxHashMap::default();
        for (state, trials) in Vec::from_iter(graph.trials.values().cloned()) {
            let mut due = Vec::new();
            for trial in trials {
                let id = trial.statement;
                let tables = uses.entry(id).or_insert_with(|| tables_of(graph, id));
                let data = &graph.data[graph.states[state].data];
                let seen = data.iter().filter(|difference| tables.contains(&difference.table));
                let key = digest((&trial, &graph.config(state).bodies, seen.collect_vec()));
                let is_due = |table: &&RelationId| {
                    graph.tables.count(**table, data) > 1
                        && self.tried.trials.insert(digest((key, table)))
                };
                due.extend(tables.iter().filter(is_due).map(|table| (*table, trial.clone())));
            }
            for table in BTreeSet::from_iter(due.iter().map(|(table, _)| *table)) {
                let trials = due.iter().filter(|(other, _)| *other == table);
                let trials = trials.map(|(_, trial)| trial).collect_vec();
                self.compare_orders(graph, state, table, &trials)?;
            }
        }
        Ok(())
    }

    fn compare_orders(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        state: StateId,
        table: RelationId,
        trials: &[&Trial],
    ) -> Result<()> {
        self.database.timeout.check_deadline()?;
        let mut open = Vec::new();
        for trial in trials {
            let key = (graph.statements[trial.statement].shape, table);
            let is_open = !self.tried.picking.contains(&key) && self.may_pick(graph, trial)?;
            open.extend(is_open.then_some((key, *trial)));
        }
        let mut results = Vec::new();
        for reversed in [[].into(), [table].into()].into_iter().filter(|_| !open.is_empty()) {
            let config = Config { reversed, sequences: SEQUENCES, ..graph.config(state).clone() };
            self.restore(graph, &config, Some(state))?;
            self.tried.has_loaded = true;
            for (key, trial) in &open {
                let is_known = self.tried.picking.contains(key);
                let result = if is_known { None } else { self.result_of(graph, trial, table)? };
                self.tried.picking.extend(result.is_none().then_some(*key));
                results.push(result);
            }
        }
        let (usual, reversed) = results.split_at(open.len());
        for ((key, trial), usual, reversed) in izip!(open, usual, reversed) {
            let differs = usual.zip(*reversed).is_some_and(|(one, other)| one != other);
            self.tried.picking.extend(differs.then_some(key));
            graph.observed.picked.extend(self.tried.picking.contains(&key).then_some(table));
            graph.observed.has_picking_property |= differs && trial.is_property;
            if differs && !trial.is_property {
                let scan = graph.observed.scans.entry(trial.statement).or_default();
                scan.tables.insert(table);
                scan.picks = true;
            }
        }
        Ok(())
    }

    /// Most statements need no trial, since the planner shows that they do the same to each row of one scan.
    fn may_pick(&mut self, graph: &mut Locked<'_, Graph>, trial: &Trial) -> Result<bool> {
        let (id, shape) = (trial.statement, graph.statements[trial.statement].shape);
        if !trial.is_property && (runs_other_statements(graph, id) || scan_shows_order(graph, id)) {
            return Ok(true);
        }
        if !self.tried.plans.contains_key(&shape) {
            let sql = graph.statements.statement(id).inlined();
            let reply = match trial.is_property {
                true => self.query_here(graph, &format!("EXPLAIN (VERBOSE) {sql}"))?.0,
                false => self
                    .run_alone(graph, trial, &[simulated(&format!("EXPLAIN (COSTS OFF) {sql}"))])?
                    .remove(0),
            };
            let plan = Vec::from_iter(rows_of(&reply).iter().flatten().map(|row| text(&row[0])));
            let calls =
                !graph.statements[id].footprint.functions.is_empty() || has_word(&sql, "array");
            let may_pick = if trial.is_property {
                calls || picks_in_query(&plan)
            } else {
                !is_single_scan(&plan)
            };
            self.tried.plans.insert(shape, may_pick);
        }
        Ok(self.tried.plans[&shape])
    }

    /// A digest of a trial's reply, of the tables that it writes, and of its locks on keys and in the `table` that is
    /// reversed. `None` if it cannot be run alone.
    fn result_of(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        trial: &Trial,
        table: RelationId,
    ) -> Result<Option<Digest>> {
        let sql = graph.statements.statement(trial.statement).inlined();
        if trial.is_property {
            let rows = rows_of(&self.query_here(graph, &sql)?.0).ok();
            return Ok(Some(digest(rows.map(|rows| rows.into_iter().sorted().collect_vec()))));
        }
        let (analysis, name) = (&graph.statements[trial.statement], |id: RelationId| {
            &graph.schema.relations[id].qualified
        });
        let written = graph.observed.written_by[&trial.statement]
            .iter()
            .map(|id| format!("TABLE {}", name(*id)));
        let locked =
            format!("SELECT * FROM ONLY {} WHERE reparent_harness.age(xmax) <= 0", name(table));
        let reads = written
            .chain(analysis.has(Effects::WRITES_OR_LOCKS).then_some(locked))
            .chain(analysis.has(Effects::ADVISORY).then(|| ADVISORY_KEYS.into()));
        // The actors' role may be one that cannot read a table.
        let reads = reads.flat_map(|read| ["SAVEPOINT own".into(), read, "ROLLBACK TO own".into()]);
        let queries = Vec::from_iter([simulated(&sql)].into_iter().chain(reads));
        let mut replies = self.run_alone(graph, trial, &queries)?;
        // Which of two duplicates an error names is of no account.
        if let Some(code) = error_in(&replies[0]).map(|error| error.field(field::CODE)) {
            return Ok(
                (!NOT_ALONE.iter().any(|class| code.starts_with(class))).then(|| digest(code))
            );
        }
        replies[1..].iter_mut().for_each(|rows| rows.sort_by(|a, b| a.body.cmp(&b.body)));
        Ok(Some(digest(replies)))
    }

    /// The rows and the error of each query, after the settings of a trial.
    fn run_alone(
        &mut self,
        graph: &Graph,
        trial: &Trial,
        queries: &[String],
    ) -> Result<Vec<Vec<Message>>> {
        let (slot, statements) = (Slot::new(0, 0), &graph.statements);
        let startup = trial.startup.map_or(&[][..], |id| &statements.statement(id).startup);
        self.sessions.open(slot, startup, false, &self.database)?;
        let backend = self.sessions.backends.get_mut(&slot).expect("it has just been opened");
        backend.is_used = true;
        for id in trial.settings.iter().chain([&trial.statement]) {
            backend.add_effects(statements[*id].footprint.effects);
        }
        let settings =
            trial.settings.iter().map(|id| simulated(&statements.statement(*id).inlined()));
        let mut messages = vec![Message::query(BEGIN)];
        for sql in settings.chain(queries.iter().cloned()) {
            messages.extend(Message::extended_query("", &sql));
            messages.push(Message::new(frontend::SYNC, &[]));
        }
        messages.push(Message::query("ROLLBACK; DEALLOCATE ALL"));
        backend.connection.channel.send(&messages);
        let (mut starts, mut replies) = (Starts::default(), vec![Vec::new()]);
        while replies.len() <= trial.settings.len() + queries.len() + 2 {
            let message = backend.connection.next_past_gate(&mut |question| {
                let answer = question.map(|asked| self.oracle.answer(slot, &mut starts, asked));
                backend.gate.pass(&mut self.sessions.controller, answer)
            })?;
            match message.tag {
                backend::READY => replies.push(Vec::new()),
                backend::DATA_ROW | backend::ERROR => {
                    replies.last_mut().expect("there is one").push(message)
                }
                _ => {}
            }
        }
        Ok(replies.drain(1 + trial.settings.len()..).take(queries.len()).collect())
    }
}
