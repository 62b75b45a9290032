//! The store's node.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use madsim::net::Endpoint;
use reparent_model::fault::LOST_REPLY;
use reparent_model::runner::{AnyExchange, AnyOutcome, AnyReply, AnyRequest, StepName, StoreModel};
use reparent_model::{Handled, Pause, Term, Waiting};
use tokio::sync::oneshot;

use super::simulation::{Caller, Simulation, SimulationState};
use super::time;

/// The tag of messages to the store.
const TO_STORE: u64 = 0;
/// How many faults may strike daemons that were idle, once every actor has ended. Without a limit
/// they could keep each other going for ever.
const LAST_STRIKES: u32 = 4;

pub(super) enum Message {
    Request(Envelope),
    /// An operation ends, with no outcome if by a crash.
    HangUp {
        caller: Caller,
        outcome: Option<AnyOutcome>,
        noted: oneshot::Sender<()>,
    },
    /// All seems quiet.
    LastCall,
}

pub(super) enum Notice {
    Reply {
        reply: AnyReply,
        items: usize,
    },
    /// The reply to this request is lost, and its client is to wait in vain.
    Lost(AnyRequest),
}

/// One copy of a request.
pub(super) struct Envelope {
    pub(super) caller: Caller,
    /// The same for all copies, and for no other request of the process.
    pub(super) serial: u64,
    pub(super) request: AnyRequest,
    pub(super) delivery: Delivery,
    pub(super) is_resent: bool,
    /// The way back, whose delay its client adds.
    pub(super) back: oneshot::Sender<Notice>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    Prompt,
    /// It has been held up, and no one waits for its reply.
    Late,
    /// The store has left it waiting before.
    Again,
    /// The store has carried it out, all but its reply.
    Unfinished,
}

pub(super) async fn post(from: &Endpoint, message: Message) {
    from.send_to_raw(STORE, TO_STORE, Box::new(message)).await.expect("the store has an address");
}

pub(super) fn post_after(delay: Duration, from: &Endpoint, message: Message) {
    let from = from.clone();
    madsim::task::spawn(async move {
        time::sleep(delay).await;
        post(&from, message).await;
    });
}

struct Server {
    simulation: Arc<Simulation>,
    store: &'static dyn StoreModel,
    endpoint: Endpoint,
    /// The exchanges whose replies later copies of a request get, as under an idempotency token.
    finals: BTreeMap<(usize, u64), AnyExchange>,
    parked: Vec<Envelope>,
    last_strikes: u32,
}

pub(super) async fn serve(simulation: Arc<Simulation>, endpoint: Endpoint) {
    let mut server = Server {
        store: simulation.store(),
        simulation,
        endpoint,
        finals: BTreeMap::new(),
        parked: Vec::new(),
        last_strikes: 0,
    };
    while let Ok((payload, _)) = server.endpoint.recv_from_raw(TO_STORE).await {
        server.take(*payload.downcast().expect("only messages are sent to the store"));
    }
}

impl Server {
    fn take(&mut self, message: Message) {
        let (mut is_stray, store) = (false, self.store);
        let mut changed = match message {
            Message::Request(envelope) => {
                is_stray = envelope.delivery == Delivery::Late;
                self.handle(envelope)
            }
            Message::HangUp { caller, outcome, noted } => {
                {
                    let SimulationState { world, processes, quiescence, .. } =
                        &mut *self.simulation.state();
                    let new = self.simulation.new_session(caller.process);
                    let session = std::mem::replace(&mut processes[caller.process].session, new);
                    self.store.disconnect(&mut world.store, session);
                    quiescence.has_stepped = true;
                }
                self.simulation.ended(&caller, outcome.as_ref());
                _ = noted.send(());
                self.wake(|_| true);
                true
            }
            Message::LastCall => {
                is_stray = true;
                self.wake(|_| true);
                false
            }
        };
        // Which waiter gets a lock that has come free is left to chance.
        while std::mem::take(&mut changed) {
            let mut waiters = self.unpark(|request| store.waiting(request) == Waiting::ForLock);
            while let Some(first) = waiters.first() {
                let next =
                    self.simulation.draw(first.caller.process, |rng| rng.pick(waiters.len()));
                changed |= self.handle(waiters.swap_remove(next));
            }
        }
        self.simulation.update(|quiescence| quiescence.strays -= usize::from(is_stray));
    }

    /// Has the polls and subscriptions that are `concerned` tried again, each when its client would.
    fn wake(&mut self, concerned: impl Fn(&AnyRequest) -> bool) {
        let store = self.store;
        for envelope in
            self.unpark(|request| store.waiting(request) != Waiting::ForLock && concerned(request))
        {
            let delay = match self.store.waiting(&envelope.request) {
                Waiting::Polling => {
                    self.simulation.draw(envelope.caller.process, |rng| rng.until_poll())
                }
                _ => self.simulation.draw(envelope.caller.process, |rng| rng.pause()),
            };
            post_after(delay, &self.endpoint, Message::Request(envelope));
        }
    }

    fn resume_later(&self, envelope: Envelope) {
        let delay = self.simulation.draw(envelope.caller.process, |rng| rng.pause_in_request());
        post_after(delay, &self.endpoint, Message::Request(envelope));
    }

