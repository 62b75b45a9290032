//! The table: what each request does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use smallvec::SmallVec;

use super::keyed::Keyed;
use super::schema::{Entry, Listing};
use super::size::PAGE_BYTES;
use super::versions::Versions;
use super::{
    Action, CONFLICT, Change, Consistency, Edit, Failure, INDEX_LAG, Item, Key, Name,
    PARTIAL_REPLY, Reason, Request, Response, STALE_READ, Schema, TORN_QUERY, Write,
};
use crate::hashed::Hashed;
use crate::{Exchange, Nondeterminism};

/// One DynamoDB table with its replicas, indexes and stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub(super) schema: Arc<Schema>,
    pub(super) cells: Keyed<Hashed<Cell>>,
    pub(super) listings: Hashed<BTreeMap<Listing, Versions<Entry>>>,
}

/// All that is kept under one key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    pub(super) item: Versions<Option<Item>>,
    pub(super) records: Vec<Change>,
    /// The values that the schema's lock has had.
    pub(super) lock_values: BTreeSet<i64>,
    /// While the transaction that wrote it last has yet to return: that transaction's hash, and
    /// the version that a query may still see.
    pub(super) unfinished: Option<(u64, Option<Item>)>,
}

impl Table {
    /// A table that holds these items.
    pub fn new(schema: Schema, items: impl IntoIterator<Item = (Key, Item)>) -> Self {
        let mut table = Table {
            schema: Arc::new(schema),
            cells: Keyed::default(),
            listings: Hashed::default(),
        };
        for (key, item) in items {
            table.store(&Write::put(key, item.clone()), Some(item), &crate::NoFaults);
        }
        table
    }

    /// An item as it now is.
    pub fn item(&self, key: &Key) -> Option<&Item> {
        self.cells.get(key)?.item.current.as_ref()
    }

