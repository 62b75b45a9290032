//! What `hunt` has found in a scenario of sql.

use std::collections::BTreeMap;

use reparent_checker::Status;
use serde::Serialize;
use thousands::Separable;

use crate::Witness;
use crate::document::{Block, Case, Detail, Findings, Fit, Medium, Section, Span};
use crate::words::{counted, listed};

/// The races between the operations of one file.
#[derive(Clone, Debug, Default)]
pub struct Races {
    /// The forms of its operations.
    pub operations: Vec<String>,
    /// For each two of them by their positions, the lower first.
    pub matrix: BTreeMap<[usize; 2], PairCounts>,
    /// The smallest scenario for each cause.
    pub flaws: Vec<RaceFlaw>,
    /// How many nodes the arguments were taken from.
    pub nodes: usize,
    /// How many triples of calls have been checked.
    pub triples_tried: usize,
    /// Whether no triple is left.
    pub has_tried_all_triples: bool,
    /// The calls of each check that has had no verdict, and why.
    pub unfinished: Vec<(Vec<String>, String)>,
    /// What the checks rest on, a sentence each.
    pub assumptions: Vec<String>,
    /// Whether it was stopped before its time.
    pub is_interrupted: bool,
}

/// The pairs of calls of two operations.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PairCounts {
    /// How many there are.
    pub pairs: usize,
    /// How many have had a verdict.
    pub tried: usize,
    /// How many of those violate a property.
    pub violating: usize,
}

/// A property together with the operations that violate it.
#[derive(Clone, Debug)]
pub struct RaceFlaw {
    /// The forms of the operations.
    pub operations: Vec<String>,
    /// Whether they violate it only when they overlap.
    pub needs_race: bool,
    /// The smallest scenario that was found, and its run.
    pub witness: Witness,
}

impl RaceFlaw {
    /// The calls of its scenario.
    pub fn calls(&self) -> Vec<&str> {
        let actors = self.witness.scenario.actors.iter();
        actors.flat_map(|actor| &actor.script).map(|line| &*line.value).collect()
    }
}

impl Races {
    /// The counts of all the pairs.
    pub(crate) fn total(&self) -> PairCounts {
        let sum = |count: fn(&PairCounts) -> usize| self.matrix.values().map(count).sum();
        PairCounts {
            pairs: sum(|it| it.pairs),
            tried: sum(|it| it.tried),
            violating: sum(|it| it.violating),
        }
    }

    /// The operations that no pair has.
    fn unpaired(&self) -> Vec<&str> {
        let is_paired = |form: usize| self.matrix.keys().any(|forms| forms.contains(&form));
        let all = self.operations.iter().enumerate();
        all.filter(|(form, _)| !is_paired(*form)).map(|(_, name)| &**name).collect()
    }

    pub(crate) fn status(&self) -> Status {
        let PairCounts { pairs, tried, .. } = self.total();
        if !self.flaws.is_empty() {
            Status::Unexpected
        } else if pairs == 0 || tried < pairs || !self.unfinished.is_empty() || self.is_interrupted
        {
            Status::Undecided
        } else {
            Status::AsExpected
        }
    }

    fn matrix(&self) -> Vec<Block<'_>> {
        let cell =
            |one: usize, other: usize| match self.matrix.get(&[one.min(other), one.max(other)]) {
                None => Span::from("-"),
                Some(PairCounts { pairs, tried, violating }) => {
                    let status = match (violating, tried == pairs) {
                        (1.., _) => Status::Unexpected,
                        (0, false) => Status::Undecided,
                        (0, true) => Status::AsExpected,
                    };
                    Span::marked(status, format!("{violating}/{tried}"))
                }
            };
        let forms = 0..self.operations.len();
        let rows = self.operations.iter().enumerate().map(|(one, name)| {
            let cells = forms.clone().map(|other| cell(one, other));
            Vec::from_iter([format!("({}) {name}", one + 1).into()].into_iter().chain(cells))
        });
        let names =
            ["operation".into()].into_iter().chain(forms.clone().map(|it| format!("({})", it + 1)));
        let text =
            "Each cell has the pairs of calls that violate a property, of those that were checked.";
        Block::titled(
            "Operation against operation",
            text,
            names.map(|it| (it, Fit::Wrapped(44))),
            rows,
        )
    }

    fn conclusion(&self) -> String {
        let PairCounts { pairs, tried, .. } = self.total();
        let mut sentences = vec![format!(
            "{}{}. Checked: {} of {} and {}{}, over {} and fresh names.",
            if self.is_interrupted { "Interrupted. " } else { "" },
            counted(self.flaws.len(), "cause"),
            tried.separate_with_commas(),
            counted(pairs, "pair"),
            if self.has_tried_all_triples { "all " } else { "" },
            counted(self.triples_tried, "triple"),
            counted(self.nodes, "node"),
        )];
        let unpaired = self.unpaired();
        if !unpaired.is_empty() {
            let names = listed(unpaired.iter().map(|name| format!("`{name}`")));
            sentences.push(format!(
                "No call of {names} works with such arguments and keeps the properties."
            ));
        }
        sentences.extend(self.assumptions.iter().cloned());
        sentences.join(" ")
    }
}

impl Findings for Races {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let (mut flaws, mut cases) = (Vec::new(), Vec::new());
        for flaw @ RaceFlaw { witness, .. } in &self.flaws {
            let calls = listed(flaw.calls().iter().map(|call| format!("`{call}`")));
            let alone = if flaw.needs_race { "" } else { ", with no race" };
            let (name, trace) =
                (format!("{}: {calls}{alone}", witness.property()), Some(&witness.trace));
            cases.push(Case::new(&name, Status::Unexpected, witness.message(), trace));
            let file = witness.saved.as_deref().unwrap_or_default();
            flaws.push([
                Span::marked(Status::Unexpected, name).with_run(trace),
                witness.message().into(),
                file.into(),
            ]);
        }
        let unfinished = self.unfinished.iter().map(|(calls, why)| (listed(calls), why));
        cases.extend(
            unfinished.clone().map(|(name, why)| Case::new(&name, Status::Undecided, why, None)),
        );
        let wrapped = |name| (name, Fit::Wrapped(44));
        // The traces are many, and in a terminal would bury the answer.
        let is_brief = medium == Medium::Terminal(Detail::KeySteps);
        let witnesses = self.flaws.iter().map(|flaw| &flaw.witness);
        let mut blocks = Vec::from_iter(
            witnesses.clone().filter(|_| !is_brief).map(|it| it.run(Status::Unexpected)),
        );
        blocks.extend(self.matrix());
        blocks.extend(Block::titled(
            "Causes",
            "A cause is a property with the operations that violate it. Each has its smallest scenario.",
            ["cause", "what happens", "scenario"].map(wrapped),
            flaws,
        ));
        let rows =
            unfinished.map(|(name, why)| [Span::marked(Status::Undecided, name), why.into()]);
        blocks.extend(Block::titled(
            "Unfinished",
            "These have no verdict.",
            ["calls", "why"].map(wrapped),
            rows,
        ));
        blocks.extend(witnesses.take(is_brief.into()).map(Witness::pointer));
        blocks.push(Block::Conclusion(Races::status(self), self.conclusion()));
        Section::new("code", "Your code", blocks).tested("hunt sql", cases)
    }

    fn json(&self) -> String {
        crate::json::repair::races(self)
    }
}
