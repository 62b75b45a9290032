//! Adding and moving nodes: the ADR's decisions 1, 2 and 4.

use reparent_model::postgres::{
    Conflict, Expr, Failure, Name, Path, Query, Row, Statement, Value, column, literal,
};

use super::catalog::{self, alternative, repair, result, rule};
use super::op::Move;
use super::schema::{self, Event, NODES, OUTBOX, PARENT, PATH, SCOPE};
use super::{Client, Done};
use crate::common::{ID, Refusal, counter, id_is, require};

/// A move that has passed its checks.
#[derive(Hash)]
struct Checked {
    from: Path,
    to: Path,
    scope: Vec<Path>,
}

impl Client<'_> {
    pub(super) async fn move_node(&self, order: &Move) -> Done {
        let attempt = async || {
            let version = self.begin_change(true).await?;
            let checked = self.cx.summarise(async || self.check_move(order).await).await?;
            let Checked { from, to, .. } = &checked;
            let event =
                Event::Moved { node: order.node.clone(), from: from.clone(), to: to.clone() };
            let left_over = self.move_subtree(order, &checked).await?;
            let version = self.number_event(version).await?;
            if self.cx.on(rule::EVENT_IN_TRANSACTION) {
                self.record(&event, version).await?;
            }
            if let Some(version) = version.filter(|_| self.cx.on(repair::FENCE)) {
                self.fence(&order.node, version).await?;
            }
            require(!order.rolls_back, result::ROLLED_BACK)?;
            Ok::<_, Refusal>((checked, left_over, event, version))
        };
        let (checked, left_over, event, version) =
            self.tree.transaction(self.settings.isolation, attempt).await?;

        // Only a broken rule leaves anything to do.
        for node in left_over {
            let alone = async || self.repath_nodes(order, &checked, id_is(&node)).await;
            self.tree.transaction(self.settings.isolation, alone).await?;
        }
        if !self.cx.on(rule::EVENT_IN_TRANSACTION) {
            self.record(&event, version).await?;
        }
        Ok(())
    }

    async fn check_move(
        &self,
        Move { node, parent, grant, .. }: &Move,
    ) -> Result<Checked, Refusal> {
        let names: Vec<_> = [node, parent].into_iter().chain(grant).cloned().collect();
        let found = self.look_up(&names).await?;
        let (from, above) = (schema::path(&found[0]), schema::path(&found[1]));
        let scope = match found.get(2) {
            Some(grant) => vec![schema::path(grant).clone()],
            None => schema::scope_over(from, above),
        };
        let reaches = |path: &Path| scope.iter().any(|grant| path.is_within(grant));
        require(reaches(from) && reaches(above), result::NOT_FOUND)?;
        if self.cx.on(rule::REFUSE_OWN_SUBTREE) {
            require(!above.is_within(from), result::MOVE_INVALID)?;
        }
        self.check_level(parent, node)?;
        if self.cx.on(rule::SKIP_SAME_PARENT) {
            require(found[0].text(PARENT) != Some(parent), result::UNCHANGED)?;
        }
        Ok(Checked { from: from.clone(), to: above.child(node), scope })
    }

    fn check_level(&self, parent: &Name, node: &Name) -> Done {
        require(
            !self.cx.on(rule::CHECK_LEVEL) || self.settings.takes(parent, node),
            result::LEVEL_INVALID,
        )
    }

    /// Returns the nodes that it has left to transactions of their own.
    async fn move_subtree(&self, order: &Move, checked: &Checked) -> Result<Vec<Value>, Failure> {
        if self.cx.on(rule::ATOMIC_SUBTREE_MOVE) {
            self.repath_nodes(order, checked, Expr::TRUE).await?;
            return Ok(Vec::new());
        }
        self.repath_nodes(order, checked, id_is(&order.node)).await?;
        let below =
            Query::new(NODES, &[ID]).filter(column(PATH).within(&checked.from)).order(&[PATH]);
        Ok(self
            .tree
            .select("list the subtree", below)
            .await?
            .iter()
            .map(|row| row.get(ID).clone())
            .collect())
    }

    /// Rewrites the prefix of those nodes of the subtree that meet `among`.
    async fn repath_nodes(
        &self,
        order: &Move,
        Checked { from, to, scope }: &Checked,
        among: Expr,
    ) -> Result<(), Failure> {
        self.tree.set(SCOPE, Value::list(scope)).await?;
        let own_part = column(PATH).subpath(from.labels().len() as i64 - 1);
        let path = literal(to.prefix(to.labels().len() - 1)).join(own_part);
        let parent = id_is(&order.node).choose(&order.parent, column(PARENT));
        let update = Statement::update(
            NODES,
            [(PATH, path), (PARENT, parent)],
            column(PATH).within(from).and(among),
        );
        self.tree.execute("move the subtree", update).await
    }

    pub(super) async fn add(&self, node: &Name, parent: Option<&Name>) -> Done {
        let is_mirrored = catalog::mirrors(|term| self.cx.on(term));
        let is_numbered = is_mirrored || self.cx.on(alternative::NUMBER_EVERY_CHANGE);
        let attempt = async || {
            let mut version = self.begin_change(is_numbered).await?;
            let mut above = Path::default();
            if let Some(parent) = parent {
                above = schema::path(&self.look_up(std::slice::from_ref(parent)).await?[0]).clone();
                self.check_level(parent, node)?;
            }
            let path = above.child(node);
            self.tree.set(SCOPE, Value::list([&above])).await?;
            let row = Row::default().with(ID, node).with(PARENT, parent).with(PATH, &path);
            self.tree
                .execute("insert the node", Statement::insert(NODES, [row], Conflict::Fail))
                .await?;
            if is_numbered {
                version = self.number_event(version).await?;
            }
            if is_mirrored {
                self.record(&Event::Added { node: node.clone(), path }, version).await?;
            }
            Ok(())
        };
        self.tree.transaction(self.settings.isolation, attempt).await
    }

    /// What a change does before it reads. Returns its number, if it has taken one.
    async fn begin_change(&self, is_numbered: bool) -> Result<Option<i64>, Failure> {
        if self.cx.on(alternative::ADVISORY_LOCK) {
            counter::take_advisory_lock(&self.tree).await?;
        }
        match (self.cx.on(repair::COUNTER), is_numbered) {
            (true, true) => counter::take_number(&self.tree).await.map(Some),
            (true, false) => counter::take_turn(&self.tree).await.map(|()| None),
            (false, _) => Ok(None),
        }
    }

    /// Order and fences need a number. Without the counter repair it is taken only now, too late to
    /// protect the checks.
    async fn number_event(&self, version: Option<i64>) -> Result<Option<i64>, Failure> {
        let is_needed = catalog::keeps_order(|term| self.cx.on(term)) || self.cx.on(repair::FENCE);
        match version {
            None if is_needed => counter::take_number(&self.tree).await.map(Some),
            _ => Ok(version),
        }
    }

    async fn record(&self, event: &Event, version: Option<i64>) -> Result<(), Failure> {
        self.tree
            .execute("record the event", Statement::append(OUTBOX, ID, &event.row(version)))
            .await
    }

    /// The nodes of these names, in their order. Paths are no secret: the whole tree is in scope.
    pub(super) async fn look_up(&self, names: &[Name]) -> Result<Vec<Row>, Refusal> {
        self.tree.set(SCOPE, Value::list([Path::default()])).await?;
        let query =
            Query::new(NODES, &[ID, PARENT, PATH]).filter(column(ID).among(Value::list(names)));
        let rows = self.tree.select("read paths", query).await?;
        let find = |name| rows.iter().find(|row| row.text(ID) == Some(name)).cloned();
        Ok(names.iter().map(find).collect::<Option<_>>().ok_or(result::NOT_FOUND)?)
    }
}
