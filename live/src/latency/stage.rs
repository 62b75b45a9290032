//! A move and the protocol's daemons, running freely on a server.
//!
//! Nothing else is done while the clock runs. Afterwards the requests are handed to the model,
//! which says how many items each touched, and when the last copy caught up.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, pending, select, try_join_all};
use rand::Rng;
use reparent_model::runner::{Answer, Calm, Defect, Effect, Operation, Turn, World};
use reparent_model::{Handled, Outcome, Plan, Precision, Protocol, Scene, Store, Waiting};
use reparent_scenarios::Error;
use tokio::sync::{Notify, RwLock};
use tokio::time::sleep;

use super::{Sample, Trip, millis};
use crate::Subject;
use crate::server::Server;

/// How long the daemons may go on after the move.
const PATIENCE: Duration = Duration::from_secs(60);

/// A [`Server`] whose type is hidden.
pub(super) trait Line<S: Store> {
    fn call<'a>(
        &'a self,
        process: usize,
        request: &'a S::Request,
    ) -> LocalBoxFuture<'a, Result<Option<S::Reply>, Error>>;
    fn is_empty(&self, reply: &S::Reply) -> bool;
}

impl<V: Server> Line<V::Model> for V {
    fn call<'a>(
        &'a self,
        process: usize,
        request: &'a <V::Model as Store>::Request,
    ) -> LocalBoxFuture<'a, Result<Option<<V::Model as Store>::Reply>, Error>> {
        Server::call(self, process, request).boxed_local()
    }

    fn is_empty(&self, reply: &<V::Model as Store>::Reply) -> bool {
        V::is_empty(reply)
    }
}

/// A workload whose protocol is hidden.
pub(super) trait Timed<S: Store> {
    /// The store after setup.
    fn start(&self) -> &S;
    fn sample<'a>(&'a self, line: &'a dyn Line<S>) -> LocalBoxFuture<'a, Result<Sample, Error>>;
}

struct Workload<P: Protocol> {
    plan: Plan<P>,
    start: World<P>,
    /// The move, and then the operation of each daemon's process.
    ops: Vec<P::Op>,
    poll_interval: Duration,
}

fn defect(defect: Defect) -> Error {
    Error::new(defect.to_string())
}

impl Subject {
    /// For [`crate::time`].
    pub fn timed<P: Protocol>(plan: Plan<P>, poll_interval: Duration) -> Result<Subject, Error> {
        let processes =
            Vec::from_iter(plan.processes().into_iter().map(|(actor, _)| &plan.actors[actor]));
        let calls = processes.iter().flat_map(|actor| &actor.script).filter_map(|line| line.call());
        let ops = Vec::from_iter(calls.map(|call| plan.calls[call].op.clone()));
        if ops.len() != processes.len() || processes[1..].iter().any(|actor| !actor.is_daemon) {
            return Err(Error::new("on a server, a move is timed with no other traffic"));
        }
        let (start, _) = plan.set_up(Precision::Exact).map_err(defect)?;
        let timed: Box<dyn Timed<P::Store>> =
            Box::new(Workload { plan, start, ops, poll_interval });
        Ok(Subject::new::<P>(timed))
    }
}

impl<P: Protocol> Timed<P::Store> for Workload<P> {
    fn start(&self) -> &P::Store {
        &self.start.store
    }

    fn sample<'a>(
        &'a self,
        line: &'a dyn Line<P::Store>,
    ) -> LocalBoxFuture<'a, Result<Sample, Error>> {
        let stage = Stage {
            workload: self,
            line,
            world: RefCell::new(self.start.clone()),
            began: Instant::now(),
            log: RefCell::default(),
            idle_at: self.ops.iter().map(|_| Cell::new(None)).collect(),
            changed: Notify::new(),
            calls: RwLock::new(()),
        };
        async move { stage.run().await }.boxed_local()
    }
}

/// A request that has been answered.
struct Logged<S: Store> {
    process: usize,
    request: S::Request,
    /// From when its process could have sent it, so that the client's own work counts.
    took: Duration,
    at: Instant,
}

type Request<P> = <<P as Protocol>::Store as Store>::Request;
type Reply<P> = <<P as Protocol>::Store as Store>::Reply;
type Session<P> = RefCell<<<P as Protocol>::Store as Store>::Session>;

struct Stage<'a, P: Protocol> {
    workload: &'a Workload<P>,
    line: &'a dyn Line<P::Store>,
    /// For ids and timestamps, and for requests in which the server has no part.
    world: RefCell<World<P>>,
    began: Instant,
    log: RefCell<Vec<Logged<P::Store>>>,
    /// For each process, how long the log was when it last began a look that found no work.
    idle_at: Vec<Cell<Option<usize>>>,
    changed: Notify,
    /// Shared by the requests in flight.
    calls: RwLock<()>,
}

