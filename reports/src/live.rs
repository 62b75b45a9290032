//! What has happened on a real server.

use std::collections::{BTreeMap, BTreeSet};

use reparent_checker::{Replay, Status, Step, Trace};
use reparent_scenarios::{Scenario, Term};

use crate::latency::Sweep;
use crate::words::{counted, listed};

/// The setting whose every value `conform` tries.
pub const ISOLATION: &str = "isolation";
/// Those values.
pub const LEVELS: [&str; 3] = ["read-committed", "repeatable-read", "serializable"];

/// How much of a run was real.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Tally {
    /// The requests that the server answered.
    pub requests: u64,
    /// How often one was blocked.
    pub waits: u64,
    /// How often a statement was made to pause.
    pub pauses: u64,
    /// The `SERIALIZABLE` transactions that the server failed and the model would not have.
    pub extra_aborts: u64,
    /// What answered the other requests, and how many.
    #[serde(serialize_with = "by_name")]
    pub stand_ins: BTreeMap<Term, u64>,
}

fn by_name<S: serde::Serializer>(counts: &BTreeMap<Term, u64>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(counts.iter().map(|(term, count)| (term.name, count)))
}

impl Tally {
    /// Counts a request, for which something may have stood in.
    pub fn note_request(&mut self, stand_in: Option<Term>) {
        *stand_in.map_or(&mut self.requests, |term| self.stand_ins.entry(term).or_default()) += 1;
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let note = |(term, count): (&Term, &u64)| {
            format!("{} ({})", term.about, counted(*count, "request"))
        };
        let aborts = (self.extra_aborts > 0).then(|| {
            let count = counted(self.extra_aborts, "transaction");
            format!("The server failed {count} with 40001 or 40P01 earlier than the model would, or needlessly. That is allowed.")
        });
        self.stand_ins.iter().map(note).chain(aborts).collect()
    }
}

/// Something that the server has done, and that the model does not allow.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Difference {
    /// The step.
    pub at: String,
    /// What the model allows there.
    pub model: Vec<String>,
    /// What the server did.
    pub server: Vec<String>,
}

/// A trace, taken again on a server.
#[derive(Clone, Debug)]
pub struct ServerReplay {
    /// The run on the model alone.
    pub replay: Replay,
    /// The server, in words.
    pub server: String,
    /// The steps in the order that the server took them, and their violation.
    pub trace: Trace,
    /// The store after them.
    pub ending: Vec<String>,
    /// What that amounts to.
    pub outcome: ServerOutcome,
    /// How much was real.
    pub tally: Tally,
}

/// What a [`ServerReplay`] amounts to.
#[derive(Clone, Debug)]
pub enum ServerOutcome {
    /// It ends as on the model.
    Reproduced,
    /// The server went another way that the model allows. This step could then not be taken, or
    /// all could and the violation did not follow.
    Strayed(Option<String>),
    /// The server did what the model does not allow.
    Differs(Difference),
    /// It was cut short, for this reason.
    Inconclusive(String),
}

impl ServerReplay {
    /// That of the replay, unless the server has not followed it.
    pub fn status(&self) -> Status {
        match self.outcome {
            ServerOutcome::Reproduced => self.replay.status(),
            ServerOutcome::Strayed(_) | ServerOutcome::Differs(_) => Status::Unexpected,
            ServerOutcome::Inconclusive(_) => Status::Undecided,
        }
    }

    pub(crate) fn conclusion(&self) -> String {
        let (server, requests) = (&self.server, counted(self.tally.requests, "request"));
        let strayed = "The server went another way, which the model also allows";
        match &self.outcome {
            ServerOutcome::Reproduced => format!(
                "It happens on {server}. The server answered {requests}, setup included, as the model \
                 does, and held the same data after each step. {}",
                crate::words::summary::replayed(&self.replay)
            ),
            ServerOutcome::Strayed(Some(step)) => {
                format!("{strayed}, so `{step}` could not be taken on {server}.")
            }
            ServerOutcome::Strayed(None) => {
                format!("{strayed}, so the violation did not follow on {server}.")
            }
            ServerOutcome::Differs(_) => format!("The model differs from {server}."),
            ServerOutcome::Inconclusive(why) => format!("Inconclusive: {why}."),
        }
    }
}

/// A schedule on which the model and the server differ.
#[derive(Clone, Debug)]
pub struct Divergence {
    /// Its scenario, with the variant and the settings that it ran under.
    pub scenario: Scenario,
    /// How many steps led up to the difference before it was shrunk.
    pub drawn: usize,
    /// Those that do now.
    pub steps: Vec<Step>,
    /// The difference.
    pub difference: Difference,
}

/// The schedules of one protocol.
#[derive(Clone, Debug, Default)]
pub struct Conformance {
    /// How many ran.
    pub schedules: u64,
    /// The scenarios that they were drawn from.
    pub scenarios: BTreeSet<String>,
    /// How many ran in each variant, and at each isolation level.
    pub settings: BTreeMap<String, u64>,
    /// Their requests.
    pub tally: Tally,
    /// The first on which the two differ.
    pub divergence: Option<Divergence>,
    /// Whether it was stopped before its time.
    pub is_interrupted: bool,
}

/// `hardened, serializable`
pub(crate) fn conditions(scenario: &Scenario) -> String {
    let level = scenario.settings.iter().find(|setting| setting.name.value == ISOLATION);
    let level = level
        .and_then(|setting| setting.one_of(&LEVELS.map(|level| (level, level))).ok())
        .map(|level| format!(", {level}"));
    format!("{}{}", scenario.variant.value.name(), level.unwrap_or_default())
}