    fn park(&mut self, envelope: Envelope) {
        if envelope.delivery != Delivery::Late {
            self.simulation.state().quiescence.processes[envelope.caller.process].parked += 1;
            self.parked.push(Envelope { delivery: Delivery::Again, ..envelope });
        }
    }

    fn unpark(&mut self, wanted: impl Fn(&AnyRequest) -> bool) -> Vec<Envelope> {
        let taken: Vec<_> =
            self.parked.extract_if(.., |envelope| wanted(&envelope.request)).collect();
        for envelope in &taken {
            self.simulation.state().quiescence.processes[envelope.caller.process].parked -= 1;
        }
        taken
    }

    /// Hands a request to the store. Returns whether that was a step.
    fn handle(&mut self, envelope: Envelope) -> bool {
        let (process, serial, delivery) =
            (envelope.caller.process, envelope.serial, envelope.delivery);
        let (simulation, request) = (Arc::clone(&self.simulation), &envelope.request);
        let mut repeated = self.finals.get(&(process, serial)).cloned();
        if delivery == Delivery::Unfinished {
            self.store.finish(&mut simulation.state().world.store, request);
            repeated = self.finals.remove(&(process, serial));
        }
        let is_repeat = repeated.is_some();
        let (handled, mut fault) = match repeated {
            Some(_) if delivery == Delivery::Late => return false,
            Some(exchange) => (Handled::Answered(exchange), None),
            None => self.apply(&envelope),
        };
        let exchange = match handled {
            Handled::Answered(exchange) => exchange,
            Handled::Unfinished(exchange) => {
                simulation.log(process, StepName::Pauses(request, Pause::Reply), fault);
                simulation.applied(&envelope.caller, &exchange);
                self.finals.insert((process, serial), exchange);
                self.resume_later(Envelope { delivery: Delivery::Unfinished, ..envelope });
                return true;
            }
            Handled::Paused(pause) => {
                simulation.log(process, StepName::Pauses(request, pause), fault);
                self.resume_later(Envelope { delivery: Delivery::Again, ..envelope });
                return true;
            }
            waits => {
                let is_step = waits == Handled::Waits;
                if is_step {
                    simulation.log(process, StepName::Request(request), fault);
                }
                self.park(envelope);
                return is_step;
            }
        };
        let is_exposed = fault.is_none()
            && matches!(delivery, Delivery::Prompt | Delivery::Unfinished)
            && self.store.is_write(request);
        let is_lost = is_exposed && simulation.draw(process, |rng| rng.strikes(LOST_REPLY));
        fault = fault.or(is_lost.then_some(LOST_REPLY));
        let step_name = if delivery == Delivery::Late {
            StepName::LateCopy(request)
        } else {
            StepName::Request(request)
        };
        simulation.log(process, step_name, fault);
        let mut items = 0;
        if !is_repeat {
            items = simulation.applied(&envelope.caller, &exchange);
            self.wake(|waiting| simulation.store().may_wake(&exchange, waiting));
        }
        if (is_lost || envelope.is_resent || delivery == Delivery::Late)
            && self.store.is_final(&exchange)
        {
            self.finals.insert((process, serial), exchange.clone());
        }
        // No one waits for the reply to a late copy.
        _ = envelope.back.send(match is_lost {
            true => Notice::Lost(envelope.request),
            false => Notice::Reply { reply: self.store.reply(exchange), items },
        });
        true
    }

    fn apply(
        &mut self,
        Envelope { caller, request, delivery, .. }: &Envelope,
    ) -> (Handled<AnyExchange>, Option<Term>) {
        let is_last = *delivery == Delivery::Again && !self.simulation.has_actors();
        let exposed = !is_last || self.last_strikes < LAST_STRIKES;
        let (SimulationState { world, injector, processes, quiescence, .. }, now) =
            (&mut *self.simulation.state(), time::now());
        let mut draw =
            injector.at(caller.process, now).for_request(self.simulation.epoch + now, exposed);
        draw.may_pause = !is_last && *delivery != Delivery::Late;
        let process_state = &mut processes[caller.process];
        let handled =
            self.store.handle(&mut world.store, &mut process_state.session, request, &mut draw);
        self.last_strikes += u32::from(is_last && draw.struck.is_some());
        if !matches!(handled, Handled::Idle) {
            quiescence.has_stepped = true;
            // A poll that has paused has found no work yet.
            let is_polling = matches!(handled, Handled::Paused(_))
                && self.store.waiting(request) == Waiting::Polling;
            if *delivery != Delivery::Late && !is_polling {
                process_state.working_on.get_or_insert_with(|| Arc::clone(&caller.call));
            }
        }
        (handled, draw.struck)
    }
}

pub(super) const PORT: u16 = 8000;

pub(super) const STORE: SocketAddr = SocketAddr::new(address(0), PORT);

/// The address of the node of this number, inside the simulation.
pub(super) const fn address(node: usize) -> IpAddr {
    IpAddr::V4(Ipv4Addr::from_bits(0x0a00_0001 + node as u32))
}
