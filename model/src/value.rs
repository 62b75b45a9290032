//! What the values of a protocol must be.

use std::fmt::{Debug, Display};
use std::hash::Hash;

use crate::Term;

/// Plain data that the checker can copy, compare and intern.
pub trait Value: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<T: Clone + Eq + Hash + Debug + Send + Sync + 'static> Value for T {}

/// What an operation returns.
pub trait Outcome: Value + Display {
    /// Which of [`Protocol::RESULTS`](crate::Protocol::RESULTS) this is.
    fn result(&self) -> Term;

    /// Whether the operation did what it was asked. A setup step that does not is an error.
    fn succeeded(&self) -> bool;

    /// Whether the process ends here, skipping the rest of its script.
    fn ends_process(&self) -> bool {
        false
    }
}

/// An operation may simply return one of [`Protocol::RESULTS`](crate::Protocol::RESULTS). It has succeeded if that is `ok`.
impl Outcome for Term {
    fn result(&self) -> Term {
        *self
    }

    fn succeeded(&self) -> bool {
        self.name == "ok"
    }
}
