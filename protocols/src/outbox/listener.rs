//! A service applies an event: the ADR's decisions 3 and 4.

use reparent_model::postgres::{
    Conflict, Connection, Failure, Name, Path, Request, Row, Statement, Value, column, literal,
};

use super::catalog::{self, alternative, repair, result, rule};
use super::client::{Client, Done, Outbox};
use super::fence::lift_fences;
use super::schema::{self, Event, INBOX, MIRROR, PATH, REPATHING, SCOPE};
use crate::common::counter::{self, VERSION};
use crate::common::{ID, Refusal, require};

pub(super) async fn listen(client: &Client<'_>, service: &Name) -> Done {
    let message = client.cx.receive(service).await?;
    if !client.cx.on(rule::ACK_AFTER_COMMIT) {
        client.cx.send(Request::Acknowledge).await?;
    }
    let db = client.cx.database(service);
    let applied = db
        .transaction(client.settings.isolation, async || apply(client, &db, &message).await)
        .await;
    if client.cx.on(rule::ACK_AFTER_COMMIT) {
        let is_done = matches!(applied, Ok(()) | Err(Refusal::Decided(result::DROPPED)));
        client.cx.send(if is_done { Request::Acknowledge } else { Request::Defer }).await?;
    }
    applied
}

async fn apply(client: &Client<'_>, db: &Connection<'_, Outbox>, message: &Row) -> Done {
    let version = message.number(VERSION);
    if let Some(version) = version.filter(|_| catalog::keeps_order(|term| client.cx.on(term))) {
        take_in_turn(db, version).await?;
    }
    if client.cx.on(alternative::INBOX) {
        let receipt =
            Statement::insert(INBOX, [Row::default().with(ID, message.get(ID))], Conflict::Skip);
        require(db.run("note it in the inbox", receipt).await?.count == 1, result::DROPPED)?;
    }
    match Event::of(message) {
        Event::Moved { from, to, .. } => repath(client, db, &from, &to).await?,
        Event::Added { node, path } => {
            let row = Row::default().with(ID, node).with(PATH, path);
            db.execute("add to the mirror", Statement::insert(MIRROR, [row], Conflict::Skip))
                .await?;
        }
        Event::Empty => {}
    }
    if let Some(version) = version.filter(|_| client.cx.on(repair::FENCE)) {
        lift_fences(db, version).await?;
    }
    Ok(())
}

async fn repath(
    client: &Client<'_>,
    db: &Connection<'_, Outbox>,
    from: &Path,
    to: &Path,
) -> Result<(), Failure> {
    let scope = match (client.cx.on(rule::SCOPE_REACHES_FROM), client.cx.on(rule::SCOPE_REACHES_TO))
    {
        (true, true) => schema::scope_over(from, to),
        (true, false) => vec![from.clone()],
        (false, true) => vec![to.clone()],
        (false, false) => Vec::new(),
    };
    let reaches = |path: &Path| scope.iter().any(|grant| path.is_within(grant));
    if client.cx.on(repair::ASSERT_BOTH_PATHS) && !(reaches(from) && reaches(to)) {
        return Err(Failure::RowSecurity);
    }
    db.set(SCOPE, Value::list(&scope)).await?;
    if client.cx.on(repair::FENCE) {
        db.set(REPATHING, true).await?;
    }

    let as_written = literal(to).join(column(PATH).subpath(literal(from).levels()));
    let with_case = column(PATH).equals(from).choose(to, as_written.clone());
    let update =
        |table: &str, path| Statement::update(table, [(PATH, path)], column(PATH).within(from));
    // The mirror comes first, in a statement of its own. That waits for writers, so that the
    // next statement sees their rows.
    if catalog::mirrors(|term| client.cx.on(term)) {
        db.execute("re-path the mirror", update(MIRROR, with_case.clone())).await?;
    }
    let is_literal =
        client.settings.literal_statement && !client.cx.on(repair::CASE_FOR_EQUAL_PATH);
    let path = if is_literal { as_written } else { with_case };
    for table in &client.settings.tables {
        db.execute(format!("re-path {table}"), update(table, path.clone())).await?;
    }
    Ok(())
}

/// Counts the event as applied, if it is the next.
async fn take_in_turn(db: &Connection<'_, Outbox>, version: i64) -> Done {
    let advance = counter::advance_if(column(VERSION).equals(version - 1));
    if db.run("take it in turn", advance).await?.count == 1 {
        return Ok(());
    }
    Err(if counter::read(db).await? >= version { result::DROPPED } else { result::DEFERRED }.into())
}
