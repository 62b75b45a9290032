//! Who can read or change the services' rows: `never-wider`, `never-foreign` and `converges`.

use std::collections::BTreeMap;
use std::sync::Arc;

use reparent_model::postgres::{Change, Cluster, Name, Path, Request, Row, Value};
use reparent_model::{Exchange, Report, Scene};

use super::lineage::{OutboxMonitor, RowId, lineage, path_of};
use crate::common::ID;
use crate::common::narrate::listed;
use crate::outbox::catalog::{property, situation};
use crate::outbox::client::Outbox;
use crate::outbox::op::Op;
use crate::outbox::schema;
use crate::outbox::schema::{FENCES, LABEL, NODE, PATH, REPATHING, SCOPE, TREE};

/// A row of a service's table.
pub(super) struct Placed<'a> {
    cluster: &'a Cluster,
    service: &'a Name,
    table: &'a Name,
    row: &'a Row,
}

impl<'a> Placed<'a> {
    fn all(
        outbox: &'a Outbox,
        cluster: &'a Cluster,
        service: &'a Name,
    ) -> impl Iterator<Item = Self> {
        let rows = move |table: &'a Name| cluster.rows(service, table).map(move |row| (table, row));
        outbox.settings.tables.iter().flat_map(rows).map(move |(table, row)| Placed {
            cluster,
            service,
            table,
            row,
        })
    }

    /// Those that `find` gives in each table, by key.
    fn found(
        Scene { protocol, store: cluster, .. }: &Scene<'a, Outbox>,
        service: &'a Name,
        find: impl Fn(&Name) -> Vec<&'a Row>,
    ) -> Vec<Self> {
        let of_table = |table| {
            let by_key = BTreeMap::from_iter(find(table).into_iter().map(|row| (row.get(ID), row)));
            by_key.into_values().map(move |row| Placed { cluster, service, table, row })
        };
        protocol.settings.tables.iter().flat_map(of_table).collect()
    }

    pub(super) fn everywhere(
        outbox: &'a Outbox,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = Self> {
        outbox
            .settings
            .services
            .iter()
            .flat_map(move |service| Placed::all(outbox, cluster, service))
    }

    fn id(&self) -> RowId {
        (self.service.clone(), self.table.clone(), self.row.get(ID).clone())
    }

    fn node(&self) -> &Name {
        schema::name(self.row, NODE)
    }

    fn true_path(&self) -> Path {
        lineage(self.cluster, self.node(), &[])
    }

    /// Asks the table's policy.
    fn is_readable_by(&self, grant: &Name) -> bool {
        let scope = [(SCOPE, Value::list([path_of(self.cluster, grant)]))];
        self.cluster.shows(self.service, self.table, self.row, &scope)
    }

    fn name(&self) -> String {
        format!("{} in {}/{}", self.row.get(ID), self.service, self.table)
    }
}

/// After a move of these `nodes`: judges their rows, and any other that a grant on one of them now reaches.
pub(super) fn judge_moved(
    monitor: &OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    service: &Name,
    nodes: &[&Row],
    report: &mut Report,
) {
    let of_node = |table: &Name, node: &Row| {
        let own = scene.store.rows_with(service, table, NODE, node.get(ID));
        own.into_iter().chain(scene.store.rows_within(service, table, PATH, schema::path(node)))
    };
    let find = |table: &Name| nodes.iter().flat_map(|node| of_node(table, node)).collect();
    judge_access(monitor, scene, Placed::found(scene, service, find).into_iter(), report);
}

/// After a move: judges what the open transactions of a service can still read, or have changed.
pub(super) fn judge_open(
    monitor: &OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    service: &Name,
    report: &mut Report,
) {
    // A listener that passes fences acts for the service, and not for the scope that it sets.
    let open = scene.store.open_transactions(service);
    for transaction in open.filter(|transaction| transaction.setting(REPATHING).is_none()) {
        let Some(Value::List(scope)) = transaction.setting(SCOPE) else { continue };
        let grant = |path: &Value| match path {
            Value::Path(path) => path.labels().last().cloned(),
            _ => None,
        };
        let grants = Vec::from_iter(scope.iter().filter_map(grant));
        for table in &scene.protocol.settings.tables {
            let readable = transaction.readable(table);
            let changed =
                transaction.overwritten(table).map(|row| (row, "can still commit its change of"));
            for (row, access) in changed.chain(readable.iter().map(|row| (row, "can still read"))) {
                let placed = Placed { cluster: scene.store, service, table, row };
                if judge_grants(
                    monitor,
                    &placed,
                    &grants,
                    &format!("has a transaction open that {access}"),
                    report,
                ) {
                    report.meet(situation::TRANSACTION_OUTLIVES_MOVE);
                }
            }
        }
    }
}

/// Judges the rows that a scope's statement has just read or deleted.
pub(super) fn judge_statement(
    monitor: &OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    Exchange { request, reply, changes, .. }: &Exchange<Cluster>,
    report: &mut Report,
) {
    let (Op::Read(grants) | Op::Delete { grants, .. }) = scene.op else { return };
    let (Request::Sql { database: service, statement, .. }, Ok(response)) = (request, reply) else {
        return;
    };
    let Some(table) = statement.table().filter(|_| service != TREE) else { return };
    let deleted = changes.iter().filter_map(|change| Some((change.before.as_ref()?, "deletes")));
    for (row, access) in response.rows.iter().map(|row| (row, "reads")).chain(deleted) {
        let placed = Placed { cluster: scene.store, service, table, row };
        if judge_grants(monitor, &placed, grants, access, report)
            && !grants.iter().any(|grant| placed.is_readable_by(grant))
        {
            report.meet(situation::TRANSACTION_OUTLIVES_MOVE);
        }
    }
}

