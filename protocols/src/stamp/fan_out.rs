//! Restamping buckets after a move or a policy change.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use reparent_model::dynamo::{Condition, Consistency, Failure, Request, Write};

use super::catalog::{alternative, repair, rule, situation};
use super::client::Client;
use super::items::{BY_RESOURCE, BucketId, BucketStamp, Entity, Meta, PolicyId, Resource};
use super::op::Refusal;
use super::pins::strong_pin;

/// How long `delayed-last-pass` waits for replicas.
const REPLICATION_WINDOW: Duration = Duration::from_secs(1);

/// How far a fan-out has got.
#[derive(Default, Hash)]
struct Progress {
    passes_begun: u32,
    to_stamp: VecDeque<BucketId>,
    listed: BTreeSet<BucketId>,
    /// META is read once, so the fan-out stamps what it found then: perhaps a later move's parent.
    metas: BTreeMap<Entity, Option<Meta>>,
    policies: BTreeMap<(Entity, Resource), Option<bool>>,
}

impl Client<'_> {
    /// Restamps the buckets in `scope`. As written, nothing resumes a fan-out that fails.
    pub(super) async fn fan_out(&self, scope: &PolicyId) -> Result<(), Refusal> {
        let is_listed_in_full = scope.entity().is_some() && self.has(repair::BUCKET_DIRECTORY);
        let repeats = self.cx.on(rule::SECOND_PASS) && !is_listed_in_full;
        let passes = if repeats { self.stamp.settings.fan_out_passes } else { 1 };
        // To clear the marker of a generation, the buckets must be listed after that is read.
        let mut start = Progress::default();
        let is_whole = matches!(scope, PolicyId::Entity(_));
        let marked = scope.entity().filter(|_| is_whole && self.marker().is_some());
        if let Some(entity) = marked {
            let read = async || self.read_meta(entity, self.fan_out_consistency()).await;
            start.metas.insert(entity.clone(), self.cx.summarise(read).await?);
        }
        let marked = marked.and_then(|entity| Some((entity, start.metas[entity].clone()?)));
        let step = async |mut progress: Progress| {
            let stepped = if !progress.to_stamp.is_empty() {
                self.stamp_next(&mut progress).await
            } else if progress.passes_begun < passes {
                self.begin_pass(scope, &mut progress, passes).await
            } else {
                return Break(Ok(()));
            };
            stepped.map_or_else(|refusal| Break(Err(refusal)), |()| Continue(progress))
        };
        self.cx.iterate(start, step).await?;
        if let Some((entity, read)) = marked {
            self.cx.summarise(async || self.clear_marker(entity, &read).await).await;
        }
        Ok(())
    }

    fn fan_out_consistency(&self) -> Consistency {
        if self.cx.on(rule::STRONG_FAN_OUT_READ) {
            Consistency::Strong
        } else {
            Consistency::Eventual
        }
    }

    /// Lists the buckets, and queues those not yet tried.
    async fn begin_pass(
        &self,
        scope: &PolicyId,
        progress: &mut Progress,
        passes: u32,
    ) -> Result<(), Refusal> {
        progress.passes_begun += 1;
        if progress.passes_begun == passes && self.cx.on(alternative::DELAYED_LAST_PASS) {
            self.cx.sleep(REPLICATION_WINDOW).await;
            progress.listed.clear();
        }
        let buckets = match scope {
            PolicyId::Entity(entity) => self.buckets_of(entity, None).await,
            PolicyId::Pair(entity, resource) => self.buckets_of(entity, Some(resource)).await,
            PolicyId::Resource(resource) => {
                self.list_buckets(BY_RESOURCE, &resource.0, "".into()).await
            }
        }?;
        progress.to_stamp =
            buckets.into_iter().filter(|bucket| progress.listed.insert(bucket.clone())).collect();
        Ok(())
    }

    async fn stamp_next(&self, progress: &mut Progress) -> Result<(), Refusal> {
        let together = progress.to_stamp.len().min(self.stamp.settings.fan_out_concurrency);
        let buckets: Vec<_> = progress.to_stamp.drain(..together).collect();
        self.read_owners(&buckets, progress).await?;
        let mut writes = Vec::new();
        for bucket in &buckets {
            // A bucket whose entity is gone gets no stamp.
            let Some(meta) = &progress.metas[&bucket.entity] else { continue };
            let stamp = meta.stamp_for(&bucket.resource, progress.policies[&bucket.pair()]);
            if stamp.link.parent.is_some() {
                self.cx.remember(|memory| memory.learn_cascade(bucket, stamp.cascade));
            }
            writes.push(Request::Write(self.restamp(bucket, &stamp)));
        }
        for reply in self.cx.send_all(writes).await {
            match reply {
                Ok(_) => {}
                Err(Failure::Refused(_)) => self.cx.meet(situation::STAMP_REFUSED),
                Err(_) => return Err(Refusal::FanOutIncomplete),
            }
        }
        Ok(())
    }

    /// Reads whichever METAs and policies of `buckets` this fan-out has not read yet.
    async fn read_owners(
        &self,
        buckets: &[BucketId],
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let consistency = self.fan_out_consistency();
        for BucketId { entity, .. } in buckets {
            if !progress.metas.contains_key(entity) {
                progress.metas.insert(entity.clone(), self.read_meta(entity, consistency).await?);
            }
        }
        let unread: Vec<_> = buckets
            .iter()
            .filter(|bucket| !progress.policies.contains_key(&bucket.pair()))
            .collect();
        let policies = self.read_policies(&unread, consistency).await?;
        progress.policies.extend(unread.iter().map(|bucket| bucket.pair()).zip(policies));
        Ok(())
    }

    /// Writes a stamp from a strong read. It leaves the slow pass's lock alone.
    pub(super) fn restamp(&self, bucket: &BucketId, stamp: &BucketStamp) -> Write {
        if self.is_old() {
            self.cx.meet(situation::OLD_CLIENT_FANS_OUT);
        }
        let pin =
            if self.cx.on(rule::PIN_FAN_OUT) { strong_pin(&stamp.link) } else { Condition::NONE };
        Write::update(bucket.key(), stamp.edits()).only_if(Condition::Exists.and(pin))
    }
}
