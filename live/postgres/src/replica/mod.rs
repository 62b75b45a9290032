//! One real server with a scenario's database, and the taking of one step on it.
//!
//! A replica knows only where it now is. All that it learns goes into the `graph`.

pub(crate) mod awaited;
mod backend;
mod contents;
mod locks;
mod notes;
mod oracle;
mod picks;
pub(crate) mod planner;
mod plans;
mod position;
mod probes;
mod reply;
mod sessions;
mod timeouts;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use reparent_apps::digest::Digest;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::locked::Locked;
use reparent_apps::progress::count_request;
use reparent_apps::timeout::Timeout;
use reparent_apps::variant::Variant;
use rustc_hash::{FxHashMap, FxHashSet};

use self::backend::Report;
use self::contents::Contents;
use self::oracle::{Oracle, Start};
use self::reply::{has_unnamed_cursor, repeatable};
use self::sessions::Sessions;
use self::timeouts::Interruption;
use crate::connect::connection::{Connection, Row, has_met_lock};
use crate::gates::gate::Gate;
use crate::gates::question::Question;
use crate::graph::Graph;
use crate::graph::counters::Counter;
use crate::graph::paths::{Edge, Run};
use crate::graph::state::{Config, ConfigId, StateId};
use crate::graph::statements::{Class, PlanLabel, StatementId};
use crate::graph::step::{
    Action, DataId, Leftovers, Move, Outcome, OutcomeId, Progress, SequencesId, Slot,
};
use crate::graph::tables::{Data, Sequences};
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Pause, PauseKind};
use crate::rewrite::simulation::simulated;
use crate::sandbox::database::Database;
use crate::sandbox::harness;
use crate::sandbox::harness::Bodies;
use crate::sandbox::schema::RelationId;
use crate::wire::message::{Message, error_in, row_count};
use crate::wire::request::Transaction;

pub(crate) struct Replica {
    sessions: Sessions,
    pub(crate) admin: Connection,
    /// The session that runs the properties. The controller keeps its gate.
    judge: (Connection, Gate),
    contents: Contents,
    oracle: Oracle,
    position: Option<Position>,
    /// As in the graph, when the position was reached.
    generation: u64,
    /// The data and the sequences as they now are.
    now: (DataId, SequencesId),
    /// Whether the run has had to be rolled back, to read a table that an actor had locked.
    is_abandoned: bool,
    /// Whether a read of this run has been left out, since it leaves no trace.
    has_skipped_read: bool,
    /// The statement that each session has last been sent.
    sent: BTreeMap<Slot, StatementId>,
    bodies: Bodies,
    /// As in the config of this run.
    indexed: BTreeSet<PlanLabel>,
    /// Whether a wait can time out in this run.
    times_out: bool,
    first_sequences: Vec<Row>,
    tried: Tried,
    /// How many steps it has taken because the graph could not tell their outcomes.
    pub(crate) misses: u64,
    /// It comes last, so that the sessions are gone before it is dropped.
    pub(crate) database: Database,
}

impl Replica {
    pub(crate) fn new(
        database: Database,
        [admin, mut controller, judge]: [Connection; 3],
        graph: &Graph,
    ) -> Result<Replica> {
        let gate = Gate::close(&mut controller, &judge)?;
        Ok(Replica {
            first_sequences: controller.rows(ALL_SEQUENCES)?,
            sessions: Sessions::new(controller),
            admin,
            judge: (judge, gate),
            contents: Contents::new(&graph.tables),
            oracle: Oracle::new(graph.timescale, Variant::default()),
            position: None,
            generation: graph.generation,
            now: (graph.data.intern(Data::new()), graph.sequences.intern(Sequences::new())),
            is_abandoned: false,
            has_skipped_read: false,
            sent: BTreeMap::new(),
            bodies: Bodies::new(),
            indexed: BTreeSet::new(),
            times_out: false,
            tried: Tried::default(),
            misses: 0,
            database,
        })
    }

