//! What a check or a simulation concludes.

use std::collections::BTreeMap;

use reparent_scenarios::{Budget, Catalog, Scenario, Term};

use crate::deadline::Deadline;
use crate::spec::resolved::{Expected, Property, Spec};
use crate::trace::steps::Trace;

/// What is known of a property in a scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No run violates it.
    Holds,
    /// No run that was tried violates it.
    Unrefuted,
    /// A run violates it, with real numbers.
    Violated,
    /// Neither could be shown.
    Inconclusive,
}

impl Verdict {
    /// The word used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Holds => "holds",
            Verdict::Unrefuted => "unrefuted",
            Verdict::Violated => "violated",
            Verdict::Inconclusive => "inconclusive",
        }
    }
}

/// How a result compares with what was expected. A worse one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    AsExpected,
    /// It is not known whether it agrees.
    Undecided,
    /// It does not agree.
    Unexpected,
}

impl Status {
    /// The word used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Status::AsExpected => "as-expected",
            Status::Undecided => "undecided",
            Status::Unexpected => "unexpected",
        }
    }
}

/// How much of a scenario was explored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    pub effort: Effort,
    /// Why the work ended before it was done, if it did.
    pub cut_short: Option<String>,
    /// If it did: every run with at most so many preemptions has been made.
    pub preemptions: Option<u32>,
}

impl Coverage {
    /// Why a search has ended at its first unexpected violation.
    pub const FAILED_FAST: &'static str = "--fail-fast stopped the search at a violation";

    /// Why a search with [`crate::Options::is_quick`] has ended.
    pub const QUICK: &'static str = "it has had only a quick look";

    pub(crate) const STOPPED_EARLY: &'static str = "the search stopped early";

    pub fn is_interrupted(&self) -> bool {
        self.cut_short.as_deref() == Some(Deadline::INTERRUPTED)
    }

    /// Puts the two together.
    pub fn new(effort: Effort, cut_short: Option<String>) -> Self {
        Coverage { effort, cut_short, preemptions: None }
    }

    /// Whether every run was covered.
    pub fn is_exhaustive(&self) -> bool {
        matches!(self.effort, Effort::States(_)) && self.cut_short.is_none()
    }

    /// An upper bound on the chance that two states had one 64-bit fingerprint, so that one of
    /// them was not visited.
    pub fn collision_chance(&self) -> f64 {
        match self.effort {
            Effort::States(states) => (states as f64).powi(2) / 2f64.powi(65),
            Effort::Seeds { .. } => 0.0,
        }
    }
}

/// The work behind a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// The checker visited this many states.
    States(u64),
    /// The simulator ran consecutive seeds.
    Seeds { first: u64, count: u64 },
}

#[derive(Clone, Debug)]
pub struct PropertyResult {
    pub property: Property,
    /// What is known of it.
    pub verdict: Verdict,
    pub expected: Expected,
    /// How the two compare.
    pub status: Status,
    /// Whatever the three above do not say.
    pub note: Option<String>,
    /// The violating run.
    pub trace: Option<Trace>,
    /// The seed that gave that run.
    pub seed: Option<u64>,
}

/// The size of a scenario, beyond which a pass says nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub processes: usize,
    /// The number of operations that they run in all.
    pub operations: usize,
    /// The actors that have any number of copies. The two counts above leave them out.
    pub any_number_of: Vec<String>,
    /// The number of further processes that run by themselves.
    pub daemons: usize,
    /// The faults that the scenario turns on, and those of the store's defaults that have struck.
    pub faults: Vec<(Term, Budget)>,
    /// The number of steps that every run begins with.
    pub pinned: usize,
    /// How long the scripts repeat, if they do. `operations` is then the average of a run.
    pub sustained: Option<std::time::Duration>,
    /// Whatever else the verdicts rest on, a sentence each.
    pub assumptions: Vec<String>,
}

/// A reason to think that a pass is hollow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub kind: WarningKind,
    /// The line of the scenario that it is about.
    pub line: Option<usize>,
    /// The cause, in words.
    pub message: String,
}

impl Warning {
    /// Line 0 stands for no line.
    pub fn new(kind: WarningKind, line: usize, message: String) -> Warning {
        Warning { kind, line: (line > 0).then_some(line), message }
    }
}

