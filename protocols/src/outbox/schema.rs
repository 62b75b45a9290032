//! The databases, and the events that pass between them.

use reparent_model::postgres::{
    Column, Expr, Name, Path, Query, Row, Schema, Table, Type, Value, column,
};

use crate::common::ID;
use crate::common::counter::{self, COUNTER, VERSION};

/// The database of the tree.
pub(super) const TREE: &str = "scope";
pub(super) const NODES: &str = "scope_nodes";
pub(super) const OUTBOX: &str = "scope_outbox";
pub(super) const CURSOR: &str = "scope_cursor";

// In each service. There, the counter holds the number of the last event applied.
pub(super) const MIRROR: &str = "scope_mirror";
pub(super) const FENCES: &str = "scope_fences";
pub(super) const INBOX: &str = "scope_inbox";

/// What a service or its table cannot be called.
pub(super) const RESERVED: [&str; 8] =
    [TREE, NODES, OUTBOX, CURSOR, MIRROR, FENCES, INBOX, COUNTER];

pub(super) const PARENT: Column = "parent";
pub(super) const NODE: Column = "node";
pub(super) const PATH: Column = "scope_path";
pub(super) const FROM: Column = "from_path";
pub(super) const TO: Column = "to_path";
pub(super) const SENT: Column = "sent";
pub(super) const LAST_SENT: Column = "last_sent";
pub(super) const LABEL: Column = "label";

/// The setting that holds a transaction's grants.
pub(super) const SCOPE: &str = "app.scope_paths";
/// The setting by which a listener passes fences. It does not widen the scope.
pub(super) const REPATHING: &str = "app.repathing";

/// Every table is there in every variant. Those of a repair that is off stay as they start.
pub(super) fn databases(services: &[Name], declared: &[Name]) -> Vec<Schema> {
    let in_scope = || column(PATH).within(Expr::Setting(SCOPE, Type::Paths));
    let nodes = Table::new(NODES, ID, Type::Text)
        .columns(&[PARENT], Type::Text)
        .columns(&[PATH], Type::Path)
        .references(PARENT, NODES)
        .policy(in_scope(), in_scope());
    let outbox = Table::new(OUTBOX, ID, Type::Number)
        .columns(&[NODE], Type::Text)
        .columns(&[FROM, TO], Type::Path)
        .columns(&[VERSION], Type::Number)
        .columns(&[SENT], Type::Flag);
    let cursor = Table::new(CURSOR, ID, Type::Number)
        .columns(&[LAST_SENT], Type::Number)
        .row(Row::default().with(ID, 1).with(LAST_SENT, 0));

    let fenced = column(PATH).mentions(Query::new(FENCES, &[LABEL]).array());
    let readable = in_scope().and(Expr::Setting(REPATHING, Type::Flag).or(!fenced));
    let mut tables = vec![
        counter::table(),
        Table::new(MIRROR, ID, Type::Text).columns(&[PATH], Type::Path),
        Table::new(FENCES, ID, Type::Text)
            .columns(&[LABEL], Type::Path)
            .columns(&[VERSION], Type::Number),
        Table::new(INBOX, ID, Type::Number),
    ];
    tables.extend(declared.iter().map(|name| {
        Table::new(name, ID, Type::Text)
            .columns(&[NODE], Type::Text)
            .columns(&[PATH], Type::Path)
            .policy(readable.clone(), in_scope())
    }));

    let services = services.iter().map(|name| Schema::new(name, tables.clone()).subscribed());
    [Schema::new(TREE, [counter::table(), nodes, outbox, cursor])]
        .into_iter()
        .chain(services)
        .collect()
}

/// The name in a column that is never NULL.
pub(super) fn name(row: &Row, column: Column) -> &Name {
    row.text(column).expect("the column is set in every row")
}

/// The path of a node, of its mirror or of a service's row.
pub(super) fn path(row: &Row) -> &Path {
    row.path(PATH).expect("every such row has a path")
}

/// A scope that reaches both paths: their common ancestor, or else both roots.
pub(super) fn scope_over(one: &Path, other: &Path) -> Vec<Path> {
    let common = one.common(other);
    if common.labels().is_empty() { vec![one.prefix(1), other.prefix(1)] } else { vec![common] }
}

/// What a row of the outbox, or a message, says.
#[derive(Clone, Debug, Hash)]
pub(super) enum Event {
    /// The ADR's `ScopeMoved`.
    Moved { node: Name, from: Path, to: Path },
    /// Only for mirrors.
    Added { node: Name, path: Path },
    /// Only to lift fences.
    Empty,
}

impl Event {
    /// The columns of a message.
    pub(super) const COLUMNS: [Column; 5] = [ID, NODE, FROM, TO, VERSION];

    pub(super) fn of(row: &Row) -> Event {
        match (row.text(NODE).cloned(), row.path(FROM).cloned(), row.path(TO).cloned()) {
            (Some(node), Some(from), Some(to)) => Event::Moved { node, from, to },
            (Some(node), None, Some(path)) => Event::Added { node, path },
            _ => Event::Empty,
        }
    }

    /// Its row in the outbox, but for the id.
    pub(super) fn row(&self, version: impl Into<Value>) -> Row {
        let row = Row::default().with(VERSION, version).with(SENT, false);
        match self {
            Event::Moved { node, from, to } => row.with(NODE, node).with(FROM, from).with(TO, to),
            Event::Added { node, path } => row.with(NODE, node).with(TO, path),
            Event::Empty => row,
        }
    }
}
