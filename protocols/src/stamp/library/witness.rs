//! The situations that the port marks in its code, as they show in a real client's traffic.

use std::collections::BTreeMap;

use reparent_model::dynamo::{
    Action, Consistency, Edit, Failure, Item, Reason, Request, Response, Table, Write,
};
use reparent_model::{Exchange, Outcome as _, Term, runner};

use crate::Stamp;
use crate::stamp::catalog::{result, situation};
use crate::stamp::items::{BucketId, BucketStamp, CASCADE, Entity, Link, REFILLED, Record};
use crate::stamp::narrate::{consumption, edits};
use crate::stamp::op::{Admission, Op, Outcome, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Witness {
    op: Op,
    is_old: bool,
    /// The net amount that it knows it has taken from each bucket.
    debits: BTreeMap<BucketId, i64>,
    /// The parents that it has tried to debit on the fast path.
    tried: Vec<Entity>,
    /// The stamp that the fast path has found on the child.
    stamp: Option<BucketStamp>,
    /// Whether a commit has been refused, and whether that was because META had moved on.
    lost: Option<bool>,
    /// The refunds that have met a transaction, and not been sent again with more luck.
    owed: Vec<BucketId>,
    last_touch: Option<Touch>,
    wrote_link: bool,
}

/// What was last done to a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Touch {
    Read,
    Write,
}

/// The link that a write leaves, as far as it sets one.
fn link_of(write: &Write) -> Link {
    let set = |item: Item, edit: &Edit| match edit {
        Edit::Set(name, value) => item.with(name, value.clone()),
        _ => item,
    };
    match &write.action {
        Action::Put(item) => Link::of(item),
        Action::Update(edits) => Link::of(&edits.iter().fold(Item::default(), set)),
        Action::Delete | Action::Check => Link::default(),
    }
}

fn creates(write: &Write) -> bool {
    matches!(write.action, Action::Put(_)) && Record::bucket(&write.key).is_some()
}

fn commits(write: &Write) -> bool {
    consumption(write) > 0 && (creates(write) || edits(write, REFILLED))
}

fn restamps(write: &Write) -> bool {
    Record::bucket(&write.key).is_some() && edits(write, CASCADE) && consumption(write) == 0
}

fn met<const N: usize>(all: [(bool, Term); N]) -> Vec<Term> {
    all.into_iter().filter_map(|(is_met, situation)| is_met.then_some(situation)).collect()
}

impl Witness {
    fn child(&self) -> Option<&Entity> {
        self.op.acquires().map(|target| &target.entity)
    }

    fn refused(&mut self, writes: &[Write], reasons: &[Reason]) -> Vec<Term> {
        let failed = || writes.iter().zip(reasons).filter(|(_, reason)| **reason != Reason::Held);
        let by_check = failed().any(|(write, _)| write.action == Action::Check);
        let by_pin = failed().any(|(write, reason)| {
            let stored = reason.clone().into_item().map(|item| Link::of(&item));
            !creates(write) && stored.is_some_and(|stored| link_of(write).is_behind(&stored))
        });
        let is_commit = writes.iter().any(commits);
        if is_commit {
            self.lost = Some(by_check || by_pin);
        }
        met([
            (is_commit && (by_check || by_pin), situation::STALE_WRITE_REFUSED),
            (is_commit && by_check, situation::STALE_CREATE_REFUSED),
            (matches!(self.op, Op::Clone(_)) && by_check, situation::CLONE_CANCELLED),
            (self.child().is_none() && writes.iter().any(restamps), situation::STAMP_REFUSED),
        ])
    }

    fn landed(&mut self, writes: &[Write], returned: Option<Item>) -> Vec<Term> {
        for write in writes {
            match (Record::at(&write.key), &self.op) {
                (Record::Bucket(bucket), _) => {
                    if Some(&bucket.entity) == self.child() && consumption(write) > 0 {
                        let is_fast = self.lost.is_none() && !commits(write);
                        self.stamp = returned.as_ref().filter(|_| is_fast).map(BucketStamp::of);
                    }
                    *self.debits.entry(bucket).or_default() += consumption(write);
                }
                (
                    Record::Meta(own),
                    Op::Create { entity, parent } | Op::Move { entity, parent },
                ) => {
                    self.wrote_link |= own == *entity && link_of(write).parent == *parent;
                }
                _ => {}
            }
        }
        met([
            (self.child().is_some() && writes.iter().any(restamps), situation::BUCKET_CLAIMED),
            (
                matches!(self.op, Op::Clone(_)) && writes.iter().any(creates),
                situation::SHARD_CLONED,
            ),
        ])
    }

    fn admission(&self) -> Option<Admission> {
        let target = self.op.acquires()?;
        let debited = |is_child: bool| {
            let mut all = self.debits.iter().filter(|(_, amount)| **amount > 0);
            let found = all.find(|(bucket, _)| (bucket.entity == target.entity) == is_child);
            found.map(|(bucket, _)| bucket.clone())
        };
        Some(Admission { child: debited(true).unwrap_or(target.bucket(0)), parent: debited(false) })
    }

