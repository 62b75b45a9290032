//! Runs a protocol's code on madsim.
//!
//! Each process and the store is a node, requests cross the simulated network, and replicas lag by
//! simulated time. A seed decides everything, so a run is the same on every machine.

#[cfg(madsim)]
mod run;

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use reparent_model::check::{self, Ending};
use reparent_model::runner::Defect;
use reparent_model::verdict::{Coverage, Effort, ScenarioResult, Sighting};
use reparent_model::{Plan, Protocol, Term};
use reparent_scenarios::{Error, Pin};

/// Which runs to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The first seed.
    pub seed: u64,
    /// How many consecutive seeds.
    pub seeds: u64,
}

impl Default for Options {
    fn default() -> Self {
        Options { seed: 0, seeds: 1000 }
    }
}

/// What one seed gave.
#[derive(Debug, Default)]
struct Run {
    /// Each violated property, and whether the scenario's causes explain it.
    violations: Vec<(Term, bool)>,
    met: Vec<Term>,
    /// The steps and the ending, if they were asked for.
    record: Option<(Vec<Pin>, Ending)>,
}

/// Fails, with the remedy, if this build cannot simulate.
pub fn available() -> Result<(), Error> {
    if cfg!(madsim) {
        return Ok(());
    }
    Err(Error::new(
        "this build cannot simulate, because it was made without `--cfg madsim`. From a clone, \
         rebuild with:\n  RUSTFLAGS=\"--cfg madsim\" cargo install --locked --force --path .",
    ))
}

#[cfg(madsim)]
use run::run;

#[cfg(not(madsim))]
fn run<P: Protocol>(_: &Arc<Plan<P>>, _: u64, _: bool) -> Result<Run, Defect> {
    unreachable!("callers ask `available` first")
}

/// What many seeds gave. Each finding is kept with its lowest seed, whichever thread met it first.
#[derive(Default)]
struct Tally {
    violations: BTreeMap<(Term, bool), u64>,
    met: Vec<Term>,
    defect: Option<(u64, String)>,
}

impl Tally {
    fn of(seed: u64, run: Result<Run, Defect>) -> Tally {
        match run {
            Ok(run) => Tally {
                violations: run.violations.into_iter().map(|violation| (violation, seed)).collect(),
                met: run.met,
                defect: None,
            },
            Err(defect) => Tally { defect: Some((seed, defect.to_string())), ..Tally::default() },
        }
    }

    fn merge(mut self, other: Tally) -> Tally {
        for (violation, seed) in other.violations {
            self.violations
                .entry(violation)
                .and_modify(|least| *least = seed.min(*least))
                .or_insert(seed);
        }
        self.met.extend(other.met);
        self.met.sort();
        self.met.dedup();
        self.defect = self.defect.into_iter().chain(other.defect).min();
        self
    }
}

/// Runs `plan` once for each seed, on all of rayon's threads. Pinned steps are not followed.
pub fn simulate<P: Protocol>(
    plan: &Arc<Plan<P>>,
    options: &Options,
) -> Result<ScenarioResult, Error> {
    available()?;
    let last = (options.seeds.checked_sub(1)).and_then(|more| options.seed.checked_add(more));
    let last = last.ok_or_else(|| {
        Error::new(format!("there must be a seed to run, and none past {}", u64::MAX))
    })?;
    let tallies =
        (options.seed..=last).into_par_iter().map(|seed| Tally::of(seed, run(plan, seed, false)));
    let mut tally = tallies.reduce(Tally::default, Tally::merge);

    let mut sightings = Vec::new();
    for ((property, explained), seed) in tally.violations {
        let steps =
            run(plan, seed, true).map(|run| run.record.map(|(steps, _)| steps).unwrap_or_default());
        match steps.and_then(|steps| check::confirm(plan, steps, property)) {
            Ok(story) => sightings.push(Sighting { property, explained, story, seed: Some(seed) }),
            Err(defect) => _ = tally.defect.get_or_insert((seed, defect.to_string())),
        }
    }
    let effort = Effort::Seeds { first: options.seed, count: options.seeds };
    let coverage = Coverage::new(
        effort,
        tally.defect.map(|(seed, defect)| format!("with seed {seed}, {defect}")),
    );
    Ok(ScenarioResult::new(plan, coverage, &sightings, &tally.met))
}

/// How the run of one seed ends. For tests that compare the simulator with the checker.
#[doc(hidden)]
pub fn ending<P: Protocol>(plan: &Arc<Plan<P>>, seed: u64) -> Result<Ending, String> {
    available().map_err(|error| error.to_string())?;
    let run = run(plan, seed, true).map_err(|defect| defect.to_string())?;
    Ok(run.record.expect("a record was asked for").1)
}
