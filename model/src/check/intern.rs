//! Small integers that stand for values.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

macro_rules! ids {
    ($($id:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(super) struct $id(u32);

        impl From<usize> for $id {
            fn from(index: usize) -> Self {
                $id(u32::try_from(index).expect("memory runs out before ids do"))
            }
        }

        impl From<$id> for usize {
            fn from(id: $id) -> usize {
                id.0 as usize
            }
        }
    )*};
}

ids!(
    ClockId,
    EventsId,
    ExchangeId,
    MemoryId,
    MonitorId,
    NodeId,
    OutcomeId,
    ProcessId,
    ReplyId,
    RequestId,
    SessionId,
    SharedId,
    StoreId,
    ViolationId,
    WatchId
);

/// Gives equal values the same id.
pub(super) struct Interner<Id, T> {
    values: IndexSet<T, FxBuildHasher>,
    id: PhantomData<Id>,
}

impl<Id, T> Default for Interner<Id, T> {
    fn default() -> Self {
        Interner { values: IndexSet::default(), id: PhantomData }
    }
}

impl<Id: From<usize>, T: Hash + Eq> Interner<Id, T> {
    pub(super) fn intern(&mut self, value: T) -> Id {
        self.values.insert_full(value).0.into()
    }
}

impl<Id: Into<usize>, T> Index<Id> for Interner<Id, T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.values[id.into()]
    }
}
