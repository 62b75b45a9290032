//! The kinds of run, and how much trouble each has.
//!
//! The rates differ from seed to seed, since no one set of rates finds every race.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::Rng;
use rand::seq::SliceRandom;
use reparent_model::Term;
use reparent_model::fault::CRASH;
use reparent_scenarios::Latency;

use crate::processes::seeded_rng;

/// No replica or index is further behind than this.
pub(super) const LONGEST_LAG: Duration = Duration::from_secs(5);
/// A sustained run has about this many phases.
const PHASES: u32 = 40;

#[derive(Clone, Debug)]
pub(crate) enum FaultProfile {
    /// A few operations, with trouble often enough that they meet it.
    Brief,
    /// Phases of different trouble for this long, and none after that.
    Sustained(Duration),
    /// No trouble, and the latencies of a profile.
    Profiled(Arc<LatencyProfile>),
}

#[derive(Debug)]
pub(crate) struct LatencyProfile {
    /// By kind of request.
    pub(crate) latencies: BTreeMap<&'static str, Latency>,
    pub(crate) poll_interval: Duration,
}

/// The trouble of one phase.
#[derive(Clone, Debug, Default)]
pub(super) struct FaultRates {
    /// For each of the plan's faults, the chance that it strikes where it can.
    pub(super) by_fault: Vec<f64>,
    pub(super) pause_rate: f64,
    pub(super) longest_pause: Duration,
    pub(super) longest_lag: Duration,
    pub(super) throttle_rate: f64,
    /// The share of the processes that cannot reach the store, and until when.
    pub(super) partition: (f64, Duration),
}

fn one_of<T: Copy>(rng: &mut impl Rng, options: &[T]) -> T {
    *options.choose(rng).expect("there are options")
}

impl FaultProfile {
    /// The number of the phase that has begun by `now`, and when it began.
    pub(super) fn phase(&self, now: Duration) -> (u64, Duration) {
        let FaultProfile::Sustained(length) = *self else { return (0, Duration::ZERO) };
        if now >= length {
            return (u64::MAX, length);
        }
        let each = (length / PHASES).max(Duration::from_secs(1)).as_micros() as u64;
        let number = now.as_micros() as u64 / each;
        (number, Duration::from_micros(number * each))
    }

    pub(super) fn rates(
        &self,
        seed: u64,
        now: Duration,
        faults: impl Iterator<Item = Term>,
    ) -> FaultRates {
        let (phase, began) = self.phase(now);
        let rng = &mut seeded_rng((seed, "mix", phase));
        let millis = Duration::from_millis;
        match self {
            FaultProfile::Brief => FaultRates {
                by_fault: faults
                    .map(|fault| one_of(&mut seeded_rng((seed, fault.name)), &[0.02, 0.1, 0.3]))
                    .collect(),
                pause_rate: one_of(rng, &[0.02, 0.1, 0.25]),
                // About the length of a few operations, so that a pause can span another's work.
                longest_pause: millis(one_of(rng, &[50, 150, 150, 500])),
                longest_lag: millis(one_of(rng, &[20, 200, 2000])),
                ..FaultRates::default()
            },
            FaultProfile::Sustained(length) if now < *length => {
                // A seed leaves some faults out altogether, or the common ones would mask the rest.
                let rate = |fault: Term| {
                    let is_in = seeded_rng((seed, fault.name)).gen_bool(0.75);
                    let rate = one_of(
                        &mut seeded_rng((seed, fault.name, phase)),
                        &[0.0, 0.001, 0.01, 0.1],
                    );
                    f64::from(u8::from(is_in)) * if fault == CRASH { rate / 5.0 } else { rate }
                };
                let cut_for = millis(rng.gen_range(100..20_000));
                FaultRates {
                    by_fault: faults.map(rate).collect(),
                    pause_rate: one_of(rng, &[0.0, 0.01, 0.1]),
                    longest_pause: millis(one_of(rng, &[150, 150, 1000])),
                    longest_lag: one_of(rng, &[millis(20), millis(200), millis(1000), LONGEST_LAG]),
                    throttle_rate: one_of(rng, &[0.0, 0.0, 0.0, 0.02, 0.2]),
                    partition: (one_of(rng, &[0.0, 0.0, 0.1, 0.5]), (began + cut_for).min(*length)),
                }
            }
            _ => FaultRates { by_fault: faults.map(|_| 0.0).collect(), ..FaultRates::default() },
        }
    }

    /// How often a process polls, and how far into each interval.
    pub(super) fn polling(&self, seed: u64, process: usize) -> (u64, u64) {
        let rng = &mut seeded_rng((seed, "polling", process));
        let interval = match self {
            FaultProfile::Profiled(latencies) => latencies.poll_interval.as_micros().max(1) as u64,
            _ => one_of(rng, &[1_000, 50_000, 500_000]),
        };
        (interval, rng.gen_range(0..interval))
    }
}