    /// One on a copy of another's server, which may have been in the middle of any run.
    pub(crate) fn on_copy(database: Database, graph: &mut Locked<'_, Graph>) -> Result<Replica> {
        let open = || {
            Ok::<_, Failure>([
                database.as_admin()?,
                database.as_controller()?,
                database.as_controller()?,
            ])
        };
        let connections = graph.unlocked(open)?;
        let mut replica = Replica::new(database, connections, graph)?;
        replica.bodies =
            graph.changed_functions.iter().map(|position| (*position, String::new())).collect();
        replica.reset_to_usual(graph)?;
        replica.first_sequences = replica.sessions.controller.rows(ALL_SEQUENCES)?;
        Ok(replica)
    }

    pub(crate) fn set_timeout(&mut self, timeout: &Timeout) {
        let backends = self.sessions.backends.values_mut().map(|backend| &mut backend.connection);
        let own = [&mut self.sessions.controller, &mut self.admin, &mut self.judge.0];
        for connection in backends.chain(own) {
            connection.timeout.clone_from(timeout);
        }
        self.database.timeout.clone_from(timeout);
    }

    /// Goes back to the end of the setup, which is the state `first`.
    fn reset(&mut self, graph: &mut Locked<'_, Graph>, first: StateId) -> Result<()> {
        let config = graph.config(first).clone();
        self.restore(graph, &config, None)?;
        self.now = (graph.states[first].data, graph.states[first].sequences);
        self.explain_scans(graph)
    }

    /// Ends every transaction, and puts back what the setup has left, or else the data and the time of a `state`.
    fn restore(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        config: &Config,
        state: Option<StateId>,
    ) -> Result<()> {
        graph.unlocked(|| self.sessions.reset_all(config.isolation))?;
        self.indexed.clone_from(&config.indexed);
        if self.bodies != config.bodies {
            self.admin.run(&harness::set_bodies(&graph.schema, &self.bodies, &config.bodies))?;
            self.bodies.clone_from(&config.bodies);
        }
        let connections = (&mut self.sessions.controller, &mut self.admin);
        let data = state.map(|id| graph.states[id].data);
        self.contents.restore(connections, graph, config, data)?;
        self.oracle = Oracle::new(graph.timescale, config.variant);
        self.oracle.counters =
            state.map(|id| graph.states[id].counters.clone()).unwrap_or_default();
        (self.is_abandoned, self.has_skipped_read, self.times_out) =
            (false, false, config.times_out);
        Ok(())
    }

    fn reset_to_usual(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        self.lose_position();
        let usual = graph.configs[ConfigId::from(0)].clone();
        let first = graph.start(usual);
        self.reset(graph, first)
    }

    /// A reset restores only the sequences that we know of. This makes one, and fails if another has moved.
    pub(crate) fn verify_reset(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        self.reset_to_usual(graph)?;
        let is_same = self.sessions.controller.rows(ALL_SEQUENCES)? == self.first_sequences;
        is_same.then_some(()).ok_or_else(|| {
            Failure::undecided("an operation draws from a sequence that it does not name")
        })
    }

