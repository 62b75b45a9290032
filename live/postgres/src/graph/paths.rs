//! For each state, a run that leads to it.

use std::sync::Arc;

use super::state::StateId;
use super::step::{Move, OutcomeId};

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub(crate) from: StateId,
    pub(crate) movement: Move,
    pub(crate) outcome: OutcomeId,
}

/// Steps that a server has really taken since a reset.
#[derive(Clone, Default)]
pub(crate) struct Run(Option<Arc<(Edge, Run)>>);

impl Run {
    pub(crate) fn then(self, edge: Edge) -> Run {
        Run(Some(Arc::new((edge, self))))
    }

    pub(super) fn backwards(&self) -> impl Iterator<Item = Edge> {
        std::iter::successors(self.0.as_deref(), |(_, before)| before.0.as_deref())
            .map(|(last, _)| *last)
    }
}

#[derive(Clone, Default)]
enum Path {
    #[default]
    Unknown,
    /// By this edge, which no server has taken.
    Predicted(Edge),
    Real(Run),
}

#[derive(Default)]
pub(super) struct Paths(Vec<Path>);

impl Paths {
    fn of(&mut self, state: StateId) -> &mut Path {
        self.0.resize(self.0.len().max(usize::from(state) + 1), Path::Unknown);
        &mut self.0[usize::from(state)]
    }

    pub(super) fn add_predicted(&mut self, to: StateId, edge: Edge) {
        if let path @ Path::Unknown = self.of(to) {
            *path = Path::Predicted(edge);
        }
    }

    pub(super) fn add_real(&mut self, to: StateId, run: &Run) {
        if let path @ (Path::Unknown | Path::Predicted(_)) = self.of(to) {
            *path = Path::Real(run.clone());
        }
    }

    pub(super) fn forget_predicted(&mut self) {
        let predicted = self.0.iter_mut().filter(|path| matches!(path, Path::Predicted(_)));
        predicted.for_each(|path| *path = Path::Unknown);
    }

    /// The steps from the start to `target`, and how many of the first have really been taken in a row.
    /// There are none if a predicted step no longer `leads` to its state.
    pub(super) fn to(
        &self,
        mut target: StateId,
        leads: impl Fn(&Edge, StateId) -> bool,
    ) -> Option<(Vec<Edge>, usize)> {
        let mut edges = Vec::new();
        let run = loop {
            match self.0.get(usize::from(target))? {
                Path::Real(run) => break run,
                Path::Predicted(edge) if leads(edge, target) => {
                    edges.push(*edge);
                    target = edge.from;
                }
                _ => return None,
            }
        };
        let predicted = edges.len();
        edges.extend(run.backwards());
        edges.reverse();
        let real = edges.len() - predicted;
        Some((edges, real))
    }
}
