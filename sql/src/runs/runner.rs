//! Taking steps on the real server, and saying what has come of each.

mod notes;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reparent_checker::intern::Interner;

use super::backend::Report;
use super::counters::Counter;
use super::footprint;
use super::oracle::{Oracle, Start};
use super::reply::{has_unnamed_cursor, repeatable};
use super::sessions::Sessions;
use super::state::Config;
use super::statements::{Class, StatementId, Statements};
use super::step::{
    Action, DataId, Isolation, Leftovers, Move, Outcome, Progress, ReplyId, SequencesId, Slot,
};
use super::tables::{Data, Sequences, Tables};
use super::timeouts::Interruption;
use crate::client::request::Transaction;
use crate::failure::{Failure, Patience, Result};
use crate::harness::{self, Bodies};
use crate::schema::{Reach, RelationId, Schema};
use crate::server::connection::{Connection, Row, has_met_lock};
use crate::server::database::Database;
use crate::simulation::gate::Gate;
use crate::text::effects::Effects;
use crate::text::pause::PauseKind;
use crate::text::simulation::simulated;
use crate::wire::message::{Message, error_in};

pub(crate) struct Runner {
    sessions: Sessions,
    pub(crate) admin: Connection,
    /// The session that runs the properties. The controller keeps its gate.
    judge: (Connection, Gate),
    pub(crate) schema: Schema,
    pub(crate) statements: Statements,
    pub(crate) tables: Tables,
    pub(crate) oracle: Oracle,
    pub(crate) replies: Interner<ReplyId, Arc<[Message]>>,
    pub(crate) data: Interner<DataId, Data>,
    sequences: Interner<SequencesId, Sequences>,
    /// The data and the sequences as they now are.
    now: (DataId, SequencesId),
    /// Whether the run has had to be rolled back, to read a table that an actor had locked.
    pub(super) is_abandoned: bool,
    /// The statement that each session has last been sent.
    sent: BTreeMap<Slot, StatementId>,
    bodies: Bodies,
    /// Whether a wait can time out in this run.
    times_out: bool,
    /// For each statement that has been seen to lock several rows, the tables that they may be of.
    pub(crate) locked_in_stored_order: BTreeMap<StatementId, BTreeSet<RelationId>>,
    /// All that the statements so far have reached, and the tables that each has written.
    pub(crate) reached: Reach,
    pub(crate) written_by: BTreeMap<StatementId, BTreeSet<RelationId>>,
    first_sequences: Vec<Row>,
    /// It comes last, so that the sessions are gone before it is dropped.
    pub(crate) database: Database,
}

impl Runner {
    pub(crate) fn new(
        database: Database,
        admin: Connection,
        schema: Schema,
        (tables, oracle): (Tables, Oracle),
    ) -> Result<Runner> {
        let (mut controller, judge) = (database.as_controller()?, database.as_controller()?);
        let gate = Gate::close(&mut controller, &judge)?;
        let (data, sequences) = (Interner::default(), Interner::default());
        Ok(Runner {
            first_sequences: controller.rows(ALL_SEQUENCES)?,
            sessions: Sessions {
                controller,
                backends: BTreeMap::new(),
                isolation: Isolation::default(),
                blockers: BTreeMap::new(),
                are_reused: true,
            },
            admin,
            judge: (judge, gate),
            schema,
            statements: Statements::default(),
            tables,
            oracle,
            replies: Interner::default(),
            now: (data.intern(Data::new()), sequences.intern(Sequences::new())),
            data,
            sequences,
            is_abandoned: false,
            sent: BTreeMap::new(),
            bodies: Bodies::new(),
            times_out: false,
            locked_in_stored_order: BTreeMap::new(),
            reached: Reach::default(),
            written_by: BTreeMap::new(),
            database,
        })
    }

    pub(crate) fn set_patience(&mut self, patience: &Patience) {
        let backends = self.sessions.backends.values_mut().map(|backend| &mut backend.connection);
        let own = [&mut self.sessions.controller, &mut self.admin, &mut self.judge.0];
        for connection in backends.chain(own) {
            connection.patience.clone_from(patience);
        }
        self.database.patience.clone_from(patience);
    }

    /// The data and the sequences that the setup has left.
    pub(super) fn first(&self, config: &Config) -> (DataId, SequencesId) {
        (self.data.intern(self.tables.first(config)), self.sequences.intern(Sequences::new()))
    }

    /// Goes back to the end of the setup.
    pub(super) fn reset(&mut self, config: &Config) -> Result<()> {
        self.sessions.reset_all(config.isolation)?;
        if self.bodies != config.bodies {
            self.admin.run(&harness::set_bodies(&self.schema, &self.bodies, &config.bodies))?;
            self.bodies.clone_from(&config.bodies);
        }
        let connections = (&mut self.sessions.controller, &mut self.admin);
        self.tables.restore(connections, &self.schema, config)?;
        self.oracle.begin_run(config.variant);
        (self.now, self.is_abandoned, self.times_out) =
            (self.first(config), false, config.times_out);
        Ok(())
    }

