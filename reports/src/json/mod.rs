//! Results as JSON. Fields may be added; those that are here stay.

pub(crate) mod inquiries;
pub(crate) mod latency;
pub(crate) mod live;
pub(crate) mod repair;
mod shared;
pub(crate) mod verdicts;

use indexmap::IndexMap;
use reparent_scenarios::Scenario;
use serde::Serialize;
pub(crate) use shared::document;

use crate::Findings;
use crate::views::list::Listing;
use crate::views::report::Report;

/// Each part has its command's name.
pub(crate) fn report(report: &Report) -> String {
    #[derive(Serialize)]
    struct ReportJson<'a> {
        status: &'a str,
        check: verdicts::RunJson<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mutate: Option<verdicts::MutantsJson<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        latency: Option<latency::LatenciesJson<'a>>,
    }
    document(ReportJson {
        status: report.status().name(),
        check: verdicts::run(&report.check),
        mutate: report.mutate.as_ref().map(verdicts::mutants),
        latency: report.latency.as_ref().map(latency::latencies),
    })
}

pub(crate) fn list(Listing { catalogs, scenarios }: &Listing) -> String {
    #[derive(Serialize)]
    struct List<'a> {
        protocols: Vec<Protocol<'a>>,
        scenarios: Vec<Listed<'a>>,
    }
    #[derive(Serialize)]
    struct Protocol<'a> {
        name: &'a str,
        title: &'a str,
        #[serde(flatten)]
        terms: IndexMap<&'a str, Vec<reparent_scenarios::Term>>,
    }
    #[derive(Serialize)]
    struct Listed<'a> {
        name: &'a str,
        protocol: &'a str,
        title: &'a Option<String>,
        slow: bool,
        sustained: bool,
    }
    let protocols = catalogs.iter().map(|it| Protocol {
        name: it.name,
        title: it.title,
        terms: it.sections().into(),
    });
    let scenarios =
        scenarios.iter().map(|Scenario { name, protocol, title, slow, sustain, .. }| Listed {
            name,
            protocol: &protocol.value,
            title,
            slow: *slow,
            sustained: sustain.is_some(),
        });
    document(List { protocols: protocols.collect(), scenarios: scenarios.collect() })
}
