//! The protocols that a command line knows.

use std::sync::Arc;

use reparent_clients::Client;
use reparent_model::runner::AnyBenchmark;
use reparent_model::{Definition, Patience, Plan};
use reparent_postgres::CATALOG as SQL;
use reparent_scenarios::{Catalog, Error, Overrides, Scenario, parse_scenario, same_name};

use crate::job::{Job, ModelledJob};
use crate::partial_replies::ClientPlans;

/// A scenario with a real client in the place of its protocol's code, or why it cannot be run so.
pub(crate) type WithClient =
    fn(&Arc<Client>, &Definition, &Scenario) -> Result<Result<Arc<Plan>, String>, Error>;

pub(crate) struct Registered {
    pub(crate) catalog: Catalog,
    pub(crate) definition: Definition,
    pub(crate) with_client: Option<WithClient>,
    patience: Patience,
}

impl Registered {
    pub(crate) fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
    ) -> Result<ModelledJob, Error> {
        Plan::with_patience(&self.definition, scenario, overrides, &self.patience)
            .map(ModelledJob::Whole)
    }

    pub(crate) fn store(&self) -> &'static str {
        self.definition.store.constants().name
    }

    pub(crate) fn refuse_other_store(&self, store: &str) -> Result<(), Error> {
        let why = || format!("{} runs on {}, and not on {store}", self.catalog.name, self.store());
        if self.store() == store { Ok(()) } else { Err(Error::new(why())) }
    }

    /// The scenario that `new` starts from.
    pub(crate) fn starter(&self) -> Result<Scenario, Error> {
        let mut all = (self.definition.scenarios)().into_iter();
        let found =
            all.find(|(name, _)| self.definition.starter.is_none_or(|starter| starter == *name));
        let (name, text) = found.ok_or_else(|| {
            Error::new(format!("{} comes with no scenario to start from", self.catalog.name))
        })?;
        parse_scenario(name, text)
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) protocols: Vec<Registered>,
    /// Whether it knows `sql`, which has no store model.
    pub(crate) has_sql: bool,
    /// What runs the operations in place of the protocols' own code, if anything.
    pub(crate) client: Option<Arc<Client>>,
}

impl Registry {
    pub(crate) fn add(&mut self, definition: Definition, with_client: Option<WithClient>) {
        let catalog = definition.catalog;
        assert!(self.named(catalog.name).is_err(), "two protocols are named `{}`", catalog.name);
        self.protocols.push(Registered {
            catalog,
            definition,
            with_client,
            patience: Patience::default(),
        });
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
    ) -> Result<Result<Job, String>, Error> {
        if self.is_sql(&scenario.protocol.value) {
            let skipped = self.client.as_ref().map(|_| "--client cannot run sql".into());
            let plan = reparent_postgres::Plan::new(scenario, &Overrides::default())?;
            return Ok(skipped
                .or(overrides.skips(scenario, &SQL))
                .map_or(Ok(Job::Sql(plan.into())), Err));
        }
        let protocol = self.of(scenario)?;
        let skipped = match (&self.client, protocol.with_client) {
            (Some(client), Some(with_client)) => {
                let plan = with_client(client, &protocol.definition, scenario)?;
                let job = |plan| {
                    ClientPlans::new(&plan).map_or(ModelledJob::Whole(plan), ModelledJob::Client)
                };
                return Ok(plan.map(job).map(Job::Modelled));
            }
            (Some(_), None) => Some(format!("--client cannot run {}", protocol.catalog.name)),
            (None, _) => overrides.skips(scenario, &protocol.catalog),
        };
        match skipped {
            Some(why) => protocol.plan(scenario, &Overrides::default()).map(|_| Err(why)),
            None => protocol.plan(scenario, overrides).map(|job| Ok(Job::Modelled(job))),
        }
    }

    pub(crate) fn benchmarks(&self) -> impl Iterator<Item = (&Registered, AnyBenchmark)> {
        self.protocols
            .iter()
            .filter_map(|protocol| Some((protocol, protocol.definition.benchmark?)))
    }

    pub(crate) fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.protocols.iter().map(|protocol| &protocol.catalog).chain(self.has_sql.then_some(&SQL))
    }

    pub(crate) fn is_sql(&self, name: &str) -> bool {
        self.has_sql && same_name(name, SQL.name)
    }

    pub(crate) fn catalog(&self, name: &str) -> Result<Catalog, Error> {
        if self.is_sql(name) { Ok(SQL) } else { Ok(self.named(name)?.catalog) }
    }

    pub(crate) fn named(&self, name: &str) -> Result<&Registered, Error> {
        let found = self.protocols.iter().find(|protocol| same_name(protocol.catalog.name, name));
        found.ok_or_else(|| match self.is_sql(name) {
            true => Error::new("this needs a design with a store model, which sql is not"),
            false
                if self.has_sql
                    && ["postgres", "postgresql", "pg", "psql"]
                        .iter()
                        .any(|other| same_name(other, name)) =>
            {
                Error::new(format!(
                    "unknown protocol `{name}`; for your own code on PostgreSQL, it is `sql`"
                ))
            }
            false => Error::unknown("protocol", name, self.catalogs().map(|catalog| catalog.name)),
        })
    }

    pub(crate) fn of(&self, scenario: &Scenario) -> Result<&Registered, Error> {
        let protocol = &scenario.protocol;
        self.named(&protocol.value).map_err(|error| error.at(protocol.line).within(&scenario.name))
    }

    /// The bundled scenarios of these protocols, in the order of the protocols.
    pub(crate) fn bundled(&self) -> Result<Vec<Scenario>, Error> {
        self.texts().map(|(name, text)| parse_scenario(&name, text)).collect()
    }

    /// Their names and their texts.
    pub(crate) fn texts(&self) -> impl Iterator<Item = (String, &'static str)> {
        let modelled =
            self.protocols.iter().map(|it| (it.catalog.name, (it.definition.scenarios)()));
        let all =
            modelled.chain(self.has_sql.then(|| (SQL.name, reparent_scenarios::bundled(SQL.name))));
        all.flat_map(|(protocol, texts)| {
            texts.into_iter().map(move |(name, text)| (format!("{protocol}/{name}"), text))
        })
    }
}
