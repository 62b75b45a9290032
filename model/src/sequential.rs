//! Running operations one at a time and without faults, as setup and probes do.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use reparent_checker::{Line, ModelError};
use reparent_scenarios::{Error, Term};

use crate::clock::Clock;
use crate::erased::value::{
    AnyExchange, AnyMemory, AnyMonitor, AnyOp, AnyOutcome, AnyReply, AnyRequest, AnySession,
    AnyStore, AnyWatch,
};
use crate::operation::{Environment, Operation};
use crate::program::Program;
use crate::report::{Report, Violation};
use crate::store::{Handled, NoFaults, Precision};

/// More rounds than the daemons would need after one step of a setup.
const MAX_ROUNDS: usize = 1000;
/// So many lines always run, so that an error in a small scenario is reported whatever the limits.
const SHORT_SETUP: usize = 64;

/// The store, the monitor and the clock at one moment.
#[derive(Clone)]
#[expect(missing_docs)]
pub struct World {
    pub store: AnyStore,
    pub monitor: AnyMonitor,
    pub clock: Clock,
    pub(crate) precision: Precision,
}

/// Where probes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probing {
    /// Nowhere.
    Skipped,
    /// Each on its own copy of the world.
    OnCopies,
    /// One after another on one copy. A large world has too many probes for more.
    InTurn {
        /// Whether the last goes first.
        reversed: bool,
    },
}

/// A violation in a quiet state, with the exchanges of the probe that shows it, if it takes one.
pub type QuietViolation = (Violation, Vec<AnyExchange>);

/// Why there is no state to start from.
pub(crate) enum SetupFailure {
    /// The scenario is wrong.
    Refused(Error),
    /// The protocol is.
    Broken(ModelError),
}

/// A process that has the world to itself.
struct Process {
    /// The monitor follows setup, and of a probe sees only the end.
    is_watched: bool,
    memory: AnyMemory,
    watch: AnyWatch,
    report: Report,
    exchanges: Vec<AnyExchange>,
}

impl Process {
    fn new(Program { protocol, .. }: &Program, is_watched: bool) -> Process {
        let (memory, watch) = (protocol.new_memory(), protocol.new_watch());
        Process { is_watched, memory, watch, report: Report::default(), exchanges: Vec::new() }
    }
}

impl World {
    /// The world after the program's setup, with whatever the setup itself violates. The setup's
    /// exchanges are added to `log`, if there is one.
    pub(crate) fn set_up(
        program: &Program,
        store: AnyStore,
        precision: Precision,
        mut log: Option<&mut Vec<AnyExchange>>,
        go_on: &dyn Fn() -> Result<(), ModelError>,
    ) -> Result<(World, Vec<Violation>), SetupFailure> {
        let monitor = program.protocol.new_monitor();
        let mut world = World { store, monitor, clock: Clock::default(), precision };
        let mut process = Process::new(program, true);
        for (done, line) in program.spec.setup.iter().enumerate() {
            if done >= SHORT_SETUP {
                go_on().map_err(SetupFailure::Broken)?;
            }
            match *line {
                Line::Run(index) => {
                    let (call, op) = (&program.spec.calls[index], &program.ops[index]);
                    let refuse = |how: &str| {
                        let why = Error::new(format!("the setup step `{op}` {how}"));
                        SetupFailure::Refused(why.at(call.line))
                    };
                    let outcome =
                        world.run(program, &mut process, op).map_err(SetupFailure::Broken)?;
                    let outcome = outcome.ok_or_else(|| refuse("waits for ever"))?;
                    if !call
                        .asserts
                        .as_ref()
                        .map_or(outcome.succeeded, |asserted| asserted.allows(outcome.result.name))
                    {
                        return Err(refuse(&format!("failed: {}", outcome.shown)));
                    }
                    world.drain(program, &mut process).map_err(SetupFailure::Broken)?;
                    log.iter_mut().for_each(|log| log.append(&mut process.exchanges));
                    process.exchanges.clear();
                }
                Line::Restart => process.memory = program.protocol.new_memory(),
                Line::Wait(duration) => world.clock.now += duration,
                Line::After(_) => unreachable!("a spec refuses `after` in setup"),
            }
        }
        program.store.catch_up(&mut world.store);
        Ok((world, process.report.violations))
    }

    /// Judges this as a quiet state, probes included. Gives the situations met, and the violations.
    pub fn judge_quiet(
        &self,
        program: &Program,
        probing: Probing,
    ) -> Result<(Vec<Term>, Vec<QuietViolation>), ModelError> {
        let report = program.protocol.quiet(&self.monitor, &self.store);
        let mut violations =
            Vec::from_iter(report.violations.into_iter().map(|it| (it, Vec::new())));
        let mut scripts = match probing {
            Probing::Skipped => Vec::new(),
            _ => program.protocol.probes(&self.monitor, &self.store),
        };
        if probing == (Probing::InTurn { reversed: true }) {
            scripts.reverse();
        }
        let mut copy = None;
        for script in scripts {
            if probing != Probing::OnCopies {
                let found = copy.get_or_insert_with(|| self.clone()).probe(program, &script)?;
                let is_known = |(found, _): &QuietViolation| {
                    violations.iter().any(|(known, _)| known.property == found.property)
                };
                if found.iter().all(is_known) {
                    continue;
                }
            }
            // What an earlier probe has left behind must not be held against a later one.
            violations.extend(self.clone().probe(program, &script)?);
        }
        Ok((report.met, violations))
    }

