//! What is in the table: META, buckets, policies, the version record and the audit log.

use std::fmt;

use reparent_model::dynamo::{Edit, Item, Key, Name, Schema};
use smol_str::format_smolstr;

pub(super) const PARENT: &str = "parent_id";
pub(super) const CASCADE: &str = "cascade";
pub(super) const GENERATION: &str = "pgen";
pub(super) const INCARNATION: &str = "pinc";
/// On META from a 0.16 client, where it stands in for the incarnation.
pub(super) const CREATED_AT: &str = "created_at";
pub(super) const TOKENS: &str = "tk";
pub(super) const CONSUMED: &str = "tc";
/// The time of the last refill, which is also the slow pass's lock.
pub(super) const REFILLED: &str = "rf";
pub(super) const SHARDS: &str = "shard_count";
/// On a META that is a tombstone.
pub(super) const DELETED: &str = "deleted";
/// On a META whose fan-out is owed. It is also the name and both keys of an index of those.
pub(super) const MARKER: &str = "fan_out";
/// What the name of a policy on META begins with.
const POLICY: &str = "cascade#";
pub(super) const MIN_CLIENT: &str = "client_min_version";

/// The bucket indexes. Each is named after the attribute that is its partition key.
pub(super) const BY_ENTITY: &str = "entity_id";
pub(super) const BY_RESOURCE: &str = "resource";
const INDEX_ORDER: &str = "index_order";

/// Balances are kept in thousandths of a token.
pub(super) const TOKEN: i64 = 1000;
pub(super) const MAX_SHARDS: u32 = 32;
/// Client versions, by their minor number.
pub(super) const OLD_CLIENT: i64 = 16;
pub(super) const CURRENT_CLIENT: i64 = 17;

pub(super) fn indexes() -> Schema {
    Schema::default()
        .index(BY_ENTITY, BY_ENTITY, INDEX_ORDER)
        .index(BY_RESOURCE, BY_RESOURCE, INDEX_ORDER)
        .index(MARKER, MARKER, MARKER)
}

pub(super) fn version_key() -> Key {
    Key::new("SYSTEM", "VERSION")
}

pub(super) fn audit_key(id: u64) -> Key {
    Key::new("AUDIT", format_smolstr!("{id}"))
}

pub(super) fn other_key(name: &str) -> Key {
    Key::new("OTHER", name)
}

/// What a key is the key of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Record {
    Meta(Entity),
    Policy(PolicyId),
    Bucket(BucketId),
    /// A bucket's entry in its entity's directory.
    Entry(BucketId),
    /// An entity's directory as one item.
    Directory(Entity),
    Version,
    Audit,
    /// An item of the real library's that the port leaves out.
    Other(Name),
}

impl Record {
    pub(super) fn at(key: &Key) -> Record {
        let mut parts = key.partition.split(['#']);
        let (kind, name) = (parts.next(), Name::from(parts.next().unwrap_or_default()));
        match (kind, key.sort.split_once(['#'])) {
            (Some("BUCKET"), _) => Record::Bucket(BucketId {
                entity: Entity(name),
                resource: Resource(parts.next().unwrap_or_default().into()),
                shard: parts.next().and_then(|shard| shard.parse().ok()).unwrap_or_default(),
            }),
            (Some("DIRECTORY"), Some(_)) => {
                Record::Entry(BucketId::of_entry(&Entity(name), &key.sort))
            }
            (Some("DIRECTORY"), None) => Record::Directory(Entity(name)),
            (Some("ENTITY"), None) => Record::Meta(Entity(name)),
            (Some("ENTITY"), Some((_, "*"))) => Record::Policy(PolicyId::Entity(Entity(name))),
            (Some("ENTITY"), Some((_, resource))) => {
                Record::Policy(PolicyId::Pair(Entity(name), Resource(resource.into())))
            }
            (Some("RESOURCE"), _) => Record::Policy(PolicyId::Resource(Resource(name))),
            (Some("SYSTEM"), _) => Record::Version,
            (Some("OTHER"), _) => Record::Other(key.sort.clone()),
            _ => Record::Audit,
        }
    }

