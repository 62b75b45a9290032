//! Times, which are in microseconds and count from the start of 1970.

use std::time::{SystemTime, UNIX_EPOCH};

pub const MILLISECOND: i64 = 1_000;
pub const SECOND: i64 = 1_000 * MILLISECOND;
pub const DAY: i64 = 24 * 3600 * SECOND;

pub fn real_time() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

/// When a simulation begins, unless its scenario says so: at noon tomorrow, in UTC. That is the same
/// all day, and no row of a dump is newer.
pub fn default_epoch() -> i64 {
    (real_time() / DAY + 1) * DAY + DAY / 2
}

/// A time in binary counts from the start of 2000.
pub const BINARY_EPOCH: i64 = 946_684_800 * SECOND;
