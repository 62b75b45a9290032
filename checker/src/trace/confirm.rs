//! Repeating given steps with real numbers and no reductions.

use std::sync::Arc;

use reparent_scenarios::Pin;

use super::render::render;
use super::steps::Trace;
use crate::error::ModelError;
use crate::graph::{Prefix, StateGraph};
use crate::limits::Limits;
use crate::search::shortest::{Goal, SearchOrder, paths};
use crate::system::{Mode, Model};

/// A step does not say which old version a stale read has seen, so many runs can fit the same steps.
/// Beyond this many states, any of them will do.
const STATES_FOR_CHEAPEST: u64 = 10_000;

/// The run that begins with `steps`, as far as its violation of this property, if it has one.
pub fn confirm(
    model: Arc<dyn Model>,
    steps: Vec<Pin>,
    property: &str,
    max_states: u64,
) -> Result<Option<Trace>, ModelError> {
    let goal = Goal::violation(model.spec().property(property)?, None);
    repeat(&model, steps, goal, &Limits::NONE.at_most(max_states))
}

/// The graph whose runs are those that `steps` fit.
pub(crate) fn following(model: &Arc<dyn Model>, steps: Vec<Pin>) -> Result<StateGraph, ModelError> {
    StateGraph::new(model, Mode::EXACT, Prefix { steps, is_whole_run: true }, None)
}

/// The trace of `steps` as far as `goal`, if they still reach it.
pub(crate) fn repeat(
    model: &Arc<dyn Model>,
    steps: Vec<Pin>,
    goal: Goal,
    limits: &Limits,
) -> Result<Option<Trace>, ModelError> {
    ModelError::catch("the protocol", || {
        let mut graph = following(model, steps)?;
        loop {
            let trace = trace_in(&mut graph, goal, limits);
            // Another thread may have taught a slow system something meanwhile.
            if matches!(trace, Ok(Some(_)))
                || !(model.is_slow() && graph.table.system.is_invalidated())
            {
                return trace;
            }
            graph = graph.restart()?;
        }
    })
}

fn trace_in(
    graph: &mut StateGraph,
    goal: Goal,
    limits: &Limits,
) -> Result<Option<Trace>, ModelError> {
    match goal {
        Goal::Quiet { met } => graph.table.tracked = met,
        Goal::Violation { property, .. } => graph.table.system.set_judged(1 << property),
        Goal::Furthest => {}
    }
    let few = limits.at_most(STATES_FOR_CHEAPEST);
    let mut path = paths(graph, &[goal], SearchOrder::CheapestFirst, &few)?.remove(0);
    if path.is_none() {
        path = paths(graph, &[goal], SearchOrder::DepthFirst, limits)?.remove(0);
    }
    path.map(|path| render(graph, &path, goal)).transpose()
}
