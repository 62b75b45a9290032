//! A process's node: it runs a script, and answers what its operations ask.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use madsim::net::Endpoint;
use reparent_model::fault::{CLOCK_SKEW, CRASH, LATE_WRITE, LOST_REQUEST};
use reparent_model::runner::{Answer, Defect, Effect, Line, Operation, Turn};
use reparent_model::story::Act;
use reparent_model::{Outcome, Protocol, Store, Term};

use super::server::{Delivery, Envelope, TO_STORE};
use super::stage::{Caller, Stage};
use super::weather::TIMEOUT;
use super::{PORT, STORE, address, time};

/// More turns than any operation that ends would take.
const MAX_TURNS: usize = 1_000_000;

type Request<P> = <<P as Protocol>::Store as Store>::Request;
type Reply<P> = <<P as Protocol>::Store as Store>::Reply;

struct Process<P: Protocol> {
    stage: Arc<Stage<P>>,
    index: usize,
    endpoint: Endpoint,
    serial: Cell<u64>,
}

pub(super) async fn live<P: Protocol>(stage: Arc<Stage<P>>, index: usize) {
    let endpoint =
        Endpoint::bind(SocketAddr::new(address(index + 1), PORT)).await.expect("the port is free");
    let process = Process { stage, index, endpoint, serial: Cell::new(TO_STORE) };
    let defect = process.follow_script().await.err();
    process.stage.activity.send_modify(|activity| {
        activity.running[process.actor()] -= 1;
        activity.defect = activity.defect.take().or(defect);
    });
}

impl<P: Protocol> Process<P> {
    fn actor(&self) -> usize {
        self.stage.processes[self.index].0
    }

    fn log(&self, act: Act<'_, P>, fault: Option<Term>) {
        self.stage.log(self.index, &act, fault);
    }

    fn strikes(&self, fault: Term) -> bool {
        self.stage.books().weather.strikes(fault)
    }

    async fn follow_script(&self) -> Result<(), Defect> {
        let delay = self.stage.books().weather.start_delay();
        time::sleep(delay).await;
        let mut memory = P::Memory::default();
        for line in &self.stage.plan.actors[self.actor()].script {
            match *line {
                Line::After(actor) => {
                    self.stage.until(|activity| activity.running[actor] == 0).await
                }
                Line::Restart => memory = Default::default(),
                Line::Wait(duration) => {
                    self.log(Act::Wait(duration), None);
                    self.sleep(duration).await;
                }
                Line::Run(call) => {
                    match self.run(Caller { process: self.index, call }, memory).await? {
                        Some(left) => memory = left,
                        None => break,
                    }
                }
            }
        }
        Ok(())
    }

    /// Runs an operation. Returns the memory that it leaves, unless the process ends with it.
    async fn run(&self, caller: Caller, memory: P::Memory) -> Result<Option<P::Memory>, Defect> {
        let op = &self.stage.plan.calls[caller.call].op;
        self.stage.started(caller);
        let mut operation = Operation::new(&self.stage.plan, op, memory);
        let (mut answer, mut took_a_step) = (None, false);
        for _ in 0..MAX_TURNS {
            let turn = operation.resume(answer.take())?;
            self.stage.meet(operation.take_met());
            let effect = match turn {
                Turn::Asks(effect) => effect,
                Turn::Returns(outcome) => {
                    if !took_a_step {
                        self.log(Act::Local(op), None);
                    }
                    self.stage.ended(caller, Some(&outcome));
                    return Ok((!outcome.ends_process()).then(|| operation.into_memory()));
                }
            };
            if matches!(effect, Effect::Send(_) | Effect::Timestamp(_) | Effect::Sleep(_)) {
                took_a_step = true;
                if self.strikes(CRASH) {
                    self.log(Act::Crash, Some(CRASH));
                    self.stage.ended(caller, None);
                    return Ok(None);
                }
            }
            answer = Some(self.answer(caller, effect).await);
        }
        Err(Defect::endless(op))
    }

    async fn answer(&self, caller: Caller, effect: Effect<Request<P>>) -> Answer<Reply<P>> {
        Answer::Number(match effect {
            Effect::Send(requests) => {
                return Answer::Replies(
                    join_all(requests.into_iter().map(|request| self.send(caller, request))).await,
                );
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
            Effect::Now => self.stage.now().as_micros() as i64,
            Effect::IsPast(deadline) => (self.stage.now() >= deadline).into(),
            Effect::FreshId => self.stage.books().world.clock.fresh_id(self.actor() + 1),
            Effect::Pick(options) => self.stage.books().weather.pick(options) as i64,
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
        if is_skewed { skewed[self.stage.books().weather.pick(skewed.len())] } else { true_time }
    }

    /// Sends a request as an SDK would: again after each timeout, up to the store's limit.
    async fn send(&self, caller: Caller, request: Request<P>) -> Reply<P> {
        let serial = self.serial.get() + 1;
        self.serial.set(serial);
        for attempt in 0..P::Store::ATTEMPTS {
            self.travel().await;
            if self.strikes(LOST_REQUEST) {
                self.log(Act::Request(&request), Some(LOST_REQUEST));
                time::sleep(TIMEOUT * u32::from(P::Store::ATTEMPTS - attempt)).await;
                break;
            }
            let mut delivery = Delivery::Prompt;
            if P::Store::is_write(&request) && self.strikes(LATE_WRITE) {
                self.log(Act::Request(&request), Some(LATE_WRITE));
                self.stage.expect_late_write(self.index);
                delivery = Delivery::HeldUp(self.stage.books().weather.hold_up());
            }
            let envelope =
                Envelope::<P::Store> { caller, serial, request: request.clone(), delivery };
            self.endpoint
                .send_to_raw(STORE, TO_STORE, Box::new(envelope))
                .await
                .expect("the store has an address");
            if let Some(Ok((reply, _))) =
                time::timeout(TIMEOUT, self.endpoint.recv_from_raw(serial)).await
            {
                self.travel().await;
                return *reply.downcast().expect("the store sends only replies");
            }
        }
        P::Store::timed_out()
    }

    async fn travel(&self) {
        let latency = self.stage.books().weather.latency();
        time::sleep(latency).await;
    }
}
