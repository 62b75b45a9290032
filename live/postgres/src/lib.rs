//! A team's own SQL and application on a real PostgreSQL, as a transition system.
//!
//! Every actor is a process behind a proxy (`proxy`). Its statements are taken in small steps on a real
//! server (`replica`), and what comes of each is kept (`graph`). `search` composes those for the checker.
//! The crate is internal to `reparent`.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

mod answer;
mod behaviour;
mod candidates;
mod catalog;
mod conform;
mod connect;
mod export;
mod gates;
mod graph;
mod isolation;
mod load;
mod plan;
mod proxy;
pub mod psql_script;
mod replica;
mod rewrite;
mod sandbox;
mod search;
mod wire;

pub use behaviour::Behaviour;
pub use catalog::{CATALOG, STARTER};
pub use conform::{Shaking, conform};
pub use connect::address::Address;
pub use connect::client::{Client, Refusal, Rows};
pub use connect::host::Host;
pub use connect::throwaway::Throwaway;
pub use export::script;
pub use plan::Plan;
pub use search::loaded::Loaded;
