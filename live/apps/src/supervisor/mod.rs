//! Running the process of one operation: starting it, setting its clock, and seeing it end.

pub mod child;
pub mod clock;
pub mod delay;
mod exception;
mod fork_server;
pub mod http;
pub mod launcher;
#[path = "../../preload/layout.rs"]
mod layout;
pub(crate) mod pool;
pub mod process;
mod watchdog;
