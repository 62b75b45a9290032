//! A process's connection to the store, which behaves as an SDK would.

use std::cell::Cell;
use std::net::SocketAddr;

use futures_util::future::join_all;
use madsim::net::Endpoint;
use reparent_model::fault::{LATE_WRITE, LOST_REQUEST};
use reparent_model::story::Act;
use reparent_model::{Protocol, Store};
use tokio::sync::oneshot;

use super::server::{Delivery, Envelope, Message, Notice, post, post_after};
use super::stage::{Caller, Stage};
use super::{PORT, address, time};
use crate::run::Climate;
use crate::run::weather::{TIMEOUT, Trip};

type Request<P> = <<P as Protocol>::Store as Store>::Request;
type Reply<P> = <<P as Protocol>::Store as Store>::Reply;

pub(super) struct Link<'a, P: Protocol> {
    stage: &'a Stage<P>,
    process: usize,
    endpoint: Endpoint,
    serial: Cell<u64>,
}

impl<'a, P: Protocol> Link<'a, P> {
    pub(super) async fn open(stage: &'a Stage<P>, process: usize) -> Self {
        let socket = SocketAddr::new(address(process + 1), PORT);
        let endpoint = Endpoint::bind(socket).await.expect("the port is free");
        Link { stage, process, endpoint, serial: Cell::new(0) }
    }

    /// Ends an operation, with its outcome or by a crash. If it leaves something open at the
    /// store, it ends when the store notices.
    pub(super) async fn hang_up(&self, caller: &Caller<P::Op>, outcome: Option<P::Outcome>) {
        if self.stage.books().accounts[self.process].session == self.stage.new_session(self.process)
        {
            return self.stage.ended(caller, outcome.as_ref());
        }
        let (noted, noticed) = oneshot::channel();
        post(&self.endpoint, Message::<P>::HangUp { caller: caller.clone(), outcome, noted }).await;
        noticed.await.expect("the store outlives its clients");
    }

    /// Under a profile, reads that would go in one batch have one round trip.
    pub(super) async fn send_all(
        &self,
        caller: &Caller<P::Op>,
        requests: Vec<Request<P>>,
    ) -> Vec<Reply<P>> {
        let batches = matches!(self.stage.order.climate, Climate::Profiled(_))
            && !requests.iter().any(P::Store::is_write);
        let together = if batches { P::Store::BATCH } else { 1 };
        self.stage.books().activity.processes[self.process].pending = requests.len();
        let (mut trip, count) = (Trip::default(), requests.len());
        let send = |(index, request)| {
            if index % together == 0 {
                trip = self.trip(&request);
                // Each read is charged for its own item, and waits for the others of its batch.
                trip.back += trip.per_item * (together.min(count - index) - 1) as u32;
            }
            self.send(caller, request, trip)
        };
        join_all(requests.into_iter().enumerate().map(send)).await
    }

    fn trip(&self, request: &Request<P>) -> Trip {
        self.stage.draw(self.process, |sky| sky.trip(P::Store::kind(request)))
    }

    async fn send(&self, caller: &Caller<P::Op>, request: Request<P>, trip: Trip) -> Reply<P> {
        let (kind, began) = (P::Store::kind(&request), time::now());
        let reply = self.attempt(caller, request, trip).await;
        if let Some(stopwatch) = &mut self.stage.books().run.stopwatch {
            stopwatch.answered(self.process, kind, time::now() - began);
        }
        self.stage.update(|activity| activity.processes[self.process].pending -= 1);
        reply
    }

    /// Sends a request, and again after each timeout, up to the store's limit.
    async fn attempt(
        &self,
        caller: &Caller<P::Op>,
        mut request: Request<P>,
        mut trip: Trip,
    ) -> Reply<P> {
        let serial = self.next_serial();
        for attempt in 0..P::Store::ATTEMPTS {
            time::sleep(trip.out).await;
            if trip.is_lost {
                self.stage.log(self.process, &Act::Request(&request), Some(LOST_REQUEST));
                time::sleep(TIMEOUT * u32::from(P::Store::ATTEMPTS - attempt)).await;
                break;
            }
            let (back, notice) = oneshot::channel();
            let envelope = |request, delivery| {
                Message::<P>::Request(Envelope {
                    caller: caller.clone(),
                    serial,
                    request,
                    delivery,
                    is_resent: attempt > 0,
                    back,
                })
            };
            if P::Store::is_write(&request)
                && self.stage.draw(self.process, |sky| sky.strikes(LATE_WRITE))
            {
                self.stage.log(self.process, &Act::Request(&request), Some(LATE_WRITE));
                self.stage.books().accounts[self.process].has_late_writes = true;
                self.stage.update(|activity| activity.strays += 1);
                let delay = self.stage.draw(self.process, |sky| sky.hold_up());
                post_after(delay, &self.endpoint, envelope(request.clone(), Delivery::Late));
            } else {
                post(&self.endpoint, envelope(request, Delivery::Prompt)).await;
                match notice.await.expect("the store outlives its clients") {
                    Notice::Reply { reply, items } => {
                        time::sleep(trip.back + trip.per_item * items as u32).await;
                        return reply;
                    }
                    Notice::Lost(returned) => request = returned,
                }
            }
            time::sleep(TIMEOUT).await;
            if attempt + 1 < P::Store::ATTEMPTS {
                trip = self.trip(&request);
            }
        }
        P::Store::timed_out()
    }

    fn next_serial(&self) -> u64 {
        self.serial.set(self.serial.get() + 1);
        self.serial.get()
    }
}
