//! From what a search or a simulation has found to verdicts.

use reparent_scenarios::Term;

use super::verdict::{Bounds, Coverage, Effort, PropertyResult, ScenarioResult, Status, Verdict};
use crate::spec::resolved::{Expected, Property, Spec};
use crate::spec::script::Actor;
use crate::system::Model;
use crate::trace::steps::Trace;

/// A violation that a search or a simulation has come upon.
#[derive(Clone, Debug)]
pub struct Counterexample {
    pub property: Property,
    /// Whether the run had met one of the causes that the scenario names.
    pub explained: bool,
    /// The run with real numbers, if it could be repeated with them.
    pub trace: Option<Trace>,
    /// The seed of the run, if it was simulated.
    pub seed: Option<u64>,
}

impl Counterexample {
    pub(crate) fn new(
        spec: &Spec,
        (property, explained): (usize, bool),
        trace: Option<Trace>,
    ) -> Self {
        Counterexample { property: spec.properties[property].clone(), explained, trace, seed: None }
    }
}

/// Compares what has been `found` and `met` with what `model` expects.
pub fn conclude(
    model: &dyn Model,
    coverage: Coverage,
    found: &[Counterexample],
    met: &[Term],
) -> ScenarioResult {
    let (spec, mut properties, mut ignored) = (model.spec(), Vec::new(), Vec::new());
    for (property, expected) in spec.properties.iter().cloned().zip(&spec.expected) {
        match expected {
            Some(expected) => properties.push(judge(property, expected, &coverage, found)),
            None => ignored.push(property),
        }
    }
    let is_simulated = matches!(coverage.effort, Effort::Seeds { .. });
    let sum = |size: fn(&Actor) -> usize| spec.actors.iter().map(size).sum();
    let unbounded = spec.actors.iter().filter(|actor| actor.is_unbounded);
    let bounds = Bounds {
        any_number_of: unbounded.map(|actor| actor.name.clone()).collect(),
        daemons: sum(|actor| if actor.is_daemon { actor.copies } else { 0 }),
        processes: sum(|actor| if actor.is_daemon { 0 } else { actor.copies }),
        operations: sum(
            |actor| if actor.is_daemon { 0 } else { actor.copies * actor.calls().count() },
        ),
        faults: spec.faults.iter().copied().filter(|(fault, _)| spec.names_fault(*fault)).collect(),
        assumptions: model.assumptions(is_simulated),
        sustained: spec.sustained(),
        pinned: if is_simulated { 0 } else { spec.pins().len() },
    };
    ScenarioResult {
        scenario: spec.scenario.clone(),
        catalog: spec.catalog,
        bounds,
        coverage,
        properties,
        ignored,
        reach: spec.reach.iter().map(|situation| (*situation, met.contains(situation))).collect(),
        notes: model.notes(),
        warnings: Vec::new(),
        denies_warnings: false,
        statistics: None,
    }
}

fn judge(
    property: Property,
    expected: &Expected,
    coverage: &Coverage,
    found: &[Counterexample],
) -> PropertyResult {
    use Status::{AsExpected, Undecided, Unexpected};
    let of_property = || found.iter().filter(|counterexample| counterexample.property == property);
    let confirmed = of_property()
        .filter(|counterexample| counterexample.trace.is_some())
        .min_by_key(|it| it.explained);
    let unconfirmed = of_property().any(|counterexample| counterexample.trace.is_none());
    let cut_short = coverage.cut_short.is_some();
    let sampled = matches!(coverage.effort, Effort::Seeds { .. });
    let note = |text: &str| Some(text.to_owned());

    let (verdict, status, note) = match (confirmed, expected) {
        (Some(_), Expected::Holds) => (Verdict::Violated, Unexpected, None),
        (Some(_), Expected::Violated(causes)) if causes.is_empty() => {
            (Verdict::Violated, AsExpected, None)
        }
        (Some(counterexample), Expected::Violated(causes)) => {
            let causes = causes.iter().map(|cause| cause.name).collect::<Vec<_>>().join(" or ");
            let (status, note) = if !counterexample.explained {
                (Unexpected, format!("a new flaw: this run does not meet {causes}"))
            } else if cut_short
                || unconfirmed
                || counterexample.trace.iter().any(|trace| !trace.has_steps)
            {
                (Undecided, format!("after {causes}; other causes are not ruled out"))
            } else {
                (AsExpected, format!("{}after {causes}", if sampled { "" } else { "only " }))
            };
            (Verdict::Violated, status, Some(note))
        }
        (None, _) if unconfirmed => (
            Verdict::Inconclusive,
            Undecided,
            note("a violation was found, but could not be repeated with real numbers"),
        ),
        (None, _) if cut_short => (Verdict::Inconclusive, Undecided, None),
        (None, Expected::Holds) if sampled => (Verdict::Unrefuted, AsExpected, None),
        (None, Expected::Holds) => (Verdict::Holds, AsExpected, None),
        (None, _) if sampled => {
            (Verdict::Unrefuted, AsExpected, note("a known flaw, not reached by these seeds"))
        }
        (None, _) => (Verdict::Holds, Unexpected, note("the known flaw is no longer found")),
    };
    let (trace, seed) = confirmed.map_or((None, None), |it| (it.trace.clone(), it.seed));
    PropertyResult { property, verdict, expected: expected.clone(), status, note, trace, seed }
}
