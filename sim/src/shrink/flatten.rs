//! What the processes of a run did, as an ordinary scenario.

use std::collections::BTreeMap;
use std::time::Duration;

use reparent_model::story::{Act, Story};
use reparent_model::{Plan, Protocol, Term};
use reparent_scenarios::{Actor, Expectation, Located, Pin, Scenario, same_name};

use crate::cast::{Cue, Task};
use crate::run::{Life, Order, Step};

/// The shortest time between two steps that [`Flat::with_clock`] keeps.
const LEAST_GAP: Duration = Duration::from_millis(100);

/// A scenario with an actor for each life of a process, which judges one property.
pub(super) struct Flat {
    pub(super) scenario: Scenario,
    names: BTreeMap<Life, String>,
}

/// The steps of those that have a `name`.
pub(super) fn pins<'a>(steps: &[Step], name: impl Fn(&Life) -> Option<&'a String>) -> Vec<Pin> {
    let named = |Step { life, pin, .. }: &Step| {
        let mut pin = pin.clone();
        pin.actor.clone_from(name(life)?);
        Some(pin)
    };
    steps.iter().filter_map(named).collect()
}

impl Flat {
    /// If it `keeps_time`, each operation follows a wait as long as the gap since the one before.
    pub(super) fn new<P: Protocol>(
        order: &Order<P>,
        cues: &[(Life, Cue<P::Op>)],
        property: Term,
        keeps_time: bool,
    ) -> Flat {
        let mut scripts = BTreeMap::<Life, Vec<&Cue<P::Op>>>::new();
        cues.iter().for_each(|(life, cue)| scripts.entry(*life).or_default().push(cue));
        for script in scripts.values_mut() {
            let last = script.iter().rposition(|cue| matches!(cue.task, Task::Run(_)));
            script.truncate(last.map_or(0, |last| last + 1));
        }
        let order_among = waits(order, cues);
        scripts.retain(|_, script| !script.is_empty());

        let actor = |life: &Life| order.cast[life.process].actor;
        let daemons = order.cast.iter().enumerate().filter(|(_, role)| role.is_daemon());
        let mut names: BTreeMap<_, _> = daemons
            .map(|(process, role)| (Life { process, number: 0 }, role.name.clone()))
            .collect();
        for life in scripts.keys() {
            let written = order.cast[life.process].name.split('#').next().unwrap_or_default();
            let is_alone = scripts.keys().filter(|other| actor(other) == actor(life)).count() == 1;
            let numbered = (1..).map(|number| format!("{written}-{number}"));
            let mut candidates = is_alone.then(|| written.to_owned()).into_iter().chain(numbered);
            let name = candidates.find(|name| !names.values().any(|taken| same_name(taken, name)));
            names.extend(name.map(|name| (*life, name)));
        }

        let mut scenario = bare(&order.plan, property);
        for (life, script) in &scripts {
            let (mut lines, mut last) = (Vec::new(), Duration::ZERO);
            for Cue { at, task } in script {
                match task {
                    Task::Run(call) => {
                        let gap = at.unwrap_or_default()
                            - std::mem::replace(&mut last, at.unwrap_or_default());
                        lines.extend(
                            (keeps_time && gap.as_millis() > 0)
                                .then(|| format!("wait {}ms", gap.as_millis())),
                        );
                        lines.push(
                            match call.asserts.filter(|_| Plan::<P>::is_about_results(property)) {
                                Some(result) => format!("{} => {}", call.text, result.name),
                                None => call.text.clone(),
                            },
                        );
                    }
                    Task::After(awaited) => {
                        let earlier = scripts
                            .keys()
                            .filter(|other| order_among[*awaited].contains(&actor(other)));
                        lines.extend(earlier.map(|other| format!("after {}", names[other])));
                    }
                    Task::Restart => lines.push("restart".into()),
                    Task::Wait(duration) => {
                        lines.push(format!("wait {}", humantime::format_duration(*duration)))
                    }
                }
            }
            scenario.actors.push(Actor::new(
                names[life].clone(),
                lines.into_iter().map(Located::nowhere).collect(),
            ));
        }
        Flat { scenario, names }
    }

    pub(super) fn pins(&self, steps: &[Step]) -> Vec<Pin> {
        pins(steps, |life| self.names.get(life))
    }

    /// Adds an actor that only waits, and pins its waits among the steps. The checker lets time pass
    /// nowhere else, so each step then comes about when it did.
    pub(super) fn with_clock<P: Protocol>(
        mut self,
        protocol: &P,
        steps: &[Step],
    ) -> (Flat, Vec<Pin>) {
        let mut name = "time".to_owned();
        while self.names.values().any(|taken| same_name(taken, &name)) {
            name += "-passes";
        }
        let (mut pins, mut lines, mut now) = (Vec::new(), Vec::new(), Duration::ZERO);
        for step in steps.iter().filter(|step| self.names.contains_key(&step.life)) {
            let gap = Duration::from_millis((step.at - now).as_millis() as u64);
            if gap >= LEAST_GAP {
                now += gap;
                lines.push(Located::nowhere(format!("wait {}", humantime::format_duration(gap))));
                for act in [Act::Wait(gap), Act::Wake] {
                    let mut pin = Pin::default();
                    (pin.actor, pin.step) = (name.clone(), act.name(protocol));
                    pins.push(pin);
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

    /// `story`, which is a run of this scenario, with the scenario and only the faults that strike in it.
    pub(super) fn attach(mut self, mut story: Story) -> Story {
        let struck: Vec<_> = story.steps.iter().filter_map(|step| step.fault).collect();
        self.scenario
            .faults
            .retain(|(name, _)| struck.iter().any(|fault| same_name(fault.name, &name.value)));
        story.shrunk = Some(Box::new(self.scenario));
        story
    }
}

/// For each actor, those that have ended once it has: itself, and all that it waited for. The order
/// then holds even if the actors between two others are shrunk away.
fn waits<P: Protocol>(order: &Order<P>, cues: &[(Life, Cue<P::Op>)]) -> Vec<Vec<usize>> {
    let actors = order.cast.iter().map(|role| role.actor + 1).max().unwrap_or(0);
    let direct = |actor: usize| {
        cues.iter().filter_map(move |(life, cue)| match cue.task {
            Task::After(awaited) if order.cast[life.process].actor == actor => Some(awaited),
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
fn bare<P: Protocol>(plan: &Plan<P>, property: Term) -> Scenario {
    let mut scenario = plan.scenario.clone();
    let own = scenario.expect.iter().find(|(name, _)| same_name(&name.value, property.name));
    let own = own.map_or(Expectation::Holds, |(_, expectation)| expectation.clone());
    let judged = plan
        .properties
        .iter()
        .filter(|other| **other == property || !Plan::<P>::is_about_results(**other));
    let expect = |other: &Term| {
        (
            Located::nowhere(other.name.into()),
            if *other == property { own.clone() } else { Expectation::Ignored },
        )
    };
    scenario.expect = judged.map(expect).collect();
    (scenario.actors, scenario.reach, scenario.expect_hardened) = Default::default();
    (scenario.sustain, scenario.purpose, scenario.trace, scenario.slow) = (None, None, None, false);
    scenario
}
