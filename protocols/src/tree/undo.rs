//! Taking back the last move of a unit.

use reparent_model::postgres::{Name, Query, Statement, column, literal};

use super::catalog::{repair, result, situation};
use super::client::{Client, Done};
use super::history::with_history;
use super::reparent::reparent;
use super::schema;
use super::schema::{APPLIED, OPERATIONS, PARENT, PRIOR, ROLLED_BACK, STATUS, UNIT};
use crate::common::{ID, id_is, require};

/// A new reparent, back to the prior parent of the unit's first operation.
pub(super) async fn undo(client: &Client<'_>, unit: &Name) -> Done {
    with_history(client, async |version| {
        let query = Query::new(OPERATIONS, &[ID, UNIT, PRIOR, PARENT, STATUS])
            .filter(column(UNIT).equals(unit));
        let operations = client.db.select(format!("read the operations of {unit}"), query).await?;
        let (first, later) = operations.split_first().ok_or(result::NOT_FOUND)?;
        require(schema::has_status(first, APPLIED), result::ALREADY_UNDONE)?;
        if !later.is_empty() {
            client.cx.meet(situation::UNDO_AFTER_LATER_MOVE);
            require(!client.cx.on(repair::LATEST_ONLY), result::SUPERSEDED)?;
        }
        let made = reparent(client, unit, first.text(PRIOR), version).await?;
        let mark =
            Statement::update(OPERATIONS, [(STATUS, literal(ROLLED_BACK))], id_is(first.get(ID)));
        client.db.execute("mark it rolled back", mark).await?;
        Ok(vec![made])
    })
    .await
}
