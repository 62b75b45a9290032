//! The exhaustive search: passes over the states, until one has seen its assumptions hold.

use std::sync::Arc;

use super::helpers::Helpers;
use super::observations::Observations;
use super::pass::{Pass, pass};
use super::preemptions::find_first;
use super::random::{FEW_RUNS, MANY_RUNS, abstraction_holds, warm_up};
use crate::error::ModelError;
use crate::graph::{Prefix, StateGraph};
use crate::limits::Limits;
use crate::reduce::partial_order;
use crate::reduce::partial_order::SharedGraph;
use crate::results::verdict::Coverage;
use crate::spec::resolved::Spec;
use crate::system::{Mode, Model};

/// A search of fewer states is worth neither a second thread nor many random runs.
const LARGE: u64 = 20_000;

pub(crate) const SUSTAINED: &str = "a sustained scenario can only be simulated";

/// Visits every state of `model`, or says in the observations why it did not. Gives back the
/// graph, unless an error has left it useless.
pub(crate) fn exhaust(
    model: &Arc<dyn Model>,
    mode: Mode,
    limits: &Limits,
) -> (Option<StateGraph>, Observations) {
    if model.spec().sustained().is_some() {
        return (None, Observations::stopped(SUSTAINED));
    }
    let limits = &if model.is_slow() { limits.for_slow_steps() } else { limits.clone() };
    let mut first = Observations::default();
    let (graph, mut seen) =
        match ModelError::catch("the protocol", || search(model, mode, limits, &mut first)) {
            Ok((graph, observations)) => (Some(graph), observations),
            Err(error) => (None, Observations::stopped(error)),
        };
    // A search that has come to its end should have seen all that the first runs have. If it has not, such a run
    // is judged again by what is now known, so that a run which has been announced is never simply forgotten.
    if seen.cut_short.is_none() {
        let known = seen.violations();
        first.runs.retain(|violated, run| {
            !known.contains(violated)
                && run.trace.take().is_some()
                && run.confirmed(model, *violated).is_ok_and(|trace| trace.is_some())
        });
        first.keep_only_confirmed();
        first.states = 0;
    } else {
        first.confirm_doubtful(model);
    }
    let states = seen.states.max(first.states);
    seen.merge(first);
    seen.states = states;
    (graph, seen)
}

/// What the runs of a slow model show before any pass is left in `first`.
fn search(
    model: &Arc<dyn Model>,
    mut mode: Mode,
    limits: &Limits,
    first: &mut Observations,
) -> Result<(StateGraph, Observations), ModelError> {
    mode.abstracts = mode.abstracts && abstraction_holds(model, limits)?;
    let steps = model.spec().pins().iter().map(|pin| pin.value.clone()).collect();
    let finds_first = model.is_slow() && mode.reduces;
    let is_coarse = finds_first && model.spec().pins().is_empty();
    let graph = StateGraph::new(
        model,
        Mode { is_coarse, ..mode },
        Prefix { steps, is_whole_run: false },
        None,
    )?;
    let mut helpers = Helpers::default();
    let prepare = |graph, runs, first: &mut Observations, helpers: &mut Helpers| match finds_first {
        true => {
            helpers.start(help, model, mode, limits).and_then(|()| find_first(graph, limits, first))
        }
        false => warm_up(graph, runs, limits),
    };
    let (mut graphs, mut is_large) = (vec![prepare(graph, FEW_RUNS, first, &mut helpers)?], false);
    let (mut seen, has_livelock) = loop {
        if let Some(why) = &first.cut_short {
            break (Observations::stopped(why), false);
        }
        let is_trial = !is_large && !model.is_slow();
        graphs.iter_mut().for_each(|graph| drop(partial_order::unmark(&mut graph.table)));
        while is_large
            && graphs.len() < limits.threads
            && let Some(fork) = graphs[0].fork()
        {
            graphs.push(fork);
        }
        let shared_graph = SharedGraph::of(&graphs);
        let limits_of_pass = limits.at_most(if is_trial { LARGE + 1 } else { u64::MAX });
        let Pass { mut seen, has_livelock } = pass(&mut graphs, shared_graph, limits_of_pass)?;
        is_large |= seen.states > LARGE;

        if seen.cut_short.is_none()
            && let Err(error) = verify(&mut graphs[0], &mut helpers)
        {
            seen.cut_short = Some(limits.reached(0).ok_or(error)?);
        }
        let later = SharedGraph::of(&graphs).filter(|_| seen.cut_short.is_none());
        let is_confirmed = later
            .is_none_or(|later| graphs.iter_mut().all(|graph| later.confirms(&mut graph.table)));
        let is_stopped = seen.cut_short.as_deref() == Some(Coverage::FAILED_FAST)
            || seen.cut_short.is_some() && limits.reached(0).is_some();
        let runs = if is_large { MANY_RUNS } else { FEW_RUNS };
        if is_stopped {
            break (seen, has_livelock);
        } else if graphs[0].table.system.is_invalidated() || graphs[0].has_unforeseen_loop() {
            let fresh = graphs[0].restart()?;
            graphs.clear();
            graphs.push(prepare(fresh, runs, first, &mut helpers)?);
        } else if is_trial && is_large {
            partial_order::keep_if_it_pays(&mut graphs[0].table);
            graphs = vec![warm_up(graphs.remove(0), runs, limits)?];
        } else if is_confirmed {
            break (seen, has_livelock);
        }
    };
    drop(helpers);
    seen.cut_short = seen.cut_short.take().or(vacuity(model.spec(), &seen, has_livelock));
    seen.add_exercised(&graphs);

    let mut graph = graphs.swap_remove(0);
    graph.table.changes = None;
    Ok((graph, seen))
}

fn help(model: &Arc<dyn Model>, mode: Mode, limits: &Limits) -> Result<(), ModelError> {
    search(model, mode, limits, &mut Observations::default()).map(drop)
}

/// Tests what a whole pass has taken on trust. The helpers take part, and may learn more until they have stopped.
fn verify(graph: &mut StateGraph, helpers: &mut Helpers) -> Result<(), ModelError> {
    let system = &mut graph.table.system;
    system.verify()?;
    if !system.is_invalidated() && helpers.stop()? { system.verify() } else { Ok(()) }
}

/// Why a search that has visited every state still says nothing of quiet ones.
fn vacuity(spec: &Spec, seen: &Observations, has_livelock: bool) -> Option<String> {
    if seen.went_quiet {
        return has_livelock.then(|| "some runs can never go quiet".into());
    }
    Some(match spec.pins().get(seen.pinned) {
        Some(pin) => {
            format!("the pinned step on line {} no longer fits; `replay` shows why", pin.line)
        }
        None => "no run ever goes quiet".into(),
    })
}
