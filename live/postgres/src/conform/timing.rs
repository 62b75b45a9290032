//! The delays that make rare orders come up.
//!
//! Left alone, one process would nearly always end before the other had started. So requests are
//! held until every process has one, and then some are let go, within microseconds of each other.

use std::time::{Duration, Instant};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// A statement's rows are microseconds apart, and its parsing can take a millisecond.
const GAPS_IN_MICROSECONDS: std::ops::Range<f64> = 2.0..1500.0;

/// The chances that a run draws from: all in step, nearly so, one at a time, or at speeds of their own.
const CHANCES: [&[f64]; 4] = [&[1.0], &[0.8], &[0.3], &[0.05, 0.3, 0.9]];

pub(super) struct Timing {
    rng: Pcg64Mcg,
    /// How likely a process is to be let go, in this run. One that is unlikely falls far behind.
    chances: Vec<f64>,
}

impl Timing {
    pub(super) fn new(seed: u64) -> Timing {
        Timing { rng: Pcg64Mcg::seed_from_u64(seed), chances: Vec::new() }
    }

    pub(super) fn begin_run(&mut self, processes: usize) {
        let choices = CHANCES[self.rng.gen_range(0..CHANCES.len())];
        self.chances =
            (0..processes).filter_map(|_| choices.choose(&mut self.rng).copied()).collect();
    }

    /// Calls `release` for at least one of the `waiting` processes.
    pub(super) fn release(&mut self, waiting: &[usize], mut release: impl FnMut(usize)) {
        let mut chosen = Vec::new();
        while chosen.is_empty() && !waiting.is_empty() {
            chosen.extend(
                waiting
                    .iter()
                    .filter(|process| self.rng.gen_bool(self.chances[**process]))
                    .copied(),
            );
        }
        chosen.shuffle(&mut self.rng);
        for (index, process) in chosen.into_iter().enumerate() {
            let exponent =
                self.rng.gen_range(GAPS_IN_MICROSECONDS.start.ln()..GAPS_IN_MICROSECONDS.end.ln());
            let due = Instant::now() + Duration::from_secs_f64(exponent.exp() / 1e6);
            // A sleep is far too coarse.
            while index > 0 && Instant::now() < due {
                std::hint::spin_loop();
            }
            release(process);
        }
    }
}
