//! From a seed that violates a property to a trace of a few steps.
//!
//! Operations, lines of the setup and faults are taken out for as long as the same seed still
//! violates the property. What is left is written as an ordinary scenario, in which the checker
//! looks for the shortest violation.

mod flatten;
mod guess;
mod miniature;

use std::sync::Arc;

use reparent_checker::{self as check, Counterexample, ModelError, Shrinker, Trace};
use reparent_model::Term;
use reparent_scenarios::{Located, RESULTS, Scenario, Template};

use crate::processes::{ProcessSpec, Processes, ScheduledLine, Script, ScriptLine};
use crate::run::{FaultProfile, Goal, Incarnation, Run, RunConfig, RunMode, run};
use flatten::{Flat, resolve};
use guess::Names;

/// The most requests that are spent on trials, for one violation.
const MAX_REQUESTS: u64 = 2_000_000;
/// What a line of the setup is taken to cost.
const REQUESTS_PER_LINE: u64 = 8;
/// The most states that the checker may visit in a shrunk scenario.
const MAX_STATES: u64 = 100_000;
/// With more operations than this, the checker only repeats the run, and looks for no shorter one.
const SEARCHED_OPERATIONS: usize = 12;
/// A failure is not worth showing with more lines than this, in setup and scripts together.
const MAX_LINES: usize = 200;

struct ShrinkingRun {
    config: RunConfig,
    goal: Goal,
    /// The smallest run so far that meets the goal.
    best: Run,
    setup: Vec<Located<String>>,
    spent: u64,
}

/// A trace of the violation of `property` that the run of `config` has.
pub(crate) fn shrink(
    mut config: RunConfig,
    property: Term,
    explained: bool,
) -> Result<Counterexample, ModelError> {
    let (plan, seed) = (Arc::clone(&config.plan), Some(config.seed));
    let mut goal = Goal { property, explained: Some(explained), needs_probes: true };
    config.mode = RunMode::Record(Some(goal));
    let whole = run(config.clone())?;
    let Some((violation, _)) = whole.violations.iter().find(|found| goal.is_met_by(found)).cloned()
    else {
        return Err(ModelError::new(
            "the run is not deterministic: it went another way when it was repeated",
        ));
    };
    let name = |incarnation: &Incarnation| &config.processes[incarnation.process].name;
    let pins = plan
        .spec
        .sustained()
        .is_none()
        .then(|| flatten::pins(&whole.record.steps, |incarnation| Some(name(incarnation))));

    goal.needs_probes = whole.by_probes.contains(&property);
    // A long run soon meets every cause, so only the shrunk one shows whether a cause is needed.
    goal.explained.take_if(|explained| *explained && plan.spec.sustained().is_some());
    config.mode = RunMode::Record(Some(goal));
    // An asserted result may need any of the other operations.
    if property != RESULTS || plan.spec.sustained().is_some() {
        let mut shrinker = ShrinkingRun {
            setup: setup_lines(&plan.spec.scenario),
            config,
            goal,
            best: whole,
            spent: 0,
        };
        if let Some((trace, explained)) = shrinker.trace(&violation.about)? {
            return Ok(Counterexample {
                property: property.into(),
                explained,
                trace: Some(trace),
                seed,
            });
        }
    }
    let trace = match pins {
        Some(pins) => match check::shortest(plan.clone(), property.name, explained, MAX_STATES)? {
            None => check::confirm(plan.clone(), pins, property.name, MAX_STATES)?,
            shortest => shortest,
        },
        None => None,
    };
    // The run had real numbers, so the violation stands even if the checker cannot repeat it.
    Ok(Counterexample {
        property: property.into(),
        explained,
        trace: trace.or(Some(Trace::without_steps((&violation).into()))),
        seed,
    })
}

fn setup_lines(scenario: &Scenario) -> Vec<Located<String>> {
    let lines = |Located { value, line }: &Located<String>| match Template::parse(value) {
        Ok(template) if scenario.sustain.is_some() || Template::is_meant(value) => {
            template.lines().map(|value| Located { value, line: *line }).collect()
        }
        _ => vec![Located { value: value.clone(), line: *line }],
    };
    scenario.setup.iter().flat_map(lines).collect()
}

