//! A move and the protocol's daemons, running freely on a server.
//!
//! Nothing else is done while the clock runs. Afterwards the requests are handed to the model,
//! which says how many items each touched, and when the last copy caught up.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::future::{Either, pending, select, try_join_all};
use rand::Rng;
use reparent_checker::ModelError;
use reparent_model::runner::{
    AnyOp, AnyOutcome, AnyReply, AnyRequest, AnySession, Environment, Erased, Operation, World,
};
use reparent_model::{Handled, NoFaults, Plan, Waiting};
use reparent_scenarios::Error;
use tokio::sync::{Notify, RwLock};
use tokio::time::sleep;

use crate::server::Server;

/// How long the daemons may go on after the move.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Workload<'a> {
    plan: &'a Plan,
    pub(super) start: World,
    /// The move, and then the operation of each daemon's process.
    ops: Vec<&'a AnyOp>,
    poll_interval: Duration,
}

impl<'a> Workload<'a> {
    pub(super) fn new(plan: &'a Plan, poll_interval: Duration) -> Result<Self, Error> {
        let processes = plan.spec.processes().into_iter();
        let actors = Vec::from_iter(processes.map(|(actor, _)| &plan.spec.actors[actor]));
        let ops = Vec::from_iter(
            actors.iter().flat_map(|actor| actor.calls()).map(|call| &plan.ops[call]),
        );
        if ops.len() != actors.len() || actors[1..].iter().any(|actor| !actor.is_daemon) {
            return Err(Error::new("on a server, a move is timed with no other traffic"));
        }
        Ok(Workload { plan, start: plan.start()?.0, ops, poll_interval })
    }

    pub(super) async fn sample(&self, server: &impl Server) -> Result<Sample, Error> {
        let timed = TimedMove {
            workload: self,
            server,
            world: RefCell::new(self.start.clone()),
            began: Instant::now(),
            log: RefCell::default(),
            idle_at: self.ops.iter().map(|_| Cell::new(None)).collect(),
            changed: Notify::new(),
            calls: RwLock::new(()),
        };
        timed.run().await
    }
}

/// A request that has been answered.
struct Logged {
    process: usize,
    request: AnyRequest,
    /// From when its process could have sent it, so that the client's own work counts.
    took: Duration,
    at: Instant,
}

struct TimedMove<'a, V> {
    workload: &'a Workload<'a>,
    server: &'a V,
    /// For ids and timestamps, and for requests in which the server has no part.
    world: RefCell<World>,
    began: Instant,
    log: RefCell<Vec<Logged>>,
    /// For each process, how long the log was when it last began a look that found no work.
    idle_at: Vec<Cell<Option<usize>>>,
    changed: Notify,
    /// Shared by the requests in flight.
    calls: RwLock<()>,
}

