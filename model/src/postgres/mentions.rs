//! What a statement reads besides its own table.

use super::{Conflict, Expr, Name, Query, Schema, Statement};

/// The subqueries and sequences that a statement has in its expressions, or in the policies that apply to it.
#[derive(Default)]
pub(super) struct Mentions<'a> {
    pub(super) subqueries: Vec<&'a Query>,
    pub(super) sequences_read: Vec<&'a Name>,
    pub(super) sequences_drawn: Vec<&'a Name>,
}

impl<'a> Mentions<'a> {
    pub(super) fn of(schema: &'a Schema, statement: &'a Statement) -> Self {
        let policy = |table: &Name| {
            let policy =
                schema.position(table).ok().and_then(|at| schema.tables[at].policy.as_ref());
            policy.into_iter().flat_map(|policy| [&policy.using, &policy.check])
        };
        let (mut found, mut open) = (Mentions::default(), statement.expressions());
        // An insert reads no row, unless it updates those that it meets.
        let only_adds = matches!(
            statement,
            Statement::Insert { conflict: Conflict::Fail | Conflict::Skip, .. }
        );
        open.extend(statement.table().into_iter().flat_map(policy).skip(only_adds.into()));
        while let Some(expr) = open.pop() {
            expr.visit(&mut |part| match part {
                Expr::Array(query) if !found.subqueries.contains(&&**query) => {
                    found.subqueries.push(query);
                    open.extend(policy(&query.table));
                }
                Expr::Last(table) => found.sequences_read.push(table),
                Expr::Next(table) => found.sequences_drawn.push(table),
                _ => {}
            });
        }
        found
    }

    pub(super) fn is_empty(&self) -> bool {
        self.subqueries.is_empty()
            && self.sequences_read.is_empty()
            && self.sequences_drawn.is_empty()
    }
}
