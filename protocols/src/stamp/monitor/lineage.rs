//! What the monitor remembers of each entity, and what the table says of it.

use std::collections::BTreeMap;

use reparent_model::dynamo::Table;

use crate::stamp::items::{BucketStamp, CASCADE, Entity, Link, Meta, PolicyId, Resource};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StampMonitor {
    pub(super) lineages: BTreeMap<Entity, Lineage>,
}

/// What has happened to one entity, over all its incarnations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Lineage {
    /// Each link that META has held, in order.
    pub(super) held: Vec<Held>,
    /// How often an admin operation has written to the entity.
    pub(super) writes: u32,
    /// How many admin operations have written and not yet ended.
    pub(super) open: u32,
    /// The last write of an admin operation that failed, unless one that began later has succeeded.
    pub(super) abandoned: Option<u32>,
    /// The place in `held` of the latest move that has succeeded.
    pub(super) moved: Option<usize>,
    pub(super) cascades: BTreeMap<Resource, Cascade>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Held {
    pub(super) link: Link,
    /// Whether META had no generation then, so that a stamp with none is a true copy of it.
    pub(super) is_legacy: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Cascade {
    pub(super) is_on: bool,
    /// How often it has been turned off.
    pub(super) lapses: u32,
}

impl StampMonitor {
    pub(super) fn lineage(&self, entity: &Entity) -> &Lineage {
        static NONE: Lineage = Lineage {
            held: Vec::new(),
            writes: 0,
            open: 0,
            abandoned: None,
            moved: None,
            cascades: BTreeMap::new(),
        };
        self.lineages.get(entity).unwrap_or(&NONE)
    }

    pub(super) fn lineage_mut(&mut self, entity: &Entity) -> &mut Lineage {
        self.lineages.entry(entity.clone()).or_default()
    }
}

pub(super) fn meta(table: &Table, entity: &Entity) -> Option<Meta> {
    table.item(&entity.meta_key()).and_then(Meta::live)
}

/// The stamp that the entity's buckets for this resource should have, if it exists.
pub(super) fn true_stamp(
    table: &Table,
    entity: &Entity,
    resource: &Resource,
) -> Option<BucketStamp> {
    let policy = PolicyId::levels(entity, resource)
        .iter()
        .find_map(|policy| table.item(&policy.key())?.flag(CASCADE));
    Some(meta(table, entity)?.stamp_for(resource, policy))
}
