//! The repair that closes the window between a move's commit and a service's re-path.
//!
//! A fence is a row in a service that names a label. While it stands, the policy hides every row
//! whose path has that label, those inserted later too. A mover places one in every service before
//! it commits, under the number that it holds. A listener lifts all fences up to an event's number
//! in the transaction that applies the event.
//!
//! A move that does not commit gives its number back, so the next event of any kind lifts its
//! fences. The sweeper only sees to it that there is a next event. Safety does not depend on when
//! it runs.

use reparent_model::postgres::{
    Conflict, Connection, Expr, Failure, Name, Path, Query, Row, Statement, column,
};

use super::catalog::result;
use super::client::{Client, Done, Outbox};
use super::schema::{Event, FENCES, LABEL, OUTBOX};
use crate::common::counter::{self, VERSION};
use crate::common::{ID, require};

pub(super) async fn fence(client: &Client<'_>, node: &Name, version: i64) -> Result<(), Failure> {
    let label = Path::default().child(node);
    let fence = Row::default()
        .with(ID, Name::from(format!("{version} {node}")))
        .with(LABEL, label)
        .with(VERSION, version);
    for service in &client.settings.services {
        let place = Statement::insert(FENCES, [fence.clone()], Conflict::Skip);
        client.cx.database(service).execute("place a fence", place).await?;
    }
    Ok(())
}

pub(super) async fn lift_fences(db: &Connection<'_, Outbox>, version: i64) -> Result<(), Failure> {
    db.execute("lift fences", Statement::delete(FENCES, column(VERSION).at_most(version))).await
}

/// A mover records its event before it places a fence, and no rollback undoes a sequence. So if
/// no change is in flight and the outbox lacks the last id drawn, fences may have been left.
pub(super) async fn sweep(client: &Client<'_>) -> Done {
    let last_id = || Expr::Last(OUTBOX.into());
    let recorded = Query::new(OUTBOX, &[ID]).filter(column(ID).equals(last_id())).array();
    let is_abandoned = (!last_id().is_null()).and(!last_id().among(recorded));
    let idle_counter = counter::find_if(is_abandoned).unlocked();
    client.tree.poll("find an abandoned move", idle_counter).await?;

    let attempt = async || {
        let row = Event::Empty.row(counter::take_number(&client.tree).await?);
        let values =
            row.columns().map(|(name, value)| (name, value.into())).chain([(ID, last_id())]);
        let record = Statement::Insert {
            table: OUTBOX.into(),
            rows: vec![values.collect()],
            conflict: Conflict::Skip,
        };
        require(
            client.tree.run("record an empty event", record).await?.count == 1,
            result::UNCHANGED,
        )
    };
    client.tree.transaction(client.settings.isolation, attempt).await
}
