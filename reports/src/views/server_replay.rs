//! The result of `replay --on` for a design, and how a server is compared with its model.

use std::collections::BTreeMap;

use reparent_checker::{Replay, Status, Trace};
use reparent_scenarios::Term;

use super::replay::{conclusion, holdings, violation};
use crate::document::{Block, Example, Line, Medium, Section, Span, View};
use crate::words::scenario::title;
use crate::words::{Mark, counted};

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

    pub(crate) fn notes<'a>(&self) -> Block<'a> {
        let note = |(term, count): (&Term, &u64)| {
            format!("{} ({})", term.about, counted(*count, "request"))
        };
        let aborts = (self.extra_aborts > 0).then(|| {
            let count = counted(self.extra_aborts, "transaction");
            format!("The server failed {count} with 40001 or 40P01 earlier than the model would, or needlessly. That is allowed.")
        });
        Block::lines("  Note: ", self.stand_ins.iter().map(note).chain(aborts))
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
                conclusion(&self.replay)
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

impl Difference {
    pub(crate) fn lines<'a>(&self) -> Block<'a> {
        let mut lines =
            vec![Line::new("", Span::marked(Mark::Failure, format!("They differ at {}", self.at)))];
        for (name, side) in [("The model:", &self.model), ("The server:", &self.server)] {
            lines.push(Line::new("  ", name));
            lines.extend(side.iter().map(|line| Line::new("    ", line)));
        }
        Block::Lines(lines)
    }
}

impl View for ServerReplay {
    fn sections(&self, _: Medium) -> Vec<Section<'_>> {
        let (scenario, status) = (&self.replay.scenario, ServerReplay::status(self));
        let run = Block::Run(Example::new(scenario, &self.trace, status));
        let mut blocks = vec![Block::heading(title(scenario)), run];
        match &self.outcome {
            ServerOutcome::Differs(found) => blocks.push(found.lines()),
            ServerOutcome::Inconclusive(_) => {}
            _ => blocks.push(holdings("server", &self.ending)),
        }
        blocks.extend([violation(scenario, &self.trace), self.tally.notes()]);
        blocks.push(Block::Conclusion(status, self.conclusion()));
        Section::new("replay", "Ending", blocks).tested(&scenario.name, [])
    }
}
