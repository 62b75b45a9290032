//! What is sent to a database or to the broker, and what comes back.

use super::failure::Failure;
use super::{Name, Row, Statement};

/// A request. Each database has a queue of its own name at the broker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every request is a statement")]
pub enum Request {
    /// A statement.
    Sql {
        /// The database.
        database: Name,
        /// What a trace calls the step.
        label: Name,
        /// The statement.
        statement: Statement,
    },
    /// Adds a message to the end of every queue.
    Publish(Row),
    /// Waits for a message of this queue. It comes back if the operation ends without settling it.
    Receive(Name),
    /// Settles the message received: it is done with.
    Acknowledge,
    /// Settles the message received: it is to be tried again. It comes back once its queue's
    /// database has changed, since until then a retry could only go the same way.
    Defer,
}

impl Request {
    /// The request in a few words.
    pub fn label(&self) -> &str {
        match self {
            Request::Sql { label, .. } => label,
            Request::Publish(_) => "publish",
            Request::Receive(_) => "receive",
            Request::Acknowledge => "acknowledge",
            Request::Defer => "defer",
        }
    }

    /// Its kind in a latency profile.
    pub(super) fn kind(&self) -> &'static str {
        match self.statement() {
            None => "broker",
            Some(Statement::Select(_) | Statement::Lock(..)) => "select",
            Some(Statement::Poll(_)) => "poll",
            Some(Statement::Commit) => "commit",
            Some(statement) if statement.table().is_some() => "modify",
            Some(_) => "control",
        }
    }

    /// The statement, if this is one.
    pub fn statement(&self) -> Option<&Statement> {
        if let Request::Sql { statement, .. } = self { Some(statement) } else { None }
    }
}

/// The reply to a request.
pub type Reply = Result<Response, Failure>;

/// The reply to a request that succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Response {
    /// The rows selected or returned, or the message received.
    pub rows: Vec<Row>,
    /// How many rows were selected or changed.
    pub count: usize,
}

impl From<Vec<Row>> for Response {
    fn from(rows: Vec<Row>) -> Self {
        Response { count: rows.len(), rows }
    }
}

/// A row before and after a write, which may have left it the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Change {
    /// The database.
    pub database: Name,
    /// The table.
    pub table: Name,
    /// The row's primary key.
    pub key: super::Value,
    /// What it was.
    pub before: Option<Row>,
    /// What it is.
    pub after: Option<Row>,
    /// Whether others can see it. A commit lists all of its transaction's changes again.
    pub committed: bool,
}
