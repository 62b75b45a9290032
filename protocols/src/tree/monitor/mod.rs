//! The properties of `tree`. They are judged from committed rows, and never from what the code
//! meant to do.

mod events;
mod history;
mod shape;
pub(super) mod state;

use reparent_model::postgres::{Cluster, Request, Statement};
use reparent_model::{Exchange, Monitor, Node, Report, Scene};

use super::catalog::situation;
use super::client::Tree;
use super::narrate;
use super::op::{Op, Outcome};
use super::schema::{CACHE, DATABASE, EVENTS, LINKS, OPERATIONS, UNITS};
use crate::common::narrate::listed;
use state::{TreeMonitor, Watch, units};

impl Monitor<Tree> for TreeMonitor {
    type Watch = Watch;

    /// Nothing depends on when an operation starts.
    const LATER_STARTS_ARE_STRICTER: bool = true;

    fn observes(_: &Tree, request: &Request) -> bool {
        !matches!(request.statement(), Some(Statement::Begin(_) | Statement::Rollback))
    }

    /// Only a use of the units counts before its commit.
    fn awaits_commit(_: &Tree, request: &Request) -> bool {
        request.statement().and_then(Statement::table).is_some_and(|table| table != UNITS)
    }

    fn applied(
        &mut self,
        scene: &Scene<'_, Tree>,
        watch: &mut Watch,
        exchange: &Exchange<Cluster>,
        report: &mut Report,
    ) {
        if self.overlap.follow(&mut watch.reading, UNITS, exchange) {
            report.meet(if *scene.op == Op::Rebuild {
                situation::REBUILD_OVERLAPS
            } else {
                situation::CHANGES_OVERLAP
            });
        }
        if exchange.reply.as_ref().is_err_and(|failure| failure.is_transient()) {
            report.meet(situation::RETRIED);
        }
        let committed: Vec<_> = exchange.changes.iter().filter(|change| change.committed).collect();
        shape::judge_commit(scene, &committed, report);
        self.follow_history(scene.op, watch, &committed, report);
        events::follow(scene, watch, &exchange.request, &committed, report);
    }

    fn ended(
        &mut self,
        scene: &Scene<'_, Tree>,
        watch: &mut Watch,
        _: Option<&Outcome>,
        report: &mut Report,
    ) {
        history::judge_records(scene.op, &std::mem::take(watch), report);
    }

    fn quiet(&self, _: &Tree, cluster: &Cluster, report: &mut Report) {
        shape::judge_cache(cluster, report);
    }

    fn probes(&self, _: &Tree, _: &Cluster) -> Vec<Vec<Op>> {
        vec![vec![Op::List], vec![Op::Rebuild]]
    }

    fn probed(&self, scene: &Scene<'_, Tree>, outcome: &Outcome, report: &mut Report) {
        match scene.op {
            Op::List => shape::judge_listing(scene.store, outcome, report),
            _ => shape::judge_rebuilt(scene.store, report),
        }
    }

    fn describe(&self, _: &Tree, cluster: &Cluster) -> Vec<String> {
        let tables = [
            ("units", UNITS),
            ("cache", CACHE),
            ("operations", OPERATIONS),
            ("links", LINKS),
            ("events", EVENTS),
        ];
        let line = |(title, table)| {
            let mut rows: Vec<_> =
                cluster.rows(DATABASE, table).map(|row| narrate::row(table, row)).collect();
            if table == EVENTS {
                rows.sort();
            }
            (!rows.is_empty()).then(|| format!("{title}: {}", listed(rows, "; ")))
        };
        tables.into_iter().filter_map(line).collect()
    }

    fn tree(&self, _: &Tree, cluster: &Cluster) -> Vec<Node> {
        units(cluster).map(|unit| shape::node(cluster, unit)).collect()
    }
}