impl ShrinkingRun {
    /// The shrunk trace, and whether the scenario's causes explain it.
    fn trace(&mut self, subjects: &[String]) -> Result<Option<(Trace, bool)>, ModelError> {
        let may_change_setup = self.goal.property != RESULTS;
        if may_change_setup && self.size() > MAX_LINES {
            self.try_only_about(subjects);
        }
        while may_change_setup && self.may_try() {
            let before = self.size();
            self.take_out(|run| run.best.record.scheduled.len(), Self::try_without_scheduled);
            self.try_needed_setup(subjects);
            self.take_out(|run| run.setup.len(), Self::try_without_setup);
            self.take_out(
                |run| run.config.plan.spec.scenario.faults.len(),
                Self::try_without_faults,
            );
            if self.size() == before {
                break;
            }
        }
        let property = self.goal.property;
        let explained =
            self.best.violations.iter().any(|found| self.goal.is_met_by(found) && found.1);
        let is_long = self.best.record.scheduled.len() > SEARCHED_OPERATIONS;
        if is_long
            && !self.config.deadline.is_interrupted()
            && matches!(self.config.profile, FaultProfile::Sustained(_))
            && self.setup.len() <= MAX_LINES
        {
            let goal = Goal { explained: Some(explained), ..self.goal };
            for (flat, config) in
                miniature::worlds(&self.config, &self.setup, &self.best.record.scheduled, goal)
            {
                if let Some(trace) = shrink(config, property, explained)?.trace {
                    return Ok(Some((
                        if trace.shrunk.is_some() { trace } else { flat.attach(trace) },
                        explained,
                    )));
                }
            }
        }
        if self.size() > MAX_LINES {
            return Ok(None);
        }
        // Time is left out unless the violation needs it.
        for keeps_time in [false, true] {
            let flat = self.flatten(&self.setup, keeps_time);
            let Some(plan) = resolve(&self.config.plan, &flat.scenario) else { continue };
            let mut trace = None;
            if !is_long {
                trace = check::shortest(plan.clone(), property.name, explained, MAX_STATES)?;
            }
            if trace.is_none() && !keeps_time {
                let pins = flat.pins(&self.best.record.steps);
                trace = check::confirm(plan.clone(), pins, property.name, MAX_STATES)?;
            }
            if let Some(trace) = trace {
                return Ok(Some((flat.attach(trace), explained)));
            }
        }
        for gap in flatten::LEAST_GAPS {
            let (flat, steps) = (self.flatten(&self.setup, false), &self.best.record.steps);
            let (flat, pins) = flat.with_clock(&*self.config.plan.protocol, steps, gap);
            if flat.scenario.actors.iter().all(|actor| actor.script.len() <= MAX_LINES)
                && let Some(plan) = resolve(&self.config.plan, &flat.scenario)
                && let Some(trace) = check::confirm(plan, pins, property.name, MAX_STATES)?
            {
                return Ok(Some((flat.attach(trace), explained)));
            }
        }
        Ok(None)
    }

    fn may_try(&self) -> bool {
        self.spent < MAX_REQUESTS && !self.config.deadline.is_interrupted()
    }

    fn size(&self) -> usize {
        self.best.record.scheduled.len() + self.setup.len()
    }

    /// Removes what it can from one of the run's lists.
    fn take_out(
        &mut self,
        length: fn(&Self) -> usize,
        try_without: fn(&mut Self, std::ops::Range<usize>) -> bool,
    ) {
        let mut shrinker = Shrinker::new(length(self));
        while self.may_try()
            && let Some(parts) = shrinker.propose(length(self))
        {
            if try_without(self, parts) {
                shrinker.accept();
            }
        }
    }

    /// Halving a long run takes many long trials, so those that name the subjects are tried first.
    fn try_only_about(&mut self, subjects: &[String]) {
        let names = Names::of(subjects);
        let is_about = |entry: &ScheduledLine| match &entry.line {
            ScriptLine::Run(call) => names.occur_in(&call.call.text),
            _ => true,
        };
        self.try_scheduled(|_, entry| is_about(entry));
        self.try_needed_setup(subjects);
    }

