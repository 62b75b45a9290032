//! How many of the races between a file's operations a hunt has checked.

use std::collections::BTreeMap;

use reparent_checker::Status;
use reparent_checker::Trace;
use serde::Serialize;
use thousands::Separable;

use crate::document::{Block, Fit, Span};
use crate::words::{counted, listed};

#[derive(Default)]
pub struct Pairs {
    /// The forms of its operations.
    pub operations: Vec<String>,
    /// For each two of them by their positions, the lower first.
    pub matrix: BTreeMap<[usize; 2], PairCounts>,

    /// How many nodes the arguments were taken from.
    pub nodes: usize,
    /// How many pairs have had a quick look, before any was checked to the end.
    pub quick_looks: usize,
    /// How many triples of calls have been checked.
    pub triples_tried: usize,
    /// Whether no triple is left.
    pub has_tried_all_triples: bool,
    /// The calls of each check that has had no verdict, and why.
    pub unfinished: Vec<(Vec<String>, String)>,
    /// What the checks rest on, a sentence each.
    pub assumptions: Vec<String>,
}

/// The pairs of calls of two operations.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PairCounts {
    pub pairs: usize,
    /// How many have had a verdict.
    pub tried: usize,
    /// How many of those violate a property.
    pub violating: usize,
}

impl Pairs {
    pub fn total(&self) -> PairCounts {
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

    pub(super) fn is_whole(&self) -> bool {
        let PairCounts { pairs, tried, .. } = self.total();
        pairs > 0 && tried >= pairs && self.unfinished.is_empty()
    }

    /// `run_of` gives the trace of a flaw that needs no other operations than those of a cell.
    pub(super) fn blocks<'a>(
        &'a self,
        run_of: &dyn Fn([&str; 2]) -> Option<&'a Trace>,
    ) -> Vec<Block<'a>> {
        let row = |(calls, why): &(Vec<String>, String)| {
            [Span::marked(Status::Undecided, listed(calls)), why.into()]
        };
        let (columns, rows) = (
            ["calls", "why"].map(|name| (name, Fit::Wrapped(44))),
            self.unfinished.iter().map(row),
        );
        let mut blocks = self.matrix(run_of);
        blocks.extend(Block::titled(
            "Unfinished",
            "These were not checked to the end.",
            columns,
            rows,
        ));
        blocks
    }

    fn matrix<'a>(&'a self, run_of: &dyn Fn([&str; 2]) -> Option<&'a Trace>) -> Vec<Block<'a>> {
        let cell =
            |one: usize, other: usize| match self.matrix.get(&[one.min(other), one.max(other)]) {
                None => Span::from("-"),
                Some(PairCounts { pairs, tried, violating }) => {
                    let status = match (violating, tried == pairs) {
                        (1.., _) => Status::Unexpected,
                        (0, false) => Status::Undecided,
                        (0, true) => Status::AsExpected,
                    };
                    let run = run_of([one, other].map(|form| &*self.operations[form]))
                        .filter(|_| *violating > 0);
                    Span::marked(status, format!("{violating}/{tried}")).with_run(run)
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

    pub(super) fn extent(&self) -> String {
        let PairCounts { pairs, tried, .. } = self.total();
        let mut sentences = vec![format!(
            "Checked: {} of {} and {}{}, over {} and fresh names.",
            tried.separate_with_commas(),
            counted(pairs, "pair"),
            if self.has_tried_all_triples { "all " } else { "" },
            counted(self.triples_tried, "triple"),
            counted(self.nodes, "node"),
        )];
        if tried < pairs && self.quick_looks > 0 {
            sentences.push(format!(
                "First, {} had a quick look, at the runs with at most one preemption.",
                counted(self.quick_looks, "pair")
            ));
        }
        let unpaired = self.unpaired();
        if !unpaired.is_empty() {
            let names = listed(unpaired.iter().map(|name| format!("`{name}`")));
            sentences.push(format!(
                "No pair has {names}, since no call of it that was tried works alone and keeps the properties."
            ));
        }
        sentences.extend(self.assumptions.iter().cloned());
        sentences.join(" ")
    }
}
