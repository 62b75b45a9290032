//! One real session of an actor.

use std::collections::BTreeSet;

use super::statements::{Analysis, Class};
use super::step::Isolation;
use crate::client::request::{InFlight, Statement, Transaction, awaits_copy};
use crate::failure::{Failure, Result};
use crate::schema::RelationId;
use crate::server::connection::{Connection, rows_of, text};
use crate::text::effects::Effects;
use crate::text::pause::{Pause, PauseKind};
use crate::wire::message::{Message, backend, field, frontend};

/// The first key of the first of a session's two gates, as in `harness.sql`.
pub(crate) const FIRST_GATE: u32 = 1_919_250_528;
/// That of the lock which makes a session split rows.
pub(crate) const ROW_GATE: u32 = FIRST_GATE + 2;
/// The SQLSTATEs of the notices that the harness sends.
const PAUSED: &str = "RP001";
const CHANGED_SCHEMA: &str = "RP002";

/// DISCARD ALL would also forget the plans of the session's functions.
const FORGET: &str = "CLOSE ALL; RESET ALL; RESET ROLE; DEALLOCATE ALL; DISCARD TEMP; DISCARD SEQUENCES; \
                      SELECT pg_catalog.pg_advisory_unlock_all()";

/// What a session has to report.
pub(super) enum Report {
    Done(Vec<Message>),
    /// With the oid of the table that it is about to write, or 0.
    Paused(Pause, String),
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
    /// Which of its gates is closed.
    pub(super) gate: u32,
    /// Whether it stops at the pauses of kind `Row`, and how often its statement has.
    pub(super) splits_rows: bool,
    pub(super) row_pauses: u32,
    /// The class of its last statement.
    pub(super) class: Class,
    /// What its transaction may have done, and the tables that it has written.
    pub(super) effects: Effects,
    pub(super) written: BTreeSet<RelationId>,
    /// What it may have done since it was last reset.
    pub(super) lifetime_effects: Effects,
    pub(super) is_used: bool,
}

impl Backend {
    pub(super) fn new(
        connection: Connection,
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
            gate: FIRST_GATE,
            splits_rows: false,
            row_pauses: 0,
            class: Class::Other,
            effects: Effects::empty(),
            written: BTreeSet::new(),
            lifetime_effects: Effects::empty(),
            is_used: false,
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

    pub(super) fn send(&mut self, analysis: &Analysis, messages: &[Message], syncs: bool) {
        (self.class, self.row_pauses) = (analysis.class, 0);
        self.add_effects(analysis.reach.effects);
        self.send_messages(messages, syncs);
    }

    pub(super) fn sync(&mut self) {
        self.class = Class::Commit;
        self.send_messages(&[], true);
    }

    fn send_messages(&mut self, messages: &[Message], syncs: bool) {
        (self.is_used, self.is_copying) = (true, false);
        self.in_flight =
            Some(InFlight::send(&mut self.connection, messages, syncs, self.transaction));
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
                PAUSED => {
                    self.is_paused = true;
                    let kind = PauseKind::named(&message.field(field::HINT))
                        .ok_or_else(|| Failure::unsupported(format!("the SQLSTATE {PAUSED}")))?;
                    self.row_pauses += u32::from(kind == PauseKind::Row);
                    let pause = Pause { kind, place: message.field(field::MESSAGE).into() };
                    return Ok(Some(Report::Paused(pause, message.field(field::DETAIL).into())));
                }
                CHANGED_SCHEMA => {
                    return Err(Failure::input(format!(
                        "an operation runs {}, and a change of the schema cannot be reset between runs",
                        message.field(field::MESSAGE)
                    )));
                }
                _ => {}
            }
            if let Some(transaction) = in_flight.take(&mut self.connection, message) {
                let said = std::mem::take(&mut in_flight.said);
                (self.transaction, self.in_flight, self.is_copying) =
                    (transaction, None, awaits_copy(&said));
                return Ok(Some(Report::Done(said)));
            }
        }
        Ok(None)
    }

    /// Asks for the isolation level, which takes no snapshot and disturbs no statement of the client's.
    pub(super) fn read_isolation(&mut self) -> Result<()> {
        let mut messages = Statement::named("reparent", "SHOW transaction_isolation").messages;
        messages.push(Message::new(frontend::SYNC, &[]));
        self.connection.channel.send(&messages);
        let level = text(&rows_of(&self.connection.reply()?)?[0][0]);
        self.isolation = Isolation::of_sql(&level);
        Ok(())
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
        Ok(Backend {
            gate: self.gate,
            splits_rows: self.splits_rows,
            ..Backend::new(self.connection, isolation, self.startup)
        })
    }

    /// Whether a COPY has begun, and has not had its data.
    pub(super) fn is_copying(&self) -> bool {
        self.is_copying
    }
}
