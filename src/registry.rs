//! The protocols that a command line knows.

use std::sync::Arc;

use reparent_checker::Options;
use reparent_dynamodb::Client;
use reparent_model::Definition;
use reparent_model::runner::AnyBenchmark;
use reparent_scenarios::{Catalog, Error, Overrides, Scenario, parse_scenario, same_name};

use crate::backend::{Backend, Job};

#[derive(Default)]
pub(crate) struct Registry {
    backends: Vec<Box<dyn Backend>>,
    /// Whether they are our own, of which `--help` has examples and a bare `check` gives a tour.
    pub(crate) has_tour: bool,
    /// What runs the operations in place of the protocols' own code, if anything.
    pub(crate) client: Option<Arc<Client>>,
}

impl Registry {
    pub(crate) fn add(&mut self, backend: Box<dyn Backend>) {
        let catalog = backend.catalog();
        assert!(self.named(catalog.name).is_err(), "two protocols are named `{}`", catalog.name);
        self.backends.push(backend);
    }

    /// A job, or why its scenario is skipped. A scenario that is skipped must be good input all the same.
    pub(crate) fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        options: &Options,
    ) -> Result<Result<Box<dyn Job>, String>, Error> {
        let backend = self.of(scenario)?;
        let planned = match (
            &self.client,
            backend.client_planner(),
            overrides.skips(scenario, &backend.catalog()),
        ) {
            (Some(client), Some(planner), _) => planner(client, scenario)?,
            (Some(_), None, _) => Err(format!("--client cannot run {}", backend.catalog().name)),
            (None, _, Some(why)) => Err(why),
            (None, _, None) => Ok(backend.plan(scenario, overrides, options)?),
        };
        if planned.is_err() {
            backend.plan(scenario, &Overrides::default(), options)?;
        }
        Ok(planned)
    }

    /// Each backend that runs some of `scenarios`, with those.
    pub(crate) fn by_backend<'a>(
        &self,
        scenarios: &'a [Scenario],
    ) -> impl Iterator<Item = (&(dyn Backend + 'static), Vec<&'a Scenario>)> {
        let own = |backend: &(dyn Backend + 'static)| {
            Vec::from_iter(scenarios.iter().filter(|it| backend.runs(it)))
        };
        self.backends.iter().map(move |it| (&**it, own(&**it))).filter(|(_, own)| !own.is_empty())
    }

    pub(crate) fn benchmarks(&self) -> impl Iterator<Item = (&Definition, AnyBenchmark)> {
        let definitions = self.backends.iter().filter_map(|it| it.definition());
        definitions.filter_map(|definition| Some((definition, definition.benchmark?)))
    }

    pub(crate) fn catalogs(&self) -> impl Iterator<Item = Catalog> {
        self.backends.iter().map(|backend| backend.catalog())
    }

    pub(crate) fn named(&self, name: &str) -> Result<&(dyn Backend + 'static), Error> {
        let found = self
            .backends
            .iter()
            .map(Box::as_ref)
            .find(|backend| same_name(backend.catalog().name, name));
        let hint = |backend: &(dyn Backend + 'static)| {
            let (server, names) = backend.server()?;
            names.iter().any(|other| same_name(other, name)).then(|| {
                let own = backend.catalog().name;
                Error::new(format!(
                    "unknown protocol `{name}`; for your own code on {server}, it is `{own}`"
                ))
            })
        };
        let unknown = || Error::unknown("protocol", name, self.catalogs().map(|it| it.name));
        found.ok_or_else(|| {
            self.backends.iter().map(Box::as_ref).find_map(hint).unwrap_or_else(unknown)
        })
    }

    pub(crate) fn of(&self, scenario: &Scenario) -> Result<&(dyn Backend + 'static), Error> {
        let protocol = &scenario.protocol;
        self.named(&protocol.value).map_err(|error| error.at(protocol.line).within(&scenario.name))
    }

    /// The server that a scenario is loaded on, if it needs one.
    pub(crate) fn server(&self, scenario: &Scenario) -> Option<&'static str> {
        Some(self.of(scenario).ok()?.server()?.0)
    }

    /// The bundled scenarios of these protocols, in the order of the protocols.
    pub(crate) fn bundled(&self) -> Result<Vec<Scenario>, Error> {
        self.texts().map(|(name, text)| parse_scenario(&name, text)).collect()
    }

    /// Their names and their texts.
    pub(crate) fn texts(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.backends.iter().flat_map(|backend| {
            let all = backend.scenarios().into_iter();
            all.map(|(name, text)| (format!("{}/{name}", backend.catalog().name), text))
        })
    }
}
