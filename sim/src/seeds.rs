//! Many seeds of one scenario.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rayon::prelude::*;
use reparent_checker::{
    Counterexample, Coverage, Deadline, Effort, ModelError, ScenarioResult, Statistics, Trace,
    conclude,
};
use reparent_model::{Plan, Term, Violation};
use reparent_scenarios::Error;

use crate::run::{Run, RunConfig, run};
use crate::shrink::shrink;

/// How many seeds are run unless told otherwise.
const SEEDS: u64 = 1000;
const SEEDS_IF_SUSTAINED: u64 = 4;

/// Which runs to make.
#[derive(Clone, Default)]
pub struct Options {
    pub seed: u64,
    /// How many consecutive seeds. By default, all that fit in `duration` if that is given.
    pub seeds: Option<u64>,
    /// How long to run seeds for. Shrinking what they find comes on top.
    pub duration: Option<Duration>,
    /// Which share of the seeds to run, counted from 0, and of how many shares.
    pub shard: Option<(u64, u64)>,
    /// Called after each seed.
    pub progress: Option<Arc<dyn Fn() + Send + Sync>>,
    /// Ends the work early, which leaves it inconclusive.
    pub deadline: Deadline,
}

impl Options {
    /// The first seed for a scenario and how many follow, which in a shard may be none.
    pub fn range(&self, is_sustained: bool) -> Result<(u64, u64), Error> {
        let count = self.seeds.unwrap_or(match self.duration {
            Some(_) => (u64::MAX - self.seed).clamp(1, 1 << 48),
            None if is_sustained => SEEDS_IF_SUSTAINED,
            None => SEEDS,
        });
        if count.checked_sub(1).and_then(|more| self.seed.checked_add(more)).is_none() {
            let why = format!("there must be a seed to run, and none past {}", u64::MAX);
            return Err(Error::new(why));
        }
        let (share, shares) = self.shard.unwrap_or((0, 1));
        let edge =
            |share: u64| (u128::from(count) * u128::from(share)).div_ceil(shares.into()) as u64;
        Ok((self.seed.saturating_add(edge(share)), edge(share + 1) - edge(share)))
    }
}

/// What many seeds gave. Each finding is kept with its lowest seed, whichever thread met it first.
#[derive(Default)]
struct Totals {
    violations: BTreeMap<(Term, bool), (u64, Violation)>,
    statistics: Statistics,
    error: Option<(u64, String)>,
    /// How many seeds were run to their end.
    finished: u64,
}

impl Totals {
    fn of(seed: u64, run: Result<Run, ModelError>) -> Totals {
        match run {
            Ok(run) => Totals {
                violations: (run.violations.into_iter())
                    .map(|(found, explained)| ((found.property, explained), (seed, found)))
                    .collect(),
                finished: run.went_quiet.into(),
                statistics: if run.went_quiet { run.statistics } else { met_only(run.statistics) },
                error: None,
            },
            Err(error) => Totals { error: Some((seed, error.to_string())), ..Totals::default() },
        }
    }

    fn merge(mut self, other: Totals) -> Totals {
        for (kind, found) in other.violations {
            if self.violations.get(&kind).is_none_or(|(seed, _)| found.0 < *seed) {
                self.violations.insert(kind, found);
            }
        }
        self.statistics.add(&other.statistics);
        self.error = self.error.into_iter().chain(other.error).min();
        self.finished += other.finished;
        self
    }
}

/// A run that is cut off is not counted, but what it has met has been reached.
fn met_only(whole: Statistics) -> Statistics {
    Statistics { situations: whole.situations, ..Statistics::default() }
}

/// How many copies stand for any number.
const COPIES_FOR_ANY: usize = 3;

