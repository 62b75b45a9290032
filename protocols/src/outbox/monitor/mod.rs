//! The properties of `outbox`. They are judged from rows, open transactions and replies, and never
//! from what the code meant to do.

mod access;
mod events;
pub(super) mod lineage;
mod nodes;

use reparent_model::postgres::{Cluster, Name, Request, Row, Statement};
use reparent_model::{Exchange, Monitor, Node, Report, Scene, Term};

use super::catalog::{property, situation};
use super::client::Outbox;
use super::op::{Move, Op, Outcome};
use super::schema::{FENCES, LABEL, MIRROR, NODE, NODES, PARENT, TREE};
use super::{narrate, schema};
use crate::common::ID;
use access::{follow_inserts, judge_moved, judge_open, judge_statement, judge_writes};
use events::{Watch, follow_events, judge_drained};
use lineage::{OutboxMonitor, lineage};
use nodes::follow_nodes;

impl Monitor<Outbox> for OutboxMonitor {
    type Watch = Watch;

    /// Nothing depends on when an operation starts.
    const LATER_STARTS_ARE_STRICTER: bool = true;

    fn observes(_: &Outbox, request: &Request) -> bool {
        !matches!(
            request.statement(),
            Some(
                Statement::Begin(_) | Statement::Set(..) | Statement::Rollback | Statement::Poll(_)
            )
        )
    }

    fn applied(
        &mut self,
        scene: &Scene<'_, Outbox>,
        watch: &mut Watch,
        exchange: &Exchange<Cluster>,
        report: &mut Report,
    ) {
        if matches!(scene.op, Op::Add { .. } | Op::Move(_))
            && !matches!(&exchange.request, Request::Sql { database, .. } if database != TREE)
            && self.overlap.follow(&mut watch.reading, NODES, exchange)
        {
            report.meet(situation::CHANGES_OVERLAP);
        }
        follow_events(self, scene, watch, exchange, report);
        judge_statement(self, scene, exchange, report);

        let committed: Vec<_> = exchange.changes.iter().filter(|change| change.committed).collect();
        let Some(database) = committed.first().map(|change| &change.database) else { return };
        if database != TREE {
            watch.fenced |= matches!(scene.op, Op::Move(_));
            follow_inserts(self, scene, &committed, report);
            judge_writes(self, scene, database, &committed, report);
        } else if committed.iter().any(|change| change.table == NODES) {
            let nodes = nodes::affected(scene.store, &committed);
            watch.moved |= follow_nodes(self, scene, &committed, &nodes, report);
            // A new node has no rows, and is above none.
            if committed.iter().any(|change| change.table == NODES && change.before.is_some()) {
                for service in &scene.protocol.settings.services {
                    judge_moved(self, scene, service, &nodes, report);
                    judge_open(self, scene, service, report);
                }
            }
        }
    }

    fn ended(
        &mut self,
        scene: &Scene<'_, Outbox>,
        watch: &mut Watch,
        outcome: Option<&Outcome>,
        report: &mut Report,
    ) {
        events::judge_announcement(scene.op, watch, outcome, report);
        if let (Op::Read(grants), Some(Outcome::Read(rows))) = (scene.op, outcome) {
            let gained = |node: &Name, grant: &Name| {
                self.former_paths.get(node).is_some_and(|paths| {
                    paths.iter().any(|path| !path.labels().contains(grant))
                        && lineage(scene.store, node, &[]).labels().contains(grant)
                })
            };
            if rows.iter().any(|(_, node)| grants.iter().any(|grant| gained(node, grant))) {
                report.meet(situation::NEW_OWNER_READS);
            }
        }
        *watch = Watch::default();
    }

    fn quiet(&self, outbox: &Outbox, cluster: &Cluster, report: &mut Report) {
        access::judge_converged(outbox, cluster, report);
        judge_drained(self, cluster, report);
    }

    fn nothing_to_judge(&self, outbox: &Outbox, cluster: &Cluster) -> Vec<(Term, &'static str)> {
        let about_rows = [property::CONVERGES, property::NEVER_WIDER, property::NEVER_FOREIGN];
        let lacks_rows = access::Placed::everywhere(outbox, cluster).next().is_none();
        about_rows.into_iter().filter(|_| lacks_rows).map(|property| (property, "row")).collect()
    }

    /// A node moved away and back again: the second event re-paths whatever has the other path.
    fn remedies(&self, _: &Outbox, cluster: &Cluster) -> Vec<Vec<Op>> {
        let nodes = || cluster.rows(TREE, NODES);
        let there_and_back = |(node, away): (&Row, &Row)| {
            let parents = [schema::name(away, ID), node.text(PARENT)?];
            let node = schema::name(node, ID);
            let under = |parent: &Name| {
                let (node, parent) = (node.clone(), parent.clone());
                Op::Move(Move { node, parent, grant: None, rolls_back: false })
            };
            Some(parents.map(under).to_vec())
        };
        let pairs = nodes().flat_map(|node| nodes().map(move |away| (node, away)));
        pairs.filter_map(there_and_back).collect()
    }

    fn describe(&self, outbox: &Outbox, cluster: &Cluster) -> Vec<String> {
        let mut paths: Vec<_> = cluster.rows(TREE, NODES).map(schema::path).collect();
        paths.sort();
        let mut lines: Vec<_> = paths.iter().map(|path| format!("node {path}")).collect();
        for service in &outbox.settings.services {
            for table in outbox.settings.tables.iter().map(Name::as_str).chain([FENCES]) {
                lines.extend(
                    cluster
                        .rows(service, table)
                        .map(|row| format!("{service}/{table}: {}", narrate::row(table, row))),
                );
            }
        }
        lines
    }

    fn tree(&self, outbox: &Outbox, cluster: &Cluster) -> Vec<Node> {
        let node = |node: &Row| {
            let (name, mut copies) = (schema::name(node, ID), Vec::new());
            let truth = lineage(cluster, name, &[]);
            let declared = outbox.settings.tables.iter().map(|table| (table.as_str(), NODE));
            for service in &outbox.settings.services {
                for (table, column) in declared.clone().chain([(MIRROR, ID), (FENCES, LABEL)]) {
                    let rows =
                        cluster.rows(service, table).filter(|row| row.text(column) == Some(name));
                    copies.extend(rows.map(|row| {
                        let is_stale = table != FENCES && *schema::path(row) != truth;
                        (format!("{service}/{table}: {}", narrate::row(table, row)), is_stale)
                    }));
                }
            }
            let stored = schema::path(node);
            let wrong = (*stored != truth).then(|| (format!("its own path: {stored}"), true));
            Node::new(name, node.text(PARENT)).copies(wrong).copies(copies)
        };
        cluster.rows(TREE, NODES).map(node).collect()
    }
}
