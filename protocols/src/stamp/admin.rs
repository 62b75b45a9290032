//! Creating, deleting and moving an entity, and changing a policy.

use reparent_model::dynamo::Consistency::{Eventual, Strong};
use reparent_model::dynamo::{Condition, Edit, Failure, Item, Key, Request, Write};
use smol_str::format_smolstr;

use super::catalog::{rule, situation};
use super::client::Client;
use super::items::{
    BY_ENTITY, BucketId, CASCADE, CREATED_AT, CURRENT_CLIENT, Entity, GENERATION, Incarnation,
    Link, MIN_CLIENT, OLD_CLIENT, PARENT, PolicyId, audit_key, version_key,
};
use super::memory::Memory;
use super::op::Refusal;

const MAX_ANCESTORS: usize = 32;
const GATE_ATTEMPTS: usize = 3;

type Done = Result<(), Refusal>;

impl Client<'_> {
    pub(super) async fn set_parent(&self, entity: &Entity, parent: Option<&Entity>) -> Done {
        if self.is_old() {
            return Err(Refusal::Unsupported);
        }
        self.clear_rejection_cache();
        if parent == Some(entity) {
            return Err(Refusal::InvalidParent);
        }
        if self.cx.on(rule::VERSION_GATE) {
            self.cx.summarise(async || self.require_clients(CURRENT_CLIENT).await).await?;
        }
        if let Some(parent) = parent.filter(|_| self.cx.on(rule::ANCESTOR_WALK)) {
            self.cx.summarise(async || self.walk_ancestors(entity, parent).await).await?;
        }
        self.cx.summarise(async || self.write_parent(entity, parent).await).await?;
        let fanned_out = self.fan_out(&PolicyId::Entity(entity.clone())).await;
        fanned_out.and(self.audit().await)
    }

    /// The version gate: from now on, no client older than `version` can open.
    async fn require_clients(&self, version: i64) -> Done {
        for _ in 0..GATE_ATTEMPTS {
            let record = self.cx.get(version_key(), Strong).await?;
            let minimum = record.and_then(|record| record.number(MIN_CLIENT)).unwrap_or(0);
            if minimum >= version {
                return Ok(());
            }
            let raise = Write::update(version_key(), vec![Edit::set(MIN_CLIENT, version)]);
            match self.cx.write(raise.only_if(Condition::equal(MIN_CLIENT, minimum))).await {
                Err(Failure::Refused(_)) => {}
                raised => return Ok(raised.map(drop)?),
            }
        }
        Err(Refusal::Unavailable)
    }

    /// Refuses a parent that is missing or lies below the entity. Nothing holds what it reads.
    async fn walk_ancestors(&self, entity: &Entity, parent: &Entity) -> Done {
        let meta = self.read_meta(parent, Strong).await?;
        let mut next = meta.ok_or_else(|| Refusal::EntityNotFound(parent.clone()))?.link.parent;
        for _ in 0..MAX_ANCESTORS {
            match next {
                Some(ancestor) if ancestor != *entity => {
                    next =
                        self.read_meta(&ancestor, Strong).await?.and_then(|meta| meta.link.parent);
                }
                _ => break,
            }
        }
        if next.is_some() { Err(Refusal::InvalidParent) } else { Ok(()) }
    }

    /// The move itself. Its only condition is that the entity exists.
    async fn write_parent(&self, entity: &Entity, parent: Option<&Entity>) -> Done {
        let mut edits = vec![Edit::set_or_remove(PARENT, parent.map(|parent| parent.0.clone()))];
        if self.cx.on(rule::BUMP_GENERATION) {
            edits.push(Edit::add(GENERATION, 1));
        }
        let update = Write::update(entity.meta_key(), edits).only_if(Condition::Exists);
        let moved = match self.write_patiently(vec![update]).await {
            Err(Failure::Refused(_)) => return Err(Refusal::EntityNotFound(entity.clone())),
            moved => moved?,
        };
        self.take_meta(entity, moved.as_ref());
        self.cx.remember(|memory| memory.forget_cascades(entity));
        Ok(())
    }

    /// Checks no parent, and restamps nothing that a predecessor left behind.
    pub(super) async fn create_entity(&self, entity: &Entity, parent: Option<&Entity>) -> Done {
        let now_ms = self.cx.timestamp(&entity.0).await;
        let mut link = Link { parent: parent.cloned(), ..Link::default() };
        let mut meta = Item::default().with(CASCADE, parent.is_some());
        if self.is_old() {
            meta = meta.with(CREATED_AT, format_smolstr!("at {now_ms}"));
        } else {
            link.generation = Some(now_ms);
            if self.cx.on(rule::STAMP_INCARNATION) {
                link.incarnation =
                    Some(Incarnation(format_smolstr!("{:x}", self.cx.fresh_id().await)));
            }
        }
        let put = Write::put(entity.meta_key(), link.onto(meta)).only_if(Condition::absent());
        match self.write_patiently(vec![put]).await {
            Err(Failure::Refused(_)) => return Err(Refusal::EntityExists),
            created => created?,
        };
        self.audit().await
    }

    /// Deletes what two lagging reads find, unconditionally: buckets first.
    pub(super) async fn delete_entity(&self, entity: &Entity) -> Done {
        self.clear_rejection_cache();
        let own_keys = async || {
            let items = self.cx.query(entity.partition(), Eventual).await?;
            Ok::<Vec<Key>, Failure>(items.into_iter().map(|(key, _)| key).collect())
        };
        let own = self.cx.summarise(own_keys).await?;
        let buckets = self.list_buckets(BY_ENTITY, &entity.0, "".into()).await?;
        if own.is_empty() && buckets.is_empty() {
            return Ok(());
        }
        for keys in [buckets.iter().map(BucketId::key).collect(), own] {
            let deletes = keys.into_iter().map(|key| Request::Write(Write::delete(key)));
            for reply in self.cx.send_all(deletes.collect()).await {
                reply?;
            }
        }
        self.audit().await
    }

    /// A policy change fans out like a move, but leaves the generation alone.
    pub(super) async fn set_cascade(&self, policy: &PolicyId, cascade: bool) -> Done {
        self.clear_rejection_cache();
        self.cx.summarise(async || self.require_clients(OLD_CLIENT).await).await?;
        self.cx.write(Write::update(policy.key(), vec![Edit::set(CASCADE, cascade)])).await?;
        self.fan_out(policy).await?;
        self.audit().await
    }

    /// A 0.16 client checks the version record when it opens, by an eventual read, and never again.
    pub(super) async fn open_old_client(&self) -> Done {
        let record = self.cx.get(version_key(), Eventual).await?;
        if record.and_then(|record| record.number(MIN_CLIENT)) > Some(OLD_CLIENT) {
            self.cx.meet(situation::OLD_CLIENT_REFUSED);
            return Err(Refusal::ClientTooOld);
        }
        self.cx.meet(situation::OLD_CLIENT_OPEN);
        self.cx.remember(|memory| {
            *memory = Memory::default();
            memory.is_old_client = true;
        });
        Ok(())
    }

    async fn audit(&self) -> Done {
        let key = audit_key(self.cx.fresh_id().await);
        self.cx.write(Write::put(key, Item::default())).await?;
        Ok(())
    }
}
