//! Who waits for whom.

use std::collections::BTreeSet;

use super::database::{Database, Need, Transaction, TransactionId};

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

fn need_of(transaction: &Transaction) -> Option<&Need> {
    transaction.waiting.as_ref()?.need.as_ref()
}

/// Whether an open transaction stands in the way of one that is not among them.
pub(super) fn denies(database: &Database, need: &Need) -> bool {
    database.open.values().any(|other| need.is_denied_by(other))
}

/// The other transactions that this one waits for.
fn awaited_by(database: &Database, id: TransactionId) -> impl Iterator<Item = TransactionId> {
    let need = need_of(&database.open[&id]);
    (database.open.iter())
        .filter(move |(other, open)| **other != id && need.is_some_and(|n| n.is_denied_by(open)))
        .map(|(other, _)| *other)
}

pub(super) fn is_held_up(database: &Database, id: TransactionId) -> bool {
    awaited_by(database, id).next().is_some()
}

/// Whether this transaction waits for itself. Each in such a circle may be the victim.
pub(super) fn is_deadlocked(database: &Database, id: TransactionId) -> bool {
    reached(id, |waiter| awaited_by(database, waiter).collect()).contains(&id)
}

/// Whether it would wait for itself if the waiters for a row had queued in some order. The
/// server makes each wait for the one before it, so even one that holds nothing can be a victim.
pub(super) fn may_be_deadlocked(database: &Database, id: TransactionId) -> bool {
    let awaited = |waiter| {
        let queue = queued_with(database, waiter).chain([waiter]);
        queue.flat_map(|queued| awaited_by(database, queued)).collect()
    };
    let reached = reached(id, awaited);
    queued_with(database, id).chain([id]).any(|queued| reached.contains(&queued))
}

/// How many transactions hold a lock on the row that this one waits for.
pub(super) fn holders(database: &Database, waiter: &Transaction) -> usize {
    let holds = |other: &Transaction| {
        need_of(waiter).is_some_and(|need| other.locks.contains_key(&need.place))
    };
    database.open.values().filter(|other| holds(other)).count()
}

/// The others that wait for a conflicting lock on the row that this transaction waits for.
fn queued_with(database: &Database, id: TransactionId) -> impl Iterator<Item = TransactionId> {
    // One that already has a lock on the row does not join the queue.
    let wanted = |id: &TransactionId| {
        let need = need_of(&database.open[id]).filter(|_| is_held_up(database, *id))?;
        Some((&need.place, need.lock?))
            .filter(|_| !database.open[id].locks.contains_key(&need.place))
    };
    let conflicts = move |other: &TransactionId| {
        let both = wanted(&id).zip(wanted(other));
        both.is_some_and(|(one, other)| one.0 == other.0 && one.1.conflicts_with(other.1))
    };
    database.open.keys().copied().filter(move |other| *other != id && conflicts(other))
}

/// The transactions that one or more of the `edges` lead to from this one.
fn reached(
    id: TransactionId,
    edges: impl Fn(TransactionId) -> Vec<TransactionId>,
) -> BTreeSet<TransactionId> {
    let (mut reached, mut open) = (BTreeSet::new(), vec![id]);
    while let Some(waiter) = open.pop() {
        open.extend(edges(waiter).into_iter().filter(|other| reached.insert(*other)));
    }
    reached
}
