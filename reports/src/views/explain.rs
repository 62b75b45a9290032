//! What `explain` has found.

use std::collections::HashMap;

use reparent_checker::Status;
use reparent_model::fault;
use reparent_scenarios::{Budget, Located, Scenario, Term};

use crate::Witness;
use crate::document::{Block, Case, Line, Medium, Section, Span, View};
use crate::words::scenario::budget;
use crate::words::{counted, listed};

/// The causes that fit an incident.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub incident: Scenario,
    /// The faults that were tried.
    pub faults: Vec<(Located<String>, Budget)>,
    /// The most kinds of them in one run.
    pub max_faults: usize,
    /// The causes, fewest faults first.
    pub causes: Vec<Cause>,
    /// Why there may be others within those bounds.
    pub undecided: Option<String>,
    /// If there is no cause: how a run with no fault ends.
    pub usual_ending: Vec<String>,
}

/// One way for the incident to come about.
#[derive(Clone, Debug)]
pub struct Cause {
    /// The kinds of fault that it takes.
    pub faults: Vec<Term>,
    /// The protocol's named causes that it meets.
    pub named: Vec<Term>,
    /// A run with just those.
    pub witness: Witness,
}

impl Cause {
    /// Whether it needs nothing that `other` does not.
    pub fn is_within(&self, other: &Cause) -> bool {
        self.faults.iter().all(|term| other.faults.contains(term))
            && self.named.iter().all(|term| other.named.contains(term))
    }

    /// How many faults strike in its run.
    pub fn strikes(&self) -> usize {
        self.witness.trace.steps.iter().filter(|step| step.fault.is_some()).count()
    }

    /// What its run leaves for someone to see: what operations returned, and the data.
    fn traces(&self) -> Vec<String> {
        let (mut traces, mut running) = (Vec::new(), HashMap::new());
        for step in &self.witness.trace.steps {
            running.extend(step.begins.as_ref().map(|op| (&step.actor, op)));
            let actor = &step.actor;
            if step.fault == Some(fault::CRASH) {
                let during = running.remove(actor).map(|op| format!(" in `{op}`"));
                traces.push(format!("{actor} crashed{}", during.unwrap_or_default()));
            } else if let Some(result) = &step.returns {
                let op = running.remove(actor);
                traces.extend(op.map(|op| format!("`{op}` by {actor} returned {result}")));
            }
        }
        traces
            .extend(self.witness.trace.ending().iter().map(|line| format!("it ends with {line}")));
        traces
    }
}

impl Explanation {
    /// It is unexpected that nothing fits.
    pub fn status(&self) -> Status {
        match (&self.undecided, self.causes.is_empty()) {
            (Some(_), _) => Status::Undecided,
            (None, true) => Status::Unexpected,
            (None, false) => Status::AsExpected,
        }
    }

    /// What is true of `cause` and its run, and not of every other.
    pub(crate) fn signs(&self, cause: &Cause) -> Vec<String> {
        let all = |cause: &Cause| {
            let terms = cause.faults.iter().chain(&cause.named);
            let terms = terms.map(|term| format!("{}: {}", term.name, term.about));
            Vec::from_iter(terms.chain(cause.traces()))
        };
        let others = Vec::from_iter(self.causes.iter().map(all));
        let mut signs = all(cause);
        signs.retain(|sign| !others.iter().all(|other| other.contains(sign)));
        signs
    }

    pub(crate) fn conclusion(&self) -> String {
        let faults = listed(self.faults.iter().map(|(fault, limit)| budget(&fault.value, *limit)));
        let bounds = match self.max_faults {
            0 => "these operations and no faults".into(),
            most => format!(
                "these operations and up to {} of fault among {faults}",
                counted(most, "kind")
            ),
        };
        let found = counted(self.causes.len(), "cause");
        match (&self.undecided, self.causes.len()) {
            (Some(why), _) => format!("Inconclusive: {why}. {found} so far, with {bounds}."),
            (None, 0) => format!("Nothing fits, with {bounds}."),
            (None, 1) => format!("One cause fits, with {bounds}."),
            (None, _) => format!("{found} fit, with {bounds}."),
        }
    }
}

impl View for Explanation {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        const STEPWISE: &str = "run each operation only once every copy has caught up with the one before. \
            Only the end is judged: in between, a node really is under the other parent, whose owner can read it.";
        let (mut blocks, mut cases) = (Vec::new(), Vec::new());
        for (number, cause @ Cause { witness, .. }) in (1..).zip(&self.causes) {
            let (name, trace) = (format!("Cause {number}"), &witness.trace);
            blocks.extend([
                Block::heading(format!("{name}: {}", title(cause))),
                witness.run(Status::Unexpected),
            ]);
            blocks.extend((medium == Medium::Page).then(|| {
                Block::line(
                    "",
                    Span::from(format!("Its run has {}.", counted(trace.steps.len(), "step")))
                        .with_run(Some(trace)),
                )
            }));
            blocks.push(list("To tell it from the others:", &self.signs(cause)));
            blocks.push(match &trace.remedies[..] {
                [] => Block::line("  ", "No operation that was tried repairs the data."),
                remedies => list("To repair the data, one of:", remedies),
            });
            let has_steps = trace.remedies.iter().any(|script| script.contains("; "));
            blocks.push(Block::lines("  Caution: ", has_steps.then_some(STEPWISE)));
            cases.push(Case::new(&name, Status::AsExpected, &title(cause), Some(trace)));
        }
        blocks.push(list("With no fault, a run ends with:", &self.usual_ending));
        blocks.push(Block::Conclusion(Explanation::status(self), self.conclusion()));
        let headline = (Explanation::status(self) == Status::AsExpected)
            .then_some((None, "What could have led to it"));
        Section { headline, ..Section::new("causes", "Causes", blocks) }
            .tested(&format!("explain {}", self.incident.name), cases)
    }
}

fn title(cause: &Cause) -> String {
    let [named, faults] =
        [&cause.named, &cause.faults].map(|all| listed(all.iter().map(|term| term.name)));
    match (named.is_empty(), faults.is_empty()) {
        (true, true) => "these operations alone, with no fault".into(),
        (true, false) => faults,
        (false, true) => format!("{named}, with no fault"),
        (false, false) => format!("{named}, after {faults}"),
    }
}

fn list<'a>(heading: &str, items: &[String]) -> Block<'a> {
    let heading = (!items.is_empty()).then(|| Line::new("  ", heading));
    Block::Lines(
        heading.into_iter().chain(items.iter().map(|item| Line::new("  - ", item))).collect(),
    )
}
