//! From a path of ids to a trace in words.

use std::sync::Arc;

use super::snapshot::Snapshot;
use super::steps::Trace;
use crate::error::ModelError;
use crate::graph::StateGraph;
use crate::search::shortest::{End, Goal, Path};

/// The trace of `path`, which reaches `goal`.
pub(crate) fn render(graph: &mut StateGraph, path: &Path, goal: Goal) -> Result<Trace, ModelError> {
    let (mut steps, mut state, mut met) = (Vec::new(), graph.start.clone(), 0);
    let (mut snapshots, mut violations) = (Vec::new(), graph.setup_violations.clone());
    add_snapshot(graph, &state, &mut snapshots);
    let mut run = Vec::new();
    for &(mover, edge) in &path.edges {
        let found = graph.labelled(&state, mover)?.into_iter().find(|(other, _)| *other == edge);
        let (_, labelled) = found.ok_or_else(|| ModelError::new("a run could not be retraced"))?;
        violations.clear();
        for (step, violated) in labelled {
            steps.push(step);
            violations.extend(violated);
        }
        run.push(((state.shared, state.processes[mover]), edge.shared));
        let next = graph.follow(&state, mover, edge);
        (state, met) = (next.state, met | next.events.met);
        add_snapshot(graph, &state, &mut snapshots);
    }
    let is_quiet = path.end == End::QuietState;
    if is_quiet {
        met |= graph.quiet_events(state.shared)?.met;
    }
    let mut trace = match goal {
        Goal::Violation { property, .. } => {
            let property = graph.spec().properties[property].clone();
            let mut found = Vec::from_iter(violations.into_iter().map(|it| (it, Vec::new())));
            let mut remedies = Vec::new();
            if is_quiet {
                found = graph.quiet_violations(&state)?;
                remedies = graph.table.system.remedies(state.shared, &property.name)?;
            }
            found.retain(|(violation, _)| violation.property.name == property.name);
            let (violation, probe) = found.into_iter().min_by_key(|(_, probe)| probe.len()).unzip();
            steps.extend(probe.into_iter().flatten());
            Trace { remedies, ..Trace::new(violation, !is_quiet, steps, snapshots) }
        }
        Goal::Quiet { .. } | Goal::Furthest => Trace::new(None, false, steps, snapshots),
    };
    trace.met = graph.spec().situations_in(met);
    if graph.table.mode.is_exact {
        graph.table.system.explain(&run, &mut trace)?;
    }
    Ok(trace)
}

fn add_snapshot(
    graph: &StateGraph,
    state: &crate::transitions::State,
    snapshots: &mut Vec<Arc<Snapshot>>,
) {
    // Any other run is repeated with real numbers before it is shown.
    if graph.table.mode.is_exact {
        let snapshot = graph.snapshot(state);
        let same = snapshots.last().filter(|last| ***last == snapshot).cloned();
        snapshots.push(same.unwrap_or_else(|| Arc::new(snapshot)));
    }
}
