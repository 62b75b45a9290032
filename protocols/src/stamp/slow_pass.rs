//! Acquire by reading first: the slow pass and its plan.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use reparent_model::dynamo::Consistency::{Eventual, Strong};
use reparent_model::dynamo::{Name, Request};

use super::catalog::{alternative, situation};
use super::client::Client;
use super::commit::{Loss, Part, commit};
use super::items::{Balance, BucketId, BucketStamp, Meta};
use super::op::{Admission, Refusal, Target};

type Acquired = Result<Admission, Refusal>;

/// The shard that a slow pass works on, and the parent's if the fast path found that one missing.
#[derive(Hash)]
pub(super) struct SlowStart {
    pub(super) child: BucketId,
    pub(super) parent: Option<BucketId>,
}

pub(super) async fn slow_acquire(client: &Client<'_>, target: &Target) -> Acquired {
    let child = match target.shard {
        Some(shard) => target.bucket(shard),
        None => pick_shard(client, &target.bucket(0), &[]).await,
    };
    slow_pass(client, &SlowStart { child, parent: None }).await
}

/// Plans and commits. Having lost to a move it plans once more, and a second loss rejects.
pub(super) async fn slow_pass(client: &Client<'_>, start: &SlowStart) -> Acquired {
    client.cx.iterate(false, async |again| plan_and_commit(client, start, again).await).await
}

async fn plan_and_commit(
    client: &Client<'_>,
    start: &SlowStart,
    again: bool,
) -> ControlFlow<Acquired, bool> {
    let plan = match client.cx.summarise(async || plan(client, start, again).await).await {
        Ok(plan) => plan,
        Err(refusal) => return Break(Err(refusal)),
    };
    match commit(client, &plan).await {
        Ok(()) => Break(Ok(Admission {
            child: plan[0].bucket.clone(),
            parent: plan.get(1).map(|part| part.bucket.clone()),
        })),
        Err(Loss::ToMove) if again => Break(Err(Refusal::Contended)),
        Err(Loss::ToMove) => {
            client.cx.meet(situation::REPLANNED);
            Continue(true)
        }
        Err(Loss::Refused(refusal)) => Break(Err(refusal)),
    }
}

/// The child's part, and the parent's if it cascades. A rejection restamps nothing.
async fn plan(client: &Client<'_>, start: &SlowStart, again: bool) -> Result<Vec<Part>, Refusal> {
    let now = client.cx.now().await;
    let mut plan = vec![read_part(client, &start.child, again, now).await?];
    if let Some(parent) = plan[0].stamp.as_ref().and_then(BucketStamp::charges) {
        let bucket = match start.parent.clone().filter(|missing| missing.entity == *parent) {
            Some(missing) => missing,
            None => pick_shard(client, &BucketId::new(parent, &start.child.resource, 0), &[]).await,
        };
        plan.push(read_part(client, &bucket, again, now).await?);
    }
    if let Some(short) = plan.iter().find(|part| client.stamp.settings.is_short(&part.balance, now))
    {
        client.cx.meet(situation::SLOW_PASS_REJECTED);
        return Err(Refusal::Short(short.bucket.entity.clone()));
    }
    Ok(plan)
}

/// Reads the policy, META and the bucket, all eventually; and META again, strongly, for a
/// second plan. The plan uses this META even when memory knows better.
async fn read_part(
    client: &Client<'_>,
    bucket: &BucketId,
    again: bool,
    now: Duration,
) -> Result<Part, Refusal> {
    let read = async || {
        let policy = client.read_policy(bucket, Eventual).await?;
        let (mut meta, found) = read_meta_and_bucket(client, bucket, again).await?;
        if again {
            meta = client.read_meta(&bucket.entity, Strong).await?;
        }
        if meta.is_none() {
            client.cx.meet(situation::META_NOT_FOUND);
        }
        let balance = found.unwrap_or_else(|| new_balance(client, bucket, now));
        Ok(Part {
            bucket: bucket.clone(),
            stamp: meta.map(|meta| meta.stamp_for(&bucket.resource, policy)),
            balance,
            exists: found.is_some(),
            refill: client.stamp.settings.refill(&balance, now),
        })
    };
    client.cx.summarise(read).await
}

/// One batch. A second plan has no use for this META, so runs that differ only in it are merged.
async fn read_meta_and_bucket(
    client: &Client<'_>,
    bucket: &BucketId,
    again: bool,
) -> Result<(Option<Meta>, Option<Balance>), Refusal> {
    let consistency = if client.cx.on(alternative::STRONG_SLOW_READ) { Strong } else { Eventual };
    let read = async || {
        let projection = Some(Balance::ATTRIBUTES.map(Name::from).to_vec());
        let balance = Request::Get { key: bucket.key(), consistency: Eventual, projection };
        let meta = Request::get(bucket.entity.meta_key(), consistency);
        let items = client.read_all(vec![meta, balance]).await?;
        let meta = client.take_meta(&bucket.entity, items[0].as_ref());
        Ok((meta.filter(|_| !again), items[1].as_ref().map(Balance::of)))
    };
    client.cx.summarise(read).await
}

fn new_balance(client: &Client<'_>, bucket: &BucketId, now: Duration) -> Balance {
    let shards = client
        .cx
        .recall(|memory| memory.shards(bucket))
        .max((bucket.shard + 1).next_power_of_two());
    Balance {
        tokens: client.stamp.settings.share(shards),
        refilled_ms: now.as_millis() as i64,
        shards,
    }
}

/// Refills and debits the parent alone, after the fast path has debited the child. It restamps
/// the parent but not the child, and never plans again. Returns whether it took the token.
pub(super) async fn parent_only_pass(
    client: &Client<'_>,
    parent: &BucketId,
) -> Result<bool, Refusal> {
    client.cx.meet(situation::PARENT_ONLY_PASS);
    let now = client.cx.now().await;
    let part = read_part(client, parent, false, now).await?;
    if !part.exists || client.stamp.settings.is_short(&part.balance, now) {
        return Ok(false);
    }
    match commit(client, &[part]).await {
        Err(Loss::Refused(Refusal::Unavailable)) => Err(Refusal::Unavailable),
        committed => Ok(committed.is_ok()),
    }
}

/// One of the shards that this process knows of, not among `avoid` if it can help it.
pub(super) async fn pick_shard(client: &Client<'_>, bucket: &BucketId, avoid: &[u32]) -> BucketId {
    let all: Vec<_> = (0..client.cx.recall(|memory| memory.shards(bucket))).collect();
    let roomy: Vec<_> = all.iter().copied().filter(|shard| !avoid.contains(shard)).collect();
    bucket.sibling(
        client.cx.pick(if roomy.is_empty() { &all } else { &roomy }).await.unwrap_or_default(),
    )
}
