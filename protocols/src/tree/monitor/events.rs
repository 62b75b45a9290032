//! Events between a child and its parent: `fails-closed` and `parent-notified`.

use reparent_model::postgres::{Change, Cluster, Name, Request, Row, Statement};
use reparent_model::{Report, Scene};

use super::state::{Watch, violate};
use crate::tree::catalog::{property, situation};
use crate::tree::client::Tree;
use crate::tree::op::Op;
use crate::tree::schema::{
    CHILD_CHANGED, DATABASE, EVENTS, INHERIT, KIND, LINKS, PARENT, POLICY, PROPAGATED, REVISION,
    UNIT, UNITS, id,
};

pub(super) fn follow(
    scene: &Scene<'_, Tree>,
    watch: &mut Watch,
    request: &Request,
    committed: &[&Change],
    report: &mut Report,
) {
    let rows = |table: &'static str| committed.iter().filter(move |change| change.table == table);
    let events = |kind: &'static str| {
        rows(EVENTS)
            .filter_map(|change| change.after.as_ref())
            .filter(move |event| event.text(KIND).is_some_and(|text| text == kind))
    };

    if let (Op::Notify(parent), Some(Statement::Select(_))) = (scene.op, request.statement()) {
        let children = scene.store.rows_with(DATABASE, UNITS, PARENT, &parent.into()).into_iter();
        let (heirs, others): (Vec<_>, Vec<_>) =
            children.partition(|child| inherits(scene.store, child));
        watch.heirs = heirs.into_iter().map(id).cloned().collect();
        if !others.is_empty() {
            report.meet(situation::EVENT_WITHHELD);
        }
    }
    for event in events(PROPAGATED) {
        report.meet(situation::EVENT_DELIVERED);
        if !event.text(UNIT).is_some_and(|child| watch.heirs.contains(child)) {
            let message = format!(
                "an event of {} reaches {}, whose links do not allow it",
                event.get(PARENT),
                event.get(UNIT)
            );
            violate(report, property::FAILS_CLOSED, message);
        }
    }

    for (before, after) in
        rows(UNITS).filter_map(|change| change.before.as_ref().zip(change.after.as_ref()))
    {
        let tells = |event: &Row, parent: &Name| {
            event.text(UNIT) == Some(id(after)) && event.text(PARENT) == Some(parent)
        };
        if let Some(parent) =
            after.text(PARENT).filter(|_| before.get(REVISION) != after.get(REVISION))
            && !events(CHILD_CHANGED).any(|event| tells(event, parent))
        {
            violate(
                report,
                property::PARENT_NOTIFIED,
                format!("{} has changed, and {parent} is not told", id(after)),
            );
        }
    }
}

/// Whether the unit's only link to its present parent lets it inherit.
fn inherits(cluster: &Cluster, unit: &Row) -> bool {
    let links = cluster
        .rows_with(DATABASE, LINKS, UNIT, &id(unit).into())
        .into_iter()
        .filter(|link| link.get(PARENT) == unit.get(PARENT));
    links.filter_map(|link| link.text(POLICY)).eq([INHERIT])
}
