//! Reading under a snapshot: queries, walks, and all that an expression asks of the database.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::database::{Database, Place, Transaction};
use super::expression::Walk;
use super::{Column, Expr, Failure, Operator, Query, Row, Schema, Value, column};

/// What `SET LOCAL` has set.
pub(super) type Settings = [(&'static str, Value)];

/// A transaction's view of its database.
pub(super) struct Reader<'a> {
    pub(super) schema: &'a Schema,
    pub(super) database: &'a Database,
    pub(super) transaction: &'a mut Transaction,
    pub(super) settings: &'a Settings,
}

impl Reader<'_> {
    /// `expr`, over rows of `table`, with its settings and subqueries replaced by their values.
    pub(super) fn resolved(&mut self, table: usize, expr: &Expr) -> Result<Expr, Failure> {
        let mut expr = expr.clone();
        self.resolve(table, &mut expr)?;
        Ok(expr)
    }

    pub(super) fn resolve(&mut self, table: usize, expr: &mut Expr) -> Result<(), Failure> {
        match expr {
            Expr::Column(Query::TRAIL) => {}
            Expr::Column(name) | Expr::Excluded(name) => {
                self.schema.tables[table].type_of(name)?;
            }
            Expr::Setting(name, _) => {
                let set = self.settings.iter().find(|(other, _)| other == name);
                *expr = set.map(|(_, value)| value).into();
            }
            Expr::Last(sequence) => {
                let last = self.database.sequences[self.schema.position(sequence)?];
                *expr = (last > 0).then_some(last).into();
            }
            Expr::Array(query) => {
                let first = query.columns.first().copied().unwrap_or_default();
                *expr = Value::list(self.select(query)?.iter().map(|row| row.get(first))).into();
            }
            _ => expr.parts_mut().iter_mut().try_for_each(|part| self.resolve(table, part))?,
        }
        Ok(())
    }

    /// `filter`, resolved, and narrowed by the table's policy.
    pub(super) fn secured(&mut self, table: usize, filter: &Expr) -> Result<Expr, Failure> {
        let filter = self.resolved(table, filter)?;
        match &self.schema.tables[table].policy {
            Some(policy) => Ok(filter.and(self.resolved(table, &policy.using)?)),
            None => Ok(filter),
        }
    }

    /// The rows that meet a resolved `filter`, by key.
    pub(super) fn scan(&mut self, table: usize, filter: &Expr) -> Result<Vec<Row>, Failure> {
        self.transaction.dependencies.iter_mut().for_each(|kept| kept.read(table, filter));
        self.rows(table, filter)
    }

    fn rows(&self, table: usize, filter: &Expr) -> Result<Vec<Row>, Failure> {
        let (definition, committed) = (&self.schema.tables[table], &self.database.tables[table]);
        let key = definition.key();
        let visible = |key: &Value| {
            self.database.visible(self.transaction, &Place { table, key: key.clone() })
        };
        let mut found = matching(self.transaction.superseded(table), filter)?;
        if let Some(keys) = filter.pins(key) {
            found.extend(matching(keys.iter().sorted().dedup().filter_map(visible), filter)?);
            return Ok(found);
        }
        // These are the keys under which the transaction sees something else than is committed.
        let replaced = self.transaction.snapshot.iter().flat_map(BTreeMap::keys);
        let own = self.transaction.writes.keys().merge(replaced).dedup();
        let own = Vec::from_iter(own.filter(|it| it.table == table).map(|place| &place.key));
        let is_seen = |row: &&Row| own.is_empty() || own.binary_search(&row.get(key)).is_err();
        let by_key = |one: &Row, other: &Row| one.get(key).cmp(other.get(key));
        let seen = match committed.is_indexed().then(|| filter.seeks()).flatten() {
            Some((column, ranges)) => {
                let rows = ranges.into_iter().flat_map(|it| committed.find(definition, column, it));
                let mut rows = matching(rows.filter(is_seen), filter)?;
                rows.sort_by(by_key);
                rows.dedup_by(|one, other| by_key(one, other).is_eq());
                rows
            }
            None => matching(committed.values().filter(is_seen), filter)?,
        };
        let own = matching(own.iter().copied().filter_map(visible), filter)?;
        found.extend(seen.into_iter().merge_by(own, |one, other| by_key(one, other).is_le()));
        Ok(found)
    }

    pub(super) fn select(&mut self, query: &Query) -> Result<Vec<Row>, Failure> {
        let rows = self.candidates(query)?.into_iter().take(query.limit.unwrap_or(usize::MAX));
        Ok(rows.map(|row| row.project(&query.columns)).collect())
    }

    /// The whole rows that a query finds, in order and without its limit.
    pub(super) fn candidates(&mut self, query: &Query) -> Result<Vec<Row>, Failure> {
        let table = self.schema.position(&query.table)?;
        for name in query.columns.iter().chain(&query.order) {
            self.resolve(table, &mut column(name))?;
        }
        let mut rows = Vec::new();
        if let Some(walk) = &query.walk {
            let filter = self.resolved(table, &query.filter)?;
            for row in self.walk(table, walk, &filter)? {
                rows.extend(filter.holds(&row)?.then_some(row));
            }
        } else {
            let filter = self.secured(table, &query.filter)?;
            rows = self.scan(table, &filter)?;
        }
        let is_by_key = query.walk.is_none() && self.transaction.superseded(table).next().is_none();
        if !(is_by_key && query.order.is_empty()) {
            let order = [&query.order[..], &[self.schema.tables[table].key()]].concat();
            rows.sort_by(|a, b| {
                order.iter().map(|by| a.get(by)).cmp(order.iter().map(|by| b.get(by)))
            });
        }
        Ok(rows)
    }

    /// The rows of a walk, or at least those that could meet `wanted`.
    fn walk(&mut self, table: usize, walk: &Walk, wanted: &Expr) -> Result<Vec<Row>, Failure> {
        let key = self.schema.tables[table].key();
        let (start, policy) =
            (self.secured(table, &walk.start)?, self.secured(table, &Expr::TRUE)?);
        // A serializable transaction depends on all that the whole walk reads.
        let is_plain = walk.from == key
            && walk.guarded
            && self.transaction.dependencies.is_none()
            && self.transaction.superseded(table).next().is_none();
        if let Some([only]) = wanted.pins(key).filter(|_| is_plain) {
            return self.climb(table, only, walk.to, &start, &policy);
        }
        let begun = |row: &Row| row.with(Query::TRAIL, Value::list([row.get(key)]));
        // From starts that nothing leads to, every trail through a row begins with that row's own.
        let has_roots = walk.start == column(walk.to).is_null();
        let mut level = match passes_through(wanted).filter(|_| is_plain && has_roots) {
            Some(only) => self.climb(table, only, walk.to, &start, &policy)?,
            None => self.scan(table, &start)?.iter().map(begun).collect(),
        };
        let mut found = Vec::new();
        while !level.is_empty() {
            let mut by_link = BTreeMap::<_, Vec<_>>::new();
            level.iter().for_each(|row| by_link.entry(row.get(walk.from)).or_default().push(row));
            if self.transaction.dependencies.is_some() {
                let linked = column(walk.to).among(Value::list(by_link.keys().copied()));
                let linked = self.secured(table, &linked)?;
                self.transaction.dependencies.iter_mut().for_each(|kept| kept.read(table, &linked));
            }
            let mut rows = Vec::new();
            for link in by_link.keys().filter(|link| ***link != Value::Null) {
                rows.extend(self.rows(table, &column(walk.to).equals(*link).and(policy.clone()))?);
            }
            let mut next = Vec::new();
            for row in rows {
                for trail in by_link[row.get(walk.to)].iter().map(|from| from.list(Query::TRAIL)) {
                    if !trail.contains(row.get(key)) {
                        let longer = Value::list(trail.iter().chain([row.get(key)]));
                        next.push(row.with(Query::TRAIL, longer));
                    } else if !walk.guarded {
                        return Err(Failure::Endless);
                    }
                }
            }
            found.append(&mut level);
            level = next;
        }
        Ok(found)
    }

    /// What a guarded walk down the column `parent` gives for one row. It is found by going up from there.
    fn climb(
        &self,
        table: usize,
        key: &Value,
        parent: Column,
        start: &Expr,
        policy: &Expr,
    ) -> Result<Vec<Row>, Failure> {
        let row = |key: &Value| {
            self.database.visible(self.transaction, &Place { table, key: key.clone() })
        };
        let (mut found, mut trail, mut next) = (Vec::new(), Vec::new(), key);
        while let Some(above) = row(next).filter(|_| !trail.contains(&next))
            && policy.holds(above)?
        {
            trail.insert(0, next);
            if start.holds(above)? {
                found.extend(
                    row(key).map(|row| row.with(Query::TRAIL, Value::list(trail.iter().copied()))),
                );
            }
            next = above.get(parent);
        }
        Ok(found)
    }
}

/// The key that a row's trail must have to meet `wanted`, if that is all it asks.
fn passes_through(wanted: &Expr) -> Option<&Value> {
    let Expr::Binary(Operator::Among, parts) = wanted else { return None };
    let [Expr::Literal(key), Expr::Column(Query::TRAIL)] = &**parts else { return None };
    Some(key)
}

fn matching<'a>(rows: impl Iterator<Item = &'a Row>, filter: &Expr) -> Result<Vec<Row>, Failure> {
    let mut found = Vec::new();
    for row in rows {
        found.extend(filter.holds(row)?.then(|| row.clone()));
    }
    Ok(found)
}
