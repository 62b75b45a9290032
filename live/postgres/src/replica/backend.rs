//! One real session of an actor.

use std::collections::BTreeSet;

use reparent_apps::digest::Digest;
use reparent_apps::failure::{Failure, Result};
use smol_str::SmolStr;

use super::oracle::Starts;
use super::planner::Planner;
use super::timeouts::{Interruption, Timeouts, micros};
use crate::connect::connection::{Connection, Row, rows_of, text};
use crate::gates::gate::Gate;
use crate::gates::question::{AT_GATE, Question};
use crate::graph::statements::{Analysis, Class};
use crate::graph::step::{DataId, MAX_ROW_PAUSES};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Next, Pause, PauseKind};
use crate::rewrite::reports::REPORT;
use crate::rewrite::simulation::KEPT;
use crate::sandbox::schema::RelationId;
use crate::wire::message::{Message, backend, field, frontend};
use crate::wire::request::{InFlight, Statement, Transaction, awaits_copy};

/// The SQLSTATE of the notice with which the harness reports DDL.
const CHANGED_SCHEMA: &str = "RP002";

/// DISCARD ALL would also forget the plans of the session's functions.
const FORGET: &str = "CLOSE ALL; RESET ALL; RESET ROLE; DEALLOCATE ALL; DISCARD TEMP; DISCARD SEQUENCES; \
                      SELECT pg_catalog.pg_advisory_unlock_all()";

/// One message answers each of a named statement's Parse, Bind, Describe, Execute and two Closes.
const PRELUDE_REPLY_LENGTH: usize = 6;

/// A trace shows no more of what a function does in one step.
const MAX_REPORTS: usize = 24;

/// What a session has to report.
pub(super) enum Report {
    Done(Vec<Message>),
    /// With the oid of the table that it is about to write, or 0.
    Paused(Pause, String),
    Asks(Question),
}

pub(super) struct Backend {
    pub(super) connection: Connection,
    /// The client's parameters that it has been opened with.
    pub(super) startup: Vec<(String, String)>,
    pub(super) transaction: Transaction,
    pub(super) isolation: Isolation,
    in_flight: Option<InFlight>,
    pub(super) is_paused: bool,
    is_copying: bool,
    pub(super) gate: Gate,
    /// The pauses of kind `Row` that its statement has stopped at.
    pub(super) row_pauses: Vec<SmolStr>,
    /// Whether that is a plain INSERT which has yet to begin, and whether it has begun any other insert.
    awaits_plain_insert: bool,
    may_have_on_conflict: bool,
    /// What comes after the pause that it is at, in the words of `harness.sql`.
    announced: SmolStr,
    /// Whether the reply to a prelude comes before its own.
    has_prelude: bool,
    /// The committed data when that was sent.
    pub(super) data_at_start: Option<DataId>,
    /// If it is a plain write, as [`crate::graph::Graph::start_of`].
    pub(super) start: Option<Digest>,
    /// Whether its transaction may have an id, as it has once it has written or locked a row.
    pub(super) has_id: bool,
    pub(super) starts: Starts,
    /// They are read only in a run in which a wait can time out.
    pub(super) timeouts: Timeouts,
    /// Why we have cancelled its statement, if we have.
    pub(super) interruption: Option<Interruption>,
    /// The class of its last statement.
    pub(super) class: Class,
    /// What its transaction may have done, and the tables that it has written.
    pub(super) effects: Effects,
    pub(super) written: BTreeSet<RelationId>,
    /// What it may have done since it was last reset.
    pub(super) lifetime_effects: Effects,
    pub(super) is_used: bool,
    /// What its functions have reported since this was last cleared.
    pub(super) reports: Vec<Message>,
    planner: Planner,
}

