//! What can keep the work from going on, and how long it may take.

use std::fmt::Display;
use std::time::{Duration, Instant};

use reparent_checker::{Coverage, Stop};
use reparent_scenarios::Error;

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The scenario is wrong, or the server is not as it must be.
    Input(Error),
    /// No verdict can be given, for this reason.
    Undecided(String),
    /// The run has come upon a table or a sequence whose first contents must be read before it goes on.
    Unprepared,
    /// The server does not go the way to a state that the memo has predicted.
    Unreachable,
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub(crate) fn input(why: impl Display) -> Failure {
        Failure::Input(Error::new(why.to_string()))
    }

    pub(crate) fn undecided(why: impl Display) -> Failure {
        Failure::Undecided(why.to_string())
    }

    /// Something that the search would miss if it let it through.
    pub(crate) fn unsupported(what: impl Display) -> Failure {
        Failure::input(format!("an operation uses {what}, which cannot be scheduled"))
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Failure::Input(error) => error.fmt(f),
            Failure::Undecided(why) => why.fmt(f),
            Failure::Unprepared | Failure::Unreachable => "a run could not be repeated".fmt(f),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Input(error)
    }
}

/// The limits on any one wait for the server or for a process.
#[derive(Clone, Debug)]
pub(crate) struct Patience {
    pub(crate) stop: Stop,
    /// When the whole search is to end.
    pub(crate) deadline: Option<Instant>,
    pub(crate) timeout: Duration,
}

impl Patience {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
    /// The longest that a wait goes without a look at these limits.
    pub(crate) const INTERVAL: Duration = Duration::from_millis(50);

    const SHORT_WAIT: Duration = Duration::from_secs(2);

    pub(crate) fn new(stop: Stop) -> Patience {
        Patience { stop, deadline: None, timeout: Patience::DEFAULT_TIMEOUT }
    }

    /// Why the whole search is to end now, if it is.
    pub(crate) fn is_over(&self) -> Option<&'static str> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        (self.stop.is_requested().then_some(Coverage::INTERRUPTED))
            .or(is_late.then_some("the search ran out of time"))
    }

    /// Fails if a wait that `began` then must end. `hangs` says what is being waited for.
    ///
    /// A short wait outlasts the end of the search, which so can still show what it has found.
    pub(crate) fn check(&self, began: Instant, hangs: &dyn Fn() -> String) -> Result<()> {
        if let Some(why) = self.is_over().filter(|_| began.elapsed() > Patience::SHORT_WAIT) {
            Err(Failure::undecided(why))
        } else if began.elapsed() > self.timeout {
            Err(Failure::undecided(format!("after {:?}, {}", self.timeout, hangs())))
        } else {
            Ok(())
        }
    }
}
