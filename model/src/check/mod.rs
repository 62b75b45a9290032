//! The model checker.
//!
//! A future cannot be copied or hashed, but the answers it has had can. The checker interns each
//! point that an operation reaches, and each state of the store, so that a state of the whole
//! system is a few small integers, and has stateright visit them all. A violation is then searched
//! for again, cheapest run first, and that run is repeated with real numbers before it is reported.

mod engine;
mod exchanges;
mod explorer;
mod focus;
mod intern;
mod judge;
mod moves;
mod network;
mod nodes;
mod progress;
mod replay;
mod search;
mod shortest;
mod state;
mod stepper;
mod tell;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use replay::{Replay, Replayed, confirm, replay};
#[doc(hidden)]
pub use stepper::{Choice, Stepper, stepper};

use crate::operation::Defect;
use crate::story::Story;
use crate::verdict::{Coverage, Effort, ScenarioResult, Sighting};
use crate::{Plan, Protocol, Stop, Term};
use engine::Mode;
use explorer::Explorer;
use search::Findings;
use shortest::Goal;

/// Limits on a check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The most states to visit.
    pub max_states: u64,
    /// The longest to search.
    pub timeout: Option<Duration>,
    /// Whether to merge, fuse, forget and use symmetry. No verdict depends on it.
    pub reduce: bool,
    /// Ends the search early.
    pub stop: Stop,
}

impl Default for Options {
    fn default() -> Self {
        Options { max_states: 20_000_000, timeout: None, reduce: true, stop: Stop::default() }
    }
}

/// [`Options`] for a search that has begun.
#[derive(Clone, Debug)]
struct Limits {
    max_states: u64,
    deadline: Option<Instant>,
    stop: Option<Stop>,
}

impl Limits {
    const NONE: Limits = Limits { max_states: u64::MAX, deadline: None, stop: None };

    fn starting_now(options: &Options) -> Self {
        let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Limits { max_states: options.max_states, deadline, stop: Some(options.stop.clone()) }
    }

    /// Why a search that has visited this many states may not visit another.
    fn exceeded(&self, states: u64) -> Option<String> {
        if states >= self.max_states {
            return Some(format!("the search stopped at its limit of {} states", self.max_states));
        }
        if self.stop.as_ref().is_some_and(Stop::is_requested) {
            return Some(Coverage::INTERRUPTED.into());
        }
        let late =
            states.is_multiple_of(64) && self.deadline.is_some_and(|end| Instant::now() >= end);
        late.then(|| "the search ran out of time".into())
    }
}

/// Explores every run of `plan`.
pub fn check<P: Protocol>(plan: &Arc<Plan<P>>, options: &Options) -> ScenarioResult {
    let limits = &Limits::starting_now(options);
    let (explorer, mut findings) = search::exhaust(plan, Mode::checking(options), limits);
    let mut sightings = Vec::new();
    if let Some(mut explorer) = explorer {
        match sight(&mut explorer, &findings, limits) {
            Ok(found) => sightings = found,
            Err(defect) => findings.cut_short = Some(defect.to_string()),
        }
    }
    let coverage = Coverage::new(Effort::States(findings.states), findings.cut_short.clone());
    ScenarioResult::new(plan, coverage, &sightings, &findings.situations::<P>())
}

/// Finds a shortest run for each violation, and repeats it with real numbers.
fn sight<P: Protocol>(
    explorer: &mut Explorer<P>,
    findings: &Findings,
    limits: &Limits,
) -> Result<Vec<Sighting>, Defect> {
    let plan = Arc::clone(&explorer.engine.plan);
    let violations = findings.violations(&plan);
    let goals: Vec<_> = violations
        .iter()
        .map(|&(property, explained)| Goal::violation(property, Some(explained)))
        .collect();
    let stories = Defect::catch("the checker", || shortest::stories(explorer, &goals, limits))??;
    let mut sightings = Vec::new();
    for (((property, explained), goal), story) in violations.into_iter().zip(goals).zip(stories) {
        let story = story.map(|story| replay::repeat(&plan, &story, goal)).transpose()?.flatten();
        sightings.push(Sighting { property, explained, story, seed: None });
    }
    Ok(sightings)
}

/// A shortest run that violates `property`, if one is found within `max_states`.
#[doc(hidden)]
pub fn shortest<P: Protocol>(
    plan: &Arc<Plan<P>>,
    property: Term,
    explained: bool,
    max_states: u64,
) -> Result<Option<Story>, Defect> {
    let (mode, goal) =
        (Mode::checking(&Options::default()), Goal::violation(property, Some(explained)));
    let limits = Limits { max_states, ..Limits::NONE };
    let search = || {
        let explorer = |assumptions| Explorer::new(plan, mode, Default::default(), assumptions);
        let mut assumptions = search::scout(explorer(Default::default())?)?;
        loop {
            let mut explorer = explorer(assumptions)?;
            let stories = shortest::stories(&mut explorer, &[goal], &limits);
            if !explorer.engine.is_overturned() {
                return stories;
            }
            assumptions = explorer.engine.into_assumptions();
        }
    };

    let story = Defect::catch("the protocol", search)??.remove(0).filter(|story| story.shortest);
    Ok(story.map(|story| replay::repeat(plan, &story, goal)).transpose()?.flatten())
}

/// How a run has ended. For tests that compare one way of running a scenario with another.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ending {
    /// The store, as the monitor describes it.
    pub store: Vec<String>,
    /// For each process, its actor's index and its results so far. Sorted.
    pub results: Vec<(usize, Vec<String>)>,
}

/// All that an exhaustive search saw. For the same tests.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub endings: BTreeSet<Ending>,
    /// Each violated property, and whether a named cause explained it.
    pub violations: BTreeSet<(&'static str, bool)>,
    pub met: BTreeSet<&'static str>,
}

/// Collects every ending of `plan`, or says why it could not.
#[doc(hidden)]
pub fn survey<P: Protocol>(plan: &Arc<Plan<P>>, options: &Options) -> Result<Survey, String> {
    let mode = Mode { keep_results: true, ..Mode::checking(options) };
    let (_, findings) = search::exhaust(plan, mode, &Limits::starting_now(options));
    let survey = Survey {
        violations: findings
            .violations(plan)
            .into_iter()
            .map(|(p, explained)| (p.name, explained))
            .collect(),
        met: findings.situations::<P>().into_iter().map(|situation| situation.name).collect(),
        endings: findings.endings,
    };
    findings.cut_short.map_or(Ok(survey), Err)
}
