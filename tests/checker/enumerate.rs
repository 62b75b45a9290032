//! Every schedule of a scenario, one whole run at a time, with real numbers.
//!
//! This is the reference for the checker, so it shares nothing with it but the protocol and the
//! store. It merges, fuses, forgets and sorts nothing. A run ends early only where another has
//! been with the same store and the same answers to every running operation.

use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use reparent_model::check::Ending;
use reparent_model::fault::{CLOCK_SKEW, CRASH, LOST_REPLY, LOST_REQUEST};
use reparent_model::runner::{Answer, Effect, Line, Operation, Turn, World};
use reparent_model::{
    Chance, Handled, Monitor, Outcome, Plan, Precision, Protocol, Report, Scene, Store, Term,
};
use reparent_scenarios::Budget;

type Request<P> = <<P as Protocol>::Store as Store>::Request;
type Reply<P> = <<P as Protocol>::Store as Store>::Reply;

/// All that the schedules came to.
#[derive(Default)]
pub(crate) struct Enumeration {
    pub(crate) endings: BTreeSet<Ending>,
    pub(crate) violated: BTreeSet<&'static str>,
    seen: HashSet<u64>,
}

/// Runs every schedule, unless there are more than `limit`.
pub(crate) fn enumerate<P: Protocol>(plan: &Plan<P>, limit: usize) -> Option<Enumeration> {
    let (world, _) = plan.set_up(Precision::Exact).unwrap();
    let (mut found, mut choices) = (Enumeration::default(), Vec::new());
    for _ in 0..limit {
        let dice = Dice { choices, thrown: 0, faults: plan.faults.clone(), struck: None };
        choices =
            Run { plan, world: world.clone(), dice, report: Report::default() }.finish(&mut found);
        while choices.pop_if(|(choice, options)| *choice + 1 == *options).is_some() {}
        let Some((choice, _)) = choices.last_mut() else { return Some(found) };
        *choice += 1;
    }
    None
}

struct Dice {
    /// Each choice of the run, and how many options it has.
    choices: Vec<(usize, usize)>,
    thrown: usize,
    faults: Vec<(Term, Budget)>,
    /// The fault that has struck this step.
    struck: Option<Term>,
}

impl Dice {
    fn strike(&mut self, fault: Term, ways: usize) -> Option<usize> {
        let index = self.faults.iter().position(|(on, _)| *on == fault)?;
        let (budget, is_paid) = (self.faults[index].1, self.struck == Some(fault));
        if !is_paid && (self.struck.is_some() || budget == Budget::AtMost(0)) {
            return None;
        }
        let way = self.pick(ways + 1).checked_sub(1)?;
        if let (Budget::AtMost(left), false) = (budget, is_paid) {
            self.faults[index].1 = Budget::AtMost(left - 1);
        }
        self.struck = Some(fault);
        Some(way)
    }
}

impl Chance for Dice {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn allows(&self, fault: Term) -> bool {
        self.faults.iter().any(|(on, _)| *on == fault)
    }

    fn strikes(&mut self, fault: Term) -> bool {
        self.strike(fault, 1).is_some()
    }

    fn lag(&mut self, fault: Term, replaced_at: &[Duration]) -> Option<usize> {
        self.strike(fault, replaced_at.len())
    }

    fn pick(&mut self, options: usize) -> usize {
        if self.thrown == self.choices.len() {
            self.choices.push((0, options));
        }
        self.thrown += 1;
        self.choices[self.thrown - 1].0
    }
}

struct Process<'a, P: Protocol> {
    actor: usize,
    script: &'a [Line],
    is_daemon: bool,
    session: <P::Store as Store>::Session,
    memory: P::Memory,
    watch: <P::Monitor as Monitor<P>>::Watch,
    running: Option<Running<'a, P>>,
    results: Vec<String>,
}

struct Running<'a, P: Protocol> {
    op: &'a P::Op,
    operation: Operation<'a, P>,
    /// Of the memory that it began with, and every answer since.
    history: DefaultHasher,
    flights: Vec<Flight<P>>,
    /// The series of the timestamp that it waits for.
    series: Option<String>,
}

struct Flight<P: Protocol> {
    request: Request<P>,
    attempts: u8,
    /// The reply of an earlier attempt, if a later one gets the same.
    settled: Option<Reply<P>>,
    reply: Option<Reply<P>>,
}

struct Run<'a, P: Protocol> {
    plan: &'a Plan<P>,
    world: World<P>,
    dice: Dice,
    report: Report,
}

