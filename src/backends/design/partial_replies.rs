//! Trying partial replies on a real client, apart from its races.
//!
//! A client that has had a partial reply never has the same history again, so one such reply
//! multiplies a check's work by ten or more. Unless the scenario gives the fault a budget, it is
//! left out of the races, and tried in a second check in which the actors take turns.

use std::sync::Arc;

use reparent_checker::{Effort, Options, ScenarioResult, Verdict, check, pinned};
use reparent_model::Plan;
use reparent_model::dynamo::PARTIAL_REPLY;
use reparent_scenarios::{Budget, Copies, Expectation, Located, Scenario};

/// A fan-out looks for its items twice, so one partial reply would hide nothing from it.
const STRIKES: u16 = 2;

#[derive(Clone)]
pub(super) struct ClientPlans {
    pub(super) races: Arc<Plan>,
    in_turn: Arc<Plan>,
}

/// `scenario` with one copy of each actor, which begins once the one before it has ended.
fn in_turn(scenario: &Scenario) -> Scenario {
    let (mut scenario, mut previous) = (scenario.clone(), None);
    for actor in &mut scenario.actors {
        if actor.copies.value != Copies::Exactly(1) {
            // An asserted result may need the other copies.
            actor.script.iter_mut().for_each(|line| {
                line.value.truncate(line.value.find("=>").unwrap_or(line.value.len()))
            });
        }
        actor.copies.value = Copies::Exactly(1);
        let after = previous.replace(format!("after {}", actor.name.value));
        actor.script.splice(..0, after.map(Located::nowhere));
    }
    scenario.reach.clear();
    scenario.faults = vec![(Located::nowhere(PARTIAL_REPLY.name.into()), Budget::AtMost(STRIKES))];
    let known = scenario.expect.iter_mut().filter(|(_, expected)| *expected != Expectation::Holds);
    known.for_each(|(_, expected)| *expected = Expectation::Ignored);
    scenario
}

impl ClientPlans {
    /// `None` if `whole` is checked as it is: it gives the fault a budget, it pins steps, or its
    /// own `after` lines rule out the order of the file.
    pub(super) fn new(whole: &Arc<Plan>) -> Option<ClientPlans> {
        let scenario = &whole.spec.scenario;
        (!whole.spec.names_fault(PARTIAL_REPLY) && scenario.trace.is_none()).then_some(())?;
        let mut races = scenario.clone();
        races.faults.push((PARTIAL_REPLY.name.into(), Budget::AtMost(0)));
        let [races, in_turn] = [races, in_turn(scenario)].map(|it| whole.for_scenario(&it).ok());
        Some(ClientPlans { races: races?, in_turn: in_turn? })
    }

    pub(super) fn check(&self, options: &Options) -> ScenarioResult {
        let options =
            &Options { deadline: options.deadline.within(options.timeout), ..options.clone() };
        let [mut result, in_turn] =
            [&self.races, &self.in_turn].map(|plan| check(plan.clone(), options));
        for found in result.properties.iter_mut().filter(|found| found.trace.is_none()) {
            let other = in_turn.property(&found.property.name);
            let Some(other) = other.filter(|other| other.verdict != Verdict::Holds) else {
                continue;
            };
            *found = other.clone();
            if let Some(trace) = &mut found.trace {
                trace.shrunk = Some(pinned(trace, &in_turn.scenario, &in_turn.properties).into());
            }
        }
        if let (Effort::States(states), Effort::States(more)) =
            (&mut result.coverage.effort, in_turn.coverage.effort)
        {
            *states += more;
        }
        result.coverage.cut_short = result.coverage.cut_short.or(in_turn.coverage.cut_short);
        result.bounds.assumptions.retain(|sentence| !sentence.contains(PARTIAL_REPLY.name));
        result.bounds.assumptions.push(format!(
            "`{PARTIAL_REPLY}` strikes at most {STRIKES} times, in runs with no other fault where one copy of each actor takes its turn."
        ));
        result
    }
}
