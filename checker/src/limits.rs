//! What a search may spend.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::deadline::Deadline;
use crate::spec::resolved::Spec;
use crate::trace::steps::Trace;

/// How many states pass between two looks at the clock, the memory and the progress count. It is a power of two.
const BETWEEN_LOOKS: u64 = 64;
/// A search that ends sooner has no need to tell of its violations on the way.
const LONG: Duration = Duration::from_secs(2);

/// Takes the names of a scenario and of a property, and the trace if there is one already.
type Announce = fn(&str, &str, Option<&Trace>);

/// Limits on a check.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most states to visit.
    pub max_states: u64,
    /// The longest that each search may take.
    pub timeout: Option<Duration>,
    /// The most memory that the whole process may come to hold.
    pub memory: Option<MemoryLimit>,
    /// Whether to use the reductions. No verdict depends on it.
    pub reduce: bool,
    /// How many threads a large search runs on. Unless a limit stops it, no result depends on that.
    pub threads: usize,
    /// When all searches must end.
    pub deadline: Deadline,
    /// Counts the states as they are visited, to show progress.
    pub visited: Arc<AtomicU64>,
    /// Whether to end at the first violation that is not expected.
    pub fails_fast: bool,
    /// Is told of each such violation that a long search comes upon.
    pub on_violation: Option<Announce>,
    /// Whether the search of a slow model ends after its coarse runs with at most one preemption.
    pub is_quick: bool,
    /// The schedules that it tries first.
    pub schedules: Vec<Schedule>,
}

/// The position of the process that takes each step of a run.
pub type Schedule = Vec<usize>;

impl Default for Options {
    fn default() -> Self {
        Options {
            max_states: 20_000_000,
            timeout: None,
            memory: None,
            reduce: true,
            threads: 1,
            deadline: Deadline::default(),
            visited: Arc::default(),
            fails_fast: false,
            on_violation: None,
            is_quick: false,
            schedules: Vec::new(),
        }
    }
}

/// A limit on the memory of the process.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit {
    pub bytes: u64,
    /// How many bytes the process holds now. It is called often.
    pub resident: fn() -> u64,
}

impl MemoryLimit {
    /// An allocator keeps some of what earlier searches have freed. That must not stop a search
    /// which only uses it again, so one that begins over the limit may add a hundredth to it.
    fn ceiling(&self) -> u64 {
        self.bytes.max((self.resident)() + self.bytes / 100)
    }
}

/// [`Options`] for a search that has begun.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) max_states: u64,
    pub(crate) threads: usize,
    /// Whether to stop at the first violation that no named cause explains.
    pub(crate) ends_at_unexplained: bool,
    pub(crate) fails_fast: bool,
    pub(crate) is_quick: bool,
    pub(crate) schedules: Vec<Schedule>,
    /// The number of the helper whose search it is, or 0.
    pub(crate) helper: usize,
    between_looks: u64,
    announcer: Option<Arc<Announcer>>,

    deadline: Option<Deadline>,
    /// The limit and its ceiling.
    memory: Option<(MemoryLimit, u64)>,
    /// The count that is shown, and the most states that any pass of this search has added to it.
    visited: Option<(Arc<AtomicU64>, Arc<AtomicU64>)>,
}

#[derive(Debug)]
struct Announcer {
    tell: Announce,
    began: Instant,
    /// The properties that it has been told of.
    told: AtomicU64,
}

impl Limits {
    pub(crate) const NONE: Limits = Limits {
        max_states: u64::MAX,
        threads: 1,
        ends_at_unexplained: false,
        fails_fast: false,
        is_quick: false,
        schedules: Vec::new(),
        helper: 0,
        between_looks: BETWEEN_LOOKS,
        announcer: None,
        deadline: None,
        memory: None,
        visited: None,
    };

