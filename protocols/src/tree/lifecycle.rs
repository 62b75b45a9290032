//! A unit's status, and what its end means for its children.

use reparent_model::postgres::{Name, Query, Statement, Value, column, literal};

use super::catalog::{result, rule};
use super::client::{Client, Done};
use super::history::with_history;
use super::op::Action;
use super::reparent::{read_unit, reparent};
use super::schema::{self, CACHE, DRAFT, ENACTED, PARENT, STATUS, UNITS};
use crate::common::{ID, id_is, require};

/// It leaves the tree's shape alone, so it takes no turn at the counter.
pub(super) async fn enact(client: &Client<'_>, unit: &Name) -> Done {
    let attempt = async || {
        let update = Statement::update(
            UNITS,
            [(STATUS, literal(ENACTED))],
            id_is(unit).and(column(STATUS).equals(DRAFT)),
        );
        if client.db.run(format!("enact {unit}"), update).await?.count == 1 {
            return Ok(());
        }
        read_unit(client, unit).await?;
        Err(result::UNCHANGED.into())
    };
    client.db.transaction(client.tree.isolation, attempt).await
}

/// Retires or deprecates a unit.
pub(super) async fn end(
    client: &Client<'_>,
    unit: &Name,
    status: &'static str,
    action: Option<Action>,
) -> Done {
    with_history(client, async |version| {
        let row = read_unit(client, unit).await?;
        require(!schema::has_status(&row, status), result::UNCHANGED)?;
        let dependants = match action {
            Some(Action::Cascade) => schema::subtree(unit, &[ID]).filter(schema::live()),
            _ => Query::new(UNITS, &[ID]).filter(column(PARENT).equals(unit).and(schema::live())),
        };
        let dependants =
            client.db.select(format!("find what depends on {unit}"), dependants).await?;
        let (mut ending, mut made) = (vec![unit], Vec::new());
        match action {
            None if client.cx.on(rule::REQUIRE_DEPENDENCY_ACTION) => {
                require(dependants.is_empty(), result::ACTION_REQUIRED)?
            }
            None => {}
            Some(Action::Block) => require(dependants.is_empty(), result::HAS_CHILDREN)?,
            Some(Action::Cascade) => ending.extend(dependants.iter().map(schema::id)),
            Some(Action::Reparent) => {
                for child in dependants.iter().map(schema::id) {
                    made.push(reparent(client, child, row.text(PARENT), version).await?);
                }
            }
        }
        let update = Statement::update(
            UNITS,
            [(STATUS, literal(status))],
            column(ID).among(Value::list(ending)),
        );
        client.db.execute(format!("mark as {status}"), update).await?;
        Ok(made)
    })
    .await
}

pub(super) async fn delete(client: &Client<'_>, unit: &Name) -> Done {
    require(!client.cx.on(rule::NO_HARD_DELETE), result::DELETE_REFUSED)?;
    client
        .change(async |_| {
            client
                .db
                .execute(format!("delete {unit}"), Statement::delete(UNITS, id_is(unit)))
                .await?;
            Ok(client
                .db
                .execute("delete it from the cache", Statement::delete(CACHE, id_is(unit)))
                .await?)
        })
        .await
}
