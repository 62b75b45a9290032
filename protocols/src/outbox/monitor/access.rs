//! Who can read the services' rows: `never-wider`, `never-foreign` and `converges`.

use std::collections::BTreeMap;

use reparent_model::postgres::{Change, Cluster, Name, Path, Row, Value};
use reparent_model::{Report, Scene};

use super::{Referee, lineage, path_of};
use crate::common::ID;
use crate::outbox::Outbox;
use crate::outbox::catalog::{property, situation};
use crate::outbox::op::Op;
use crate::outbox::schema::{self, FENCES, NODE, SCOPE, TREE};

/// A row of a service's table.
struct Placed<'a> {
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

impl Referee {
    pub(super) fn judge_service(
        &self,
        scene: &Scene<'_, Outbox>,
        service: &Name,
        report: &mut Report,
    ) {
        self.judge_access(scene, Placed::all(scene.protocol, scene.store, service), report);
    }

    /// Judges the rows that a commit in a service has written; or all, if it has changed a fence.
    pub(super) fn judge_writes(
        &self,
        scene: &Scene<'_, Outbox>,
        service: &Name,
        committed: &[&Change],
        report: &mut Report,
    ) {
        if committed.iter().any(|change| change.table == FENCES) {
            return self.judge_service(scene, service, report);
        }
        let own = committed
            .iter()
            .filter(|change| scene.protocol.settings.tables.contains(&change.table));
        let written = own.filter_map(|Change { table, after, .. }| {
            Some(Placed { cluster: scene.store, service, table, row: after.as_ref()? })
        });
        self.judge_access(scene, written, report);
    }

    fn judge_access<'a>(
        &self,
        scene: &Scene<'_, Outbox>,
        rows: impl Iterator<Item = Placed<'a>>,
        report: &mut Report,
    ) {
        let mut truths = BTreeMap::new();
        for placed in rows {
            let (path, service) = (schema::path(placed.row), placed.service);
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
                let message =
                    format!("{grant} can read {}, though its node is at {truth}", placed.name());
                report.violate(property::NEVER_WIDER, message).about(TREE).about(service);
                let mut former_paths = self.former_paths.get(placed.node()).into_iter().flatten();
                if !former_paths.any(|former| former.labels().contains(grant)) {
                    let message = format!(
                        "{grant} can read {}, and has never owned {}",
                        placed.name(),
                        placed.node()
                    );
                    report.violate(property::NEVER_FOREIGN, message).about(TREE).about(service);
                }
            }
        }
    }

    pub(super) fn mark_inserts(
        &self,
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
            if schema::path(row) != path_of(scene.store, schema::name(row, NODE)) {
                report.meet(situation::STALE_INSERT);
            }
            if self.pending.iter().any(|(service, _)| *service == change.database) {
                report.meet(situation::EARLY_INSERT);
            }
        }
    }
}

pub(super) fn judge_converged(outbox: &Outbox, cluster: &Cluster, report: &mut Report) {
    for placed in
        outbox.settings.services.iter().flat_map(|service| Placed::all(outbox, cluster, service))
    {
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
