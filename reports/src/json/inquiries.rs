//! The results of `hunt` and `explain`.

use reparent_scenarios::to_toml;
use serde::Serialize;

use super::shared::{document, message, names, trace};
use crate::views::explain::Explanation;
use crate::views::hunt::Hunt;

/// The results of `hunt`.
pub(crate) fn hunt(hunt: &Hunt) -> String {
    #[derive(Serialize)]
    struct HuntJson<'a> {
        status: &'a str,
        protocol: &'a str,
        seed: u64,
        max_states: u64,
        tried: u64,
        exhausted: u64,
        interrupted: bool,
        undecided: Option<UndecidedJson<'a>>,
        flaws: Vec<FlawJson<'a>>,
    }
    #[derive(Serialize)]
    struct UndecidedJson<'a> {
        scenario: String,
        why: &'a str,
    }
    #[derive(Serialize)]
    struct FlawJson<'a> {
        cause: &'a str,
        cause_is_named: bool,
        property: &'a str,
        covered_by: &'a Option<String>,
        file: &'a Option<String>,
        scenario: String,
        message: Option<&'a str>,
        trace: Vec<String>,
    }
    let flaws = hunt.flaws.iter().map(|flaw| FlawJson {
        cause: &flaw.words,
        cause_is_named: flaw.cause.is_some(),
        property: flaw.property.name,
        covered_by: &flaw.covered_by,
        file: &flaw.witness.saved,
        scenario: to_toml(&flaw.witness.scenario),
        message: message(Some(&flaw.witness.trace)),
        trace: trace(Some(&flaw.witness.trace)),
    });
    document(HuntJson {
        status: hunt.status().name(),
        protocol: hunt.catalog.name,
        seed: hunt.seed,
        max_states: hunt.max_states,
        tried: hunt.tried,
        exhausted: hunt.exhausted,
        interrupted: hunt.is_interrupted,
        undecided: hunt
            .undecided
            .as_ref()
            .map(|(it, why)| UndecidedJson { scenario: to_toml(it), why }),
        flaws: flaws.collect(),
    })
}

/// The results of `explain`.
pub(crate) fn explanation(explanation: &Explanation) -> String {
    #[derive(Serialize)]
    struct ExplanationJson<'a> {
        status: &'a str,
        scenario: &'a str,
        faults: Vec<&'a String>,
        max_faults: usize,
        cut_short: &'a Option<String>,
        causes: Vec<CauseJson<'a>>,
    }
    #[derive(Serialize)]
    struct CauseJson<'a> {
        faults: Vec<&'a str>,
        situations: Vec<&'a str>,
        trace: Vec<String>,
        trace_file: &'a Option<String>,
        signs: Vec<String>,
        repairs: &'a [String],
    }
    let causes = explanation.causes.iter().map(|cause| CauseJson {
        faults: names(&cause.faults),
        situations: names(&cause.named),
        trace: trace(Some(&cause.witness.trace)),
        trace_file: &cause.witness.saved,
        signs: explanation.signs(cause).into_iter().collect(),
        repairs: &cause.witness.trace.remedies,
    });
    document(ExplanationJson {
        status: explanation.status().name(),
        scenario: &explanation.incident.name,
        faults: explanation.faults.iter().map(|(fault, _)| &fault.value).collect(),
        max_faults: explanation.max_faults,
        cut_short: &explanation.undecided,
        causes: causes.collect(),
    })
}
