//! From an exhaustive search to a shortest trace of each violation.

use std::sync::Arc;

use super::exhaustive::exhaust;
use super::observations::{Observations, Violated};
use super::shortest::{Goal, Path, SearchOrder, paths};
use super::trail::Trail;
use crate::error::ModelError;
use crate::graph::StateGraph;
use crate::limits::Limits;
use crate::results::conclude::Counterexample;
use crate::system::{Fusing, Mode, Model};
use crate::trace::confirm::repeat;
use crate::trace::render::render;
use crate::trace::steps::Trace;

/// How many times the states of the reduced search may be spent on finding a shortest run.
const SHORTEST_FACTOR: u64 = 4;
/// The most in any case. Beyond this, that one thread would outlast the check.
const MAX_STATES_FOR_SHORTEST: u64 = 500_000;
/// How many states are spent on finding runs without needless stale reads.
const STATES_FOR_FRESH_READS: u64 = 200_000;

/// How many states are spent on each way of following a trail, once the search has been told to stop.
const STATES_AFTER_STOP: u64 = 20_000;

/// Searches `model`, and finds a trace for those of its violations that are `wanted`.
pub(crate) fn search(
    model: &Arc<dyn Model>,
    mode: Mode,
    limits: &Limits,
    wanted: &dyn Fn(&Violated) -> bool,
) -> (Observations, Vec<Counterexample>) {
    let (mut graph, mut seen) = exhaust(model, mode, limits);
    let violations = Vec::from_iter(seen.violations().into_iter().filter(wanted));
    let goals = Vec::from_iter(
        violations.iter().map(|&(it, explained)| Goal::violation(it, Some(explained))),
    );
    let found = ModelError::catch("the checker", || {
        graph.iter_mut().for_each(StateGraph::reopen_decided);
        let max_states = seen.states.saturating_mul(SHORTEST_FACTOR).min(MAX_STATES_FOR_SHORTEST);
        // In a slow model, a shortest run is cheap only once every step is in the table.
        let mut traces =
            match graph.as_mut().filter(|_| seen.cut_short.is_none() || !model.is_slow()) {
                Some(graph) => shortest_traces(graph, &goals, limits, max_states)?,
                None => vec![None; goals.len()],
            };
        for ((trace, goal), violated) in traces.iter_mut().zip(&goals).zip(&violations) {
            if let (None, Some(run)) = (&trace, seen.runs.get_mut(violated)) {
                *trace = run.confirmed(model, *violated).ok().flatten().cloned();
            }
            if let (None, Some(graph), Some(trail)) =
                (&trace, &mut graph, seen.trails.get(violated))
            {
                graph.reopen_decided();
                // A system that has learnt more since may no longer have the same steps.
                *trace = retrace(graph, *goal, trail, limits).or_else(|error| {
                    graph.table.system.is_invalidated().then_some(None).ok_or(error)
                })?;
            }
        }
        let counterexample = |(violated, trace)| Counterexample::new(model.spec(), violated, trace);
        Ok(violations.into_iter().zip(traces).map(counterexample).collect())
    });
    let found = found.unwrap_or_else(|error| {
        seen.cut_short = Some(error.to_string());
        Vec::new()
    });
    (seen, found)
}

/// The trace of a violation that a pass has seen at the end of `trail`.
fn retrace(
    graph: &mut StateGraph,
    goal: Goal,
    trail: &Trail,
    limits: &Limits,
) -> Result<Option<Trace>, ModelError> {
    graph.table.set_fusing(Fusing::Lagging);
    let mut through = trail.states();
    through.insert(graph.start.shared);
    // Many copies of an actor can take their reads in more orders than anyone would wait for.
    let states = if limits.reached(0).is_some() { STATES_AFTER_STOP } else { u64::MAX };
    let limits = limits.last_resort().at_most(states);
    for order in [SearchOrder::Through(&through), SearchOrder::DeepThrough(&through)] {
        if let Some(path) = paths(graph, &[goal], order, &limits)?.remove(0) {
            return with_real_numbers(graph, &path, goal, false, &limits);
        }
    }
    Ok(None)
}

fn with_real_numbers(
    graph: &mut StateGraph,
    path: &Path,
    goal: Goal,
    shortest: bool,
    limits: &Limits,
) -> Result<Option<Trace>, ModelError> {
    let steps = render(graph, path, goal)?.pins();
    let trace = repeat(&graph.table.model, steps, goal, limits)?;
    Ok(trace.map(|trace| Trace { shortest, ..trace }))
}

/// A trace with real numbers for each goal, if the limits allow. It is a shortest one if that takes
/// no more than `max_states`.
pub(crate) fn shortest_traces(
    graph: &mut StateGraph,
    goals: &[Goal],
    limits: &Limits,
    max_states: u64,
) -> Result<Vec<Option<Trace>>, ModelError> {
    let fresh_reads = (Fusing::Constant, SearchOrder::CheapestFirst, STATES_FOR_FRESH_READS);
    let attempts =
        graph.table.system.has_lagging_reads().then_some(fresh_reads).into_iter().chain([
            (Fusing::Lagging, SearchOrder::CheapestFirst, max_states.max(STATES_FOR_FRESH_READS)),
            (Fusing::Lagging, SearchOrder::DepthFirst, u64::MAX),
        ]);
    let (mut traces, mut open) = (vec![None; goals.len()], Vec::from_iter(0..goals.len()));
    for (fusing, order, states) in attempts {
        if open.is_empty() {
            break;
        }
        graph.table.set_fusing(fusing);
        let is_shortest = order == SearchOrder::CheapestFirst;
        let limits = limits.at_most(states);
        let wanted = Vec::from_iter(open.iter().map(|index| goals[*index]));
        for (index, path) in
            std::mem::take(&mut open).into_iter().zip(paths(graph, &wanted, order, &limits)?)
        {
            let Some(path) = path else {
                open.push(index);
                continue;
            };
            traces[index] =
                with_real_numbers(graph, &path, goals[index], is_shortest, &Limits::NONE)?;
        }
    }
    Ok(traces)
}
