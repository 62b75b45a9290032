//! A unit's status, and what its end means for its children.

use reparent_model::postgres::{Name, Query, Statement, Value, column, literal};

use super::catalog::{result, rule};
use super::op::Action;
use super::schema::{self, CACHE, DRAFT, ENACTED, PARENT, STATUS, UNITS};
use super::{Client, Done};
use crate::common::{ID, id_is, require};

impl Client<'_> {
    /// It leaves the tree's shape alone, so it takes no turn at the counter.
    pub(super) async fn enact(&self, unit: &Name) -> Done {
        let attempt = async || {
            let update = Statement::update(
                UNITS,
                [(STATUS, literal(ENACTED))],
                id_is(unit).and(column(STATUS).equals(DRAFT)),
            );
            if self.db.run(format!("enact {unit}"), update).await?.count == 1 {
                return Ok(());
            }
            self.read_unit(unit).await?;
            Err(result::UNCHANGED.into())
        };
        self.db.transaction(self.tree.isolation, attempt).await
    }

    /// Retires or deprecates a unit.
    pub(super) async fn end(
        &self,
        unit: &Name,
        status: &'static str,
        action: Option<Action>,
    ) -> Done {
        self.with_history(async |version| {
            let row = self.read_unit(unit).await?;
            require(!schema::has_status(&row, status), result::UNCHANGED)?;
            let dependants = match action {
                Some(Action::Cascade) => schema::subtree(unit, &[ID]).filter(schema::live()),
                _ => {
                    Query::new(UNITS, &[ID]).filter(column(PARENT).equals(unit).and(schema::live()))
                }
            };
            let dependants =
                self.db.select(format!("find what depends on {unit}"), dependants).await?;
            let (mut ending, mut made) = (vec![unit], Vec::new());
            match action {
                None if self.cx.on(rule::REQUIRE_DEPENDENCY_ACTION) => {
                    require(dependants.is_empty(), result::ACTION_REQUIRED)?
                }
                None => {}
                Some(Action::Block) => require(dependants.is_empty(), result::HAS_CHILDREN)?,
                Some(Action::Cascade) => ending.extend(dependants.iter().map(schema::id)),
                Some(Action::Reparent) => {
                    for child in dependants.iter().map(schema::id) {
                        made.push(self.reparent(child, row.text(PARENT), version).await?);
                    }
                }
            }
            let update = Statement::update(
                UNITS,
                [(STATUS, literal(status))],
                column(ID).among(Value::list(ending)),
            );
            self.db.execute(format!("mark as {status}"), update).await?;
            Ok(made)
        })
        .await
    }

    pub(super) async fn delete(&self, unit: &Name) -> Done {
        require(!self.cx.on(rule::NO_HARD_DELETE), result::DELETE_REFUSED)?;
        self.change(async |_| {
            self.db
                .execute(format!("delete {unit}"), Statement::delete(UNITS, id_is(unit)))
                .await?;
            Ok(self
                .db
                .execute("delete it from the cache", Statement::delete(CACHE, id_is(unit)))
                .await?)
        })
        .await
    }
}
