//! Which items a scenario reads and writes, as far as the checker has seen.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Consistency, Key, Name, Request, STALE_READ};
use crate::Access;

/// The footprint of the requests seen so far.
#[derive(Debug, Default)]
pub struct Usage {
    written: BTreeSet<Key>,
    read: BTreeSet<Key>,
    /// The items read eventually, and which of their attributes; `None` for all.
    read_late: BTreeMap<Key, Option<Vec<Name>>>,
    queried: BTreeSet<Name>,
    queried_late: BTreeSet<Name>,
    /// The indexes that are read for more than the keys of their items.
    pub(super) read_whole: BTreeSet<Name>,
}

impl Usage {
    /// Records `request`, and says whether an earlier answer of `access` or `lagging` was wrong
    /// in a way that mattered.
    pub(super) fn note(&mut self, request: &Request) -> bool {
        match request {
            Request::Get { key, consistency, projection } => {
                self.read.insert(key.clone());
                let wider = *consistency == Consistency::Eventual && self.widen(key, projection);
                wider && self.written.contains(key)
            }
            Request::Query { partition, consistency, .. } => {
                let is_late = *consistency == Consistency::Eventual;
                self.queried.insert(partition.clone())
                    | (is_late && self.queried_late.insert(partition.clone()))
            }
            Request::ReadIndex { index, .. } => self.read_whole.insert(index.clone()),
            _ => {
                let mut overturned = false;
                for write in request.writes().iter().filter(|write| write.action != Action::Check) {
                    overturned |=
                        self.written.insert(write.key.clone()) && self.read.contains(&write.key);
                }
                overturned
            }
        }
    }

    fn widen(&mut self, key: &Key, projection: &Option<Vec<Name>>) -> bool {
        let before = self.read_late.get(key).cloned();
        let after = match (&before, projection) {
            (None, _) => projection.clone(),
            (Some(Some(known)), Some(wanted)) => {
                let new = wanted.iter().filter(|name| !known.contains(name));
                Some(known.iter().chain(new).cloned().collect())
            }
            _ => None,
        };
        self.read_late.insert(key.clone(), after.clone());
        before != Some(after)
    }

    pub(super) fn access(&self, request: &Request) -> Access {
        match request {
            Request::Get { key, .. } if !self.written.contains(key) => Access::Constant,
            Request::Get { consistency: Consistency::Eventual, .. } => Access::Lagging(STALE_READ),
            _ => Access::Shared,
        }
    }

    /// Whether a query could see `request` half done.
    pub(super) fn can_tear(&self, request: &Request) -> bool {
        let mut writes = request.writes().iter().filter(|write| write.action != Action::Check);
        writes.any(|write| self.queried.contains(&write.key.partition))
    }

    /// The projection under which old versions of an item can be read, if they can be at all.
    pub(super) fn lagging(&self, key: &Key) -> Option<Option<&[Name]>> {
        if self.queried_late.contains(&key.partition) {
            return Some(None);
        }
        self.read_late.get(key).map(Option::as_deref)
    }
}
