//! What statements have to do with each other, for the checker's reductions and its warnings.

use std::collections::HashSet;

use rustc_hash::FxBuildHasher;

use super::database::{Place, Transaction};
use super::mentions::Mentions;
use super::{
    Column, Conflict, Expr, Isolation, Lock, Name, Operator, Query, Schema, Statement, Table,
};
use crate::Footprint;
use crate::pause::Pauses;

/// The tables that the scenario's statements use in ways which few statements do.
#[derive(Default)]
pub(super) struct TableUses {
    deleted_from: HashSet<Name, FxBuildHasher>,
    /// By a poll that passes over locked rows.
    skipped_in: HashSet<Name, FxBuildHasher>,
    /// By an insert that does not draw its key from the table's sequence.
    given_keys: HashSet<Name, FxBuildHasher>,
}

impl TableUses {
    /// Returns whether the statement uses its table in a new way.
    pub(super) fn note(&mut self, statement: &Statement) -> bool {
        let tables = match statement {
            Statement::Delete { .. } => &mut self.deleted_from,
            Statement::Poll(query) if query.unlocked => &mut self.skipped_in,
            Statement::Insert { .. } if drawn_column(statement).is_none() => &mut self.given_keys,
            _ => return false,
        };
        statement.table().is_some_and(|table| tables.insert(table.clone()))
    }

    /// Whether a statement at `READ COMMITTED` picks one row by its key, of which it then takes the
    /// newest version. Its snapshot has no more bearing on it once it has shown that row.
    pub(super) fn only_picks_a_row(&self, schema: &Schema, statement: &Statement) -> bool {
        let filter = match statement {
            Statement::Update { filter, .. } => filter,
            Statement::Lock(query, lock) if *lock > Lock::KeyShare => &query.filter,
            _ => return false,
        };
        let is_by_key = |table: &Table| {
            matches!(filter, Expr::Binary(Operator::Equals, _))
                && filter.pins(table.key()).is_some()
                && table.policy.is_none()
                && !self.deleted_from.contains(&table.name)
        };
        table_of(schema, statement).is_some_and(is_by_key)
            && Mentions::of(schema, statement).is_empty()
    }
}

/// The column of an insert's only row that gets its only draw, from the table's own sequence.
fn drawn_column(statement: &Statement) -> Option<&'static str> {
    let Statement::Insert { table, rows, .. } = statement else { return None };
    let [row] = &rows[..] else { return None };
    match Vec::from_iter(row.iter().filter(|(_, value)| matches!(value, Expr::Next(_))))[..] {
        [(column, Expr::Next(sequence))] if sequence == table => Some(column),
        _ => None,
    }
}

/// Whether a query selects nothing but the one key that it asks for.
fn finds_only_its_key(schema: &Schema, query: &Query) -> bool {
    schema.position(&query.table).map(|at| schema.tables[at].key()).is_ok_and(|key| {
        query.walk.is_none()
            && query.columns == [key]
            && matches!(query.filter.pins(key), Some([_]))
    })
}

pub(super) fn table_of<'a>(schema: &'a Schema, statement: &Statement) -> Option<&'a Table> {
    Some(&schema.tables[schema.position(statement.table()?).ok()?])
}

/// A session that is about to send a statement to one database.
pub(super) struct Sender<'a> {
    pub(super) schema: &'a Schema,
    /// How many bits of a footprint the databases before this one take.
    pub(super) first_bit: usize,
    /// `None` outside a transaction.
    pub(super) isolation: Option<Isolation>,
    pub(super) transaction: Option<&'a Transaction>,
}

