//! Typed calls for protocols whose store is a [`Cluster`].

use std::hash::Hash;
use std::ops::ControlFlow::{Break, Continue};

use super::{Cluster, Failure, Isolation, Name, Query, Reply, Request, Row, Statement, Value};
use crate::channel::Assumed;
use crate::{Cx, Protocol};

/// Why the body of a transaction gives up.
pub trait Abort: From<Failure> + Hash {
    /// The statement's failure, if that is the reason.
    fn failure(&self) -> Option<&Failure>;
}

impl Abort for Failure {
    fn failure(&self) -> Option<&Failure> {
        Some(self)
    }
}

/// An operation's connection to one database. A `label` is what a trace calls the step.
pub struct Connection<'a, P: Protocol> {
    cx: &'a Cx<P>,
    database: Name,
}

impl<P: Protocol<Store = Cluster>> Cx<P> {
    /// The connection to a database.
    pub fn database(&self, name: &str) -> Connection<'_, P> {
        Connection { cx: self, database: name.into() }
    }

    /// Waits for the next message of a queue.
    pub async fn receive(&self, queue: &str) -> Result<Row, Failure> {
        Ok(self.send(Request::Receive(queue.into())).await?.rows.remove(0))
    }
}

impl<P: Protocol<Store = Cluster>> Connection<'_, P> {
    /// Sends a statement.
    pub async fn run(&self, label: impl Into<Name>, statement: Statement) -> Reply {
        self.cx
            .send(Request::Sql { database: self.database.clone(), label: label.into(), statement })
            .await
    }

    /// Sends a statement whose reply says nothing that the operation needs.
    pub async fn execute(
        &self,
        label: impl Into<Name>,
        statement: Statement,
    ) -> Result<(), Failure> {
        let label = label.into();
        self.cx.summarise(async || self.run(label.clone(), statement.clone()).await.map(drop)).await
    }

    /// Runs a query.
    pub async fn select(&self, label: impl Into<Name>, query: Query) -> Result<Vec<Row>, Failure> {
        Ok(self.run(label, Statement::Select(query)).await?.rows)
    }

    /// Repeats a query until it finds a row, and returns the first.
    pub async fn poll(&self, label: impl Into<Name>, query: Query) -> Result<Row, Failure> {
        Ok(self.run(label, Statement::Poll(query.limit(1))).await?.rows.remove(0))
    }

    /// Sets a setting until the transaction ends.
    pub async fn set(&self, name: &'static str, value: impl Into<Value>) -> Result<(), Failure> {
        self.run(format!("set {name}"), Statement::Set(name, value.into())).await.map(drop)
    }

    /// Runs `body` in a transaction, which commits if it succeeds and rolls back if not. After a
    /// serialization failure or a deadlock, the whole is run again.
    pub async fn transaction<T: Hash, E: Abort>(
        &self,
        isolation: Isolation,
        body: impl AsyncFn() -> Result<T, E>,
    ) -> Result<T, E> {
        let attempt = async || {
            self.run("begin", Statement::Begin(isolation)).await?;
            let result = self.cx.summarise(&body).await;
            match result {
                Ok(_) => self.run("commit", Statement::Commit).await?,
                Err(_) => self.run("roll back", Statement::Rollback).await?,
            };
            result
        };
        let until_settled = async |()| match attempt().await {
            Err(abort) if E::failure(&abort).is_some_and(Failure::is_transient) => Continue(()),
            result => Break(result),
        };
        self.cx.assume(Assumed::Retries);
        self.cx.iterate((), until_settled).await
    }
}
