//! A model of one DynamoDB table.
//!
//! It has items, conditions, updates and transactions, replicas and indexes that lag without
//! bound, and a stream. A transaction is serializable against requests for one item, and meeting a
//! running one is the [`CONFLICT`] fault. A query can see any part of one that has yet to return,
//! which is [`TORN_QUERY`]. A batch of reads is not atomic either, so it is sent as one
//! [`Request::Get`] per item, through [`crate::Cx::send_all`].

mod capacity;
mod client;
mod expression;
mod item;
mod keyed;
mod narrate;
mod request;
mod schema;
mod size;
mod store;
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
/// A query is only read-committed. Unless a scenario gives it a budget, this strikes without limit.
pub const TORN_QUERY: Term = Term {
    name: "torn-query",
    about: "A query misses writes of a transaction that has committed and not yet returned.",
};
/// It strikes only a real client, and unless a scenario gives another budget, at most once in a run.
/// [`crate::Cx::query`] follows every page by itself.
#[doc(hidden)]
pub const PARTIAL_REPLY: Term = Term {
    name: "partial-reply",
    about: "A real client's batch leaves a key unprocessed, or its query's first page has one item.",
};
