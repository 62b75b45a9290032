//! Queries and statements.

use super::expression::Query;
use super::{Column, Expr, Name, Row, Value};

/// A transaction's isolation level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isolation {
    /// A snapshot for each statement.
    #[default]
    ReadCommitted,
    /// A snapshot at the first statement. Changing a row that has changed since is an error.
    RepeatableRead,
    /// That, and an error in place of any outcome that no serial order gives.
    Serializable,
}

/// Columns, and what each is set to.
pub type Assignments = Vec<(Column, Expr)>;

/// What an insert does when its primary key is taken.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Conflict {
    /// It fails.
    Fail,
    /// `ON CONFLICT DO NOTHING`
    Skip,
    /// `ON CONFLICT DO UPDATE SET … WHERE …`
    Update(Assignments, Expr),
}

/// One statement. Outside a transaction it commits by itself, at `READ COMMITTED`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Statement {
    /// `BEGIN`
    Begin(Isolation),
    /// `SET LOCAL`, for [`Expr::Setting`] to read.
    Set(&'static str, Value),
    /// `COMMIT`
    Commit,
    /// `ROLLBACK`
    Rollback,
    /// `SELECT`
    Select(Query),
    /// A `SELECT` that is repeated until it finds a row. It cannot be part of a transaction.
    Poll(Query),
    /// `SELECT … FOR UPDATE`, or with a weaker lock.
    Lock(Query, Lock),
    /// `pg_advisory_xact_lock`
    AdvisoryLock(i64),
    /// `INSERT`
    Insert {
        /// The table.
        table: Name,
        /// The rows, which go in in this order.
        rows: Vec<Assignments>,
        /// What to do about a key that is taken.
        conflict: Conflict,
    },
    /// `UPDATE`. It cannot change a primary key.
    Update {
        /// The table.
        table: Name,
        /// The new values.
        set: Assignments,
        /// Which rows.
        filter: Expr,
        /// The columns to return, if any.
        returning: Vec<Column>,
    },
    /// `DELETE`
    Delete {
        /// The table.
        table: Name,
        /// Which rows.
        filter: Expr,
    },
}

impl Statement {
    /// Inserts these rows.
    pub fn insert(table: &str, rows: impl IntoIterator<Item = Row>, conflict: Conflict) -> Self {
        let assign = |row: Row| row.columns().map(|(name, value)| (name, value.into())).collect();
        Statement::Insert {
            table: table.into(),
            rows: rows.into_iter().map(assign).collect(),
            conflict,
        }
    }

    /// Inserts `row`, with the next value of the table's sequence in its column `serial`.
    pub fn append(table: &str, serial: Column, row: &Row) -> Self {
        let given = row.columns().map(|(name, value)| (name, value.into()));
        let row = [(serial, Expr::Next(table.into()))].into_iter().chain(given).collect();
        Statement::Insert { table: table.into(), rows: vec![row], conflict: Conflict::Fail }
    }

    /// Updates the rows that meet `filter`.
    pub fn update(table: &str, set: impl Into<Assignments>, filter: Expr) -> Self {
        Statement::Update { table: table.into(), set: set.into(), filter, returning: Vec::new() }
    }

    /// Deletes the rows that meet `filter`.
    pub fn delete(table: &str, filter: Expr) -> Self {
        Statement::Delete { table: table.into(), filter }
    }

    /// An update that returns these columns. Any other statement stays as it is.
    #[must_use]
    pub fn returning(mut self, columns: &[Column]) -> Self {
        if let Statement::Update { returning, .. } = &mut self {
            *returning = columns.to_vec();
        }
        self
    }

    /// The columns of the rows that it returns.
    #[doc(hidden)]
    pub fn columns(&self) -> &[Column] {
        match self {
            Statement::Select(query) | Statement::Poll(query) | Statement::Lock(query, _) => {
                &query.columns
            }
            Statement::Update { returning, .. } => returning,
            _ => &[],
        }
    }

    /// Its filters and its values.
    pub(super) fn expressions(&self) -> Vec<&Expr> {
        fn values(set: &Assignments) -> impl Iterator<Item = &Expr> {
            set.iter().map(|(_, value)| value)
        }
        match self {
            Statement::Select(query) | Statement::Poll(query) | Statement::Lock(query, _) => {
                query.expressions().collect()
            }
            Statement::Insert { rows, conflict: Conflict::Update(set, filter), .. } => {
                rows.iter().chain([set]).flat_map(values).chain([filter]).collect()
            }
            Statement::Insert { rows, .. } => rows.iter().flat_map(values).collect(),
            Statement::Update { set, filter, .. } => values(set).chain([filter]).collect(),
            Statement::Delete { filter, .. } => vec![filter],
            _ => Vec::new(),
        }
    }

    /// The table that it is about, if any.
    pub fn table(&self) -> Option<&Name> {
        match self {
            Statement::Select(query) | Statement::Poll(query) | Statement::Lock(query, _) => {
                Some(&query.table)
            }
            Statement::Insert { table, .. }
            | Statement::Update { table, .. }
            | Statement::Delete { table, .. } => Some(table),
            _ => None,
        }
    }
}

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
    pub(super) fn conflicts_with(self, other: Lock) -> bool {
        matches!(
            (self.min(other), self.max(other)),
            (_, Lock::Update) | (Lock::Share | Lock::NoKeyUpdate, Lock::NoKeyUpdate)
        )
    }
}
