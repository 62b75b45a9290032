//! The scenario file format, and the scenarios bundled with `reparent`.
//!
//! This crate knows the shape of a file but no protocol. Names of operations, rules, faults and
//! properties stay text here, each with its line, so that whoever resolves them can point at it.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

mod bundled;
mod catalog;
mod error;
mod format;
mod http;
mod located;
mod overrides;
mod profile;
mod read;
mod reader;
mod scenario;
mod setting;
mod sql;
mod template;
mod value;
mod write;

pub use bundled::{bundled, bundled_profile};
pub use catalog::{Catalog, FINISHES, NOT_OBSERVED, RESULTS, Term, resolve, resolve_all};
pub use error::{
    Error, abridged, abridged_to, is_typo_of, nearest, position, refuse_unknown, same_name,
};
pub use format::json_schema;
pub use http::HttpRequest;
pub use located::Located;
pub use overrides::Overrides;
pub use profile::{Latency, Profile};
pub use read::{parse_scenario, read_scenario, read_without_actors};
pub use reader::{FORMAT, MAX_FILE_BYTES, MAX_LIST};
pub use scenario::{
    Actor, Budget, Copies, Expectation, MAX_PROCESSES, Pin, PinnedSteps, Purpose, Scenario, Variant,
};
pub use setting::Setting;
pub use sql::{ADDED_LOCK, Change, ChangeKind, Source, Sql};
pub use template::{Placeholder, Template};
pub use write::{to_commented_toml, to_toml};