    /// A reset restores only the sequences that we know of. This fails if another has moved.
    pub(super) fn verify_reset(&mut self) -> Result<()> {
        let is_same = self.sessions.controller.rows(ALL_SEQUENCES)? == self.first_sequences;
        is_same.then_some(()).ok_or_else(|| {
            Failure::undecided("an operation draws from a sequence that it does not name")
        })
    }

    /// `expected` is what has come of the step before, if it is being repeated.
    pub(super) fn perform(
        &mut self,
        (mover, action): Move,
        expected: Option<&Outcome>,
    ) -> Result<Outcome> {
        let before = self.sessions.blockers.clone();
        let mut progress = BTreeMap::new();
        let leftovers = self.start((mover, action), expected.is_none())?;
        if matches!(action, Action::Disconnect | Action::Elapse { .. }) {
            progress.insert(mover, (self.done_at_once(), Effects::empty()));
        }
        let expects_wait =
            expected.is_some_and(|it| matches!(it.progress[0].1, Progress::Waiting(_)));
        let reports = match action {
            Action::Abort => self.interrupt(mover, Interruption::Deadlock)?,
            Action::Elapse { micros, is_stall: true } => self.time_out(micros)?,
            Action::Elapse { .. } => Vec::new(),
            _ => self.settle(None, expects_wait || action == Action::Disconnect)?,
        };
        let (mut releasing, mut writers) =
            (BTreeSet::from_iter(progress.keys().copied()), Vec::new());
        for (slot, report) in reports {
            let has_failed = matches!(&report, Report::Done(said) if error_in(said).is_some());
            let reported = self.take_report(slot, report)?;
            let backend = self.sessions.get(slot);
            let is_over = !backend.is_busy() && backend.transaction == Transaction::None;
            let ends = is_over || matches!(backend.class, Class::Commit | Class::Procedure);
            writers.extend((ends && !backend.written.is_empty()).then_some(slot));
            if ends || has_failed || backend.class == Class::Rollback {
                releasing.insert(slot);
            }
            progress.insert(slot, (reported, backend.effects));
            if is_over || !backend.is_busy() && backend.class == Class::Commit {
                (backend.starts.transaction, backend.has_id) = (None, false);
            }
            if is_over {
                (backend.effects, backend.written) = Default::default();
            } else if !backend.is_busy() {
                self.end_observing(slot);
            }
        }
        self.number_transactions()?;
        self.add_waiters(mover, &before, releasing, &mut progress);
        let acts = progress.values().any(|(_, effects)| effects.contains(Effects::ACTS));
        let first = progress.remove_entry(&mover).into_iter();
        let progress =
            first.chain(progress).map(|(slot, (progress, effects))| (slot, progress, effects));
        let may_have_committed = !writers.is_empty();
        writers.sort();
        let mut outcome = Outcome {
            progress: progress.collect(),
            writers,
            leftovers,
            readings: std::mem::take(&mut self.oracle.readings),
            untimed: std::mem::take(&mut self.oracle.untimed),
            is_queued: self.sessions.is_queued(mover)?,
            ..Outcome::default()
        };
        if !self.read_data(&mut outcome, may_have_committed, acts)? {
            match expected {
                Some(expected) => {
                    (outcome.commit, outcome.sequences) = (expected.commit, expected.sequences)
                }
                None => {
                    self.abandon()?;
                    self.read_data(&mut outcome, may_have_committed, acts)?;
                }
            }
        }
        if let Some(backend) = self.sessions.backends.get_mut(&mover) {
            // A draw from a sequence takes an id now and then.
            backend.has_id |= outcome.sequences.is_some() && backend.starts.transaction.is_some();
            outcome.has_only_read =
                backend.is_paused && !backend.has_id && outcome.readings.is_empty();
        }
        self.now.0 = outcome.commit.map_or(self.now.0, |(data, _)| data);
        self.now.1 = outcome.sequences.unwrap_or(self.now.1);
        Ok(outcome)
    }

    /// The progress of a move that sends nothing to the server.
    pub(super) fn done_at_once(&self) -> Progress {
        let (reply, isolation) = (self.replies.intern(Arc::default()), Isolation::default());
        Progress::Done { reply, transaction: Transaction::None, isolation }
    }

