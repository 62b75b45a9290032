//! Reaching a server: its address, the login, and a throwaway server where none is given.

pub(crate) mod address;
pub(crate) mod binaries;
pub(crate) mod client;
pub(crate) mod connection;
pub(crate) mod host;
pub(crate) mod login;
pub(crate) mod throwaway;
pub(crate) mod tls;
