//! The view, and the cache of it.

use reparent_model::postgres::{
    Conflict, Expr, Failure, Name, Query, Row, Statement, column, literal,
};

use super::catalog::{repair, result, rule};
use super::schema::{
    self, ADDRESSES, CACHE, CURRENT, DEPTH, PARENT, PATH, ROOT, SORT_ORDER, UNITS,
};
use super::{Client, Done, Version};
use crate::common::counter::{self, VERSION};
use crate::common::{ID, Refusal, id_is, require};

impl Client<'_> {
    /// The rows of `v_iu_tree` that meet `filter`.
    async fn read_view(&self, filter: Expr) -> Result<Vec<Row>, Failure> {
        let view = Query::new(UNITS, &[ID, PARENT, SORT_ORDER, Query::TRAIL])
            .walk(column(PARENT).is_null(), ID, PARENT, self.cx.on(rule::VIEW_CYCLE_GUARD))
            .order(if self.cx.on(rule::ORDER_SIBLINGS) { &[SORT_ORDER, ID] } else { &[] });
        self.db.select("read the view", view.filter(filter)).await
    }

    pub(super) async fn list(&self) -> Result<Vec<Name>, Refusal> {
        Ok(self.read_view(Expr::TRUE).await?.iter().map(schema::id).cloned().collect())
    }

    /// Brings the rows that a change has touched up to date.
    pub(super) async fn refresh(&self, touched: Expr, version: Version) -> Result<(), Failure> {
        // Without the counter repair the number is taken only now, too late to protect the checks.
        let version = match version {
            None if self.cx.on(repair::VERSION_GUARD) => {
                Some(counter::take_number(&self.db).await?)
            }
            _ => version,
        };
        self.copy_view(&touched, version).await
    }

    /// It takes no turn at the counter, so it holds up no change for longer than its upsert.
    pub(super) async fn rebuild(&self) -> Done {
        let attempt = async || {
            // Read first, so that the view is at least as new as the number that it is given.
            let version = match self.cx.on(repair::VERSION_GUARD) {
                true => Some(counter::read(&self.db).await?),
                false => None,
            };
            self.copy_view(&Expr::TRUE, version).await
        };
        Ok(self.db.transaction(self.tree.isolation, attempt).await?)
    }

    async fn copy_view(&self, filter: &Expr, version: Version) -> Result<(), Failure> {
        let copy = async || {
            let view = self.read_view(filter.clone()).await?;
            let version = version.filter(|_| self.cx.on(repair::VERSION_GUARD));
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
            self.db
                .execute(
                    "write the cache",
                    Statement::insert(CACHE, rows, Conflict::Update(set.into(), guard)),
                )
                .await
        };
        self.cx.summarise(copy).await
    }

    pub(super) async fn drop_cache(&self) -> Done {
        let expire = || Statement::update(CACHE, [(CURRENT, literal(false))], column(CURRENT));
        Ok(self
            .db
            .transaction(self.tree.isolation, async || {
                self.db.execute("expire the cache", expire()).await
            })
            .await?)
    }

    pub(super) async fn order(&self, unit: &Name, place: i64) -> Done {
        self.change(async |version| {
            let update = Statement::update(UNITS, [(SORT_ORDER, literal(place))], id_is(unit));
            require(
                self.db.run(format!("reorder {unit}"), update).await?.count == 1,
                result::NOT_FOUND,
            )?;
            Ok(self.refresh(id_is(unit), version).await?)
        })
        .await
    }
}
