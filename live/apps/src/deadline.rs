//! How long a wait for a resource or for a process may take.

use std::time::{Duration, Instant};

use reparent_checker::{Coverage, Stop};

use crate::failure::{Failure, Result};

#[derive(Clone, Debug)]
pub struct Deadline {
    pub stop: Stop,
    /// When the whole search is to end.
    pub end: Option<Instant>,
    /// How long any one wait may take.
    pub timeout: Duration,
}

impl Deadline {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
    /// The longest that a wait goes without a look at these limits.
    pub const INTERVAL: Duration = Duration::from_millis(50);

    const SHORT_WAIT: Duration = Duration::from_secs(2);

    pub fn new(stop: Stop) -> Deadline {
        Deadline { stop, end: None, timeout: Deadline::DEFAULT_TIMEOUT }
    }

    /// Why the whole search is to end now, if it is.
    pub fn is_over(&self) -> Option<&'static str> {
        let is_late = self.end.is_some_and(|end| Instant::now() >= end);
        (self.stop.is_requested().then_some(Coverage::INTERRUPTED))
            .or(is_late.then_some("the search ran out of time"))
    }

    /// Fails if the search is over. Short work that `began` then outlasts it, so that it can still show what it has found.
    pub fn check_end(&self, began: Instant) -> Result<()> {
        let why = self.is_over().filter(|_| began.elapsed() > Deadline::SHORT_WAIT);
        why.map_or(Ok(()), |why| Err(Failure::undecided(why)))
    }

    /// The same for a wait, which also fails if it lasts too long. `hangs` says what is being waited for.
    pub fn check(&self, began: Instant, hangs: &dyn Fn() -> String) -> Result<()> {
        self.check_end(began)?;
        if began.elapsed() > self.timeout {
            Err(Failure::undecided(format!("after {:?}, {}", self.timeout, hangs())))
        } else {
            Ok(())
        }
    }
}
