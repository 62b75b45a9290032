//! One database: its committed rows, and its open transactions.

use std::collections::{BTreeMap, BTreeSet};

use super::rows::Rows;
use super::serializable::Dependencies;
use super::{Assignments, Change, Column, Expr, Failure, Lock, Row, Schema, Value};
use crate::hashed::Hashed;

/// Where a row is, or would be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    /// The table's position in the schema.
    pub(super) table: usize,
    pub(super) key: Value,
}

/// Copies of an actor take the lowest slot that is free, so an id does not betray the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TransactionId {
    pub(super) actor: usize,
    pub(super) slot: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Database {
    pub(super) tables: Vec<Hashed<Rows>>,
    /// The last value of each table's sequence.
    pub(super) sequences: Vec<i64>,
    pub(super) open: BTreeMap<TransactionId, Hashed<Transaction>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Transaction {
    /// Its snapshot, while it has one, as the rows that others have changed since.
    pub(super) snapshot: Option<BTreeMap<Place, Replaced>>,
    pub(super) writes: BTreeMap<Place, Option<Row>>,
    /// Where it has deleted a row. Any that it then inserts there is another row.
    pub(super) deleted: BTreeSet<Place>,
    pub(super) locks: BTreeMap<Place, Lock>,
    /// Its statement that waits for a lock, or has paused among its rows.
    pub(super) waiting: Option<Box<Running>>,
    pub(super) is_paused: bool,
    /// Those of its connection, for monitors.
    pub(super) settings: Vec<(&'static str, Value)>,
    /// Kept only if it is serializable.
    pub(super) dependencies: Option<Dependencies>,
}

/// A row as a snapshot has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Replaced {
    pub(super) row: Option<Row>,
    /// If so, any row that has its key now is another row.
    pub(super) deleted: bool,
    /// Whether a writer held `FOR UPDATE`. Only then does `FOR KEY SHARE` notice the change.
    pub(super) was_exclusive: bool,
}

impl Transaction {
    /// What a commit since the snapshot has replaced, unless this transaction has written there.
    pub(super) fn replaced(&self, place: &Place) -> Option<&Replaced> {
        self.snapshot.as_ref()?.get(place).filter(|_| !self.writes.contains_key(place))
    }

    /// The rows of the snapshot that another has deleted, and whose keys this transaction has then
    /// used again. It sees them beside its own.
    pub(super) fn superseded(&self, table: usize) -> impl Iterator<Item = &Row> {
        let old = self.snapshot.iter().flatten().filter(move |(place, old)| {
            place.table == table && old.deleted && self.writes.contains_key(place)
        });
        old.filter_map(|(_, old)| old.row.as_ref())
    }
}

impl Database {
    pub(super) fn new(schema: &Schema) -> Database {
        let tables = schema.tables.iter().map(|table| {
            let keyed = table.rows.iter().map(|row| (row.get(table.key()).clone(), row.clone()));
            Rows::from_iter(keyed).into()
        });
        Database {
            tables: tables.collect(),
            sequences: vec![0; schema.tables.len()],
            open: BTreeMap::new(),
        }
    }

    /// A row in its newest version: the transaction's own, or the last committed.
    pub(super) fn newest<'a>(
        &'a self,
        transaction: &'a Transaction,
        place: &Place,
    ) -> Option<&'a Row> {
        transaction
            .writes
            .get(place)
            .map_or_else(|| self.tables[place.table].get(&place.key), Option::as_ref)
    }

    /// A row as the transaction's snapshot and its own writes have it.
    pub(super) fn visible<'a>(
        &'a self,
        transaction: &'a Transaction,
        place: &Place,
    ) -> Option<&'a Row> {
        transaction
            .replaced(place)
            .map_or_else(|| self.newest(transaction, place), |old| old.row.as_ref())
    }

    /// The dependencies of each open transaction that keeps them.
    pub(super) fn serializable(&mut self) -> impl Iterator<Item = &mut Dependencies> {
        self.open.values_mut().filter_map(|other| other.dependencies.as_mut())
    }

    /// Commits a transaction that is not among the open ones.
    pub(super) fn commit(
        &mut self,
        schema: &Schema,
        transaction: Transaction,
    ) -> Result<Vec<Change>, Failure> {
        let written = transaction.writes.into_iter().map(|(place, after)| {
            (self.tables[place.table].get(&place.key).cloned(), after, place)
        });
        let written: Vec<_> =
            written.filter(|(before, after, _)| before.is_some() || after.is_some()).collect();
        if let Some(dependencies) = transaction.dependencies {
            let images = written.iter().flat_map(|(before, after, place)| {
                before.iter().chain(after).map(|row| (place.table, row.clone()))
            });
            dependencies.commit(images.collect(), self.serializable())?;
        }
        let mut changes = Vec::new();
        for (before, after, place) in written {
            let needs_it = |other: &Transaction| {
                other.snapshot.is_some()
                    && other
                        .waiting
                        .as_ref()
                        .is_none_or(|running| running.needs_snapshot_of(&place))
            };
            for other in self.open.values_mut().filter(|other| needs_it(other)) {
                let old = other.snapshot.get_or_insert_default().entry(place.clone());
                let row = before.clone();
                let old = old.or_insert(Replaced { row, deleted: false, was_exclusive: false });
                old.deleted |= after.is_none() || transaction.deleted.contains(&place);
                old.was_exclusive |= transaction.locks.get(&place) == Some(&Lock::Update);
            }
            self.tables[place.table].write(place.key.clone(), after.clone());
            let (database, table) = (schema.name.clone(), schema.tables[place.table].name.clone());
            changes.push(Change {
                database,
                table,
                key: place.key,
                before,
                after,
                committed: true,
            });
        }
        Ok(changes)
    }
}

/// A statement that has begun. Its expressions are resolved under the snapshot that it began with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Running {
    /// What it waits for, on behalf of its next action.
    pub(super) need: Option<Need>,
    pub(super) table: usize,
    pub(super) filter: Expr,
    pub(super) set: Assignments,
    /// What the table's policy asks of a row that is read, and of one that is written.
    pub(super) using: Expr,
    pub(super) check: Expr,
    /// What is left to do, the next last.
    pub(super) actions: Vec<RowAction>,
    /// The checks of foreign keys, which are made at its end.
    pub(super) deferred: Vec<RowAction>,
    pub(super) draws: usize,
    /// Whether its transaction goes on with its snapshot.
    pub(super) keeps_snapshot: bool,
    /// The rows that it has locked or written, each as it was and as it is.
    pub(super) done: Vec<(Option<Row>, Option<Row>)>,
}

/// What a statement needs before it can go on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Need {
    pub(super) place: Place,
    /// `None` for an insert, which needs only to know what becomes of another's write.
    pub(super) lock: Option<Lock>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum RowAction {
    /// Lock a row that the snapshot showed, judge it again, and act on it.
    Take(Place, Lock),
    /// Draw the first value that a new row still needs from a sequence.
    Draw(Assignments),
    Insert(Place, Row),
    /// Check that the row which a foreign key names is there, and keep it so.
    Refer(Place),
    /// Check that no row still names this deleted one.
    Release(Value),
    /// Check that this row, which did, is gone.
    Outlive(Place, Column, Value),
}
