//! The results of each scenario, and what is said of one in every medium.

use std::collections::BTreeMap;

use reparent_checker::{Property, PropertyResult, ScenarioResult, Status, Trace};
use reparent_scenarios::Catalog;

use crate::document::{Block, Example, Fit, Span};
use crate::words::scenario::remarks;
use crate::words::{Mark, command};

/// The results of `check` or `simulate`.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// One for each scenario that ran.
    pub entries: Vec<Entry>,
    /// The scenarios that did not.
    pub skipped: Vec<Skip>,
    /// Whether they come from a bare `check`, whose text is a short tour of them.
    pub is_tour: bool,
}

/// The result of one scenario.
#[derive(Clone, Debug)]
pub struct Entry {
    pub result: ScenarioResult,
    /// For each property whose violation was saved, the file.
    pub saved: BTreeMap<Property, String>,
    /// The flags that changed the scenario, which a command must repeat to get the same result.
    pub flags: Vec<String>,
    /// The flags that name a real client, which even a saved trace needs.
    pub client: Vec<String>,
}

/// A scenario that was left out.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Skip {
    pub scenario: String,
    pub why: String,
}

impl Run {
    /// The worst status of any scenario.
    pub fn status(&self) -> Status {
        let statuses = self.entries.iter().map(|entry| entry.result.status());
        statuses.max().unwrap_or(Status::AsExpected)
    }

    /// How many warnings its scenarios have.
    pub fn warnings(&self) -> usize {
        self.entries.iter().map(|entry| entry.result.warnings.len()).sum()
    }

    /// The entries of each protocol, in the order of their first.
    pub(crate) fn by_protocol(&self) -> Vec<(Catalog, Vec<&Entry>)> {
        let mut groups = indexmap::IndexMap::new();
        for entry in &self.entries {
            let catalog = entry.result.catalog;
            groups.entry(catalog.name).or_insert((catalog, Vec::new())).1.push(entry);
        }
        groups.into_values().collect()
    }
}

impl Entry {
    /// One with no saved trace and no flags.
    pub fn new(result: ScenarioResult) -> Entry {
        Entry { result, saved: BTreeMap::new(), flags: Vec::new(), client: Vec::new() }
    }

    /// Whether a short report must tell it in full.
    pub(crate) fn needs_attention(&self) -> bool {
        match self.result.status() {
            Status::AsExpected => false,
            Status::Undecided => !self.result.coverage.is_interrupted(),
            Status::Unexpected => true,
        }
    }

    /// The violated properties, each with the run that shows it.
    pub fn violations(&self) -> impl Iterator<Item = (&PropertyResult, &Trace)> {
        self.result.properties.iter().filter_map(|result| Some((result, result.trace.as_ref()?)))
    }

    pub(super) fn example<'a>(&'a self, found: &PropertyResult, trace: &'a Trace) -> Example<'a> {
        let command = Some(self.replay_command(found));
        Example { command, ..Example::new(&self.result.scenario, trace, found.status) }
    }

    /// A page says what a property means if it does not pass, or if this `is_alone`.
    pub(super) fn verdicts(&self, is_alone: bool) -> Block<'_> {
        let judged = self.result.properties.iter().map(|found| {
            let about = if is_alone || Mark::from(found) != Mark::Pass {
                &found.property.about
            } else {
                ""
            };
            [
                Span::marked(found, &found.property),
                Span::from(found.verdict.name()).with_run(found.trace.as_ref()),
                Span::from(remarks(found)).with_aside(about),
            ]
        });
        let ignored =
            self.result.ignored.iter().map(|it| [&*it.name, "ignored", ""].map(Span::from));
        let columns = [Fit::Whole, Fit::Whole, Fit::Wrapped(60)].map(|fit| ("", fit));
        Block::table("verdicts", columns, judged.chain(ignored))
    }

    /// The command that tells the whole of a violation.
    pub(crate) fn replay_command(&self, violated: &PropertyResult) -> String {
        let name = &*violated.property.name;
        let client = self.client.iter().map(String::as_str);
        if let Some(file) = self.saved.get(&violated.property) {
            return command(["replay", file].into_iter().chain(client));
        }
        let (scenario, flags) =
            (&self.result.scenario.name, self.flags.iter().map(String::as_str).chain(client));
        let seed = violated.seed.map(|seed| seed.to_string());
        match &seed {
            Some(seed) => {
                let again = ["simulate", scenario, "--seed", seed, "--seeds", "1", "--all-steps"];
                command(again.into_iter().chain(flags))
            }
            None => command(["replay", scenario, "--property", name].into_iter().chain(flags)),
        }
    }
}
