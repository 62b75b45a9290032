//! What services do with their own rows.

use std::collections::BTreeSet;

use reparent_model::postgres::{
    Conflict, Connection, Lock, Name, Path, Query, Row, Statement, Value, column,
};

use super::catalog::{self, alternative, result};
use super::client::{Client, Done, Outbox};
use super::nodes::look_up;
use super::schema::{self, MIRROR, NODE, PATH, SCOPE};
use crate::common::{ID, Refusal, id_is, require};

pub(super) async fn insert(
    client: &Client<'_>,
    row: &Name,
    node: &Name,
    only: Option<&Name>,
) -> Done {
    for service in
        client.settings.services.iter().filter(|service| only.is_none_or(|only| only == *service))
    {
        let db = client.cx.database(service);
        let insert = async || match catalog::mirrors(|term| client.cx.on(term)) {
            true => insert_by_mirror(client, &db, row, node).await,
            false => insert_by_tree(client, &db, row, node).await,
        };
        client.cx.summarise(insert).await?;
    }
    Ok(())
}

/// Nothing holds the path between the read and the insert.
async fn insert_by_tree(
    client: &Client<'_>,
    db: &Connection<'_, Outbox>,
    row: &Name,
    node: &Name,
) -> Done {
    let path = paths(client, std::slice::from_ref(node)).await?.remove(0);
    db.transaction(client.settings.isolation, async || write(client, db, row, node, &path).await)
        .await
}

/// The row gets the path that this service's other rows have, and moves when they do.
async fn insert_by_mirror(
    client: &Client<'_>,
    db: &Connection<'_, Outbox>,
    row: &Name,
    node: &Name,
) -> Done {
    let mirrored = || Query::new(MIRROR, &[PATH]).filter(id_is(node));
    let attempt = async || {
        let hold = match client.cx.on(alternative::SHARE_MIRROR) {
            true => Statement::Lock(mirrored(), Lock::Share),
            false => {
                Statement::update(MIRROR, [(PATH, column(PATH))], id_is(node)).returning(&[PATH])
            }
        };
        let held = db.run("hold the mirror's row", hold).await?.rows;
        write(client, db, row, node, schema::path(held.first().ok_or(result::NOT_FOUND)?)).await
    };
    match db.transaction(client.settings.isolation, &attempt).await {
        Err(Refusal::Decided(result::NOT_FOUND)) => {}
        done => return done,
    }
    // If the node exists, its event is on the way.
    paths(client, std::slice::from_ref(node)).await?;
    db.poll("wait for the mirror", mirrored()).await?;
    db.transaction(client.settings.isolation, attempt).await
}

async fn write(
    client: &Client<'_>,
    db: &Connection<'_, Outbox>,
    row: &Name,
    node: &Name,
    path: &Path,
) -> Done {
    db.set(SCOPE, Value::list([path])).await?;
    let row = Row::default().with(ID, row).with(NODE, node).with(PATH, path);
    for table in &client.settings.tables {
        db.execute(
            format!("insert into {table}"),
            Statement::insert(table, [row.clone()], Conflict::Fail),
        )
        .await?;
    }
    Ok(())
}

/// The rows that the grants can read in any service, each with its node.
pub(super) async fn read(
    client: &Client<'_>,
    grants: &[Name],
) -> Result<Vec<(Name, Name)>, Refusal> {
    let scope = Value::list(paths(client, grants).await?);
    let mut found = BTreeSet::new();
    for service in &client.settings.services {
        let db = client.cx.database(service);
        let read = async || {
            db.set(SCOPE, &scope).await?;
            let mut rows = Vec::new();
            for table in &client.settings.tables {
                rows.extend(
                    db.select(format!("read {table}"), Query::new(table, &[ID, NODE])).await?,
                );
            }
            Ok::<_, Refusal>(rows)
        };
        let rows = db.transaction(client.settings.isolation, read).await?;
        found.extend(
            rows.iter().map(|row| (schema::name(row, ID).clone(), schema::name(row, NODE).clone())),
        );
    }
    Ok(found.into_iter().collect())
}

/// Deletes the row wherever the grants reach it.
pub(super) async fn delete(client: &Client<'_>, row: &Name, grants: &[Name]) -> Done {
    let (scope, mut deleted) = (Value::list(paths(client, grants).await?), 0);
    for service in &client.settings.services {
        let db = client.cx.database(service);
        let delete = async || {
            db.set(SCOPE, &scope).await?;
            let mut count = 0;
            for table in &client.settings.tables {
                let delete = Statement::delete(table, id_is(row));
                count += db.run(format!("delete from {table}"), delete).await?.count;
            }
            Ok::<_, Refusal>(count)
        };
        deleted += db.transaction(client.settings.isolation, delete).await?;
    }
    require(deleted > 0, result::NOT_FOUND)
}

/// The nodes' paths, from the tree's database.
async fn paths(client: &Client<'_>, nodes: &[Name]) -> Result<Vec<Path>, Refusal> {
    let read =
        async || Ok(look_up(client, nodes).await?.iter().map(schema::path).cloned().collect());
    client.tree.transaction(client.settings.isolation, read).await
}
