//! A process's node: it runs a script, and answers what its operations ask.

use std::sync::Arc;
use std::time::Duration;

use reparent_model::fault::{CLOCK_SKEW, CRASH};
use reparent_model::runner::{Answer, Beat, Defect, Effect, Operation, Turn};
use reparent_model::story::Act;
use reparent_model::{Call, Outcome, Plan, Protocol, Store, Term};
use reparent_scenarios::Located;

use super::link::Link;
use super::stage::{Caller, Stage};
use super::time;
use crate::cast::{Cue, Script, Task};
use crate::run::workload::Workload;
use crate::run::{Climate, Run};

/// More turns than any operation that ends would take, and more operations than a daemon would run
/// once all actors have ended.
const MAX_TURNS: usize = 1_000_000;
/// The most operations in a timed run.
const MAX_TRAFFIC: u64 = 5_000_000;

type Request<P> = <<P as Protocol>::Store as Store>::Request;
type Reply<P> = <<P as Protocol>::Store as Store>::Reply;

struct Process<'a, P: Protocol> {
    stage: &'a Stage<P>,
    index: usize,
    link: Link<'a, P>,
    memory: P::Memory,
    turns: u64,
    /// How many microseconds its clock is ahead.
    skew: i64,
}

pub(super) async fn live<P: Protocol>(stage: Arc<Stage<P>>, index: usize) {
    let (link, skew) = (Link::open(&stage, index).await, stage.draw(index, |sky| sky.skew()));
    let mut process =
        Process { stage: &stage, index, link, memory: Default::default(), turns: 0, skew };
    let role = &stage.order.cast[index];
    let lived = match &role.script {
        Script::Once(cues) => process.follow(cues).await,
        Script::Repeats(passes) => {
            process.repeat(&stage.order.plan.beats[role.actor], *passes).await
        }
        Script::Daemon(call) => process.serve(call).await,
    };
    if lived.is_err() {
        stage.break_off(lived);
    }
    stage.update(|activity| {
        activity.processes[index].has_ended = true;
        activity.running[role.actor] -= 1;
    });
    stage.process_ended.notify_waiters();
}

