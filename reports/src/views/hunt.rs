//! What `hunt` has found among the generated scenarios of a design.

use reparent_checker::Status;
use reparent_scenarios::{Catalog, Scenario, Term, to_toml};
use thousands::Separable;

use crate::Witness;
use crate::document::{Block, Case, Example, Findings, Fit, Medium, Section, Span};
use crate::words::{command, counted};

/// The result of a hunt.
#[derive(Clone, Debug)]
pub struct Hunt {
    /// The protocol.
    pub catalog: Catalog,
    /// The seed of its scenarios.
    pub seed: u64,
    /// The most states that were visited in each.
    pub max_states: u64,
    /// How many were checked.
    pub tried: u64,
    /// How many of those were checked to the end.
    pub exhausted: u64,
    /// The first that was inconclusive for a reason other than its size alone, and the reason.
    pub undecided: Option<(Scenario, String)>,
    /// Whether it was stopped before its time.
    pub is_interrupted: bool,
    /// The flaws, those of one cause together.
    pub flaws: Vec<Flaw>,
}

/// One property that is violated for one cause.
#[derive(Clone, Debug)]
pub struct Flaw {
    /// The property.
    pub property: Term,
    /// The cause, if the protocol has a name for it.
    pub cause: Option<Term>,
    /// That name, or else the operations and faults that the flaw needs.
    pub words: String,
    /// A run of a scenario that expects it, and of which no part can be left out.
    pub witness: Witness,
    /// A known scenario that expects it too.
    pub covered_by: Option<String>,
}

impl Flaw {
    pub(crate) fn status(&self) -> Status {
        if self.covered_by.is_some() { Status::AsExpected } else { Status::Unexpected }
    }
}

impl Hunt {
    /// Before anything is tried.
    pub fn new(catalog: Catalog, seed: u64, max_states: u64) -> Hunt {
        let (undecided, flaws) = (None, Vec::new());
        Hunt {
            catalog,
            seed,
            max_states,
            tried: 0,
            exhausted: 0,
            undecided,
            is_interrupted: false,
            flaws,
        }
    }

    /// A new flaw is unexpected, and a hunt that was hindered is undecided.
    pub fn status(&self) -> Status {
        let is_hindered = self.undecided.is_some() || self.is_interrupted || self.exhausted == 0;
        let whole = if is_hindered { Status::Undecided } else { Status::AsExpected };
        self.flaws.iter().map(Flaw::status).fold(whole, Status::max)
    }

    pub(crate) fn conclusion(&self) -> String {
        let new = self.flaws.iter().filter(|flaw| flaw.covered_by.is_none()).count();
        format!(
            "{}{}, of which no scenario covers {new}. Of {} from seed {}, the check ended in {}, \
             within {} each. A hunt samples scenarios, so it proves nothing of the others.",
            if self.is_interrupted { "Interrupted. " } else { "" },
            counted(self.flaws.len(), "flaw"),
            counted(self.tried, "scenario"),
            self.seed,
            self.exhausted.separate_with_commas(),
            counted(self.max_states, "state"),
        )
    }
}

impl Findings for Hunt {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let (mut blocks, mut rows, mut cases) = (Vec::new(), Vec::new(), Vec::new());
        for (index, flaw @ Flaw { witness, .. }) in self.flaws.iter().enumerate() {
            if medium == Medium::Page || witness.saved.is_some() {
                let shrunk = Some(&witness.scenario);
                let example = Example { shrunk, ..witness.example(flaw.status()) };
                let known = flaw.covered_by.as_ref().map(|name| command(["replay", name]));
                blocks.push(Block::Run(Example {
                    command: known.or(example.command.clone()),
                    ..example
                }));
            }
            let is_first = index == 0 || self.flaws[index - 1].words != flaw.words;
            let place = flaw.covered_by.as_deref().or(witness.saved.as_deref()).unwrap_or_default();
            rows.push([
                if is_first || medium == Medium::Page { &flaw.words } else { "" }.into(),
                Span::marked(flaw.status(), flaw.property).with_run(Some(&witness.trace)),
                place.into(),
            ]);
            cases.push(Case::new(
                &witness.scenario.name,
                flaw.status(),
                witness.message(),
                Some(&witness.trace),
            ));
        }
        blocks.push(Block::heading(format!("{}: {}", self.catalog.name, self.catalog.title)));
        blocks.push(Block::table(
            "",
            ["cause", "violates", "scenario"].map(|it| (it, Fit::Whole)),
            rows,
        ));
        if let Some((scenario, why)) = &self.undecided {
            let words = format!("This scenario is inconclusive: {why}.");
            blocks.push(Block::line("", Span::marked(Status::Undecided, words)));
            blocks.push(Block::Verbatim(to_toml(scenario).trim_end().into()));
        }
        blocks.push(Block::Conclusion(Hunt::status(self), self.conclusion()));
        Section::new("flaws", "Flaws", blocks).tested(&format!("hunt {}", self.catalog.name), cases)
    }

    fn json(&self) -> String {
        crate::json::inquiries::hunt(self)
    }
}
