//! One seeded run.

#[cfg(madsim)]
mod fault_injector;
mod fault_profile;
#[cfg(madsim)]
mod nodes;
mod stopwatch;
#[cfg(madsim)]
mod workload;

use std::sync::Arc;
use std::time::Duration;

use reparent_checker::{Deadline, Ending, Statistics};
use reparent_model::{Plan, Term, Violation};
use reparent_scenarios::Pin;

use crate::processes::{self, Processes, ScheduledLine};
pub(crate) use fault_profile::{FaultProfile, LatencyProfile};
#[cfg(madsim)]
pub(crate) use nodes::run;
pub(crate) use stopwatch::Stopwatch;

#[cfg(not(madsim))]
pub(crate) fn run(_: RunConfig) -> Result<Run, reparent_checker::ModelError> {
    unreachable!("callers ask `available` first")
}

/// All that decides a run.
#[derive(Clone)]
pub(crate) struct RunConfig {
    /// It gives the protocol, the setup, the faults and the expectations.
    pub(crate) plan: Arc<Plan>,
    pub(crate) processes: Processes,
    pub(crate) seed: u64,
    pub(crate) profile: FaultProfile,
    pub(crate) mode: RunMode,
    /// Breaks off a run whose scripts repeat.
    pub(crate) deadline: Deadline,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum RunMode {
    Judge,
    /// To judge and keep a record, as far as the goal if there is one.
    Record(Option<Goal>),
    /// To time the first process's operation. Nothing is judged.
    Time,
}

/// A violation that is looked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub(crate) property: Term,
    /// Whether the scenario's causes must explain it or must not, if that matters.
    pub(crate) explained: Option<bool>,
    /// Whether it may take a probe to find it.
    pub(crate) needs_probes: bool,
}

impl Goal {
    pub(crate) fn is_met_by(&self, (found, explained): &(Violation, bool)) -> bool {
        found.property == self.property && self.explained.is_none_or(|wanted| wanted == *explained)
    }
}

impl RunConfig {
    pub(crate) fn new(plan: &Arc<Plan>, seed: u64) -> Self {
        RunConfig {
            plan: Arc::clone(plan),
            processes: processes::of(plan),
            seed,
            profile: plan.spec.sustained().map_or(FaultProfile::Brief, FaultProfile::Sustained),
            mode: RunMode::Judge,
            deadline: Deadline::default(),
        }
    }
}

/// What a run gave.
#[derive(Default)]
pub(crate) struct Run {
    /// The first violation of each property that the scenario's causes explain, and the first that
    /// they do not.
    pub(crate) violations: Vec<(Violation, bool)>,
    pub(crate) went_quiet: bool,
    /// The properties that a probe found violated.
    pub(crate) by_probes: Vec<Term>,
    pub(crate) statistics: Statistics,
    /// Empty unless it was asked for.
    pub(crate) record: Record,
    pub(crate) stopwatch: Option<Stopwatch>,
}

/// One of the spans of a process between its crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Incarnation {
    pub(crate) process: usize,
    pub(crate) number: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Record {
    /// What processes other than daemons began, in order.
    pub(crate) scheduled: Vec<(Incarnation, ScheduledLine)>,
    pub(crate) steps: Vec<LoggedStep>,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub(crate) struct LoggedStep {
    pub(crate) incarnation: Incarnation,
    pub(crate) at: Duration,
    /// The step in the words that the checker would use.
    pub(crate) pin: Pin,
}