impl<'a, P: Protocol> Run<'a, P> {
    fn finish(mut self, found: &mut Enumeration) -> Vec<(usize, usize)> {
        let start = |(actor, _): (usize, _)| Process::<P> {
            actor,
            script: &self.plan.actors[actor].script,
            is_daemon: self.plan.actors[actor].is_daemon,
            session: P::Store::connect(actor + 1),
            memory: Default::default(),
            watch: Default::default(),
            running: None,
            results: Vec::new(),
        };
        let mut processes: Vec<_> = self.plan.processes().into_iter().map(start).collect();
        loop {
            let is_new_ground = self.dice.thrown == self.dice.choices.len();
            if is_new_ground && !found.seen.insert(self.fingerprint(&processes)) {
                break;
            }
            let can_move: Vec<_> = processes.iter().map(|process| self.can_move(process)).collect();
            if !can_move.contains(&true) {
                self.note_quiet(&processes, found);
            }
            let mut live: Vec<_> = processes
                .iter_mut()
                .zip(can_move)
                .filter(|(p, can_move)| *can_move || self.is_exposed(p))
                .collect();
            if live.is_empty() {
                break;
            }
            let next = self.dice.pick(live.len());
            self.dice.struck = None;
            if !self.step(live[next].0) {
                break;
            }
        }
        found
            .violated
            .extend(self.report.violations.iter().map(|violation| violation.property.name));
        self.dice.choices
    }

