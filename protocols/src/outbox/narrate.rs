//! The words of a trace.

use reparent_model::postgres::{Change, Request, Row};

use super::schema::{
    CURSOR, Event, FENCES, INBOX, LABEL, LAST_SENT, MIRROR, NODES, OUTBOX, PATH, TREE,
};
use crate::common::ID;
use crate::common::counter::VERSION;

pub(super) fn name(request: &Request) -> String {
    match request {
        Request::Sql { database, label, .. } if database != TREE => {
            format!("{label} in {database}")
        }
        _ => request.label().into(),
    }
}

/// A row of `table`, or with no table a message.
pub(super) fn row(table: &str, row: &Row) -> String {
    match table {
        "" | OUTBOX => match Event::of(row) {
            Event::Moved { from, to, .. } => format!("event {}: {from} → {to}", row.get(ID)),
            Event::Added { path, .. } => format!("event {}: added {path}", row.get(ID)),
            Event::Empty => format!("event {}: empty", row.get(ID)),
        },
        NODES | MIRROR => row.get(PATH).to_string(),
        CURSOR => format!("up to event {}", row.get(LAST_SENT)),
        INBOX => format!("event {}", row.get(ID)),
        FENCES => format!("around {}, number {}", row.get(LABEL), row.get(VERSION)),
        _ => row
            .path(PATH)
            .map_or_else(|| row.get(ID).to_string(), |path| format!("{} at {path}", row.get(ID))),
    }
}

pub(super) fn change(Change { table, before, after, .. }: &Change) -> String {
    let told =
        after.as_ref().or(before.as_ref()).map(|image| row(table, image)).unwrap_or_default();
    match before.as_ref().zip(after.as_ref()) {
        Some((before, after)) if before.get(PATH) != after.get(PATH) => {
            format!("{} → {}", row(table, before), after.get(PATH))
        }
        _ => told,
    }
}
