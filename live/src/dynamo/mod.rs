//! A DynamoDB endpoint, through the AWS SDK.

mod address;
mod expression;
mod history;
mod requests;
mod server;

pub(crate) use address::Address;
pub(crate) use server::Dynamo;

/// The attributes of an item's key.
const PARTITION: &str = "_partition";
const SORT: &str = "_sort";
