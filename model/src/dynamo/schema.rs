//! How a table is set up.

use super::{Change, Item, Key, Name};

/// A table's indexes, stream and limits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schema {
    pub(super) indexes: Vec<Index>,
    pub(super) streamed: Vec<Name>,
    pub(super) transaction_items: usize,
    pub(super) levels: Vec<Level>,
    pub(super) lock: Option<Name>,
    /// Whether the lock keeps no count of its writes, so that any condition on it may find one.
    pub(super) is_lock_blurred: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Index {
    name: Name,
    partition: Name,
    sort: Name,
    /// Whether it projects all attributes, and not only the keys.
    is_whole: bool,
}

/// Where an item stands in an index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Listing {
    pub(super) index: Name,
    pub(super) at: Key,
    pub(super) item: Key,
}

/// What an index has under a [`Listing`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Entry {
    pub(super) is_listed: bool,
    /// The item, if the index projects it all.
    pub(super) item: Option<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Level {
    pub(super) attribute: Name,
    pub(super) from: i64,
    pub(super) stored_as: i64,
}

impl Level {
    pub(super) fn assumption(&self) -> String {
        format!("A well-stocked balance `{}` is taken never to run out.", self.attribute)
    }

    /// Whether the same change would leave the stored value on the other side of `from` than it
    /// has left the real one.
    pub(super) fn misjudges(&self, change: &Change) -> bool {
        let value = |item: &Option<Item>| item.as_ref()?.number(&self.attribute).map(i128::from);
        let (from, stored_as) = (i128::from(self.from), i128::from(self.stored_as));
        value(&change.before).zip(value(&change.after)).is_some_and(|(before, after)| {
            before >= from && (after < from) != (stored_as + after - before < from)
        })
    }
}

impl Default for Schema {
    fn default() -> Self {
        Schema {
            indexes: Vec::new(),
            streamed: Vec::new(),
            transaction_items: 100,
            levels: Vec::new(),
            lock: None,
            is_lock_blurred: false,
        }
    }
}

impl Schema {
    /// Adds a global index of the items that have both of these string attributes.
    #[must_use]
    pub fn index(mut self, name: &str, partition: &str, sort: &str) -> Self {
        self.indexes.push(Index {
            name: name.into(),
            partition: partition.into(),
            sort: sort.into(),
            is_whole: false,
        });
        self
    }

    /// Says whether the index that was added last projects all attributes.
    #[doc(hidden)]
    #[must_use]
    pub fn projecting(mut self, all: bool) -> Self {
        self.indexes.last_mut().into_iter().for_each(|index| index.is_whole = all);
        self
    }

    /// Streams the updates that change this attribute, as an event filter would.
    #[must_use]
    pub fn stream(mut self, attribute: &str) -> Self {
        self.streamed.push(attribute.into());
        self
    }

    /// Changes the number of items that a transaction may have, which is 100 in DynamoDB.
    #[must_use]
    pub fn transaction_items(self, transaction_items: usize) -> Self {
        Schema { transaction_items, ..self }
    }

    /// For [`crate::Precision::Levels`]: stores any value of `attribute` from `from` up as
    /// `stored_as`. Sound if no run can bring such a value down to where a condition notices.
    ///
    /// The checker tests that on random runs with real counts, and does without levels if it fails.
    #[must_use]
    pub fn level(mut self, attribute: &str, from: i64, stored_as: i64) -> Self {
        self.levels.push(Level { attribute: attribute.into(), from, stored_as });
        self
    }

    /// For [`crate::Precision::Levels`]: `attribute` is a time used as an optimistic lock. Each
    /// write of it stores a value that it never had, as it would under a clock that moves.
    ///
    /// A proof for any number of processes lets every condition on it find it rewritten instead.
    /// That is sound if only conditions ask whether it has changed.
    #[must_use]
    pub fn lock(self, attribute: &str) -> Self {
        Schema { lock: Some(attribute.into()), ..self }
    }

    /// Each index's name, and its partition and sort attributes.
    #[doc(hidden)]
    pub fn indexes(&self) -> impl Iterator<Item = [&Name; 3]> {
        self.indexes.iter().map(|Index { name, partition, sort, .. }| [name, partition, sort])
    }

    /// Whether the stream has a record of this update.
    #[doc(hidden)]
    pub fn streams(&self, before: &Item, after: &Item) -> bool {
        self.streamed.iter().any(|name| before.get(name) != after.get(name))
    }

    pub(super) fn has_index(&self, name: &Name) -> bool {
        self.indexes.iter().any(|index| index.name == *name)
    }

    /// The size of an entry of an index: the item's key, and its key there.
    pub(super) fn bytes(&self, listing: &Listing) -> usize {
        let index = self.indexes.iter().find(|index| index.name == listing.index);
        let names = index.map_or(0, |index| index.partition.len() + index.sort.len());
        super::size::key_bytes(&listing.item)
            + names
            + listing.at.partition.len()
            + listing.at.sort.len()
    }

    /// What an index holds of an item that it lists, beside the keys.
    pub(super) fn projection(&self, listing: &Listing, item: &Item) -> Option<Item> {
        let is_whole = |index: &Index| index.is_whole && index.name == listing.index;
        self.indexes.iter().any(is_whole).then(|| item.clone())
    }

    /// An entry of an index, with its keys there.
    pub(super) fn entry(&self, listing: &Listing, projected: Option<Item>) -> Item {
        let of_listing = self.indexes.iter().filter(|index| index.name == listing.index);
        of_listing.fold(projected.unwrap_or_default(), |item, Index { partition, sort, .. }| {
            item.with(partition, listing.at.partition.clone()).with(sort, listing.at.sort.clone())
        })
    }

    /// Whether two versions of an item leave every index the same.
    pub(super) fn lists_alike(&self, one: &Item, other: &Item) -> bool {
        let mut keys = self.indexes.iter().flat_map(|index| [&index.partition, &index.sort]);
        keys.all(|name| one.get(name) == other.get(name))
            && !self.indexes.iter().any(|index| index.is_whole)
    }

    pub(super) fn listings(&self, key: &Key, item: Option<&Item>) -> Vec<Listing> {
        let listing = |index: &Index| {
            let at =
                Key::new(item?.text(&index.partition)?.clone(), item?.text(&index.sort)?.clone());
            Some(Listing { index: index.name.clone(), at, item: key.clone() })
        };
        self.indexes.iter().filter_map(listing).collect()
    }
}
