//! How long a wait for a resource or for a process may take.

use std::time::{Duration, Instant};

use reparent_checker::Deadline;

use crate::failure::{Failure, Result};

#[derive(Clone, Debug)]
pub struct Timeout {
    /// That of the whole search.
    pub deadline: Deadline,
    /// How long any one wait may take.
    pub each: Duration,
    /// How long work goes on in spite of the deadline, so that what was found can be shown.
    pub grace: Duration,
}

impl Default for Timeout {
    fn default() -> Timeout {
        Timeout {
            deadline: Deadline::default(),
            each: Duration::from_secs(30),
            grace: Duration::from_millis(1500),
        }
    }
}

impl Timeout {
    /// The longest that a wait goes without a look at these limits.
    pub const INTERVAL: Duration = Duration::from_millis(50);

    /// Fails if the search is over.
    pub fn check_deadline(&self) -> Result<()> {
        self.deadline.why_over().map_or(Ok(()), |why| Err(Failure::undecided(why)))
    }

    /// The same, unless this work `began` within the grace.
    pub fn check_end(&self, began: Instant) -> Result<()> {
        if began.elapsed() >= self.grace { self.check_deadline() } else { Ok(()) }
    }

    /// The same for a wait, which also fails if it lasts too long. `hangs` says what is being waited for.
    pub fn check(&self, began: Instant, hangs: &dyn Fn() -> String) -> Result<()> {
        self.check_end(began)?;
        match began.elapsed() > self.each {
            true => Err(Failure::undecided(format!("after {:?}, {}", self.each, hangs()))),
            false => Ok(()),
        }
    }
}
