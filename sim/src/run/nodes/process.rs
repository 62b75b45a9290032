//! A process's node: it runs a script, and answers what its operations ask.

use std::sync::Arc;
use std::time::Duration;

use reparent_checker::{ModelError, RepeatedLine};
use reparent_model::Term;
use reparent_model::fault::{CLOCK_SKEW, CRASH};
use reparent_model::runner::{AnyMemory, AnyReply, AnyRequest, Environment, Operation, StepName};
use reparent_scenarios::Located;

use super::link::Link;
use super::simulation::{Caller, Simulation};
use super::time;
use crate::processes::{Invocation, ScheduledLine, Script, ScriptLine};
use crate::run::workload::Workload;
use crate::run::{FaultProfile, Run};

/// More operations than a daemon would run once all actors have ended.
const MAX_UNPROMPTED: usize = 1_000_000;
/// The most operations in a timed run.
const MAX_TRAFFIC: u64 = 5_000_000;

struct Process<'a> {
    simulation: &'a Simulation,
    index: usize,
    link: Link<'a>,
    memory: AnyMemory,
    turns: u64,
    /// How many microseconds its clock is ahead.
    skew: i64,
}

pub(super) async fn run(simulation: Arc<Simulation>, index: usize) {
    let (link, skew) =
        (Link::open(&simulation, index).await, simulation.draw(index, |rng| rng.skew()));
    let mut process = Process {
        simulation: &simulation,
        index,
        link,
        memory: simulation.config.plan.protocol.new_memory(),
        turns: 0,
        skew,
    };
    let spec = &simulation.config.processes[index];
    let ended = match &spec.script {
        Script::Once(scheduled) => process.follow(scheduled).await,
        Script::Repeats(passes) => {
            process.repeat(&simulation.config.plan.spec.repeated[spec.actor], *passes).await
        }
        Script::Daemon(call) => process.serve(call).await,
    };
    if ended.is_err() {
        simulation.break_off(ended);
    }
    simulation.update(|quiescence| {
        quiescence.processes[index].has_ended = true;
        quiescence.running[spec.actor] -= 1;
    });
    simulation.process_ended.notify_waiters();
}

