//! What the documents of several commands have in common.

use reparent_checker::{Step, Trace};
use reparent_scenarios::{Scenario, Term};
use serde::Serialize;

use crate::Witness;
pub(super) use crate::words::scenario::{message, steps as trace};

const VERSION: u32 = 1;

pub(super) fn document(body: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Document<T> {
        version: u32,
        #[serde(flatten)]
        body: T,
    }
    serde_json::to_string_pretty(&Document { version: VERSION, body })
        .expect("every key is a string")
        + "\n"
}

pub(super) fn names(terms: &[Term]) -> Vec<&'static str> {
    terms.iter().map(|term| term.name).collect()
}

#[derive(Serialize)]
pub(super) struct StepJson<'a> {
    actor: &'a str,
    begins: &'a Option<String>,
    request: &'a str,
    effect: &'a str,
    fault: Option<&'a str>,
    returns: &'a Option<String>,
    probe: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    source: &'a [String],
}

pub(super) fn steps(steps: &[Step]) -> Vec<StepJson<'_>> {
    Vec::from_iter(steps.iter().map(
        |Step { actor, begins, request, narration, fault, returns, probe, source, .. }| {
            let (effect, fault) = (&narration.effect, fault.map(|fault| fault.name));
            StepJson { actor, begins, request, effect, fault, returns, probe: *probe, source }
        },
    ))
}

/// A run that has been replayed, on the model or on a server.
#[derive(Serialize)]
pub(super) struct ReplayedJson<'a> {
    scenario: &'a str,
    protocol: &'a str,
    status: &'a str,
    violates: Option<&'a str>,
    message: Option<&'a str>,
    steps: Vec<StepJson<'a>>,
    pub(super) ending: Option<&'a [String]>,
}

pub(super) fn replayed<'a>(
    scenario: &'a Scenario,
    status: &'a str,
    trace: Option<&'a Trace>,
) -> ReplayedJson<'a> {
    ReplayedJson {
        scenario: &scenario.name,
        protocol: &scenario.protocol.value,
        status,
        violates: trace.and_then(|trace| Some(&*trace.violation.as_ref()?.property.name)),
        message: message(trace),
        steps: steps(trace.map_or(&[], |trace| &trace.steps)),
        ending: trace.map(Trace::ending),
    }
}

#[derive(Serialize)]
pub(super) struct WitnessJson<'a> {
    property: &'a str,
    message: &'a str,
    trace: Vec<String>,
    file: &'a Option<String>,
}

pub(super) fn witness(it: &Witness) -> WitnessJson<'_> {
    WitnessJson {
        property: it.property(),
        message: it.message(),
        trace: trace(Some(&it.trace)),
        file: &it.saved,
    }
}
