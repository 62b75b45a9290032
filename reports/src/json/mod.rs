//! Results as JSON. Fields may be added; those that are here stay.

mod explain;
mod hunt;
mod latency;
mod live;
mod repair;
mod shared;
mod verdicts;

use indexmap::IndexMap;
use reparent_checker::Replay;
use reparent_scenarios::Scenario;
use serde::Serialize;

use crate::document::View;
use crate::views::calibration::Calibration;
use crate::views::check::Run;
use crate::views::conform::Conformances;
use crate::views::explain::Explanation;
use crate::views::hunt::Hunt;
use crate::views::latency::Latencies;
use crate::views::list::Listing;
use crate::views::mutate::Mutants;
use crate::views::repair::Repairs;
use crate::views::report::Report;
use crate::views::server_replay::ServerReplay;

use self::shared::document;

pub trait Json {
    fn json(&self) -> String;
}

macro_rules! written_by {
    ($($results:ty => $write:expr,)*) => {$(
        impl Json for $results {
            fn json(&self) -> String {
                document($write(self))
            }
        }
    )*};
}

written_by! {
    Calibration => live::calibration,
    Conformances => live::conformances,
    Explanation => explain::explanation,
    Hunt => hunt::hunt,
    Latencies => latency::latencies,
    Listing => list,
    Mutants => verdicts::mutants,
    Repairs => repair::repairs,
    Replay => verdicts::replay,
    Report => report,
    Run => verdicts::run,
    ServerReplay => live::server_replay,
}

/// Each part has its command's name.
fn report(report: &Report) -> impl Serialize {
    #[derive(Serialize)]
    struct ReportJson<'a> {
        status: &'a str,
        check: verdicts::RunJson<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mutate: Option<verdicts::MutantsJson<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        latency: Option<latency::LatenciesJson<'a>>,
    }
    ReportJson {
        status: report.status().name(),
        check: verdicts::run(&report.check),
        mutate: report.mutate.as_ref().map(verdicts::mutants),
        latency: report.latency.as_ref().map(latency::latencies),
    }
}

fn list(Listing { catalogs, scenarios }: &Listing) -> impl Serialize {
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
    List { protocols: protocols.collect(), scenarios: scenarios.collect() }
}
