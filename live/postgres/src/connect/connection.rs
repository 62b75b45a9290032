//! A connection to the server.

use std::time::Instant;

use reparent_apps::failure::{Failure, Result};
use reparent_apps::readiness::wait;
use reparent_apps::timeout::Timeout;

use super::address::Address;
use super::login;
use crate::gates::question::{AT_GATE, Question};
use crate::wire::channel::Channel;
use crate::wire::message::{Message, Value, backend, error_in, field, frontend, sqlstate};
use crate::wire::request::{InFlight, Transaction};

pub(crate) type Row = Vec<Value>;
/// Lets a session through its gate, and answers its question if it has one.
pub(crate) type Pass<'a> = &'a mut dyn FnMut(Option<Question>) -> Result<()>;

pub(crate) struct Connection {
    pub(crate) channel: Channel,
    pub(crate) pid: usize,
    /// The ParameterStatus messages of its startup.
    pub(crate) parameters: Vec<Message>,
    pub(crate) timeout: Timeout,
}

impl Connection {
    /// Logs in to `database`. The `settings` are those that RESET goes back to.
    pub(crate) fn open(
        address: &Address,
        database: &str,
        settings: &[(&str, &str)],
        timeout: &Timeout,
    ) -> Result<Connection> {
        Connection::log_in(
            address,
            database,
            settings,
            timeout,
            &format!("cannot connect to {address}"),
        )
    }

    /// The same, with an error that begins with this `complaint`.
    pub(super) fn log_in(
        address: &Address,
        database: &str,
        settings: &[(&str, &str)],
        timeout: &Timeout,
        complaint: &str,
    ) -> Result<Connection> {
        let refuse = |why| Failure::input(format!("{complaint}: {why}"));
        let (mut channel, mut authentication) = login::open(address).map_err(refuse)?;
        let login = [
            ("user", &*address.user),
            ("database", database),
            ("application_name", "reparent"),
            ("client_encoding", "UTF8"),
        ];
        channel.send_bytes(&login::startup_packet(&[&login, settings].concat()));
        let brief = Timeout { each: address.connect_timeout(), ..timeout.clone() };
        let mut connection = Connection { channel, pid: 0, parameters: Vec::new(), timeout: brief };
        loop {
            let message = connection.next().map_err(|failure| match failure {
                Failure::Undecided(why) if !timeout.deadline.is_interrupted() => refuse(why.into()),
                failure => failure,
            })?;
            match message.tag {
                backend::AUTHENTICATION => {
                    connection.channel.send(&authentication.answer(&message).map_err(refuse)?);
                }
                backend::KEY_DATA => connection.pid = message.reader().number(4),
                backend::PARAMETER_STATUS => connection.parameters.push(message),
                backend::ERROR => return Err(refuse(message.complaint().into())),
                backend::READY => {
                    return Ok(Connection { timeout: timeout.clone(), ..connection });
                }
                _ => {}
            }
        }
    }

    /// The next message, if it has arrived.
    pub(crate) fn poll(&mut self) -> Result<Option<Message>> {
        match self.channel.receive() {
            Some(error)
                if self.pid != 0
                    && error.tag == backend::ERROR
                    && error.field(field::SEVERITY) != "ERROR" =>
            {
                Err(Failure::undecided(format!("the server was lost: {}", error.complaint())))
            }
            None if self.channel.is_closed => Err(Failure::undecided("the server was lost")),
            message => Ok(message),
        }
    }

    pub(crate) fn next(&mut self) -> Result<Message> {
        let mut began = None;
        loop {
            if let Some(message) = self.poll()? {
                return Ok(message);
            }
            let hangs = || "the server had not answered".into();
            self.timeout.check(*began.get_or_insert_with(Instant::now), &hangs)?;
            wait(&mut [self.channel.interest()], Timeout::INTERVAL);
        }
    }

