//! Small integers that stand for values, and answers that are worked out once.
//!
//! A clone of either table is another handle on it, for another thread.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::Index;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use hashbrown::HashTable;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

/// Declares types of id.
#[macro_export]
macro_rules! ids {
    ($($(#[$about:meta])* $visibility:vis $id:ident),*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $id(u32);

        impl From<usize> for $id {
            #[inline]
            fn from(index: usize) -> Self {
                $id(u32::try_from(index).expect("memory runs out before ids do"))
            }
        }

        impl From<$id> for usize {
            #[inline]
            fn from(id: $id) -> usize {
                id.0 as usize
            }
        }
    )*};
}

/// Enough that threads seldom meet at a lock, and that no table doubles by much at once.
const SHARDS: usize = 32;

/// Gives equal values the same id.
pub struct Interner<Id, T> {
    values: Arc<boxcar::Vec<T>>,
    shards: Arc<[Shard; SHARDS]>,
    id: PhantomData<Id>,
}

/// Each entry is half of a value's hash, so that growing hashes nothing again, and its index.
type Shard = CachePadded<Mutex<HashTable<(u32, u32)>>>;

impl<Id, T> Default for Interner<Id, T> {
    fn default() -> Self {
        Interner { values: Arc::default(), shards: Arc::default(), id: PhantomData }
    }
}

impl<Id, T> Clone for Interner<Id, T> {
    fn clone(&self) -> Self {
        Interner { values: self.values.clone(), shards: self.shards.clone(), id: PhantomData }
    }
}

impl<Id: From<usize>, T: Hash + Eq> Interner<Id, T> {
    pub fn intern(&self, value: T) -> Id {
        let hash = FxBuildHasher.hash_one(&value);
        let (shard, half) = ((hash >> 32) as usize % SHARDS, hash as u32);
        let spread = |half: u32| u64::from(half) << 32 | u64::from(half);
        let is_value =
            |(other, index): &(u32, u32)| *other == half && self.values[*index as usize] == value;
        let mut shard = self.shards[shard].lock();
        if let Some((_, index)) = shard.find(spread(half), is_value) {
            return Id::from(*index as usize);
        }
        let index = self.values.push(value);
        shard.insert_unique(spread(half), (half, index as u32), |(half, _)| spread(*half));
        Id::from(index)
    }
}

impl<Id: Into<usize>, T> Index<Id> for Interner<Id, T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.values[id.into()]
    }
}

/// The values of a pure function. Two threads may both work one out, and must agree.
pub struct Memo<K, V>(Arc<DashMap<K, V, FxBuildHasher>>);

impl<K: Hash + Eq, V> Default for Memo<K, V> {
    fn default() -> Self {
        Memo(Arc::new(DashMap::with_hasher_and_shard_amount(FxBuildHasher, SHARDS)))
    }
}

impl<K, V> Clone for Memo<K, V> {
    fn clone(&self) -> Self {
        Memo(Arc::clone(&self.0))
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// The value for `key`, if it has been worked out.
    pub fn get(&self, key: &K) -> Option<V> {
        self.0.get(key).as_deref().cloned()
    }

    /// Stores `value`, and gives it back.
    pub fn keep(&self, key: K, value: V) -> V {
        self.0.insert(key, value.clone());
        value
    }
}
