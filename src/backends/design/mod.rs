//! A `Protocol` on a store model, with its own code or with a real client in its place.

mod partial_replies;

use std::sync::Arc;

use reparent_checker::{Model, Options, Replay, ScenarioResult};
use reparent_clients::Client;
use reparent_model::{Definition, Patience, Plan, Workloads};
use reparent_postgres::Host;
use reparent_scenarios::{Catalog, Error, Overrides, Scenario};

use self::partial_replies::ClientPlans;
use crate::backend::{Backend, Instance, Job, starter_from};

/// A scenario with a real client in the place of its protocol's code, or why it cannot be run so.
pub(crate) type WithClient =
    fn(&Arc<Client>, &Definition, &Scenario) -> Result<Result<Arc<Plan>, String>, Error>;

pub(crate) struct Design {
    pub(crate) definition: Definition,
    pub(crate) with_client: Option<WithClient>,
}

impl Backend for Design {
    fn catalog(&self) -> Catalog {
        self.definition.catalog
    }

    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        patience: &Patience,
    ) -> Result<Box<dyn Job>, Error> {
        let plan = Plan::with_patience(&self.definition, scenario, overrides, patience)?;
        Ok(Box::new(Planned { plan, apart: None }))
    }

    fn scenarios(&self) -> Vec<(&'static str, &'static str)> {
        (self.definition.scenarios)()
    }

    fn workloads(&self) -> Option<Workloads> {
        self.definition.workloads
    }

    fn starter(&self, file: &str) -> Result<String, Error> {
        let is_starter =
            |(name, _): &&(&str, &str)| self.definition.starter.is_none_or(|it| it == *name);
        starter_from(self.catalog(), self.scenarios().iter().find(is_starter), file)
    }

    fn definition(&self) -> Option<&Definition> {
        Some(&self.definition)
    }

    fn plan_for_client(
        &self,
        client: &Arc<Client>,
        scenario: &Scenario,
    ) -> Result<Result<Box<dyn Job>, String>, Error> {
        let Some(with_client) = self.with_client else {
            return Ok(Err(format!("--client cannot run {}", self.catalog().name)));
        };
        let plan = with_client(client, &self.definition, scenario)?;
        Ok(plan.map(|plan| Box::new(Planned { apart: ClientPlans::new(&plan), plan }) as _))
    }
}

struct Planned {
    plan: Arc<Plan>,
    /// A real client's partial replies are tried apart from its races.
    apart: Option<ClientPlans>,
}

impl Job for Planned {
    fn scenario(&self) -> &Scenario {
        &self.plan.spec.scenario
    }

    fn load<'a>(&'a self, _: &'a Host) -> Result<Box<dyn Instance + 'a>, Error> {
        Ok(Box::new(self))
    }

    fn simulate(&self, _: &Host, options: &reparent_sim::Options) -> Result<ScenarioResult, Error> {
        reparent_sim::simulate(&self.plan, options)
    }
}

impl Instance for &Planned {
    fn model(&self, _: &Options) -> Arc<dyn Model> {
        self.apart.as_ref().map_or(&self.plan, |apart| &apart.races).clone()
    }

    fn check(&self, options: &Options) -> Result<ScenarioResult, Error> {
        let options = &mut options.clone();
        options.timeout = options.timeout.map(|all| all.saturating_sub(self.plan.setup_time));
        Ok(match &self.apart {
            Some(apart) => apart.check(options),
            None => reparent_checker::check(self.model(options), options),
        })
    }

    fn script(&self, replay: &Replay) -> Result<String, Error> {
        reparent_live::script(&*self.plan.for_scenario(&replay.scenario)?, replay)
    }
}
