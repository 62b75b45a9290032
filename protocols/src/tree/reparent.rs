//! Adding and moving units, and the checks that guard the tree's shape.

use reparent_model::postgres::{
    Conflict, Expr, Lock, Name, Query, Row, Statement, Value, column, literal,
};

use super::cache::refresh;
use super::catalog::{alternative, repair, result, rule};
use super::client::{Client, Done, Version};
use super::history::Reparent;
use super::history::with_history;
use super::schema::{self, DRAFT, ENACTED, PARENT, REVISION, SORT_ORDER, STATUS, UNITS};
use crate::common::{ID, Refusal, id_is, require};

pub(super) async fn add(client: &Client<'_>, unit: &Name, parent: Option<&Name>) -> Done {
    client
        .change(async |version| {
            if let Some(parent) = parent {
                client.cx.summarise(async || check_parent(client, parent, None).await).await?;
            }
            let row = Row::default()
                .with(ID, unit)
                .with(PARENT, parent)
                .with(STATUS, DRAFT)
                .with(SORT_ORDER, 0)
                .with(REVISION, 0);
            client
                .db
                .execute(format!("insert {unit}"), Statement::insert(UNITS, [row], Conflict::Fail))
                .await?;
            Ok(refresh(client, id_is(unit), version).await?)
        })
        .await
}

pub(super) async fn move_unit(client: &Client<'_>, unit: &Name, parent: Option<&Name>) -> Done {
    if let Some(parent) = parent {
        client.cx.summarise(async || check_as_caller(client, unit, parent).await).await?;
    }
    with_history(client, async |version| Ok(vec![reparent(client, unit, parent, version).await?]))
        .await
}

/// The document's mirror of the cycle check: a pure function of pointers that were read before.
async fn check_as_caller(client: &Client<'_>, unit: &Name, parent: &Name) -> Done {
    let units = client.db.select("read all pointers", Query::new(UNITS, &[ID, PARENT])).await?;
    let parent_of =
        |child: &&Name| units.iter().find(|row| schema::id(row) == *child)?.text(PARENT);
    assert_acyclic(
        client,
        unit,
        parent,
        std::iter::successors(Some(parent), parent_of).take(units.len()),
    )
}

/// `fn_iu_tree_assert_acyclic`, given the new parent and the units above it.
fn assert_acyclic<'a>(
    client: &Client<'_>,
    unit: &Name,
    parent: &Name,
    mut chain: impl Iterator<Item = &'a Name>,
) -> Done {
    let is_refused = match unit == parent {
        true => client.cx.on(rule::REFUSE_SELF),
        false => client.cx.on(rule::REFUSE_DESCENDANT) && chain.any(|ancestor| ancestor == unit),
    };
    require(!is_refused, result::CYCLE)
}

/// The checks, the pointer and the cache, within a change. The history is left to the caller.
pub(super) async fn reparent(
    client: &Client<'_>,
    unit: &Name,
    parent: Option<&Name>,
    version: Version,
) -> Result<Reparent, Refusal> {
    lock_for_move(client, unit, parent).await?;
    let row = read_unit(client, unit).await?;
    if client.cx.on(rule::BLOCK_ENACTED) {
        require(!schema::has_status(&row, ENACTED), result::ENACTED)?;
    }
    require(row.text(PARENT) != parent, result::UNCHANGED)?;
    if let Some(parent) = parent {
        client.cx.summarise(async || check_parent(client, parent, Some(unit)).await).await?;
    }
    write_parent(client, unit, parent).await?;
    let moved = match client.cx.on(rule::REFRESH_DESCENDANTS) {
        true => literal(unit).among(column(Query::TRAIL)),
        false => id_is(unit),
    };
    refresh(client, moved, version).await?;
    Ok(Reparent { unit: unit.clone(), prior: row.text(PARENT).cloned(), parent: parent.cloned() })
}

async fn lock_for_move(client: &Client<'_>, unit: &Name, parent: Option<&Name>) -> Done {
    let locks_both = client.cx.on(alternative::LOCK_UNIT_AND_PARENT);
    if locks_both || client.cx.on(alternative::LOCK_UNIT) {
        let ids = Value::list([unit].into_iter().chain(parent.filter(|_| locks_both)));
        let rows = Query::new(UNITS, &[ID]).filter(column(ID).among(ids));
        client.db.execute("lock for update", Statement::Lock(rows, Lock::Update)).await?;
    }
    Ok(())
}

pub(super) async fn read_unit(client: &Client<'_>, unit: &Name) -> Result<Row, Refusal> {
    let query = Query::new(UNITS, &[ID, PARENT, STATUS]).filter(id_is(unit));
    Ok(client.db.select(format!("read {unit}"), query).await?.pop().ok_or(result::NOT_FOUND)?)
}

/// Whether `parent` can take a new unit, or the subtree of one that is `moving`.
async fn check_parent(client: &Client<'_>, parent: &Name, moving: Option<&Name>) -> Done {
    let chain = client
        .db
        .select(format!("walk up from {parent}"), schema::chain(parent, &[ID, PARENT, STATUS]))
        .await?;
    let row = chain.iter().find(|row| schema::id(row) == parent).ok_or(result::NOT_FOUND)?;
    if let Some(unit) = moving {
        assert_acyclic(client, unit, parent, chain.iter().map(schema::id))?;
    }
    if client.cx.on(rule::CHECK_PARENT_LIVE) {
        require(schema::is_live(row), result::PARENT_DEAD)?;
    }
    let Some(max_depth) = client.tree.max_depth.filter(|_| client.cx.on(rule::CHECK_DEPTH)) else {
        return Ok(());
    };
    let mut levels = 1;
    if let Some(unit) = moving {
        let below = client
            .db
            .select(format!("walk down from {unit}"), schema::subtree(unit, &[Query::TRAIL]))
            .await?;
        levels = below.iter().map(|row| row.list(Query::TRAIL).len()).fold(levels, usize::max);
    }
    require(chain.len() - 1 + levels <= max_depth, result::TOO_DEEP)
}

async fn write_parent(client: &Client<'_>, unit: &Name, parent: Option<&Name>) -> Done {
    let is_guarded = client.cx.on(repair::GUARDED_UPDATE) && client.cx.on(rule::BLOCK_ENACTED);
    let mut condition = id_is(unit);
    if is_guarded {
        condition = condition.and(!column(STATUS).equals(ENACTED));
    }
    // A trigger sees what a subquery of the statement would.
    let mut new_parent = Expr::from(parent);
    if let Some(parent) = parent.filter(|_| client.cx.on(alternative::BEFORE_TRIGGER)) {
        new_parent =
            column(ID).among(schema::chain(parent, &[ID]).array()).choose(column(PARENT), parent);
    }
    let update = Statement::update(UNITS, [(PARENT, new_parent)], condition).returning(&[PARENT]);
    match client.db.run(format!("set the parent of {unit}"), update).await?.rows.first() {
        Some(row) => require(row.text(PARENT) == parent, result::CYCLE),
        None => Err(if is_guarded { result::ENACTED } else { result::NOT_FOUND }.into()),
    }
}
