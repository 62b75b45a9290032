//! From `--on` to a server, and the promise to leave nothing on it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use reparent_model::check::{Course, course};
use reparent_model::verdict::Coverage;
use reparent_model::{Plan, Protocol, Stop, Store};
use reparent_scenarios::Error;

use crate::server::Server;

const BETWEEN_LOOKS_AT_STOP: Duration = Duration::from_millis(50);

/// Where to run. Nothing is contacted until there is work.
pub struct Target {
    address: Address,
    stop: Stop,
}

enum Address {
    #[cfg(feature = "servers")]
    Postgres(Box<crate::postgres::Address>),
    #[cfg(feature = "servers")]
    Dynamo(crate::dynamo::Address),
}

/// Work for a server of any kind.
pub(crate) trait Task {
    type Output;

    async fn run<V: Server>(self, visit: &mut Visit<'_, V>) -> Result<Self::Output, Error>;
}

impl Target {
    /// Reads the value of `--on`. No error repeats it, since it may hold a password.
    pub fn new(on: &str, stop: Stop) -> Result<Target, Error> {
        let on = on.trim();
        let scheme = on.split_once("://").map_or(on, |(scheme, _)| scheme).to_lowercase();
        let address = match &*scheme {
            #[cfg(feature = "servers")]
            "postgres" | "postgresql" => {
                crate::postgres::Address::parse(on).map(|own| Address::Postgres(own.into()))
            }
            #[cfg(feature = "servers")]
            "http" | "dynamodb" => crate::dynamo::Address::parse(on).map(Address::Dynamo),
            _ if cfg!(feature = "servers") => {
                Err(Error::new("--on takes postgres://…, http://… or dynamodb"))
            }
            _ => Err(Error::new(
                "this build has no database clients. From a clone, rebuild with:\n  RUSTFLAGS=\"--cfg \
                 madsim\" cargo install --locked --force --features live --git \"file://$PWD\" reparent",
            )),
        };
        #[cfg(all(unix, feature = "servers"))]
        stop_on_termination(stop.clone())?;
        address.map(|address| Target { address, stop })
    }

    /// The [`Store::NAME`] of its model, and the server in words, with no password.
    pub fn names(&self) -> (&'static str, String) {
        match self.address {
            #[cfg(feature = "servers")]
            Address::Postgres(ref own) => {
                (reparent_model::postgres::Cluster::NAME, own.to_string())
            }
            #[cfg(feature = "servers")]
            Address::Dynamo(ref own) => (reparent_model::dynamo::Table::NAME, own.to_string()),
        }
    }

    pub(crate) fn run<T: Task>(&self, task: T) -> Result<T::Output, Error> {
        match self.address {
            #[cfg(feature = "servers")]
            Address::Postgres(ref own) => self.visit(crate::postgres::Postgres::new(own), task),
            #[cfg(feature = "servers")]
            Address::Dynamo(ref own) => self.visit(crate::dynamo::Dynamo::new(own), task),
        }
    }

    /// Runs `task`, and then removes what it has created, however it has ended.
    fn visit<V: Server, T: Task>(&self, server: V, task: T) -> Result<T::Output, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| Error::new(format!("cannot start tokio: {error}")))?;
        let mut visit = Visit { server, stop: &self.stop };
        let ended = runtime.block_on(AssertUnwindSafe(task.run(&mut visit)).catch_unwind());
        let removed = runtime.block_on(visit.server.remove());
        runtime.shutdown_background();
        let result = match (ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), removed)
        {
            (Err(first), Err(second)) => Err(Error::new(format!("{first}. Then {second}"))),
            (result, removed) => removed.and(result),
        };
        result.map_err(|error| error.within(&self.names().1))
    }
}

/// `timeout` and `docker stop` send this signal, and they too should leave nothing behind.
#[cfg(all(unix, feature = "servers"))]
fn stop_on_termination(stop: Stop) -> Result<(), Error> {
    let signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM]);
    let mut signals = signals.map_err(|why| Error::new(format!("cannot catch SIGTERM: {why}")))?;
    std::thread::spawn(move || signals.forever().for_each(|_| stop.request()));
    Ok(())
}

/// A server while a task has it.
pub(crate) struct Visit<'a, V> {
    server: V,
    stop: &'a Stop,
}

impl<V: Server> Visit<'_, V> {
    /// Does `work` on the tables of `store`. `None` if it is interrupted.
    pub(crate) async fn work<T>(
        &mut self,
        store: &V::Model,
        work: impl AsyncFnOnce(&mut V) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.stop.is_requested() {
            return Ok(None);
        }
        // This is not interrupted, or a table might appear after its removal.
        self.server.create(store).await?;
        let interrupted = std::pin::pin!(async {
            while !self.stop.is_requested() {
                tokio::time::sleep(BETWEEN_LOOKS_AT_STOP).await;
            }
        });
        match select(std::pin::pin!(work(&mut self.server)), interrupted).await {
            Either::Left((result, _)) => result.map(Some),
            Either::Right(_) => Ok(None),
        }
    }
}

pub(crate) fn interrupted() -> String {
    Coverage::INTERRUPTED.into()
}

/// A scenario of any protocol, on any store.
pub struct Subject {
    protocol: &'static str,
    store: &'static str,
    /// A box of some trait that takes the store as its parameter.
    inner: Box<dyn Any>,
}

impl Subject {
    /// For [`crate::replay`], [`crate::conform`] and [`crate::script`].
    pub fn stepped<P: Protocol>(plan: &Plan<P>) -> Result<Subject, Error> {
        Ok(Subject::new::<P>(course(plan)?))
    }

    pub(crate) fn new<P: Protocol>(inner: impl Any) -> Subject {
        Subject { protocol: P::NAME, store: P::Store::NAME, inner: Box::new(inner) }
    }

    pub(crate) fn open<S: Store, T: Any>(self) -> Result<T, Error> {
        let Subject { protocol, store, inner } = self;
        let misfit = |_| Error::new(format!("{protocol} runs on {store}, and not on {}", S::NAME));
        inner.downcast().map(|inner| *inner).map_err(misfit)
    }

    pub(crate) fn course<S: Store>(self) -> Result<Box<dyn Course<S>>, Error> {
        self.open::<S, _>()
    }
}
