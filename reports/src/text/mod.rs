//! Results for a terminal.

mod layout;
mod list;
mod mutants;
mod replay;
mod run;
mod story;
mod summary;

pub use list::list;
pub use mutants::mutants;
pub use replay::replay;
pub use run::run;
pub use story::Detail;