    /// `expected` is what has come of the step before, if it is being repeated.
    fn perform(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        (from, (mover, action)): (StateId, Move),
        expected: Option<OutcomeId>,
    ) -> Result<Outcome> {
        count_request();
        let before = self.sessions.blockers.clone();
        let mut progress = BTreeMap::new();
        // A step that is repeated is not looked at so closely again.
        let (locks, read) = match expected {
            None => (self.locks_before(graph, (mover, action))?, self.predicate_locks(graph)?),
            Some(_) => Default::default(),
        };
        let leftovers = self.start(graph, from, (mover, action), expected.is_none())?;
        if matches!(action, Action::Disconnect | Action::Elapse { .. }) {
            progress.insert(mover, (graph.done_at_once(), Effects::empty()));
        }
        let expects_wait = expected
            .is_some_and(|id| matches!(graph.outcomes[id].progress[0].1, Progress::Waiting(_)));
        let reports = match action {
            Action::Abort => self.interrupt(graph, mover, Interruption::Deadlock)?,
            Action::Elapse { micros, is_stall: true } => self.time_out(graph, micros)?,
            Action::Elapse { .. } => Vec::new(),
            _ => self.settle(graph, None, expects_wait || action == Action::Disconnect)?,
        };
        let (mut releasing, mut writers) =
            (BTreeSet::from_iter(progress.keys().copied()), Vec::new());
        let mut idle_timeouts = Vec::new();
        for (slot, report) in reports {
            let has_failed =
                matches!(&report, Report::Done(received) if error_in(received).is_some());
            let reported = self.take_report(graph, slot, report)?;
            let backend = self.sessions.get(slot);
            let is_over = !backend.is_busy() && backend.transaction == Transaction::None;
            let ends = is_over || matches!(backend.class, Class::Commit | Class::Procedure);
            writers.extend((ends && !backend.written.is_empty()).then_some(slot));
            if ends || has_failed || backend.class == Class::Rollback {
                releasing.insert(slot);
            }
            progress.insert(slot, (reported, backend.effects));
            if self.times_out
                && !backend.is_busy()
                && !backend.is_copying()
                && backend.transaction == Transaction::Block
            {
                idle_timeouts.extend(backend.read_idle_timeout()?.map(|micros| (slot, micros)));
            }
            if is_over || !backend.is_busy() && backend.class == Class::Commit {
                (backend.starts.transaction, backend.has_id) = (None, false);
            }
            if is_over {
                (backend.effects, backend.written) = Default::default();
            } else if !backend.is_busy() {
                self.end_observing(graph, slot);
            }
        }
        self.number_transactions(graph)?;
        self.add_waiters(mover, &before, releasing, &mut progress);
        let acts = progress.values().any(|(_, effects)| effects.contains(Effects::WRITES_OR_LOCKS));
        let first = progress.remove_entry(&mover).into_iter();
        let progress =
            first.chain(progress).map(|(slot, (progress, effects))| (slot, progress, effects));
        let may_have_committed = !writers.is_empty();
        writers.sort();
        idle_timeouts.sort();
        let mut outcome = Outcome {
            progress: progress.collect(),
            writers,
            leftovers,
            idle_timeouts,
            readings: std::mem::take(&mut self.oracle.readings),
            untimed: std::mem::take(&mut self.oracle.untimed),
            is_queued: self.sessions.is_queued(mover)?,
            ..Outcome::default()
        };
        outcome.readers = match expected {
            Some(id) => graph.outcomes[id].readers.clone(),
            None => BTreeSet::from_iter(
                self.predicate_locks(graph)?
                    .difference(&read)
                    .map(|(slot, table, _)| (*slot, *table)),
            ),
        };
        outcome.locked = match locks.filter(|_| !outcome.is_raced()) {
            Some(before) => self.locks_gained(graph, mover, &before)?,
            None => expected.and_then(|id| graph.outcomes[id].locked),
        };
        // A step that has drawn nothing in this very state will not do so now.
        let may_draw = acts
            && expected.is_none_or(|outcome| {
                graph.outcomes[outcome].sequences.is_some()
                    || !graph.is_settled(Edge { from, movement: (mover, action), outcome })
            });
        if !self.read_data(graph, &mut outcome, may_have_committed, may_draw)? {
            match expected.map(|id| &graph.outcomes[id]) {
                Some(expected) => {
                    (outcome.commit, outcome.sequences) = (expected.commit, expected.sequences)
                }
                None => {
                    self.abandon()?;
                    self.read_data(graph, &mut outcome, may_have_committed, acts)?;
                }
            }
        }
        if let Some(backend) = self.sessions.backends.get_mut(&mover) {
            // Others can tell a draw from a sequence, as they can a write.
            backend.has_id |= outcome.sequences.is_some() && backend.starts.transaction.is_some();
            outcome.has_only_read =
                backend.is_paused && !backend.has_id && outcome.readings.is_empty();
        }
        self.now.0 = outcome.commit.map_or(self.now.0, |(data, _)| data);
        self.now.1 = outcome.sequences.unwrap_or(self.now.1);
        Ok(outcome)
    }

