//! Creating, deleting and moving an entity, and changing a policy.

use reparent_model::dynamo::Consistency::{Eventual, Strong};
use reparent_model::dynamo::{Condition, Edit, Failure, Item, Key, Reason, Request, Write};
use smol_str::format_smolstr;

use super::ancestry::walk_ancestors;
use super::catalog::{repair, rule, situation};
use super::client::Client;
use super::fan_out::fan_out;
use super::hardened::ancestors::checks_for_create;
use super::hardened::directory::{bucket_delete, buckets_of};
use super::hardened::marker::marker;
use super::hardened::tombstone::{bury, next_life};
use super::hardened::{change_meta, meta_update, write_policy_on_meta};
use super::items::{
    CASCADE, CREATED_AT, CURRENT_CLIENT, Entity, Incarnation, Link, MIN_CLIENT, OLD_CLIENT, PARENT,
    PolicyId, audit_key, version_key,
};
use super::memory::Memory;
use super::op::Refusal;
use super::rejection_cache::clear_rejection_cache;

const GATE_ATTEMPTS: usize = 3;

type Done = Result<(), Refusal>;

/// The move: pass the version gate, walk the ancestors and update META, then fan out.
pub(super) async fn set_parent(
    client: &Client<'_>,
    entity: &Entity,
    parent: Option<&Entity>,
) -> Done {
    if client.is_old() {
        return Err(Refusal::Unsupported);
    }
    clear_rejection_cache(client);
    if parent == Some(entity) {
        return Err(Refusal::InvalidParent);
    }
    if client.cx.on(rule::VERSION_GATE) {
        pass_version_gate(client, CURRENT_CLIENT).await?;
    }
    client.cx.summarise(async || walk_and_update_meta(client, entity, parent).await).await?;
    let fanned_out = fan_out(client, &PolicyId::Entity(entity.clone())).await;
    fanned_out.and(audit(client).await)
}

/// From now on, no client older than `version` can open.
async fn pass_version_gate(client: &Client<'_>, version: i64) -> Done {
    client.cx.summarise(async || raise_minimum_client(client, version).await).await
}

async fn raise_minimum_client(client: &Client<'_>, version: i64) -> Done {
    for _ in 0..GATE_ATTEMPTS {
        let record = client.cx.get(version_key(), Strong).await?;
        let minimum = record.and_then(|record| record.number(MIN_CLIENT)).unwrap_or(0);
        if minimum >= version {
            return Ok(());
        }
        let raise = Write::update(version_key(), vec![Edit::set(MIN_CLIENT, version)]);
        match client.cx.write(raise.only_if(Condition::equal(MIN_CLIENT, minimum))).await {
            Err(Failure::Refused(_)) => {}
            raised => return Ok(raised.map(drop)?),
        }
    }
    Err(Refusal::Unavailable)
}

/// As written, the only condition of the update is that the entity exists.
async fn walk_and_update_meta(
    client: &Client<'_>,
    entity: &Entity,
    parent: Option<&Entity>,
) -> Done {
    let checks = match parent.filter(|_| client.cx.on(rule::ANCESTOR_WALK)) {
        Some(parent) => {
            client.cx.summarise(async || walk_ancestors(client, entity, parent).await).await?
        }
        None => Vec::new(),
    };
    let edit = Edit::set_or_remove(PARENT, parent.map(|parent| parent.0.clone()));
    let moved = change_meta(client, meta_update(client, entity, edit), &checks).await;
    let moved =
        moved.map_err(|why| refusal(client, why, Refusal::EntityNotFound(entity.clone())))?;
    if moved.is_some() {
        client.take_meta(entity, moved.as_ref());
    }
    client.cx.remember(|memory| memory.forget_cascades(entity));
    Ok(())
}

/// Why META was not changed, given what a failure of the condition on META itself means.
fn refusal(client: &Client<'_>, failure: Failure, if_meta_failed: Refusal) -> Refusal {
    match failure {
        Failure::Refused(reasons) if reasons[0] != Reason::Held => if_meta_failed,
        Failure::Refused(_) => {
            client.cx.meet(situation::ANCESTOR_CHECK_FAILED);
            Refusal::AncestorChanged
        }
        failure => failure.into(),
    }
}

