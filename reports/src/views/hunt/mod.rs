//! What `hunt` has found.

pub mod pairs;
pub mod sample;

use reparent_checker::Status;
use reparent_checker::Trace;
use reparent_scenarios::{Catalog, Term};

use self::pairs::Pairs;
use self::sample::Sample;
use crate::Witness;
use crate::document::{Block, Case, Detail, Example, Fit, Medium, Section, Span, View};
use crate::words::{command, counted, listed};

pub struct Hunt {
    pub catalog: Catalog,
    /// Those of one cause are next to each other.
    pub flaws: Vec<Flaw>,
    pub tried: Tried,
    /// The values of `--property` and of `--avoid`.
    pub properties: Vec<String>,
    pub avoided: Vec<String>,
    /// Its share, counted from 0, and how many there are.
    pub shard: (u64, u64),
    pub is_interrupted: bool,
}

/// The scenarios that a hunt has checked.
pub enum Tried {
    Sample(Box<Sample>),
    Pairs(Pairs),
}

/// One property that is violated for one cause.
pub struct Flaw {
    pub cause: Cause,
    /// A run of the smallest scenario that was found, which expects the violation.
    pub witness: Witness,
    /// A known scenario that expects it too.
    pub covered_by: Option<String>,
}

pub enum Cause {
    /// A situation that the protocol lists as a cause.
    Named(Term),
    /// The verbs and the faults that the flaw needs, as in `move+undo`.
    Ingredients(String),
    /// The forms of some of a file's operations, and whether they must overlap.
    Operations { forms: Vec<String>, needs_race: bool },
}

impl Flaw {
    pub fn named_cause(&self) -> Option<Term> {
        if let Cause::Named(cause) = self.cause { Some(cause) } else { None }
    }

    pub fn words(&self) -> String {
        match &self.cause {
            Cause::Named(cause) => cause.name.into(),
            Cause::Ingredients(words) => words.clone(),
            Cause::Operations { needs_race, .. } => {
                let calls = listed(self.calls().iter().map(|call| format!("`{call}`")));
                calls + if *needs_race { "" } else { ", with no race" }
            }
        }
    }

    /// The lines of its scenario's actors.
    pub(crate) fn calls(&self) -> Vec<&str> {
        let actors = self.witness.scenario.actors.iter();
        actors.flat_map(|actor| &actor.script).map(|line| &*line.value).collect()
    }

    fn status(&self) -> Status {
        if self.covered_by.is_some() { Status::AsExpected } else { Status::Unexpected }
    }

    fn run(&self) -> Block<'_> {
        let example = self.witness.example(self.status());
        let known = self.covered_by.as_ref().map(|name| command(["replay", name]));
        let (shrunk, command) = (Some(&self.witness.scenario), known.or(example.command.clone()));
        Block::Run(Example { shrunk, command, ..example })
    }
}

impl Hunt {
    /// The trace of the flaw with the most operations, among those that need no others than these.
    fn run_of(&self, pair: [&str; 2]) -> Option<&Trace> {
        let size = |flaw: &Flaw| match &flaw.cause {
            Cause::Operations { forms, .. } => match &forms[..] {
                [only] if pair.contains(&&**only) => 1,
                [one, other] if [[&**one, &**other], [&**other, &**one]].contains(&pair) => 2,
                _ => 0,
            },
            _ => 0,
        };
        let flaws = self.flaws.iter().rev().filter(|flaw| size(flaw) > 0);
        Some(&flaws.max_by_key(|flaw| size(flaw))?.witness.trace)
    }
}

impl View for Hunt {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let (coverage, is_whole, extent) = match &self.tried {
            Tried::Sample(sample) => (sample.blocks(), sample.is_whole(), sample.extent()),
            Tried::Pairs(pairs) => {
                (pairs.blocks(&|forms| self.run_of(forms)), pairs.is_whole(), pairs.extent())
            }
        };
        let new = Vec::from_iter(self.flaws.iter().filter(|flaw| flaw.covered_by.is_none()));
        // A team's code has long traces, which in a terminal would bury the table.
        let is_brief =
            medium == Medium::Terminal(Detail::KeySteps) && matches!(self.tried, Tried::Pairs(_));
        let mut blocks = match medium {
            Medium::Page => Vec::from_iter(self.flaws.iter().map(Flaw::run)),
            _ => new.iter().filter(|_| !is_brief).map(|flaw| flaw.run()).collect(),
        };
        blocks.extend(coverage);
        let (mut rows, mut cases, mut last) = (Vec::new(), Vec::new(), String::new());
        for flaw @ Flaw { witness, .. } in &self.flaws {
            let (property, message, trace) =
                (witness.property(), witness.message(), Some(&witness.trace));
            let is_first = std::mem::replace(&mut last, flaw.words()) != last;
            let violation = if is_brief { &format!("{property}: {message}") } else { property };
            rows.push([
                if is_first || medium == Medium::Page { &last } else { "" }.into(),
                Span::marked(flaw.status(), violation).with_run(trace),
                flaw.covered_by.as_deref().or(witness.saved.as_deref()).unwrap_or_default().into(),
            ]);
            cases.push(Case::new(&format!("{property}: {last}"), flaw.status(), message, trace));
        }
        let columns = ["cause", "violates", "scenario"].map(|name| (name, Fit::Wrapped(44)));
        blocks.extend(Block::titled(&self.catalog.heading(), "", columns, rows));
        blocks.extend(new.first().filter(|_| is_brief).map(|flaw| flaw.witness.pointer()));
        let status = match (new.is_empty(), is_whole && !self.is_interrupted) {
            (false, _) => Status::Unexpected,
            (true, false) => Status::Undecided,
            (true, true) => Status::AsExpected,
        };
        let (flaws, new) = (counted(self.flaws.len(), "flaw"), new.len());
        let stopped = if self.is_interrupted { "Interrupted. " } else { "" };
        let mut conclusion =
            format!("{stopped}{flaws}, of which no scenario covers {new}. {extent}");
        for (words, names) in [
            ("It has looked only at", &self.properties),
            ("It has left out the calls that begin with", &self.avoided),
        ] {
            let quoted = listed(names.iter().map(|name| format!("`{name}`")));
            conclusion.extend((!names.is_empty()).then(|| format!(" {words} {quoted}.")));
        }
        if let (share, shares @ 2..) = self.shard {
            conclusion += &format!(" This is share {} of {shares}.", share + 1);
        }
        blocks.push(Block::Conclusion(status, conclusion));
        Section::new("flaws", "Flaws", blocks).tested(&format!("hunt {}", self.catalog.name), cases)
    }
}
