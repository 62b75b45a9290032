//! The walk up from a new parent, which keeps a move from closing a cycle.

use std::collections::BTreeSet;

use reparent_model::dynamo::Consistency::Strong;
use reparent_model::dynamo::{Condition, Write};

use super::catalog::repair;
use super::client::Client;

use super::items::{Entity, Meta, PARENT};
use super::op::Refusal;
use super::pins::{is_live, meta_check};

/// Refuses a parent that lies below the entity, or is missing. As written nothing holds what it
/// reads, so it returns no checks.
pub(super) async fn walk_ancestors(
    client: &Client<'_>,
    entity: &Entity,
    parent: &Entity,
) -> Result<Vec<Write>, Refusal> {
    let (mut next, mut checks) = (Some(parent.clone()), Vec::new());
    for depth in 0..=MAX_ANCESTORS {
        let Some(ancestor) = next.take_if(|ancestor| ancestor != entity) else { break };
        let meta = client.read_meta(&ancestor, Strong).await?;
        if meta.is_none() && depth == 0 {
            return Err(Refusal::EntityNotFound(ancestor));
        }
        checks.extend(ancestor_check(client, &ancestor, meta.as_ref()));
        next = meta.and_then(|meta| meta.link.parent);
    }
    if next.is_some() {
        return Err(Refusal::InvalidParent);
    }
    // A walk that ends has met an ancestor twice only if that was moved meanwhile.
    let keys = BTreeSet::from_iter(checks.iter().map(|check| &check.key));
    if keys.len() < checks.len() { Err(Refusal::AncestorChanged) } else { Ok(checks) }
}

pub(super) const MAX_ANCESTORS: usize = 32;

/// That `ancestor` still has the parent that was read, or is still missing. Its generation
/// would do too, but a change of its policy would then refuse the move.
pub(in crate::stamp) fn ancestor_check(
    client: &Client<'_>,
    ancestor: &Entity,
    read: Option<&Meta>,
) -> Option<Write> {
    client.has(repair::CHECK_ANCESTORS).then(|| {
        let Some(read) = read else { return meta_check(ancestor, None) };
        let parent = match &read.link.parent {
            Some(parent) => Condition::equal(PARENT, parent.0.clone()),
            None => Condition::lacks(PARENT),
        };
        Write::check(ancestor.meta_key(), is_live().and(parent))
    })
}
