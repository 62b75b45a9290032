//! A process's connection to the store, which behaves as an SDK would.

use std::cell::Cell;
use std::net::SocketAddr;

use futures_util::future::join_all;
use madsim::net::Endpoint;
use reparent_model::fault::{LATE_WRITE, LOST_REQUEST};
use reparent_model::runner::{AnyOutcome, AnyReply, AnyRequest, StepName};
use tokio::sync::oneshot;

use super::server::{Delivery, Envelope, Message, Notice, PORT, address, post, post_after};
use super::simulation::{Caller, Simulation};
use super::time;
use crate::run::FaultProfile;
use crate::run::fault_injector::{RoundTrip, TIMEOUT};

pub(super) struct Link<'a> {
    simulation: &'a Simulation,
    process: usize,
    endpoint: Endpoint,
    serial: Cell<u64>,
}

impl<'a> Link<'a> {
    pub(super) async fn open(simulation: &'a Simulation, process: usize) -> Self {
        let socket = SocketAddr::new(address(process + 1), PORT);
        let endpoint = Endpoint::bind(socket).await.expect("the port is free");
        Link { simulation, process, endpoint, serial: Cell::new(0) }
    }

    /// Ends an operation, with its outcome or by a crash. If it leaves something open at the
    /// store, it ends when the store notices.
    pub(super) async fn hang_up(&self, caller: &Caller, outcome: Option<AnyOutcome>) {
        if self.simulation.state().processes[self.process].session
            == self.simulation.new_session(self.process)
        {
            return self.simulation.ended(caller, outcome.as_ref());
        }
        let (noted, noticed) = oneshot::channel();
        post(&self.endpoint, Message::HangUp { caller: caller.clone(), outcome, noted }).await;
        noticed.await.expect("the store outlives its clients");
    }

    /// Under a profile, reads that would go in one batch have one round trip.
    pub(super) async fn send_all(
        &self,
        caller: &Caller,
        mut requests: Vec<AnyRequest>,
    ) -> Vec<AnyReply> {
        let batches = matches!(self.simulation.config.profile, FaultProfile::Profiled(_))
            && !requests.iter().any(|request| self.simulation.store().is_write(request));
        let together = if batches { self.simulation.store().constants().batch } else { 1 };
        self.simulation.state().quiescence.processes[self.process].pending = requests.len();
        if let [request] = &requests[..] {
            let trip = self.trip(request);
            return vec![self.send(caller, requests.remove(0), trip).await];
        }
        let (mut trip, count) = (RoundTrip::default(), requests.len());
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

    fn trip(&self, request: &AnyRequest) -> RoundTrip {
        self.simulation.draw(self.process, |rng| rng.trip(self.simulation.store().kind(request)))
    }

    async fn send(&self, caller: &Caller, request: AnyRequest, trip: RoundTrip) -> AnyReply {
        let (kind, began) = (self.simulation.store().kind(&request), time::now());
        let reply = self.attempt(caller, request, trip).await;
        if let Some(stopwatch) = &mut self.simulation.state().run.stopwatch {
            stopwatch.answered(self.process, kind, time::now() - began);
        }
        self.simulation.update(|quiescence| quiescence.processes[self.process].pending -= 1);
        reply
    }

    /// Sends a request, and again after each timeout, up to the store's limit.
    async fn attempt(
        &self,
        caller: &Caller,
        mut request: AnyRequest,
        mut trip: RoundTrip,
    ) -> AnyReply {
        let serial = self.next_serial();
        for attempt in 0..self.simulation.store().constants().attempts {
            time::sleep(trip.out).await;
            if trip.is_lost {
                self.simulation.log(self.process, StepName::Request(&request), Some(LOST_REQUEST));
                time::sleep(
                    TIMEOUT * u32::from(self.simulation.store().constants().attempts - attempt),
                )
                .await;
                break;
            }
            let (back, notice) = oneshot::channel();
            let envelope = |request, delivery| {
                Message::Request(Envelope {
                    caller: caller.clone(),
                    serial,
                    request,
                    delivery,
                    is_resent: attempt > 0,
                    back,
                })
            };
            if self.simulation.store().is_write(&request)
                && self.simulation.draw(self.process, |rng| rng.strikes(LATE_WRITE))
            {
                self.simulation.log(self.process, StepName::Request(&request), Some(LATE_WRITE));
                self.simulation.state().processes[self.process].has_late_writes = true;
                self.simulation.update(|quiescence| quiescence.strays += 1);
                let delay = self.simulation.draw(self.process, |rng| rng.hold_up());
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
            if attempt + 1 < self.simulation.store().constants().attempts {
                trip = self.trip(&request);
            }
        }
        self.simulation.store().timed_out()
    }

    fn next_serial(&self) -> u64 {
        self.serial.set(self.serial.get() + 1);
        self.serial.get()
    }
}
