//! A model of one DynamoDB table.
//!
//! It has items, conditions, updates and transactions, replicas and indexes that lag without
//! bound, and a stream. A transaction is one step, so it is serializable against everything else;
//! meeting a running one is the [`CONFLICT`] fault. A batch of reads is not atomic, so it is sent
//! as one [`Request::Get`] per item, through [`crate::Cx::send_all`].

mod capacity;
mod client;
mod expression;
mod item;
mod keyed;
mod narrate;
mod request;
mod schema;
mod table;
mod usage;
mod versions;

#[doc(hidden)]
pub use expression::Operand;
pub use expression::{Comparison, Condition, Edit};
pub use item::{Attribute, Item, Key, Name};
pub use request::{Action, Change, Consistency, Failure, Reason, Reply, Request, Response, Write};
pub use schema::Schema;
pub use table::Table;

use crate::Term;

/// An eventually consistent read lags.
pub const STALE_READ: Term = Term {
    name: "stale-read",
    about: "An eventually consistent read returns any earlier version of an item, absence included.",
};
/// An index lags.
pub const INDEX_LAG: Term =
    Term { name: "index-lag", about: "An index query omits new items or lists deleted ones." };
/// A write meets a transaction.
pub const CONFLICT: Term = Term {
    name: "conflict",
    about: "A write meets someone's running transaction, and fails without judging its condition.",
};
