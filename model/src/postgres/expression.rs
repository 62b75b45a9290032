//! Expressions, with SQL's three-valued logic.

use std::borrow::Cow;
use std::mem::discriminant;

use super::{Column, Failure, Name, Path, Row, Type, Value};

/// An expression over one row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Expr {
    /// A constant.
    Literal(Value),
    /// A column of the row.
    Column(Column),
    /// In `ON CONFLICT DO UPDATE`, a column of the row that was to be inserted.
    Excluded(Column),
    /// What [`super::Statement::Set`] has set in this transaction, or NULL.
    Setting(&'static str, Type),
    /// `nextval`. Only an inserted value may use it.
    Next(Name),
    /// What the table's sequence last gave any transaction, committed or not; or NULL.
    Last(Name),
    /// `ARRAY(query)`, of the query's first column. It is evaluated once per statement.
    Array(Box<Query>),
    /// `NOT`
    Not(Box<Expr>),
    /// `IS NULL`
    IsNull(Box<Expr>),
    /// `nlevel` of a path.
    Levels(Box<Expr>),
    /// `cardinality` of an array.
    Length(Box<Expr>),
    /// An operator, with its left and right side.
    Binary(Operator, Box<[Expr; 2]>),
    /// `CASE WHEN … THEN … ELSE … END`
    Case(Box<[Expr; 3]>),
}

/// What joins two expressions. Each is explained on the method of [`Expr`] that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Operator {
    And,
    Or,
    Equals,
    Below,
    AtMost,
    Plus,
    Among,
    Element,
    Within,
    Mentions,
    Join,
    Subpath,
}

/// A column of the row.
pub fn column(name: Column) -> Expr {
    Expr::Column(name)
}

/// A constant.
pub fn literal(value: impl Into<Value>) -> Expr {
    Expr::Literal(value.into())
}

impl<T: Into<Value>> From<T> for Expr {
    fn from(value: T) -> Self {
        literal(value)
    }
}

impl std::ops::Not for Expr {
    type Output = Expr;

    fn not(self) -> Expr {
        Expr::Not(Box::new(self))
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $method:ident => $operator:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $method(self, other: impl Into<Expr>) -> Expr {
            Expr::Binary(Operator::$operator, Box::new([self, other.into()]))
        }
    )*};
}

impl Expr {
    /// The condition that every row meets.
    pub const TRUE: Expr = Expr::Literal(Value::Flag(true));

    operators! {
        /// `self AND other`
        and => And;
        /// `self OR other`
        or => Or;
        /// `self = other`
        equals => Equals;
        /// `self < other`
        below => Below;
        /// `self <= other`
        at_most => AtMost;
        /// `self + other`
        plus => Plus;
        /// `self = ANY(other)`
        among => Among;
        /// `self[other]`, counted from 1.
        element => Element;
        /// `self <@ other`, for a path or an array of paths.
        within => Within;
        /// Whether a label of this path is in `other`, an array of paths of one label.
        mentions => Mentions;
        /// `self || other`, for paths.
        join => Join;
        /// `subpath(self, other)`. It is an error if no label is left.
        subpath => Subpath;
    }

    /// `self IS NULL`
    #[must_use]
    pub fn is_null(self) -> Expr {
        Expr::IsNull(Box::new(self))
    }

    /// `nlevel(self)`
    #[must_use]
    pub fn levels(self) -> Expr {
        Expr::Levels(Box::new(self))
    }

    /// `cardinality(self)`
    #[must_use]
    pub fn length(self) -> Expr {
        Expr::Length(Box::new(self))
    }

    /// `CASE WHEN self THEN then ELSE otherwise END`
    #[must_use]
    pub fn choose(self, then: impl Into<Expr>, otherwise: impl Into<Expr>) -> Expr {
        Expr::Case(Box::new([self, then.into(), otherwise.into()]))
    }

    fn parts(&self) -> &[Expr] {
        match self {
            Expr::Not(part) | Expr::IsNull(part) | Expr::Levels(part) | Expr::Length(part) => {
                std::slice::from_ref(part)
            }
            Expr::Binary(_, parts) => &parts[..],
            Expr::Case(parts) => &parts[..],
            _ => &[],
        }
    }

    pub(super) fn parts_mut(&mut self) -> &mut [Expr] {
        match self {
            Expr::Not(part) | Expr::IsNull(part) | Expr::Levels(part) | Expr::Length(part) => {
                std::slice::from_mut(part)
            }
            Expr::Binary(_, parts) => &mut parts[..],
            Expr::Case(parts) => &mut parts[..],
            _ => &mut [],
        }
    }

