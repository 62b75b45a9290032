//! DynamoDB's JSON API, on the store model.
//!
//! A request is read into a [`Call`], which asks the model and words the reply. Whatever is not
//! covered is rejected by name.

mod call;

mod layout;
mod reader;
mod reply;
pub(crate) mod values;
#[cfg(feature = "remote")]
pub(crate) mod writer;

use std::sync::Arc;

use reparent_model::NoFaults;
use reparent_model::dynamo::{Schema, Table};
use serde_json::{Value, json};

pub(crate) use call::Call;
pub(crate) use layout::Layout;
pub use reply::Reply;
pub(crate) use reply::{CallStatus, next_step, withholdable};

/// Why a request gets no answer from the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// DynamoDB would refuse it too.
    Invalid(String),
    /// It names a table that is not there.
    NoTable(String),
    /// DynamoDB may take it, and the model does not.
    Unsupported(String),
}

type Result<T> = std::result::Result<T, Rejection>;

fn invalid<T>(why: impl Into<String>) -> Result<T> {
    Err(Rejection::Invalid(why.into()))
}

fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Rejection::Unsupported(what.into()))
}

fn parse<T: serde::de::DeserializeOwned>(body: &Value) -> Result<T> {
    T::deserialize(body).or_else(|why| unsupported(format!("a request with {why}")))
}

impl std::fmt::Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Rejection::Invalid(why) => write!(f, "DynamoDB would refuse it: {why}"),
            Rejection::NoTable(name) => write!(f, "there is no table `{name}`"),
            Rejection::Unsupported(what) => write!(f, "the model does not cover {what}"),
        }
    }
}

/// A table that answers at once, with no faults.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(crate) layout: Option<Arc<Layout>>,
    pub(crate) table: Table,
}

impl Default for Endpoint {
    fn default() -> Self {
        Endpoint { layout: None, table: Table::new(Schema::default(), []) }
    }
}

impl Endpoint {
    /// Carries out an operation, such as `GetItem`.
    pub fn answer(&mut self, operation: &str, body: &Value) -> Result<Reply> {
        let Some(layout) = &self.layout else { return self.create(operation, body) };
        let (call, mut replies) = (Call::read(layout, operation, body)?, Vec::new());
        loop {
            match next_step(&call, layout, &replies, None) {
                CallStatus::Done(reply) => return Ok(reply),
                CallStatus::Asks(requests) => replies.extend(
                    requests.iter().map(|request| self.table.apply(request, &mut NoFaults).reply),
                ),
            }
        }
    }

    fn create(&mut self, operation: &str, body: &Value) -> Result<Reply> {
        if operation != "CreateTable" {
            return Ok(Reply::error("ResourceNotFoundException", "Requested resource not found"));
        }
        let layout = Layout::read(body)?;
        let reply = Reply::ok(&json!({ "TableDescription": layout.description }));
        (self.table, self.layout) = (Table::new(layout.schema(), []), Some(layout.into()));
        Ok(reply)
    }
}