impl<P: Protocol> Process<'_, P> {
    fn log(&self, act: Act<'_, P>, fault: Option<Term>) {
        self.stage.log(self.index, &act, fault);
    }

    fn strikes(&self, fault: Term) -> bool {
        self.stage.draw(self.index, |sky| sky.strikes(fault))
    }

    async fn follow(&mut self, cues: &[Cue<P::Op>]) -> Result<(), Defect> {
        if cues.first().is_some_and(|first| first.at.is_none()) {
            time::sleep(self.stage.draw(self.index, |sky| sky.start_delay())).await;
        }
        for Cue { at, task } in cues {
            time::sleep_until(at.unwrap_or_default()).await;
            if !self.perform(task).await? && matches!(self.stage.order.climate, Climate::Brief) {
                break;
            }
        }
        Ok(())
    }

    async fn repeat(&mut self, beats: &[Beat], passes: u64) -> Result<(), Defect> {
        let order = &self.stage.order;
        let length = order.plan.sustained().unwrap_or_default();
        let mut workload = Workload::new(order.seed, &order.climate, self.index, order.cast.len());
        for _ in 0..passes {
            workload.begin_pass();
            for beat in beats {
                if order.stop.is_requested() {
                    self.stage.break_off(Ok(()));
                }
                let end = self.end_of_traffic(length)?;
                if time::now() >= end {
                    return Ok(());
                }
                match beat {
                    Beat::Wait(average) => {
                        time::sleep_until(end.min(time::now() + workload.pause(*average))).await
                    }
                    Beat::Draw(Located { value, line }) => {
                        let value = workload.fill(value, order.climate.spell(time::now()).0);
                        let call =
                            Plan::<P>::call(Located { value, line: *line }).map_err(Defect::new)?;
                        self.perform(&call.map_or(Task::Restart, |call| Task::Run(call.into())))
                            .await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// When scripts stop repeating. Around a timed move, `length` counts from its return.
    fn end_of_traffic(&self, length: Duration) -> Result<Duration, Defect> {
        let Run { stopwatch, census, .. } = &self.stage.books().run;
        let Some(stopwatch) = stopwatch else { return Ok(length) };
        if census.operations > MAX_TRAFFIC {
            return Err(Defect::new(format!(
                "the move outlasts {MAX_TRAFFIC} operations of the traffic around it"
            )));
        }
        Ok(match stopwatch.returned_at() {
            None => Duration::MAX,
            Some(at) if stopwatch.is_stale() => at + length,
            Some(_) => Duration::ZERO,
        })
    }

    async fn serve(&mut self, call: &Arc<Call<P::Op>>) -> Result<(), Defect> {
        let mut unprompted = 0;
        while unprompted < MAX_TURNS {
            self.run(call).await?;
            unprompted += usize::from(!self.stage.has_actors());
        }
        Err(Defect::endless(&call.op))
    }

    /// Returns whether the process has lived through it. If it goes on anyway, it is as a new one.
    async fn perform(&mut self, task: &Task<P::Op>) -> Result<bool, Defect> {
        self.stage.log_task(self.index, task);
        match task {
            Task::After(actor) => {
                self.stage.update(|activity| activity.processes[self.index].awaits = Some(*actor));
                while self.stage.books().activity.running[*actor] > 0 {
                    self.stage.process_ended.notified().await;
                }
            }
            Task::Restart => self.memory = Default::default(),
            Task::Wait(duration) => {
                self.log(Act::Wait(*duration), None);
                self.sleep(*duration).await;
            }
            Task::Run(call) if !self.run(call).await? => {
                self.stage.begin_life(self.index);
                return Ok(false);
            }
            Task::Run(_) => {}
        }
        Ok(true)
    }

    /// Returns whether the process has lived through it. If not, it has lost its memory.
    async fn run(&mut self, call: &Arc<Call<P::Op>>) -> Result<bool, Defect> {
        let (stage, op) = (self.stage, &call.op);
        let caller = &Caller { process: self.index, turn: self.turns, call: Arc::clone(call) };
        self.turns += 1;
        stage.started(caller);
        let mut operation = Operation::new(&stage.order.plan, op, std::mem::take(&mut self.memory));
        let (mut answer, mut took_a_step) = (None, false);
        for _ in 0..MAX_TURNS {
            let turn = operation.resume(answer.take())?;
            stage.meet(operation.take_met());
            let effect = match turn {
                Turn::Asks(effect) => effect,
                Turn::Returns(outcome) => {
                    if !took_a_step {
                        self.log(Act::Local(op), None);
                    }
                    let lives = !outcome.ends_process();
                    self.link.hang_up(caller, Some(outcome)).await;
                    if lives {
                        self.memory = operation.into_memory();
                    }
                    return Ok(lives);
                }
            };
            if matches!(effect, Effect::Send(_) | Effect::Timestamp(_) | Effect::Sleep(_)) {
                let is_exposed = std::mem::replace(&mut took_a_step, true)
                    || !stage.order.cast[self.index].is_daemon();
                if is_exposed && self.strikes(CRASH) {
                    self.link.hang_up(caller, None).await;
                    return Ok(false);
                }
            }
            answer = Some(self.answer(caller, effect).await);
        }
        Err(Defect::endless(op))
    }

    async fn answer(&self, caller: &Caller<P::Op>, effect: Effect<Request<P>>) -> Answer<Reply<P>> {
        let clock = || ((self.stage.epoch + time::now()).as_micros() as i64 + self.skew).max(0);
        Answer::Number(match effect {
            Effect::Send(requests) => {
                return Answer::Replies(self.link.send_all(caller, requests).await);
            }
            Effect::Timestamp(series) => self.timestamp(&series),
            Effect::Sleep(duration) => {
                self.sleep(duration).await;
                0
            }
            Effect::BackOff(duration) => {
                time::sleep(duration).await;
                0
            }
            Effect::Now => clock(),
            Effect::IsPast(deadline) => (clock() >= deadline.as_micros() as i64).into(),
            Effect::FreshId => {
                let actor = self.stage.order.cast[self.index].actor;
                self.stage.books().world.clock.fresh_id(actor + 1)
            }
            Effect::Pick(options) => self.stage.draw(self.index, |sky| sky.pick(options)) as i64,
        })
    }

    async fn sleep(&self, duration: Duration) {
        time::sleep(duration).await;
        self.log(Act::Wake, None);
    }

    fn timestamp(&self, series: &str) -> i64 {
        let (true_time, skewed) = self.stage.books().world.clock.timestamp(series);
        let is_skewed = !skewed.is_empty() && self.strikes(CLOCK_SKEW);
        self.log(Act::ReadClock, is_skewed.then_some(CLOCK_SKEW));
        if is_skewed {
            skewed[self.stage.draw(self.index, |sky| sky.pick(skewed.len()))]
        } else {
            true_time
        }
    }
}