impl Sender<'_> {
    /// The bit after a database's tables stands for its advisory locks.
    fn bit(&self, table: usize) -> u16 {
        1 << ((self.first_bit + table.min(self.schema.tables.len())) % 16)
    }

    fn bits<'n>(&self, tables: impl IntoIterator<Item = &'n Name>) -> u16 {
        let positions = tables.into_iter().filter_map(|name| self.schema.position(name).ok());
        positions.fold(0, |all, table| all | self.bit(table))
    }

    /// Which rows these tables have, and if `with_values` what is in them.
    fn contents(tables: u16, with_values: bool) -> u32 {
        u32::from(tables) | if with_values { u32::from(tables) << 16 } else { 0 }
    }

    /// What its open transaction would make visible.
    fn written(&self) -> u32 {
        let writes = self.transaction.iter().flat_map(|open| {
            open.locks.iter().filter(|(place, _)| open.writes.contains_key(place))
        });
        // An insert or a delete takes the strongest lock, and an update does not.
        let written = |(place, lock): (&Place, &Lock)| {
            let table = u32::from(self.bit(place.table));
            table << 16 | if *lock == Lock::Update { table } else { 0 }
        };
        writes.map(written).fold(0, |all, more| all | more)
    }

    /// What a statement at `READ COMMITTED` asks of its snapshot. It takes the values of a row that
    /// it locks from the newest version, so those count only where they pick the row.
    fn seen(&self, statement: &Statement, mentions: &Mentions) -> u32 {
        let reads_values = |table: &Name, columns: &[Column], filter: &Expr| {
            let Ok(table) = self.schema.position(table).map(|at| &self.schema.tables[at]) else {
                return true;
            };
            let mut filters = table.policy.iter().map(|policy| &policy.using).chain([filter]);
            let is_value = |column: &Column| *column != table.key();
            columns.iter().any(is_value)
                || filters.any(|filter| filter.columns().iter().any(is_value))
        };
        let by_query = |query: &Query, with_result: bool| {
            let columns =
                [if with_result { &query.columns[..] } else { &[] }, &query.order].concat();
            let with_values =
                query.walk.is_some() || reads_values(&query.table, &columns, &query.filter);
            Self::contents(self.bits([&query.table]), with_values)
        };
        let of_table = match statement {
            Statement::Update { table, filter, .. } | Statement::Delete { table, filter } => {
                Self::contents(self.bits([table]), reads_values(table, &[], filter))
            }
            Statement::Lock(query, lock) => by_query(query, *lock == Lock::KeyShare),
            Statement::Select(query) | Statement::Poll(query) => by_query(query, !query.unlocked),
            _ => 0,
        };
        mentions.subqueries.iter().fold(of_table, |all, query| all | by_query(query, true))
    }

    pub(super) fn footprint(&self, uses: &TableUses, statement: &Statement) -> Footprint {
        let (schema, advisory) = (self.schema, self.bit(usize::MAX));
        let (mentions, table) = (Mentions::of(schema, statement), self.bits(statement.table()));
        let mut footprint = Footprint::default();
        match statement {
            Statement::Commit => {
                // Even one that has only read adds to the dependencies of those with a snapshot.
                let is_serializable = self.isolation == Some(Isolation::Serializable);
                footprint.commits =
                    self.written() | if is_serializable { advisory.into() } else { 0 };
                return footprint;
            }
            Statement::AdvisoryLock(_) => footprint.locks = advisory,
            Statement::Lock(..) => footprint.locks = table,
            Statement::Poll(query) => {
                footprint.locks = if query.unlocked { table } else { 0 };
                footprint.has_one_reply =
                    self.transaction.is_some() && finds_only_its_key(schema, query);
            }
            Statement::Insert { .. } | Statement::Update { .. } | Statement::Delete { .. } => {
                footprint.locks = table | self.bits(self.linked_tables(statement));
                footprint.commits = match (self.isolation, statement) {
                    (Some(_), _) => 0,
                    (None, Statement::Update { .. }) => u32::from(table) << 16,
                    (None, _) => Self::contents(table, true),
                };
            }
            _ => {}
        }
        footprint.sees = match self.isolation.unwrap_or_default() {
            Isolation::ReadCommitted if uses.only_picks_a_row(schema, statement) => 0,
            Isolation::ReadCommitted => self.seen(statement, &mentions),
            _ => Self::contents(
                (0..=schema.tables.len()).fold(0, |all, at| all | self.bit(at)),
                true,
            ),
        };
        footprint.sequences =
            self.bits(mentions.sequences_read.iter().chain(&mentions.sequences_drawn).copied());
        Footprint { pauses: self.noticeable(uses, statement, &mentions), ..footprint }
    }

    /// The tables at the other end of a foreign key that the statement may have to check.
    fn linked_tables<'s>(&'s self, statement: &'s Statement) -> Vec<&'s Name> {
        let parents = |table: &'s Table| table.references.iter().map(|(_, parent)| parent);
        let Some(table) = table_of(self.schema, statement) else { return Vec::new() };
        match statement {
            Statement::Delete { .. } => (self.schema.tables.iter())
                .filter(|child| parents(child).any(|parent| *parent == table.name))
                .map(|child| &child.name)
                .collect(),
            _ => parents(table).collect(),
        }
    }

    fn noticeable(&self, uses: &TableUses, statement: &Statement, mentions: &Mentions) -> Pauses {
        let Some(table) = table_of(self.schema, statement) else { return Pauses::ALL };
        // No other insert can come to want a key that the sequence has given out.
        let has_own_key =
            drawn_column(statement) == Some(table.key()) && !uses.given_keys.contains(&table.name);
        // One lock that is held only up to the commit can as well be taken at the commit. A session
        // that would have waited for it can pause instead.
        let takes_one_lock = match statement {
            Statement::Insert { rows, conflict, .. } => {
                rows.len() == 1 && mentions.is_empty() && !matches!(conflict, Conflict::Update(..))
            }
            _ => uses.only_picks_a_row(self.schema, statement),
        };
        let commits_unseen =
            takes_one_lock && table.references.is_empty() && !uses.skipped_in.contains(&table.name);
        Pauses::SNAPSHOT
            | Pauses::ROWS
            | Pauses::SEQUENCE.only_if(!has_own_key || !mentions.sequences_read.is_empty())
            | Pauses::COMMIT.only_if(!commits_unseen)
    }
}
