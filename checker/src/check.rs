//! The ways to search a model.

use std::collections::BTreeSet;
use std::sync::Arc;

use reparent_scenarios::Term;
use smol_str::SmolStr;

use crate::any_number;
use crate::error::ModelError;
use crate::graph::{Prefix, StateGraph};
use crate::limits::Schedule;
use crate::limits::{Limits, Options};
use crate::results::verdict::{Coverage, ScenarioResult};
use crate::results::warnings::conclude_check;
use crate::search::counterexamples::{self, shortest_traces};
use crate::search::exhaustive::exhaust;
use crate::search::observations::Ending;
use crate::search::random::{FEW_RUNS, warm_up};
use crate::search::shortest::Goal;
use crate::spec::resolved::Property;
use crate::system::{Fusing, Mode, Model};
use crate::trace::steps::Trace;

/// Explores every run of `model`.
pub fn check(model: Arc<dyn Model>, options: &Options) -> ScenarioResult {
    let (mode, limits) = (Mode::checking(options.reduce), &Limits::starting_now(options));
    if !model.spec().unbounded_actors().is_empty() {
        return any_number::check(&model, mode, limits);
    }
    let (seen, found) = counterexamples::search(&model, mode, limits, &|_| true);
    let coverage = seen.coverage();
    let met = model.spec().situations_in(seen.met);
    conclude_check(&*model, coverage, &found, &met, seen.exercised.as_ref())
}

/// What a search has come upon, with no trace and unconfirmed.
#[derive(Clone, Debug)]
pub struct Screening {
    /// How far it has got.
    pub coverage: Coverage,
    /// The properties that are violated in a run which meets none of their named causes.
    pub unexplained: Vec<Property>,
    /// The situations that some run meets.
    pub met: Vec<Term>,
    /// For a slow model, those of some runs with a violation.
    pub schedules: Vec<Schedule>,
}

/// A search of `model` for no trace, which may end at the `first` violation that no named cause explains.
pub fn screen(model: Arc<dyn Model>, options: &Options, first: bool) -> Screening {
    let mut limits = Limits::starting_now(options);
    limits.ends_at_unexplained = first;
    let ((_, seen), spec) =
        (exhaust(&model, Mode::checking(options.reduce), &limits), model.spec());
    let unexplained = seen.violations().into_iter().filter(|(_, explained)| !explained);
    Screening {
        unexplained: unexplained.map(|(property, _)| spec.properties[property].clone()).collect(),
        met: spec.situations_in(seen.met),
        coverage: seen.coverage(),
        schedules: seen.runs.into_values().map(|run| run.schedule).collect(),
    }
}

/// A shortest run that violates `property`, if one is found within `max_states`.
pub fn shortest(
    model: Arc<dyn Model>,
    property: &str,
    explained: bool,
    max_states: u64,
) -> Result<Option<Trace>, ModelError> {
    let mode = Mode { partial_order: false, ..Mode::checking(true) };
    let goal = Goal::violation(model.spec().property(property)?, Some(explained));
    let limits = Limits::NONE.at_most(max_states);
    ModelError::catch("the protocol", || {
        let first = StateGraph::new(&model, mode, Prefix::default(), None)?;
        let mut graph = warm_up(first, FEW_RUNS, &limits)?;
        loop {
            let traces = shortest_traces(&mut graph, &[goal], &limits, u64::MAX);
            if !graph.table.system.is_invalidated() {
                return Ok(traces?.remove(0).filter(|trace| trace.shortest));
            }
            graph = graph.restart()?;
        }
    })
}

/// All that an exhaustive search saw. For tests that compare one way of running a scenario with another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub endings: BTreeSet<Ending>,
    /// Each violated property, and whether a named cause explained it.
    pub violations: BTreeSet<(SmolStr, bool)>,
    /// The situations that some run meets.
    pub met: Vec<Term>,
}

/// Collects every ending of `model`, or says why it could not.
pub fn survey(model: Arc<dyn Model>, options: &Options) -> Result<Survey, String> {
    let mode = Mode { keeps_results: true, ..Mode::checking(options.reduce) };
    let ((_, seen), spec) = (exhaust(&model, mode, &Limits::starting_now(options)), model.spec());
    let named =
        |(property, explained): (usize, _)| (spec.properties[property].name.clone(), explained);
    let violations = seen.violations().into_iter().map(named).collect();
    let survey = Survey { violations, met: spec.situations_in(seen.met), endings: seen.endings };
    seen.cut_short.map_or(Ok(survey), Err)
}

/// The states of `model` when every step of every process is taken by itself. For tests that
/// compare a protocol with a model of it in another checker.
pub fn count_states(model: Arc<dyn Model>) -> Result<u64, String> {
    let mode = Mode { fusing: Fusing::None, partial_order: false, ..Mode::checking(true) };
    let (_, seen) = exhaust(&model, mode, &Limits::NONE);
    seen.cut_short.map_or(Ok(seen.states), Err)
}
