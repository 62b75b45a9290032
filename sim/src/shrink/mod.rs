//! From a seed that violates a property to a trace of a few steps.
//!
//! Operations, and then lines of the setup, are taken out for as long as the same seed still
//! violates the property. What is left is written as an ordinary scenario, in which the checker
//! looks for the shortest violation.

mod flatten;

use std::sync::Arc;

use reparent_model::runner::Defect;
use reparent_model::story::Story;
use reparent_model::verdict::Sighting;
use reparent_model::{Overrides, Plan, Protocol, Term, check};
use reparent_scenarios::{Located, Scenario, Template};

use crate::cast::{Cast, Cue, Role, Script, Task};
use crate::run::{Goal, Life, Order, Purpose, Run, run};
use flatten::Flat;

/// The most requests that are spent on trials, for one violation.
const MAX_REQUESTS: u64 = 4_000_000;
/// What a line of the setup is taken to cost.
const REQUESTS_PER_LINE: u64 = 8;
/// The most states that the checker may visit in a shrunk scenario.
const MAX_STATES: u64 = 100_000;
/// A failure is not worth telling with more lines than this, in setup and scripts together.
const MAX_LINES: usize = 200;

struct Shrinker<P: Protocol> {
    order: Order<P>,
    goal: Goal,
    /// The smallest run so far that meets the goal.
    best: Run<P>,
    setup: Vec<Located<String>>,
    spent: u64,
}

/// Tells the violation of `property` that the run of `order` has.
pub(crate) fn shrink<P: Protocol>(
    mut order: Order<P>,
    property: Term,
    explained: bool,
) -> Result<Sighting, Defect> {
    let (plan, seed) = (Arc::clone(&order.plan), Some(order.seed));
    let mut goal = Goal { property, explained: Some(explained) };
    order.purpose = Purpose::Record(Some(goal));
    let whole = run(order.clone())?;
    let Some((violation, _)) = whole.violations.iter().find(|found| goal.is_met_by(found)).cloned()
    else {
        return Err(Defect::new(
            "the run is not deterministic: it went another way when it was repeated",
        ));
    };
    let name = |life: &Life| &order.cast[life.process].name;
    let pins = plan
        .sustained()
        .is_none()
        .then(|| flatten::pins(&whole.record.steps, |life| Some(name(life))));

    // A long run soon meets every cause, so only the shrunk one shows whether a cause is needed.
    goal.explained.take_if(|explained| *explained && plan.sustained().is_some());
    order.purpose = Purpose::Record(Some(goal));
    // An asserted result may need any of the other operations.
    if !Plan::<P>::is_about_results(property) || plan.sustained().is_some() {
        let mut shrinker =
            Shrinker { setup: setup_lines(&plan.scenario), order, goal, best: whole, spent: 0 };
        if let Some((story, explained)) = shrinker.tell()? {
            return Ok(Sighting { property, explained, story: Some(story), seed });
        }
    }
    let story = match pins {
        Some(pins) => match check::shortest(&plan, property, explained, MAX_STATES)? {
            None => check::confirm(&plan, pins, property)?,
            shortest => shortest,
        },
        None => Some(Story::untold(violation)),
    };
    Ok(Sighting { property, explained, story, seed })
}

fn setup_lines(scenario: &Scenario) -> Vec<Located<String>> {
    let lines = |Located { value, line }: &Located<String>| match Template::parse(value) {
        Ok(template) if scenario.sustain.is_some() => {
            template.lines().map(|value| Located { value, line: *line }).collect()
        }
        _ => vec![Located { value: value.clone(), line: *line }],
    };
    scenario.setup.iter().flat_map(lines).collect()
}

impl<P: Protocol> Shrinker<P> {
    /// The shrunk story, and whether the scenario's causes explain it.
    fn tell(&mut self) -> Result<Option<(Story, bool)>, Defect> {
        let may_change_setup = !Plan::<P>::is_about_results(self.goal.property);
        while may_change_setup {
            let before = self.size();
            self.take_out(|own| own.best.record.cues.len(), Self::try_without_cues);
            self.take_out(|own| own.setup.len(), Self::try_without_setup);
            if self.size() == before {
                break;
            }
        }
        if self.size() > MAX_LINES {
            return Ok(None);
        }
        let property = self.goal.property;
        let explained =
            self.best.violations.iter().any(|found| self.goal.is_met_by(found) && found.1);
        // Time is left out unless the violation needs it.
        for keeps_time in [false, true] {
            let flat = self.flatten(&self.setup, keeps_time);
            let Some(plan) = resolve::<P>(&flat.scenario) else { continue };
            let story = match check::shortest(&plan, property, explained, MAX_STATES)? {
                None if !keeps_time => {
                    check::confirm(&plan, flat.pins(&self.best.record.steps), property)?
                }
                shortest => shortest,
            };
            if let Some(story) = story {
                return Ok(Some((flat.attach(story), explained)));
            }
        }
        Ok(None)
    }