    /// The items whose partition key begins with `prefix`, as they now are, in key order.
    pub fn items<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a Key, &'a Item)> {
        (self.cells.keys_from(Key::new(prefix, "")))
            .take_while(move |key| key.partition.starts_with(prefix))
            .filter_map(|key| Some((key, self.item(key)?)))
    }

    /// Whether `page`, the reply to a query of an index, leaves out an item that exists.
    pub fn omits(&self, query: &Request, page: &Response) -> bool {
        let (
            Request::QueryIndex { index, partition, prefix, after },
            Response::Keys { keys, next },
        ) = (query, page)
        else {
            return false;
        };
        let keys = BTreeSet::from_iter(keys);
        self.listings(index, partition, prefix, after.as_deref())
            .take_while(|(listing, _)| {
                next.as_deref()
                    .is_none_or(|(sort, item)| (&listing.at.sort, &listing.item) <= (sort, item))
            })
            .any(|(listing, listed)| listed.current.is_listed && !keys.contains(&listing.item))
    }

    /// How it is set up.
    #[doc(hidden)]
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Carries out a request. None has to wait.
    pub fn apply(&mut self, request: &Request, choices: &mut dyn Nondeterminism) -> Exchange<Self> {
        let mut changes = Vec::new();
        let reply = match request {
            Request::Get { key, consistency, projection } => Ok(Response::Item(
                self.read(key, *consistency, choices)
                    .map(|item| item.project(projection.as_deref())),
            )),
            Request::Query { partition, consistency, after } => {
                Ok(self.query(partition, *consistency, after.as_ref(), choices))
            }
            Request::QueryIndex { index, .. } | Request::ReadIndex { index, .. }
                if !self.schema.has_index(index) =>
            {
                Err(Failure::Invalid("the table has no index of that name"))
            }
            Request::ReadStream(_) if self.schema.streamed.is_empty() => {
                Err(Failure::Invalid("the table has no stream"))
            }
            Request::QueryIndex { index, partition, prefix, after } => {
                Ok(self.page(self.listings(index, partition, prefix, after.as_deref()), choices))
            }
            Request::ReadIndex { index, partition, prefix } => {
                let entry = |(listing, held): (&Listing, &Versions<Entry>)| {
                    let Entry { is_listed, item } = held.read(INDEX_LAG, choices).clone();
                    is_listed.then(|| (listing.item.clone(), self.schema.entry(listing, item)))
                };
                let listings = self.listings(index, partition, prefix, None);
                Ok(Response::Entries(listings.filter_map(entry).collect()))
            }
            Request::ReadStream(key) => Ok(Response::Records(
                self.cells.get(key).map(|cell| cell.records.clone()).unwrap_or_default(),
            )),
            Request::Withhold(_) if choices.strikes(PARTIAL_REPLY) => Err(Failure::TooManyItems),
            Request::Withhold(_) => Ok(Response::Item(None)),
            Request::Write(Write { action: Action::Check, .. }) => {
                Err(Failure::Invalid("only a transaction can carry a condition check"))
            }
            Request::Write(_) | Request::Transact(_) => {
                self.write(request.writes(), choices).map(|made| {
                    changes = made;
                    match request {
                        Request::Write(write) => Response::Written(changes.first().map_or_else(
                            || self.item(&write.key).cloned(),
                            |change| {
                                if write.returns_old { &change.before } else { &change.after }
                                    .clone()
                            },
                        )),
                        _ => Response::Committed,
                    }
                })
            }
        };
        Exchange::new(request.clone(), reply, changes)
    }

    fn read(
        &self,
        key: &Key,
        consistency: Consistency,
        choices: &mut dyn Nondeterminism,
    ) -> Option<&Item> {
        let versions = &self.cells.get(key)?.item;
        match consistency {
            Consistency::Strong => versions.current.as_ref(),
            Consistency::Eventual => versions.read(STALE_READ, choices).as_ref(),
        }
    }

    /// A query is not a snapshot. Ending a page after any item lets writes in between.
    fn query(
        &self,
        partition: &Name,
        consistency: Consistency,
        after: Option<&Name>,
        choices: &mut dyn Nondeterminism,
    ) -> Response {
        let (mut items, mut bytes) = (Vec::new(), 0);
        let first = Key::new(partition.clone(), after.cloned().unwrap_or_default());
        let keys = (self.cells.keys_from(first))
            .take_while(|key| key.partition == *partition)
            .filter(|key| after.is_none_or(|after| key.sort > *after));
        let keys = Vec::from_iter(keys);
        for (left, key) in (0..keys.len()).rev().zip(keys) {
            let item = match self.cells.get(key).and_then(|cell| cell.unfinished.as_ref()) {
                Some((_, earlier)) if choices.strikes(TORN_QUERY) => earlier.as_ref(),
                _ => self.read(key, consistency, choices),
            };
            let Some(item) = item else { continue };
            items.push((key.clone(), item.clone()));
            bytes += super::size::bytes(key, Some(item));
            if bytes >= PAGE_BYTES || choices.cuts_page(left) {
                return Response::Page { items, next: Some(key.sort.clone()) };
            }
        }
        Response::Page { items, next: None }
    }

    /// All that has ever been listed in a range of an index, from where a page ended.
    fn listings<'a>(
        &'a self,
        index: &'a Name,
        partition: &'a Name,
        prefix: &'a Name,
        after: Option<&(Name, Key)>,
    ) -> impl Iterator<Item = (&'a Listing, &'a Versions<Entry>)> + use<'a> {
        let (sort, item) = after.cloned().unwrap_or((prefix.clone(), Key::new("", "")));
        let from = Listing { index: index.clone(), at: Key::new(partition.clone(), sort), item };
        self.listings.range((Bound::Excluded(from), Bound::Unbounded)).take_while(
            move |(listing, _)| {
                listing.index == *index
                    && listing.at.partition == *partition
                    && listing.at.sort.starts_with(prefix.as_str())
            },
        )
    }

    fn page<'a>(
        &self,
        listings: impl Iterator<Item = (&'a Listing, &'a Versions<Entry>)>,
        choices: &mut dyn Nondeterminism,
    ) -> Response {
        let (mut keys, mut bytes) = (Vec::new(), 0);
        for (listing, _) in listings.filter(|(_, listed)| listed.read(INDEX_LAG, choices).is_listed)
        {
            keys.push(listing.item.clone());
            bytes += self.schema.bytes(listing);
            if bytes >= PAGE_BYTES {
                let next = Some(Box::new((listing.at.sort.clone(), listing.item.clone())));
                return Response::Keys { keys, next };
            }
        }
        Response::Keys { keys, next: None }
    }

    /// Applies all of `writes` or none.
    fn write(
        &mut self,
        writes: &[Write],
        choices: &mut dyn Nondeterminism,
    ) -> Result<Vec<Change>, Failure> {
        if writes.is_empty() {
            return Err(Failure::Invalid("a transaction has no item"));
        }
        if writes.len() > self.schema.transaction_items {
            return Err(Failure::TooManyItems);
        }
        if has_twice(writes, |write| &write.key) {
            return Err(Failure::Invalid("a transaction names one item twice"));
        }
        if choices.strikes(CONFLICT) {
            return Err(Failure::Conflict);
        }
        let before: SmallVec<[_; 4]> = writes.iter().map(|write| self.item(&write.key)).collect();
        let reason =
            |(write, item): (&Write, &Option<&Item>)| match self.holds(write, *item, choices) {
                true => Reason::Held,
                false => Reason::Failed(item.cloned()),
            };
        let reasons: SmallVec<[_; 4]> = writes.iter().zip(&before).map(reason).collect();
        if reasons.iter().any(|reason| *reason != Reason::Held) {
            return Err(Failure::Refused(reasons.into_vec()));
        }
        let after =
            writes.iter().zip(before).map(|(write, before)| Self::written(write, before.cloned()));
        let after: SmallVec<[_; 4]> = after.collect::<Result<_, _>>().map_err(Failure::Invalid)?;
        let writes = writes.iter().zip(after).filter(|(write, _)| write.action != Action::Check);
        Ok(writes.filter_map(|(write, after)| self.store(write, after, choices)).collect())
    }

    /// Whether the condition of `write` holds of `item`.
    fn holds(&self, write: &Write, item: Option<&Item>, choices: &mut dyn Nondeterminism) -> bool {
        let holds = write.condition.holds(item);
        let rewritten = || {
            let lock = self.schema.lock.as_ref().filter(|_| self.schema.is_lock_blurred)?;
            Some(item?.clone().with(lock, item?.number(lock)?.saturating_sub(1)))
        };
        let differs = rewritten().is_some_and(|item| write.condition.holds(Some(&item)) != holds);
        holds != (differs && choices.pick(2) == 1)
    }

    /// The item as `write` would leave it.
    fn written(write: &Write, before: Option<Item>) -> Result<Option<Item>, &'static str> {
        Ok(match &write.action {
            Action::Put(item) => Some(item.clone()),
            Action::Update(edits) => {
                if has_twice(edits, Edit::attribute) {
                    return Err("an update names one attribute twice");
                }
                let before = before.unwrap_or_default();
                Some(
                    edits
                        .iter()
                        .try_fold(before.clone(), |item, edit| edit.apply(item, &before))?,
                )
            }
            Action::Delete => None,
            Action::Check => before,
        })
    }

    fn store(
        &mut self,
        write: &Write,
        after: Option<Item>,
        choices: &dyn Nondeterminism,
    ) -> Option<Change> {
        let key = &write.key;
        if after.is_none() && self.item(key).is_none() {
            return None;
        }
        let cell = &mut **self.cells.or_default(key);
        let after = after.map(|item| cell.coarsen(&self.schema, &write.action, item));
        let change = Change { key: key.clone(), before: cell.item.current.clone(), after };
        if change.before == change.after {
            return None;
        }
        cell.unfinished = None;
        cell.item.write(change.after.clone(), STALE_READ, choices);
        if let (Some(before), Some(after)) = (&change.before, &change.after) {
            if self.schema.streams(before, after) {
                cell.records.push(change.clone());
            }
            if self.schema.lists_alike(before, after) {
                return Some(change);
            }
        }
        let was = self.schema.listings(key, change.before.as_ref());
        let is = self.schema.listings(key, change.after.as_ref());
        for listing in was.iter().chain(&is) {
            let listed = self.listings.entry(listing.clone()).or_default();
            let item = change.after.as_ref().filter(|_| is.contains(listing));
            let projected = item.and_then(|item| self.schema.projection(listing, item));
            listed.write(Entry { is_listed: item.is_some(), item: projected }, INDEX_LAG, choices);
        }
        Some(change)
    }
}

fn has_twice<T, K: Eq>(few: &[T], key: impl Fn(&T) -> &K) -> bool {
    (1..few.len()).any(|later| few[..later].iter().any(|earlier| key(earlier) == key(&few[later])))
}

impl Cell {
    /// Applies the schema's levels and lock, of which an exact table has none.
    fn coarsen(&mut self, schema: &Schema, action: &Action, mut item: Item) -> Item {
        for level in &schema.levels {
            if item.number(&level.attribute).is_some_and(|value| value >= level.from) {
                item = item.with(&level.attribute, level.stored_as);
            }
        }
        let is_written = |lock: &&Name| match action {
            Action::Update(edits) => edits.iter().any(|edit| edit.attribute() == *lock),
            _ => true,
        };
        if let Some(lock) = schema.lock.as_ref().filter(is_written)
            && !schema.is_lock_blurred
            && let Some(mut time) = item.number(lock)
        {
            // Downwards, so that the time since the write is never less than was waited.
            while !self.lock_values.insert(time) {
                time -= 1;
            }
            item = item.with(lock, time);
        }
        item
    }
}
