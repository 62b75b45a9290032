//! How much of a protocol's generated scenarios a hunt has checked.

use reparent_checker::Status;
use reparent_scenarios::{Scenario, to_toml};
use thousands::Separable;

use crate::document::{Block, Span};
use crate::words::counted;

#[derive(Default)]
pub struct Sample {
    pub seed: u64,
    /// How many pairs of phrases there are, if it tries those in place of random scenarios.
    pub pairs: Option<u64>,
    /// The most states that were visited in each scenario.
    pub max_states: u64,
    pub tried: u64,
    /// How many were checked to the end.
    pub exhausted: u64,
    /// The first that was inconclusive for a reason other than its size alone, and the reason.
    pub undecided: Option<(Scenario, String)>,
}

impl Sample {
    pub(super) fn is_whole(&self) -> bool {
        self.undecided.is_none() && self.exhausted > 0 && self.tried >= self.pairs.unwrap_or(0)
    }

    pub(super) fn blocks(&self) -> Vec<Block<'_>> {
        let Some((scenario, why)) = &self.undecided else { return Vec::new() };
        let words =
            Span::marked(Status::Undecided, format!("This scenario is inconclusive: {why}."));
        vec![Block::line("", words), Block::Verbatim(to_toml(scenario).trim_end().into())]
    }

    pub(super) fn extent(&self) -> String {
        let source = self.pairs.map_or(format!("from seed {}", self.seed), |all| {
            format!("among {}", counted(all, "pair"))
        });
        format!(
            "Of {} {source}, the check ended in {}, within {} each. A hunt samples scenarios, \
             so it proves nothing of the others.",
            counted(self.tried, "scenario"),
            self.exhausted.separate_with_commas(),
            counted(self.max_states, "state"),
        )
    }
}
