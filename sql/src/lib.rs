//! A team's own SQL and application on a real PostgreSQL, as a transition system.
//!
//! Every actor is a client of a proxy (`client`). Its statements are taken in small steps on the
//! server (`runs`), and `search` composes the two for the checker. The crate is internal to `reparent`.

mod behaviour;
mod candidates;
mod catalog;
mod change;
mod cleanup;
mod digest;
mod export;
mod failure;
mod free;
mod harness;
mod judge;
mod load;
mod plan;
mod sandbox;
mod schema;
mod simulation;
mod values;

mod client {
    pub(crate) mod child;
    pub(crate) mod clock;
    pub(crate) mod decoder;
    pub(crate) mod exception;
    pub(crate) mod fresh;
    pub(crate) mod histories;
    pub(crate) mod housekeeping;
    #[path = "../../preload/layout.rs"]
    mod layout;
    pub(crate) mod parts;
    pub(crate) mod pool;
    pub(crate) mod process;
    pub(crate) mod program;
    pub(crate) mod proxy;
    pub(crate) mod request;
    pub(crate) mod spellings;
    pub(crate) mod startup;
}

mod runs {
    pub(crate) mod backend;
    pub(crate) mod counters;
    pub(crate) mod differences;
    pub(crate) mod footprint;
    pub(crate) mod memo;
    pub(crate) mod oracle;
    pub(crate) mod reply;
    pub(crate) mod runner;
    pub(crate) mod server;
    pub(crate) mod sessions;
    pub(crate) mod state;
    pub(crate) mod statements;
    pub(crate) mod step;
    pub(crate) mod tables;
    pub(crate) mod timeouts;
}

mod search {
    pub(crate) mod bounds;
    pub(crate) mod exercised;
    pub(crate) mod malformed;
    pub(crate) mod narration;
    pub(crate) mod properties;
    pub(crate) mod row_splits;
    pub(crate) mod serial;
    pub(crate) mod steps;
    pub(crate) mod system;
    pub(crate) mod variants;
    pub(crate) mod world;
}

mod server {
    pub(crate) mod address;
    pub(crate) mod binaries;
    pub(crate) mod connection;
    pub(crate) mod contents;
    pub(crate) mod database;
    pub(crate) mod host;
    pub(crate) mod login;
    pub(crate) mod throwaway;
    pub(crate) mod tls;
}

mod text {
    pub(crate) mod edit;
    pub(crate) mod effects;
    pub(crate) mod joins;
    pub(crate) mod locks;
    pub(crate) mod pause;
    pub(crate) mod routine;
    pub(crate) mod simulation;
    pub(crate) mod tokens;
}

mod wire {
    pub(crate) mod channel;
    pub(crate) mod message;
}

pub use behaviour::Behaviour;
pub use catalog::{CATALOG, NO_RACE_ERROR, STARTER};
pub use cleanup::clean_up;
pub use export::script;
pub use free::{Shaking, conform};
pub use plan::Plan;
pub use search::system::Loaded;
pub use server::address::Address;
pub use server::host::Host;
pub use server::throwaway::Throwaway;
pub use server::tls::tls_config;
