//! A team's own processes, run against a resource that they share. This crate knows no database.
//!
//! `supervisor` runs one process under a simulated clock, behind the proxy of a [`resource::Resource`].
//! `histories` records what each program sends after each sequence of replies, so that a search can
//! go back without running it again. `judge` says what a run that has ended violates.
#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

pub mod cleanup;
pub mod digest;
pub mod failure;
pub mod histories;
pub mod judge;
pub mod locked;
pub mod program;
pub mod progress;
pub mod readiness;
pub mod resource;
pub mod spellings;
pub mod supervisor;
pub mod terms;
pub mod time;
pub mod timeout;
pub mod values;
pub mod variant;
pub mod workload;