    /// The same for a session that has a gate, which `pass` opens each time that it stops there.
    pub(crate) fn next_past_gate(&mut self, pass: Pass<'_>) -> Result<Message> {
        loop {
            match self.next()? {
                stop if stop.tag == backend::NOTICE && stop.field(field::CODE) == AT_GATE => {
                    pass(Question::of(&stop))?
                }
                message => return Ok(message),
            }
        }
    }

    /// All that comes before the next ReadyForQuery.
    pub(crate) fn reply(&mut self) -> Result<Vec<Message>> {
        let mut reply = Vec::new();
        loop {
            match self.next()? {
                message if message.tag == backend::READY => return Ok(reply),
                message => reply.push(message),
            }
        }
    }

    /// The reply to a query, which may be an error.
    pub(crate) fn ask(&mut self, sql: &str) -> Result<Vec<Message>> {
        self.channel.send([&Message::query(sql)]);
        self.reply()
    }

    /// The reply to a property's query. It fails soon at a table that an actor has locked against readers.
    pub(crate) fn ask_read_only(&mut self, sql: &str, pass: Pass<'_>) -> Result<Vec<Message>> {
        let timeout = self.timeout.each.as_millis() / 2;
        let begin =
            format!("BEGIN READ ONLY; {GIVE_UP_AT_LOCKS} SET LOCAL statement_timeout = {timeout}");
        let mut messages = vec![Message::query(&begin)];
        messages.extend(Message::extended_query("", sql));
        messages.extend([Message::new(frontend::SYNC, &[]), Message::query("ROLLBACK")]);
        self.channel.send(&messages);
        let (begun, mut reply) = (self.reply()?, Vec::new());
        while let message = self.next_past_gate(pass)?
            && message.tag != backend::READY
        {
            reply.push(message);
        }
        self.reply().and(rows_of(&begun)).map(|_| reply)
    }

    /// The rows of a query of ours, which should not fail.
    pub(crate) fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        rows_of(&self.ask(sql)?)
    }

    /// The same as text, with NULL as nothing.
    pub(crate) fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        Ok(self.rows(sql)?.iter().map(|row| row.iter().map(text).collect()).collect())
    }

    pub(crate) fn run(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).map(drop)
    }
}

/// Does the work of two sessions at once. Logins take a fifth of a small check, and each keeps one core busy.
pub(crate) fn concurrently<A: Send, B>(
    one: impl FnOnce() -> Result<A> + Send,
    other: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        Ok((one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, other?))
    })
}

pub(crate) fn rows_of(reply: &[Message]) -> Result<Vec<Row>> {
    if let Some(error) = error_in(reply) {
        return Err(Failure::undecided(format!("the server refused us: {}", error.complaint())));
    }
    let rows = reply.iter().filter(|message| message.tag == backend::DATA_ROW);
    Ok(rows.map(|row| row.reader().values()).collect())
}

pub(crate) fn text(value: &Value) -> String {
    String::from_utf8_lossy(value.as_deref().unwrap_or_default()).into_owned()
}

pub(crate) const GIVE_UP_AT_LOCKS: &str = "SET LOCAL lock_timeout = '5ms';";

/// Whether a query that was to [`GIVE_UP_AT_LOCKS`] has done so.
pub(crate) fn has_met_lock(reply: &[Message]) -> bool {
    error_in(reply).is_some_and(|error| error.field(field::CODE) == sqlstate::LOCK_NOT_AVAILABLE)
}

impl InFlight {
    /// Waits for the end. Gives all that the server has said, and where the transaction stands.
    pub(crate) fn finish(
        mut self,
        connection: &mut Connection,
        pass: Pass<'_>,
    ) -> Result<(Vec<Message>, Transaction)> {
        loop {
            let message = connection.next_past_gate(pass)?;
            if let Some(transaction) = self.take(&mut connection.channel, message) {
                return Ok((self.received, transaction));
            }
        }
    }
}