    fn probe(
        &mut self,
        program: &Program,
        script: &[AnyOp],
    ) -> Result<Vec<QuietViolation>, ModelError> {
        let (mut process, mut last) = (Process::new(program, false), None);
        for op in script {
            last = Some((
                op,
                self.run(program, &mut process, op)?.ok_or_else(|| ModelError::endless(op))?,
            ));
        }
        let judge =
            |(op, outcome)| program.protocol.probed(&self.monitor, (&self.store, op), &outcome);
        let violations = last.map(judge).unwrap_or_default().violations;
        Ok(violations.into_iter().map(|found| (found, process.exchanges.clone())).collect())
    }

    /// Runs `script` in a new process, and lets the daemons work after each operation.
    pub(crate) fn run_to_rest(
        &mut self,
        program: &Program,
        script: &[AnyOp],
    ) -> Result<(), ModelError> {
        let mut process = Process::new(program, true);
        for op in script {
            self.run(program, &mut process, op)?;
            self.drain(program, &mut process)?;
        }
        Ok(())
    }

    /// Lets the daemons work until none has any left. What they do is put down to `cause`.
    fn drain(&mut self, program: &Program, cause: &mut Process) -> Result<(), ModelError> {
        let daemons = program.spec.actors.iter().filter(|actor| actor.is_daemon);
        let ops =
            Vec::from_iter(daemons.flat_map(|actor| actor.calls()).map(|call| &program.ops[call]));
        for round in 0.. {
            let mut worked = None;
            for op in &ops {
                let mut daemon = Process::new(program, true);
                worked = self.run(program, &mut daemon, op)?.map(|_| op).or(worked);
                cause.report.violations.append(&mut daemon.report.violations);
                cause.exchanges.append(&mut daemon.exchanges);
            }
            match worked {
                Some(op) if round == MAX_ROUNDS => return Err(ModelError::endless(op)),
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }

    /// Runs an operation to its outcome, or until it has to wait.
    fn run(
        &mut self,
        program: &Program,
        process: &mut Process,
        op: &AnyOp,
    ) -> Result<Option<AnyOutcome>, ModelError> {
        let Program { protocol, store, .. } = program;
        if process.is_watched {
            protocol.started(&self.monitor, (&self.store, op), &mut process.watch);
        }
        let memory = std::mem::replace(&mut process.memory, protocol.new_memory());
        let mut operation = Operation::new(program, op, memory);
        let mut environment =
            Sequential { world: self, program, process, op, session: store.connect(0) };
        let polled = std::pin::pin!(operation.drive(&mut environment))
            .poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(outcome) = polled else { unreachable!("this environment answers at once") };
        let (outcome, session) = (outcome?, environment.session);
        store.disconnect(&mut self.store, session);
        if process.is_watched && outcome.is_some() {
            let judge = (&mut self.monitor, &mut process.watch, &mut process.report);
            protocol.ended(judge, (&self.store, op), outcome.as_ref());
        }
        process.memory = operation.into_memory();
        Ok(outcome)
    }
}

struct Sequential<'a> {
    world: &'a mut World,
    program: &'a Program,
    process: &'a mut Process,
    op: &'a AnyOp,
    session: AnySession,
}

impl Environment for Sequential<'_> {
    async fn send(
        &mut self,
        requests: Vec<AnyRequest>,
    ) -> Result<Option<Vec<AnyReply>>, ModelError> {
        let Sequential { world, program: Program { protocol, store, .. }, process, op, session } =
            self;
        let apply = |request: &AnyRequest| {
            let Handled::Answered(exchange) =
                store.handle(&mut world.store, session, request, &mut NoFaults)
            else {
                return None;
            };
            if process.is_watched {
                let judge = (&mut world.monitor, &mut process.watch, &mut process.report);
                protocol.applied(judge, (&world.store, op), &exchange);
            }
            let reply = store.copy_reply(&exchange);
            process.exchanges.push(exchange);
            Some(reply)
        };
        Ok(requests.iter().map(apply).collect())
    }

    async fn sleep(&mut self, duration: Duration) {
        self.world.clock.now += duration;
    }

    async fn back_off(&mut self, _: Duration) {}

    fn timestamp(&mut self, series: &str) -> i64 {
        self.world.clock.timestamp(series).0
    }

    fn now(&mut self) -> Duration {
        self.world.clock.read(self.world.precision)
    }

    fn is_past(&mut self, deadline: Duration) -> bool {
        self.world.clock.now >= deadline
    }

    fn fresh_id(&mut self) -> i64 {
        self.world.clock.fresh_id(0)
    }

    fn pick(&mut self, _: usize) -> usize {
        0
    }
}
