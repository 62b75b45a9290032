//! The outcome of an operation, from the errors that its process has met.

use std::collections::HashSet;

use reparent_apps::histories::{Histories, HistoryId};
use reparent_apps::judge::outcome::OperationOutcome;
use reparent_apps::supervisor::launcher::Exit;

use super::Endpoint;
use crate::rewrite::tokens::{tokens, word_at};
use crate::wire::message::{error_in, field, sqlstate};

/// Whether `settings.retries` has an operation run again.
pub(crate) fn is_retried(outcome: &OperationOutcome) -> bool {
    [sqlstate::SERIALIZATION_FAILURE, sqlstate::DEADLOCK].contains(&outcome.error())
}

/// `outcome` with words for its SQLSTATE, if races often cause that.
pub(crate) fn explained(outcome: OperationOutcome) -> OperationOutcome {
    let meaning = match outcome.error() {
        sqlstate::DEADLOCK => Some("a deadlock"),
        sqlstate::SERIALIZATION_FAILURE => Some("a serialization failure"),
        "23505" => Some("a duplicate key"),
        "23503" => Some("a foreign key violation"),
        sqlstate::LOCK_NOT_AVAILABLE => Some("a lock that is not available"),
        _ => None,
    };
    outcome.with_meaning(meaning)
}

/// What one run of a process has sent and met, as far as that decides its outcome.
#[derive(Default)]
pub(crate) struct Transcript {
    /// The texts that read or write, up to the last error and after it.
    before_error: HashSet<String>,
    since_error: HashSet<String>,
    error: Option<String>,
}

impl Transcript {
    pub(crate) fn of(histories: &Histories<Endpoint>, history: HistoryId) -> Transcript {
        let mut transcript = Transcript::default();
        for (request, reply) in Vec::from_iter(histories.exchanges(history)).into_iter().rev() {
            request.statements.iter().for_each(|statement| transcript.sent(&statement.sql));
            error_in(reply).into_iter().for_each(|error| transcript.met(&error.field(field::CODE)));
        }
        transcript
    }

    pub(crate) fn sent(&mut self, sql: &str) {
        self.since_error.insert(sql.into());
    }

    pub(crate) fn met(&mut self, code: &str) {
        self.before_error.extend(self.since_error.drain());
        // The error that has failed the transaction is the cause of this one.
        if code != sqlstate::IN_FAILED_TRANSACTION {
            self.error = Some(code.into());
        }
    }

    /// A client that sends a query again after an error is retrying, so that error is not its result.
    pub(crate) fn outcome(&self, exit: &Exit) -> OperationOutcome {
        let verbs = ["select", "with", "insert", "update", "delete", "merge", "call"];
        let is_query = |sql: &String| verbs.contains(&word_at(&tokens(sql).unwrap_or_default(), 0));
        let has_retried = self.since_error.intersection(&self.before_error).any(is_query);
        explained(OperationOutcome::new(exit, self.error.as_deref().filter(|_| !has_retried)))
    }
}
