//! The protocols that `reparent` ships. Each is one folder, and one type that implements
//! [`reparent_model::Protocol`].

mod stamp;

pub use stamp::Stamp;
