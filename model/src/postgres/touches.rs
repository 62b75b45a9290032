//! What an exchange has touched and what it has taken for granted, for the warnings.

use super::execute::MAX_PAUSED_ROWS;
use super::footprint::table_of;
use super::mentions::Mentions;
use super::{Cluster, Query, Request, Schema, Statement};
use crate::{Exchange, Touch};

/// The rows that an exchange has read or written. A scan counts as a read of its whole table.
pub(super) fn touches(schemas: &[Schema], exchange: &Exchange<Cluster>) -> Vec<Touch> {
    let Request::Sql { database, statement, .. } = &exchange.request else {
        return vec![Touch { collection: "the broker".into(), key: None, is_write: true }];
    };
    let Some(schema) = schemas.iter().find(|schema| schema.name == *database) else {
        return vec![];
    };
    let touch = |table: &str, key: Option<String>, is_write| Touch {
        collection: format!("{database}/{table}"),
        key,
        is_write,
    };
    let Some(table) = table_of(schema, statement) else {
        let Statement::AdvisoryLock(key) = statement else { return Vec::new() };
        return vec![touch("", Some(key.to_string()), true)];
    };
    let keys = match statement {
        Statement::Select(query) | Statement::Poll(query) | Statement::Lock(query, _) => {
            query.filter.pins(table.key()).filter(|_| query.walk.is_none())
        }
        Statement::Update { filter, .. } | Statement::Delete { filter, .. } => {
            filter.pins(table.key())
        }
        _ => (!exchange.changes.is_empty()).then_some(&[][..]),
    };
    let mentions = Mentions::of(schema, statement);
    let read =
        keys.into_iter().flatten().map(|key| touch(&table.name, Some(key.to_string()), false));
    let scanned =
        (mentions.subqueries.into_iter().map(Query::table).chain(mentions.sequences_read))
            .chain(keys.is_none().then_some(&table.name));
    let rows = exchange.changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
    let referred = rows.clone().flat_map(|row| {
        let references = table.references.iter();
        references.map(|(link, parent)| touch(parent, Some(row.get(link).to_string()), false))
    });
    let written = rows.map(|row| touch(&table.name, Some(row.get(table.key()).to_string()), true));
    let drawn = mentions
        .sequences_drawn
        .into_iter()
        .map(|table| touch(table, Some("sequence".into()), true));
    read.chain(scanned.map(|table| touch(table, None, false)))
        .chain(referred)
        .chain(written)
        .chain(drawn)
        .collect()
}

/// What the model leaves out of an exchange.
pub(super) fn assumptions(schemas: &[Schema], exchange: &Exchange<Cluster>) -> Vec<String> {
    let (Request::Sql { database, statement, .. }, Ok(response)) =
        (&exchange.request, &exchange.reply)
    else {
        return Vec::new();
    };
    let mut all = Vec::new();
    let is_scan = matches!(statement, Statement::Update { .. } | Statement::Delete { .. });
    if is_scan && response.count > MAX_PAUSED_ROWS {
        all.push(format!(
            "An update or delete with over {MAX_PAUSED_ROWS} rows to go stops among them only to wait for a lock."
        ));
    }
    if is_scan && response.rows.len() > 1 {
        all.push("An update returns its rows by key, though SQL promises no order.".into());
    }
    let schema = schemas.iter().find(|schema| schema.name == *database);
    if schema.is_some_and(|schema| !Mentions::of(schema, statement).sequences_read.is_empty()) {
        all.push("A statement reads a sequence's last value once, before it locks a row.".into());
    }
    all
}