    /// Gives what a disconnect has ended. A step that `is_new` is probed for its footprint.
    fn start(&mut self, (slot, action): Move, is_new: bool) -> Result<Leftovers> {
        match action {
            Action::Send { statement, syncs, splits_rows, reads_clock } => {
                let reach = self.statements[statement].reach.clone();
                self.note(&reach, &BTreeSet::new())?;
                let analysis = &self.statements[statement];
                self.sent.insert(slot, statement);
                self.written_by.entry(statement).or_default();
                let startup = &self.statements.statement(statement).startup;
                let backend = self.sessions.open(slot, startup, splits_rows, &self.database)?;
                backend.data_at_start = Some(self.now.0);
                let can_run = backend.transaction != Transaction::Failed && !backend.is_copying();
                if analysis.executes {
                    (self.times_out && can_run).then(|| backend.read_timeouts()).transpose()?;
                    self.oracle.start(&mut backend.starts, statement, reads_clock);
                }
                let probed =
                    (is_new && can_run).then(|| footprint::with_probes(analysis)).flatten();
                backend.send(analysis, probed.as_ref().unwrap_or(&analysis.messages), syncs);
            }
            Action::Sync => self.sessions.get(slot).sync(),
            Action::Resume => self.sessions.resume(slot, None)?,
            Action::Abort => self.sessions.require_hard_deadlock()?,
            Action::Disconnect => return self.sessions.disconnect(slot),
            Action::Elapse { micros, .. } => drop(self.oracle.advance(Counter::Clock, micros)),
        }
        Ok(Leftovers::default())
    }

    fn take_report(&mut self, slot: Slot, report: Report) -> Result<Progress> {
        let mut said = match report {
            Report::Done(said) => said,
            Report::Asks(_) => unreachable!("each question has been answered"),
            Report::Paused(pause, oid) => {
                self.note_write(slot, &oid)?;
                let backend = self.sessions.get(slot);
                if pause.kind == PauseKind::Commit && backend.class == Class::Procedure {
                    backend.starts.transaction = Some(Start::Unknown);
                }
                // A row that another has changed is checked a second time.
                let count =
                    backend.row_pauses.iter().filter(|place| **place == pause.place).count();
                if count == 2 && backend.data_at_start == Some(self.now.0) {
                    self.note_several_rows(self.sent[&slot]);
                }
                return Ok(Progress::Paused(pause));
            }
        };
        self.note_footprint(slot, &mut said);
        // A session numbers its unnamed cursors for as long as it lives, and no reset starts that again.
        if self.sessions.are_reused && said.iter().any(has_unnamed_cursor) {
            self.sessions.are_reused = false;
            return Err(Failure::Unprepared);
        }
        let backend = self.sessions.get(slot);
        let is_synced = matches!(backend.transaction, Transaction::None | Transaction::Block)
            && !backend.is_copying();
        let may_change_level =
            backend.lifetime_effects.intersects(Effects::ISOLATION | Effects::LASTS)
                && (backend.transaction == Transaction::None
                    || matches!(backend.class, Class::Begin | Class::Setting));
        if is_synced && may_change_level {
            backend.read_isolation()?;
        }
        let (transaction, isolation) = (backend.transaction, backend.isolation);
        let interruption = backend.interruption.take();
        let reply = said.into_iter().map(|message| repeatable(message, interruption));
        Ok(Progress::Done { reply: self.replies.intern(reply.collect()), transaction, isolation })
    }

    /// Reads the tables and the sequences into `outcome`, as far as asked. Returns whether it could.
    fn read_data(&mut self, outcome: &mut Outcome, tables: bool, sequences: bool) -> Result<bool> {
        let controller = &mut self.sessions.controller;
        if sequences {
            let Some(read) = self.tables.read_sequences(controller, &self.schema)? else {
                return Ok(false);
            };
            outcome.sequences = Some(self.sequences.intern(read)).filter(|id| *id != self.now.1);
        }
        if tables {
            let Some((data, written)) = self.tables.read(controller, &self.schema)? else {
                return Ok(false);
            };
            let data = self.data.intern(data);
            outcome.commit = (written.is_some() || data != self.now.0)
                .then_some((data, written.unwrap_or_default()));
        }
        Ok(true)
    }

    fn abandon(&mut self) -> Result<()> {
        self.is_abandoned = true;
        self.sessions.reset_all(self.sessions.isolation)
    }

    /// The reply to a property's query on the committed data, and whether it has asked for a simulated value.
    pub(super) fn query(&mut self, sql: &str) -> Result<(Vec<Message>, bool)> {
        let ((judge, gate), mut has_asked) = (&mut self.judge, false);
        let reply = judge.ask_read_only(&simulated(sql), &mut |question| {
            has_asked |= question.is_some();
            let answer = question.map(|question| self.oracle.answer_property(question));
            gate.pass(&mut self.sessions.controller, answer)
        })?;
        if has_met_lock(&reply) && !self.is_abandoned {
            self.abandon()?;
            return self.query(sql);
        }
        Ok((reply, has_asked))
    }
}

const ALL_SEQUENCES: &str = "SELECT pg_sequence_last_value(seqrelid) FROM pg_sequence JOIN pg_class ON oid = seqrelid \
                             WHERE relpersistence <> 't' AND relnamespace <> 'reparent_harness'::regnamespace ORDER BY oid";