/// The ways in which a pass can be hollow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningKind {
    /// An operation is refused in every run, and the scenario does not assert that.
    AlwaysRefused,
    /// A line is in no run.
    NeverRuns,
    /// A fault is on, and strikes in no run.
    FaultNeverStrikes,
    /// A property has nothing to judge.
    NothingToJudge,
    /// An actor does not touch the data that the others do.
    NoSharedData,
    /// No two operations are ever under way at once.
    NoRace,
    /// An operation succeeds, and leaves its writes uncommitted.
    Uncommitted,
    /// An operation ends with a session's lock, which only its disconnect frees.
    LeakedLock,
    /// The actors are not the role for which the schema has a policy or a setting.
    OtherRole,
    /// The code sets a deadline or a timeout, and no fault can make it run out.
    NoStall,
}

impl WarningKind {
    /// The word used in reports.
    pub fn name(self) -> &'static str {
        match self {
            WarningKind::AlwaysRefused => "always-refused",
            WarningKind::NeverRuns => "never-runs",
            WarningKind::FaultNeverStrikes => "fault-never-strikes",
            WarningKind::NothingToJudge => "nothing-to-judge",
            WarningKind::NoSharedData => "no-shared-data",
            WarningKind::NoRace => "no-race",
            WarningKind::Uncommitted => "uncommitted",
            WarningKind::LeakedLock => "leaked-lock",
            WarningKind::OtherRole => "other-role",
            WarningKind::NoStall => "no-stall",
        }
    }
}

#[derive(Clone, Debug)]
pub struct ScenarioResult {
    /// The scenario, with any overrides written into it.
    pub scenario: Scenario,
    pub catalog: Catalog,
    pub bounds: Bounds,
    /// How much of it was explored.
    pub coverage: Coverage,
    pub properties: Vec<PropertyResult>,
    /// The properties left out.
    pub ignored: Vec<Property>,
    /// The situations of `reach`, and whether a run met each.
    pub reach: Vec<(Term, bool)>,
    /// What else a reader must be told.
    pub notes: Vec<String>,
    /// Why its pass may be hollow. Only a check can tell.
    pub warnings: Vec<Warning>,
    /// Whether a warning counts as not expected.
    pub denies_warnings: bool,
    /// What the runs of a simulation came upon.
    pub statistics: Option<Statistics>,
}

/// What the runs of a simulation came upon, all together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// The operations that their actors ran.
    pub operations: u64,
    /// The requests that the store answered.
    pub requests: u64,
    /// The time that passed on their clocks.
    pub simulated: std::time::Duration,
    /// How often each fault, or other kind of trouble, struck.
    pub troubles: BTreeMap<&'static str, u64>,
    /// For each situation that was met: in how many runs, and how often in all.
    pub situations: BTreeMap<&'static str, (u64, u64)>,
}

impl Statistics {
    /// Adds what other runs came upon.
    pub fn add(&mut self, other: &Statistics) {
        self.operations += other.operations;
        self.requests += other.requests;
        self.simulated += other.simulated;
        for (trouble, times) in &other.troubles {
            *self.troubles.entry(trouble).or_default() += times;
        }
        for (situation, (runs, times)) in &other.situations {
            let total = self.situations.entry(situation).or_default();
            *total = (total.0 + runs, total.1 + times);
        }
    }
}

impl ScenarioResult {
    /// Adds to the bounds each of the catalog's default faults that `has_struck`.
    pub fn add_default_faults(&mut self, spec: &Spec, has_struck: &dyn Fn(Term) -> bool) {
        let defaults = spec.faults.iter().filter(|(fault, _)| !spec.names_fault(*fault));
        self.bounds.faults.extend(defaults.filter(|(fault, _)| has_struck(*fault)));
    }

    /// The situations of `reach` that no run met.
    pub fn unreached(&self) -> impl Iterator<Item = Term> {
        self.reach.iter().filter(|(_, met)| !met).map(|(situation, _)| *situation)
    }

    /// The result for the property of this name, unless it is ignored.
    pub fn property(&self, name: &str) -> Option<&PropertyResult> {
        self.properties.iter().find(|result| result.property.name == name)
    }

    /// The worst status of anything in the scenario.
    pub fn status(&self) -> Status {
        let whole = match (&self.coverage.cut_short, self.coverage.effort) {
            (Some(_), _) => Status::Undecided,
            (None, Effort::States(_)) if self.unreached().next().is_some() => Status::Unexpected,
            (None, _) => Status::AsExpected,
        };
        let whole = whole.max(self.status_of_warnings());
        self.properties.iter().map(|result| result.status).fold(whole, Status::max)
    }

    /// The status of its warnings alone.
    pub fn status_of_warnings(&self) -> Status {
        let is_denied = self.denies_warnings && !self.warnings.is_empty();
        if is_denied { Status::Unexpected } else { Status::AsExpected }
    }
}