    /// Gives what a disconnect has ended. A step that `is_new` is probed for its footprint.
    fn start(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        from: StateId,
        (slot, action): Move,
        is_new: bool,
    ) -> Result<Leftovers> {
        match action {
            Action::Send { statement, syncs, splits_rows, reads_clock } => {
                let footprint = graph.statements[statement].footprint.clone();
                self.note(graph, &footprint, &BTreeSet::new())?;
                self.sent.insert(slot, statement);
                graph.observed.written_by.entry(statement).or_default();
                let startup = graph.statements.statement(statement).startup.clone();
                let backend = graph
                    .unlocked(|| self.sessions.open(slot, &startup, splits_rows, &self.database))?;
                let analysis = &graph.statements[statement];
                backend.choose_plans(self.indexed.contains(&analysis.plan_label()))?;
                backend.data_at_start = Some(self.now.0);
                let can_run = backend.transaction != Transaction::Failed && !backend.is_copying();
                if analysis.executes {
                    (self.times_out && can_run).then(|| backend.read_timeouts()).transpose()?;
                    self.oracle.start(&mut backend.starts, statement, reads_clock);
                }
                backend.start =
                    probes::is_plain_write(analysis).then(|| graph.start_of(from, slot, statement));
                let is_unseen = backend
                    .start
                    .is_some_and(|start| !graph.observed.accessed.contains_key(&start));
                let probed = ((is_new || is_unseen) && can_run)
                    .then(|| probes::with_probes(analysis))
                    .flatten();
                backend.send(analysis, probed.as_ref().unwrap_or(&analysis.messages), syncs);
            }
            Action::Sync => self.sessions.get(slot).sync(),
            Action::Resume => graph.unlocked(|| self.sessions.resume(slot, None))?,
            Action::Abort => self.sessions.require_hard_deadlock()?,
            Action::Disconnect => return graph.unlocked(|| self.sessions.disconnect(slot)),
            Action::Elapse { micros, .. } => drop(self.oracle.advance(Counter::Clock, micros)),
        }
        Ok(Leftovers::default())
    }

    fn take_report(&mut self, graph: &mut Graph, slot: Slot, report: Report) -> Result<Progress> {
        let mut received = match report {
            Report::Done(received) => received,
            Report::Asks(_) => unreachable!("each question has been answered"),
            Report::Paused(pause, oid) => {
                if pause.kind != PauseKind::Row {
                    self.note_write(graph, slot, &oid)?;
                }
                let backend = self.sessions.get(slot);
                if pause.kind == PauseKind::Commit && backend.class == Class::Procedure {
                    backend.starts.transaction = Some(Start::Unknown);
                }
                // A row that another has changed is checked a second time.
                let count =
                    backend.row_pauses.iter().filter(|place| **place == pause.place).count();
                if count == 2 && !pause.is_at_reading && backend.data_at_start == Some(self.now.0) {
                    self.note_several_rows(graph, slot);
                }
                let table = graph.schema.relation(&oid);
                let next = self.sessions.get(slot).next(table);
                return Ok(Progress::Paused(Pause { next, table, ..pause }));
            }
        };
        self.note_footprint(graph, slot, &mut received);
        if row_count(&received) > 1 {
            self.note_several_rows(graph, slot);
        }
        // A session numbers its unnamed cursors for as long as it lives, and no reset starts that again.
        if self.sessions.are_reused && received.iter().any(has_unnamed_cursor) {
            self.sessions.are_reused = false;
            return Err(Failure::Unprepared);
        }
        let backend = self.sessions.get(slot);
        let is_synced = matches!(backend.transaction, Transaction::None | Transaction::Block)
            && !backend.is_copying();
        let may_change_level =
            backend.lifetime_effects.intersects(Effects::ISOLATION | Effects::CHANGES_SESSION)
                && (backend.transaction == Transaction::None
                    || matches!(backend.class, Class::Begin | Class::Setting));
        if is_synced && may_change_level {
            backend.read_isolation()?;
        }
        let (transaction, isolation) = (backend.transaction, backend.isolation);
        let interruption = backend.interruption.take();
        let reply = received.into_iter().map(|message| repeatable(message, interruption));
        Ok(Progress::Done { reply: graph.replies.intern(reply.collect()), transaction, isolation })
    }

