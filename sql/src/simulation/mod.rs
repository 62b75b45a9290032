//! The time, the random values and the transaction ids that the server gets from us.
//!
//! `queries/simulation.sql` replaces each function that gives one by a twin, which stops at its
//! session's gate with a [`question::Question`]. So we supply every such value, and see each use.

pub(crate) mod gate;
pub(crate) mod ids;
pub(crate) mod question;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::client::clock::Randomness;
use crate::digest::digest;

/// Times are in microseconds, and count from the start of 1970.
pub(crate) const MILLISECOND: i64 = 1_000;
pub(crate) const SECOND: i64 = 1_000 * MILLISECOND;
pub(crate) const DAY: i64 = 24 * 3600 * SECOND;

/// The SQL that puts the twins into a database that has the gates.
pub(crate) const TWINS: &str = include_str!("../queries/simulation.sql");

pub(crate) fn real_time() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

/// When a simulation begins, unless its scenario says so: at noon tomorrow, in UTC. That is the same
/// all day, and no row of a dump is newer.
pub(crate) fn default_epoch() -> i64 {
    (real_time() / DAY + 1) * DAY + DAY / 2
}

/// One way for the clock and the random values to fall. It stays the same in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    /// Whether readings of the clock are so close that they are equal once they are rounded, and
    /// so are the processes' random numbers.
    pub(crate) has_ties: bool,
    pub(crate) randomness: Randomness,
    /// How much later than usual the run begins.
    pub(crate) delay: i64,
}

impl Variant {
    /// What a process adds to each random number, in units of 2⁻³². Without ties, the first two are half
    /// the range apart, and so never choose alike. With ties, they choose alike among up to some
    /// thousands, and still differ in a code of five digits.
    pub(crate) fn offset(&self, process: usize) -> i64 {
        i64::from(if self.has_ties { 0 } else { (process as u32).reverse_bits() })
            + process as i64 * 214_013
    }

    /// How far the clock advances at a reading, if the schema rounds times to this `resolution`.
    pub(crate) fn tick(&self, resolution: i64) -> i64 {
        if self.has_ties { 1 } else { resolution }
    }
}

/// The answer to [`question::Question::Seed`] at one `place` of a run. Its sign says whether the
/// values are mirrored, and the rest fits a double.
pub(crate) fn seed(randomness: Randomness, place: impl std::hash::Hash) -> i64 {
    let seed = (digest((randomness.seed, place)) % (1 << 52)) as i64 + 1;
    if randomness.is_mirrored { -seed } else { seed }
}
