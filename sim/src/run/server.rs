//! The store's node.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use madsim::net::Endpoint;
use reparent_model::fault::LOST_REPLY;
use reparent_model::story::Act;
use reparent_model::{Handled, Protocol, Store};

use super::stage::{Books, Caller, Stage};
use super::{STORE, time};

/// The tag of messages to the store. A notice has its message's serial number as its tag.
pub(super) const TO_STORE: u64 = 0;

pub(super) enum Message<P: Protocol> {
    Request(Envelope<P::Store>),
    /// An operation ends, with no outcome if by a crash.
    HangUp {
        caller: Caller,
        serial: u64,
        outcome: Option<P::Outcome>,
    },
}

pub(super) enum Notice<S: Store> {
    Reply(S::Reply),
    /// The message has arrived. If it is a request, its reply may take any time.
    Noted,
}

/// One copy of a request.
pub(super) struct Envelope<S: Store> {
    pub(super) caller: Caller,
    /// The same for all copies, and for no other request of the process.
    pub(super) serial: u64,
    pub(super) request: S::Request,
    pub(super) delivery: Delivery,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    Prompt,
    /// It is to spend this long in the network yet.
    HeldUp(Duration),
    /// It has done so, and no one waits for its reply.
    Late,
    /// The store has left it waiting.
    Parked,
}

struct Server<P: Protocol> {
    stage: Arc<Stage<P>>,
    endpoint: Endpoint,
    /// The replies that later copies of a request get, as under an idempotency token.
    finals: BTreeMap<(usize, u64), <P::Store as Store>::Reply>,
    parked: Vec<(Envelope<P::Store>, SocketAddr)>,
    /// What is to be sent: to whom, under which tag.
    outgoing: Vec<(SocketAddr, u64, Notice<P::Store>)>,
}

pub(super) async fn serve<P: Protocol>(stage: Arc<Stage<P>>, endpoint: Endpoint) {
    let mut server = Server {
        stage,
        endpoint,
        finals: BTreeMap::new(),
        parked: Vec::new(),
        outgoing: Vec::new(),
    };
    while let Ok((payload, sender)) = server.endpoint.recv_from_raw(TO_STORE).await {
        server.take(*payload.downcast().expect("only messages are sent to the store"), sender);
        for (to, tag, notice) in std::mem::take(&mut server.outgoing) {
            let sent = server.endpoint.send_to_raw(to, tag, Box::new(notice)).await;
            sent.expect("the sender has an address");
        }
    }
}

impl<P: Protocol> Server<P> {
    fn take(&mut self, message: Message<P>, sender: SocketAddr) {
        let mut landed = 0;
        let mut changed = match message {
            Message::Request(envelope) => {
                if let Delivery::HeldUp(duration) = envelope.delivery {
                    return self.hold_up(envelope, duration);
                }
                landed = usize::from(envelope.delivery == Delivery::Late);
                self.handle(envelope, sender)
            }
            Message::HangUp { caller, serial, outcome } => {
                {
                    let Books { world, accounts, .. } = &mut *self.stage.books();
                    let new = self.stage.new_session(caller.process);
                    world
                        .store
                        .disconnect(std::mem::replace(&mut accounts[caller.process].session, new));
                }
                self.stage.ended(caller, outcome.as_ref());
                self.outgoing.push((sender, serial, Notice::Noted));
                true
            }
        };
        // Which waiter gets what has come free is left to chance.
        while std::mem::take(&mut changed) {
            let mut waiters = std::mem::take(&mut self.parked);
            while !waiters.is_empty() {
                let next = self.stage.books().weather.pick(waiters.len());
                let (envelope, sender) = waiters.swap_remove(next);
                changed |= self.handle(envelope, sender);
            }
        }
        self.stage.activity.send_if_modified(|activity| {
            activity.late_writes -= landed;
            std::mem::replace(&mut activity.parked, self.parked.len()) != self.parked.len()
                || landed > 0
        });
    }

    fn hold_up(&self, mut envelope: Envelope<P::Store>, duration: Duration) {
        envelope.delivery = Delivery::Late;
        let endpoint = self.endpoint.clone();
        madsim::task::spawn(async move {
            time::sleep(duration).await;
            endpoint.send_to_raw(STORE, TO_STORE, Box::new(Message::<P>::Request(envelope))).await
        });
    }

    /// Hands a request to the store. Returns whether that was a step.
    fn handle(&mut self, envelope: Envelope<P::Store>, sender: SocketAddr) -> bool {
        let (stage, &Envelope { caller, serial, delivery, .. }) = (&*self.stage, &envelope);
        let (reply, mut fault) = match self.finals.get(&(caller.process, serial)) {
            Some(_) if delivery == Delivery::Late => return false,
            Some(reply) => (Some(reply.clone()), None),
            None => {
                // Faults that woke idle daemons could keep each other going for ever.
                let exposed = delivery != Delivery::Parked || stage.has_actors();
                let (handled, fault) = {
                    let Books { world, weather, accounts, .. } = &mut *stage.books();
                    let (account, mut draw) =
                        (&mut accounts[caller.process], weather.for_request(stage.now(), exposed));
                    let handled =
                        world.store.handle(&mut account.session, &envelope.request, &mut draw);
                    if !matches!(handled, Handled::Idle) && delivery != Delivery::Late {
                        account.working_on = Some(caller.call);
                    }
                    (handled, draw.struck)
                };
                match handled {
                    Handled::Answered(exchange) => {
                        stage.applied(caller, &exchange);
                        if P::Store::is_final(&exchange) {
                            self.finals.insert((caller.process, serial), exchange.reply.clone());
                        }
                        (Some(exchange.reply), fault)
                    }
                    Handled::Waits => (None, fault),
                    Handled::Idle => {
                        self.park(envelope, sender);
                        return false;
                    }
                }
            }
        };
        let request = &envelope.request;
        let is_exposed = fault.is_none() && reply.is_some() && delivery == Delivery::Prompt;
        if is_exposed && P::Store::is_write(request) && stage.books().weather.strikes(LOST_REPLY) {
            fault = Some(LOST_REPLY);
        }
        let act =
            if delivery == Delivery::Late { Act::LateCopy(request) } else { Act::Request(request) };
        stage.log(caller.process, &act, fault);
        match reply {
            None => self.park(envelope, sender),
            Some(_) if delivery == Delivery::Late || fault == Some(LOST_REPLY) => {}
            Some(reply) => self.outgoing.push((sender, serial, Notice::Reply(reply))),
        }
        true
    }

    fn park(&mut self, mut envelope: Envelope<P::Store>, sender: SocketAddr) {
        match std::mem::replace(&mut envelope.delivery, Delivery::Parked) {
            Delivery::Late => return,
            Delivery::Prompt => self.outgoing.push((sender, envelope.serial, Notice::Noted)),
            _ => {}
        }
        self.parked.push((envelope, sender));
    }
}
