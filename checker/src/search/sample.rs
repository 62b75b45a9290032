//! Random schedules, for a scenario that is too large to exhaust.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::shortest::{End, Goal, Path};
use crate::deadline::Deadline;
use crate::error::ModelError;
use crate::graph::StateGraph;
use crate::results::conclude::{Counterexample, conclude};
use crate::results::verdict::{Coverage, Effort, ScenarioResult};
use crate::system::Model;
use crate::trace::render::render;

/// A run switches to another process at each step with one of these chances. Some races need
/// one process to get far ahead, and others need steps to alternate.
const SWITCH_CHANCES: [f64; 4] = [0.1, 0.25, 0.5, 1.0];
/// The chance that a step suffers a fault, where one could strike.
const FAULT_CHANCE: f64 = 0.2;

/// Runs `model` once for each of `seeds`, which follow one another. A trace is the shortest run that was seen.
pub fn sample(
    model: Arc<dyn Model>,
    seeds: &mut dyn Iterator<Item = u64>,
    deadline: &Deadline,
) -> ScenarioResult {
    let (mut first, mut count, mut found) = (None, 0, Vec::new());
    let mut shortest = vec![None::<(u64, Path)>; model.spec().properties.len()];
    let sampled = ModelError::catch("the protocol", || {
        let mut graph = StateGraph::exact(Arc::clone(&model))?;
        let ended =
            sample_into(&mut shortest, &mut graph, seeds, deadline, (&mut first, &mut count));
        for (property, (seed, path)) in
            shortest.iter().enumerate().filter_map(|(index, best)| Some((index, best.as_ref()?)))
        {
            let trace = render(&mut graph, path, Goal::violation(property, None)).ok();
            found.push(Counterexample {
                seed: Some(*seed),
                ..Counterexample::new(model.spec(), (property, false), trace)
            });
        }
        ended
    });
    let cut_short = deadline
        .is_interrupted()
        .then(|| Deadline::INTERRUPTED.into())
        .or(sampled.err().map(|error| error.to_string()));
    conclude(
        &*model,
        Coverage::new(Effort::Seeds { first: first.unwrap_or(0), count }, cut_short),
        &found,
        &[],
    )
}

/// Makes the runs, and keeps the `shortest` that violates each property. A run can show that the
/// system's steps were wrong, as when it first reads the clock. Then all are made again.
fn sample_into(
    shortest: &mut [Option<(u64, Path)>],
    graph: &mut StateGraph,
    seeds: &mut dyn Iterator<Item = u64>,
    deadline: &Deadline,
    (first, count): (&mut Option<u64>, &mut u64),
) -> Result<(), ModelError> {
    let (mut taken, mut again) = (Vec::new(), 0..0);
    loop {
        let next = again.next().map(|index| taken[index]);
        let next = next.or_else(|| seeds.next().inspect(|seed| taken.push(*seed)));
        let next = next.filter(|_| !deadline.is_interrupted());
        if let Some(seed) = next {
            first.get_or_insert(seed);
            run(graph, seed, &mut |violated, path| {
                for (_, best) in
                    shortest.iter_mut().enumerate().filter(|(index, _)| violated & 1 << index != 0)
                {
                    best.take_if(|(_, best)| best.edges.len() > path.edges.len());
                    best.get_or_insert_with(|| (seed, path.clone()));
                }
            })?;
            *count += 1;
        } else {
            graph.table.system.verify()?;
        }
        if graph.table.system.is_invalidated() {
            (*graph, again, *count) = (graph.restart()?, 0..taken.len(), 0);
            shortest.fill(None);
        } else if next.is_none() {
            return Ok(());
        }
    }
}

/// One run. `offer` is given each set of properties that it violates, with the run so far.
fn run(
    graph: &mut StateGraph,
    seed: u64,
    offer: &mut dyn FnMut(u64, &Path),
) -> Result<(), ModelError> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let (mut state, switches) = (graph.start.clone(), *SWITCH_CHANCES.choose(rng).unwrap_or(&1.0));
    let mut path = Path { edges: Vec::new(), end: End::Setup };
    offer(graph.violated(&graph.setup_violations), &path);
    let mut order = Vec::from_iter(0..state.processes.len());
    'run: loop {
        if path.edges.is_empty() || rng.gen_bool(switches) {
            order.shuffle(rng);
        }
        for mover in order.iter().copied() {
            let outgoing = graph.table.outgoing((state.shared, state.processes[mover]))?;
            let (struck, whole): (Vec<_>, Vec<_>) =
                graph.table.edges[outgoing.edges()].iter().partition(|edge| edge.faults > 0);
            let edges =
                if !struck.is_empty() && rng.gen_bool(FAULT_CHANCE) { struck } else { whole };
            let Some(edge) = edges.choose(rng).copied() else { continue };
            let next = graph.follow(&state, mover, edge);
            path.edges.push((mover, edge));
            (state, path.end) = (next.state, End::LastStep);
            offer(next.events.violated, &path);
            continue 'run;
        }
        path.end = End::QuietState;
        offer(
            graph.quiet_events(state.shared)?.violated | graph.violated(&graph.stuck(&state)),
            &path,
        );
        return Ok(());
    }
}
