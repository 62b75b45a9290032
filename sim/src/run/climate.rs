//! The kinds of run, and how much trouble each has.
//!
//! The mix differs from seed to seed, since no one mix finds every race.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::Rng;
use rand::seq::SliceRandom;
use reparent_model::Term;
use reparent_model::fault::CRASH;
use reparent_scenarios::Latency;

use crate::cast::dice;

/// No replica or index is further behind than this.
pub(super) const LONGEST_LAG: Duration = Duration::from_secs(5);
/// A sustained run has about this many spells.
const SPELLS: u32 = 40;

#[derive(Clone, Debug)]
pub(crate) enum Climate {
    /// A few operations, with trouble often enough that they meet it.
    Brief,
    /// Spells of different trouble for this long, and none after that.
    Sustained(Duration),
    /// No trouble, and the latencies of a profile.
    Profiled(Arc<Timetable>),
}

#[derive(Debug)]
pub(crate) struct Timetable {
    /// By kind of request.
    pub(crate) latencies: BTreeMap<&'static str, Latency>,
    pub(crate) poll_interval: Duration,
}

/// The trouble of one spell.
#[derive(Clone, Debug, Default)]
pub(super) struct Mix {
    /// For each of the plan's faults, the chance that it strikes where it can.
    pub(super) rates: Vec<f64>,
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

impl Climate {
    /// The number of the spell that has begun by `now`, and when it began.
    pub(super) fn spell(&self, now: Duration) -> (u64, Duration) {
        let Climate::Sustained(length) = *self else { return (0, Duration::ZERO) };
        if now >= length {
            return (u64::MAX, length);
        }
        let each = (length / SPELLS).max(Duration::from_secs(1)).as_micros() as u64;
        let number = now.as_micros() as u64 / each;
        (number, Duration::from_micros(number * each))
    }

    pub(super) fn mix(&self, seed: u64, now: Duration, faults: impl Iterator<Item = Term>) -> Mix {
        let (spell, began) = self.spell(now);
        let rng = &mut dice((seed, "mix", spell));
        let millis = Duration::from_millis;
        match self {
            Climate::Brief => Mix {
                rates: faults
                    .map(|fault| one_of(&mut dice((seed, fault.name)), &[0.02, 0.1, 0.3]))
                    .collect(),
                pause_rate: one_of(rng, &[0.02, 0.1, 0.25]),
                // About the length of a few operations, so that a pause can span another's work.
                longest_pause: millis(one_of(rng, &[50, 150, 150, 500])),
                longest_lag: millis(one_of(rng, &[20, 200, 2000])),
                ..Mix::default()
            },
            Climate::Sustained(length) if now < *length => {
                // A seed leaves some faults out altogether, or the common ones would mask the rest.
                let rate = |fault: Term| {
                    let is_in = dice((seed, fault.name)).gen_bool(0.75);
                    let rate =
                        one_of(&mut dice((seed, fault.name, spell)), &[0.0, 0.001, 0.01, 0.1]);
                    f64::from(u8::from(is_in)) * if fault == CRASH { rate / 5.0 } else { rate }
                };
                let cut_for = millis(rng.gen_range(100..20_000));
                Mix {
                    rates: faults.map(rate).collect(),
                    pause_rate: one_of(rng, &[0.0, 0.01, 0.1]),
                    longest_pause: millis(one_of(rng, &[150, 150, 1000])),
                    longest_lag: one_of(rng, &[millis(20), millis(200), millis(1000), LONGEST_LAG]),
                    throttle_rate: one_of(rng, &[0.0, 0.0, 0.0, 0.02, 0.2]),
                    partition: (one_of(rng, &[0.0, 0.0, 0.1, 0.5]), (began + cut_for).min(*length)),
                }
            }
            _ => Mix { rates: faults.map(|_| 0.0).collect(), ..Mix::default() },
        }
    }

    /// How often a process polls, and how far into each interval.
    pub(super) fn polling(&self, seed: u64, process: usize) -> (u64, u64) {
        let rng = &mut dice((seed, "polling", process));
        let interval = match self {
            Climate::Profiled(timetable) => timetable.poll_interval.as_micros().max(1) as u64,
            _ => one_of(rng, &[1_000, 50_000, 500_000]),
        };
        (interval, rng.gen_range(0..interval))
    }
}
