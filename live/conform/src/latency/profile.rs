//! From measured requests to a latency profile.
//!
//! A request takes a round trip, and some time for each item. One move has requests of few items
//! and of many, so the second is the slope between them, and the first is what is left.

use itertools::Itertools;
use reparent_model::benchmark::Spread;
use toml::{Table, Value};

use super::timed_move::{Sample, Trip};

const PERCENTILES: [usize; 5] = [10, 25, 50, 75, 95];
/// The least round trip that a profile may have, in microseconds.
const FASTEST: f64 = 2.0;

/// The text of a profile with the requests of `samples`.
pub fn fit<'a>(source: &str, samples: impl Iterator<Item = &'a Sample>) -> String {
    let trips = Vec::from_iter(samples.flat_map(|sample| &sample.trips));
    let mut profile = Table::new();
    profile.insert("format".into(), reparent_scenarios::FORMAT.into());
    profile.insert("source".into(), source.into());
    let (kinds, mut all) = (trips.into_iter().into_group_map_by(|trip| trip.kind), Vec::new());
    for (kind, trips) in kinds.into_iter().sorted_by_key(|(kind, _)| *kind) {
        let per_item = slope(&trips);
        let rest =
            Vec::from_iter(trips.iter().map(|trip| micros(trip) - per_item * trip.items as f64));
        all.extend(&rest);
        let mut of_kind = table(rest);
        of_kind.insert("per-item".into(), format!("{:.0}ns", per_item * 1000.0).into());
        profile.insert(kind.into(), of_kind.into());
    }
    profile.insert("default".into(), table(all).into());
    profile.to_string()
}

fn micros(trip: &Trip) -> f64 {
    trip.took.as_secs_f64() * 1e6
}

/// By least squares over the median of each sort of request, so that no outlier counts.
fn slope(trips: &[&Trip]) -> f64 {
    let sorts = trips.iter().into_group_map_by(|trip| (&trip.label, trip.items));
    let point = |((_, items), trips): ((_, usize), Vec<&&Trip>)| {
        (items as f64, Spread::of(trips.into_iter().map(|trip| micros(trip)).collect()).0[0])
    };
    let points = Vec::from_iter(sorts.into_iter().map(point));
    let mean = points.iter().map(|(items, _)| items).sum::<f64>() / points.len() as f64;
    let spread: f64 = points.iter().map(|(items, _)| (items - mean).powi(2)).sum();
    let rise: f64 = points.iter().map(|(items, took)| (items - mean) * took).sum();
    if spread > 0.0 { (rise / spread).max(0.0) } else { 0.0 }
}

fn table(mut micros: Vec<f64>) -> Table {
    micros.sort_by(f64::total_cmp);
    let at = |percent: usize| {
        Value::from(format!(
            "{:.0}us",
            micros[(micros.len() * percent).div_ceil(100) - 1].max(FASTEST)
        ))
    };
    let percentiles = PERCENTILES.map(|percent| (format!("p{percent}"), at(percent)));
    Table::from_iter(percentiles.into_iter().chain([("max".into(), at(100))]))
}
