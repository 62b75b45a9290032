//! `latency --on`: timing a real move, and a profile from its requests.

mod profile;
mod timed_move;

use std::collections::BTreeMap;
use std::time::Duration;

use reparent_model::Plan;
use reparent_model::benchmark::{Measurement, Spread};
use reparent_scenarios::{Error, Variant};

use crate::server::Server;
use crate::target::{ServerWork, Target, Visit};
use timed_move::{Workload, millis};

pub use profile::fit;
pub use timed_move::Sample;

/// Times this many moves, after one that opens the connections. `None` if it is interrupted.
pub fn time(
    target: &Target,
    plan: &Plan,
    poll_interval: Duration,
    samples: u64,
) -> Result<Option<Vec<Sample>>, Error> {
    target.run(Timing { workload: Workload::new(plan, poll_interval)?, samples })
}

struct Timing<'a> {
    workload: Workload<'a>,
    samples: u64,
}

impl ServerWork for Timing<'_> {
    type Output = Option<Vec<Sample>>;

    async fn run<V: Server>(self, visit: &mut Visit<'_, V>) -> Result<Self::Output, Error> {
        let start = self.workload.start.store.get();
        let work = async |server: &mut V| {
            let mut samples = Vec::new();
            for _ in 0..=self.samples {
                server.load(start).await?;
                samples.push(self.workload.sample(&*server).await?);
            }
            Ok(samples.split_off(1))
        };
        visit.work(start, work).await
    }
}

/// The spread of each time that `samples` have.
pub fn measurement(values: &[u64], variant: Variant, samples: &[Sample]) -> Measurement {
    let spread =
        |metric: usize| Spread::of(samples.iter().map(|sample| sample.times[metric]).collect());
    let mut trips = BTreeMap::<_, Vec<_>>::new();
    for trip in samples.iter().flat_map(|sample| &sample.trips) {
        trips.entry(trip.kind).or_default().push(millis(trip.took));
    }
    Measurement {
        values: values.to_vec(),
        variant,
        samples: samples.len() as u64,
        spreads: (0..samples[0].times.len()).map(spread).collect(),
        requests: trips.into_iter().map(|(kind, trips)| (kind, Spread::of(trips))).collect(),
    }
}