    fn try_needed_setup(&mut self, subjects: &[String]) {
        let mut names = Names::of(subjects);
        for (_, entry) in &self.best.record.scheduled {
            if let ScriptLine::Run(call) = &entry.line {
                names.add(&call.call.text);
            }
        }
        self.try_setup(names.needed(&self.setup));
    }

    fn try_without_scheduled(&mut self, range: std::ops::Range<usize>) -> bool {
        self.try_scheduled(|index, _| !range.contains(&index))
    }

    fn try_scheduled(&mut self, is_wanted: impl Fn(usize, &ScheduledLine) -> bool) -> bool {
        let scheduled = &self.best.record.scheduled;
        // Without an `after`, the rest could run in an order that the scenario rules out.
        let is_kept = |(index, (_, entry)): &(usize, &(Incarnation, ScheduledLine))| {
            is_wanted(*index, entry) || matches!(entry.line, ScriptLine::After(_))
        };
        let kept: Vec<_> =
            scheduled.iter().enumerate().filter(is_kept).map(|(_, entry)| entry).collect();
        kept.len() < scheduled.len()
            && self.adopt(RunConfig { processes: self.processes(kept), ..self.config.clone() })
    }

    fn try_without_setup(&mut self, range: std::ops::Range<usize>) -> bool {
        self.try_setup([&self.setup[..range.start], &self.setup[range.end..]].concat())
    }

    fn try_setup(&mut self, setup: Vec<Located<String>>) -> bool {
        if setup.len() == self.setup.len() {
            return false;
        }
        let is_adopted = self.try_scenario(&self.flatten(&setup, false).scenario);
        if is_adopted {
            self.setup = setup;
        }
        is_adopted
    }

    fn try_without_faults(&mut self, range: std::ops::Range<usize>) -> bool {
        let mut scenario = self.flatten(&self.setup, false).scenario;
        scenario.faults.drain(range);
        self.try_scenario(&scenario)
    }

    /// Tries the same scheduled after the setup of `scenario`, under its faults.
    fn try_scenario(&mut self, scenario: &Scenario) -> bool {
        self.spent += scenario.setup.len() as u64 * REQUESTS_PER_LINE;
        let Some(plan) = resolve(&self.config.plan, scenario) else { return false };
        self.adopt(RunConfig {
            plan,
            processes: self.processes(&self.best.record.scheduled),
            ..self.config.clone()
        })
    }

    /// Runs `config`, and takes it as the best if it meets the goal.
    fn adopt(&mut self, config: RunConfig) -> bool {
        let Ok(trial) = run(config.clone()) else { return false };
        self.spent += trial.statistics.requests + self.setup.len() as u64;
        let meets_goal = trial.violations.iter().any(|found| self.goal.is_met_by(found));
        if meets_goal {
            (self.config, self.best) = (config, trial);
        }
        meets_goal
    }

    /// The same processes, with only these lines. They assert no results.
    fn processes<'a>(
        &self,
        scheduled: impl IntoIterator<Item = &'a (Incarnation, ScheduledLine)>,
    ) -> Processes {
        let mut scripts = vec![Vec::new(); self.config.processes.len()];
        for (incarnation, entry) in scheduled {
            let mut entry = entry.clone();
            if let ScriptLine::Run(call) = &mut entry.line
                && call.call.asserts.is_some()
            {
                Arc::make_mut(call).call.asserts = None;
            }
            scripts[incarnation.process].push(entry);
        }
        let spec = |(spec, scheduled): (&ProcessSpec, _)| match spec.is_daemon() {
            true => spec.clone(),
            false => ProcessSpec {
                name: spec.name.clone(),
                actor: spec.actor,
                script: Script::Once(scheduled),
            },
        };
        self.config.processes.iter().zip(scripts).map(spec).collect()
    }

    fn flatten(&self, setup: &[Located<String>], keeps_time: bool) -> Flat {
        let mut flat =
            Flat::new(&self.config, &self.best.record.scheduled, self.goal.property, keeps_time);
        flat.scenario.setup = setup.to_vec();
        flat
    }
}
