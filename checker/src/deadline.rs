//! When work must end: at an interrupt, or at a given time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Clones share their interrupt. The default has no time.
#[derive(Clone, Debug, Default)]
pub struct Deadline {
    interrupt: Arc<(AtomicBool, Option<Deadline>)>,
    end: Option<Instant>,
}

impl Deadline {
    /// The reason that is given for work which an interrupt has ended.
    pub const INTERRUPTED: &str = "it was interrupted";

    /// One for a part of the work. It follows this one, and can be interrupted by itself too.
    pub fn child(&self) -> Deadline {
        Deadline { interrupt: Arc::new((false.into(), Some(self.clone()))), end: self.end }
    }

    /// The same, but no later than this `time` from now.
    pub fn within(&self, time: Option<Duration>) -> Deadline {
        let own = time.and_then(|time| Instant::now().checked_add(time));
        Deadline { end: own.into_iter().chain(self.end).min(), ..self.clone() }
    }

    /// One that only an interrupt ends, for finishing what has been begun.
    pub fn untimed(&self) -> Deadline {
        Deadline { end: None, ..self.clone() }
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.end.map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Ends the work now. Whatever is not decided by then is inconclusive.
    pub fn interrupt(&self) {
        self.interrupt.0.store(true, Ordering::Relaxed);
    }

    /// It does not read the clock, so it is quick, and is right inside a simulation too.
    pub fn is_interrupted(&self) -> bool {
        let (own, parent) = &*self.interrupt;
        own.load(Ordering::Relaxed) || parent.as_ref().is_some_and(Deadline::is_interrupted)
    }

    /// Why the work is to end now, if it is.
    pub fn why_over(&self) -> Option<&'static str> {
        let late = self.time_left().filter(Duration::is_zero).map(|_| "the search ran out of time");
        self.is_interrupted().then_some(Deadline::INTERRUPTED).or(late)
    }

    pub fn is_over(&self) -> bool {
        self.why_over().is_some()
    }
}
