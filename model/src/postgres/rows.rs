//! A table's committed rows, with an index on each column that a large table is searched by.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::OnceLock;

use itertools::Either;

use super::expression::Sought;
use super::{Column, Row, Table, Value};

/// Scanning fewer rows costs less than keeping an index.
const INDEXED_FROM: usize = 64;

/// The rows by their value in one column, and then by key.
type Index = BTreeMap<(Value, Value), Row>;
/// A place for the index of each column.
type Indexes = Box<[(Column, OnceLock<Index>)]>;

/// The indexes are made when they are first needed, and are no part of its identity.
#[derive(Clone, Debug, Default)]
pub(super) struct Rows {
    by_key: BTreeMap<Value, Row>,
    indexes: OnceLock<Indexes>,
}

impl Sought<'_> {
    /// What lies within `value`, if that is a path.
    pub(super) fn within(value: &Value) -> Option<Sought<'_>> {
        if let Value::Path(path) = value { Some(Sought::Within(path)) } else { None }
    }

    fn is(self, value: &Value) -> bool {
        match (self, value) {
            (Sought::Equal(wanted), _) => wanted == value,
            (Sought::Within(above), Value::Path(path)) => path.is_within(above),
            (Sought::Within(_), _) => false,
        }
    }

    /// The least value that it is. The others follow with no gap.
    fn first(self) -> Value {
        match self {
            Sought::Equal(value) => value.clone(),
            Sought::Within(path) => path.into(),
        }
    }
}

impl Rows {
    pub(super) fn is_indexed(&self) -> bool {
        self.by_key.len() >= INDEXED_FROM
    }

    /// Puts `row` under `key`, or with `None` deletes what is there.
    pub(super) fn write(&mut self, key: Value, row: Option<Row>) {
        let old = match &row {
            Some(row) => self.by_key.insert(key.clone(), row.clone()),
            None => self.by_key.remove(&key),
        };
        for (column, index) in self.indexes.get_mut().into_iter().flatten() {
            let Some(index) = index.get_mut() else { continue };
            let entry = |row: &Row| (row.get(column).clone(), key.clone());
            old.as_ref().map(|old| index.remove(&entry(old)));
            index.extend(row.as_ref().map(|row| (entry(row), row.clone())));
        }
    }

    /// The rows whose `column` is as `sought`. Those with equal values there come by key.
    pub(super) fn find<'a, 's>(
        &'a self,
        table: &Table,
        column: Column,
        sought: Sought<'s>,
    ) -> impl Iterator<Item = &'a Row> + use<'a, 's> {
        let Some(index) = self.index(table, column) else {
            return Either::Left(self.values().filter(move |row| sought.is(row.get(column))));
        };
        let from = index.range((sought.first(), Value::LEAST)..);
        Either::Right(from.take_while(move |((value, _), _)| sought.is(value)).map(|(_, row)| row))
    }

    fn index(&self, table: &Table, column: Column) -> Option<&Index> {
        self.is_indexed().then_some(())?;
        let unmade = || table.columns.iter().map(|(name, _)| (*name, OnceLock::new())).collect();
        let (_, index) = self.indexes.get_or_init(unmade).iter().find(|it| it.0 == column)?;
        let entry =
            |(key, row): (&Value, &Row)| ((row.get(column).clone(), key.clone()), row.clone());
        Some(index.get_or_init(|| self.iter().map(entry).collect()))
    }
}

impl FromIterator<(Value, Row)> for Rows {
    fn from_iter<I: IntoIterator<Item = (Value, Row)>>(rows: I) -> Self {
        Rows { by_key: rows.into_iter().collect(), indexes: OnceLock::new() }
    }
}

impl Deref for Rows {
    type Target = BTreeMap<Value, Row>;

    fn deref(&self) -> &Self::Target {
        &self.by_key
    }
}

impl PartialEq for Rows {
    fn eq(&self, other: &Rows) -> bool {
        self.by_key == other.by_key
    }
}

impl Eq for Rows {}

impl Hash for Rows {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.by_key.hash(hasher);
    }
}