/// As written it checks no parent, and restamps nothing that a predecessor left behind.
pub(super) async fn create_entity(
    client: &Client<'_>,
    entity: &Entity,
    parent: Option<&Entity>,
) -> Done {
    let restamps = client.has(repair::RESTAMP_ON_CREATE);
    let create = async || {
        let checks = checks_for_create(client, entity, parent).await?;
        let mut meta = Item::default().with(CASCADE, parent.is_some());
        let (link, condition) = match next_life(client, entity).await? {
            Some(next) => next,
            None => (first_life(client, entity, &mut meta).await, Condition::absent()),
        };
        if let Some((name, value)) = marker(client).filter(|_| restamps) {
            meta = meta.with(name, value);
        }
        let meta = Link { parent: parent.cloned(), ..link }.onto(meta);
        let put = Write::put(entity.meta_key(), meta).only_if(condition);
        let created = change_meta(client, put, &checks).await;
        created.map(drop).map_err(|why| refusal(client, why, Refusal::EntityExists))
    };
    client.cx.summarise(create).await?;
    if restamps {
        fan_out(client, &PolicyId::Entity(entity.clone())).await?;
    }
    audit(client).await
}

/// The generation is the clock, and the incarnation is random. A 0.16 client has neither, and
/// puts its clock on `meta`.
async fn first_life(client: &Client<'_>, entity: &Entity, meta: &mut Item) -> Link {
    let now_ms = client.cx.timestamp(&entity.0).await;
    let mut link = Link::default();
    if client.is_old() {
        *meta = meta.clone().with(CREATED_AT, format_smolstr!("at {now_ms}"));
    } else {
        link.generation = Some(now_ms);
        if client.cx.on(rule::STAMP_INCARNATION) {
            link.incarnation =
                Some(Incarnation(format_smolstr!("{:x}", client.cx.fresh_id().await)));
        }
    }
    link
}

/// As written it deletes what two lagging reads find, unconditionally: buckets first.
pub(super) async fn delete_entity(client: &Client<'_>, entity: &Entity) -> Done {
    clear_rejection_cache(client);
    let buries = client.has(repair::LASTING_GENERATION);
    let own_keys = async || {
        let items = client.cx.query(entity.partition(), Eventual).await?;
        let keys = items.into_iter().map(|(key, _)| key);
        Ok::<Vec<Key>, Failure>(keys.filter(|key| !buries || *key != entity.meta_key()).collect())
    };
    let entity_keys = client.cx.summarise(own_keys).await?;
    let buckets = buckets_of(client, entity, None).await?;
    if entity_keys.is_empty() && buckets.is_empty() && !buries {
        return Ok(());
    }
    let of_buckets = buckets.iter().map(|bucket| bucket_delete(client, bucket)).collect();
    let of_own = entity_keys.into_iter().map(|key| Request::Write(Write::delete(key))).collect();
    for deletes in [of_buckets, of_own] {
        for reply in client.cx.send_all(deletes).await {
            reply?;
        }
    }
    if buries {
        bury(client, entity).await?;
    }
    audit(client).await
}

/// A policy change fans out like a move, but as written leaves the generation alone.
pub(super) async fn set_cascade(client: &Client<'_>, policy: &PolicyId, cascade: bool) -> Done {
    clear_rejection_cache(client);
    pass_version_gate(client, OLD_CLIENT).await?;
    match policy.entity().filter(|_| client.has(repair::POLICY_ON_META)) {
        Some(entity) => {
            write_policy_on_meta(client, entity, policy, cascade).await?;
            fan_out(client, &PolicyId::Entity(entity.clone())).await?;
        }
        None => {
            client.cx.write(Write::update(policy.key(), vec![Edit::set(CASCADE, cascade)])).await?;
            fan_out(client, policy).await?;
        }
    }
    audit(client).await
}

/// A 0.16 client checks the version record when it opens, by an eventual read, and never again.
pub(super) async fn open_old_client(client: &Client<'_>) -> Done {
    let record = client.cx.get(version_key(), Eventual).await?;
    if record.and_then(|record| record.number(MIN_CLIENT)) > Some(OLD_CLIENT) {
        client.cx.meet(situation::OLD_CLIENT_REFUSED);
        return Err(Refusal::ClientTooOld);
    }
    client.cx.meet(situation::OLD_CLIENT_OPEN);
    client.cx.remember(|memory| {
        *memory = Memory::default();
        memory.is_old_client = true;
    });
    Ok(())
}

async fn audit(client: &Client<'_>) -> Done {
    let key = audit_key(client.cx.fresh_id().await);
    client.cx.write(Write::put(key, Item::default())).await?;
    Ok(())
}
