//! What the commands have found, as text, JSON, CSV, JUnit, Markdown or HTML.
//!
//! Each command's results have a *view*, which lays them out as a *document*, and each format has a *renderer*, which
//! knows only documents. JSON has types of its own, since programs rely on its keys. Nothing here knows a
//! protocol. The crate is internal to `reparent`, whose output formats are the stable part.

pub mod authoring;
mod document;
mod json;
mod render;
pub mod stepping;
pub mod views;
mod witness;
mod words;

pub use document::{Detail, Findings};
pub use render::{Format, render};
pub use witness::Witness;
pub use words::PROGRAM;
