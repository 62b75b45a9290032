//! A real PostgreSQL server. Each database of the model is a schema there.

#[cfg(feature = "postgres")]
mod address;
#[cfg(feature = "postgres")]
mod call;
mod gate;
mod layout;
pub(crate) mod script;
#[cfg(feature = "postgres")]
mod server;
#[cfg(feature = "postgres")]
mod session;

#[cfg(feature = "postgres")]
pub(crate) use {reparent_postgres::Address, server::Postgres};
