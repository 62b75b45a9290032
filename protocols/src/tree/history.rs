//! What a reparent leaves on record, and its compensation.

use reparent_model::postgres::{Conflict, Failure, Name, Row, Statement};
use smol_str::format_smolstr;

use super::catalog::rule;
use super::client::{Client, Done, Version};
use super::schema::{
    APPLIED, EVENTS, KIND, OPERATIONS, PARENT, PRIOR, PROVENANCE, REPARENTED, STATUS, UNIT,
};
use crate::common::{ID, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Reparent {
    pub(super) unit: Name,
    pub(super) prior: Option<Name>,
    pub(super) parent: Option<Name>,
}

impl Reparent {
    fn row(&self) -> Row {
        Row::default().with(UNIT, &self.unit).with(PRIOR, &self.prior).with(PARENT, &self.parent)
    }

    /// What an event, a provenance row or an operation says.
    pub(super) fn of(row: &Row) -> Option<Reparent> {
        Some(Reparent {
            unit: row.text(UNIT)?.clone(),
            prior: row.text(PRIOR).cloned(),
            parent: row.text(PARENT).cloned(),
        })
    }
}

/// The id of what the operation with the fresh id `operation` records about `unit`.
pub(super) fn record_id(operation: u64, unit: &Name) -> Name {
    format_smolstr!("{operation:x} {unit}")
}

/// Runs a change, and records each reparent that it has made.
pub(super) async fn with_history(
    client: &Client<'_>,
    body: impl AsyncFn(Version) -> Result<Vec<Reparent>, Refusal>,
) -> Done {
    let operation = client.cx.fresh_id().await;
    let attempt = async |version| {
        let made = client.cx.summarise(async || body(version).await).await?;
        if !client.cx.on(rule::HISTORY_IN_TRANSACTION) {
            return Ok(made);
        }
        record(client, operation, &made).await?;
        Ok(Vec::new())
    };
    let unrecorded = client.change(attempt).await?;
    Ok(record(client, operation, &unrecorded).await?)
}

async fn record(client: &Client<'_>, operation: u64, made: &[Reparent]) -> Result<(), Failure> {
    for reparent in made {
        let row = reparent.row().with(ID, record_id(operation, &reparent.unit));
        client
            .db
            .execute(
                "record the event",
                Statement::insert(EVENTS, [row.with(KIND, REPARENTED)], Conflict::Fail),
            )
            .await?;
        client
            .db
            .execute("record the provenance", Statement::insert(PROVENANCE, [row], Conflict::Fail))
            .await?;
        client
            .db
            .execute(
                "record the operation",
                Statement::append(OPERATIONS, ID, &reparent.row().with(STATUS, APPLIED)),
            )
            .await?;
    }
    Ok(())
}