    fn fingerprint(&self, processes: &[Process<'a, P>]) -> u64 {
        let (World { store, monitor, clock, .. }, hasher) =
            (&self.world, &mut DefaultHasher::new());
        (store, monitor, clock, format!("{:?}", self.dice.faults)).hash(hasher);
        for Process { script, session, memory, watch, running, results, .. } in processes {
            (script.len(), session, memory, watch, results, running.is_some()).hash(hasher);
            for Running { history, flights, .. } in running.iter() {
                history.finish().hash(hasher);
                flights.iter().for_each(|f| (f.attempts, &f.settled, &f.reply).hash(hasher));
            }
        }
        hasher.finish()
    }

    fn note_quiet(&self, processes: &[Process<'a, P>], found: &mut Enumeration) {
        let quiet = self
            .world
            .judge_quiet(self.plan, reparent_model::runner::Probing::OnCopies)
            .unwrap()
            .violations;
        found.violated.extend(quiet.iter().map(|(violation, _)| violation.property.name));
        if processes.iter().any(|p| p.running.is_some() || !p.is_daemon && !p.script.is_empty()) {
            found.violated.insert("finishes");
        }
        let mut results: Vec<_> = processes.iter().map(|p| (p.actor, p.results.clone())).collect();
        results.sort();
        let store = self.world.monitor.describe(&self.plan.protocol, &self.world.store);
        found.endings.insert(Ending { store, results });
    }

    /// Whether a fault could give the process a step.
    fn is_exposed(&self, process: &Process<'a, P>) -> bool {
        !process.script.is_empty()
            && self.dice.faults.iter().any(|(_, left)| *left != Budget::AtMost(0))
    }

    /// Whether the process has a step that needs no fault, tried on a copy of the store.
    fn can_move(&self, process: &Process<'a, P>) -> bool {
        let Some(call) = process.script.first().and_then(|line| line.call()) else { return false };
        let requests = match &process.running {
            _ if !P::Store::CAN_WAIT => return true,
            Some(running) => running.flights.iter().map(|flight| flight.request.clone()).collect(),
            None => {
                match Operation::new(self.plan, &self.plan.calls[call].op, process.memory.clone())
                    .resume(None)
                    .unwrap()
                {
                    Turn::Asks(Effect::Send(requests)) => requests,
                    _ => return true,
                }
            }
        };
        let mut calm = Dice { choices: Vec::new(), thrown: 0, faults: Vec::new(), struck: None };
        let (mut store, mut session) = (self.world.store.clone(), process.session.clone());
        requests
            .iter()
            .any(|request| store.handle(&mut session, request, &mut calm) != Handled::Idle)
    }

    /// Returns false if the choices made give the process no step, so that the run is void.
    fn step(&mut self, process: &mut Process<'a, P>) -> bool {
        if (process.running.is_some() || !process.is_daemon) && self.dice.strikes(CRASH) {
            self.end(process, None);
            if process.is_daemon {
                process.memory = Default::default();
            } else {
                process.script = &[];
            }
            return true;
        }
        if process.running.is_none() {
            let Line::Run(call) = process.script[0] else {
                panic!("only operations are enumerated")
            };
            let op = &self.plan.calls[call].op;
            let scene = Scene::new(&self.plan.protocol, &self.world.store, op);
            self.world.monitor.started(&scene, &mut process.watch);
            let mut history = DefaultHasher::new();
            process.memory.hash(&mut history);
            let operation = Operation::new(self.plan, op, std::mem::take(&mut process.memory));
            process.running =
                Some(Running { op, operation, history, flights: Vec::new(), series: None });
            self.resume(process, None);
        }
        let Some(running) = &mut process.running else { return true };
        if let Some(series) = running.series.take() {
            let (time, skewed) = self.world.clock.timestamp(&series);
            let time = self.dice.strike(CLOCK_SKEW, skewed.len()).map_or(time, |way| skewed[way]);
            self.resume(process, Some(Answer::Number(time)));
            return true;
        }
        let mut open: Vec<_> = running.flights.iter_mut().filter(|f| f.reply.is_none()).collect();
        let next = self.dice.pick(open.len());
        let moved = self.attempt(running.op, &mut process.session, &mut process.watch, open[next]);
        if let Some(replies) = running.flights.iter().map(|flight| flight.reply.clone()).collect() {
            self.resume(process, Some(Answer::Replies(replies)));
        }
        moved
    }

    fn attempt(
        &mut self,
        op: &P::Op,
        session: &mut <P::Store as Store>::Session,
        watch: &mut <P::Monitor as Monitor<P>>::Watch,
        flight: &mut Flight<P>,
    ) -> bool {
        if self.dice.strikes(LOST_REQUEST) {
            flight.reply = Some(P::Store::timed_out());
            return true;
        }
        flight.reply = flight.settled.clone();
        if flight.reply.is_none() {
            let exchange = match self.world.store.handle(session, &flight.request, &mut self.dice) {
                Handled::Answered(exchange) => exchange,
                Handled::Waits => return true,
                Handled::Idle => return false,
            };
            if P::Monitor::observes(&self.plan.protocol, &flight.request) {
                let scene = Scene::new(&self.plan.protocol, &self.world.store, op);
                self.world.monitor.applied(&scene, watch, &exchange, &mut self.report);
            }
            flight.settled = P::Store::is_final(&exchange).then(|| exchange.reply.clone());
            flight.reply = Some(exchange.reply);
        }
        if P::Store::is_write(&flight.request) && self.dice.strikes(LOST_REPLY) {
            flight.attempts += 1;
            flight.reply = (flight.attempts == P::Store::ATTEMPTS).then(P::Store::timed_out);
        }
        true
    }

    /// Runs the operation until it needs another step.
    fn resume(&mut self, process: &mut Process<'a, P>, mut answer: Option<Answer<Reply<P>>>) {
        let running = process.running.as_mut().unwrap();
        loop {
            answer.hash(&mut running.history);
            let effect = match running.operation.resume(answer.take()).unwrap() {
                Turn::Asks(effect) => effect,
                Turn::Returns(outcome) => return self.end(process, Some(outcome)),
            };
            answer = Some(Answer::Number(match effect {
                Effect::Send(requests) => {
                    let flight =
                        |request| Flight { request, attempts: 0, settled: None, reply: None };
                    running.flights = requests.into_iter().map(flight).collect();
                    return;
                }
                Effect::Timestamp(series) => {
                    running.series = Some(series.into());
                    return;
                }
                Effect::Now => {
                    self.world.clock.now += Duration::from_millis(1);
                    self.world.clock.now.as_micros() as i64
                }
                Effect::IsPast(_) => self.dice.pick(2) as i64,
                Effect::Pick(options) => self.dice.pick(options) as i64,
                Effect::FreshId => self.world.clock.fresh_id(process.actor + 1),
                Effect::BackOff(_) | Effect::Sleep(_) => 0,
            }));
        }
    }

    fn end(&mut self, process: &mut Process<'a, P>, outcome: Option<P::Outcome>) {
        let Some(Running { op, operation, .. }) = process.running.take() else { return };
        self.world.store.disconnect(std::mem::replace(
            &mut process.session,
            P::Store::connect(process.actor + 1),
        ));
        let scene = Scene::new(&self.plan.protocol, &self.world.store, op);
        self.world.monitor.ended(&scene, &mut process.watch, outcome.as_ref(), &mut self.report);
        process.memory = operation.into_memory();
        if process.is_daemon {
            return;
        }
        process.results.extend(outcome.iter().map(ToString::to_string));
        let goes_on = outcome.is_some_and(|outcome| !outcome.ends_process());
        process.script = if goes_on { &process.script[1..] } else { &[] };
    }
}
