//! One seeded run.

mod climate;
#[cfg(madsim)]
mod nodes;
mod stopwatch;
#[cfg(madsim)]
mod weather;
#[cfg(madsim)]
mod workload;

use std::sync::Arc;
use std::time::Duration;

use reparent_model::check::Ending;

use reparent_model::verdict::Census;
use reparent_model::{Plan, Protocol, Stop, Term, Violation};
use reparent_scenarios::Pin;

use crate::cast::{self, Cast, Cue};
pub(crate) use climate::{Climate, Timetable};
#[cfg(madsim)]
pub(crate) use nodes::run;
pub(crate) use stopwatch::Stopwatch;

#[cfg(not(madsim))]
pub(crate) fn run<P: Protocol>(_: Order<P>) -> Result<Run<P>, reparent_model::runner::Defect> {
    unreachable!("callers ask `available` first")
}

/// All that decides a run.
pub(crate) struct Order<P: Protocol> {
    /// It gives the protocol, the setup, the faults and the expectations.
    pub(crate) plan: Arc<Plan<P>>,
    pub(crate) cast: Cast<P>,
    pub(crate) seed: u64,
    pub(crate) climate: Climate,
    pub(crate) purpose: Purpose,
    /// Breaks off a run whose scripts repeat.
    pub(crate) stop: Stop,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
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

impl<P: Protocol> Order<P> {
    pub(crate) fn new(plan: &Arc<Plan<P>>, seed: u64) -> Self {
        Order {
            plan: Arc::clone(plan),
            cast: cast::of(plan),
            seed,
            climate: plan.sustained().map_or(Climate::Brief, Climate::Sustained),
            purpose: Purpose::Judge,
            stop: Stop::default(),
        }
    }
}

impl<P: Protocol> Clone for Order<P> {
    fn clone(&self) -> Self {
        Order {
            plan: Arc::clone(&self.plan),
            cast: Arc::clone(&self.cast),
            climate: self.climate.clone(),
            stop: self.stop.clone(),
            ..*self
        }
    }
}

/// What a run gave.
pub(crate) struct Run<P: Protocol> {
    /// The first violation of each property that the scenario's causes explain, and the first that
    /// they do not.
    pub(crate) violations: Vec<(Violation, bool)>,
    pub(crate) went_quiet: bool,
    /// The properties that a probe found violated.
    pub(crate) by_probes: Vec<Term>,
    pub(crate) census: Census,
    /// Empty unless it was asked for.
    pub(crate) record: Record<P::Op>,
    pub(crate) stopwatch: Option<Stopwatch<P>>,
}

/// One of the spans of a process between its crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Life {
    pub(crate) process: usize,
    pub(crate) number: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Record<Op> {
    /// What processes other than daemons began, in order.
    pub(crate) cues: Vec<(Life, Cue<Op>)>,
    pub(crate) steps: Vec<Step>,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) life: Life,
    pub(crate) at: Duration,
    /// The step in the words that the checker would use.
    pub(crate) pin: Pin,
}
