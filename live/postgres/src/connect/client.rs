//! A connection for a caller that has an event loop of its own.

use std::os::fd::{AsFd, BorrowedFd};

use reparent_apps::timeout::Timeout;
use reparent_scenarios::Error;

use super::address::Address;
use super::connection::Connection;
use crate::wire::message::{Message, backend, error_in, field, frontend, row_count};

/// After the login, nothing blocks.
pub struct Client {
    connection: Connection,
    /// How many requests are yet to be answered. A caller may have given up on all but the last.
    unanswered: usize,
    reply: Vec<Message>,
}

/// What a request has returned.
#[derive(Default)]
pub struct Rows {
    /// The oid of each column's type.
    pub types: Vec<u32>,
    /// `None` is NULL.
    pub values: Vec<Vec<Option<Vec<u8>>>>,
    /// How many rows it has read or written.
    pub count: usize,
}

/// The error that a request has ended in.
pub struct Refusal {
    pub code: String,
    /// The constraint that it is of, or nothing.
    pub constraint: String,
    /// For a reader.
    pub words: String,
}

impl Client {
    /// Logs in. The server lists the session under this `application` name.
    pub fn open(address: &Address, application: &str) -> Result<Client, Error> {
        let (settings, timeout) = ([("application_name", application)], Timeout::default());
        let connection =
            Connection::log_in(address, &address.database, &settings, &timeout, "cannot connect");
        let connection = connection.map_err(|failure| Error::new(failure.to_string()))?;
        Ok(Client { connection, unanswered: 0, reply: Vec::new() })
    }

    /// The id of its process on the server.
    pub fn pid(&self) -> usize {
        self.connection.pid
    }

    /// Sends any number of statements, whose values come as text.
    pub fn send_script(&mut self, sql: &str) {
        self.unanswered += 1;
        self.connection.channel.send([&Message::query(sql)]);
    }

    /// Sends one statement, whose values come in binary.
    pub fn send_statement(&mut self, sql: &str) {
        const ALL_IN_BINARY: [u8; 10] = [0, 0, 0, 0, 0, 0, 0, 1, 0, 1];
        let mut messages = Message::extended_query("", sql);
        messages[1] = Message::new(frontend::BIND, &[&ALL_IN_BINARY]);
        self.unanswered += 1;
        self.connection.channel.send(messages.iter().chain([&Message::new(frontend::SYNC, &[])]));
    }

    /// The reply to the last request, once it is whole. Until then, the socket is to be waited for.
    pub fn poll(&mut self) -> Result<Option<Result<Rows, Refusal>>, Error> {
        while let Some(message) =
            self.connection.poll().map_err(|lost| Error::new(lost.to_string()))?
        {
            if message.tag != backend::READY {
                self.reply.push(message);
                continue;
            }
            let reply = std::mem::take(&mut self.reply);
            self.unanswered -= 1;
            if self.unanswered == 0 {
                return Ok(Some(rows(&reply)));
            }
        }
        Ok(None)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.channel.socket.as_fd()
    }
}

fn rows(reply: &[Message]) -> Result<Rows, Refusal> {
    if let Some(error) = error_in(reply) {
        let [code, constraint] =
            [field::CODE, field::CONSTRAINT].map(|code| error.field(code).into());
        return Err(Refusal { code, constraint, words: error.complaint() });
    }
    let of = |tag| reply.iter().filter(move |message| message.tag == tag);
    let columns = of(backend::ROW_DESCRIPTION).flat_map(Message::columns);
    Ok(Rows {
        types: columns.map(|(_, oid)| oid).collect(),
        values: of(backend::DATA_ROW).map(|row| row.reader().values()).collect(),
        count: row_count(reply),
    })
}