    pub(super) fn bucket(key: &Key) -> Option<BucketId> {
        match Record::at(key) {
            Record::Bucket(bucket) => Some(bucket),
            _ => None,
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Record::Meta(entity) => write!(f, "META {entity}"),
            Record::Policy(policy) => write!(f, "policy {}", policy.words().join("/")),
            Record::Bucket(bucket) => write!(f, "bucket {bucket}"),
            Record::Entry(bucket) => write!(f, "the entry of {bucket}"),
            Record::Directory(entity) => write!(f, "the directory of {entity}"),
            Record::Version => f.write_str("version record"),
            Record::Audit => f.write_str("audit record"),
            Record::Other(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entity(pub(super) Name);

impl Entity {
    /// The partition that holds its META and its policies.
    pub(super) fn partition(&self) -> Name {
        format_smolstr!("ENTITY#{self}")
    }

    pub(super) fn directory(&self) -> Name {
        format_smolstr!("DIRECTORY#{self}")
    }

    /// Its directory as one item, which has an attribute for each entry's sort key.
    pub(super) fn directory_key(&self) -> Key {
        Key::new(self.directory(), "ALL")
    }

    pub(super) fn meta_key(&self) -> Key {
        Key::new(self.partition(), "META")
    }

    /// What the partition keys of its buckets begin with.
    pub(super) fn bucket_prefix(&self) -> String {
        format!("BUCKET#{self}#")
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource(pub(super) Name);

impl Resource {
    /// What its buckets' sort keys in the indexes begin with.
    pub(super) fn index_prefix(&self) -> Name {
        format_smolstr!("{}#", self.0)
    }
}

/// Where a cascade policy is set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PolicyId {
    Pair(Entity, Resource),
    Entity(Entity),
    Resource(Resource),
}

impl PolicyId {
    /// The policies that bear on a bucket. The first that is set decides.
    pub(super) fn levels(entity: &Entity, resource: &Resource) -> [PolicyId; 3] {
        let (entity, resource) = (entity.clone(), resource.clone());
        [
            PolicyId::Pair(entity.clone(), resource.clone()),
            PolicyId::Entity(entity),
            PolicyId::Resource(resource),
        ]
    }

    pub(super) fn entity(&self) -> Option<&Entity> {
        match self {
            PolicyId::Pair(entity, _) | PolicyId::Entity(entity) => Some(entity),
            PolicyId::Resource(_) => None,
        }
    }

    /// Its entity and resource, with `*` for all.
    pub(super) fn words(&self) -> [&str; 2] {
        match self {
            PolicyId::Pair(entity, resource) => [&entity.0, &resource.0],
            PolicyId::Entity(entity) => [&entity.0, "*"],
            PolicyId::Resource(resource) => ["*", &resource.0],
        }
    }

    /// Its name as an attribute of META.
    pub(super) fn attribute(&self) -> String {
        format!("{POLICY}{}", self.words()[1])
    }

    pub(super) fn key(&self) -> Key {
        let [_, resource] = self.words();
        match self.entity() {
            Some(entity) => Key::new(entity.partition(), format_smolstr!("POLICY#{resource}")),
            None => Key::new(format_smolstr!("RESOURCE#{resource}"), "POLICY"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BucketId {
    pub(super) entity: Entity,
    pub(super) resource: Resource,
    pub(super) shard: u32,
}

impl BucketId {
    pub(super) fn new(entity: &Entity, resource: &Resource, shard: u32) -> Self {
        BucketId { entity: entity.clone(), resource: resource.clone(), shard }
    }

    /// What it has in common with its siblings.
    pub(super) fn pair(&self) -> (Entity, Resource) {
        (self.entity.clone(), self.resource.clone())
    }

    pub(super) fn sibling(&self, shard: u32) -> Self {
        BucketId { shard, ..self.clone() }
    }

    pub(super) fn key(&self) -> Key {
        Key::new(
            format_smolstr!("BUCKET#{}#{}#{}", self.entity, self.resource.0, self.shard),
            "STATE",
        )
    }

    /// The bucket whose entry has this sort key.
    pub(super) fn of_entry(entity: &Entity, sort: &str) -> BucketId {
        let (resource, shard) = sort.split_once('#').unwrap_or_default();
        BucketId::new(entity, &Resource(resource.into()), shard.parse().unwrap_or_default())
    }

    pub(super) fn entry_key(&self) -> Key {
        Key::new(self.entity.directory(), format_smolstr!("{}#{:02}", self.resource.0, self.shard))
    }

    /// A whole item for this bucket.
    pub(super) fn item(&self, image: &Image, consumed: i64) -> Item {
        let Image { stamp: BucketStamp { cascade, link }, balance } = image;
        link.onto(Item::default())
            .with(CASCADE, *cascade)
            .with(BY_ENTITY, self.entity.0.clone())
            .with(BY_RESOURCE, self.resource.0.clone())
            .with(INDEX_ORDER, format_smolstr!("{}{:02}", self.resource.index_prefix(), self.shard))
            .with(TOKENS, balance.tokens)
            .with(CONSUMED, consumed)
            .with(REFILLED, balance.refilled_ms)
            .with(SHARDS, i64::from(balance.shards))
    }
}

impl fmt::Display for BucketId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.entity, self.resource.0)?;
        if self.shard == 0 { Ok(()) } else { write!(f, "/{}", self.shard) }
    }
}

/// Tells one life of an entity from the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Incarnation(pub(super) Name);

/// A parent, and the state of META that it was read from. A 0.16 client knows only the parent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Link {
    pub(super) parent: Option<Entity>,
    pub(super) generation: Option<i64>,
    pub(super) incarnation: Option<Incarnation>,
}

impl Link {
    pub(super) fn of(item: &Item) -> Link {
        Link {
            parent: item.text(PARENT).cloned().map(Entity),
            generation: item.number(GENERATION),
            incarnation: item.text(INCARNATION).cloned().map(Incarnation),
        }
    }

    pub(super) fn onto(&self, item: Item) -> Item {
        item.with_optional(PARENT, self.parent.clone().map(|parent| parent.0))
            .with_optional(GENERATION, self.generation)
            .with_optional(INCARNATION, self.incarnation.clone().map(|incarnation| incarnation.0))
    }

    pub(super) fn parent_only(&self) -> Link {
        Link { parent: self.parent.clone(), ..Link::default() }
    }

    /// Whether `other` is a later generation of the same incarnation.
    pub(super) fn is_behind(&self, other: &Link) -> bool {
        self.incarnation == other.incarnation
            && self
                .generation
                .zip(other.generation)
                .is_some_and(|(generation, other)| generation < other)
    }
}

/// An entity's META record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Meta {
    pub(super) cascade: bool,
    pub(super) link: Link,
    /// The policies that are kept on it, by resource or `*`.
    pub(super) policies: Vec<(Name, bool)>,
}

impl Meta {
    /// Unless it is a tombstone.
    pub(super) fn live(item: &Item) -> Option<Meta> {
        item.get(DELETED).is_none().then(|| Meta::of(item))
    }

    /// An entity from before 0.17 reads as generation 0, with its creation time as incarnation.
    pub(super) fn of(item: &Item) -> Meta {
        let mut link = Link::of(item);
        link.generation.get_or_insert(0);
        link.incarnation =
            link.incarnation.or_else(|| item.text(CREATED_AT).cloned().map(Incarnation));
        let policy =
            |(name, _): (&Name, _)| Some((name.strip_prefix(POLICY)?.into(), item.flag(name)?));
        let policies = item.attributes().filter_map(policy).collect();
        Meta { cascade: item.flag(CASCADE).unwrap_or(false), link, policies }
    }

    /// The stamp for `resource`, given the first policy for it that is set in an item of its own.
    pub(super) fn stamp_for(&self, resource: &Resource, policy: Option<bool>) -> BucketStamp {
        let on_meta = |name: &str| self.policies.iter().find(|(resource, _)| resource == name);
        self.stamp(on_meta(&resource.0).or(on_meta("*")).map(|(_, cascade)| *cascade).or(policy))
    }

    /// The stamp that the entity's buckets should have under `policy`.
    pub(super) fn stamp(&self, policy: Option<bool>) -> BucketStamp {
        let cascade = self.link.parent.is_some() && policy.unwrap_or(self.cascade);
        BucketStamp { cascade, link: self.link.clone() }
    }
}

/// A bucket's copy of its owner's parent and effective cascade.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct BucketStamp {
    pub(super) cascade: bool,
    pub(super) link: Link,
}

impl BucketStamp {
    pub(super) fn of(item: &Item) -> BucketStamp {
        BucketStamp { cascade: item.flag(CASCADE).unwrap_or(false), link: Link::of(item) }
    }

    /// The parent to debit.
    pub(super) fn charges(&self) -> Option<&Entity> {
        self.link.parent.as_ref().filter(|_| self.cascade)
    }

    /// Whether it says anything: a bucket written without META has no generation and no parent.
    pub(super) fn is_present(&self) -> bool {
        self.link.generation.is_some() || self.link.parent.is_some()
    }

    /// The edits that write it. A 0.16 client's leave the generation and incarnation as they are.
    pub(super) fn edits(&self) -> Vec<Edit> {
        let Link { parent, generation, incarnation } = self.link.clone();
        let mut edits = vec![
            Edit::set(CASCADE, self.cascade),
            Edit::set_or_remove(PARENT, parent.map(|p| p.0)),
        ];
        edits.extend(generation.map(|generation| Edit::set(GENERATION, generation)));
        edits.extend(incarnation.map(|incarnation| Edit::set(INCARNATION, incarnation.0)));
        edits
    }
}

/// A bucket's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Balance {
    pub(super) tokens: i64,
    pub(super) refilled_ms: i64,
    pub(super) shards: u32,
}

impl Balance {
    pub(super) const ATTRIBUTES: [&str; 3] = [TOKENS, REFILLED, SHARDS];

    pub(super) fn of(item: &Item) -> Balance {
        Balance {
            tokens: item.number(TOKENS).unwrap_or(0),
            refilled_ms: item.number(REFILLED).unwrap_or(0),
            shards: item.number(SHARDS).unwrap_or(1) as u32,
        }
    }
}

/// A bucket as a write returned it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Image {
    pub(super) stamp: BucketStamp,
    pub(super) balance: Balance,
}

impl Image {
    pub(super) fn of(item: &Item) -> Image {
        Image { stamp: BucketStamp::of(item), balance: Balance::of(item) }
    }
}

/// The default capacity in tokens. The limits on scripts keep any run from using a tenth of a
/// shard's share of it.
pub(super) const PLENTY: i64 = 1_000_000_000_000_000;
