//! The server that scenarios run on: the one that `--on` names, or else throwaway ones.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use reparent_apps::failure::Result;
use reparent_checker::Deadline;
use reparent_scenarios::Error;

use super::address::Address;
use super::throwaway::Throwaway;

/// Nothing is started or contacted until a scenario is loaded.
#[derive(Clone, Default)]
pub struct Host {
    given: Option<Address>,
    pub(crate) deadline: Deadline,
    throwaways: Arc<Mutex<Vec<Arc<Throwaway>>>>,
    turn: Arc<Mutex<()>>,
}

/// A server that a scenario is loaded on.
#[derive(Clone)]
pub(crate) enum Cluster {
    /// The user's own, which must be left as it was found.
    Given(Address),
    /// One that no other scenario is on.
    Throwaway(Arc<Throwaway>),
}

impl Host {
    /// `on` is the value of `--on`.
    pub fn new(on: Option<&str>, deadline: Deadline) -> Result<Host, Error> {
        Ok(Host { given: on.map(Address::parse).transpose()?, deadline, ..Host::default() })
    }

    /// The same servers, for loading that must end by this `deadline`.
    pub fn until(&self, deadline: &Deadline) -> Host {
        Host { deadline: deadline.clone(), ..self.clone() }
    }

    /// Whether all scenarios share one server.
    pub fn is_given(&self) -> bool {
        self.given.is_some()
    }

    /// Waits until no other scenario is on the given server. Two at once would share its
    /// transaction ids.
    pub fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.is_given().then(|| self.turn.lock())
    }

    /// A schema may change anything on a throwaway server, so one is used again only if it is idle
    /// and still as it was made.
    pub(crate) fn cluster(&self) -> Result<Cluster> {
        if let Some(address) = &self.given {
            return Ok(Cluster::Given(address.clone()));
        }
        let is_idle = |server: &Arc<Throwaway>| Arc::strong_count(server) == 1;
        let idle = {
            let mut all = self.throwaways.lock();
            all.retain(|server| !is_idle(server) || server.is_unchanged());
            all.iter().find(|server| is_idle(server)).cloned()
        };
        if let Some(server) = idle {
            return Ok(Cluster::Throwaway(server));
        }
        let server = Arc::new(Throwaway::launch()?);
        self.throwaways.lock().push(Arc::clone(&server));
        Ok(Cluster::Throwaway(server))
    }
}

impl Cluster {
    /// Where its superuser logs in.
    pub(crate) fn address(&self) -> &Address {
        match self {
            Cluster::Given(address) => address,
            Cluster::Throwaway(server) => &server.address,
        }
    }

    pub(crate) fn is_given(&self) -> bool {
        matches!(self, Cluster::Given(_))
    }
}
