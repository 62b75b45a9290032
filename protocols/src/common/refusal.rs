//! Why a transaction is given up.

use std::fmt;

use reparent_model::Term;
use reparent_model::postgres::{Abort, Failure};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// The protocol has decided on this result.
    Decided(Term),
    Failed(Failure),
}

/// Gives up with `result`, unless `condition` holds.
pub(crate) fn require(condition: bool, result: Term) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(result.into())
}

impl From<Term> for Refusal {
    fn from(result: Term) -> Self {
        Refusal::Decided(result)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Refusal::Failed(failure)
    }
}

impl Abort for Refusal {
    fn failure(&self) -> Option<&Failure> {
        if let Refusal::Failed(failure) = self { Some(failure) } else { None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Refusal::Decided(result) => f.write_str(result.name),
            Refusal::Failed(failure) => failure.fmt(f),
        }
    }
}
