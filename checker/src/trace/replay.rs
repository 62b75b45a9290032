//! Choosing one run to show: the one that a file pins, or else the one that says most.

use std::sync::Arc;

use reparent_scenarios::{Located, Pin, Scenario};

use super::confirm::following;
use super::file::pinned;
use super::render::render;
use super::steps::{Completion, Step, Trace};
use crate::check::check;
use crate::error::ModelError;
use crate::graph::StateGraph;
use crate::limits::{Limits, Options};
use crate::results::verdict::{ScenarioResult, Status};
use crate::search::counterexamples::shortest_traces;
use crate::search::exhaustive::exhaust;
use crate::search::shortest::{Goal, Path, SearchOrder, paths};
use crate::spec::resolved::Property;
use crate::system::{Mode, Model};

/// A run that is shown for its own sake.
#[derive(Clone, Debug)]
pub struct Replay {
    /// The scenario, with any overrides written into it.
    pub scenario: Scenario,
    /// The run, as far as it went.
    pub trace: Option<Trace>,
    pub outcome: Replayed,
}

/// What a replay amounts to.
#[derive(Clone, Debug)]
pub enum Replayed {
    /// The pinned steps end in the recorded violation.
    AsRecorded,
    /// The pinned steps all fit, but do not end in a violation of this property.
    NotAsRecorded(Property),
    /// A pinned step cannot be taken.
    Misfit {
        pin: Located<Pin>,
        /// What could happen in its place.
        possible: Vec<Step>,
    },
    /// Nothing was recorded, so the run was chosen from a check, which has this status.
    Chosen(Status),
    /// No run could be found, for this reason.
    Inconclusive(String),
}

impl Replay {
    /// How it compares with what was recorded or expected.
    pub fn status(&self) -> Status {
        match self.outcome {
            Replayed::AsRecorded => Status::AsExpected,
            Replayed::NotAsRecorded(_) | Replayed::Misfit { .. } => Status::Unexpected,
            Replayed::Chosen(status) => status,
            Replayed::Inconclusive(_) => Status::Undecided,
        }
    }
}

/// Follows the steps that `model` pins. If it records no violation, finds its shortest one, of
/// the property at this position if that is given, or else a run that meets its `reach`.
pub fn replay(model: Arc<dyn Model>, property: Option<usize>, options: &Options) -> Replay {
    let wanted = property.map(|index| &model.spec().properties[index]);
    if !model.spec().unbounded_actors().is_empty() {
        return of_any_number(&model, wanted, options);
    }
    let found = ModelError::catch("the protocol", || match follow_pins(&model)? {
        Some(found) => Ok(found),
        None => choose(&model, wanted, options),
    });
    let (trace, outcome) =
        found.unwrap_or_else(|error| (None, Replayed::Inconclusive(error.to_string())));
    Replay { scenario: model.spec().scenario.clone(), trace, outcome }
}

/// `None` if the pinned steps fit and no violation is recorded.
fn follow_pins(model: &Arc<dyn Model>) -> Result<Option<(Option<Trace>, Replayed)>, ModelError> {
    let (spec, pins) = (model.spec(), model.spec().pins());
    let graph = &mut following(model, pins.iter().map(|pin| pin.value.clone()).collect())?;
    let recorded =
        |property| Goal::Violation { property, explained: None, pinned: pins.len() as u32 };
    let goals = Vec::from_iter([Goal::Furthest].into_iter().chain(spec.recorded.map(recorded)));
    // The steps of a real application depend on what its runs have shown of it.
    let mut paths = loop {
        let paths = paths(graph, &goals, SearchOrder::CheapestFirst, &Limits::NONE)?;
        graph.table.system.verify()?;
        if !graph.table.system.is_invalidated() {
            break paths.into_iter();
        }
        *graph = graph.restart()?;
    };
    let furthest = paths.next().flatten().expect("the empty run gets somewhere");
    if let Some(path) = paths.next().flatten() {
        return Ok(Some((Some(render(graph, &path, goals[1])?), Replayed::AsRecorded)));
    }
    let outcome = match (pins.get(furthest.edges.len()), spec.recorded) {
        (Some(pin), _) => {
            Replayed::Misfit { pin: pin.clone(), possible: steps_after(graph, &furthest)? }
        }
        (None, Some(property)) => Replayed::NotAsRecorded(spec.properties[property].clone()),
        (None, None) => return Ok(None),
    };
    Ok(Some((Some(render(graph, &furthest, Goal::Furthest)?), outcome)))
}

