//! `check-ancestors`: a new parent is written only if the walk's findings still stand.

use reparent_model::dynamo::Write;

use crate::stamp::ancestry::walk_ancestors;
use crate::stamp::catalog::repair;
use crate::stamp::client::Client;
use crate::stamp::items::Entity;
use crate::stamp::op::Refusal;

/// A create needs its parent too. It can also close a cycle, since a deleted entity's children go on naming it.
pub(in crate::stamp) async fn checks_for_create(
    client: &Client<'_>,
    entity: &Entity,
    parent: Option<&Entity>,
) -> Result<Vec<Write>, Refusal> {
    let Some(parent) = parent.filter(|_| client.has(repair::CHECK_ANCESTORS)) else {
        return Ok(Vec::new());
    };
    client.cx.summarise(async || walk_ancestors(client, entity, parent).await).await
}