impl<P: Protocol> Stage<'_, P> {
    async fn run(&self) -> Result<Sample, Error> {
        let serve = async |process| {
            // A poll may fall at any point of the move.
            sleep(self.workload.poll_interval.mul_f64(rand::random())).await;
            loop {
                self.perform(process).await?;
            }
        };
        let daemons = async {
            let _: Vec<()> = try_join_all((1..self.workload.ops.len()).map(serve)).await?;
            pending::<Result<_, Error>>().await
        };
        let mover = async {
            sleep(self.workload.poll_interval).await;
            let began = Instant::now();
            let (outcome, took) = (self.perform(0).await?, began.elapsed());
            if !outcome.succeeded() {
                return Err(Error::new(format!("`{}` failed: {outcome}", self.workload.ops[0])));
            }
            while self.idle_at[1..].iter().any(|at| at.get() != Some(self.log.borrow().len())) {
                if began.elapsed() > took + PATIENCE + self.workload.poll_interval * 2 {
                    return Err(Error::new("the daemons do not come to rest"));
                }
                sleep(Duration::from_millis(5)).await;
            }
            // A poll that is left in flight could deadlock with the loading of the next sample.
            drop(self.calls.write().await);
            Ok(took)
        };
        let (Either::Left((took, _)) | Either::Right((took, _))) =
            select(std::pin::pin!(mover), std::pin::pin!(daemons)).await;
        self.review(took?)
    }

    async fn perform(&self, process: usize) -> Result<P::Outcome, Error> {
        let session = RefCell::new(P::Store::connect(process));
        let mut operation =
            Operation::new(&self.workload.plan, &self.workload.ops[process], Default::default());
        let mut answer = None;
        loop {
            let ready = Instant::now();
            let effect = match operation.resume(answer.take()).map_err(defect)? {
                Turn::Asks(effect) => effect,
                Turn::Returns(outcome) => return Ok(outcome),
            };
            let now = self.workload.start.clock.now + self.began.elapsed();
            answer = Some(match effect {
                Effect::Send(requests) => {
                    let send = |request| self.send(process, &session, request, ready);
                    Answer::Replies(try_join_all(requests.into_iter().map(send)).await?)
                }
                Effect::Sleep(time) | Effect::BackOff(time) => {
                    sleep(time).map(|()| Answer::Number(0)).await
                }
                Effect::Timestamp(series) => {
                    Answer::Number(self.world.borrow_mut().clock.timestamp(&series).0)
                }
                Effect::Now => Answer::Number(now.as_micros() as i64),
                Effect::IsPast(deadline) => Answer::Number((now >= deadline).into()),
                Effect::FreshId => {
                    Answer::Number(self.world.borrow_mut().clock.fresh_id(process + 1))
                }
                Effect::Pick(options) => {
                    Answer::Number(rand::thread_rng().gen_range(0..options) as i64)
                }
            });
        }
    }

    async fn send(
        &self,
        process: usize,
        session: &Session<P>,
        request: Request<P>,
        mut ready: Instant,
    ) -> Result<Reply<P>, Error> {
        let is_poll = P::Store::waiting(&request) == Waiting::Polling;
        loop {
            let (logged, changed) = (self.log.borrow().len(), self.changed.notified());
            let call = async {
                let _in_flight = self.calls.read().await;
                self.line.call(process, &request).await
            };
            let reply = match call.await? {
                Some(reply) => Some(reply).filter(|reply| !(is_poll && self.line.is_empty(reply))),
                None => match self.world.borrow_mut().store.handle(
                    &mut session.borrow_mut(),
                    &request,
                    &mut Calm,
                ) {
                    Handled::Answered(exchange) => Some(exchange.reply),
                    _ => None,
                },
            };
            if let Some(reply) = reply {
                let at = Instant::now();
                self.log.borrow_mut().push(Logged { process, request, took: at - ready, at });
                self.changed.notify_waiters();
                return Ok(reply);
            }
            self.idle_at[process].set(Some(logged));
            if is_poll {
                sleep(self.workload.poll_interval).await
            } else {
                changed.await
            }
            ready = Instant::now();
        }
    }

    fn review(&self, took: Duration) -> Result<Sample, Error> {
        let Workload { plan, start, ops, .. } = self.workload;
        let (mut store, mut left) = (start.store.clone(), VecDeque::from(self.log.take()));
        let mut sessions = Vec::from_iter((0..ops.len()).map(P::Store::connect));
        let mut gauge = P::benchmark().and_then(|benchmark| benchmark.gauge).map(|make| make());
        let (mut trips, mut stale) = (Vec::new(), None);
        // A reply may be noted before that of the request which let it go on.
        let mut held_up = Vec::new();
        loop {
            let Some(next) = left.iter().position(|own| !held_up.contains(&own.process)) else {
                // A server's poll that straddles a commit can find work that no one state holds.
                let is_poll =
                    |own: &Logged<P::Store>| P::Store::waiting(&own.request) == Waiting::Polling;
                let head = |process| left.iter().position(|own| own.process == process);
                let mut heads = held_up.drain(..).filter_map(head);
                let Some(poll) = heads.find(|index| is_poll(&left[*index])) else { break };
                left.remove(poll);
                continue;
            };
            let Logged { process, ref request, took, at } = left[next];
            let Handled::Answered(exchange) =
                store.handle(&mut sessions[process], request, &mut Calm)
            else {
                held_up.push(process);
                continue;
            };
            let (kind, items) = (P::Store::kind(request), store.bill(&exchange).items);
            trips.push(Trip { kind, label: P::Store::name(request), items, took });
            if let Some(gauge) = &mut gauge {
                let was_stale = gauge.is_stale();
                gauge.applied(&Scene::new(&plan.protocol, &store, &ops[process]), &exchange);
                if was_stale || gauge.is_stale() {
                    stale.get_or_insert((at, at)).1 = at;
                }
            }
            left.remove(next);
            held_up.clear();
        }
        if !left.is_empty() || gauge.as_ref().is_some_and(|gauge| gauge.is_stale()) {
            return Err(Error::new(
                "after these requests, the model has a copy of the parent that is not up to date",
            ));
        }
        let stale = gauge.map(|_| stale.map_or(Duration::ZERO, |(from, until)| until - from));
        Ok(Sample { times: [took].into_iter().chain(stale).map(millis).collect(), trips })
    }
}
