//! What the processes of a run did, as an ordinary scenario.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reparent_checker::{Property, Trace};
use reparent_model::runner::{AnyProtocol, StepName};
use reparent_model::{Plan, Term};
use reparent_scenarios::{Actor, Expectation, Located, Pin, RESULTS, Scenario, same_name};

use crate::processes::{ScheduledLine, ScriptLine};
use crate::run::{Incarnation, LoggedStep, RunConfig};

/// The shortest times between two steps that [`Flat::with_clock`] is tried with. The longer gives the
/// shorter trace, but a balance that only just runs dry needs the exact times.
pub(super) const LEAST_GAPS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(1)];

/// A scenario with an actor for each incarnation of a process, which judges one property.
pub(super) struct Flat {
    pub(super) scenario: Scenario,
    names: BTreeMap<Incarnation, String>,
}

/// The steps of those that have a `name`.
pub(super) fn pins<'a>(
    steps: &[LoggedStep],
    name: impl Fn(&Incarnation) -> Option<&'a String>,
) -> Vec<Pin> {
    let named = |LoggedStep { incarnation, pin, .. }: &LoggedStep| {
        let mut pin = pin.clone();
        pin.actor.clone_from(name(incarnation)?);
        Some(pin)
    };
    steps.iter().filter_map(named).collect()
}

impl Flat {
    /// If it `keeps_time`, each operation follows a wait as long as the gap since the one before.
    pub(super) fn new(
        config: &RunConfig,
        scheduled: &[(Incarnation, ScheduledLine)],
        property: Term,
        keeps_time: bool,
    ) -> Flat {
        let mut scripts = BTreeMap::<Incarnation, Vec<&ScheduledLine>>::new();
        scheduled
            .iter()
            .for_each(|(incarnation, entry)| scripts.entry(*incarnation).or_default().push(entry));
        for script in scripts.values_mut() {
            let last = script.iter().rposition(|entry| matches!(entry.line, ScriptLine::Run(_)));
            script.truncate(last.map_or(0, |last| last + 1));
        }
        let order_among = waits(config, scheduled);
        scripts.retain(|_, script| !script.is_empty());

        let actor = |incarnation: &Incarnation| config.processes[incarnation.process].actor;
        let daemons = config.processes.iter().enumerate().filter(|(_, spec)| spec.is_daemon());
        let mut names: BTreeMap<_, _> = daemons
            .map(|(process, spec)| (Incarnation { process, number: 0 }, spec.name.clone()))
            .collect();
        for incarnation in scripts.keys() {
            let written =
                config.processes[incarnation.process].name.split('#').next().unwrap_or_default();
            let is_alone =
                scripts.keys().filter(|other| actor(other) == actor(incarnation)).count() == 1;
            let numbered = (1..).map(|number| format!("{written}-{number}"));
            let mut candidates = is_alone.then(|| written.to_owned()).into_iter().chain(numbered);
            let name = candidates.find(|name| !names.values().any(|taken| same_name(taken, name)));
            names.extend(name.map(|name| (*incarnation, name)));
        }

        let mut scenario = bare(&config.plan, property);
        for (incarnation, script) in &scripts {
            let (mut lines, mut last) = (Vec::new(), Duration::ZERO);
            for ScheduledLine { at, line } in script {
                match line {
                    ScriptLine::Run(call) => {
                        let gap = at.unwrap_or_default()
                            - std::mem::replace(&mut last, at.unwrap_or_default());
                        lines.extend(
                            (keeps_time && gap.as_millis() > 0)
                                .then(|| format!("wait {}ms", gap.as_millis())),
                        );
                        lines.push(
                            match call.call.asserts.as_ref().filter(|_| property == RESULTS) {
                                Some(result) => format!("{} => {result}", call.call.text),
                                None => call.call.text.clone(),
                            },
                        );
                    }
                    ScriptLine::After(awaited) => {
                        let earlier = scripts
                            .keys()
                            .filter(|other| order_among[*awaited].contains(&actor(other)));
                        lines.extend(earlier.map(|other| format!("after {}", names[other])));
                    }
                    ScriptLine::Restart => lines.push("restart".into()),
                    ScriptLine::Wait(duration) => {
                        lines.push(format!("wait {}", humantime::format_duration(*duration)))
                    }
                }
            }
            scenario.actors.push(Actor::new(
                names[incarnation].clone(),
                lines.into_iter().map(Located::nowhere).collect(),
            ));
        }
        Flat { scenario, names }
    }

