//! The statements that functions run in the steps of a trace.

use reparent_checker::Trace;

use super::semantics::Semantics;
use super::steps::step::{Step, Subject};

/// Adds them to each step of a `trace`. That takes a run, so the steps of a search do without.
pub(super) fn add(semantics: &mut Semantics<'_>, run: &[(usize, Step)], trace: &mut Trace) {
    let graph = &semantics.sandbox.graph;
    let is_block = |step: &Step| matches!(step.subject, Some(Subject::Statement(id)) if graph.statements[id].verb == "do");
    if graph.observed.footprint.functions.is_empty() && !run.iter().any(|(_, step)| is_block(step))
    {
        return;
    }
    for ((_, step), told) in run.iter().zip(&mut trace.steps) {
        let Some(from) = step.moved_from else { continue };
        let inner = semantics
            .on_replica(|replica, graph| replica.inner_statements(graph, from, &step.moves));
        told.inner = inner.unwrap_or_default();
    }
}
