//! Asking the server which row or lock a session waits for, so that a trace can name it.

use reparent_apps::failure::Result;
use reparent_apps::locked::Locked;

use super::Replica;
use super::contents::unless_locked;
use crate::connect::connection::Row;
use crate::graph::Graph;
use crate::graph::state::StateId;
use crate::graph::step::Slot;
use crate::sandbox::schema::RelationId;

pub(crate) enum Awaited {
    Row(RelationId, Row),
    Table(RelationId),
    /// By its key.
    Advisory(String),
}

impl Replica {
    /// `None` if the server does not say, as when the session waits to see whether another's new key is committed.
    pub(crate) fn awaited(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        state: StateId,
        slot: Slot,
    ) -> Result<Option<Awaited>> {
        self.go_to(graph, state)?;
        let pid = self.sessions.get(slot).connection.pid.to_string();
        let controller = &mut self.sessions.controller;
        let locks =
            controller.texts(&include_str!("../queries/awaited.sql").replace("$pid", &pid))?;
        let Some([kind, oid, place, key]) = locks.first().map(Vec::as_slice) else {
            return Ok(None);
        };
        Ok(match (&**kind, graph.schema.relation(oid)) {
            ("advisory", _) => Some(Awaited::Advisory(key.clone())),
            ("relation", table) => table.map(Awaited::Table),
            ("tuple", Some(table)) => {
                let name = &graph.schema.relations[table].qualified;
                let rows = unless_locked(
                    controller,
                    &format!("SELECT * FROM ONLY {name} WHERE ctid = '{place}'"),
                )?;
                rows.and_then(|mut rows| rows.pop()).map(|row| Awaited::Row(table, row))
            }
            _ => None,
        })
    }
}