    /// Calls `visit` on this expression and on all within it, those of subqueries too.
    pub(super) fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        match self {
            Expr::Array(query) => query.expressions().for_each(|part| part.visit(visit)),
            _ => self.parts().iter().for_each(|part| part.visit(visit)),
        }
    }

    /// The columns of the row that it names. Those in a subquery are of another row.
    pub(super) fn columns(&self) -> Vec<Column> {
        match self {
            Expr::Column(name) => vec![name],
            _ => self.parts().iter().flat_map(Expr::columns).collect(),
        }
    }

    /// The values that `column` must have for this condition to hold, if it plainly says so.
    pub(super) fn pins(&self, column: Column) -> Option<&[Value]> {
        let Expr::Binary(operator, parts) = self else { return None };
        match (operator, &**parts) {
            (Operator::And, [left, right]) => left.pins(column).or_else(|| right.pins(column)),
            (_, [Expr::Column(name), Expr::Literal(value)]) if *name == column => {
                match (operator, value) {
                    (Operator::Equals, _) => Some(std::slice::from_ref(value)),
                    (Operator::Among, Value::List(values)) => Some(values),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// A column, and ranges of it in which every row lies that meets this condition, if it plainly says so.
    pub(super) fn seeks(&self) -> Option<(Column, Vec<Sought<'_>>)> {
        let (operator, parts) = match self {
            Expr::Not(part) | Expr::IsNull(part) => {
                let value =
                    if let Expr::Not(_) = self { &Value::Flag(false) } else { &Value::Null };
                let Expr::Column(name) = **part else { return None };
                return Some((name, vec![Sought::Equal(value)]));
            }
            Expr::Binary(operator, parts) => (operator, &**parts),
            _ => return None,
        };
        let (name, value) = match (operator, parts) {
            (Operator::And, [left, right]) => return left.seeks().or_else(|| right.seeks()),
            (_, [Expr::Column(name), Expr::Literal(value)]) => (*name, value),
            _ => return None,
        };
        let values = if let Value::List(all) = value { all } else { std::slice::from_ref(value) };
        match operator {
            Operator::Within => {
                Some((name, values.iter().map(Sought::within).collect::<Option<_>>()?))
            }
            _ => Some((name, self.pins(name)?.iter().map(Sought::Equal).collect())),
        }
    }

    /// Whether the condition is true of `row`, as against false or NULL.
    pub(super) fn holds(&self, row: &Row) -> Result<bool, Failure> {
        Ok(matches!(*self.operand(row)?, Value::Flag(true)))
    }

    /// The same as [`Expr::value`], without a copy of a constant or a column.
    #[inline]
    fn operand<'a>(&'a self, row: &'a Row) -> Result<Cow<'a, Value>, Failure> {
        match self {
            Expr::Literal(value) => Ok(Cow::Borrowed(value)),
            Expr::Column(column) => Ok(Cow::Borrowed(row.get(column))),
            _ => self.value(row).map(Cow::Owned),
        }
    }

    /// The value for `row`. All that depends on more than the row must have been resolved.
    pub(super) fn value(&self, row: &Row) -> Result<Value, Failure> {
        Ok(match self {
            Expr::Literal(value) => value.clone(),
            Expr::Column(column) => row.get(column).clone(),
            Expr::IsNull(part) => matches!(*part.operand(row)?, Value::Null).into(),
            Expr::Not(part) | Expr::Levels(part) | Expr::Length(part) => {
                match (self, &*part.operand(row)?) {
                    (_, Value::Null) => Value::Null,
                    (Expr::Not(_), Value::Flag(flag)) => (!flag).into(),
                    (Expr::Levels(_), Value::Path(path)) => (path.labels().len() as i64).into(),
                    (Expr::Length(_), Value::List(items)) => (items.len() as i64).into(),
                    (_, value) => return Err(self.mismatch(&[value])),
                }
            }
            Expr::Binary(operator, parts) => {
                let (left, right) = (parts[0].operand(row)?, parts[1].operand(row)?);
                operator.apply(&left, &right)?.ok_or_else(|| self.mismatch(&[&left, &right]))?
            }
            Expr::Case(parts) => parts[if parts[0].holds(row)? { 1 } else { 2 }].value(row)?,
            Expr::Excluded(_)
            | Expr::Setting(..)
            | Expr::Next(_)
            | Expr::Last(_)
            | Expr::Array(_) => {
                return Err(Failure::Invalid(
                    "an expression is not allowed where it stands".into(),
                ));
            }
        })
    }

    fn mismatch(&self, operands: &[&Value]) -> Failure {
        let kind = |value: &Value| match value {
            Value::Flag(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::Text(_) => "a text",
            Value::Path(_) => "a path",
            Value::List(_) => "an array",
            Value::Null => "NULL",
        };
        let kinds = Vec::from_iter(operands.iter().copied().map(kind)).join(" and ");
        Failure::Invalid(format!("the operator in `{self}` does not take {kinds}").into())
    }
}

impl Operator {
    /// `None` if it does not take values of these types.
    fn apply(self, left: &Value, right: &Value) -> Result<Option<Value>, Failure> {
        use Value::{Flag, List, Null, Number};
        let alike = discriminant(left) == discriminant(right);
        Ok(Some(match (self, left, right) {
            (Operator::And, Flag(false), _) | (Operator::And, _, Flag(false)) => Flag(false),
            (Operator::Or, Flag(true), _) | (Operator::Or, _, Flag(true)) => Flag(true),
            (Operator::Among, _, List(items)) if items.is_empty() => Flag(false),
            (_, Null, _) | (_, _, Null) => Null,
            (Operator::And | Operator::Or, Flag(_), Flag(_)) => left.clone(),
            (Operator::Equals, ..) if alike => Flag(left == right),
            (Operator::Below, ..) if alike => Flag(left < right),
            (Operator::AtMost, ..) if alike => Flag(left <= right),
            (Operator::Plus, Number(a), Number(b)) => Number(
                a.checked_add(*b).ok_or_else(|| Failure::Invalid("a number overflows".into()))?,
            ),
            (Operator::Among, _, List(items)) if items.contains(left) => Flag(true),
            (Operator::Among, _, List(items)) if items.contains(&Null) => Null,
            (Operator::Among, _, List(_)) => Flag(false),
            (Operator::Element, List(items), Number(position)) => {
                let index = usize::try_from(*position).ok().and_then(|n| n.checked_sub(1));
                index.and_then(|index| items.get(index)).into()
            }
            (_, Value::Path(path), _) => return self.on_path(path, right),
            _ => return Ok(None),
        }))
    }

    fn on_path(self, path: &Path, right: &Value) -> Result<Option<Value>, Failure> {
        let labels = path.labels();
        let any = |items: &[Value], test: &dyn Fn(&Path) -> bool| {
            items.iter().any(|item| matches!(item, Value::Path(other) if test(other)))
        };
        Ok(Some(match (self, right) {
            (Operator::Within, Value::Path(other)) => path.is_within(other).into(),
            (Operator::Within, Value::List(items)) => {
                any(items, &|other| path.is_within(other)).into()
            }
            (Operator::Mentions, Value::List(items)) => {
                any(items, &|other| matches!(other.labels(), [one] if labels.contains(one))).into()
            }
            (Operator::Join, Value::Path(other)) => {
                Path::from_iter(labels.iter().chain(other.labels()).cloned()).into()
            }
            (Operator::Subpath, Value::Number(offset)) => {
                let start = if *offset < 0 { labels.len() as i64 + offset } else { *offset };
                let rest = usize::try_from(start).ok().and_then(|start| labels.get(start..));
                let rest = rest.filter(|rest| !rest.is_empty()).ok_or(Failure::InvalidPositions)?;
                Path::from_iter(rest.iter().cloned()).into()
            }
            _ => return Ok(None),
        }))
    }
}

/// A `SELECT`. Rows come in the order asked for, and then by primary key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub(super) table: Name,
    pub(super) columns: Vec<Column>,
    pub(super) walk: Option<Walk>,
    pub(super) filter: Expr,
    pub(super) order: Vec<Column>,
    pub(super) limit: Option<usize>,
    pub(super) unlocked: bool,
}

impl Query {
    /// In a walk, the column that lists the keys from the starting row to this one.
    pub const TRAIL: Column = "trail";

    /// These columns of every row.
    pub fn new(table: &str, columns: &[Column]) -> Query {
        Query {
            table: table.into(),
            columns: columns.to_vec(),
            walk: None,
            filter: Expr::TRUE,
            order: Vec::new(),
            limit: None,
            unlocked: false,
        }
    }

    /// `WHERE`. In a walk, it filters the result.
    #[must_use]
    pub fn filter(self, filter: Expr) -> Query {
        Query { filter, ..self }
    }

    /// `ORDER BY`, ascending.
    #[must_use]
    pub fn order(self, order: &[Column]) -> Query {
        Query { order: order.to_vec(), ..self }
    }

    /// `LIMIT`
    #[must_use]
    pub fn limit(self, rows: usize) -> Query {
        Query { limit: Some(rows), ..self }
    }

    /// `WITH RECURSIVE`: begins at the rows that meet `start`, and goes from each row to those
    /// whose column `to` equals its column `from`. A `guarded` walk does not enter a row that is
    /// on its trail; any other fails with [`super::Failure::Endless`] if it does.
    #[must_use]
    pub fn walk(self, start: Expr, from: Column, to: Column, guarded: bool) -> Query {
        Query { walk: Some(Walk { start, from, to, guarded }), ..self }
    }

    /// `FOR SHARE SKIP LOCKED`: passes over rows that an open transaction has updated. Only a
    /// [`Statement::Poll`](super::Statement::Poll) may ask for it, since a poll keeps no lock.
    #[must_use]
    pub fn unlocked(self) -> Query {
        Query { unlocked: true, ..self }
    }

    /// The query as [`Expr::Array`].
    pub fn array(self) -> Expr {
        Expr::Array(Box::new(self))
    }

    /// The table that it reads.
    pub fn table(&self) -> &Name {
        &self.table
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.walk.iter().map(|walk| &walk.start).chain([&self.filter])
    }
}

/// The recursive part of a query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Walk {
    pub(super) start: Expr,
    pub(super) from: Column,
    pub(super) to: Column,
    pub(super) guarded: bool,
}

/// What an index can be asked for.
#[derive(Clone, Copy)]
pub(super) enum Sought<'a> {
    Equal(&'a Value),
    Within(&'a Path),
}
