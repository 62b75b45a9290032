//! Adding and moving nodes: the ADR's decisions 1, 2 and 4.

use reparent_model::postgres::{
    Conflict, Expr, Failure, Name, Path, Query, Row, Statement, Value, column, literal,
};

use super::catalog::{self, alternative, repair, result, rule};
use super::client::{Client, Done};
use super::fence::fence;
use super::op::Move;
use super::schema::{self, Event, NODES, OUTBOX, PARENT, PATH, SCOPE};
use crate::common::{ID, Refusal, counter, id_is, require};

/// A move that has passed its checks.
#[derive(Hash)]
struct Checked {
    from: Path,
    to: Path,
    scope: Vec<Path>,
}

pub(super) async fn move_node(client: &Client<'_>, order: &Move) -> Done {
    let attempt = async || {
        let version = begin_change(client, true).await?;
        let checked = client.cx.summarise(async || check_move(client, order).await).await?;
        let Checked { from, to, .. } = &checked;
        let event = Event::Moved { node: order.node.clone(), from: from.clone(), to: to.clone() };
        let left_over = move_subtree(client, order, &checked).await?;
        let version = number_event(client, version).await?;
        if client.cx.on(rule::EVENT_IN_TRANSACTION) {
            record(client, &event, version).await?;
        }
        if let Some(version) = version.filter(|_| client.cx.on(repair::FENCE)) {
            fence(client, &order.node, version).await?;
        }
        require(!order.rolls_back, result::ROLLED_BACK)?;
        Ok::<_, Refusal>((checked, left_over, event, version))
    };
    let (checked, left_over, event, version) =
        client.tree.transaction(client.settings.isolation, attempt).await?;

    // Only a broken rule leaves anything to do.
    for node in left_over {
        let alone = async || repath_nodes(client, order, &checked, id_is(&node)).await;
        client.tree.transaction(client.settings.isolation, alone).await?;
    }
    if !client.cx.on(rule::EVENT_IN_TRANSACTION) {
        record(client, &event, version).await?;
    }
    Ok(())
}

async fn check_move(
    client: &Client<'_>,
    Move { node, parent, grant, .. }: &Move,
) -> Result<Checked, Refusal> {
    let names: Vec<_> = [node, parent].into_iter().chain(grant).cloned().collect();
    let found = look_up(client, &names).await?;
    let (from, above) = (schema::path(&found[0]), schema::path(&found[1]));
    let scope = match found.get(2) {
        Some(grant) => vec![schema::path(grant).clone()],
        None => schema::scope_over(from, above),
    };
    let reaches = |path: &Path| scope.iter().any(|grant| path.is_within(grant));
    require(reaches(from) && reaches(above), result::NOT_FOUND)?;
    if client.cx.on(rule::REFUSE_OWN_SUBTREE) {
        require(!above.is_within(from), result::MOVE_INVALID)?;
    }
    check_level(client, parent, node)?;
    if client.cx.on(rule::SKIP_SAME_PARENT) {
        require(found[0].text(PARENT) != Some(parent), result::UNCHANGED)?;
    }
    Ok(Checked { from: from.clone(), to: above.child(node), scope })
}

fn check_level(client: &Client<'_>, parent: &Name, node: &Name) -> Done {
    require(
        !client.cx.on(rule::CHECK_LEVEL) || client.settings.takes(parent, node),
        result::LEVEL_INVALID,
    )
}

/// Returns the nodes that it has left to transactions of their own.
async fn move_subtree(
    client: &Client<'_>,
    order: &Move,
    checked: &Checked,
) -> Result<Vec<Value>, Failure> {
    if client.cx.on(rule::ATOMIC_SUBTREE_MOVE) {
        repath_nodes(client, order, checked, Expr::TRUE).await?;
        return Ok(Vec::new());
    }
    repath_nodes(client, order, checked, id_is(&order.node)).await?;
    let below = Query::new(NODES, &[ID]).filter(column(PATH).within(&checked.from)).order(&[PATH]);
    Ok(client
        .tree
        .select("list the subtree", below)
        .await?
        .iter()
        .map(|row| row.get(ID).clone())
        .collect())
}

