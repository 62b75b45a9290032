//! Who waits for whom.

use super::database::{Database, Place, Transaction, TransactionId};

/// A row lock, weakest first. It lasts until its transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lock {
    /// `FOR KEY SHARE`, which a foreign key takes on the row that it refers to.
    KeyShare,
    /// `FOR SHARE`
    Share,
    /// `FOR NO KEY UPDATE`, which an update takes.
    NoKeyUpdate,
    /// `FOR UPDATE`, which a delete takes.
    Update,
}

impl Lock {
    fn conflicts_with(self, other: Lock) -> bool {
        matches!(
            (self.min(other), self.max(other)),
            (_, Lock::Update) | (Lock::Share | Lock::NoKeyUpdate, Lock::NoKeyUpdate)
        )
    }
}

/// What a statement needs before it can go on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Need {
    pub(super) place: Place,
    /// `None` for an insert, which needs only to know what becomes of another's write.
    pub(super) lock: Option<Lock>,
}

impl Need {
    fn is_denied_by(&self, other: &Transaction) -> bool {
        match self.lock {
            Some(lock) => {
                other.locks.get(&self.place).is_some_and(|held| held.conflicts_with(lock))
            }
            None => other.writes.contains_key(&self.place),
        }
    }
}

impl Database {
    /// Whether an open transaction stands in the way of one that is not among them.
    pub(super) fn denies(&self, need: &Need) -> bool {
        self.open.values().any(|other| need.is_denied_by(other))
    }

    /// The other transactions that this one waits for.
    fn awaited_by(&self, id: TransactionId) -> impl Iterator<Item = TransactionId> {
        let need = self.open[&id].waiting.as_ref().and_then(|running| running.need.as_ref());
        (self.open.iter())
            .filter(move |(other, open)| {
                **other != id && need.is_some_and(|n| n.is_denied_by(open))
            })
            .map(|(other, _)| *other)
    }

    pub(super) fn is_held_up(&self, id: TransactionId) -> bool {
        self.awaited_by(id).next().is_some()
    }

    /// Whether this transaction waits for itself. Each in such a circle may be the victim.
    pub(super) fn is_deadlocked(&self, id: TransactionId) -> bool {
        let (mut reached, mut next): (Vec<_>, _) = (self.awaited_by(id).collect(), 0);
        while let Some(&waiter) = reached.get(next) {
            let further: Vec<_> =
                self.awaited_by(waiter).filter(|other| !reached.contains(other)).collect();
            reached.extend(further);
            next += 1;
        }
        reached.contains(&id)
    }
}
