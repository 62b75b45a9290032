//! Taking steps on the real server, and saying what has come of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reparent_checker::intern::Interner;

use super::backend::{Backend, Report};
use super::renaming::Renaming;
use super::sessions::Sessions;
use super::state::Config;
use super::statements::{Class, StatementId, Statements};
use super::step::{
    Action, DataId, Isolation, Leftovers, Move, Outcome, Progress, ReplyId, SequencesId, Slot,
};
use super::tables::{Data, Sequences, Tables};
use crate::client::request::Transaction;
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Patience, Result};
use crate::harness::{self, Bodies};
use crate::schema::{Reach, RelationId, Schema};
use crate::server::connection::{Connection, Row, has_met_lock};
use crate::server::database::Database;
use crate::text::effects::Effects;
use crate::wire::message::{Message, backend, error_in, field, sqlstate};

pub(crate) struct Runner {
    sessions: Sessions,
    pub(crate) admin: Connection,
    pub(crate) schema: Schema,
    pub(crate) statements: Statements,
    pub(crate) tables: Tables,
    pub(crate) renaming: Renaming,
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
    /// All that the statements so far have reached, and the tables that each has written.
    pub(crate) reached: Reach,
    pub(crate) written_by: BTreeMap<StatementId, BTreeSet<RelationId>>,
    first_sequences: Vec<Row>,
    /// It comes last, so that the sessions are gone before it is dropped.
    pub(crate) database: Database,
}

