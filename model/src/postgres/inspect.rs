//! A database and its queue, for a reader.

use super::broker::Queue;
use super::database::{Database, Place};
use super::{Row, Schema};

pub(super) fn inspect(
    schema: &Schema,
    database: &Database,
    queue: &Queue,
) -> Vec<(String, String)> {
    let name = |Place { table, key }: &Place| match schema.tables.get(*table) {
        Some(table) => format!("{}/{} {key}", schema.name, table.name),
        None => format!("{} advisory lock {key}", schema.name),
    };
    let mut contents = Vec::new();
    for (table, rows) in database.tables.iter().enumerate() {
        contents.extend(
            rows.iter()
                .map(|(key, row)| (name(&Place { table, key: key.clone() }), row.to_string())),
        );
    }
    for open in database.open.values() {
        for (place, row) in &open.writes {
            contents.push((
                format!("{} (uncommitted)", name(place)),
                row.as_ref().map_or("deleted".into(), Row::to_string),
            ));
        }
        let locks = open.locks.iter().filter(|(place, _)| !open.writes.contains_key(place));
        contents.extend(
            locks.map(|(place, lock)| (format!("{} (locked)", name(place)), format!("{lock:?}"))),
        );
    }
    for (position, (state, message)) in queue.messages().enumerate() {
        contents.push((
            format!("{} queue, message {}", schema.name, position + 1),
            format!("{state}: {message}"),
        ));
    }
    contents
}
