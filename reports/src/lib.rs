//! Results in; text, JSON, CSV and SVG out.
//!
//! Nothing here knows a protocol: every name and sentence comes with the results. The crate is
//! internal to `reparent`, whose output formats are the stable part.

pub mod json;
pub mod latency;
mod results;
pub mod text;

pub use results::{Catch, Entry, Mutant, Run, Skip};
