//! A violation, with all that it takes to save it.

use reparent_checker::{PropertyResult, ScenarioResult, Status, Trace};
use reparent_scenarios::{Scenario, Variant};

use crate::document::{Block, Example};
use crate::words::command;

/// A run that violates a property.
#[derive(Clone, Debug)]
pub struct Witness {
    /// The scenario, with any changes written into it.
    pub scenario: Scenario,
    /// A shortest such run.
    pub trace: Trace,
    /// The verdicts on all the properties.
    pub verdicts: Vec<PropertyResult>,
    /// The file that it has been saved in.
    pub saved: Option<String>,
}

impl Witness {
    /// That of this property, if `result` has violated it.
    pub fn of(result: &ScenarioResult, property: &str) -> Option<Witness> {
        let trace = result.property(property)?.trace.clone()?;
        let (scenario, verdicts) = (result.scenario.clone(), result.properties.clone());
        Some(Witness { scenario, trace, verdicts, saved: None })
    }

    /// One for each property that is violated in `result`.
    pub fn all(result: &ScenarioResult) -> impl Iterator<Item = Witness> {
        result.properties.iter().filter_map(|found| Witness::of(result, &found.property.name))
    }

    /// The name of the property.
    pub fn property(&self) -> &str {
        self.trace.violation.as_ref().map_or("", |violation| &violation.property.name)
    }

    /// What is wrong at the end of the trace.
    pub fn message(&self) -> &str {
        self.trace.violation.as_ref().map_or("", |violation| &violation.message)
    }

    /// A file that pins no step needs the property. With no file, flags must repeat how the scenario was changed.
    pub(crate) fn replay_command(&self) -> String {
        let Scenario { name, variant, without, .. } = &self.scenario;
        let mut words = vec!["replay", self.saved.as_ref().unwrap_or(name)];
        let is_unsaved = self.saved.is_none();
        let without = without.iter().filter(|_| is_unsaved);
        words.extend(without.flat_map(|rule| ["--without", &rule.value]));
        words.extend(["--property", self.property()]);
        if is_unsaved && variant.value != Variant::AsWritten {
            words.extend(["--variant", variant.value.name()]);
        }
        command(words)
    }

    pub(crate) fn example(&self, status: Status) -> Example<'_> {
        let command = Some(self.replay_command());
        Example { command, ..Example::new(&self.scenario, &self.trace, status) }
    }

    /// What stands for the first of several runs that a terminal leaves out.
    pub(crate) fn pointer(&self) -> Block<'_> {
        Block::Verbatim(format!("  To see the first trace: {}", self.replay_command()))
    }

    pub(crate) fn run(&self, status: Status) -> Block<'_> {
        Block::Run(self.example(status))
    }
}
