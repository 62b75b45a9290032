//! Timing a protocol's move on the simulated clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use reparent_checker::{Deadline, Options};
use reparent_model::benchmark::{Measurement, Spread};
use reparent_model::{Definition, Plan};
use reparent_scenarios::{Error, Overrides, Profile, parse_scenario};

use crate::processes::Script;
use crate::run::{FaultProfile, LatencyProfile, Run, RunConfig, RunMode, run};

/// Unless told otherwise, as many moves are timed as make about this many requests and rows.
const WORK: u64 = 400_000;
const SAMPLES: (u64, u64) = (20, 1000);

/// What to time.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// A value for each axis of the protocol's benchmark.
    pub values: &'a [u64],
    /// The variant and the rules.
    pub overrides: &'a Overrides,
    /// How long requests take.
    pub profile: &'a Profile,
    pub seed: u64,
    /// How many moves to time, each with a seed of its own.
    pub samples: Option<u64>,
    /// Ends the work early, with an error.
    pub deadline: &'a Deadline,
}

/// The benchmark's plan for these `values`, and how often its daemons poll.
pub fn workload(
    definition: &Definition,
    values: &[u64],
    overrides: &Overrides,
    deadline: &Deadline,
) -> Result<(Arc<Plan>, Duration), Error> {
    let (name, benchmark) = (definition.catalog.name, definition.benchmark);
    let benchmark = benchmark.ok_or_else(|| Error::new(format!("{name} has no benchmark")))?;
    let workload = (benchmark.workload)(values);
    let scenario = parse_scenario(&format!("the benchmark of {name}"), &workload.scenario)?;
    let options = Options { deadline: deadline.clone(), ..Options::default() };
    Ok((Plan::within(definition, &scenario, overrides, &options)?, workload.poll_interval))
}

/// Times moves, on all of rayon's threads.
pub fn measure(definition: &Definition, request: &Request<'_>) -> Result<Measurement, Error> {
    crate::available()?;
    let go_on = || match request.deadline.is_interrupted() {
        true => Err(Error::new(Deadline::INTERRUPTED)),
        false => Ok(()),
    };
    go_on()?;
    let (plan, poll_interval) =
        workload(definition, request.values, request.overrides, request.deadline)?;
    let latency = |kind: &&'static str| Ok((*kind, request.profile.of(kind)?.clone()));
    let latencies =
        plan.store.constants().kinds.iter().map(latency).collect::<Result<_, Error>>()?;
    let mut config = RunConfig::new(&plan, request.seed);
    config.profile = FaultProfile::Profiled(Arc::new(LatencyProfile { latencies, poll_interval }));
    config.mode = RunMode::Time;
    config.deadline = request.deadline.clone();
    Arc::make_mut(&mut config.processes)[0].script = Script::Repeats(1);

    let sample = |index: u64| {
        go_on()?;
        let seed = request.seed.wrapping_add(index);
        let run = run(RunConfig { seed, ..config.clone() }).map_err(|error| error.to_string());
        go_on()?;
        let sample = run.and_then(|run| Sample::of(run, definition));
        sample.map_err(|why| {
            Error::new(format!("with seed {seed}, {why}")).within(&plan.spec.scenario.name)
        })
    };
    let first = sample(0)?;
    let count = request.samples.unwrap_or((WORK / first.work).clamp(SAMPLES.0, SAMPLES.1));
    let mut samples: Vec<_> = (1..count)
        .into_par_iter()
        .map(sample)
        .collect::<Vec<_>>()
        .into_iter()
        .collect::<Result<_, _>>()?;
    samples.push(first);

    let mut trips = BTreeMap::<_, Vec<_>>::new();
    for (kind, took) in samples.iter().flat_map(|sample| &sample.trips) {
        trips.entry(*kind).or_default().push(f64::from(*took) / 1000.0);
    }
    let spread =
        |metric: usize| Spread::of(samples.iter().map(|sample| sample.figures[metric]).collect());
    Ok(Measurement {
        values: request.values.to_vec(),
        variant: plan.spec.scenario.variant.value,
        samples: count,
        spreads: (0..samples[0].figures.len()).map(spread).collect(),
        requests: trips.into_iter().map(|(kind, trips)| (kind, Spread::of(trips))).collect(),
    })
}

/// One timed move.
struct Sample {
    /// In the order of [`Definition::metrics`].
    figures: Vec<f64>,
    /// The kind and the microseconds of the move's first requests.
    trips: Vec<(&'static str, u32)>,
    work: u64,
}

impl Sample {
    /// Of a move with more requests than this, only the first are kept.
    const MAX_TRIPS: usize = 1000;

    fn of(run: Run, definition: &Definition) -> Result<Sample, String> {
        let stopwatch = run.stopwatch.expect("a timed run has a stopwatch");
        let took = stopwatch.took.clone().ok_or("the move never returns")??;
        if stopwatch.is_stale() {
            return Err("a copy of the parent is never brought up to date".into());
        }
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        let gauged =
            stopwatch.gauged().into_iter().flat_map(|(stale, count)| [millis(stale), count as f64]);
        let units = definition.store.constants().units.len();
        let declared =
            [millis(took)].into_iter().chain(gauged).take(definition.metrics().len() - units);
        let micros = |(kind, took): &(_, Duration)| {
            (*kind, u32::try_from(took.as_micros()).unwrap_or(u32::MAX))
        };
        Ok(Sample {
            figures: declared.chain(stopwatch.units[..units].iter().copied()).collect(),
            trips: stopwatch.trips.iter().take(Self::MAX_TRIPS).map(micros).collect(),
            work: 1 + run.statistics.requests + stopwatch.items,
        })
    }
}
