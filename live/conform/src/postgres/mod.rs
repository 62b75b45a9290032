//! A real PostgreSQL server. Each database of the model is a schema there.

mod call;
mod gate;
mod layout;
pub(crate) mod script;
pub(crate) mod server;
mod session;
