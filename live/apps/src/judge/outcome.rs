//! How one operation has ended.

use std::fmt;

use reparent_checker::{Asserted, Call, Violation};
use reparent_scenarios::RESULTS;
use smol_str::SmolStr;

use crate::supervisor::launcher::Exit;

const OK: &str = "ok";
const FAILED: &str = "failed";

/// Two failures are the same only if all of this is. So a refusal never stands for a crash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationOutcome {
    /// `ok`, the code of an error, an HTTP status, `failed` or `crashed`.
    pub result: SmolStr,
    code: i32,
    /// The code of the error behind an HTTP status.
    cause: Option<SmolStr>,
    exception: Option<SmolStr>,
    /// The result in words, if it is a code that a reader may not know.
    meaning: Option<&'static str>,
}

impl OperationOutcome {
    /// `error` is the code of the error that the process has last met, and has not retried.
    pub fn new(exit: &Exit, error: Option<&str>) -> OperationOutcome {
        if let Some(status) = exit.status.filter(|_| !exit.succeeded()) {
            let (cause, exception) = (error.map(SmolStr::from), exit.exception.clone());
            return OperationOutcome {
                cause,
                exception,
                ..OperationOutcome::named(&status.to_string())
            };
        }
        let result = if exit.succeeded() { OK } else { error.unwrap_or(FAILED) };
        OperationOutcome {
            code: exit.code,
            exception: exit.exception.clone(),
            ..OperationOutcome::named(result)
        }
    }

    /// One that no exit of the process has decided.
    pub fn named(result: &str) -> OperationOutcome {
        OperationOutcome {
            result: result.into(),
            code: 0,
            cause: None,
            exception: None,
            meaning: None,
        }
    }

    pub fn with_meaning(self, meaning: Option<&'static str>) -> OperationOutcome {
        OperationOutcome { meaning, ..self }
    }

    /// The code of the error that it has ended in, if any, and else its result.
    pub fn error(&self) -> &str {
        self.cause.as_ref().unwrap_or(&self.result)
    }

    pub fn is_ok(&self) -> bool {
        self.result == OK
    }

    /// An assertion may name its result, its exit code, or its exception with or without a module.
    pub fn is_among(&self, asserted: &Asserted) -> bool {
        let names_class = |name: &SmolStr| {
            asserted.allows(name)
                || name.rsplit(['.', ':', '\\']).next().is_some_and(|class| asserted.allows(class))
        };
        asserted.allows(&self.result)
            || asserted.allows(self.error())
            || self.code != 0 && asserted.allows(&format!("exit {}", self.code))
            || self.exception.as_ref().is_some_and(names_class)
    }

    /// The violation of `results`, if `call` asserts others.
    pub fn contradicts(&self, call: &Call) -> Option<Violation> {
        let asserted = call.asserts.as_ref().filter(|asserted| !self.is_among(asserted))?;
        Some(Violation::new(
            RESULTS,
            format!("`{}` should end as {asserted}, but ends as {self}", call.text),
        ))
    }

    /// Its result, and what tells it from other failures of that name.
    pub fn in_full(&self) -> String {
        let exit = format!("exit {}", self.code);
        // A script's interpreter exits with 3 at any error.
        let is_telling =
            self.code != 0 && self.exception.is_none() && (self.code != 3 || self.result == FAILED);
        let details = [
            self.cause.as_deref(),
            self.meaning,
            self.exception.as_deref(),
            is_telling.then_some(&*exit),
        ];
        match Vec::from_iter(details.into_iter().flatten()).join(", ") {
            details if details.is_empty() => self.result.to_string(),
            details => format!("{} ({details})", self.result),
        }
    }
}

impl fmt::Display for OperationOutcome {
    /// `failed` says nothing by itself, so it has its cause.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.result == FAILED { f.write_str(&self.in_full()) } else { f.write_str(&self.result) }
    }
}
