//! Runs a protocol's code on madsim.
//!
//! Each process and the store is a node, requests cross the simulated network, and replicas lag by
//! simulated time. A seed decides everything, so a run is the same on every machine.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]
// Without the flag nothing can run, but all of it is compiled, so that callers need no `cfg`.
#![cfg_attr(not(madsim), allow(dead_code))]

pub mod latency;
mod processes;
mod run;
mod seeds;
mod shrink;

use std::sync::Arc;

use reparent_checker::Ending;
use reparent_model::Plan;
use reparent_scenarios::Error;

pub use seeds::{Options, simulate};

/// Fails, with the remedy, if this build cannot simulate.
pub fn available() -> Result<(), Error> {
    if cfg!(madsim) {
        return Ok(());
    }
    Err(Error::new(
        "this build cannot simulate, because it was made without `--cfg madsim`. From a clone, \
         rebuild with:\n  RUSTFLAGS=\"--cfg madsim\" cargo install --locked --force --git \"file://$PWD\" reparent",
    ))
}

/// How the run of one seed ends. For tests that compare the simulator with the checker.
#[doc(hidden)]
pub fn ending(plan: &Arc<Plan>, seed: u64) -> Result<Ending, String> {
    available().map_err(|error| error.to_string())?;
    let config =
        run::RunConfig { mode: run::RunMode::Record(None), ..run::RunConfig::new(plan, seed) };
    let run = run::run(config).map_err(|error| error.to_string())?;
    Ok(run.record.ending.expect("a recorded run that goes quiet has an ending"))
}
