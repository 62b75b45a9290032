//! Restamping buckets after a move or a policy change.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use reparent_model::dynamo::{Condition, Consistency, Failure, Request, Write};

use super::catalog::{alternative, repair, rule, situation};
use super::client::Client;
use super::hardened::directory::buckets_of;
use super::hardened::marker::{clear_marker, marker};
use super::items::{BY_RESOURCE, BucketId, BucketStamp, Entity, Meta, PolicyId, Resource};
use super::op::Refusal;
use super::pins::strong_pin;

/// How long `delayed-last-pass` waits for replicas.
const REPLICATION_WINDOW: Duration = Duration::from_secs(1);

/// How far a fan-out has got.
#[derive(Default, Hash)]
struct FanOut {
    passes_begun: u32,
    to_stamp: VecDeque<BucketId>,
    listed: BTreeSet<BucketId>,
    /// META is read once, so the fan-out stamps what it found then: perhaps a later move's parent.
    metas: BTreeMap<Entity, Option<Meta>>,
    policies: BTreeMap<(Entity, Resource), Option<bool>>,
}

/// Restamps the buckets in `scope`. As written, nothing resumes a fan-out that fails.
pub(super) async fn fan_out(client: &Client<'_>, scope: &PolicyId) -> Result<(), Refusal> {
    let is_listed_in_full = scope.entity().is_some() && client.has(repair::BUCKET_DIRECTORY);
    let repeats = client.cx.on(rule::SECOND_PASS) && !is_listed_in_full;
    let passes = if repeats { client.stamp.settings.fan_out_passes } else { 1 };
    // To clear the marker of a generation, the buckets must be listed after that is read.
    let mut start = FanOut::default();
    let is_whole = matches!(scope, PolicyId::Entity(_));
    let marked = scope.entity().filter(|_| is_whole && marker(client).is_some());
    if let Some(entity) = marked {
        let read = async || client.read_meta(entity, fan_out_consistency(client)).await;
        start.metas.insert(entity.clone(), client.cx.summarise(read).await?);
    }
    let marked = marked.and_then(|entity| Some((entity, start.metas[entity].clone()?)));
    let step = async |mut progress: FanOut| {
        let stepped = if !progress.to_stamp.is_empty() {
            stamp_next(client, &mut progress).await
        } else if progress.passes_begun < passes {
            begin_pass(client, scope, &mut progress, passes).await
        } else {
            return Break(Ok(()));
        };
        stepped.map_or_else(|refusal| Break(Err(refusal)), |()| Continue(progress))
    };
    client.cx.iterate(start, step).await?;
    if let Some((entity, read)) = marked {
        client.cx.summarise(async || clear_marker(client, entity, &read).await).await;
    }
    Ok(())
}

fn fan_out_consistency(client: &Client<'_>) -> Consistency {
    if client.cx.on(rule::STRONG_FAN_OUT_READ) {
        Consistency::Strong
    } else {
        Consistency::Eventual
    }
}

/// Lists the buckets, and queues those not yet tried.
async fn begin_pass(
    client: &Client<'_>,
    scope: &PolicyId,
    progress: &mut FanOut,
    passes: u32,
) -> Result<(), Refusal> {
    progress.passes_begun += 1;
    if progress.passes_begun == passes && client.cx.on(alternative::DELAYED_LAST_PASS) {
        client.cx.sleep(REPLICATION_WINDOW).await;
        progress.listed.clear();
    }
    let buckets = match scope {
        PolicyId::Entity(entity) => buckets_of(client, entity, None).await,
        PolicyId::Pair(entity, resource) => buckets_of(client, entity, Some(resource)).await,
        PolicyId::Resource(resource) => {
            client.list_buckets(BY_RESOURCE, &resource.0, "".into()).await
        }
    }?;
    progress.to_stamp =
        buckets.into_iter().filter(|bucket| progress.listed.insert(bucket.clone())).collect();
    Ok(())
}

async fn stamp_next(client: &Client<'_>, progress: &mut FanOut) -> Result<(), Refusal> {
    let together = progress.to_stamp.len().min(client.stamp.settings.fan_out_concurrency);
    let buckets: Vec<_> = progress.to_stamp.drain(..together).collect();
    read_owners(client, &buckets, progress).await?;
    let mut writes = Vec::new();
    for bucket in &buckets {
        // A bucket whose entity is gone gets no stamp.
        let Some(meta) = &progress.metas[&bucket.entity] else { continue };
        let stamp = meta.stamp_for(&bucket.resource, progress.policies[&bucket.pair()]);
        if stamp.link.parent.is_some() {
            client.cx.remember(|memory| memory.learn_cascade(bucket, stamp.cascade));
        }
        writes.push(Request::Write(restamp(client, bucket, &stamp)));
    }
    for reply in client.cx.send_all(writes).await {
        match reply {
            Ok(_) => {}
            Err(Failure::Refused(_)) => client.cx.meet(situation::STAMP_REFUSED),
            Err(_) => return Err(Refusal::FanOutIncomplete),
        }
    }
    Ok(())
}

/// Reads whichever METAs and policies of `buckets` this fan-out has not read yet.
async fn read_owners(
    client: &Client<'_>,
    buckets: &[BucketId],
    progress: &mut FanOut,
) -> Result<(), Failure> {
    let consistency = fan_out_consistency(client);
    for BucketId { entity, .. } in buckets {
        if !progress.metas.contains_key(entity) {
            progress.metas.insert(entity.clone(), client.read_meta(entity, consistency).await?);
        }
    }
    let unread: Vec<_> =
        buckets.iter().filter(|bucket| !progress.policies.contains_key(&bucket.pair())).collect();
    let policies = client.read_policies(&unread, consistency).await?;
    progress.policies.extend(unread.iter().map(|bucket| bucket.pair()).zip(policies));
    Ok(())
}

/// Writes a stamp from a strong read. It leaves the slow pass's lock alone.
pub(super) fn restamp(client: &Client<'_>, bucket: &BucketId, stamp: &BucketStamp) -> Write {
    if client.is_old() {
        client.cx.meet(situation::OLD_CLIENT_FANS_OUT);
    }
    let pin =
        if client.cx.on(rule::PIN_FAN_OUT) { strong_pin(&stamp.link) } else { Condition::NONE };
    Write::update(bucket.key(), stamp.edits()).only_if(Condition::Exists.and(pin))
}