    /// Reads the tables and the sequences into `outcome`, as far as asked. Returns whether it could.
    fn read_data(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        outcome: &mut Outcome,
        tables: bool,
        sequences: bool,
    ) -> Result<bool> {
        let controller = &mut self.sessions.controller;
        if sequences {
            let Some(read) = self.contents.read_sequences(controller, graph)? else {
                return Ok(false);
            };
            outcome.sequences = Some(graph.sequences.intern(read)).filter(|id| *id != self.now.1);
        }
        if tables {
            let Some((data, written)) = self.contents.read(controller, graph)? else {
                return Ok(false);
            };
            let data = graph.data.intern(data);
            outcome.commit = (written.is_some() || data != self.now.0)
                .then_some((data, written.unwrap_or_default()));
        }
        Ok(true)
    }

    fn abandon(&mut self) -> Result<()> {
        self.is_abandoned = true;
        self.sessions.reset_all(self.sessions.isolation)
    }

    fn query_here(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        sql: &str,
    ) -> Result<(Vec<Message>, bool)> {
        let ((judge, gate), mut has_asked, mut has_asked_for_id) = (&mut self.judge, false, false);
        let pass = &mut |question: Option<Question>| {
            has_asked |= question.is_some();
            has_asked_for_id |=
                matches!(question, Some(Question::SimulatedId(_) | Question::RealId(_)));
            let answer = question.map(|question| self.oracle.answer_property(question));
            gate.pass(&mut self.sessions.controller, answer)
        };
        let reply = graph.unlocked(|| judge.ask_read_only(&simulated(sql), pass))?;
        // Only ids are numbered for the sake of a property.
        graph.observed.asked.transaction_id |= has_asked_for_id;
        if has_met_lock(&reply) && !self.is_abandoned {
            self.abandon()?;
            return self.query_here(graph, sql);
        }
        Ok((reply, has_asked))
    }
}

const ALL_SEQUENCES: &str = "SELECT pg_sequence_last_value(seqrelid) FROM pg_sequence JOIN pg_class ON oid = seqrelid \
                             WHERE relpersistence <> 't' AND relnamespace <> 'reparent_harness'::regnamespace ORDER BY oid";

/// What the trials so far have covered.
#[derive(Default)]
struct Tried {
    /// Each is of a trial, the table to reverse and the contents of the tables that it uses.
    trials: FxHashSet<Digest>,
    /// The shapes of statement that need no more trials on a table, since they pick from it or cannot be run alone.
    picking: FxHashSet<(Digest, RelationId)>,
    /// For each shape, whether its plan could pick.
    plans: FxHashMap<Digest, bool>,
    /// Whether the tables have a trial's data.
    has_loaded: bool,
    /// The replica's count of misses at the last look.
    misses: u64,
}

struct Position {
    state: StateId,
    run: Run,
    /// The states that known steps lead to from here, so that they need no reset.
    nearby: FxHashMap<StateId, Edge>,
}
