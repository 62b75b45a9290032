//! A scenario that is ready to run.

use std::sync::Arc;
use std::time::Instant;

use reparent_checker::{Model, Options, ScenarioResult};
use reparent_model::Plan;
use reparent_postgres::{Host, Loaded};
use reparent_scenarios::{Error, Scenario};

use crate::partial_replies::ClientPlans;

pub(crate) enum Job {
    Modelled(ModelledJob),
    /// It runs on a real PostgreSQL.
    Sql(Box<reparent_postgres::Plan>),
}

/// One that runs on a store model.
pub(crate) enum ModelledJob {
    Whole(Arc<Plan>),
    /// It has a real client, whose partial replies are tried apart from its races.
    Client(ClientPlans),
}

impl Job {
    pub(crate) fn scenario(&self) -> &Scenario {
        match self {
            Job::Modelled(job) => job.scenario(),
            Job::Sql(plan) => &plan.spec.scenario,
        }
    }

    pub(crate) fn check(&self, host: &Host, options: &Options) -> Result<ScenarioResult, Error> {
        match self {
            Job::Modelled(job) => Ok(job.check(options)),
            Job::Sql(plan) => on_server(plan, host, |loaded| {
                Ok(reparent_checker::check(loaded.model(options), options))
            }),
        }
    }

    pub(crate) fn simulate(
        &self,
        host: &Host,
        options: &reparent_sim::Options,
    ) -> Result<ScenarioResult, Error> {
        let plan = match self {
            Job::Modelled(job) => return reparent_sim::simulate(job.plan(), options),
            Job::Sql(plan) => plan,
        };
        let (first, count) = options.range(false)?;
        on_server(plan, host, |loaded| {
            let began = Instant::now();
            let is_in_time = |seed: &u64| {
                *seed == first || options.duration.is_none_or(|limit| began.elapsed() < limit)
            };
            let seeds = (first..=first + (count - 1)).take_while(is_in_time);
            let mut seeds =
                seeds.inspect(|_| options.progress.iter().for_each(|progress| progress()));
            Ok(reparent_checker::sample(
                loaded.model(&Options::default()),
                &mut seeds,
                &options.interrupt,
            ))
        })
    }
}

/// Loads `plan` into a database of its own, for the length of `work`.
pub(crate) fn on_server<T>(
    plan: &reparent_postgres::Plan,
    host: &Host,
    work: impl FnOnce(&Loaded) -> Result<T, Error>,
) -> Result<T, Error> {
    let _turn = host.take_turn();
    let loaded = Loaded::new(plan.clone(), host)?;
    loaded.unless_wrong(work(&loaded))?
}

impl ModelledJob {
    /// The scenario as it was given, on its store model.
    pub(crate) fn plan(&self) -> &Arc<Plan> {
        let (ModelledJob::Whole(plan) | ModelledJob::Client(ClientPlans { whole: plan, .. })) =
            self;
        plan
    }

    pub(crate) fn scenario(&self) -> &Scenario {
        &self.plan().spec.scenario
    }

    /// What the searches explore.
    pub(crate) fn model(&self) -> Arc<dyn Model> {
        let (ModelledJob::Whole(plan) | ModelledJob::Client(ClientPlans { races: plan, .. })) =
            self;
        plan.clone()
    }

    pub(crate) fn check(&self, options: &Options) -> ScenarioResult {
        let options = &mut options.clone();
        options.timeout = options.timeout.map(|all| all.saturating_sub(self.plan().setup_time));
        match self {
            ModelledJob::Client(plans) => plans.check(options),
            ModelledJob::Whole(_) => reparent_checker::check(self.model(), options),
        }
    }
}
