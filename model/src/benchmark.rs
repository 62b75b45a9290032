//! What a protocol supplies so that `latency` can time its move.

use std::time::Duration;

use crate::{Exchange, Protocol, Scene, Term};

/// A family of workloads, one for each combination of the axes' values.
pub struct Benchmark<P: Protocol> {
    /// What varies. The first is the size, which plots have along the bottom.
    pub axes: &'static [Axis],
    /// The workload for one value of each axis.
    pub workload: fn(&[u64]) -> Workload,
    /// How to tell that copies of the parent lag behind the move, if they can.
    pub gauge: Option<fn() -> Box<dyn Gauge<P>>>,
    /// What is measured: `move`, then `stale` if there is a gauge, then the gauge's count if it has one.
    pub metrics: &'static [Term],
}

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
    pub scenario: String,
    /// How often a daemon polls.
    pub poll_interval: Duration,
}

/// Watches the copies of the parent during one move.
pub trait Gauge<P: Protocol>: Send {
    /// The store has handled a request.
    fn applied(&mut self, scene: &Scene<'_, P>, exchange: &Exchange<P::Store>);

    /// An operation has returned.
    fn ended(&mut self, _scene: &Scene<'_, P>, _outcome: &P::Outcome) {}

    /// Whether a copy lags behind the move.
    fn is_stale(&self) -> bool;

    /// How much harm that has done so far.
    fn count(&self) -> u64 {
        0
    }
}
