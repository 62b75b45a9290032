//! From `--on` to a server, and the promise to leave nothing on it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use reparent_checker::Deadline;
use reparent_model::{Definition, Store};
use reparent_scenarios::Error;

use crate::server::Server;

const SCHEMES: [&str; 4] = ["postgres", "postgresql", "http", "dynamodb"];
const BETWEEN_LOOKS_AT_STOP: Duration = Duration::from_millis(50);

/// Where to run. Nothing is contacted until there is work.
pub struct Target {
    address: Address,
    deadline: Deadline,
}

enum Address {
    Postgres(Box<reparent_postgres::Address>),
    #[cfg(feature = "dynamodb")]
    Dynamo(reparent_dynamodb::remote::Address),
}

/// Work for a server of any kind.
pub(crate) trait ServerWork {
    type Output;

    async fn run<V: Server>(self, visit: &mut Visit<'_, V>) -> Result<Self::Output, Error>;
}

impl Target {
    /// Reads the value of `--on`. No error repeats it, since it may hold a password.
    pub fn new(on: &str, deadline: Deadline) -> Result<Target, Error> {
        let on = on.trim();
        let scheme = on.split_once("://").map_or(on, |(scheme, _)| scheme).to_lowercase();
        let address = match if scheme.contains('=') { "postgres" } else { &scheme } {
            "postgres" | "postgresql" => reparent_postgres::Address::parse(on)
                .map(|address| Address::Postgres(address.into())),
            #[cfg(feature = "dynamodb")]
            "http" | "dynamodb" => {
                reparent_dynamodb::remote::Address::parse(on).map(Address::Dynamo)
            }
            other if !SCHEMES.contains(&other) => {
                Err(Error::new("--on takes postgres://…, http://… or dynamodb"))
            }
            _ => Err(Error::new(
                "this build has no client for DynamoDB. From a clone, rebuild with:\n  RUSTFLAGS=\"--cfg \
                 madsim\" cargo install --locked --force --features live --git \"file://$PWD\" reparent",
            )),
        };
        address.map(|address| Target { address, deadline })
    }

    /// Refuses a design whose store model is not of this kind of server.
    pub fn admit(&self, design: &Definition) -> Result<(), Error> {
        let store = match self.address {
            Address::Postgres(_) => reparent_model::postgres::Cluster::NAME,
            #[cfg(feature = "dynamodb")]
            Address::Dynamo(_) => reparent_model::dynamo::Table::NAME,
        };
        match design.store.constants().name {
            own if own == store => Ok(()),
            own => Err(Error::new(format!(
                "{} runs on {own}, and not on {store}",
                design.catalog.name
            ))),
        }
    }

    pub(crate) fn run<T: ServerWork>(&self, task: T) -> Result<T::Output, Error> {
        match self.address {
            Address::Postgres(ref address) => {
                self.visit(crate::postgres::server::Postgres::new(address), task)
            }
            #[cfg(feature = "dynamodb")]
            Address::Dynamo(ref address) => {
                self.visit(crate::dynamo::server::Dynamo::new(address), task)
            }
        }
    }

    /// Runs `task`, and then removes what it has created, however it has ended.
    fn visit<V: Server, T: ServerWork>(&self, server: V, task: T) -> Result<T::Output, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| Error::new(format!("cannot start tokio: {error}")))?;
        let mut visit = Visit { server, deadline: &self.deadline };
        let ended = runtime.block_on(AssertUnwindSafe(task.run(&mut visit)).catch_unwind());
        let removed = runtime.block_on(visit.server.remove());
        runtime.shutdown_background();
        let result = match (ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), removed)
        {
            (Err(first), Err(second)) => Err(Error::new(format!("{first}. Then {second}"))),
            (result, removed) => removed.and(result),
        };
        result.map_err(|error| error.within(&self.to_string()))
    }
}

/// The server in words, with no password.
impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.address {
            Address::Postgres(ref address) => address.fmt(f),
            #[cfg(feature = "dynamodb")]
            Address::Dynamo(ref address) => address.fmt(f),
        }
    }
}

/// A server while a task has it.
pub(crate) struct Visit<'a, V> {
    server: V,
    deadline: &'a Deadline,
}

impl<V: Server> Visit<'_, V> {
    /// Does `work` on the tables of `store`. `None` if it is interrupted.
    pub(crate) async fn work<T>(
        &mut self,
        store: &V::Model,
        work: impl AsyncFnOnce(&mut V) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.deadline.is_interrupted() {
            return Ok(None);
        }
        // This is not interrupted, or a table might appear after its removal.
        self.server.create(store).await?;
        let interrupted = std::pin::pin!(async {
            while !self.deadline.is_interrupted() {
                tokio::time::sleep(BETWEEN_LOOKS_AT_STOP).await;
            }
        });
        match select(std::pin::pin!(work(&mut self.server)), interrupted).await {
            Either::Left((result, _)) => result.map(Some),
            Either::Right(_) => Ok(None),
        }
    }
}
