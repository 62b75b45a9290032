//! Acquire without a read: debit the child, and the parent that its stamp names.

use std::slice::from_ref;
use std::time::Duration;

use reparent_model::dynamo::{Condition, Edit, Failure, Reason, Reply, Request, Write};

use super::catalog::{alternative, rule, situation};
use super::client::Client;
use super::items::{BucketId, BucketStamp, CONSUMED, Entity, Image, TOKEN, TOKENS};
use super::op::{Admission, Refusal, Target};
use super::rejection_cache::KnownShort;
use super::slow_pass::SlowStart;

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

/// One token from a bucket that has one. The stamp plays no part in the condition.
pub(super) fn debit(bucket: &BucketId) -> Write {
    consume(bucket, TOKEN).only_if(Condition::at_least(TOKENS, TOKEN))
}

/// Takes `amount` from a bucket that still exists, or gives it back if it is negative.
pub(super) fn consume(bucket: &BucketId, amount: i64) -> Write {
    Write::update(bucket.key(), vec![Edit::add(TOKENS, -amount), Edit::add(CONSUMED, amount)])
        .only_if(Condition::Exists)
}

impl Client<'_> {
    pub(super) async fn acquire(&self, target: &Target) -> Result<Admission, Refusal> {
        match self.cx.summarise(async || self.fast_path(target).await).await? {
            Fast::Admitted(admission) => Ok(admission),
            Fast::Slow(start) => self.slow_pass(&start).await,
        }
    }

    async fn fast_path(&self, target: &Target) -> Result<Fast, Refusal> {
        let now = self.cx.now().await;
        if self.cx.on(alternative::CACHE_TTL) {
            self.expire_owners(now).await;
        }
        let short = self
            .cx
            .summarise(async || self.consult_rejection_cache(&target.bucket(0), now).await)
            .await?;
        let bucket = match target.shard {
            Some(shard) => target.bucket(shard),
            None => self.pick_shard(&target.bucket(0), &short.child).await,
        };
        let remembered = self.cx.recall(|memory| memory.expected_stamp(&bucket));

        // The warm path debits the remembered parent at the same time. The cold path knows of none.
        let mut buckets = vec![bucket];
        if let Some(parent) = remembered.charges() {
            buckets.push(
                self.pick_shard(&BucketId::new(parent, &target.resource, 0), &short.parent).await,
            );
        }
        let mut debits = self.debit_all(&buckets).await?.into_iter();
        let (child, mut parent) = (debits.next().expect("the child was debited"), debits.next());
        if let Some(Debit { bucket, image: Some(image), .. }) = &parent {
            self.cx.remember(|memory| memory.learn_shards(bucket, image.balance.shards));
        }
        let stamp = self.stamp_to_follow(&child, remembered, parent.is_some());

        if !child.succeeded {
            if let Some(parent) = parent.as_ref().filter(|parent| parent.succeeded) {
                self.refund(&parent.bucket).await;
            }
            return self.after_child_failed(child, parent, stamp.cascade, &short, now).await;
        }
        if let Some(overruled) =
            parent.take_if(|parent| self.overrules(&stamp, &parent.bucket.entity))
        {
            self.cx.meet(situation::MEMORY_OVERRULED);
            if overruled.succeeded && self.cx.on(rule::REFUND_OLD_PARENT) {
                self.refund(&overruled.bucket).await;
            }
        }
        if let (None, Some(named)) = (&parent, stamp.charges()) {
            let bucket = self.pick_shard(&BucketId::new(named, &target.resource, 0), &[]).await;
            parent = Some(self.debit_one(bucket).await?);
        }
        match parent {
            Some(parent) if !parent.succeeded => {
                self.after_parent_failed(child.bucket, parent, now).await
            }
            parent => Ok(Fast::Admitted(Admission {
                child: child.bucket,
                parent: parent.map(|parent| parent.bucket),
            })),
        }
    }

    /// The child's stamp, which the process learns; or memory, where the stamp is outdated or, on
    /// the warm path, absent.
    fn stamp_to_follow(&self, child: &Debit, remembered: BucketStamp, warm: bool) -> BucketStamp {
        let Some(image) = &child.image else { return remembered };
        self.cx.remember(|memory| memory.learn_image(&child.bucket, image));
        if self.cx.recall(|memory| memory.is_outdated(&child.bucket.entity, &image.stamp.link)) {
            self.cx.meet(situation::IMAGE_OUTDATED);
            return remembered;
        }
        if !warm || image.stamp.is_present() {
            return image.stamp.clone();
        }
        // To a 0.16 client, a root's stamp looks like none.
        if self.is_old() {
            self.cx.meet(situation::OLD_CLIENT_KEPT_DEBIT);
        }
        remembered
    }

    /// Whether `stamp` says that `debited` was the wrong parent. A 0.16 client hears it only if the
    /// stamp turns the cascade off.
    fn overrules(&self, stamp: &BucketStamp, debited: &Entity) -> bool {
        let contradicts =
            if self.is_old() { !stamp.cascade } else { stamp.charges() != Some(debited) };
        if !contradicts && stamp.charges() != Some(debited) {
            self.cx.meet(situation::OLD_CLIENT_KEPT_DEBIT);
        }
        contradicts && self.cx.on(rule::ITEM_OVERRULES_CACHE)
    }

    async fn after_child_failed(
        &self,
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
            let Some(shard) = self.cx.pick(&untried).await else { break };
            untried.retain(|other| *other != shard);
            let sibling = self.debit_one(child.bucket.sibling(shard)).await?;
            match &sibling.image {
                None => return slow(sibling.bucket),
                Some(_) if !sibling.succeeded => {}
                Some(image) if image.stamp.charges().is_some() => {
                    self.refund(&sibling.bucket).await;
                    return slow(sibling.bucket);
                }
                Some(_) => {
                    self.cx.meet(situation::SIBLING_ADMITTED);
                    return Ok(Fast::Admitted(Admission { child: sibling.bucket, parent: None }));
                }
            }
        }
        if self.stamp.settings.is_short(&balance, now) {
            return Err(Refusal::Short(child.bucket.entity));
        }
        if cascades && balance.shards > 1 {
            // The library sends a cascading acquire on to another shard.
            let others: Vec<_> =
                (0..balance.shards).filter(|shard| *shard != child.bucket.shard).collect();
            let shard = self.cx.pick(if untried.is_empty() { &others } else { &untried }).await;
            return slow(child.bucket.sibling(shard.unwrap_or_default()));
        }
        slow(child.bucket)
    }

    /// The child is debited and the parent is not. META is not read before rejecting.
    async fn after_parent_failed(
        &self,
        child: BucketId,
        parent: Debit,
        now: Duration,
    ) -> Result<Fast, Refusal> {
        let verdict = match &parent.image {
            None => Ok(Some(parent.bucket)),
            Some(image) if self.stamp.settings.is_short(&image.balance, now) => {
                Err(Refusal::Short(parent.bucket.entity))
            }
            Some(_) => {
                match self.cx.summarise(async || self.parent_only_pass(&parent.bucket).await).await
                {
                    Ok(true) => {
                        return Ok(Fast::Admitted(Admission {
                            child,
                            parent: Some(parent.bucket),
                        }));
                    }
                    not_admitted => not_admitted.map(|_| None),
                }
            }
        };
        self.refund(&child).await;
        verdict.map(|parent| Fast::Slow(SlowStart { child, parent }))
    }

    /// One of the shards that this process knows of, not among `avoid` if it can help it.
    pub(super) async fn pick_shard(&self, bucket: &BucketId, avoid: &[u32]) -> BucketId {
        let all: Vec<_> = (0..self.cx.recall(|memory| memory.shards(bucket))).collect();
        let roomy: Vec<_> = all.iter().copied().filter(|shard| !avoid.contains(shard)).collect();
        bucket.sibling(
            self.cx.pick(if roomy.is_empty() { &all } else { &roomy }).await.unwrap_or_default(),
        )
    }

    async fn debit_one(&self, bucket: BucketId) -> Result<Debit, Refusal> {
        Ok(self.debit_all(&[bucket]).await?.remove(0))
    }

    /// Debits these buckets together. If one ends in an error, no other is refunded.
    async fn debit_all(&self, buckets: &[BucketId]) -> Result<Vec<Debit>, Refusal> {
        let requests = buckets.iter().map(|bucket| Request::Write(debit(bucket)));
        let (mut debits, mut failed) = (Vec::new(), false);
        for (bucket, reply) in buckets.iter().zip(self.send_patiently(requests.collect()).await) {
            let succeeded = reply.is_ok();
            let item = match reply {
                Ok(response) => response.into_item(),
                Err(Failure::Refused(mut reasons)) => reasons.pop().and_then(Reason::into_item),
                Err(failure) => {
                    failed |= failure != Failure::Conflict;
                    None
                }
            };
            let image = item.map(|item| self.image(&item));
            if let Some(image) = &image {
                self.cache_image(bucket, image).await;
                if !succeeded {
                    self.cx.remember(|memory| memory.learn_image(bucket, image));
                }
            }
            debits.push(Debit { bucket: bucket.clone(), succeeded, image });
        }
        if failed { Err(Refusal::Unavailable) } else { Ok(debits) }
    }

    /// Gives a token back. An error is swallowed, and the debit stands.
    async fn refund(&self, bucket: &BucketId) {
        let refund = async || match self.consume_all(from_ref(bucket), -TOKEN).await.remove(0) {
            Ok(_) => self.forget_image(bucket),
            Err(Failure::Refused(_)) => {}
            Err(_) => self.cx.meet(situation::REFUND_FAILED),
        };
        self.cx.summarise(refund).await;
    }

    /// Takes `amount` from each of these buckets, whatever it holds.
    ///
    /// 0.17 caps a credit, and cannot tell whether the cap has refused it or the bucket is gone. So
    /// it sends a refused one once more, without the cap.
    pub(super) async fn consume_all(&self, buckets: &[BucketId], amount: i64) -> Vec<Reply> {
        let write = |bucket| Request::Write(consume(bucket, amount));
        let mut replies = self.send_patiently(buckets.iter().map(write).collect()).await;
        let is_refused = |index: &usize| matches!(replies[*index], Err(Failure::Refused(_)));
        let refused = Vec::from_iter((0..buckets.len()).filter(is_refused));
        if amount < 0 && !self.is_old() && !refused.is_empty() {
            let again = refused.iter().map(|index| write(&buckets[*index])).collect();
            let answers = self.send_patiently(again).await;
            refused.into_iter().zip(answers).for_each(|(index, answer)| replies[index] = answer);
        }
        replies
    }

    async fn expire_owners(&self, now: Duration) {
        if let Some(deadline) = self.cx.recall(|memory| memory.owners_expire_at) {
            if !self.cx.is_past(deadline).await {
                return;
            }
            self.cx.remember(|memory| memory.forget_owners());
        }
        self.cx.remember(|memory| memory.owners_expire_at = Some(now + OWNER_TTL));
    }
}