impl<V: Server> TimedMove<'_, V> {
    async fn run(&self) -> Result<Sample, Error> {
        let serve = async |process| -> Result<(), Error> {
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
            if !outcome.succeeded {
                return Err(Error::new(format!(
                    "`{}` failed: {}",
                    self.workload.ops[0], outcome.shown
                )));
            }
            while self.idle_at[1..].iter().any(|at| at.get() != Some(self.log.borrow().len())) {
                if began.elapsed() > took + TIMEOUT + self.workload.poll_interval * 2 {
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

    async fn perform(&self, process: usize) -> Result<AnyOutcome, Error> {
        let Workload { plan, ops, .. } = self.workload;
        let mut operation = Operation::new(plan, ops[process], plan.protocol.new_memory());
        let session = RefCell::new(plan.store.connect(process));
        let mut environment = Real { timed: self, process, session, ready: Instant::now() };
        Ok(operation
            .drive(&mut environment)
            .await?
            .expect("a real request waits until it is answered"))
    }

    async fn send(
        &self,
        process: usize,
        session: &RefCell<AnySession>,
        request: AnyRequest,
        mut ready: Instant,
    ) -> Result<AnyReply, Error> {
        let model = self.workload.plan.store;
        let is_poll = model.waiting(&request) == Waiting::Polling;
        loop {
            let (logged, changed) = (self.log.borrow().len(), self.changed.notified());
            let call = async {
                let _in_flight = self.calls.read().await;
                self.server.call(process, request.get()).await
            };
            let reply = match call.await? {
                Some(reply) => {
                    Some(reply).filter(|reply| !(is_poll && V::is_empty(reply))).map(Erased::new)
                }
                None => match model.handle(
                    &mut self.world.borrow_mut().store,
                    &mut session.borrow_mut(),
                    &request,
                    &mut NoFaults,
                ) {
                    Handled::Answered(exchange) => Some(model.reply(exchange)),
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
        let mut sessions =
            Vec::from_iter((0..ops.len()).map(|process| plan.store.connect(process)));
        let mut gauge = plan.protocol.new_gauge();
        let (mut trips, mut stale) = (Vec::new(), None);
        // A reply may be noted before that of the request which let it go on.
        let mut held_up = Vec::new();
        loop {
            let Some(next) = left.iter().position(|logged| !held_up.contains(&logged.process))
            else {
                // A server's poll that straddles a commit can find work that no one state holds.
                let is_poll =
                    |logged: &Logged| plan.store.waiting(&logged.request) == Waiting::Polling;
                let head = |process| left.iter().position(|logged| logged.process == process);
                let mut heads = held_up.drain(..).filter_map(head);
                let Some(poll) = heads.find(|index| is_poll(&left[*index])) else { break };
                left.remove(poll);
                continue;
            };
            let Logged { process, ref request, took, at } = left[next];
            let Handled::Answered(exchange) =
                plan.store.handle(&mut store, &mut sessions[process], request, &mut NoFaults)
            else {
                held_up.push(process);
                continue;
            };
            let (kind, items) =
                (plan.store.kind(request), plan.store.bill(&store, &exchange).items);
            trips.push(Trip { kind, label: plan.store.name(request), items, took });
            if let Some(gauge) = &mut gauge {
                let was_stale = gauge.is_stale();
                gauge.applied((&store, ops[process]), &exchange);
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

/// The real server and the real clock, as one operation sees them.
struct Real<'a, V> {
    timed: &'a TimedMove<'a, V>,
    process: usize,
    session: RefCell<AnySession>,
    /// When it last had an answer.
    ready: Instant,
}

impl<V: Server> Environment for Real<'_, V> {
    async fn send(
        &mut self,
        requests: Vec<AnyRequest>,
    ) -> Result<Option<Vec<AnyReply>>, ModelError> {
        let send = |request| self.timed.send(self.process, &self.session, request, self.ready);
        let replies = try_join_all(requests.into_iter().map(send)).await?;
        self.ready = Instant::now();
        Ok(Some(replies))
    }

    async fn sleep(&mut self, duration: Duration) {
        sleep(duration).await;
        self.ready = Instant::now();
    }

    async fn back_off(&mut self, duration: Duration) {
        self.sleep(duration).await;
    }

    fn timestamp(&mut self, series: &str) -> i64 {
        self.timed.world.borrow_mut().clock.timestamp(series).0
    }

    fn now(&mut self) -> Duration {
        self.timed.workload.start.clock.now + self.timed.began.elapsed()
    }

    fn fresh_id(&mut self) -> i64 {
        self.timed.world.borrow_mut().clock.fresh_id(self.process + 1)
    }

    fn pick(&mut self, options: usize) -> usize {
        rand::thread_rng().gen_range(0..options)
    }
}

/// One timed move.
pub struct Sample {
    /// Its duration in milliseconds, and how long copies lagged if the protocol gauges that.
    pub(super) times: Vec<f64>,
    pub(super) trips: Vec<Trip>,
}

/// One request of any process.
pub(super) struct Trip {
    pub(super) kind: &'static str,
    /// The same for requests that do the same kind of work.
    pub(super) label: String,
    pub(super) items: usize,
    pub(super) took: Duration,
}

pub(super) fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
