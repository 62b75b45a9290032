//! A `Protocol` on a store model, with its own code or with a real client in its place.

mod conform;
mod partial_replies;

use std::sync::Arc;

use reparent_checker::{Model, Options, Replay, ScenarioResult};
use reparent_dynamodb::Client;
use reparent_model::drivable::Drivable;
use reparent_model::{Definition, Plan, Workloads};
use reparent_postgres::Host;
use reparent_reports::views::conform::Conformances;
use reparent_scenarios::{Catalog, Error, Overrides, Scenario};

use self::partial_replies::ClientPlans;
use crate::backend::{Backend, ClientPlanner, ConformRequest, Instance, Job, starter_from};

pub(crate) struct Design {
    definition: Definition,
    client_planner: Option<Box<ClientPlanner>>,
}

impl Design {
    pub(crate) fn new(definition: Definition) -> Design {
        Design { definition, client_planner: None }
    }

    /// The design `P`, whose scenarios can run on a real client too.
    pub(crate) fn drivable<P: Drivable>(definition: Definition) -> Design {
        let port = definition.clone();
        let planner = move |client: &Arc<Client>, scenario: &Scenario| {
            let plan = reparent_dynamodb::plan::<P>(client, &port, scenario)?;
            Ok(plan.map(|plan| Box::new(Planned { apart: ClientPlans::new(&plan), plan }) as _))
        };
        Design { definition, client_planner: Some(Box::new(planner)) }
    }
}

impl Backend for Design {
    fn catalog(&self) -> Catalog {
        self.definition.catalog
    }

    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        options: &Options,
    ) -> Result<Box<dyn Job>, Error> {
        let plan = Plan::within(&self.definition, scenario, overrides, options)?;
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

    fn client_planner(&self) -> Option<&ClientPlanner> {
        self.client_planner.as_deref()
    }

    fn conform(
        &self,
        scenarios: &[&Scenario],
        request: &ConformRequest<'_>,
        found: &mut Conformances,
    ) -> Result<(), Error> {
        conform::conform(&self.definition, scenarios, request, found)
    }
}

#[derive(Clone)]
struct Planned {
    plan: Arc<Plan>,
    /// A real client's partial replies are tried apart from its races.
    apart: Option<ClientPlans>,
}

impl Job for Planned {
    fn scenario(&self) -> &Scenario {
        &self.plan.spec.scenario
    }

    fn load(&self, _: &Host) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn simulate(&self, _: &Host, options: &reparent_sim::Options) -> Result<ScenarioResult, Error> {
        reparent_sim::simulate(&self.plan, options)
    }
}

impl Instance for Planned {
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
        reparent_conform::script(&*self.plan.for_scenario(&replay.scenario)?, replay)
    }
}
