//! The results of each command, with the view that lays them out as a document.

pub mod calibration;
pub mod check;
pub mod conform;
pub mod explain;
pub mod hunt;
pub mod latency;
pub mod list;
pub mod mutate;

pub mod repair;
mod replay;
pub mod report;
pub mod server_replay;