/// Every step but a pause that could follow `path`, whatever is pinned there.
fn steps_after(graph: &mut StateGraph, path: &Path) -> Result<Vec<Step>, ModelError> {
    let (mut state, mut steps) = (graph.start.clone(), Vec::new());
    for &(mover, edge) in &path.edges {
        state = graph.follow(&state, mover, edge).state;
    }
    state.pinned = u32::MAX;
    for mover in 0..state.processes.len() {
        steps
            .extend(graph.labelled(&state, mover)?.into_iter().map(|(_, mut all)| all.remove(0).0));
    }
    steps.retain(|step| step.completion != Completion::Paused);
    steps.dedup_by_key(|step| step.pin());
    Ok(steps)
}

fn choose(
    model: &Arc<dyn Model>,
    property: Option<&Property>,
    options: &Options,
) -> Result<(Option<Trace>, Replayed), ModelError> {
    let (spec, result) = (model.spec(), check(Arc::clone(model), options));
    let chosen = Replayed::Chosen(result.status());
    if let Some(trace) = worst(&result, property) {
        return Ok((Some(trace.clone()), chosen));
    }
    if let Some(why) = result.coverage.cut_short {
        return Ok((None, Replayed::Inconclusive(why)));
    }
    let limits = &Limits::starting_now(options);
    let (Some(mut graph), _) = exhaust(model, Mode::checking(options.reduce), limits) else {
        return Err(ModelError::new("the check could not be repeated"));
    };
    // No one run need meet every situation, so this settles for the longest start of the list that one does.
    for count in (0..=spec.reach.len()).rev() {
        graph.table.tracked = spec.situation_bits(spec.reach[..count].iter().copied());
        let goal = Goal::Quiet { met: graph.table.tracked };
        if let Some(trace) = shortest_traces(&mut graph, &[goal], limits, u64::MAX)?.remove(0) {
            return Ok((Some(trace), chosen));
        }
    }
    Ok((None, Replayed::Inconclusive("no run to a quiet state was found in time".into())))
}

/// The worst violation that a check confirms; or else a run with one copy of each actor.
fn of_any_number(model: &Arc<dyn Model>, property: Option<&Property>, options: &Options) -> Replay {
    let (spec, result) = (model.spec(), check(Arc::clone(model), options));
    let outcome = Replayed::Chosen(result.status());
    if let Some(trace) = worst(&result, property) {
        let mut scenario = pinned(trace, &spec.scenario, &result.properties);
        scenario.trace = None;
        return Replay { scenario, trace: Some(trace.clone()), outcome };
    }
    let instance = model.sibling(&spec.instance(&|_| 1)).map_err(|error| error.to_string());
    match result.coverage.cut_short.map_or(instance, Err) {
        Ok(instance) => {
            let property = property.and_then(|property| spec.property(&property.name).ok());
            match replay(instance, property, options) {
                chosen @ Replay { outcome: Replayed::Chosen(_), .. } => {
                    Replay { outcome, ..chosen }
                }
                other => other,
            }
        }
        Err(why) => Replay {
            scenario: spec.scenario.clone(),
            trace: None,
            outcome: Replayed::Inconclusive(why),
        },
    }
}

/// The shortest of the violations with the worst status, among those of `property` if that is given.
fn worst<'a>(result: &'a ScenarioResult, property: Option<&Property>) -> Option<&'a Trace> {
    let violations = (result.properties.iter())
        .filter(|result| property.is_none_or(|wanted| *wanted == result.property))
        .filter_map(|result| Some((result.status, result.trace.as_ref()?)));
    let worst =
        violations.min_by_key(|(status, trace)| (std::cmp::Reverse(*status), trace.steps.len()));
    worst.map(|(_, trace)| trace)
}
