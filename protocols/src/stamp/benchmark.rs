//! What `latency` times: a move of an entity with many buckets, while clients acquire on them.

use std::collections::BTreeSet;
use std::time::Duration;

use reparent_model::benchmark::{Axis, Benchmark, Gauge, Workload};
use reparent_model::dynamo::Table;
use reparent_model::{Exchange, Scene, Term};

use super::client::Stamp;
use super::items::{Entity, Link, Record};
use super::op::{Admission, Outcome};

mod metric {
    reparent_model::terms! {
        MOVE = "move": "From the call of the move to its return.";
        STALE = "stale": "From the write of META until no bucket names the old parent.";
        OLD_PARENT = "old-parent": "The acquires admitted after the write of META that debited the old parent.";
    }
}

const AXES: &[Axis] = &[
    Axis {
        term: Term { name: "buckets", about: "The buckets of the entity that moves" },
        defaults: &[1, 10, 100, 1_000, 10_000],
        range: (1, 100_000),
        is_time: false,
    },
    Axis {
        term: Term { name: "concurrency", about: "The stamps that a fan-out sends together" },
        defaults: &[1, 16],
        range: (1, 10_000),
        is_time: false,
    },
    Axis {
        term: Term {
            name: "clients",
            about: "The processes that acquire meanwhile, with pauses of 100 ms on average",
        },
        defaults: &[8],
        range: (0, 255),
        is_time: false,
    },
];

pub(super) fn benchmark() -> Benchmark<Stamp> {
    Benchmark {
        axes: AXES,
        workload,
        gauge: Some(|| Box::new(OldStamps::default())),
        metrics: metric::ALL,
    }
}

/// An earlier move has raised the version gate. The names are long enough for the keys of 10,000
/// buckets to fill more than a page of the index.
fn workload(values: &[u64]) -> Workload {
    let &[buckets, concurrency, clients] = values else { unreachable!("there are three axes") };
    let acquire = format!("acquire customer-000001 language-model-{{1..{buckets}}}");
    let traffic = match clients {
        0 => String::new(),
        _ => format!("app = ['wait 100ms', '{acquire}']\n[copies]\napp = {clients}"),
    };
    let scenario = format!(
        "protocol = 'stamp'
         sustain = '30m'
         setup = ['create org-a', 'create org-b', 'move org-b to root',
                  'create customer-000001 under org-a', '{acquire}']
         settings = {{ fan-out-concurrency = {concurrency}, read-default-policies = true }}
         [actors]
         admin = ['wait 200ms', 'move customer-000001 under org-b']
         {traffic}"
    );
    Workload { scenario, poll_interval: Duration::ZERO }
}

#[derive(Default)]
struct OldStamps {
    old_parent: Option<Entity>,
    /// The partition keys of the buckets that still name it.
    behind: BTreeSet<reparent_model::dynamo::Name>,
    debits: u64,
}

impl Gauge<Stamp> for OldStamps {
    fn applied(&mut self, scene: &Scene<'_, Stamp>, exchange: &Exchange<Table>) {
        for change in &exchange.changes {
            let [before, after] =
                [&change.before, &change.after].map(|item| Link::of(item.as_ref()?).parent);
            if before == after {
                continue;
            }
            if let Record::Meta(entity) = Record::at(&change.key) {
                let prefix = entity.bucket_prefix();
                self.behind =
                    scene.store.items(&prefix).map(|(key, _)| key.partition.clone()).collect();
                self.old_parent = before;
            } else if after == self.old_parent {
                self.behind.insert(change.key.partition.clone());
            } else {
                self.behind.remove(&change.key.partition);
            }
        }
    }

    fn ended(&mut self, _: &Scene<'_, Stamp>, outcome: &Outcome) {
        if let Outcome::Admitted(Admission { parent: Some(parent), .. }) = outcome {
            self.debits += u64::from(self.old_parent.as_ref() == Some(&parent.entity));
        }
    }

    fn is_stale(&self) -> bool {
        !self.behind.is_empty()
    }

    fn count(&self) -> u64 {
        self.debits
    }
}
