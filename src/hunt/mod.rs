//! `hunt`: generating scenarios, screening them, grouping their violations by cause, and shrinking one of each.
//!
//! `search` is the loop of every hunt. `sample` feeds it from a protocol's workloads, and a backend whose
//! operations are in a file feeds it from those.

mod flaws;
mod generate;
pub(crate) mod known;
pub(crate) mod sample;
pub(crate) mod search;
