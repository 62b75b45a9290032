//! What a client asks of the server before it waits, and the reply that it expects.

use pg_escape::quote_literal;

use super::channel::Channel;
use super::message::{Message, Value, backend, error_in, frontend};
use super::shown::shown;
use crate::rewrite::tokens::{Kind, spliced, tokens};

/// The messages of the extended protocol up to one Execute. A simple query is turned into these,
/// because they leave its implicit transaction open until a Sync.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Statement {
    pub(crate) messages: Vec<Message>,
    /// The text that it executes, or else that it binds or parses.
    pub(crate) sql: String,
    /// The parameters of a startup packet, if it sets them. Its session must begin with them too,
    /// because RESET goes back to those.
    pub(crate) startup: Vec<(String, String)>,
}

impl Statement {
    pub(crate) fn new(sql: &str) -> Statement {
        Statement {
            messages: Message::extended_query("", sql),
            sql: sql.into(),
            startup: Vec::new(),
        }
    }

    /// One that sets the parameters of a startup packet.
    pub(crate) fn setting(startup: Vec<(String, String)>) -> Statement {
        let call = |(name, value): &(String, String)| {
            format!("set_config({}, {}, false)", quote_literal(name), quote_literal(value))
        };
        let sql = format!("SELECT {}", Vec::from_iter(startup.iter().map(call)).join(", "));
        Statement { startup, ..Statement::new(&sql) }
    }

    /// One that leaves a client's unnamed statement and portal as they are.
    pub(crate) fn named(name: &str, sql: &str) -> Statement {
        let mut messages = Message::extended_query(name, sql);
        messages.extend(
            [b"S", b"P"].map(|kind| Message::new(frontend::CLOSE, &[kind, name.as_bytes(), b"\0"])),
        );
        Statement { messages, ..Statement::new(sql) }
    }

    /// The rows that it sends to a COPY, as a psql script has them.
    pub(crate) fn copy_data(&self) -> String {
        let data = Vec::from_iter(self.messages.iter().flat_map(|message| &message.body).copied());
        let data = String::from_utf8_lossy(&data);
        format!("{}\\.\n", data.strip_suffix("\\.\n").unwrap_or(&data))
    }

    pub(crate) fn has(&self, tag: u8) -> bool {
        self.messages.iter().any(|message| message.tag == tag)
    }

    pub(crate) fn is_copy_data(&self) -> bool {
        self.has(frontend::COPY_DONE) || self.has(frontend::COPY_FAIL)
    }

    pub(crate) fn executes(&self) -> bool {
        self.has(frontend::EXECUTE) || self.is_copy_data()
    }

    pub(crate) fn parameters(&self) -> Vec<Value> {
        let bind = self.messages.iter().rfind(|message| message.tag == frontend::BIND);
        bind.map(|bind| bind.reader().skip_to_parameters().values()).unwrap_or_default()
    }

    /// Its parameters as a comment to put after its text.
    pub(crate) fn shown_parameters(&self) -> String {
        let parameters = self.parameters().into_iter().enumerate().map(|(index, value)| {
            format!("{} ${} = {}", if index == 0 { " --" } else { "," }, index + 1, literal(&value))
        });
        parameters.collect()
    }

    /// Its text with its parameters written into it.
    pub(crate) fn inlined(&self) -> String {
        let (parameters, all) = (self.parameters(), tokens(&self.sql).unwrap_or_default());
        let edits = all.into_iter().filter_map(|token| match token.kind {
            Kind::Parameter(number) => {
                Some((token.place, literal(parameters.get(number.checked_sub(1)?)?)))
            }
            _ => None,
        });
        spliced(&self.sql, edits)
    }

