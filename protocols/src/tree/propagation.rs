//! Events that pass between a child and its parent.

use reparent_model::postgres::{Conflict, Expr, Name, Query, Row, Statement, column};
use smol_str::format_smolstr;

use super::catalog::{result, rule};
use super::client::{Client, Done};
use super::history::record_id;
use super::reparent::read_unit;
use super::schema::{
    self, CHILD_CHANGED, EVENTS, INHERIT, ISOLATE, KIND, LINKS, PARENT, POLICY, PROPAGATED,
    REVISION, UNIT, UNITS,
};
use crate::common::{ID, id_is};

fn event(operation: u64, kind: &str, child: &Name, parent: &Name) -> Row {
    Row::default()
        .with(ID, record_id(operation, child))
        .with(KIND, kind)
        .with(UNIT, child)
        .with(PARENT, parent)
}

pub(super) async fn edit(client: &Client<'_>, unit: &Name) -> Done {
    let operation = client.cx.fresh_id().await;
    let attempt = async || {
        let update = Statement::update(UNITS, [(REVISION, column(REVISION).plus(1))], id_is(unit));
        let edited = client.db.run(format!("edit {unit}"), update.returning(&[PARENT])).await?.rows;
        let parent = edited.first().ok_or(result::NOT_FOUND)?.text(PARENT);
        if let Some(parent) = parent.filter(|_| client.cx.on(rule::NOTIFY_PARENT)) {
            let insert = Statement::insert(
                EVENTS,
                [event(operation, CHILD_CHANGED, unit, parent)],
                Conflict::Fail,
            );
            client.db.execute("tell the parent", insert).await?;
        }
        Ok(())
    };
    client.db.transaction(client.tree.isolation, attempt).await
}

/// A link is between a unit and one parent, so it does not follow a move.
pub(super) async fn link(client: &Client<'_>, unit: &Name, policy: &str) -> Done {
    let attempt = async || {
        let parent =
            read_unit(client, unit).await?.text(PARENT).cloned().ok_or(result::NOT_FOUND)?;
        let id = format_smolstr!("{unit} {parent} {policy}");
        let link =
            Row::default().with(ID, id).with(UNIT, unit).with(PARENT, parent).with(POLICY, policy);
        Ok(client
            .db
            .execute(format!("link {unit}"), Statement::insert(LINKS, [link], Conflict::Skip))
            .await?)
    };
    client.db.transaction(client.tree.isolation, attempt).await
}

pub(super) async fn notify(client: &Client<'_>, unit: &Name) -> Done {
    let operation = client.cx.fresh_id().await;
    let has_link = |policy: &str| -> Expr {
        let links = column(PARENT).equals(unit).and(column(POLICY).equals(policy));
        column(ID).among(Query::new(LINKS, &[UNIT]).filter(links).array())
    };
    let allowed =
        match (client.cx.on(rule::REQUIRE_LINK), client.cx.on(rule::REFUSE_AMBIGUOUS_LINK)) {
            (true, true) => has_link(INHERIT).and(!has_link(ISOLATE)),
            (true, false) => has_link(INHERIT),
            (false, true) => !has_link(ISOLATE),
            (false, false) => has_link(INHERIT).or(!has_link(ISOLATE)),
        };
    let heirs = Query::new(UNITS, &[ID]).filter(column(PARENT).equals(unit).and(allowed));
    let attempt = async || {
        let heirs = client.db.select(format!("find the heirs of {unit}"), heirs.clone()).await?;
        if !heirs.is_empty() {
            let events =
                heirs.iter().map(|heir| event(operation, PROPAGATED, schema::id(heir), unit));
            client
                .db
                .execute("tell the heirs", Statement::insert(EVENTS, events, Conflict::Fail))
                .await?;
        }
        Ok(())
    };
    client.db.transaction(client.tree.isolation, attempt).await
}
