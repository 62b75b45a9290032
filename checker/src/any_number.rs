//! Verdicts on a scenario in which some actors have any number of copies.
//!
//! A property holds if the thread-modular search finds no violation of it. What that does find may
//! be of no real run, so it counts only once an instance of the scenario, with a few copies, shows it too.

use std::sync::Arc;

use itertools::Itertools;
use reparent_scenarios::Term;

use crate::error::ModelError;
use crate::graph::{Prefix, StateGraph};
use crate::limits::Limits;
use crate::results::conclude::{Counterexample, conclude};
use crate::results::verdict::{Coverage, Effort, ScenarioResult};
use crate::results::warnings::conclude_check;
use crate::search::exhaustive::SUSTAINED;
use crate::search::observations::{Observations, Violated};
use crate::search::random::{FEW_RUNS, abstraction_holds, warm_up};
use crate::search::{counterexamples, thread_modular};
use crate::spec::resolved::Spec;
use crate::system::{Mode, Model};
use crate::trace::file::pinned;

/// The most copies in an instance, of all such actors together.
const MAX_COPIES: usize = 3;
/// The most states that are spent on one instance, and on all of them.
const STATES_EACH: u64 = 250_000;
const STATES_IN_ALL: u64 = 1_000_000;

pub(crate) fn check(model: &Arc<dyn Model>, mode: Mode, limits: &Limits) -> ScenarioResult {
    let spec = model.spec();
    let (covered, granted) = prove(model, mode, limits)
        .unwrap_or_else(|error| (Observations::stopped(error), Vec::new()));
    let (suspects, possible) = (covered.violations(), spec.situations_in(covered.met));
    let mut witnesses = Witnesses::default();
    let open = |witnesses: &Witnesses| {
        let suspects = suspects.iter().filter(|suspect| !witnesses.shows(spec, suspect));
        let unmet =
            spec.reach.iter().filter(|it| possible.contains(it) && !witnesses.met.contains(it));
        (Vec::from_iter(suspects.copied()), Vec::from_iter(unmet))
    };
    for instance in instances(&**model) {
        let is_done = covered.cut_short.is_none() && open(&witnesses) == (vec![], vec![]);
        if is_done || witnesses.states >= STATES_IN_ALL || limits.reached(0).is_some() {
            break;
        }
        // What threads have seen when a limit stops them differs from run to run.
        let mut limits = limits.at_most(STATES_EACH);
        limits.threads = 1;
        witnesses.search(&instance, mode, &limits);
    }

    let (unconfirmed, unmet) = open(&witnesses);
    let few = format!("no run that was tried, of up to {MAX_COPIES} copies,");
    let cut_short = covered.cut_short.clone().or_else(|| {
        let stopped = limits.reached(0).filter(|_| unconfirmed.len() + unmet.len() > 0);
        stopped.or(unmet.first().map(|situation| format!("{few} meets {situation}")))
    });
    let Witnesses { mut found, met, .. } = witnesses;
    found.extend(unconfirmed.iter().map(|suspect| Counterexample::new(spec, *suspect, None)));
    let coverage = Coverage::new(Effort::States(covered.states), cut_short);
    let mut result = conclude_check(&**model, coverage, &found, &met, covered.exercised.as_ref());
    for judged in result.properties.iter_mut().filter(|judged| judged.trace.is_none()) {
        if unconfirmed.iter().any(|(property, _)| spec.properties[*property] == judged.property) {
            judged.note = Some(format!("it could not be proved, and {few} violates it"));
        }
    }
    result.notes.extend(granted);
    result
}

/// What the thread-modular search sees, and what it takes for granted.
fn prove(
    model: &Arc<dyn Model>,
    mode: Mode,
    limits: &Limits,
) -> Result<(Observations, Vec<String>), ModelError> {
    let refuse = |why: &str| ModelError::new(format!("any number cannot be proved: {why}"));
    if model.spec().sustained().is_some() {
        return Err(ModelError::new(SUSTAINED));
    }
    let granted = model.admit_any_number().map_err(|why| refuse(&why))?;
    // Without the reductions, old versions of the data would be kept without end.
    let mode = Mode { reduces: true, abstracts: true, partial_order: false, ..mode };
    let graph = ModelError::catch("the protocol", || {
        let pairs = model.sibling(&model.spec().instance(&|_| 2))?;
        if !abstraction_holds(&pairs, limits)? {
            return Err(refuse("a count falls out of its level"));
        }
        let warm =
            warm_up(StateGraph::new(&pairs, mode, Prefix::default(), None)?, FEW_RUNS, limits)?;
        StateGraph::new(model, mode, Prefix::default(), warm.table.system.learnt())
    })?;
    Ok((thread_modular::cover(graph, limits), granted))
}

/// The instances of `model`, fewest copies first. Leaving an actor out may make it no scenario.
fn instances(model: &dyn Model) -> impl Iterator<Item = Arc<dyn Model>> {
    let choose =
        |all| model.spec().unbounded_actors().into_iter().combinations_with_replacement(all);
    let instance = |copies: Vec<usize>| {
        let scenario =
            model.spec().instance(&|actor| copies.iter().filter(|of| **of == actor).count());
        model.sibling(&scenario).ok().filter(|_| !scenario.actors.is_empty())
    };
    (0..=MAX_COPIES).flat_map(choose).filter_map(instance)
}

/// What real runs have shown.
#[derive(Default)]
struct Witnesses {
    found: Vec<Counterexample>,
    met: Vec<Term>,
    states: u64,
}

impl Witnesses {
    fn shows(&self, spec: &Spec, &(property, explained): &Violated) -> bool {
        self.found
            .iter()
            .any(|it| it.property == spec.properties[property] && it.explained == explained)
    }

    fn search(&mut self, instance: &Arc<dyn Model>, mode: Mode, limits: &Limits) {
        let spec = instance.spec();
        let (seen, found) =
            counterexamples::search(instance, mode, limits, &|it| !self.shows(spec, it));
        self.states += seen.states;
        self.met.extend(spec.situations_in(seen.met));

        // A trace is a file of the instance, and expects no more than held there.
        let mut all = found.clone();
        all.extend(seen.violations().into_iter().map(|it| Counterexample::new(spec, it, None)));
        let coverage = Coverage::new(Effort::States(seen.states), seen.cut_short);
        let verdicts = conclude(&**instance, coverage, &all, &[]).properties;
        for mut counterexample in found {
            if let Some(trace) = &mut counterexample.trace {
                trace.shrunk = Some(pinned(trace, &spec.scenario, &verdicts).into());
                self.found.push(counterexample);
            }
        }
    }
}
