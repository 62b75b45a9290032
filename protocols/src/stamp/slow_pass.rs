//! Acquire by reading first: the slow pass and its plan.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use reparent_model::dynamo::Consistency::{Eventual, Strong};
use reparent_model::dynamo::{Name, Request};

use super::catalog::{alternative, situation};
use super::client::Client;
use super::commit::Loss;
use super::items::{Balance, BucketId, BucketStamp};
use super::op::{Admission, Refusal, Target};

/// The shard that a slow pass works on, and the parent's if the fast path found that one missing.
#[derive(Hash)]
pub(super) struct SlowStart {
    pub(super) child: BucketId,
    pub(super) parent: Option<BucketId>,
}

/// What a slow pass means to do to one bucket.
#[derive(Clone, Hash)]
pub(super) struct Part {
    pub(super) bucket: BucketId,
    /// Its own owner's stamp; `None` if no META was read.
    pub(super) stamp: Option<BucketStamp>,
    /// Its balance as read, or the one it will be created with.
    pub(super) balance: Balance,
    pub(super) exists: bool,
    pub(super) refill: i64,
}

impl Client<'_> {
    pub(super) async fn slow_acquire(&self, target: &Target) -> Result<Admission, Refusal> {
        let child = match target.shard {
            Some(shard) => target.bucket(shard),
            None => self.pick_shard(&target.bucket(0), &[]).await,
        };
        self.slow_pass(&SlowStart { child, parent: None }).await
    }

    /// Plans and commits. Having lost to a move it plans once more, and a second loss rejects.
    pub(super) async fn slow_pass(&self, start: &SlowStart) -> Result<Admission, Refusal> {
        let attempt = async |again: bool| {
            let plan = match self.cx.summarise(async || self.plan(start, again).await).await {
                Ok(plan) => plan,
                Err(refusal) => return Break(Err(refusal)),
            };
            let admission = Admission {
                child: plan[0].bucket.clone(),
                parent: plan.get(1).map(|part| part.bucket.clone()),
            };
            match self.commit(&plan).await {
                Ok(()) => Break(Ok(admission)),
                Err(Loss::ToMove) if again => Break(Err(Refusal::Contended)),
                Err(Loss::ToMove) => {
                    self.cx.meet(situation::REPLANNED);
                    Continue(true)
                }
                Err(Loss::Refused(refusal)) => Break(Err(refusal)),
            }
        };
        self.cx.iterate(false, attempt).await
    }

    /// The child's part, and the parent's if it cascades. A rejection restamps nothing.
    async fn plan(&self, start: &SlowStart, again: bool) -> Result<Vec<Part>, Refusal> {
        let now = self.cx.now().await;
        let mut plan = vec![self.read_part(&start.child, again, now).await?];
        if let Some(parent) = plan[0].stamp.as_ref().and_then(BucketStamp::charges) {
            let bucket = match start.parent.clone().filter(|missing| missing.entity == *parent) {
                Some(missing) => missing,
                None => {
                    self.pick_shard(&BucketId::new(parent, &start.child.resource, 0), &[]).await
                }
            };
            plan.push(self.read_part(&bucket, again, now).await?);
        }
        if let Some(short) =
            plan.iter().find(|part| self.stamp.settings.is_short(&part.balance, now))
        {
            self.cx.meet(situation::SLOW_PASS_REJECTED);
            return Err(Refusal::Short(short.bucket.entity.clone()));
        }
        Ok(plan)
    }

    /// Reads the policy, META and the bucket, all eventually; and META again, strongly, for a
    /// second plan. The plan uses this META even when memory knows better.
    async fn read_part(
        &self,
        bucket: &BucketId,
        again: bool,
        now: Duration,
    ) -> Result<Part, Refusal> {
        let read = async || {
            let policy = self.read_policy(bucket, Eventual).await?;
            let read_both = async || {
                let consistency =
                    if self.cx.on(alternative::STRONG_SLOW_READ) { Strong } else { Eventual };
                let projection = Some(Balance::ATTRIBUTES.map(Name::from).to_vec());
                let read_bucket =
                    Request::Get { key: bucket.key(), consistency: Eventual, projection };
                let items = self
                    .read_all(vec![
                        Request::get(bucket.entity.meta_key(), consistency),
                        read_bucket,
                    ])
                    .await?;
                let meta = self.take_meta(&bucket.entity, items[0].as_ref());
                Ok::<_, Refusal>((meta.filter(|_| !again), items[1].as_ref().map(Balance::of)))
            };
            let (mut meta, found) = self.cx.summarise(read_both).await?;
            if again {
                meta = self.read_meta(&bucket.entity, Strong).await?;
            }
            if meta.is_none() {
                self.cx.meet(situation::META_NOT_FOUND);
            }
            let balance = found.unwrap_or_else(|| self.new_balance(bucket, now));
            Ok(Part {
                bucket: bucket.clone(),
                stamp: meta.map(|meta| meta.stamp_for(&bucket.resource, policy)),
                balance,
                exists: found.is_some(),
                refill: self.stamp.settings.refill(&balance, now),
            })
        };
        self.cx.summarise(read).await
    }

    fn new_balance(&self, bucket: &BucketId, now: Duration) -> Balance {
        let shards = self
            .cx
            .recall(|memory| memory.shards(bucket))
            .max((bucket.shard + 1).next_power_of_two());
        Balance {
            tokens: self.stamp.settings.share(shards),
            refilled_ms: now.as_millis() as i64,
            shards,
        }
    }

    /// Refills and debits the parent alone, after the fast path has debited the child. It restamps
    /// the parent but not the child, and never plans again. Returns whether it took the token.
    pub(super) async fn parent_only_pass(&self, parent: &BucketId) -> Result<bool, Refusal> {
        self.cx.meet(situation::PARENT_ONLY_PASS);
        let now = self.cx.now().await;
        let part = self.read_part(parent, false, now).await?;
        if !part.exists || self.stamp.settings.is_short(&part.balance, now) {
            return Ok(false);
        }
        match self.commit(&[part]).await {
            Err(Loss::Refused(Refusal::Unavailable)) => Err(Refusal::Unavailable),
            committed => Ok(committed.is_ok()),
        }
    }
}