    /// The same, with `edit` applied to each text in it.
    pub(crate) fn edited(&self, edit: &dyn Fn(&str) -> String) -> Statement {
        let message = |message: &Message| {
            let mut reader = message.reader();
            if message.tag != frontend::PARSE {
                return message.clone();
            }
            let (name, sql) = (reader.text(), edit(&reader.text()));
            Message::new(message.tag, &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0", reader.0])
        };
        let messages = self.messages.iter().map(message).collect();
        Statement { messages, sql: edit(&self.sql), startup: self.startup.clone() }
    }
}

fn literal(value: &Value) -> String {
    value.as_ref().map_or("NULL".into(), |_| quote_literal(&shown(value)).trim().into())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    /// Connections are numbered in the order of their first requests.
    pub(crate) connection: usize,
    pub(crate) statements: Vec<Statement>,
    /// Whether it ends in a Sync, as against a Flush.
    pub(crate) syncs: bool,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    SimpleQuery,
    Extended,
    /// It sets the parameters of the client's startup packet, and gets no reply.
    Startup,
    /// It stands for a login that is held, and its reply for the server's greeting.
    Login,
}

/// The text of the statement of a [`Origin::Login`], which does nothing.
pub(crate) const LOGIN: &str = "/* log in */";

/// Where a session's transaction stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Transaction {
    #[default]
    None,
    /// A Sync would commit it.
    Implicit,
    Block,
    Failed,
}

impl Request {
    /// What the client gets, given all that the server has said.
    pub(crate) fn reply(
        &self,
        mut received: Vec<Message>,
        transaction: Transaction,
    ) -> Vec<Message> {
        if self.origin == Origin::SimpleQuery {
            let extra = [backend::PARSE_COMPLETE, backend::BIND_COMPLETE, backend::NO_DATA];
            // A simple query commits before it reports its last statement complete.
            let completed =
                received.iter().filter(|message| message.tag == backend::COMMAND_COMPLETE).count();
            if error_in(&received).is_some() && completed == self.statements.len() {
                let last =
                    received.iter().rposition(|message| message.tag == backend::COMMAND_COMPLETE);
                last.map(|index| received.remove(index));
            }
            received.retain(|message| !extra.contains(&message.tag));
        }
        if self.syncs && !awaits_copy(&received) {
            received.push(ready(transaction));
        }
        received
    }
}

pub(crate) fn ready(transaction: Transaction) -> Message {
    let status = match transaction {
        Transaction::None | Transaction::Implicit => b"I",
        Transaction::Block => b"T",
        Transaction::Failed => b"E",
    };
    Message::new(backend::READY, &[status])
}

/// Whether the server now waits for the data of a COPY.
pub(crate) fn awaits_copy(received: &[Message]) -> bool {
    received.last().is_some_and(|last| last.tag == backend::COPY_IN)
}

/// Messages that have been sent to the server, until it has answered them all.
pub(crate) struct InFlight {
    /// How many of the messages have yet to be answered.
    unanswered: usize,
    is_synced: bool,
    before: Transaction,
    pub(crate) received: Vec<Message>,
}

impl InFlight {
    pub(crate) fn send(
        channel: &mut Channel,
        messages: &[Message],
        syncs: bool,
        before: Transaction,
    ) -> InFlight {
        let last = Message::new(if syncs { frontend::SYNC } else { frontend::FLUSH }, &[]);
        channel.send(messages.iter().chain([&last]));
        let unanswered =
            messages.iter().filter(|message| message.tag != frontend::COPY_DATA).count();
        InFlight { unanswered, is_synced: syncs, before, received: Vec::new() }
    }

    /// Takes in a message of the server. After the last, says where the transaction stands.
    pub(crate) fn take(&mut self, channel: &mut Channel, message: Message) -> Option<Transaction> {
        use backend::*;
        let mut is_over = false;
        match message.tag {
            READY => {
                return Some(match message.body[..] {
                    [b'T'] => Transaction::Block,
                    [b'E'] => Transaction::Failed,
                    _ => Transaction::None,
                });
            }
            // The server sends an error before it gives up its locks, and only a Sync shows that it has.
            ERROR if !self.is_synced => {
                channel.send([&Message::new(frontend::SYNC, &[])]);
                self.is_synced = true;
            }
            COPY_IN => is_over = true,
            PARSE_COMPLETE | BIND_COMPLETE | CLOSE_COMPLETE | ROW_DESCRIPTION | NO_DATA
            | COMMAND_COMPLETE | EMPTY_QUERY | PORTAL_SUSPENDED => {
                self.unanswered = self.unanswered.saturating_sub(1);
                is_over = self.unanswered == 0 && !self.is_synced;
            }
            _ => {}
        }
        self.received.push(message);
        is_over.then_some(if self.before == Transaction::None {
            Transaction::Implicit
        } else {
            self.before
        })
    }
}
