//! Runs a protocol's code on a real PostgreSQL server or DynamoDB endpoint.
//!
//! For `replay` and `conform`, the checker's steps are taken on the server and on the model in
//! lockstep. For `latency`, the code runs freely on the server alone.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

mod conform;
#[cfg(feature = "dynamodb")]
mod dynamo;
mod latency;
mod lockstep;
mod postgres;
mod replay;
mod server;
mod target;

pub use conform::{Case, conform};
pub use latency::{Sample, fit, measurement, time};
pub use postgres::script::script;
pub use replay::replay;
pub use target::Target;
