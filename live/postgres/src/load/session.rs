//! One connection of the schema or the setup. It creates each role that a statement misses.

use std::cell::RefCell;
use std::rc::Rc;

use pg_escape::quote_literal;
use reparent_apps::failure::Result;

use super::oracle::SetupOracle;
use crate::connect::connection::Connection;
use crate::gates::gate::Gate;
use crate::rewrite::tokens::{tokens, word_at};
use crate::wire::message::{Message, error_in, field, frontend, sqlstate};
use crate::wire::request::{InFlight, Statement, Transaction};

const MAX_DEADLOCKS: u32 = 10;

pub(super) struct Session {
    connection: Connection,
    gate: Gate,
    oracle: Rc<RefCell<SetupOracle>>,
    pub(super) transaction: Transaction,
    /// Whether an error has come since the last Sync, so that the server would skip what follows.
    pub(super) has_failed: bool,
    /// Whether we have made a block of the client's implicit transaction, and so must end it.
    has_added_block: bool,
}

impl Session {
    pub(super) fn new(
        connection: Connection,
        oracle: &Rc<RefCell<SetupOracle>>,
    ) -> Result<Session> {
        Ok(Session {
            gate: Gate::close(&mut oracle.borrow_mut().keeper, &connection)?,
            connection,
            oracle: Rc::clone(oracle),
            transaction: Transaction::None,
            has_failed: false,
            has_added_block: false,
        })
    }

    pub(super) fn sync(&mut self) -> Result<Vec<Message>> {
        self.has_failed = false;
        if std::mem::take(&mut self.has_added_block) {
            return Ok(Vec::from_iter(error_in(&self.run("COMMIT")?).cloned()));
        }
        self.exchange(&[], true)
    }

    /// The reply to a statement, and the roles that have been created for it.
    pub(super) fn execute(
        &mut self,
        statement: &Statement,
        may_name_role: bool,
    ) -> Result<(Vec<Message>, Vec<String>)> {
        let all = tokens(&statement.sql).unwrap_or_default();
        let verb = if statement.executes() { word_at(&all, 0) } else { "" };
        // Only a Sync tells us where the transaction then stands.
        let is_control = ["begin", "start", "commit", "end", "rollback", "abort"].contains(&verb);
        self.has_added_block &= !is_control;
        let (mut created, mut deadlocks) = (Vec::new(), 0);
        loop {
            let was_idle = self.transaction == Transaction::None;
            let has_savepoint = may_name_role && !verb.is_empty() && self.set_savepoint()?;
            let reply = self.exchange(&statement.messages, is_control)?;
            let Some(error) = error_in(&reply) else {
                has_savepoint.then(|| self.run("RELEASE reparent")).transpose()?;
                return Ok((reply, created));
            };
            let role = missing_role(error).filter(|role| !created.contains(role));
            // A dump has the grants on what an extension has made, which may be the superuser's.
            let is_needless = ["grant", "revoke"].contains(&verb)
                && all.iter().any(|token| token.word() == "on")
                && error.field(field::CODE) == sqlstate::INSUFFICIENT_PRIVILEGE;
            // Two checks that share some roles may lock them in different orders.
            let is_victim = may_name_role
                && error.field(field::CODE) == sqlstate::DEADLOCK
                && deadlocks < MAX_DEADLOCKS;
            if !(was_idle || has_savepoint) || role.is_none() && !is_needless && !is_victim {
                self.has_failed = true;
                return Ok((reply, created));
            }
            self.undo(statement, has_savepoint)?;
            if is_victim {
                deadlocks += 1;
                continue;
            }
            let Some(role) = role else {
                let nothing = statement.edited(&|_| String::new());
                return Ok((self.exchange(&nothing.messages, false)?, created));
            };
            self.run(&format!("SELECT reparent_loading.join_role({})", quote_literal(&role)))?;
            created.push(role);
        }
    }

    /// Sets one if a transaction is open, so that a statement can be tried again. Returns whether it has.
    fn set_savepoint(&mut self) -> Result<bool> {
        if self.transaction == Transaction::Implicit {
            self.run("BEGIN")?;
            self.has_added_block = true;
        }
        let is_open = self.transaction == Transaction::Block;
        is_open.then(|| self.run("SAVEPOINT reparent")).transpose()?;
        Ok(is_open)
    }

    /// Takes back a statement that has failed, and the names that it has prepared.
    fn undo(&mut self, statement: &Statement, has_savepoint: bool) -> Result<()> {
        if has_savepoint {
            self.run("ROLLBACK TO reparent")?;
            self.run("RELEASE reparent")?;
        }
        let parses = statement.messages.iter().filter(|message| message.tag == frontend::PARSE);
        let closes = parses.map(|parse| {
            Message::new(frontend::CLOSE, &[b"S", parse.reader().text().as_bytes(), b"\0"])
        });
        self.exchange(&Vec::from_iter(closes), true).map(drop)
    }

    /// Runs SQL of ours, which the client does not hear of.
    fn run(&mut self, sql: &str) -> Result<Vec<Message>> {
        self.exchange(&Statement::named("reparent", sql).messages, true)
    }

    fn exchange(&mut self, messages: &[Message], syncs: bool) -> Result<Vec<Message>> {
        let in_flight =
            InFlight::send(&mut self.connection.channel, messages, syncs, self.transaction);
        let pass = &mut |question| self.oracle.borrow_mut().pass(&mut self.gate, question);
        let received;
        (received, self.transaction) = in_flight.finish(&mut self.connection, pass)?;
        Ok(received)
    }
}

/// The role whose absence an error reports. The message may be in any language, so the name is what
/// stands between its quotation marks.
fn missing_role(error: &Message) -> Option<String> {
    const QUOTES: [char; 5] = ['"', '«', '»', '“', '”'];
    let routine = error.field(field::ROUTINE);
    (error.field(field::CODE) == sqlstate::UNDEFINED_OBJECT && routine.contains("role"))
        .then_some(())?;
    let message = error.field(field::MESSAGE);
    Some(message.split_once(QUOTES)?.1.rsplit_once(QUOTES)?.0.trim().into())
}
