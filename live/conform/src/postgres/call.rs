//! One statement of the model's on a real session.

use std::rc::Rc;

use reparent_model::postgres::{Column, Reply, Row, Statement};
use reparent_scenarios::Error;

use super::gate;
use super::layout::Layout;
use super::session::Session;

/// What is done to a statement, besides running it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Staging {
    Plain,
    /// It pauses at any gate that is closed.
    Gated,
    /// Its transaction fails with this SQLSTATE.
    Aborted(&'static str),
}

pub(super) struct Call {
    pub(super) layout: Rc<Layout>,
    pub(super) database: usize,
    pub(super) statement: Statement,
    /// The key of its table, if it has one.
    pub(super) key: Option<Column>,
    pub(super) staging: Staging,
}

impl Call {
    pub(super) async fn run(&self, session: &Session) -> Result<Reply, Error> {
        let was_in_transaction = session.is_in_transaction.get();
        match self.statement {
            Statement::Begin(_) => session.is_in_transaction.set(true),
            Statement::Commit | Statement::Rollback => session.is_in_transaction.set(false),
            _ => {}
        }
        match (self.staging, &self.statement) {
            (Staging::Aborted(code), statement) => {
                // An insert has drawn from its sequence by the time it is aborted.
                if matches!(statement, Statement::Insert { .. }) {
                    _ = self.send(session).await?;
                }
                let reply = session
                    .run(&self.layout.databases[self.database], &gate::abort(code), &[])
                    .await?;
                if *statement == Statement::Commit {
                    session.execute("ROLLBACK").await?;
                }
                Ok(reply)
            }
            (Staging::Gated, statement)
                if !was_in_transaction && !matches!(statement, Statement::Poll(_)) =>
            {
                session.execute("BEGIN").await?;
                let reply = self.send(session).await?;
                let schema = &self.layout.databases[self.database];
                let held = if reply.is_ok() {
                    session.run(schema, gate::BEFORE_COMMIT, &[]).await?
                } else {
                    reply.clone()
                };
                // After a failure, this rolls back.
                session.execute("COMMIT").await?;
                Ok(held.and(reply))
            }
            _ => self.send(session).await,
        }
    }

    async fn send(&self, session: &Session) -> Result<Reply, Error> {
        let (Call { layout, database, .. }, wanted) = (self, self.statement.columns());
        // SQL leaves the order of `RETURNING` open, so the rows are put in the model's: by key.
        let is_update = matches!(self.statement, Statement::Update { .. });
        let order = self.key.filter(|_| is_update && !wanted.is_empty());
        let columns = Vec::from_iter(wanted.iter().copied().chain(order));
        let statement = self.statement.clone().returning(&columns);
        let sql = match self.staging {
            Staging::Gated => layout.gated(*database, &statement),
            _ => layout.statement(*database, &statement),
        };
        let reply = session.run(&layout.databases[*database], &sql, &columns).await?;
        Ok(reply.map(|mut response| {
            if let Some(key) = order {
                response.rows.sort_by(|a, b| a.get(key).cmp(b.get(key)));
                let project = |row: &Row| {
                    row.columns()
                        .filter(|(name, _)| wanted.contains(name))
                        .map(|(name, value)| (name, value.clone()))
                        .collect()
                };
                response.rows = response.rows.iter().map(project).collect();
            }
            if self.key.is_some() { response } else { Default::default() }
        }))
    }
}