/// Rewrites the prefix of those nodes of the subtree that meet `among`.
async fn repath_nodes(
    client: &Client<'_>,
    order: &Move,
    Checked { from, to, scope }: &Checked,
    among: Expr,
) -> Result<(), Failure> {
    client.tree.set(SCOPE, Value::list(scope)).await?;
    let own_part = column(PATH).subpath(from.labels().len() as i64 - 1);
    let path = literal(to.prefix(to.labels().len() - 1)).join(own_part);
    let parent = id_is(&order.node).choose(&order.parent, column(PARENT));
    let update = Statement::update(
        NODES,
        [(PATH, path), (PARENT, parent)],
        column(PATH).within(from).and(among),
    );
    client.tree.execute("move the subtree", update).await
}

pub(super) async fn add(client: &Client<'_>, node: &Name, parent: Option<&Name>) -> Done {
    let is_mirrored = catalog::mirrors(|term| client.cx.on(term));
    let is_numbered = is_mirrored || client.cx.on(alternative::NUMBER_EVERY_CHANGE);
    let attempt = async || {
        let mut version = begin_change(client, is_numbered).await?;
        let mut above = Path::default();
        if let Some(parent) = parent {
            above = schema::path(&look_up(client, std::slice::from_ref(parent)).await?[0]).clone();
            check_level(client, parent, node)?;
        }
        let path = above.child(node);
        client.tree.set(SCOPE, Value::list([&above])).await?;
        let row = Row::default().with(ID, node).with(PARENT, parent).with(PATH, &path);
        client
            .tree
            .execute("insert the node", Statement::insert(NODES, [row], Conflict::Fail))
            .await?;
        if is_numbered {
            version = number_event(client, version).await?;
        }
        if is_mirrored {
            record(client, &Event::Added { node: node.clone(), path }, version).await?;
        }
        Ok(())
    };
    client.tree.transaction(client.settings.isolation, attempt).await
}

/// What a change does before it reads. Returns its number, if it has taken one.
async fn begin_change(client: &Client<'_>, is_numbered: bool) -> Result<Option<i64>, Failure> {
    if client.cx.on(alternative::ADVISORY_LOCK) {
        counter::take_advisory_lock(&client.tree).await?;
    }
    match (client.cx.on(repair::COUNTER), is_numbered) {
        (true, true) => counter::take_number(&client.tree).await.map(Some),
        (true, false) => counter::take_turn(&client.tree).await.map(|()| None),
        (false, _) => Ok(None),
    }
}

/// Order and fences need a number. Without the counter repair it is taken only now, too late to
/// protect the checks.
async fn number_event(client: &Client<'_>, version: Option<i64>) -> Result<Option<i64>, Failure> {
    let is_needed = catalog::keeps_order(|term| client.cx.on(term)) || client.cx.on(repair::FENCE);
    match version {
        None if is_needed => counter::take_number(&client.tree).await.map(Some),
        _ => Ok(version),
    }
}

async fn record(client: &Client<'_>, event: &Event, version: Option<i64>) -> Result<(), Failure> {
    client
        .tree
        .execute("record the event", Statement::append(OUTBOX, ID, &event.row(version)))
        .await
}

/// The nodes of these names, in their order. Paths are no secret: the whole tree is in scope.
pub(super) async fn look_up(client: &Client<'_>, names: &[Name]) -> Result<Vec<Row>, Refusal> {
    client.tree.set(SCOPE, Value::list([Path::default()])).await?;
    let query = Query::new(NODES, &[ID, PARENT, PATH]).filter(column(ID).among(Value::list(names)));
    let rows = client.tree.select("read paths", query).await?;
    let find = |name| rows.iter().find(|row| row.text(ID) == Some(name)).cloned();
    Ok(names.iter().map(find).collect::<Option<_>>().ok_or(result::NOT_FOUND)?)
}
