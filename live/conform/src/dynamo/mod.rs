//! A real DynamoDB endpoint, in lockstep with the model.

mod history;
pub(crate) mod server;
