//! What someone has seen of a run's end, and what would put that right.

use crate::alone::World;
use crate::operation::Defect;
use crate::plan::Line;
use crate::term::NOT_OBSERVED;
use crate::{Monitor, Outcome, Plan, Protocol, Report};

/// More remedies than this are mostly variations on them.
const MAX_REMEDIES: usize = 3;

fn words(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| c.is_whitespace() || c == ',' || c == ':');
    words.filter(|word| !word.is_empty()).collect()
}

/// Whether `line` has the words of `fact`, next to each other.
fn bears_out(line: &str, fact: &str) -> bool {
    let fact = words(fact);
    !fact.is_empty() && words(line).windows(fact.len()).any(|own| own == fact)
}

impl<P: Protocol> Plan<P> {
    /// Whether a process that stops at this `line` of `actor`, with this `outcome` if it has one,
    /// has done otherwise than was observed. With an outcome, it need not have stopped for good.
    pub(crate) fn strays(&self, actor: usize, line: usize, outcome: Option<&P::Outcome>) -> bool {
        let asserts = |line: &Line| self.calls[line.call()?].asserts;
        let rest = &self.actors[actor].script[line..];
        !self.scenario.observed.is_empty()
            && match outcome {
                None => rest.iter().any(|line| asserts(line).is_some()),
                Some(outcome) => {
                    asserts(&rest[0]).is_some_and(|own| own.name != outcome.result().name)
                        || outcome.ends_process() && self.strays(actor, line + 1, None)
                }
            }
    }
}

impl<P: Protocol> World<P> {
    /// Reports it if this is the end that the scenario has observed.
    pub(crate) fn judge_observed(&self, plan: &Plan<P>, report: &mut Report) {
        let facts = Vec::from_iter(plan.scenario.observed.iter().map(|fact| &*fact.value));
        if facts.is_empty() {
            return;
        }
        let lines = self.monitor.describe(&plan.protocol, &self.store);
        if facts.iter().all(|fact| lines.iter().any(|line| bears_out(line, fact))) {
            // The steps that explain what else is wrong here explain this too.
            let mut wrong = Report::default();
            self.monitor.quiet(&plan.protocol, &self.store, &mut wrong);
            let own =
                report.violate(NOT_OBSERVED, format!("the run ends with {}", facts.join("; ")));
            own.about.extend(wrong.violations.into_iter().flat_map(|found| found.about));
        }
    }

    /// The monitor's remedies after which this is no longer as observed, and nothing else is wrong.
    pub(crate) fn remedies(&self, plan: &Plan<P>) -> Result<Vec<String>, Defect> {
        let mut working = Vec::new();
        for script in self.monitor.remedies(&plan.protocol, &self.store) {
            let (mut after, mut report) = (self.clone(), Report::default());
            after.run_to_rest(plan, &script)?;
            after.monitor.quiet(&plan.protocol, &after.store, &mut report);
            after.judge_observed(plan, &mut report);
            if report.violations.is_empty() {
                working.push(Vec::from_iter(script.iter().map(P::Op::to_string)).join("; "));
            }
            if working.len() == MAX_REMEDIES {
                break;
            }
        }
        Ok(working)
    }
}
