//! What the hardened variant adds. None of it is in the ADR, or adds a read to the fast path.
//!
//! Together they keep one fact true: all that decides a stamp is on META under one generation,
//! which only ever rises, and META is marked until each bucket has that generation's stamp.

pub(super) mod ancestors;
pub(super) mod directory;
pub(super) mod marker;
pub(super) mod recovery;
pub(super) mod tombstone;

use reparent_model::dynamo::{Edit, Failure, Item, Request, Response, Write};

use super::catalog::{repair, rule};
use super::client::Client;
use super::items::{Entity, GENERATION, PolicyId};
use super::op::Refusal;
use super::pins::is_live;
use marker::marker;

/// An update of a live entity's META that its stamps must follow.
pub(super) fn meta_update(client: &Client<'_>, entity: &Entity, edit: Edit) -> Write {
    let mut edits = vec![edit];
    if client.cx.on(rule::BUMP_GENERATION) {
        edits.push(Edit::add(GENERATION, 1));
    }
    edits.extend(marker(client).map(|(name, value)| Edit::set(name, value)));
    Write::update(entity.meta_key(), edits).only_if(is_live())
}

/// Sends a write of META beside `checks`. A plain write returns META, and a transaction does not.
pub(super) async fn change_meta(
    client: &Client<'_>,
    write: Write,
    checks: &[Write],
) -> Result<Option<Item>, Failure> {
    let writes = [&[write], checks].concat();
    if !client.has(repair::CHANGE_ONCE) {
        return client.write_patiently(writes).await;
    }
    // A conflict is not tried again: that would be under a new token, while a copy with the
    // first may still be on its way.
    client.cx.send(Request::Transact(writes)).await.map(Response::into_item)
}

/// A policy is kept on META, so that a writer reads it and the generation at one moment.
pub(super) async fn write_policy_on_meta(
    client: &Client<'_>,
    entity: &Entity,
    policy: &PolicyId,
    cascade: bool,
) -> Result<(), Refusal> {
    let update = meta_update(client, entity, Edit::set(&policy.attribute(), cascade));
    match change_meta(client, update, &[]).await {
        Err(Failure::Refused(_)) => Err(Refusal::EntityNotFound(entity.clone())),
        written => Ok(written.map(drop)?),
    }
}
