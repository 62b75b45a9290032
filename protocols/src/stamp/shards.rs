//! Splitting a bucket, the aggregator's clones, and setting a bucket's tokens outright.

use std::ops::Range;

use reparent_model::dynamo::Consistency::Strong;
use reparent_model::dynamo::{Condition, Edit, Failure, Reason, Request, Write};

use super::catalog::{rule, situation};
use super::client::Client;
use super::items::{Balance, BucketId, Image, MAX_SHARDS, REFILLED, SHARDS, TOKEN, TOKENS};
use super::op::{Refusal, Target};
use super::pins::meta_check;

type Done = Result<(), Refusal>;

impl Client<'_> {
    /// Doubles shard 0's count by compare-and-set. Losing to another split is as good as winning.
    pub(super) async fn split(&self, target: &Target) -> Done {
        let first = target.bucket(0);
        let shards = self.count_shards(&first).await?.ok_or(Refusal::NoBucket)?;
        if shards >= MAX_SHARDS {
            return Ok(());
        }
        let double = Write::update(first.key(), vec![Edit::set(SHARDS, i64::from(shards * 2))]);
        let stored = match self
            .write_patiently(vec![double.only_if(Condition::equal(SHARDS, i64::from(shards)))])
            .await
        {
            Ok(doubled) => {
                // Best effort: the aggregator does the same.
                _ = self.raise_counts(&first, 1..shards, shards * 2).await;
                doubled
            }
            Err(Failure::Refused(mut reasons)) => reasons.pop().and_then(Reason::into_item),
            Err(failure) => return Err(failure.into()),
        };
        let shards = Balance::of(&stored.ok_or(Refusal::NoBucket)?).shards;
        self.cx.remember(|memory| memory.learn_shards(&first, shards));
        Ok(())
    }

    async fn count_shards(&self, bucket: &BucketId) -> Result<Option<u32>, Failure> {
        let count = async || {
            Ok(self.cx.get(bucket.key(), Strong).await?.map(|item| Balance::of(&item).shards))
        };
        self.cx.summarise(count).await
    }

    /// Tells the shards that were there before a split how many there are now.
    async fn raise_counts(
        &self,
        first: &BucketId,
        shards: Range<u32>,
        count: u32,
    ) -> Result<(), Failure> {
        let raise = |shard| {
            let update = Write::update(
                first.sibling(shard).key(),
                vec![Edit::set(SHARDS, i64::from(count))],
            );
            Request::Write(update.only_if(Condition::below(SHARDS, i64::from(count))))
        };
        let raise_all = async || {
            let replies = self.cx.send_all(shards.clone().map(raise).collect()).await;
            let mut failures = replies.into_iter().filter_map(Result::err);
            failures.find(|failure| !matches!(failure, Failure::Refused(_))).map_or(Ok(()), Err)
        };
        self.cx.summarise(raise_all).await
    }

    /// The aggregator: for each split in the stream, copies its image to each new shard.
    pub(super) async fn clone_shards(&self, target: &Target) -> Done {
        let first = target.bucket(0);
        let read_splits = async || {
            let records = self.cx.stream(first.key()).await?.into_iter();
            let splits = records.filter_map(|split| {
                Some((Balance::of(&split.before?).shards, Image::of(&split.after?)))
            });
            Ok::<Vec<_>, Failure>(splits.collect())
        };
        for (before, image) in self.cx.summarise(read_splits).await? {
            let after = image.balance.shards;
            self.raise_counts(&first, 1..before, after).await?;
            for shard in
                (before..after).filter(|shard| target.shard.is_none_or(|only| only == *shard))
            {
                self.cx
                    .summarise(async || self.clone_shard(&first.sibling(shard), &image).await)
                    .await?;
            }
        }
        Ok(())
    }

    /// A cancelled clone is skipped: a client creates the shard when it needs it.
    async fn clone_shard(&self, bucket: &BucketId, image: &Image) -> Done {
        let balance =
            Balance { tokens: self.stamp.settings.share(image.balance.shards), ..image.balance };
        let copy = bucket.item(&Image { balance, ..image.clone() }, 0);
        let mut writes = vec![Write::put(bucket.key(), copy).only_if(Condition::absent())];
        if self.cx.on(rule::CHECK_CLONE) {
            writes.push(meta_check(&bucket.entity, Some(&image.stamp.link)));
        }
        writes.extend(self.directory_entry(bucket));
        match self.cx.transact(writes).await {
            Ok(()) => self.cx.meet(situation::SHARD_CLONED),
            Err(Failure::Refused(reasons)) if matches!(reasons.get(1), Some(Reason::Failed(_))) => {
                self.cx.meet(situation::CLONE_CANCELLED);
            }
            Err(Failure::Refused(_) | Failure::Conflict) => {}
            Err(failure) => return Err(failure.into()),
        }
        Ok(())
    }

    /// Stands for traffic that uses up the named shard, or every shard.
    pub(super) async fn exhaust(&self, target: &Target) -> Done {
        let shards = match target.shard {
            Some(shard) => shard..shard + 1,
            None => 0..self.count_shards(&target.bucket(0)).await?.unwrap_or(1),
        };
        for shard in shards {
            let bucket = target.bucket(shard);
            if !self.empty(&bucket).await? {
                self.cx
                    .summarise(async || {
                        self.slow_acquire(&Target { shard: Some(shard), ..target.clone() })
                            .await
                            .map(drop)
                    })
                    .await?;
                self.empty(&bucket).await?.then_some(()).ok_or(Refusal::NoBucket)?;
            }
        }
        Ok(())
    }

    /// Returns whether the bucket exists.
    async fn empty(&self, bucket: &BucketId) -> Result<bool, Failure> {
        let empty = async || {
            let edits = vec![
                Edit::set(TOKENS, 0),
                Edit::set(REFILLED, self.cx.now().await.as_millis() as i64),
            ];
            match self.cx.write(Write::update(bucket.key(), edits).only_if(Condition::Exists)).await
            {
                Err(Failure::Refused(_)) => Ok(false),
                written => written.map(|_| true),
            }
        };
        self.cx.summarise(empty).await
    }

    pub(super) async fn top_up(&self, bucket: &BucketId) -> Done {
        self.cx
            .write(
                Write::update(bucket.key(), vec![Edit::set(TOKENS, TOKEN)])
                    .only_if(Condition::Exists),
            )
            .await?;
        Ok(())
    }
}
