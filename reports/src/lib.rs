//! What the commands have found, as text, JSON, CSV, JUnit, Markdown or HTML.
//!
//! Each command's results have a *view*, which lays them out as a *document*, and each format has a *renderer*, which
//! knows only documents. JSON has types of its own, since programs rely on its keys. The
//! crate is internal to `reparent`, whose output formats are the stable part.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

pub mod authoring;
mod document;
mod json;
mod render;
pub mod stepping;
pub mod views;
mod witness;
mod words;

pub use document::Detail;
pub use render::text::trace::found;
pub use render::{Findings, Format, render};
pub use witness::Witness;
pub use words::PROGRAM;
