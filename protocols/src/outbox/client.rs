//! The design as a scenario configures it, and an operation's way to the databases.

use reparent_model::Cx;
use reparent_model::postgres::Connection;

use super::settings::Settings;
use crate::common::Refusal;

/// Subtree re-path through a transactional outbox, on PostgreSQL.
#[derive(Debug)]
pub struct Outbox {
    pub(super) settings: Settings,
    /// Whether an actor deletes a row or asserts the result of a read. Those depend on all
    /// services at once.
    pub(super) spans_services: bool,
    /// Whether an actor inserts at a node that setup does not add, and so may wait for a mirror.
    pub(super) inserts_at_new_node: bool,
}

/// One operation's way to the databases and the broker.
pub(super) struct Client<'a> {
    pub(super) cx: &'a Cx<Outbox>,
    pub(super) settings: &'a Settings,
    pub(super) tree: Connection<'a, Outbox>,
}

pub(super) type Done = Result<(), Refusal>;