impl Process<'_> {
    fn log(&self, step_name: StepName<'_>, fault: Option<Term>) {
        self.simulation.log(self.index, step_name, fault);
    }

    fn strikes(&self, fault: Term) -> bool {
        self.simulation.draw(self.index, |rng| rng.strikes(fault))
    }

    async fn follow(&mut self, scheduled: &[ScheduledLine]) -> Result<(), ModelError> {
        if scheduled.first().is_some_and(|first| first.at.is_none()) {
            time::sleep(self.simulation.draw(self.index, |rng| rng.start_delay())).await;
        }
        for ScheduledLine { at, line } in scheduled {
            time::sleep_until(at.unwrap_or_default()).await;
            if !self.perform(line).await?
                && matches!(self.simulation.config.profile, FaultProfile::Brief)
            {
                break;
            }
        }
        Ok(())
    }

    async fn repeat(&mut self, script: &[RepeatedLine], passes: u64) -> Result<(), ModelError> {
        let config = &self.simulation.config;
        let length = config.plan.spec.sustained().unwrap_or_default();
        let mut workload =
            Workload::new(config.seed, &config.profile, self.index, config.processes.len());
        for _ in 0..passes {
            workload.begin_pass();
            for repeated in script {
                if config.deadline.is_interrupted() {
                    self.simulation.break_off(Ok(()));
                }
                let end = self.end_of_traffic(length)?;
                if time::now() >= end {
                    return Ok(());
                }
                match repeated {
                    RepeatedLine::Wait(average) => {
                        time::sleep_until(end.min(time::now() + workload.pause(*average))).await
                    }
                    RepeatedLine::Draw(Located { value, line }) => {
                        let value = workload.fill(value, config.profile.phase(time::now()).0);
                        let line = match config.plan.spec.call(Located { value, line: *line })? {
                            Some(call) => ScriptLine::Run(
                                Invocation { op: config.plan.definition.op(&call)?, call }.into(),
                            ),
                            None => ScriptLine::Restart,
                        };
                        self.perform(&line).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// When scripts stop repeating. Around a timed move, `length` counts from its return.
    fn end_of_traffic(&self, length: Duration) -> Result<Duration, ModelError> {
        let Run { stopwatch, statistics, .. } = &self.simulation.state().run;
        let Some(stopwatch) = stopwatch else { return Ok(length) };
        if statistics.operations > MAX_TRAFFIC {
            return Err(ModelError::new(format!(
                "the move outlasts {MAX_TRAFFIC} operations of the traffic around it"
            )));
        }
        Ok(match stopwatch.returned_at() {
            None => Duration::MAX,
            Some(at) if stopwatch.is_stale() => at + length,
            Some(_) => Duration::ZERO,
        })
    }

    async fn serve(&mut self, call: &Arc<Invocation>) -> Result<(), ModelError> {
        let mut unprompted = 0;
        while unprompted < MAX_UNPROMPTED {
            self.run(call).await?;
            unprompted += usize::from(!self.simulation.has_actors());
        }
        Err(ModelError::endless(&call.op))
    }

    /// Returns whether the process has lived through it. If it goes on anyway, it is as a new one.
    async fn perform(&mut self, line: &ScriptLine) -> Result<bool, ModelError> {
        self.simulation.log_line(self.index, line);
        match line {
            ScriptLine::After(actor) => {
                self.simulation
                    .update(|quiescence| quiescence.processes[self.index].awaits = Some(*actor));
                while self.simulation.state().quiescence.running[*actor] > 0 {
                    self.simulation.process_ended.notified().await;
                }
            }
            ScriptLine::Restart => self.memory = self.simulation.config.plan.protocol.new_memory(),
            ScriptLine::Wait(duration) => {
                self.log(StepName::Wait(*duration), None);
                self.sleep(*duration).await;
            }
            ScriptLine::Run(call) if !self.run(call).await? => {
                self.simulation.reincarnate(self.index);
                return Ok(false);
            }
            ScriptLine::Run(_) => {}
        }
        Ok(true)
    }

    /// Returns whether the process has lived through it. If not, it has lost its memory.
    async fn run(&mut self, call: &Arc<Invocation>) -> Result<bool, ModelError> {
        let (simulation, op) = (self.simulation, &call.op);
        let caller = &Caller { process: self.index, turn: self.turns, call: Arc::clone(call) };
        self.turns += 1;
        simulation.started(caller);
        let memory =
            std::mem::replace(&mut self.memory, simulation.config.plan.protocol.new_memory());
        let mut operation = Operation::new(&simulation.config.plan, op, memory);
        let mut environment = Simulated { process: self, caller, has_stepped: false };
        let outcome = operation.drive(&mut environment).await?;
        if outcome.is_some() && !environment.has_stepped {
            self.log(StepName::Local(op), None);
        }
        let lives = outcome.as_ref().is_some_and(|outcome| !outcome.ends_process);
        self.link.hang_up(caller, outcome).await;
        if lives {
            self.memory = operation.into_memory();
        }
        Ok(lives)
    }

    async fn sleep(&self, duration: Duration) {
        time::sleep(duration).await;
        self.log(StepName::Wake, None);
    }
}

/// The simulated world as one operation sees it.
struct Simulated<'a> {
    process: &'a Process<'a>,
    caller: &'a Caller,
    has_stepped: bool,
}

impl Environment for Simulated<'_> {
    async fn send(
        &mut self,
        requests: Vec<AnyRequest>,
    ) -> Result<Option<Vec<AnyReply>>, ModelError> {
        Ok(Some(self.process.link.send_all(self.caller, requests).await))
    }

    async fn sleep(&mut self, duration: Duration) {
        self.process.sleep(duration).await;
    }

    async fn back_off(&mut self, duration: Duration) {
        time::sleep(duration).await;
    }

    fn timestamp(&mut self, series: &str) -> i64 {
        let (true_time, skewed) = self.process.simulation.state().world.clock.timestamp(series);
        let is_skewed = !skewed.is_empty() && self.process.strikes(CLOCK_SKEW);
        self.process.log(StepName::ReadClock, is_skewed.then_some(CLOCK_SKEW));
        if is_skewed { skewed[self.pick(skewed.len())] } else { true_time }
    }

    fn now(&mut self) -> Duration {
        let true_time = (self.process.simulation.epoch + time::now()).as_micros() as u64;
        Duration::from_micros(true_time.saturating_add_signed(self.process.skew))
    }

    fn fresh_id(&mut self) -> i64 {
        let Process { simulation, index, .. } = self.process;
        simulation.state().world.clock.fresh_id(simulation.config.processes[*index].actor + 1)
    }

    fn pick(&mut self, options: usize) -> usize {
        self.process.simulation.draw(self.process.index, |rng| rng.pick(options))
    }

    fn meet(&mut self, situations: Vec<Term>) {
        self.process.simulation.meet(situations);
    }

    /// A daemon that has yet to find work has nothing to lose, so it does not crash.
    fn crashes(&mut self) -> bool {
        let is_daemon = self.process.simulation.config.processes[self.process.index].is_daemon();
        (std::mem::replace(&mut self.has_stepped, true) || !is_daemon)
            && self.process.strikes(CRASH)
    }
}
