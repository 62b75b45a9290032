//! The results of  `explain`.

use serde::Serialize;

use super::shared::{names, trace};
use crate::views::explain::Explanation;

pub(crate) fn explanation(explanation: &Explanation) -> impl Serialize {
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
    ExplanationJson {
        status: explanation.status().name(),
        scenario: &explanation.incident.name,
        faults: explanation.faults.iter().map(|(fault, _)| &fault.value).collect(),
        max_faults: explanation.max_faults,
        cut_short: &explanation.undecided,
        causes: causes.collect(),
    }
}
