//! Acquire without a read: debit the child, and the parent that its stamp names.

use std::slice::from_ref;
use std::time::Duration;

use reparent_model::dynamo::{Failure, Reason, Reply, Request};

use super::catalog::{alternative, rule, situation};
use super::client::Client;
use super::debit::{consume, debit};
use super::items::{BucketId, BucketStamp, Entity, Image, TOKEN};
use super::op::{Admission, Refusal, Target};
use super::rejection_cache::{KnownShort, cache_image, consult_rejection_cache, forget_image};
use super::slow_pass::{SlowStart, parent_only_pass, pick_shard, slow_pass};

const SIBLING_RETRIES: usize = 2;
/// How long the `cache-ttl` alternative trusts a remembered parent.
const OWNER_TTL: Duration = Duration::from_secs(60);

/// A debit and what came of it. It returns the bucket whether or not it succeeds.
#[derive(Clone, Hash)]
struct Debit {
    bucket: BucketId,
    succeeded: bool,
    /// `None` if the bucket is missing, or was never free of conflicts.
    image: Option<Image>,
}

/// Where the fast path leaves an acquire that it does not reject.
#[derive(Hash)]
enum Fast {
    Admitted(Admission),
    Slow(SlowStart),
}

pub(super) async fn acquire(client: &Client<'_>, target: &Target) -> Result<Admission, Refusal> {
    match client.cx.summarise(async || fast_path(client, target).await).await? {
        Fast::Admitted(admission) => Ok(admission),
        Fast::Slow(start) => slow_pass(client, &start).await,
    }
}

async fn fast_path(client: &Client<'_>, target: &Target) -> Result<Fast, Refusal> {
    let now = client.cx.now().await;
    if client.cx.on(alternative::CACHE_TTL) {
        expire_owners(client, now).await;
    }
    let short = client
        .cx
        .summarise(async || consult_rejection_cache(client, &target.bucket(0), now).await)
        .await?;
    let bucket = match target.shard {
        Some(shard) => target.bucket(shard),
        None => pick_shard(client, &target.bucket(0), &short.child).await,
    };
    let remembered = client.cx.recall(|memory| memory.expected_stamp(&bucket));

    // The warm path debits the remembered parent at the same time. The cold path knows of none.
    let mut buckets = vec![bucket];
    if let Some(parent) = remembered.charges() {
        buckets.push(
            pick_shard(client, &BucketId::new(parent, &target.resource, 0), &short.parent).await,
        );
    }
    let mut debits = debit_all(client, &buckets).await?.into_iter();
    let (child, mut parent) = (debits.next().expect("the child was debited"), debits.next());
    if let Some(Debit { bucket, image: Some(image), .. }) = &parent {
        client.cx.remember(|memory| memory.learn_shards(bucket, image.balance.shards));
    }
    let stamp = stamp_to_follow(client, &child, remembered, parent.is_some());

    if !child.succeeded {
        if let Some(parent) = parent.as_ref().filter(|parent| parent.succeeded) {
            refund(client, &parent.bucket).await;
        }
        return after_child_failed(client, child, parent, stamp.cascade, &short, now).await;
    }
    if let Some(overruled) =
        parent.take_if(|parent| overrules(client, &stamp, &parent.bucket.entity))
    {
        client.cx.meet(situation::MEMORY_OVERRULED);
        if overruled.succeeded && client.cx.on(rule::REFUND_OLD_PARENT) {
            refund(client, &overruled.bucket).await;
        }
    }
    if let (None, Some(named)) = (&parent, stamp.charges()) {
        let bucket = pick_shard(client, &BucketId::new(named, &target.resource, 0), &[]).await;
        parent = Some(debit_one(client, bucket).await?);
    }
    match parent {
        Some(parent) if !parent.succeeded => {
            after_parent_failed(client, child.bucket, parent, now).await
        }
        parent => Ok(Fast::Admitted(Admission {
            child: child.bucket,
            parent: parent.map(|parent| parent.bucket),
        })),
    }
}

/// The child's stamp, which the process learns; or memory, where the stamp is outdated or, on
/// the warm path, absent.
fn stamp_to_follow(
    client: &Client<'_>,
    child: &Debit,
    remembered: BucketStamp,
    warm: bool,
) -> BucketStamp {
    let Some(image) = &child.image else { return remembered };
    client.cx.remember(|memory| memory.learn_image(&child.bucket, image));
    if client.cx.recall(|memory| memory.is_outdated(&child.bucket.entity, &image.stamp.link)) {
        client.cx.meet(situation::IMAGE_OUTDATED);
        return remembered;
    }
    if !warm || image.stamp.is_present() {
        return image.stamp.clone();
    }
    // To a 0.16 client, a root's stamp looks like none.
    if client.is_old() {
        client.cx.meet(situation::OLD_CLIENT_KEPT_DEBIT);
    }
    remembered
}

/// Whether `stamp` says that `debited` was the wrong parent. A 0.16 client hears it only if the
/// stamp turns the cascade off.
fn overrules(client: &Client<'_>, stamp: &BucketStamp, debited: &Entity) -> bool {
    let contradicts =
        if client.is_old() { !stamp.cascade } else { stamp.charges() != Some(debited) };
    if !contradicts && stamp.charges() != Some(debited) {
        client.cx.meet(situation::OLD_CLIENT_KEPT_DEBIT);
    }
    contradicts && client.cx.on(rule::ITEM_OVERRULES_CACHE)
}

