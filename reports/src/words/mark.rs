//! How a result is marked, the same in every format.

use reparent_checker::{PropertyResult, ScenarioResult, Status, Verdict};

/// A status, with a violation that is expected told apart from a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Pass,
    KnownFlaw,
    Undecided,
    Failure,
}

impl From<Status> for Mark {
    fn from(status: Status) -> Mark {
        match status {
            Status::AsExpected => Mark::Pass,
            Status::Undecided => Mark::Undecided,
            Status::Unexpected => Mark::Failure,
        }
    }
}

impl From<&PropertyResult> for Mark {
    fn from(found: &PropertyResult) -> Mark {
        Mark::of(found.status, found.verdict == Verdict::Violated)
    }
}

impl From<&ScenarioResult> for Mark {
    fn from(result: &ScenarioResult) -> Mark {
        let mut properties = result.properties.iter();
        Mark::of(result.status(), properties.any(|found| found.verdict == Verdict::Violated))
    }
}

impl Mark {
    pub(crate) fn of(status: Status, is_violated: bool) -> Mark {
        if status == Status::AsExpected && is_violated { Mark::KnownFlaw } else { status.into() }
    }

    pub(crate) fn status(self) -> Status {
        match self {
            Mark::Pass | Mark::KnownFlaw => Status::AsExpected,
            Mark::Undecided => Status::Undecided,
            Mark::Failure => Status::Unexpected,
        }
    }

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Mark::Pass => "✓",
            Mark::KnownFlaw => "△",
            Mark::Undecided => "?",
            Mark::Failure => "✗",
        }
    }

    /// As JSON and the style sheet have it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Mark::Pass => "pass",
            Mark::KnownFlaw => "known-flaw",
            Mark::Undecided => "undecided",
            Mark::Failure => "failure",
        }
    }

    /// What each one means, for a reader who meets them.
    pub(crate) const LEGEND: [(Mark, &str); 4] = [
        (Mark::Pass, "passes"),
        (Mark::KnownFlaw, "a known flaw reproduces, as expected"),
        (Mark::Failure, "a new failure"),
        (Mark::Undecided, "inconclusive"),
    ];
}
