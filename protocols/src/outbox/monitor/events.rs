//! From a move to its event, and from there to each service: `event-iff-move` and `drains`.

use reparent_model::postgres::{Cluster, Name, Request, Statement};
use reparent_model::{Exchange, Report, Scene};

use super::lineage::OutboxMonitor;
use crate::common::narrate::BROKER;
use crate::common::{ID, Reading, Refusal};
use crate::outbox::catalog::{property, situation};
use crate::outbox::client::Outbox;
use crate::outbox::narrate;
use crate::outbox::op::{Op, Outcome};
use crate::outbox::schema::{Event, OUTBOX, TREE};

pub(super) fn follow_events(
    monitor: &mut OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    watch: &mut Watch,
    exchange: &Exchange<Cluster>,
    report: &mut Report,
) {
    let recorded = exchange
        .changes
        .iter()
        .filter(|change| change.committed && change.table == OUTBOX && change.before.is_none());
    for row in recorded.filter_map(|change| change.after.as_ref()) {
        match Event::of(row) {
            Event::Moved { .. } => watch.announced += 1,
            Event::Empty => report.meet(situation::FENCE_SWEPT),
            Event::Added { .. } => {}
        }
        let services = scene.protocol.settings.services.iter().cloned();
        monitor.pending.extend(services.filter_map(|service| Some((service, row.number(ID)?))));
    }

    let (Op::Listen(service), Ok(response)) = (scene.op, &exchange.reply) else { return };
    if let Request::Receive(_) = exchange.request {
        watch.event = response.rows[0].number(ID);
        mark_delivery(monitor, service, watch.event, report);
    } else if exchange.request.statement() == Some(&Statement::Commit)
        && let Some(id) = watch.event.take()
        && !monitor.pending.remove(&(service.clone(), id))
    {
        report.meet(situation::EVENT_REDELIVERED);
    }
}

fn mark_delivery(monitor: &OutboxMonitor, service: &Name, event: Option<i64>, report: &mut Report) {
    let pending =
        || monitor.pending.iter().filter(|(other, _)| other == service).map(|(_, id)| Some(*id));
    if !pending().any(|id| id == event) {
        report.meet(situation::EVENT_REDELIVERED);
    } else if pending().any(|id| id < event) {
        report.meet(situation::EVENT_OVERTAKES);
    }
}

pub(super) fn judge_drained(monitor: &OutboxMonitor, cluster: &Cluster, report: &mut Report) {
    for (service, id) in &monitor.pending {
        let event =
            cluster.row(TREE, OUTBOX, *id).map(|row| narrate::row(OUTBOX, row)).unwrap_or_default();
        report
            .violate(property::DRAINS, format!("{service} never applies {event}"))
            .about(TREE)
            .about(BROKER)
            .about(service);
    }
}

/// An operation has ended, so all that it will ever commit is known.
pub(super) fn judge_announcement(
    op: &Op,
    watch: &Watch,
    outcome: Option<&Outcome>,
    report: &mut Report,
) {
    if watch.announced != u8::from(watch.moved) {
        let what = if watch.moved {
            "changed a path, and recorded no event"
        } else {
            "changed no path, and recorded an event"
        };
        report.violate(property::EVENT_IFF_MOVE, format!("`{op}` {what}")).about(TREE);
    }
    if watch.fenced && !watch.moved {
        report.meet(situation::FENCE_ABANDONED);
    }
    if let (Op::Listen(_), Some(Outcome::Refused(Refusal::Failed(_)))) = (op, outcome) {
        report.meet(situation::EVENT_REFUSED);
    }
}

/// What the monitor remembers of one operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    pub(super) reading: Reading,
    /// Whether it has committed a change of a path.
    pub(super) moved: bool,
    /// How many `ScopeMoved` it has committed.
    pub(super) announced: u8,
    pub(super) fenced: bool,
    /// The id of the event that it has received.
    pub(super) event: Option<i64>,
}