async fn after_child_failed(
    client: &Client<'_>,
    child: Debit,
    parent: Option<Debit>,
    cascades: bool,
    short: &KnownShort,
    now: Duration,
) -> Result<Fast, Refusal> {
    let parent = parent.filter(|parent| parent.image.is_none()).map(|missing| missing.bucket);
    let slow = |child| Ok(Fast::Slow(SlowStart { child, parent }));
    let Some(Image { balance, .. }) = child.image else { return slow(child.bucket) };
    let siblings = (0..balance.shards).filter(|shard| *shard != child.bucket.shard);
    let mut untried: Vec<_> = siblings.filter(|shard| !short.child.contains(shard)).collect();
    for _ in 0..if cascades { 0 } else { SIBLING_RETRIES } {
        let Some(shard) = client.cx.pick(&untried).await else { break };
        untried.retain(|other| *other != shard);
        let sibling = debit_one(client, child.bucket.sibling(shard)).await?;
        match &sibling.image {
            None => return slow(sibling.bucket),
            Some(_) if !sibling.succeeded => {}
            Some(image) if image.stamp.charges().is_some() => {
                refund(client, &sibling.bucket).await;
                return slow(sibling.bucket);
            }
            Some(_) => {
                client.cx.meet(situation::SIBLING_ADMITTED);
                return Ok(Fast::Admitted(Admission { child: sibling.bucket, parent: None }));
            }
        }
    }
    if client.stamp.settings.is_short(&balance, now) {
        return Err(Refusal::Short(child.bucket.entity));
    }
    if cascades && balance.shards > 1 {
        // The library sends a cascading acquire on to another shard.
        let others: Vec<_> =
            (0..balance.shards).filter(|shard| *shard != child.bucket.shard).collect();
        let shard = client.cx.pick(if untried.is_empty() { &others } else { &untried }).await;
        return slow(child.bucket.sibling(shard.unwrap_or_default()));
    }
    slow(child.bucket)
}

/// The child is debited and the parent is not. META is not read before rejecting.
async fn after_parent_failed(
    client: &Client<'_>,
    child: BucketId,
    parent: Debit,
    now: Duration,
) -> Result<Fast, Refusal> {
    let verdict = match &parent.image {
        None => Ok(Some(parent.bucket)),
        Some(image) if client.stamp.settings.is_short(&image.balance, now) => {
            Err(Refusal::Short(parent.bucket.entity))
        }
        Some(_) => {
            match client.cx.summarise(async || parent_only_pass(client, &parent.bucket).await).await
            {
                Ok(true) => {
                    return Ok(Fast::Admitted(Admission { child, parent: Some(parent.bucket) }));
                }
                not_admitted => not_admitted.map(|_| None),
            }
        }
    };
    refund(client, &child).await;
    verdict.map(|parent| Fast::Slow(SlowStart { child, parent }))
}

async fn debit_one(client: &Client<'_>, bucket: BucketId) -> Result<Debit, Refusal> {
    Ok(debit_all(client, &[bucket]).await?.remove(0))
}

/// Debits these buckets together. If one ends in an error, no other is refunded.
async fn debit_all(client: &Client<'_>, buckets: &[BucketId]) -> Result<Vec<Debit>, Refusal> {
    let requests = buckets.iter().map(|bucket| Request::Write(debit(bucket)));
    let (mut debits, mut failed) = (Vec::new(), false);
    for (bucket, reply) in buckets.iter().zip(client.send_patiently(requests.collect()).await) {
        let succeeded = reply.is_ok();
        let item = match reply {
            Ok(response) => response.into_item(),
            Err(Failure::Refused(mut reasons)) => reasons.pop().and_then(Reason::into_item),
            Err(failure) => {
                failed |= failure != Failure::Conflict;
                None
            }
        };
        let image = item.map(|item| client.image(&item));
        if let Some(image) = &image {
            cache_image(client, bucket, image).await;
            if !succeeded {
                client.cx.remember(|memory| memory.learn_image(bucket, image));
            }
        }
        debits.push(Debit { bucket: bucket.clone(), succeeded, image });
    }
    if failed { Err(Refusal::Unavailable) } else { Ok(debits) }
}

/// Gives a token back. An error is swallowed, and the debit stands.
async fn refund(client: &Client<'_>, bucket: &BucketId) {
    let refund = async || match consume_all(client, from_ref(bucket), -TOKEN).await.remove(0) {
        Ok(_) => forget_image(client, bucket),
        Err(Failure::Refused(_)) => {}
        Err(_) => client.cx.meet(situation::REFUND_FAILED),
    };
    client.cx.summarise(refund).await;
}

/// Takes `amount` from each of these buckets, whatever it holds.
///
/// 0.17 caps a credit, and cannot tell whether the cap has refused it or the bucket is gone. So
/// it sends a refused one once more, without the cap.
pub(super) async fn consume_all(
    client: &Client<'_>,
    buckets: &[BucketId],
    amount: i64,
) -> Vec<Reply> {
    let write = |bucket| Request::Write(consume(bucket, amount));
    let mut replies = client.send_patiently(buckets.iter().map(write).collect()).await;
    let is_refused = |index: &usize| matches!(replies[*index], Err(Failure::Refused(_)));
    let refused = Vec::from_iter((0..buckets.len()).filter(is_refused));
    if amount < 0 && !client.is_old() && !refused.is_empty() {
        let again = refused.iter().map(|index| write(&buckets[*index])).collect();
        let answers = client.send_patiently(again).await;
        refused.into_iter().zip(answers).for_each(|(index, answer)| replies[index] = answer);
    }
    replies
}

async fn expire_owners(client: &Client<'_>, now: Duration) {
    if let Some(deadline) = client.cx.recall(|memory| memory.owners_expire_at) {
        if !client.cx.is_past(deadline).await {
            return;
        }
        client.cx.remember(|memory| memory.forget_owners());
    }
    client.cx.remember(|memory| memory.owners_expire_at = Some(now + OWNER_TTL));
}
