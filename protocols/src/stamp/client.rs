//! One process's view of the table: the reads and writes that every operation shares.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use indexmap::IndexSet;
use reparent_model::dynamo::{
    Consistency, Failure, Item, Key, Name, Reply, Request, Response, Write,
};
use reparent_model::{Cx, Term};

use super::catalog::repair;
use super::items::{BucketId, CASCADE, Entity, Image, Meta, PolicyId, Record, Resource};
use super::settings::Settings;

/// How often the library sends a write again after a transaction conflict.
const CONFLICT_RETRIES: u32 = 3;
const FIRST_BACK_OFF: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub(super) cx: &'a Cx<Stamp>,
    pub(super) stamp: &'a Stamp,
}

impl Client<'_> {
    pub(super) fn is_old(&self) -> bool {
        self.cx.recall(|memory| memory.is_old_client)
    }

    /// Whether this process has a repair. A 0.16 client has none.
    pub(super) fn has(&self, repair: Term) -> bool {
        self.cx.on(repair) && !self.is_old()
    }

    /// META as this client understands it. Reading it teaches the process.
    pub(super) fn take_meta(&self, entity: &Entity, item: Option<&Item>) -> Option<Meta> {
        let mut meta = item.and_then(Meta::live);
        if let Some(meta) = meta.as_mut().filter(|_| self.is_old()) {
            meta.link = meta.link.parent_only();
        }
        self.cx.remember(|memory| memory.learn_meta(entity, meta.as_ref()));
        meta
    }

    /// A bucket as this client understands it.
    pub(super) fn image(&self, item: &Item) -> Image {
        let mut image = Image::of(item);
        if self.is_old() {
            image.stamp.link = image.stamp.link.parent_only();
        }
        image
    }

    pub(super) async fn read_meta(
        &self,
        entity: &Entity,
        consistency: Consistency,
    ) -> Result<Option<Meta>, Failure> {
        let item = self.cx.get(entity.meta_key(), consistency).await?;
        Ok(self.take_meta(entity, item.as_ref()))
    }

    /// The first policy that is set for the bucket's entity and resource.
    pub(super) async fn read_policy(
        &self,
        bucket: &BucketId,
        consistency: Consistency,
    ) -> Result<Option<bool>, Failure> {
        Ok(self.read_policies(&[bucket], consistency).await?[0])
    }

    /// The same for several buckets at once.
    ///
    /// The library reads three items for each. The two defaults could only be absent unless the
    /// scenario sets them, so they are then left out, unless costs matter.
    pub(super) async fn read_policies(
        &self,
        buckets: &[&BucketId],
        consistency: Consistency,
    ) -> Result<Vec<Option<bool>>, Failure> {
        let in_use = |policy: &PolicyId| {
            let is_on_meta = policy.entity().is_some() && self.has(repair::POLICY_ON_META);
            !is_on_meta
                && (matches!(policy, PolicyId::Pair(..))
                    || self.stamp.settings.read_default_policies
                    || self.stamp.policies.contains(policy))
        };
        let levels = |bucket: &&BucketId| {
            PolicyId::levels(&bucket.entity, &bucket.resource).into_iter().filter(in_use)
        };
        let read = async || {
            // A batch may not name a key twice.
            let policies: IndexSet<_> = buckets.iter().flat_map(levels).collect();
            let reads = policies.iter().map(|policy| Request::get(policy.key(), consistency));
            let items = self.read_all(reads.collect()).await?;
            let set =
                |policy: PolicyId| items[policies.get_index_of(&policy)?].as_ref()?.flag(CASCADE);
            Ok(buckets.iter().map(|bucket| levels(bucket).find_map(set)).collect())
        };
        self.cx.summarise(read).await
    }

    /// `BatchGetItem`.
    pub(super) async fn read_all(&self, reads: Vec<Request>) -> Result<Vec<Option<Item>>, Failure> {
        self.cx
            .send_all(reads)
            .await
            .into_iter()
            .map(|reply| reply.map(Response::into_item))
            .collect()
    }

    pub(super) async fn list_buckets(
        &self,
        index: &str,
        partition: &Name,
        prefix: Name,
    ) -> Result<Vec<BucketId>, Failure> {
        let keys: Vec<Key> = self.cx.query_index(index, partition.clone(), prefix).await?;
        Ok(keys.iter().filter_map(Record::bucket).collect())
    }

    /// Sends writes together, and again those that meet a transaction.
    pub(super) async fn send_patiently(&self, requests: Vec<Request>) -> Vec<Reply> {
        let conflicts = vec![Err(Failure::Conflict); requests.len()];
        let attempt = async |(retries, mut replies): (u32, Vec<Reply>)| {
            let open: Vec<_> = (0..replies.len())
                .filter(|index| replies[*index] == Err(Failure::Conflict))
                .collect();
            let answers =
                self.cx.send_all(open.iter().map(|index| requests[*index].clone()).collect()).await;
            open.into_iter().zip(answers).for_each(|(index, answer)| replies[index] = answer);
            if retries == CONFLICT_RETRIES || !replies.contains(&Err(Failure::Conflict)) {
                return Break(replies);
            }
            self.cx.back_off(FIRST_BACK_OFF * 2u32.pow(retries)).await;
            Continue((retries + 1, replies))
        };
        self.cx.iterate((0, conflicts), attempt).await
    }

    /// One write, or a transaction if there are several. Only a transaction is safe to resend.
    pub(super) async fn write_patiently(
        &self,
        mut writes: Vec<Write>,
    ) -> Result<Option<Item>, Failure> {
        let request = if writes.len() == 1 {
            Request::Write(writes.remove(0))
        } else {
            Request::Transact(writes)
        };
        self.send_patiently(vec![request]).await.remove(0).map(Response::into_item)
    }
}

/// Generation-stamped fan-out on DynamoDB.
#[derive(Debug)]
pub struct Stamp {
    pub(super) settings: Settings,
    pub(super) entities: BTreeSet<Entity>,
    pub(super) resources: BTreeSet<Resource>,
    /// The entities whose META an actor may write.
    pub(super) changing: BTreeSet<Entity>,
    /// The policies that some operation sets.
    pub(super) policies: BTreeSet<PolicyId>,
    /// Whether a bucket can run out of tokens.
    pub(super) can_run_dry: bool,
    pub(super) missing_shards: Vec<(usize, String)>,
}
