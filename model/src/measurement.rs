//! What a benchmark varies, and what it measures.

use std::time::Duration;

use reparent_scenarios::Variant;

use crate::Term;

/// Something that a benchmark varies. Its name is a flag of `latency`.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// Its name and meaning.
    pub term: Term,
    /// The values that are tried unless others are asked for.
    pub defaults: &'static [u64],
    /// The least and the greatest value.
    pub range: (u64, u64),
    /// Whether a value is a time, in microseconds.
    pub is_time: bool,
}

/// A move under traffic.
#[derive(Clone, Debug)]
pub struct Workload {
    /// A sustained scenario. Its first actor runs its script once, and its operation is timed.
    /// The others go on until no copy lags, and for at most `sustain` after its return.
    pub scenario: String,
    /// How often a daemon polls.
    pub poll_interval: Duration,
}

/// Something that is measured of each move.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    /// Its name and meaning.
    pub term: Term,
    /// Whether it is a time, in milliseconds, as against a count.
    pub is_time: bool,
}

/// What many moves gave, for one value of each axis.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Measurement {
    /// The axes' values.
    pub values: Vec<u64>,
    /// The variant that ran.
    pub variant: Variant,
    /// How many moves were timed.
    pub samples: u64,
    /// One for each metric.
    pub spreads: Vec<Spread>,
    /// The round trips of the move's requests in milliseconds, by kind.
    pub requests: Vec<(&'static str, Spread)>,
}

/// A value for each of [`Spread::STATISTICS`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread(pub [f64; 4]);

impl Spread {
    /// What is kept of a distribution.
    pub const STATISTICS: [&str; 4] = ["p50", "p95", "p99", "max"];

    /// The percentiles of one value or more, by nearest rank.
    pub fn of(mut values: Vec<f64>) -> Spread {
        values.sort_by(f64::total_cmp);
        Spread([50, 95, 99, 100].map(|percent| values[(values.len() * percent).div_ceil(100) - 1]))
    }
}
