//! How one operation has ended.

use std::collections::HashSet;
use std::fmt;

use reparent_checker::{Asserted, Call, Violation};
use reparent_scenarios::RESULTS;
use smol_str::SmolStr;

use crate::client::child::Exit;
use crate::text::tokens::{tokens, word_at};
use crate::wire::message::sqlstate;

const OK: &str = "ok";
const FAILED: &str = "failed";

/// Two failures are the same only if all of this is. So a refusal never stands for a crash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Outcome {
    /// `ok`, an SQLSTATE, `failed` or `crashed`.
    pub(crate) result: SmolStr,
    code: i32,
    exception: Option<SmolStr>,
}

impl Outcome {
    /// `error` is the SQLSTATE that the process has last met, and has not retried.
    pub(crate) fn new(exit: &Exit, error: Option<&str>) -> Outcome {
        let result = if exit.succeeded() { OK } else { error.unwrap_or(FAILED) };
        Outcome { result: result.into(), code: exit.code, exception: exit.exception.clone() }
    }

    /// One that no exit of the process has decided.
    pub(crate) fn named(result: &str) -> Outcome {
        Outcome { result: result.into(), code: 0, exception: None }
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.result == OK
    }

    /// Whether `settings.retries` has the operation run again.
    pub(crate) fn is_retried(&self) -> bool {
        [sqlstate::SERIALIZATION_FAILURE, sqlstate::DEADLOCK].contains(&&*self.result)
    }

    /// An assertion may name its result, its exit code, or its exception with or without a module.
    pub(crate) fn is_among(&self, asserted: &Asserted) -> bool {
        let names_class = |name: &SmolStr| {
            asserted.allows(name)
                || name.rsplit(['.', ':', '\\']).next().is_some_and(|class| asserted.allows(class))
        };
        asserted.allows(&self.result)
            || self.code != 0 && asserted.allows(&format!("exit {}", self.code))
            || self.exception.as_ref().is_some_and(names_class)
    }

    /// The violation of `results`, if `call` asserts others.
    pub(crate) fn contradicts(&self, call: &Call) -> Option<Violation> {
        let asserted = call.asserts.as_ref().filter(|asserted| !self.is_among(asserted))?;
        Some(Violation::new(
            RESULTS,
            format!("`{}` should end as {asserted}, but ends as {self}", call.text),
        ))
    }

    /// Its result, and what tells it from other failures of that name.
    pub(crate) fn in_full(&self) -> String {
        let meaning = match &*self.result {
            sqlstate::DEADLOCK => Some("a deadlock"),
            sqlstate::SERIALIZATION_FAILURE => Some("a serialization failure"),
            "23505" => Some("a duplicate key"),
            "23503" => Some("a foreign key violation"),
            sqlstate::LOCK_NOT_AVAILABLE => Some("a lock that is not available"),
            _ => None,
        };
        let exit = format!("exit {}", self.code);
        // psql exits with 3 at any error.
        let is_telling =
            self.code != 0 && self.exception.is_none() && (self.code != 3 || self.result == FAILED);
        let details = [meaning, self.exception.as_deref(), is_telling.then_some(&*exit)];
        match Vec::from_iter(details.into_iter().flatten()).join(", ") {
            details if details.is_empty() => self.result.to_string(),
            details => format!("{} ({details})", self.result),
        }
    }
}

impl fmt::Display for Outcome {
    /// `failed` says nothing by itself, so it has its cause.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.result == FAILED { f.write_str(&self.in_full()) } else { f.write_str(&self.result) }
    }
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
    pub(crate) fn outcome(&self, exit: &Exit) -> Outcome {
        let verbs = ["select", "with", "insert", "update", "delete", "merge", "call"];
        let is_query = |sql: &String| verbs.contains(&word_at(&tokens(sql).unwrap_or_default(), 0));
        let has_retried = self.since_error.intersection(&self.before_error).any(is_query);
        Outcome::new(exit, self.error.as_deref().filter(|_| !has_retried))
    }
}
