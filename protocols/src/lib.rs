//! The protocols that `reparent` ships. Each is one folder, and one type that implements
//! [`reparent_model::Protocol`].

mod common;
mod outbox;
mod stamp;
mod tree;

pub use outbox::Outbox;
pub use stamp::Stamp;
pub use tree::Tree;
