//! A real client in the place of a protocol's code.
//!
//! A *driver* is a process that runs the client's operations against our DynamoDB endpoint. To the
//! checker it is one more function from replies to the next request. Its answers are kept by
//! history, so it is run only for a history that is new.

pub(crate) mod client;
pub(crate) mod driven;
mod driver;
mod http;
mod messages;
mod pool;
mod session;
mod viewing;

/// What a client has done wrong, in words.
type Misbehaviour = String;