    fn outcome(&self, name: &str, about: Option<&str>) -> Option<Outcome> {
        let about = about.map(|entity| Entity(entity.into()));
        let refusal = match *result::ALL.iter().find(|result| result.name == name)? {
            result::OK => return self.child().is_none().then_some(Outcome::Done),
            result::ADMITTED => return self.admission().map(Outcome::Admitted),
            result::REJECTED => about.map_or(Refusal::Contended, Refusal::Short),
            result::UNAVAILABLE => Refusal::Unavailable,
            result::FAN_OUT_INCOMPLETE => Refusal::FanOutIncomplete,
            result::ENTITY_EXISTS => Refusal::EntityExists,
            result::ENTITY_NOT_FOUND => Refusal::EntityNotFound(about?),
            result::INVALID_PARENT => Refusal::InvalidParent,
            result::ANCESTOR_CHANGED => Refusal::AncestorChanged,
            result::CLIENT_TOO_OLD => Refusal::ClientTooOld,
            result::UNSUPPORTED => Refusal::Unsupported,
            result::NO_BUCKET => Refusal::NoBucket,
            result::NO_LEASE => Refusal::NoLease,
            _ => return None,
        };
        Some(Outcome::Refused(refusal))
    }
}

impl runner::Witness<Stamp> for Witness {
    fn new(op: &Op, is_old: bool) -> Self {
        Witness {
            op: op.clone(),
            is_old,
            debits: BTreeMap::new(),
            tried: Vec::new(),
            stamp: None,
            lost: None,
            owed: Vec::new(),
            last_touch: None,
            wrote_link: false,
        }
    }

    fn sends(&mut self, request: &Request) -> Vec<Term> {
        let writes = request.writes();
        let mut debits = writes.iter().filter(|write| consumption(write) > 0 && !commits(write));
        if let Some(bucket) = debits.clone().find_map(|write| Record::bucket(&write.key))
            && self.child().is_some_and(|child| *child != bucket.entity)
        {
            self.tried.push(bucket.entity);
        }
        let rereads = matches!(request, Request::Get { key, consistency: Consistency::Strong, .. }
            if matches!(Record::at(key), Record::Meta(_)));
        met([
            (self.lost == Some(true) && rereads, situation::REPLANNED),
            (self.lost.is_some() && debits.next().is_some(), situation::CONSUMPTION_ONLY),
            (self.is_old && writes.iter().any(commits), situation::OLD_CLIENT_COMMITS),
            (self.is_old && writes.iter().any(restamps), situation::OLD_CLIENT_FANS_OUT),
        ])
    }

    fn hears(&mut self, Exchange { request, reply, .. }: &Exchange<Table>) -> Vec<Term> {
        if let Request::Get { key, .. } = request {
            let is_pass = self.child().is_some() || matches!(self.op, Op::Exhaust(_));
            self.last_touch = Record::bucket(key).map(|_| Touch::Read).or(self.last_touch);
            let misses =
                matches!((Record::at(key), reply), (Record::Meta(_), Ok(Response::Item(None))));
            return met([(is_pass && misses, situation::META_NOT_FOUND)]);
        }
        let writes = request.writes();
        self.last_touch = writes.first().map(|_| Touch::Write).or(self.last_touch);
        let refunds =
            writes.iter().filter(|write| consumption(write) < 0 && self.child().is_some());
        let refunds = Vec::from_iter(refunds.filter_map(|write| Record::bucket(&write.key)));
        self.owed.retain(|bucket| !refunds.contains(bucket));
        match reply {
            Ok(response) => self.landed(writes, response.clone().into_item()),
            Err(Failure::Refused(reasons)) => self.refused(writes, reasons),
            Err(Failure::Conflict) => {
                self.owed.extend(refunds);
                Vec::new()
            }
            Err(_) => met([(!refunds.is_empty(), situation::REFUND_FAILED)]),
        }
    }

    fn concludes(self, name: &str, about: Option<&str>) -> Result<(Outcome, Vec<Term>), String> {
        let outcome = self.outcome(name, about);
        let outcome =
            outcome.ok_or_else(|| format!("`{name}` is not a result that it can have"))?;
        if matches!(self.op, Op::Create { .. } | Op::Move { .. })
            && outcome.succeeded()
            && !self.wrote_link
        {
            return Err("it succeeds, but writes no META with that parent. Properties cannot be \
                        judged unless the table has zae-limiter's layout"
                .into());
        }
        let is_contradicted = |parent: &Entity| {
            self.stamp.as_ref().is_some_and(|stamp| stamp.charges() != Some(parent))
        };
        let is_kept = self.debits.iter().any(|(bucket, amount)| {
            *amount > 0 && self.tried.contains(&bucket.entity) && is_contradicted(&bucket.entity)
        });
        let is_short = matches!(outcome, Outcome::Refused(Refusal::Short(_)));
        let met = met([
            (self.tried.iter().any(is_contradicted) && !is_kept, situation::MEMORY_OVERRULED),
            (self.is_old && is_kept, situation::OLD_CLIENT_KEPT_DEBIT),
            (is_short && self.last_touch.is_none(), situation::CACHED_REJECTION),
            (is_short && self.last_touch == Some(Touch::Read), situation::SLOW_PASS_REJECTED),
            (!self.owed.is_empty(), situation::REFUND_FAILED),
            (self.op == Op::OpenOld && outcome.succeeded(), situation::OLD_CLIENT_OPEN),
            (outcome.ends_process(), situation::OLD_CLIENT_REFUSED),
        ]);
        Ok((outcome, met))
    }
}