/// Runs `plan` once for each seed, on all of rayon's threads, and shrinks the first run that
/// violates each property. Pinned steps are not followed.
pub fn simulate(plan: &Arc<Plan>, options: &Options) -> Result<ScenarioResult, Error> {
    crate::available()?;
    if let Some(fact) = plan.spec.scenario.observed.first() {
        let why =
            "a scenario with `observed` is for `explain` and `check`, and cannot be simulated";
        return Err(Error::new(why).at(fact.line).within(&plan.spec.scenario.name));
    }
    if !plan.spec.unbounded_actors().is_empty() {
        let mut result =
            simulate(&plan.for_scenario(&plan.spec.instance(&|_| COPIES_FOR_ANY))?, options)?;
        result.notes.push(format!("A simulation takes \"any\" for {COPIES_FOR_ANY} copies."));
        return Ok(result);
    }
    let (first, count) = options.range(plan.spec.sustained().is_some())?;
    let base = RunConfig::new(plan, first);
    let next = AtomicU64::new(0);
    let work = |_| {
        let mut totals = Totals::default();
        let take = |taken: u64| {
            let may_begin = taken < count && (taken == 0 || !base.deadline.is_interrupted());
            let may_begin = may_begin && !options.deadline.is_interrupted();
            may_begin.then_some(taken + 1)
        };
        while let Ok(index) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            let seed = first + index;
            totals = totals.merge(Totals::of(seed, run(RunConfig { seed, ..base.clone() })));
            options.progress.iter().for_each(|progress| progress());
        }
        totals
    };
    let workers = (0..rayon::current_num_threads()).into_par_iter().with_max_len(1);
    let mut totals = stopping(options, &base.deadline, || {
        workers.map(work).reduce(Totals::default, Totals::merge)
    });

    let is_interrupted = options.deadline.is_interrupted();
    let shrunk = totals.violations.par_iter().map(|(&(property, explained), (seed, found))| {
        let config = RunConfig { seed: *seed, deadline: options.deadline.clone(), ..base.clone() };
        match shrink(config, property, explained) {
            Err(_) if options.deadline.is_interrupted() => Ok(Counterexample {
                property: property.into(),
                explained,
                trace: Some(Trace::without_steps(found.into())),
                seed: Some(*seed),
            }),
            shrunk => shrunk.map_err(|error| (*seed, error.to_string())),
        }
    });
    let mut counterexamples = Vec::new();
    for counterexample in shrunk.collect::<Vec<_>>() {
        match counterexample {
            Ok(counterexample) => counterexamples.push(counterexample),
            Err(error) => _ = totals.error.get_or_insert(error),
        }
    }
    let cut_short = match totals.error {
        Some((seed, error)) => Some(format!("with seed {seed}, {error}")),
        None if is_interrupted
            || options.deadline.is_interrupted() && !counterexamples.is_empty() =>
        {
            Some(Deadline::INTERRUPTED.into())
        }
        None if totals.finished == 0 => Some("no run was finished in the time given".into()),
        None => (plan.spec.sustained().is_some() && totals.statistics.operations == 0)
            .then(|| "the waits leave no time for an operation".into()),
    };
    let coverage = Coverage::new(Effort::Seeds { first, count: totals.finished }, cut_short);
    let mut met = plan.spec.catalog.situations.to_vec();
    met.retain(|situation| totals.statistics.situations.contains_key(situation.name));
    let mut result = conclude(&**plan, coverage, &counterexamples, &met);
    if plan.spec.sustained().is_some() {
        result.bounds.operations = (totals.statistics.operations / totals.finished.max(1)) as usize;
    }
    result.add_default_faults(&plan.spec, &|fault| {
        totals.statistics.troubles.contains_key(fault.name)
    });
    result.statistics = Some(totals.statistics);
    Ok(result)
}

/// Inside a simulation every clock is fake, so a thread outside keeps the time.
fn stopping<T>(options: &Options, deadline: &Deadline, work: impl FnOnce() -> T) -> T {
    let real = options.deadline.within(options.duration);
    std::thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while !real.is_over()
                && done.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
            {
            }
            deadline.interrupt();
        });
        work()
    })
}
