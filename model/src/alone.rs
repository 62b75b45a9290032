//! Running operations alone and without faults, as setup and probes do.

use std::time::Duration;

use reparent_scenarios::Error;

use crate::clock::Clock;
use crate::operation::{Answer, Defect, Effect, Operation, Turn};
use crate::plan::Line;
use crate::{
    Chance, Exchange, Monitor, Outcome, Plan, Precision, Protocol, Report, Scene, Store, Term,
    Violation,
};

/// More turns than any operation that ends would take.
const MAX_TURNS: usize = 1_000_000;

/// No fault strikes, and every choice goes the usual way.
pub(crate) struct Calm;

impl Chance for Calm {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn allows(&self, _: Term) -> bool {
        false
    }

    fn strikes(&mut self, _: Term) -> bool {
        false
    }

    fn lag(&mut self, _: Term, _: &[Duration]) -> Option<usize> {
        None
    }

    fn pick(&mut self, _: usize) -> usize {
        0
    }
}

/// The store, the monitor and the clock at one moment.
pub struct World<P: Protocol> {
    /// The store.
    pub store: P::Store,
    /// The monitor.
    pub monitor: P::Monitor,
    /// The clock.
    pub clock: Clock,
    pub(crate) precision: Precision,
}

impl<P: Protocol> Clone for World<P> {
    fn clone(&self) -> Self {
        let World { store, monitor, clock, precision } = self;
        World {
            store: store.clone(),
            monitor: monitor.clone(),
            clock: clock.clone(),
            precision: *precision,
        }
    }
}

/// What a quiet state violates, and for a probe's violation the exchanges that led there.
pub struct QuietReport<P: Protocol> {
    /// The situations met.
    pub met: Vec<Term>,
    /// The violations.
    pub violations: Vec<(Violation, Vec<Exchange<P::Store>>)>,
}

/// Why there is no state to start from.
pub(crate) enum SetupFailure {
    Refused(Error),
    Defect(Defect),
}

/// A process that has the world to itself.
struct Loner<P: Protocol> {
    memory: P::Memory,
    watch: <P::Monitor as Monitor<P>>::Watch,
    report: Report,
    exchanges: Vec<Exchange<P::Store>>,
}

impl<P: Protocol> Loner<P> {
    fn new() -> Self {
        Loner {
            memory: Default::default(),
            watch: Default::default(),
            report: Report::default(),
            exchanges: Vec::new(),
        }
    }
}

impl<P: Protocol> World<P> {
    /// The world after the plan's setup, with whatever the setup itself violates.
    pub(crate) fn set_up(
        plan: &Plan<P>,
        precision: Precision,
    ) -> Result<(Self, Vec<Violation>), SetupFailure> {
        let store = plan.protocol.store(precision);
        let mut world =
            World { store, monitor: Default::default(), clock: Clock::default(), precision };
        let mut loner = Loner::new();
        for line in &plan.setup {
            match *line {
                Line::Run(call) => {
                    let call = &plan.calls[call];
                    let outcome =
                        world.run(plan, &mut loner, &call.op).map_err(SetupFailure::Defect)?;
                    if !call
                        .asserts
                        .map_or(outcome.succeeded(), |result| result == outcome.result())
                    {
                        let message = format!("the setup step `{}` failed: {outcome}", call.op);
                        return Err(SetupFailure::Refused(Error::new(message).at(call.line)));
                    }
                }
                Line::Restart => loner.memory = Default::default(),
                Line::Wait(duration) => world.clock.now += duration,
                Line::After(_) => unreachable!("a plan refuses `after` in setup"),
            }
        }
        world.store.catch_up();
        Ok((world, loner.report.violations))
    }

    /// Judges this as a quiet state, probes included.
    pub fn judge_quiet(&self, plan: &Plan<P>) -> Result<QuietReport<P>, Defect> {
        let mut report = Report::default();
        self.monitor.quiet(&plan.protocol, &self.store, &mut report);
        let mut violations: Vec<_> =
            report.violations.into_iter().map(|v| (v, Vec::new())).collect();
        for script in self.monitor.probes(&plan.protocol, &self.store) {
            let Some(last) = script.last() else { continue };
            let (mut world, mut loner) = (self.clone(), Loner::new());
            for op in &script {
                world.run(plan, &mut loner, op)?;
            }
            let mut probed = Report::default();
            self.monitor.probed(&Scene::new(&plan.protocol, &world.store, last), &mut probed);
            violations.extend(probed.violations.into_iter().map(|v| (v, loner.exchanges.clone())));
        }
        Ok(QuietReport { met: report.met, violations })
    }

    fn run(
        &mut self,
        plan: &Plan<P>,
        loner: &mut Loner<P>,
        op: &P::Op,
    ) -> Result<P::Outcome, Defect> {
        let protocol = &plan.protocol;
        self.monitor.started(&Scene::new(protocol, &self.store, op), &mut loner.watch);
        let mut operation = Operation::new(plan, op, std::mem::take(&mut loner.memory));
        let mut answer = None;
        for _ in 0..MAX_TURNS {
            let effect = match operation.resume(answer.take())? {
                Turn::Asks(effect) => effect,
                Turn::Returns(outcome) => {
                    let scene = Scene::new(protocol, &self.store, op);
                    self.monitor.ended(&scene, &mut loner.watch, Some(&outcome), &mut loner.report);
                    loner.memory = operation.into_memory();
                    return Ok(outcome);
                }
            };
            answer = Some(match effect {
                Effect::Send(requests) => Answer::Replies(
                    requests
                        .iter()
                        .map(|request| self.apply(protocol, loner, op, request))
                        .collect(),
                ),
                Effect::Timestamp(series) => Answer::Number(self.clock.timestamp(&series).0),
                Effect::Sleep(duration) => {
                    self.clock.now += duration;
                    Answer::Number(0)
                }
                Effect::Now => Answer::Number(self.clock.read(self.precision)),
                Effect::IsPast(deadline) => Answer::Number((self.clock.now >= deadline).into()),
                Effect::FreshId => Answer::Number(self.clock.fresh_id(0)),
                Effect::BackOff(_) | Effect::Pick(_) => Answer::Number(0),
            });
        }
        Err(Defect::endless(op))
    }

    fn apply(
        &mut self,
        protocol: &P,
        loner: &mut Loner<P>,
        op: &P::Op,
        request: &<P::Store as Store>::Request,
    ) -> <P::Store as Store>::Reply {
        let exchange = self.store.apply(request, &mut Calm);
        if P::Monitor::observes(protocol, request) {
            let scene = Scene::new(protocol, &self.store, op);
            self.monitor.applied(&scene, &mut loner.watch, &exchange, &mut loner.report);
        }
        let reply = exchange.reply.clone();
        loner.exchanges.push(exchange);
        reply
    }
}
