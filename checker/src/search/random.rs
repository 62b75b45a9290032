//! Random runs, which test a search's assumptions before it relies on them.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::error::ModelError;
use crate::graph::{Prefix, StateGraph};
use crate::limits::Limits;
use crate::system::{Mode, Model};

pub(crate) const FEW_RUNS: usize = 64;
pub(crate) const MANY_RUNS: usize = 4000;
const RUNS_ON_ABSTRACTION: usize = 8;
/// A warm-up ends once half of its runs in a row, or this many, have found no new change of the
/// shared state. With fewer it misses rare shared states, and no step is ample in those.
const MAX_RUNS_IN_VAIN: usize = 256;
const MAX_STEPS: usize = 200;

fn run(graph: &mut StateGraph, rng: &mut SmallRng) -> Result<(), ModelError> {
    let (mut state, mut successors) = (graph.start.clone(), Vec::new());
    for _ in 0..MAX_STEPS {
        successors.clear();
        graph.expand(&state, &mut successors)?;
        let Some(next) = successors.choose(rng) else { break };
        state = next.state.clone();
    }
    Ok(())
}

/// A graph like this one, whose assumptions up to so many `runs` have not invalidated.
pub(crate) fn warm_up(
    mut graph: StateGraph,
    runs: usize,
    limits: &Limits,
) -> Result<StateGraph, ModelError> {
    let (mut rng, mut in_vain) = (SmallRng::seed_from_u64(runs as u64), 0);
    let max_in_vain = (runs / 2).min(MAX_RUNS_IN_VAIN);
    for _ in 0..runs {
        let is_stopped = limits.reached(0).is_some();
        if !graph.table.mode.reduces || in_vain == max_in_vain || is_stopped {
            break;
        }
        let changes = |graph: &StateGraph| graph.table.changes.as_ref().map(|all| all.len());
        let known = changes(&graph);
        run(&mut graph, &mut rng)?;
        in_vain = if changes(&graph) == known { in_vain + 1 } else { 0 };
        if graph.table.system.is_invalidated() {
            (graph, in_vain) = (graph.restart()?, 0);
        }
    }
    graph.may_loop |= graph.has_unforeseen_loop();
    Ok(graph)
}

/// Whether some runs without the model's abstraction keep the promise that it rests on.
pub(crate) fn abstraction_holds(
    model: &Arc<dyn Model>,
    limits: &Limits,
) -> Result<bool, ModelError> {
    if !model.has_abstraction() {
        return Ok(true);
    }
    let mode = Mode { abstracts: false, partial_order: false, ..Mode::checking(true) };
    let mut graph = StateGraph::new(model, mode, Prefix::default(), None)?;
    let rng = &mut SmallRng::seed_from_u64(0);
    for _ in (0..RUNS_ON_ABSTRACTION).take_while(|_| limits.reached(0).is_none()) {
        run(&mut graph, rng)?;
    }
    Ok(!graph.table.system.refutes_abstraction())
}
