//! A model of PostgreSQL databases, and of a message broker between them.
//!
//! It has transactions at the three isolation levels, snapshots, row locks, the re-check after a
//! wait, deadlocks, sequences, constraints, `ltree` and row-level security. Other sessions can
//! move between a statement's snapshot, its draws, its row locks and its implicit commit. Statements are data, and [`sql`] renders them.

mod broker;
mod client;
mod cluster;
mod database;
mod dump;
mod execute;
mod expression;
mod failure;
mod footprint;
mod inserters;
mod inspect;
mod locks;
mod mentions;
mod narrate;
mod read;
mod request;
mod rows;
mod schema;
mod serializable;
pub mod sql;
mod statement;
mod store;
mod touches;
mod value;
mod view;

pub use client::{Abort, Connection};
pub use cluster::Cluster;
#[doc(hidden)]
pub use dump::Dump;
pub use expression::Query;
pub use expression::{Expr, Operator, column, literal};
pub use failure::Failure;
pub use request::{Change, Reply, Request, Response};
pub use schema::{Schema, Table};
pub use statement::Lock;
pub use statement::{Assignments, Conflict, Isolation, Statement};
pub use value::{Column, Name, Path, Row, Type, Value};
pub use view::OpenTransaction;

use crate::Term;

/// The broker delivers a message once more.
pub const DUPLICATE: Term =
    Term { name: "duplicate", about: "A message is delivered again, at any later time." };

/// The broker delivers a message early.
pub const REORDER: Term =
    Term { name: "reorder", about: "A message is delivered ahead of earlier ones." };

/// A real server aborts more transactions than it must, as its query plans decide. Unless a
/// scenario gives another budget, this strikes at most once in a run.
pub const EXTRA_ABORT: Term = Term {
    name: "extra-abort",
    about: "A transaction fails although it could have gone on: with 40001 at SERIALIZABLE, or with 40P01 beside a deadlock.",
};