    pub(crate) fn starting_now(options: &Options) -> Self {
        Limits {
            max_states: options.max_states,
            threads: options.threads,
            ends_at_unexplained: false,
            fails_fast: options.fails_fast,
            is_quick: options.is_quick,
            schedules: options.schedules.clone(),
            helper: 0,
            between_looks: BETWEEN_LOOKS,
            announcer: options.on_violation.map(|tell| {
                Arc::new(Announcer { tell, began: Instant::now(), told: AtomicU64::new(0) })
            }),
            deadline: Some(options.deadline.within(options.timeout)),
            memory: options.memory.map(|limit| (limit, limit.ceiling())),
            visited: Some((Arc::clone(&options.visited), Arc::default())),
        }
    }

    /// The same limits, for a search of at most `states`.
    pub(crate) fn at_most(&self, states: u64) -> Self {
        Limits { max_states: self.max_states.min(states), ..self.clone() }
    }

    /// The limits on finding again a violation that has been seen. They have no deadline.
    pub(crate) fn last_resort(&self) -> Self {
        Limits {
            max_states: self.max_states.saturating_mul(2),
            memory: self.memory.map(|(limit, _)| (limit, limit.ceiling())),
            visited: self.visited.clone(),
            ..Limits::NONE
        }
    }

    /// Those of the helper of this `number`. Its deadline can be interrupted by itself.
    pub(crate) fn for_helper(&self, number: usize) -> (Self, Deadline) {
        let deadline = self.deadline.clone().unwrap_or_default().child();
        let limits = Limits {
            max_states: self.max_states,
            is_quick: self.is_quick,
            helper: number,
            deadline: Some(deadline.clone()),
            memory: self.memory,
            ..Limits::NONE
        };
        (limits.for_slow_steps(), deadline)
    }

    /// The same limits, for a system in which one state can take a second.
    pub(crate) fn for_slow_steps(&self) -> Self {
        Limits { between_looks: 1, ..self.clone() }
    }

    /// Whether someone is told of violations, and the search has been going for a while.
    pub(crate) fn is_announcing(&self) -> bool {
        self.announcer.as_ref().is_some_and(|announcer| announcer.began.elapsed() >= LONG)
    }

    /// If so, tells of each of these violated properties once.
    pub(crate) fn announce(&self, spec: &Spec, violated: u64, trace: Option<&Trace>) {
        let Some(Announcer { tell, told, .. }) = self.announcer.as_deref() else { return };
        if violated & !told.load(Ordering::Relaxed) != 0 && self.is_announcing() {
            let new = violated & !told.fetch_or(violated, Ordering::Relaxed);
            let properties =
                spec.properties.iter().enumerate().filter(|(at, _)| new >> at & 1 == 1);
            properties.for_each(|(_, property)| tell(&spec.scenario.name, &property.name, trace));
        }
    }

    /// Shows as progress that a pass has visited so many states. Those that an earlier pass has had count once.
    pub(crate) fn count(&self, states: u64) {
        if let Some((visited, most)) = &self.visited {
            visited.fetch_add(
                states.saturating_sub(most.fetch_max(states, Ordering::Relaxed)),
                Ordering::Relaxed,
            );
        }
    }

    /// As [`Limits::reached`], for a search that calls it in each state. Mostly it does not look at the clock or the memory.
    pub(crate) fn exceeded(&self, states: u64) -> Option<String> {
        if states & (self.between_looks - 1) == 0 {
            self.count(states);
        } else if states < self.max_states
            && !self.deadline.as_ref().is_some_and(Deadline::is_interrupted)
        {
            return None;
        }
        self.reached(states)
    }

    /// Why a search that has visited this many states may not visit another.
    pub(crate) fn reached(&self, states: u64) -> Option<String> {
        if states >= self.max_states {
            return Some(format!("the search stopped at its limit of {} states", self.max_states));
        } else if let Some(why) = self.deadline.as_ref().and_then(Deadline::why_over) {
            return Some(why.into());
        }
        let (limit, _) = self.memory.filter(|(limit, ceiling)| (limit.resident)() > *ceiling)?;
        let bytes = ByteSize(limit.bytes).display().si();
        Some(format!("the search stopped at its memory limit of {bytes}"))
    }
}
