//! The protocols that a command line knows.

use std::sync::Arc;

use reparent_checker::{Options, ScenarioResult};
use reparent_clients::Client;
use reparent_model::runner::AnyBenchmark;
use reparent_model::{Definition, Patience};
use reparent_postgres::Host;
use reparent_scenarios::{Catalog, Error, Overrides, Scenario, parse_scenario, same_name};

use crate::backend::{Backend, Job};

pub(crate) struct Registered {
    pub(crate) catalog: Catalog,
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) patience: Patience,
}

impl Registered {
    pub(crate) fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
    ) -> Result<Box<dyn Job>, Error> {
        self.backend.plan(scenario, overrides, &self.patience)
    }

    pub(crate) fn check(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        host: &Host,
        options: &Options,
    ) -> Result<ScenarioResult, Error> {
        self.plan(scenario, overrides)?.load(host)?.check(options)
    }

    pub(crate) fn runs(&self, scenario: &Scenario) -> bool {
        same_name(&scenario.protocol.value, self.catalog.name)
    }

    pub(crate) fn definition(&self) -> Result<&Definition, Error> {
        let why = || {
            format!("this needs a design with a store model, which {} is not", self.catalog.name)
        };
        self.backend.definition().ok_or_else(|| Error::new(why()))
    }

    /// Its definition, if that runs on this `store`.
    pub(crate) fn on_store(&self, store: &str) -> Result<&Definition, Error> {
        let (definition, name) = (self.definition()?, self.catalog.name);
        match definition.store.constants().name {
            own if own == store => Ok(definition),
            own => Err(Error::new(format!("{name} runs on {own}, and not on {store}"))),
        }
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) protocols: Vec<Registered>,
    /// Whether they are our own, of which `--help` has examples and a bare `check` gives a tour.
    pub(crate) has_tour: bool,
    /// What runs the operations in place of the protocols' own code, if anything.
    pub(crate) client: Option<Arc<Client>>,
}

impl Registry {
    pub(crate) fn add(&mut self, backend: Box<dyn Backend>) {
        let catalog = backend.catalog();
        assert!(self.named(catalog.name).is_err(), "two protocols are named `{}`", catalog.name);
        self.protocols.push(Registered { catalog, backend, patience: Patience::default() });
    }

    /// Limits the setup of each scenario that is planned from now on.
    pub(crate) fn limit_setups(&mut self, patience: &Patience) {
        self.protocols.iter_mut().for_each(|protocol| protocol.patience = patience.clone());
    }

    /// A job, or why its scenario is skipped. A scenario that is skipped must be good input all the same.
    pub(crate) fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
    ) -> Result<Result<Box<dyn Job>, String>, Error> {
        let protocol = self.of(scenario)?;
        let planned = match (&self.client, overrides.skips(scenario, &protocol.catalog)) {
            (Some(client), _) => protocol.backend.plan_for_client(client, scenario)?,
            (None, Some(why)) => Err(why),
            (None, None) => Ok(protocol.plan(scenario, overrides)?),
        };
        if planned.is_err() {
            protocol.plan(scenario, &Overrides::default())?;
        }
        Ok(planned)
    }

    pub(crate) fn benchmarks(&self) -> impl Iterator<Item = (&Definition, AnyBenchmark)> {
        let definitions = self.protocols.iter().filter_map(|it| it.backend.definition());
        definitions.filter_map(|definition| Some((definition, definition.benchmark?)))
    }

    pub(crate) fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.protocols.iter().map(|protocol| &protocol.catalog)
    }

    pub(crate) fn named(&self, name: &str) -> Result<&Registered, Error> {
        let found = self.protocols.iter().find(|protocol| same_name(protocol.catalog.name, name));
        let hint = |protocol: &Registered| {
            let (server, names) = protocol.backend.server()?;
            names.iter().any(|other| same_name(other, name)).then(|| {
                let own = protocol.catalog.name;
                Error::new(format!(
                    "unknown protocol `{name}`; for your own code on {server}, it is `{own}`"
                ))
            })
        };
        let unknown = || Error::unknown("protocol", name, self.catalogs().map(|it| it.name));
        found.ok_or_else(|| self.protocols.iter().find_map(hint).unwrap_or_else(unknown))
    }

    pub(crate) fn of(&self, scenario: &Scenario) -> Result<&Registered, Error> {
        let protocol = &scenario.protocol;
        self.named(&protocol.value).map_err(|error| error.at(protocol.line).within(&scenario.name))
    }

    /// The server that a scenario is loaded on, if it needs one.
    pub(crate) fn server(&self, scenario: &Scenario) -> Option<&'static str> {
        Some(self.of(scenario).ok()?.backend.server()?.0)
    }

    /// The bundled scenarios of these protocols, in the order of the protocols.
    pub(crate) fn bundled(&self) -> Result<Vec<Scenario>, Error> {
        self.texts().map(|(name, text)| parse_scenario(&name, text)).collect()
    }

    /// Their names and their texts.
    pub(crate) fn texts(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.protocols.iter().flat_map(|Registered { catalog, backend, .. }| {
            let all = backend.scenarios().into_iter();
            all.map(|(name, text)| (format!("{}/{name}", catalog.name), text))
        })
    }
}
