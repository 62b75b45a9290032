//! The store's node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use madsim::net::Endpoint;
use reparent_model::fault::LOST_REPLY;
use reparent_model::story::Act;
use reparent_model::{Protocol, Store};

use super::stage::{Books, Caller, Stage};
use super::{STORE, time};

/// The tag of messages to the store. A reply has its request's serial number as its tag.
pub(super) const TO_STORE: u64 = 0;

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
}

pub(super) async fn serve<P: Protocol>(stage: Arc<Stage<P>>, endpoint: Endpoint) {
    // The replies that later copies of a request get, as under an idempotency token.
    let mut finals = BTreeMap::new();
    while let Ok((payload, sender)) = endpoint.recv_from_raw(TO_STORE).await {
        let mut envelope: Box<Envelope<P::Store>> =
            payload.downcast().expect("only envelopes are sent to the store");
        if let Delivery::HeldUp(duration) = envelope.delivery {
            envelope.delivery = Delivery::Late;
            let endpoint = endpoint.clone();
            madsim::task::spawn(async move {
                time::sleep(duration).await;
                endpoint.send_to_raw(STORE, TO_STORE, envelope).await
            });
            continue;
        }
        let reply = handle(&stage, &envelope, &mut finals);
        if envelope.delivery == Delivery::Late {
            stage.activity.send_modify(|activity| activity.late_writes -= 1);
        } else if let Some(reply) = reply {
            endpoint
                .send_to_raw(sender, envelope.serial, Box::new(reply))
                .await
                .expect("the sender has an address");
        }
    }
}

/// Applies a request. Returns its reply, unless that is lost.
fn handle<P: Protocol>(
    stage: &Stage<P>,
    envelope: &Envelope<P::Store>,
    finals: &mut BTreeMap<(usize, u64), <P::Store as Store>::Reply>,
) -> Option<<P::Store as Store>::Reply> {
    let Envelope { caller, serial, request, delivery } = envelope;
    let (is_late, id) = (*delivery == Delivery::Late, (caller.process, *serial));
    let (reply, mut fault) = match finals.get(&id) {
        Some(_) if is_late => return None,
        Some(reply) => (reply.clone(), None),
        None => {
            let (exchange, fault) = {
                let Books { world, weather, .. } = &mut *stage.books();
                let mut draw = weather.for_request(stage.now());
                (world.store.apply(request, &mut draw), draw.struck)
            };
            stage.applied(*caller, &exchange);
            if P::Store::is_final(&exchange) {
                finals.insert(id, exchange.reply.clone());
            }
            (exchange.reply, fault)
        }
    };
    if fault.is_none()
        && !is_late
        && P::Store::is_write(request)
        && stage.books().weather.strikes(LOST_REPLY)
    {
        fault = Some(LOST_REPLY);
    }
    stage.log(
        caller.process,
        &if is_late { Act::LateCopy(request) } else { Act::Request(request) },
        fault,
    );
    (fault != Some(LOST_REPLY)).then_some(reply)
}
