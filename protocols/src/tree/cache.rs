//! The view, and the cache of it.

use reparent_model::postgres::{
    Conflict, Expr, Failure, Name, Query, Row, Statement, column, literal,
};

use super::catalog::{repair, result, rule};
use super::client::{Client, Done, Version};
use super::schema::{
    self, ADDRESSES, CACHE, CURRENT, DEPTH, PARENT, PATH, ROOT, SORT_ORDER, UNITS,
};
use crate::common::counter::{self, VERSION};
use crate::common::{ID, Refusal, id_is, require};

/// The rows of `v_iu_tree` that meet `filter`.
async fn read_view(client: &Client<'_>, filter: Expr) -> Result<Vec<Row>, Failure> {
    let view = Query::new(UNITS, &[ID, PARENT, SORT_ORDER, Query::TRAIL])
        .walk(column(PARENT).is_null(), ID, PARENT, client.cx.on(rule::VIEW_CYCLE_GUARD))
        .order(if client.cx.on(rule::ORDER_SIBLINGS) { &[SORT_ORDER, ID] } else { &[] });
    client.db.select("read the view", view.filter(filter)).await
}

pub(super) async fn list(client: &Client<'_>) -> Result<Vec<Name>, Refusal> {
    Ok(read_view(client, Expr::TRUE).await?.iter().map(schema::id).cloned().collect())
}

/// Brings the rows that a change has touched up to date.
pub(super) async fn refresh(
    client: &Client<'_>,
    touched: Expr,
    version: Version,
) -> Result<(), Failure> {
    // Without the counter repair the number is taken only now, too late to protect the checks.
    let version = match version {
        None if client.cx.on(repair::VERSION_GUARD) => {
            Some(counter::take_number(&client.db).await?)
        }
        _ => version,
    };
    copy_view(client, &touched, version).await
}

/// It takes no turn at the counter, so it holds up no change for longer than its upsert.
pub(super) async fn rebuild(client: &Client<'_>) -> Done {
    let attempt = async || {
        // Read first, so that the view is at least as new as the number that it is given.
        let version = match client.cx.on(repair::VERSION_GUARD) {
            true => Some(counter::read(&client.db).await?),
            false => None,
        };
        copy_view(client, &Expr::TRUE, version).await
    };
    Ok(client.db.transaction(client.tree.isolation, attempt).await?)
}

async fn copy_view(client: &Client<'_>, filter: &Expr, version: Version) -> Result<(), Failure> {
    let copy = async || {
        let view = read_view(client, filter.clone()).await?;
        let version = version.filter(|_| client.cx.on(repair::VERSION_GUARD));
        let mut rows: Vec<_> = view
            .iter()
            .map(|row| schema::cached(row, row.list(Query::TRAIL)).with(VERSION, version))
            .collect();
        if rows.is_empty() {
            return Ok(());
        }
        // In one order, so that two upserts cannot deadlock.
        rows.sort_by(|one, other| one.get(ID).cmp(other.get(ID)));
        let set = [ROOT, PARENT, DEPTH, PATH, ADDRESSES, SORT_ORDER, CURRENT, VERSION]
            .map(|name| (name, Expr::Excluded(name)));
        let guard = version.map_or(Expr::TRUE, |version| column(VERSION).at_most(version));
        client
            .db
            .execute(
                "write the cache",
                Statement::insert(CACHE, rows, Conflict::Update(set.into(), guard)),
            )
            .await
    };
    client.cx.summarise(copy).await
}

pub(super) async fn drop_cache(client: &Client<'_>) -> Done {
    let expire = || Statement::update(CACHE, [(CURRENT, literal(false))], column(CURRENT));
    Ok(client
        .db
        .transaction(client.tree.isolation, async || {
            client.db.execute("expire the cache", expire()).await
        })
        .await?)
}

pub(super) async fn order(client: &Client<'_>, unit: &Name, place: i64) -> Done {
    client
        .change(async |version| {
            let update = Statement::update(UNITS, [(SORT_ORDER, literal(place))], id_is(unit));
            require(
                client.db.run(format!("reorder {unit}"), update).await?.count == 1,
                result::NOT_FOUND,
            )?;
            Ok(refresh(client, id_is(unit), version).await?)
        })
        .await
}