/// Reports it if none of `grants`, which have this `access` to a row, owns it. Returns whether so.
fn judge_grants(
    monitor: &OutboxMonitor,
    placed: &Placed,
    grants: &[Name],
    access: &str,
    report: &mut Report,
) -> bool {
    let truth = placed.true_path();
    if grants.iter().any(|grant| truth.labels().contains(grant)) {
        return false;
    }
    let fact = format!("{} {access} {}", listed(grants, " with "), placed.name());
    let message = format!("{fact}, though its node is at {truth}");
    report.violate(property::NEVER_WIDER, message).about(TREE).about(placed.service);
    let former = monitor.former_owners.get(&placed.id());
    if !former.is_some_and(|former| grants.iter().any(|grant| former.contains(grant))) {
        let message = format!("{fact}, and has never owned that row");
        report.violate(property::NEVER_FOREIGN, message).about(TREE).about(placed.service);
    }
    true
}

/// A move has taken each of these nodes from that lineage, and so the rows that it has now.
pub(super) fn note_former_owners(
    monitor: &mut OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    lost: &BTreeMap<&Name, Path>,
) {
    for service in &scene.protocol.settings.services {
        for (node, former) in lost {
            let find = |table: &Name| scene.store.rows_with(service, table, NODE, &(*node).into());
            for placed in Placed::found(scene, service, find) {
                let owners =
                    Arc::make_mut(&mut monitor.former_owners).entry(placed.id()).or_default();
                owners.extend(former.labels().iter().cloned());
            }
        }
    }
}

/// Judges the rows that a commit in a service has written; and those under any fence that it has changed.
pub(super) fn judge_writes(
    monitor: &OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    service: &Name,
    committed: &[&Change],
    report: &mut Report,
) {
    let fences = committed.iter().filter(|change| change.table == FENCES);
    let fences = fences.flat_map(|change| change.before.iter().chain(&change.after));
    let labels = Vec::from_iter(fences.filter_map(|fence| fence.path(LABEL)?.labels().first()));
    if !labels.is_empty() {
        let is_fenced = |placed: &Placed| {
            schema::path(placed.row).labels().iter().any(|label| labels.contains(&label))
        };
        let fenced = Placed::all(scene.protocol, scene.store, service).filter(is_fenced);
        judge_access(monitor, scene, fenced, report);
    }
    let changes =
        committed.iter().filter(|change| scene.protocol.settings.tables.contains(&change.table));
    let written = changes.filter_map(|Change { table, after, .. }| {
        Some(Placed { cluster: scene.store, service, table, row: after.as_ref()? })
    });
    judge_access(monitor, scene, written, report);
}

fn judge_access<'a>(
    monitor: &OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    rows: impl Iterator<Item = Placed<'a>>,
    report: &mut Report,
) {
    let mut truths = BTreeMap::new();
    for placed in rows {
        let path = schema::path(placed.row);
        let truth = &*truths.entry(placed.node().clone()).or_insert_with(|| placed.true_path());
        if path == truth {
            continue;
        }
        if matches!(scene.op, Op::Move(_)) {
            report.meet(situation::LISTENER_BEHIND);
        }
        // A node's path ends in its name, so only these could have a path that the row's begins with.
        let strangers = path.labels().iter().filter(|grant| !truth.labels().contains(grant));
        for grant in strangers.filter(|grant| placed.is_readable_by(grant)) {
            judge_grants(monitor, &placed, std::slice::from_ref(grant), "can read", report);
        }
    }
}

pub(super) fn follow_inserts(
    monitor: &mut OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    committed: &[&Change],
    report: &mut Report,
) {
    for change in committed.iter().filter(|change| change.before.is_none()) {
        let Some(row) = change
            .after
            .as_ref()
            .filter(|_| scene.protocol.settings.tables.contains(&change.table))
        else {
            continue;
        };
        // A deleted row may have had its key, and its owners are not this one's.
        Arc::make_mut(&mut monitor.former_owners).remove(&(
            change.database.clone(),
            change.table.clone(),
            row.get(ID).clone(),
        ));
        if schema::path(row) != path_of(scene.store, schema::name(row, NODE)) {
            report.meet(situation::STALE_INSERT);
        }
        if monitor.pending.iter().any(|(service, _)| *service == change.database) {
            report.meet(situation::EARLY_INSERT);
        }
    }
}

pub(super) fn judge_converged(outbox: &Outbox, cluster: &Cluster, report: &mut Report) {
    for placed in Placed::everywhere(outbox, cluster) {
        let (path, truth) = (schema::path(placed.row), placed.true_path());
        let message = if *path != truth {
            format!("{} stays at {path}, though its node is at {truth}", placed.name())
        } else if !placed.is_readable_by(placed.node()) {
            format!("{} stays hidden from its owners", placed.name())
        } else {
            continue;
        };
        report.violate(property::CONVERGES, message).about(TREE).about(placed.service);
    }
}
