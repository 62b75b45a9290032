//! What a process remembers. Apart from the rejection cache, none of it expires.

use std::collections::BTreeMap;
use std::time::Duration;

use super::items::{BucketId, BucketStamp, Entity, Image, Link, Meta, Resource};
use super::lease::Lease;
use super::narrate::link;
use super::rejection_cache::CachedImage;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    pub(super) is_old_client: bool,
    owners: BTreeMap<Entity, Owner>,
    /// The latest generation and incarnation seen of each entity.
    newest: BTreeMap<Entity, Link>,
    cascades: BTreeMap<(Entity, Resource), bool>,
    shards: BTreeMap<(Entity, Resource), u32>,
    pub(super) images: BTreeMap<BucketId, CachedImage>,
    pub(super) lease: Option<Lease>,
    /// Set only under the `cache-ttl` alternative.
    pub(super) owners_expire_at: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Owner {
    cascade: bool,
    parent: Option<Entity>,
}

impl Memory {
    /// Whether this process has seen a later generation of the same incarnation.
    pub(super) fn is_outdated(&self, entity: &Entity, link: &Link) -> bool {
        self.newest.get(entity).is_some_and(|newest| link.is_behind(newest))
    }

    /// The stamp that this process would expect on `bucket`.
    pub(super) fn expected_stamp(&self, bucket: &BucketId) -> BucketStamp {
        let owner = self.owners.get(&bucket.entity).cloned().unwrap_or_default();
        let cascade = self.cascades.get(&bucket.pair()).copied().unwrap_or(owner.cascade);
        BucketStamp { cascade, link: Link { parent: owner.parent, ..Link::default() } }
    }

    pub(super) fn shards(&self, bucket: &BucketId) -> u32 {
        self.shards.get(&bucket.pair()).copied().unwrap_or(1)
    }

    /// Learns from a read of META. A miss keeps `newest`.
    pub(super) fn learn_meta(&mut self, entity: &Entity, meta: Option<&Meta>) {
        match meta {
            Some(meta) => _ = self.learn_owner(entity, meta.cascade, &meta.link),
            None => _ = self.owners.remove(entity),
        }
    }

    /// Learns from a bucket that a debit returned.
    pub(super) fn learn_image(&mut self, bucket: &BucketId, image: &Image) {
        let BucketStamp { cascade, link } = &image.stamp;
        self.learn_shards(bucket, image.balance.shards);
        if self.learn_owner(&bucket.entity, *cascade, link) && image.stamp.is_present() {
            self.learn_cascade(bucket, *cascade);
        }
    }

    /// Returns whether there was anything to learn: what is outdated teaches nothing.
    fn learn_owner(&mut self, entity: &Entity, cascade: bool, link: &Link) -> bool {
        if self.is_outdated(entity, link) {
            return false;
        }
        self.owners.insert(entity.clone(), Owner { cascade, parent: link.parent.clone() });
        if link.generation.is_some() {
            self.newest.insert(entity.clone(), Link { parent: None, ..link.clone() });
        }
        true
    }

    pub(super) fn learn_cascade(&mut self, bucket: &BucketId, cascade: bool) {
        self.cascades.insert(bucket.pair(), cascade);
    }

    pub(super) fn learn_shards(&mut self, bucket: &BucketId, shards: u32) {
        if shards > self.shards(bucket) {
            self.shards.insert(bucket.pair(), shards);
        }
    }

    pub(super) fn forget_cascades(&mut self, entity: &Entity) {
        self.cascades.retain(|(owner, _), _| owner != entity);
    }

    /// Each thing that it holds, in words.
    pub(super) fn inspect(&self) -> Vec<(String, String)> {
        let on = |cascade: &bool| if *cascade { "cascades" } else { "does not cascade" };
        let mut held =
            Vec::from_iter(self.is_old_client.then(|| ("its version".into(), "0.16".into())));
        for (entity, Owner { cascade, parent }) in &self.owners {
            let generation = self.newest.get(entity).and_then(|newest| newest.generation);
            let known = Link { parent: parent.clone(), generation, incarnation: None };
            held.push((entity.to_string(), format!("{}, {}", link(&known), on(cascade))));
        }
        for ((entity, resource), cascade) in &self.cascades {
            held.push((format!("the policy of {entity}/{}", resource.0), on(cascade).into()));
        }
        for ((entity, resource), shards) in &self.shards {
            held.push((format!("the shards of {entity}/{}", resource.0), shards.to_string()));
        }
        held.extend(
            self.images
                .iter()
                .map(|(bucket, image)| (format!("an image of {bucket}"), image.to_string())),
        );
        held.extend(self.lease.iter().map(|lease| ("a lease".into(), lease.to_string())));
        held
    }

    pub(super) fn forget_owners(&mut self) {
        self.owners.clear();
        self.cascades.clear();
    }
}