impl Conformance {
    /// Counts a schedule.
    pub fn add(&mut self, scenario: &Scenario, tally: &Tally) {
        self.schedules += 1;
        self.scenarios.insert(scenario.name.clone());
        *self.settings.entry(conditions(scenario)).or_default() += 1;
        self.tally.requests += tally.requests;
        self.tally.waits += tally.waits;
        self.tally.pauses += tally.pauses;
        self.tally.extra_aborts += tally.extra_aborts;
        for (term, count) in &tally.stand_ins {
            *self.tally.stand_ins.entry(*term).or_default() += count;
        }
    }

    pub(crate) fn status(&self) -> Status {
        match (&self.divergence, self.is_interrupted || self.tally.requests == 0) {
            (Some(_), _) => Status::Unexpected,
            (None, true) => Status::Undecided,
            (None, false) => Status::AsExpected,
        }
    }
}

/// The free runs of one scenario of sql.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct FreeRuns {
    /// Its name.
    pub scenario: String,
    /// How many there were.
    pub runs: u64,
    /// How many different endings they had.
    pub endings: usize,
    /// How many the check has, if it has tried every run.
    pub checked_endings: Option<usize>,
    /// The endings that contradict the check.
    pub differences: Vec<FreeEnding>,
    /// Why the two could not be compared in full.
    pub cut_short: Option<String>,
}

/// How some free runs have ended.
#[derive(Clone, Debug, serde::Serialize)]
pub struct FreeEnding {
    /// How many runs.
    pub count: u64,
    /// Whether no run of the check ends so.
    pub is_unknown: bool,
    /// Each property that they violate and no run of the check does, with the message.
    pub violates: BTreeMap<String, String>,
    /// The result of each operation, in words.
    pub results: Vec<String>,
    /// How the rows differ from those that the setup has left.
    pub changes: Vec<String>,
}

impl FreeRuns {
    pub(crate) fn status(&self) -> Status {
        match (self.differences.is_empty(), &self.cut_short) {
            (false, _) => Status::Unexpected,
            (true, Some(_)) => Status::Undecided,
            (true, None) => Status::AsExpected,
        }
    }
}

/// The result of `conform`.
#[derive(Clone, Debug, Default)]
pub struct Conformances {
    /// The server, in words.
    pub server: String,
    /// The seed of the schedules.
    pub seed: u64,
    /// By protocol.
    pub protocols: Vec<(&'static str, Conformance)>,
    /// By scenario of sql.
    pub scenarios: Vec<FreeRuns>,
    /// The scenarios that got no schedule.
    pub skipped: Vec<crate::Skip>,
}

impl Conformances {
    /// The worst of any protocol or scenario.
    pub fn status(&self) -> Status {
        self.scenarios.iter().map(FreeRuns::status).fold(self.status_of_models(), Status::max)
    }

    fn status_of_models(&self) -> Status {
        self.protocols
            .iter()
            .map(|(_, compared)| compared.status())
            .fold(Status::AsExpected, Status::max)
    }

    pub(crate) fn conclusion(&self) -> String {
        let of_models = (!self.protocols.is_empty()).then(|| self.conclusion_of_models());
        let runs = counted(self.scenarios.iter().map(|found| found.runs).sum::<u64>(), "free run");
        let of_sql = self.scenarios.iter().map(FreeRuns::status).max().map(|status| match status {
            Status::Unexpected => "A plain run of the code does what the check has not found. Do not rely on that check's pass.".into(),
            Status::Undecided => format!("Inconclusive, with no difference in {runs}."),
            Status::AsExpected => format!("None of {runs} from seed {} contradicts the check.", self.seed),
        });
        Vec::from_iter(of_models.into_iter().chain(of_sql)).join(" ")
    }

    fn conclusion_of_models(&self) -> String {
        let Conformances { server, seed, protocols, .. } = self;
        let schedules = counted(
            protocols.iter().map(|(_, compared)| compared.schedules).sum::<u64>(),
            "schedule",
        );
        let differing = protocols.iter().filter(|(_, compared)| compared.divergence.is_some());
        match self.status_of_models() {
            Status::Unexpected => {
                format!(
                    "The model differs from {server} under {}, with seed {seed}.",
                    listed(differing.map(|(name, _)| name))
                )
            }
            Status::Undecided if !protocols.iter().any(|(_, compared)| compared.is_interrupted) => {
                "Inconclusive: a protocol's schedules sent the server no request.".into()
            }
            Status::Undecided => {
                format!("Interrupted after {schedules}, with no difference so far.")
            }
            Status::AsExpected => format!(
                "In {schedules} from seed {seed}, the model allows every reply of {server}, and ends with the same data."
            ),
        }
    }
}

/// The result of `latency --on`.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// The server, in words.
    pub server: String,
    /// The simulator's figures, under the profile that the smallest size gave. `None` if the work
    /// was interrupted.
    pub predicted: Option<Sweep>,
    /// The real ones, row for row. They have a spread for each time, and none for the counts.
    pub measured: Vec<reparent_model::benchmark::Measurement>,
    /// The file that the profile was written to.
    pub saved: Option<String>,
}

impl Calibration {
    /// Only an interruption keeps it from being as expected.
    pub fn status(&self) -> Status {
        if self.predicted.is_some() { Status::AsExpected } else { Status::Undecided }
    }
}

/// By how many percent a `predicted` figure is over the `measured` one.
pub(crate) fn error(predicted: f64, measured: f64) -> Option<f64> {
    (measured > 0.0).then(|| (predicted / measured - 1.0) * 100.0)
}
