//! The results of `conform`.

use std::collections::{BTreeMap, BTreeSet};

use reparent_checker::{Status, Trace};
use reparent_scenarios::Scenario;
use thousands::Separable;

use super::check::results::Skip;
use super::check::summary::skipped;
use super::server_replay::{Difference, Tally};
use crate::document::{Block, Case, Example, Line, Medium, Section, Span, View};
use crate::words::{Mark, counted, listed};

/// The setting whose every value `conform` tries.
pub const ISOLATION: &str = "isolation";
/// Those values.
pub const LEVELS: [&str; 3] = ["read-committed", "repeatable-read", "serializable"];

/// A schedule on which the model and the server differ.
#[derive(Clone, Debug)]
pub struct Divergence {
    /// Its scenario, with the variant and the settings that it ran under.
    pub scenario: Scenario,
    /// How many steps led up to the difference before it was shrunk.
    pub drawn: usize,
    /// Those that do now.
    pub trace: Trace,
    pub difference: Difference,
}

/// The schedules of one protocol.
#[derive(Clone, Debug, Default)]
pub struct Conformance {
    pub schedules: u64,
    /// The scenarios that they were drawn from.
    pub scenarios: BTreeSet<String>,
    /// How many ran in each variant, and at each isolation level.
    pub settings: BTreeMap<String, u64>,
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
    pub scenario: String,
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
    pub skipped: Vec<Skip>,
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

impl Conformance {
    fn summary(&self) -> String {
        let settings = self
            .settings
            .iter()
            .map(|(name, count)| format!("{} {name}", count.separate_with_commas()));
        format!(
            "{} of {} ({}). The server answered {}, with {} and {}.",
            counted(self.schedules, "schedule"),
            counted(self.scenarios.len(), "scenario"),
            Vec::from_iter(settings).join("; "),
            counted(self.tally.requests, "request"),
            counted(self.tally.waits, "lock wait"),
            counted(self.tally.pauses, "staged pause"),
        )
    }
}

impl FreeRuns {
    fn summary(&self) -> String {
        let checked = self.checked_endings.map(|count| format!(" The check has {count}."));
        let why = self.cut_short.as_ref().map(|why| format!(" Cut short: {why}."));
        let (runs, endings) = (counted(self.runs, "free run"), counted(self.endings, "ending"));
        format!("{runs} with {endings}.{}", String::from_iter(checked.into_iter().chain(why)))
    }
}

impl FreeEnding {
    fn lines<'a>(&self) -> Block<'a> {
        let which = if self.is_unknown { ", which the check does not have" } else { "" };
        let heading = Line::new("  ", format!("{} of them had this ending{which}:", self.count));
        let violations = self
            .violates
            .iter()
            .map(|(name, how)| Span::marked(Mark::Failure, format!("{name}: {how}")));
        let unchanged = self.changes.is_empty().then(|| "no row has changed".to_owned());
        let facts = self.results.iter().chain(&self.changes).chain(&unchanged).map(Span::from);
        Block::Lines(
            [heading]
                .into_iter()
                .chain(violations.chain(facts).map(|it| Line::new("    ", it)))
                .collect(),
        )
    }
}

impl View for Conformances {
    fn sections(&self, _: Medium) -> Vec<Section<'_>> {
        let (mut blocks, mut cases) = (Vec::new(), Vec::new());
        let mut summary = |name: &str, status: Status, text: String| {
            cases.push(Case::new(name, status, &text, None));
            Block::line("", Span::marked(status, format!("{name}: {text}")))
        };
        for (protocol, compared) in &self.protocols {
            blocks.extend([
                summary(protocol, compared.status(), compared.summary()),
                compared.tally.notes(),
            ]);
            if let Some(Divergence { scenario, drawn, trace, difference }) = &compared.divergence {
                let (name, steps) = (&scenario.name, counted(trace.steps.len(), "step"));
                let place = format!(
                    "In {name} ({}), after {steps}, shrunk from {drawn}:",
                    conditions(scenario)
                );
                let run = Block::Run(Example::new(scenario, trace, Status::Unexpected));
                blocks.extend([
                    Block::line("  ", Span::from(place).with_run(Some(trace))),
                    run,
                    difference.lines(),
                ]);
            }
        }
        for found in &self.scenarios {
            blocks.push(summary(&found.scenario, found.status(), found.summary()));
            blocks.extend(found.differences.iter().map(FreeEnding::lines));
        }
        blocks.extend([
            skipped(&self.skipped),
            Block::Conclusion(Conformances::status(self), self.conclusion()),
        ]);
        Section::new("conform", "Comparisons", blocks).tested("conform", cases)
    }
}
