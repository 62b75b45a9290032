//! DynamoDB's wire form, for real clients and real endpoints.
//!
//! `api` maps the store model's requests to DynamoDB's JSON, in both directions. Through it, `drivers` serves
//! a real client from the model, and `remote` sends the model's requests to a real endpoint.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

mod api;
mod drivers;
#[cfg(feature = "remote")]
pub mod remote;

pub use api::{Endpoint, Rejection, Reply};
pub use drivers::client::Client;
pub use drivers::driven::plan;
