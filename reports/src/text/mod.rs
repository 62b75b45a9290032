//! Results for a terminal.

mod census;
mod latency;
mod layout;
mod list;
mod mutants;
mod replay;
mod run;
pub mod stepping;
mod story;
mod summary;

pub use latency::latency;
pub use list::list;
pub use mutants::mutants;
pub use replay::replay;
pub use run::run;
pub use story::Detail;