impl Runner {
    pub(crate) fn new(database: Database, admin: Connection, schema: Schema) -> Result<Runner> {
        let mut controller = database.as_controller()?;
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
            schema,
            statements: Statements::default(),
            tables: Tables::default(),
            renaming: Renaming::default(),
            replies: Interner::default(),
            now: (data.intern(Data::new()), sequences.intern(Sequences::new())),
            data,
            sequences,
            is_abandoned: false,
            sent: BTreeMap::new(),
            bodies: Bodies::new(),
            reached: Reach::default(),
            written_by: BTreeMap::new(),
            database,
        })
    }

    pub(crate) fn set_patience(&mut self, patience: &Patience) {
        let backends = self.sessions.backends.values_mut().map(|backend| &mut backend.connection);
        for connection in backends.chain([&mut self.sessions.controller, &mut self.admin]) {
            connection.patience.clone_from(patience);
        }
        self.database.patience.clone_from(patience);
    }

    /// The data and the sequences that the setup has left.
    pub(super) fn first(&self) -> (DataId, SequencesId) {
        (self.data.intern(Data::new()), self.sequences.intern(Sequences::new()))
    }

    /// Goes back to the end of the setup.
    pub(super) fn reset(
        &mut self,
        Config { isolation, bodies, sequences, .. }: &Config,
    ) -> Result<()> {
        self.sessions.reset_all(*isolation)?;
        if self.bodies != *bodies {
            self.admin.run(&harness::set_bodies(&self.schema, &self.bodies, bodies))?;
            self.bodies.clone_from(bodies);
        }
        let connections = (&mut self.sessions.controller, &mut self.admin);
        self.tables.restore(connections, &self.schema, *sequences, &mut self.renaming)?;
        (self.now, self.is_abandoned) = (self.first(), false);
        Ok(())
    }

    /// Fails if a reset has left a sequence drawn from, as it would one that no name has led us to.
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
        let leftovers = self.start((mover, action))?;
        if action == Action::Disconnect {
            let (reply, isolation) = (self.replies.intern(Arc::default()), self.sessions.isolation);
            let done = Progress::Done { reply, transaction: Transaction::None, isolation };
            progress.insert(mover, (done, Effects::empty()));
        }
        let expects_wait =
            expected.is_some_and(|it| matches!(it.progress[0].1, Progress::Waiting(_)));
        let victim = (action == Action::Abort).then_some(mover);
        let (mut releasing, mut writers) =
            (BTreeSet::from_iter(progress.keys().copied()), Vec::new());
        for (slot, report) in
            self.sessions.settle(victim, expects_wait || action == Action::Disconnect)?
        {
            let has_failed = matches!(&report, Report::Done(said) if error_in(said).is_some());
            let reported = self.take_report(slot, report, victim == Some(slot))?;
            let backend = self.backend(slot);
            let is_over = !backend.is_busy() && backend.transaction == Transaction::None;
            let ends = is_over || matches!(backend.class, Class::Commit | Class::Procedure);
            writers.extend((ends && !backend.written.is_empty()).then_some(slot));
            if ends || has_failed || backend.class == Class::Rollback {
                releasing.insert(slot);
            }
            progress.insert(slot, (reported, backend.effects));
            if is_over {
                (backend.effects, backend.written) = Default::default();
            } else if !backend.is_busy() {
                self.end_observing(slot);
            }
        }
        self.add_waiters(mover, &before, releasing, &mut progress);
        let acts = progress.values().any(|(_, effects)| effects.contains(Effects::ACTS));
        let first = progress.remove_entry(&mover).into_iter();
        let progress =
            first.chain(progress).map(|(slot, (progress, effects))| (slot, progress, effects));
        let may_have_committed = !writers.is_empty();
        writers.sort();
        let mut outcome =
            Outcome { progress: progress.collect(), writers, leftovers, ..Outcome::default() };
        let step = digest((mover, self.sent.get(&mover), "data"));
        if !self.read_data(&mut outcome, (may_have_committed, acts), step)? {
            match expected {
                Some(expected) => {
                    (outcome.commit, outcome.sequences) = (expected.commit, expected.sequences)
                }
                None => {
                    self.abandon()?;
                    self.read_data(&mut outcome, (may_have_committed, acts), step)?;
                }
            }
        }
        self.now.0 = outcome.commit.map_or(self.now.0, |(data, _)| data);
        self.now.1 = outcome.sequences.unwrap_or(self.now.1);
        Ok(outcome)
    }

    fn backend(&mut self, slot: Slot) -> &mut Backend {
        self.sessions
            .backends
            .get_mut(&slot)
            .expect("a session that has been sent a statement is open")
    }

    /// Gives what a disconnect has ended.
    fn start(&mut self, (slot, action): Move) -> Result<Leftovers> {
        match action {
            Action::Send { statement, syncs, splits_rows } => {
                let reach = self.statements[statement].reach.clone();
                self.note(&reach, &BTreeSet::new())?;
                let analysis = &self.statements[statement];
                self.sent.insert(slot, statement);
                let is_new = !self.written_by.contains_key(&statement);
                self.written_by.entry(statement).or_default();
                let renamed = (is_new || self.renaming.is_needed())
                    .then(|| self.renaming.request(&analysis.messages));
                let messages = renamed.as_ref().unwrap_or(&analysis.messages);
                let startup = &self.statements.statement(statement).startup;
                self.sessions.open(slot, startup, &self.database)?;
                self.sessions.set_splits_rows(slot, splits_rows)?;
                let backend =
                    self.sessions.backends.get_mut(&slot).expect("it has just been opened");
                backend.send(analysis, messages, syncs);
            }
            Action::Sync => self.backend(slot).sync(),
            Action::Resume => self.sessions.resume(slot)?,
            Action::Abort => self.sessions.cancel_victim(slot)?,
            Action::Disconnect => return self.sessions.disconnect(slot),
        }
        Ok(Leftovers::default())
    }

    /// A statement notices other transactions only while it runs. So the later steps of its transaction
    /// need no order among theirs, unless it has left something that may run later, such as a trigger.
    fn end_observing(&mut self, slot: Slot) {
        let backend = self.sessions.backends.get_mut(&slot).expect("it has just reported");
        let observes = |table: &RelationId| {
            self.schema.reach_of_write(*table).effects.intersects(Effects::NOTICES_OTHERS)
        };
        if !backend.effects.contains(Effects::LASTS) && !backend.written.iter().any(observes) {
            backend.effects -= Effects::NOTICES_OTHERS;
        }
    }

    /// Notes what a statement is about to do, and refuses what would go unseen.
    fn note(&mut self, reach: &Reach, written: &BTreeSet<RelationId>) -> Result<()> {
        let foreign =
            reach.relations.iter().map(|id| &self.schema.relations[*id]).find(|it| it.kind == 'f');
        if let Some(foreign) = foreign {
            return Err(Failure::unsupported(format!("the foreign table {}", foreign.name)));
        } else if reach.effects.contains(Effects::LISTENS) {
            return Err(Failure::unsupported("LISTEN"));
        } else if reach.effects.contains(Effects::LARGE_OBJECTS) {
            return Err(Failure::unsupported("large objects"));
        } else if reach.effects.contains(Effects::RANDOM) {
            return Err(Failure::undecided(
                "an operation has the server draw a random number, so no run can be repeated",
            ));
        }
        self.reached.add(reach);
        let makes = reach.effects & Effects::VOLATILE_VALUES;
        let is_new_kind = !self.renaming.makes.contains(makes);
        self.renaming.makes |= makes;
        let mut used =
            if is_new_kind { self.reached.relations.clone() } else { reach.relations.clone() };
        if self.reached.effects.contains(Effects::DYNAMIC) && self.renaming.is_needed() {
            used.extend(0..self.schema.relations.len());
        }
        self.tables.prepare_for(&self.schema, &used, written, self.renaming.is_needed())?;
        if is_new_kind { Err(Failure::Unprepared) } else { Ok(()) }
    }

    fn take_report(&mut self, slot: Slot, report: Report, is_victim: bool) -> Result<Progress> {
        let said = match report {
            Report::Done(said) => said,
            Report::Paused(pause, oid) => {
                if let Some(table) = self.schema.relation(&oid) {
                    let (reach, written) = (
                        self.schema.reach_of_write(table).clone(),
                        self.schema.with_dependents(table),
                    );
                    self.note(&reach, &written)?;
                    self.written_by.entry(self.sent[&slot]).or_default().insert(table);
                    self.backend(slot).add_effects(reach.effects);
                    self.backend(slot).written.insert(table);
                }
                return Ok(Progress::Paused(pause));
            }
        };
        // A session numbers its unnamed cursors for as long as it lives, and no reset starts that again.
        if self.sessions.are_reused && said.iter().any(has_unnamed_cursor) {
            self.sessions.are_reused = false;
            return Err(Failure::Unprepared);
        }
        let backend = self.backend(slot);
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
        let mut reply =
            Vec::from_iter(said.into_iter().map(|message| repeatable(message, is_victim)));
        if self.renaming.is_needed() {
            reply = self.renaming.reply(digest((slot, self.sent[&slot])), reply);
        }
        Ok(Progress::Done { reply: self.replies.intern(reply.into()), transaction, isolation })
    }

    /// Adds the sessions that wait and may have moved: the mover, those that wait for others than
    /// before, and those whose blocker may have given up a lock.
    fn add_waiters(
        &self,
        mover: Slot,
        before: &super::sessions::Blockers,
        mut releasing: BTreeSet<Slot>,
        progress: &mut BTreeMap<Slot, (Progress, Effects)>,
    ) {
        let backends = &self.sessions.backends;
        let releases_early = |slot: &&Slot| {
            backends
                .get(*slot)
                .is_some_and(|it| it.effects.intersects(Effects::LOCKS_SESSION | Effects::CATCHES))
        };
        releasing.extend(progress.keys().chain([&mover]).filter(releases_early));
        for (slot, blockers) in &self.sessions.blockers {
            let is_unmoved = before.get(slot) == Some(blockers)
                && !blockers.iter().any(|it| releasing.contains(it));
            if *slot == mover || !is_unmoved {
                progress
                    .insert(*slot, (Progress::Waiting(blockers.clone()), backends[slot].effects));
            }
        }
    }

    /// Reads the tables and the sequences into `outcome`, as far as asked. Returns whether it could.
    fn read_data(
        &mut self,
        outcome: &mut Outcome,
        (tables, sequences): (bool, bool),
        step: Digest,
    ) -> Result<bool> {
        let controller = &mut self.sessions.controller;
        if sequences {
            let Some(read) = self.tables.read_sequences(controller, &self.schema)? else {
                return Ok(false);
            };
            outcome.sequences = Some(self.sequences.intern(read)).filter(|id| *id != self.now.1);
        }
        if tables {
            let Some((data, written)) =
                self.tables.read(controller, &self.schema, (&mut self.renaming, step))?
            else {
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

    /// The reply to a property's query on the committed data, with representatives in its rows.
    pub(super) fn query(&mut self, sql: &str) -> Result<Vec<Message>> {
        let mut reply = self.sessions.controller.ask_read_only(sql)?;
        if has_met_lock(&reply) && !self.is_abandoned {
            self.abandon()?;
            return self.query(sql);
        }
        for row in reply.iter_mut().filter(|message| message.tag == backend::DATA_ROW) {
            row.body =
                crate::wire::message::encode_values(&self.renaming.row(&row.reader().values()));
        }
        Ok(reply)
    }
}

const ALL_SEQUENCES: &str = "SELECT pg_sequence_last_value(seqrelid) FROM pg_sequence JOIN pg_class ON oid = seqrelid \
                             WHERE relpersistence <> 't' ORDER BY oid";

fn has_unnamed_cursor(message: &Message) -> bool {
    const NAME: &[u8] = b"<unnamed portal ";
    message.tag == backend::DATA_ROW && message.body.windows(NAME.len()).any(|part| part == NAME)
}

/// `message` without what differs between equal runs: process ids, tuple ids and temporary tables' oids.
fn repeatable(message: Message, is_victim: bool) -> Message {
    const CONTEXT_AND_SOURCE: &[u8] = b"WFLqp";
    match message.tag {
        backend::ERROR if is_victim && message.field(field::CODE) == sqlstate::QUERY_CANCELED => {
            Message::error("ERROR", sqlstate::DEADLOCK, "deadlock detected")
        }
        backend::ERROR | backend::NOTICE => {
            let has_ids = message.field(field::CODE) == sqlstate::SERIALIZATION_FAILURE;
            let is_kept = |code: u8| {
                !(CONTEXT_AND_SOURCE.contains(&code) || has_ids && code == field::DETAIL)
            };
            let fields = message.fields().filter(|(code, _)| is_kept(*code));
            let body = fields.flat_map(|(code, text)| [&[code], text, b"\0"].concat()).chain([0]);
            Message { tag: message.tag, body: body.collect() }
        }
        backend::ROW_DESCRIPTION => {
            let (mut reader, mut body) = (message.reader(), message.body.clone());
            for _ in 0..reader.number(2) {
                reader.text();
                let at = body.len() - reader.0.len();
                body[at..at + reader.take(18).len().min(6)].fill(0);
            }
            Message { tag: message.tag, body }
        }
        _ => message,
    }
}
