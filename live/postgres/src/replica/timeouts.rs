//! The errors with which we end a wait, in place of the server's timers.

use reparent_scenarios::Setting;

use crate::wire::message::{Message, sqlstate};

/// Why a statement is cancelled. `gates.sql` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interruption {
    Deadlock = 1,
    LockTimeout = 2,
    StatementTimeout = 3,
}

impl Interruption {
    /// What the server would have said.
    pub(super) fn error(self) -> Message {
        let (code, text) = match self {
            Interruption::Deadlock => (sqlstate::DEADLOCK, "deadlock detected"),
            Interruption::LockTimeout => {
                (sqlstate::LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout")
            }
            Interruption::StatementTimeout => {
                (sqlstate::QUERY_CANCELED, "canceling statement due to statement timeout")
            }
        };
        Message::error("ERROR", code, text)
    }
}

/// A session's timeouts, as it has written them.
#[derive(Clone, Default)]
pub(super) struct Timeouts {
    pub(super) lock: String,
    pub(super) statement: String,
}

impl Timeouts {
    /// The timeout that ends a wait of so many microseconds, and after how many it does.
    pub(super) fn first_within(&self, wait: i64) -> Option<(i64, Interruption)> {
        let all = [
            (&self.statement, Interruption::StatementTimeout),
            (&self.lock, Interruption::LockTimeout),
        ];
        let due = all.into_iter().filter_map(|(text, cause)| Some((micros(text)?, cause)));
        // The statement's timer has started first, so it wins a tie.
        due.filter(|(time, _)| (1..=wait).contains(time)).min_by_key(|(time, _)| *time)
    }
}

/// A number with no unit is in milliseconds.
pub(super) fn micros(text: &str) -> Option<i64> {
    let millis = text.trim().parse::<f64>().ok().map(|millis| (millis * 1e3) as i64);
    millis.or_else(|| Some(Setting::parse_duration(text)?.as_micros() as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shorter_timeout_ends_a_wait_that_is_long_enough() {
        let first = |lock: &str, statement: &str| {
            Timeouts { lock: lock.into(), statement: statement.into() }.first_within(60_000_000)
        };
        assert_eq!(first("5", "1s"), Some((5_000, Interruption::LockTimeout)));
        assert_eq!(first("1min", "60000"), Some((60_000_000, Interruption::StatementTimeout)));
        assert_eq!(first("1.5s", "0"), Some((1_500_000, Interruption::LockTimeout)));
        assert_eq!(first("0", "2 min"), None);
    }
}
