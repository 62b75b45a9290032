//! What `latency` times: a move of a subtree whose rows are in several services.

use std::collections::BTreeSet;
use std::time::Duration;

use reparent_model::benchmark::{Axis, Benchmark, Gauge, Workload};
use reparent_model::postgres::{Cluster, Name};
use reparent_model::{Exchange, Scene, Term};

use super::client::Outbox;
use super::schema::NODES;

mod metric {
    reparent_model::terms! {
        MOVE = "move": "From the call of the move to its return.";
        STALE = "stale": "From the move's commit until the last service has re-pathed its rows.";
    }
}

const AXES: &[Axis] = &[
    Axis {
        term: Term { name: "rows", about: "The rows of the subtree in each service" },
        defaults: &[10, 100, 1_000],
        range: (1, 10_000),
        is_time: false,
    },
    Axis {
        term: Term { name: "services", about: "The services that hold rows" },
        defaults: &[1, 12],
        range: (1, 64),
        is_time: false,
    },
    Axis {
        term: Term { name: "relay-interval", about: "How often the relay polls the outbox" },
        defaults: &[10_000, 1_000_000],
        range: (1, 3_600_000_000),
        is_time: true,
    },
];

pub(super) fn benchmark() -> Benchmark<Outbox> {
    Benchmark {
        axes: AXES,
        workload,
        gauge: Some(|| Box::new(ServicesBehind::default())),
        metrics: metric::ALL,
    }
}

fn workload(values: &[u64]) -> Workload {
    let &[rows, services, interval] = values else { unreachable!("there are three axes") };
    let projects = format!("project-{{1..{}}}", rows.min(10));
    let scenario = format!(
        "protocol = 'outbox'
         sustain = '1h'
         setup = ['add platform', 'add {{org-a,org-b}} under platform', 'add tenant under org-a',
                  'add {projects} under tenant', 'insert row-{{1..{rows}}} at {projects}']
         settings.services = {services}
         actors.admin = ['wait 1s', 'move tenant under org-b']"
    );
    Workload { scenario, poll_interval: Duration::from_micros(interval) }
}

#[derive(Default)]
struct ServicesBehind {
    has_moved: bool,
    behind: BTreeSet<Name>,
}

impl Gauge<Outbox> for ServicesBehind {
    fn applied(&mut self, scene: &Scene<'_, Outbox>, exchange: &Exchange<Cluster>) {
        let settings = &scene.protocol.settings;
        for change in exchange.changes.iter().filter(|change| change.committed) {
            if change.table == NODES && !std::mem::replace(&mut self.has_moved, true) {
                self.behind.extend(settings.services.iter().cloned());
            } else if settings.tables.contains(&change.table) {
                self.behind.remove(&change.database);
            }
        }
    }

    fn is_stale(&self) -> bool {
        !self.behind.is_empty()
    }
}
