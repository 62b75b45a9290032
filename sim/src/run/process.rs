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

use super::server::{Delivery, Envelope, Message, Notice, TO_STORE};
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

/// What an operation leaves of its process.
enum Left<Memory> {
    Memory(Memory),
    Ended,
    Crashed,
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
        let actor = &self.stage.plan.actors[self.actor()];
        let lines = actor.script.iter().cycle().take(if actor.is_daemon {
            usize::MAX
        } else {
            actor.script.len()
        });
        for (count, line) in lines.enumerate() {
            match *line {
                Line::After(actor) => {
                    self.stage.activity.send_modify(|activity| activity.awaiting[actor] += 1);
                    self.stage.until(|activity| activity.running[actor] == 0).await;
                }
                Line::Restart => memory = Default::default(),
                Line::Wait(duration) => {
                    self.log(Act::Wait(duration), None);
                    self.sleep(duration).await;
                }
                Line::Run(call) if count == MAX_TURNS => {
                    return Err(Defect::endless(&self.stage.plan.calls[call].op));
                }
                Line::Run(call) => {
                    match self.run(Caller { process: self.index, call }, memory).await? {
                        Left::Memory(left) => memory = left,
                        Left::Crashed if actor.is_daemon => memory = Default::default(),
                        Left::Crashed | Left::Ended => break,
                    }
                }
            }
        }
        Ok(())
    }

    async fn run(&self, caller: Caller, memory: P::Memory) -> Result<Left<P::Memory>, Defect> {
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
                    self.hang_up(caller, Some(outcome.clone())).await;
                    return Ok(if outcome.ends_process() {
                        Left::Ended
                    } else {
                        Left::Memory(operation.into_memory())
                    });
                }
            };
            if matches!(effect, Effect::Send(_) | Effect::Timestamp(_) | Effect::Sleep(_)) {
                let is_exposed =
                    std::mem::replace(&mut took_a_step, true) || !self.stage.is_daemon(self.index);
                if is_exposed && self.strikes(CRASH) {
                    self.hang_up(caller, None).await;
                    return Ok(Left::Crashed);
                }
            }
            answer = Some(self.answer(caller, effect).await);
        }
        Err(Defect::endless(op))
    }

    /// Ends an operation, with its outcome or by a crash. If it leaves something open at the
    /// store, it ends when the store notices.
    async fn hang_up(&self, caller: Caller, outcome: Option<P::Outcome>) {
        if self.stage.books().accounts[self.index].session == self.stage.new_session(self.index) {
            return self.stage.ended(caller, outcome.as_ref());
        }
        let serial = self.next_serial();
        self.post(Message::HangUp { caller, serial, outcome }).await;
        self.notice(serial).await;
    }

    fn next_serial(&self) -> u64 {
        self.serial.set(self.serial.get() + 1);
        self.serial.get()
    }

    async fn post(&self, message: Message<P>) {
        self.endpoint
            .send_to_raw(STORE, TO_STORE, Box::new(message))
            .await
            .expect("the store has an address");
    }

    async fn notice(&self, serial: u64) -> Notice<P::Store> {
        let (notice, _) = self.endpoint.recv_from_raw(serial).await.expect("the endpoint is open");
        *notice.downcast().expect("the store sends only notices")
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
        let serial = self.next_serial();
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
            self.post(Message::Request(Envelope {
                caller,
                serial,
                request: request.clone(),
                delivery,
            }))
            .await;
            let mut notice = time::timeout(TIMEOUT, self.notice(serial)).await;
            while let Some(Notice::Noted) = notice {
                notice = Some(self.notice(serial).await);
            }
            if let Some(Notice::Reply(reply)) = notice {
                self.travel().await;
                return reply;
            }
        }
        P::Store::timed_out()
    }

    async fn travel(&self) {
        let latency = self.stage.books().weather.latency();
        time::sleep(latency).await;
    }
}