impl Backend {
    pub(super) fn new(
        (connection, gate): (Connection, Gate),
        isolation: Isolation,
        startup: Vec<(String, String)>,
    ) -> Backend {
        Backend {
            connection,
            startup,
            transaction: Transaction::None,
            isolation,
            in_flight: None,
            is_paused: false,
            is_copying: false,
            gate,
            row_pauses: Vec::new(),
            awaits_plain_insert: false,
            may_have_on_conflict: false,
            announced: SmolStr::default(),
            has_prelude: false,
            data_at_start: None,
            start: None,
            has_id: false,
            starts: Starts::default(),
            timeouts: Timeouts::default(),
            interruption: None,
            class: Class::Other,
            effects: Effects::empty(),
            written: BTreeSet::new(),
            lifetime_effects: Effects::empty(),
            is_used: false,
            reports: Vec::new(),
            planner: Planner::default(),
        }
    }

    /// Whether it is in a statement, paused or not.
    pub(super) fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_busy() && !self.is_paused
    }

    pub(super) fn add_effects(&mut self, effects: Effects) {
        self.effects |= effects;
        self.lifetime_effects |= effects;
    }

    /// Sets how its next statement is planned.
    pub(super) fn choose_plans(&mut self, prefers_indexes: bool) -> Result<()> {
        if self.transaction == Transaction::Failed || self.is_copying {
            return Ok(());
        }
        let statements = self.planner.choose(prefers_indexes);
        (!statements.is_empty()).then(|| self.run_aside(&statements)).transpose().map(drop)
    }

    /// As in [`Pause`], for the one that it is at, which has named this `table`.
    pub(super) fn next(&self, table: Option<RelationId>) -> Next {
        let stops_at_rows = self.gate.splits_rows() && self.row_pauses.len() <= MAX_ROW_PAUSES;
        let may_probe_key = match &*self.announced {
            _ if !stops_at_rows => {
                self.may_have_on_conflict || self.effects.contains(Effects::DEFERRED_KEY)
            }
            "write a deferrable key" => true,
            "write a row" => self.may_have_on_conflict,
            "delete a row" => false,
            _ => return Next::Lock,
        };
        // Without row pauses, it can go on with an outer statement's table.
        let table = table.filter(|_| stops_at_rows);
        if may_probe_key { Next::ProbeKey(table) } else { Next::Write(table) }
    }

    pub(super) fn send(&mut self, analysis: &Analysis, messages: &[Message], syncs: bool) {
        (self.class, self.row_pauses, self.announced) =
            (analysis.class, Vec::new(), SmolStr::default());
        (self.awaits_plain_insert, self.may_have_on_conflict) = (analysis.is_plain_insert, false);
        self.add_effects(analysis.footprint.effects);
        match analysis.prelude(self.isolation).filter(|_| self.gate.splits_rows()) {
            Some(prelude) => {
                self.has_prelude = true;
                self.send_messages(
                    &[&Statement::named("reparent", prelude).messages, messages].concat(),
                    syncs,
                );
            }
            None => self.send_messages(messages, syncs),
        }
    }

    pub(super) fn sync(&mut self) {
        self.class = Class::Commit;
        self.send_messages(&[], true);
    }

    fn send_messages(&mut self, messages: &[Message], syncs: bool) {
        (self.is_used, self.is_copying) = (true, false);
        self.in_flight =
            Some(InFlight::send(&mut self.connection.channel, messages, syncs, self.transaction));
    }

    /// Reads what has arrived, up to a pause or the end of the statement.
    pub(super) fn poll(&mut self) -> Result<Option<Report>> {
        while let Some(in_flight) = self.in_flight.as_mut().filter(|_| !self.is_paused)
            && let Some(message) = self.connection.poll()?
        {
            match &*if message.tag == backend::NOTICE {
                message.field(field::CODE)
            } else {
                Default::default()
            } {
                AT_GATE => return self.stop_at_gate(&message).map(Some),
                REPORT => {
                    if self.reports.len() < MAX_REPORTS {
                        self.reports.push(message);
                    }
                    continue;
                }
                CHANGED_SCHEMA => {
                    return Err(Failure::input(format!(
                        "an operation runs {}, and a change of the schema cannot be reset between runs",
                        message.field(field::MESSAGE)
                    )));
                }
                _ => {}
            }
            if let Some(transaction) = in_flight.take(&mut self.connection.channel, message) {
                let mut received = std::mem::take(&mut in_flight.received);
                if std::mem::take(&mut self.has_prelude) {
                    let reply = received.iter().take(PRELUDE_REPLY_LENGTH);
                    received
                        .drain(..reply.take_while(|message| message.tag != backend::ERROR).count());
                }
                (self.transaction, self.in_flight, self.is_copying) =
                    (transaction, None, awaits_copy(&received));
                return Ok(Some(Report::Done(received)));
            }
        }
        Ok(None)
    }

    fn stop_at_gate(&mut self, notice: &Message) -> Result<Report> {
        // A function may have set another since the statement began.
        (self.is_paused, self.timeouts.lock) = (true, notice.field(field::COLUMN).into());
        if let Some(question) = Question::of(notice) {
            return Ok(Report::Asks(question));
        }
        self.has_id |= notice.field(field::TABLE) == "t";
        let hint = notice.field(field::HINT);
        let (name, then) = hint.split_once(", then ").unwrap_or((&hint, ""));
        let kind = PauseKind::named(name)
            .ok_or_else(|| Failure::unsupported(format!("the SQLSTATE {AT_GATE}")))?;
        self.may_have_on_conflict |=
            then == "insert" && !std::mem::take(&mut self.awaits_plain_insert);
        // A reading can come between another pause and the write that it has announced.
        let is_at_reading = then == "read";
        if !is_at_reading {
            self.announced = then.into();
        }
        let place = notice.field(field::MESSAGE).into();
        let pause = Pause { kind, place, next: Next::default(), table: None, is_at_reading };
        self.row_pauses.extend((kind == PauseKind::Row).then(|| pause.place.clone()));
        Ok(Report::Paused(pause, notice.field(field::DETAIL).into()))
    }

    pub(super) fn read_isolation(&mut self) -> Result<()> {
        self.isolation = Isolation::of_sql(&self.show("transaction_isolation")?);
        Ok(())
    }

    pub(super) fn read_timeouts(&mut self) -> Result<()> {
        let [lock, statement] =
            ["lock", "statement"].map(|kind| self.show(&format!("{KEPT}{kind}_timeout")));
        self.timeouts = Timeouts { lock: lock?, statement: statement? };
        Ok(())
    }

    pub(super) fn read_idle_timeout(&mut self) -> Result<Option<i64>> {
        let timeout = self.show(&format!("{KEPT}idle_in_transaction_session_timeout"))?;
        Ok(micros(&timeout).filter(|micros| *micros > 0))
    }

    fn show(&mut self, parameter: &str) -> Result<String> {
        Ok(text(&self.run_aside(&[format!("SHOW {parameter}")])?[0][0]))
    }

    /// Runs statements of ours that take no snapshot, and disturbs none of the client's.
    fn run_aside(&mut self, statements: &[String]) -> Result<Vec<Row>> {
        let messages = Vec::from_iter(
            statements.iter().flat_map(|sql| Statement::named("reparent", sql).messages),
        );
        let syncs = self.transaction != Transaction::Implicit;
        let reply =
            InFlight::send(&mut self.connection.channel, &messages, syncs, self.transaction)
                .finish(&mut self.connection, &mut |_| Ok(()))?;
        rows_of(&reply.0)
    }

    /// Refuses the data of a COPY, if one has begun.
    pub(super) fn fail_copy(&mut self) {
        if self.is_copying {
            self.send_messages(&[Message::new(frontend::COPY_FAIL, &[b"\0"])], true);
        }
    }

    /// Sends what makes it as good as a new session. It must not be busy, or in a COPY.
    pub(super) fn start_reset(&mut self) {
        let rollback = if self.transaction == Transaction::None { "" } else { "ROLLBACK; " };
        self.connection.channel.send([&Message::query(&format!("{rollback}{FORGET}"))]);
    }

    /// Reads the reply to [`Backend::start_reset`].
    pub(super) fn end_reset(mut self, isolation: Isolation) -> Result<Backend> {
        rows_of(&self.connection.reply()?)?;
        let new = Backend::new((self.connection, self.gate), isolation, self.startup);
        Ok(Backend { planner: self.planner.after_reset(), ..new })
    }

    /// Whether a COPY has begun, and has not had its data.
    pub(super) fn is_copying(&self) -> bool {
        self.is_copying
    }
}