    pub(super) fn pins(&self, steps: &[LoggedStep]) -> Vec<Pin> {
        pins(steps, |incarnation| self.names.get(incarnation))
    }

    /// Adds an actor that only waits, and pins its waits among the steps. The checker lets time pass
    /// nowhere else, so each step then comes about when it did.
    pub(super) fn with_clock(
        mut self,
        protocol: &dyn AnyProtocol,
        steps: &[LoggedStep],
        least_gap: Duration,
    ) -> (Flat, Vec<Pin>) {
        let mut name = "time".to_owned();
        while self.names.values().any(|taken| same_name(taken, &name)) {
            name += "-passes";
        }
        let (mut pins, mut lines, mut now) = (Vec::new(), Vec::new(), Duration::ZERO);
        for step in steps.iter().filter(|step| self.names.contains_key(&step.incarnation)) {
            let gap = Duration::from_millis((step.at - now).as_millis() as u64);
            if gap >= least_gap {
                now += gap;
                lines.push(Located::nowhere(format!("wait {}", humantime::format_duration(gap))));
                for step_name in [StepName::Wait(gap), StepName::Wake] {
                    pins.push(Pin {
                        actor: name.clone(),
                        step: step_name.words(protocol),
                        ..Pin::default()
                    });
                }
            }
            pins.extend(self.pins(std::slice::from_ref(step)));
        }
        if lines.is_empty() {
            // A script may not be empty, and the setup alone may be at fault.
            lines.push(Located::nowhere("restart".into()));
        }
        self.scenario.actors.push(Actor::new(name, lines));
        (self, pins)
    }

    /// `trace`, which is a run of this scenario, with the scenario and only the faults that strike in it.
    pub(super) fn attach(mut self, mut trace: Trace) -> Trace {
        let struck: Vec<_> = trace.steps.iter().filter_map(|step| step.fault).collect();
        self.scenario
            .faults
            .retain(|(name, _)| struck.iter().any(|fault| same_name(fault.name, &name.value)));
        trace.shrunk = Some(Box::new(self.scenario));
        trace
    }
}

/// For each actor, those that have ended once it has: itself, and all that it waited for. The order
/// then holds even if the actors between two others are shrunk away.
fn waits(config: &RunConfig, scheduled: &[(Incarnation, ScheduledLine)]) -> Vec<Vec<usize>> {
    let actors = config.processes.iter().map(|spec| spec.actor + 1).max().unwrap_or(0);
    let direct = |actor: usize| {
        scheduled.iter().filter_map(move |(incarnation, entry)| match entry.line {
            ScriptLine::After(awaited) if config.processes[incarnation.process].actor == actor => {
                Some(awaited)
            }
            _ => None,
        })
    };
    let all = |actor: usize| {
        let (mut ended, mut next) = (vec![actor], 0);
        while let Some(&actor) = ended.get(next) {
            for awaited in direct(actor) {
                ended.extend((!ended.contains(&awaited)).then_some(awaited));
            }
            next += 1;
        }
        ended
    };
    (0..actors).map(all).collect()
}

/// The plan's scenario with no actors, ignoring all but `property`.
fn bare(plan: &Plan, property: Term) -> Scenario {
    let mut scenario = plan.spec.scenario.clone();
    let expected = scenario.expect.iter().find(|(name, _)| same_name(&name.value, property.name));
    let expected = expected.map_or(Expectation::Holds, |(_, expectation)| expectation.clone());
    let judged =
        plan.spec.properties.iter().filter(|other| **other == property || **other != RESULTS);
    let expect = |other: &Property| {
        (
            other.name.as_str().into(),
            if *other == property { expected.clone() } else { Expectation::Ignored },
        )
    };
    scenario.expect = judged.map(expect).collect();
    (scenario.actors, scenario.reach, scenario.expect_hardened) = Default::default();
    (scenario.sustain, scenario.purpose, scenario.trace, scenario.slow) = (None, None, None, false);
    scenario
}

pub(super) fn resolve(like: &Plan, scenario: &Scenario) -> Option<Arc<Plan>> {
    (!scenario.actors.is_empty()).then(|| like.for_scenario(scenario))?.ok()
}