    fn size(&self) -> usize {
        self.best.record.cues.len() + self.setup.len()
    }

    /// Tries without each half of a list, then without each quarter, and so on down to single entries.
    fn take_out(
        &mut self,
        length: fn(&Self) -> usize,
        try_without: fn(&mut Self, std::ops::Range<usize>) -> bool,
    ) {
        let mut chunk = length(self);
        while chunk > 0 {
            let mut start = 0;
            while start < length(self) && self.spent < MAX_REQUESTS {
                if !try_without(self, start..length(self).min(start + chunk)) {
                    start += chunk;
                }
            }
            chunk = if chunk == 1 { 0 } else { chunk.min(length(self)).div_ceil(2) };
        }
    }

    fn try_without_cues(&mut self, range: std::ops::Range<usize>) -> bool {
        let cues = &self.best.record.cues;
        // Without an `after`, the rest could run in an order that the scenario rules out.
        let is_kept = |(index, (_, cue)): &(usize, &(Life, Cue<_>))| {
            !range.contains(index) || matches!(cue.task, Task::After(_))
        };
        let kept: Vec<_> = cues.iter().enumerate().filter(is_kept).map(|(_, cue)| cue).collect();
        kept.len() < cues.len() && self.adopt(Order { cast: self.cast(kept), ..self.order.clone() })
    }

    fn try_without_setup(&mut self, range: std::ops::Range<usize>) -> bool {
        let setup = [&self.setup[..range.start], &self.setup[range.end..]].concat();
        self.spent += setup.len() as u64 * REQUESTS_PER_LINE;
        let Some(plan) = resolve(&self.flatten(&setup, false).scenario) else { return false };
        let is_adopted = self.adopt(Order {
            plan,
            cast: self.cast(&self.best.record.cues),
            ..self.order.clone()
        });
        if is_adopted {
            self.setup = setup;
        }
        is_adopted
    }

    /// Runs `order`, and takes it as the best if it meets the goal.
    fn adopt(&mut self, order: Order<P>) -> bool {
        let Ok(trial) = run(order.clone()) else { return false };
        self.spent += trial.census.requests + self.setup.len() as u64;
        let meets_goal = trial.violations.iter().any(|found| self.goal.is_met_by(found));
        if meets_goal {
            (self.order, self.best) = (order, trial);
        }
        meets_goal
    }

    /// The same processes, with only these cues. They assert no results.
    fn cast<'a>(&self, cues: impl IntoIterator<Item = &'a (Life, Cue<P::Op>)>) -> Cast<P> {
        let mut scripts = vec![Vec::new(); self.order.cast.len()];
        for (life, cue) in cues {
            let mut cue = cue.clone();
            if let Task::Run(call) = &mut cue.task
                && call.asserts.is_some()
            {
                Arc::make_mut(call).asserts = None;
            }
            scripts[life.process].push(cue);
        }
        let role = |(role, cues): (&Role<_>, _)| match role.is_daemon() {
            true => role.clone(),
            false => {
                Role { name: role.name.clone(), actor: role.actor, script: Script::Once(cues) }
            }
        };
        self.order.cast.iter().zip(scripts).map(role).collect()
    }

    fn flatten(&self, setup: &[Located<String>], keeps_time: bool) -> Flat {
        let mut flat =
            Flat::new(&self.order, &self.best.record.cues, self.goal.property, keeps_time);
        flat.scenario.setup = setup.to_vec();
        flat
    }
}

fn resolve<P: Protocol>(scenario: &Scenario) -> Option<Arc<Plan<P>>> {
    let plan = (!scenario.actors.is_empty()).then(|| Plan::new(scenario, &Overrides::default()));
    plan?.ok().map(Arc::new)
}
