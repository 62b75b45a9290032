//! Going through a run by hand, one step at a time and with real numbers.

use std::sync::Arc;

use reparent_scenarios::{Pin, same_name};

use super::replay::{Replay, Replayed};
use super::snapshot::Snapshot;
use super::steps::{Step, Violation};
use crate::error::ModelError;
use crate::graph::{Prefix, StateGraph};
use crate::limits::Limits;
use crate::search::shortest::{Goal, SearchOrder, paths};
use crate::system::Model;
use crate::transitions::State;

/// A step that can be taken, or has been.
#[derive(Clone, Debug)]
pub struct Choice {
    pub step: Step,
    pub violations: Vec<Violation>,
    state: State,
}

/// A run that can be extended and cut back.
pub struct Stepper {
    graph: StateGraph,
    /// The steps of the run that is being replayed. Its code may since have changed.
    pub recorded: Vec<Pin>,
    /// Where the recorded run goes. A pin can fit several steps, of which this tells the right one.
    route: Vec<State>,
    /// The steps taken so far. Each is one that [`Stepper::choices`] or [`Stepper::fitting`] has given.
    pub taken: Vec<Choice>,
}

/// The states, from the start on, by which `steps` get to the end of the run of `replay`.
pub fn route(
    graph: &mut StateGraph,
    steps: Vec<Pin>,
    replay: &Replay,
) -> Result<Vec<State>, ModelError> {
    let goal = match replay.trace.as_ref().and_then(|trace| trace.violation.as_ref()) {
        Some(violation) => {
            let property = graph.spec().property(&violation.property.name)?;
            Goal::Violation { property, explained: None, pinned: steps.len() as u32 }
        }
        None => Goal::Furthest,
    };
    graph.table.system.prepare_for(&steps);
    graph.prefix = Prefix { steps, is_whole_run: true };
    let path = paths(graph, &[goal], SearchOrder::CheapestFirst, &Limits::NONE)?.remove(0);
    graph.prefix = Prefix::default();
    let mut route = vec![graph.start.clone()];
    for (mover, edge) in path.into_iter().flat_map(|path| path.edges) {
        route.push(graph.follow(&route[route.len() - 1], mover, edge).state);
    }
    Ok(route)
}

impl Stepper {
    /// At the start of the run of `replay`, which is one of `model`.
    pub fn new(mut model: Arc<dyn Model>, replay: &Replay) -> Result<Stepper, ModelError> {
        if !model.spec().unbounded_actors().is_empty() {
            model = model.sibling(&replay.scenario)?;
        }
        let recorded = match (&replay.outcome, &replay.trace) {
            (Replayed::Chosen(_), Some(trace)) => trace.pins(),
            _ => model.spec().pins().iter().map(|pin| pin.value.clone()).collect(),
        };
        let mut graph = StateGraph::exact(model)?;
        let route = route(&mut graph, recorded.clone(), replay)?;
        Ok(Stepper { graph, recorded, route, taken: Vec::new() })
    }

    fn state(&self, steps: usize) -> &State {
        steps.checked_sub(1).map_or(&self.graph.start, |last| &self.taken[last].state)
    }

    fn judged(&self, violations: impl IntoIterator<Item = Violation>) -> Vec<Violation> {
        violations.into_iter().filter(|violation| self.graph.violated([violation]) != 0).collect()
    }

    /// Every step that can be taken next. Those with a fault or a pause come last.
    pub fn choices(&mut self) -> Result<Vec<Choice>, ModelError> {
        let (from, mut choices) = (self.state(self.taken.len()).clone(), Vec::<Choice>::new());
        for mover in 0..from.processes.len() {
            let all = ModelError::catch("the protocol", || self.graph.labelled(&from, mover))?;
            for (edge, mut labelled) in all {
                let (step, violations) = labelled.remove(0);
                let state = self.graph.follow(&from, mover, edge).state;
                if choices.iter().all(|other| other.state != state || other.step != step) {
                    choices.push(Choice { step, violations: self.judged(violations), state });
                }
            }
        }
        choices.sort_by_key(|choice| choice.step.is_optional());
        Ok(choices)
    }

    /// The step that `pin` describes, if it can be taken next.
    pub fn fitting(&mut self, pin: &Pin) -> Result<Option<Choice>, ModelError> {
        let mut choices = self.choices()?;
        choices.retain(|Choice { step, .. }| same_name(&pin.actor, &step.actor) && step.fits(pin));
        let due = self.route.get(self.taken.len() + 1);
        Ok(choices.into_iter().min_by_key(|choice| Some(&choice.state) != due))
    }

    /// The system after this many of the steps taken.
    pub fn snapshot(&self, steps: usize) -> Snapshot {
        self.graph.snapshot(self.state(steps))
    }

    /// If all is quiet now, what that violates.
    pub fn quiet(&mut self) -> Result<Option<Vec<Violation>>, ModelError> {
        if self.choices()?.iter().any(|choice| !choice.step.is_optional()) {
            return Ok(None);
        }
        let state = self.state(self.taken.len()).clone();
        let found = ModelError::catch("the protocol", || self.graph.quiet_violations(&state))?;
        Ok(Some(self.judged(found.into_iter().map(|(violation, _)| violation))))
    }
}
