//! From the outbox to the broker, at least once.

use reparent_model::postgres::{Expr, Query, Request, Statement, column, literal};

use super::catalog::rule;
use super::client::{Client, Done};
use super::schema::{CURSOR, Event, LAST_SENT, OUTBOX, SENT};
use crate::common::{ID, id_is};

pub(super) async fn relay(client: &Client<'_>) -> Done {
    let by_flag = client.cx.on(rule::RELAY_BY_UNSENT_FLAG);
    let cursor = Query::new(CURSOR, &[LAST_SENT]).array().element(1);
    let is_due = if by_flag { !column(SENT) } else { cursor.below(column(ID)) };
    let event = client
        .tree
        .poll("poll the outbox", Query::new(OUTBOX, &Event::COLUMNS).filter(is_due))
        .await?;
    client.cx.send(Request::Publish(event.clone())).await?;
    let mark = match by_flag {
        true => Statement::update(OUTBOX, [(SENT, literal(true))], id_is(event.get(ID))),
        false => Statement::update(CURSOR, [(LAST_SENT, literal(event.get(ID)))], Expr::TRUE),
    };
    Ok(client.tree.execute("mark it sent", mark).await?)
}
