//! Protocols behind one type, so that the commands need know none of them.

use std::sync::Arc;

use reparent_model::check::{self, Replay};
use reparent_model::verdict::ScenarioResult;
use reparent_model::{Catalog, Overrides, Plan, Protocol};
use reparent_scenarios::{Error, Scenario, same_name};

/// A [`Plan`] of any protocol.
pub(crate) trait Job: Send + Sync {
    fn check(&self, options: &check::Options) -> ScenarioResult;
    fn simulate(&self, options: &reparent_sim::Options) -> Result<ScenarioResult, Error>;
    fn replay(&self, property: Option<&str>, options: &check::Options) -> Result<Replay, Error>;
}

impl<P: Protocol> Job for Arc<Plan<P>> {
    fn check(&self, options: &check::Options) -> ScenarioResult {
        check::check(self, options)
    }

    fn simulate(&self, options: &reparent_sim::Options) -> Result<ScenarioResult, Error> {
        reparent_sim::simulate(self, options)
    }

    fn replay(&self, property: Option<&str>, options: &check::Options) -> Result<Replay, Error> {
        let property = property.map(|name| self.property(name)).transpose()?;
        Ok(check::replay(self, property, options))
    }
}

type Planner = fn(&Scenario, &Overrides) -> Result<Box<dyn Job>, Error>;

pub(crate) struct Registered {
    pub(crate) catalog: Catalog,
    pub(crate) plan: Planner,
}

#[derive(Default)]
pub(crate) struct Registry {
    protocols: Vec<Registered>,
}

impl Registry {
    pub(crate) fn add<P: Protocol>(&mut self) {
        let plan: Planner =
            |scenario, overrides| Ok(Box::new(Arc::new(Plan::<P>::new(scenario, overrides)?)));
        self.protocols.push(Registered { catalog: Catalog::of::<P>(), plan });
    }

    pub(crate) fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.protocols.iter().map(|protocol| &protocol.catalog)
    }

    pub(crate) fn named(&self, name: &str) -> Result<&Registered, Error> {
        let found = self.protocols.iter().find(|protocol| same_name(protocol.catalog.name, name));
        found.ok_or_else(|| {
            Error::unknown("protocol", name, self.catalogs().map(|catalog| catalog.name))
        })
    }

    pub(crate) fn of(&self, scenario: &Scenario) -> Result<&Registered, Error> {
        let protocol = &scenario.protocol;
        self.named(&protocol.value).map_err(|error| error.at(protocol.line).within(&scenario.name))
    }

    /// The bundled scenarios of these protocols, in the order of the protocols.
    pub(crate) fn bundled(&self) -> Result<Vec<Scenario>, Error> {
        let all = reparent_scenarios::bundled()?;
        let own = |catalog: &Catalog| {
            let name = catalog.name;
            all.iter().filter(move |scenario| scenario.protocol.value == name).cloned()
        };
        Ok(self.catalogs().flat_map(own).collect())
    }
}
