//! Checking variations of a scenario of sql in the database that it has been loaded into.

use reparent_checker::{ScenarioResult, Screening};
use reparent_postgres::{Host, Loaded, Plan};
use reparent_scenarios::{Change, Error, Located, Overrides, Scenario};

use crate::backend::Limits;

/// `scenario` with those of `changes` that are to its own code.
pub(crate) fn changed(scenario: &Scenario, changes: &[Change]) -> Scenario {
    let has = |form: &String| scenario.sql.operations.iter().any(|(own, _)| own.value == *form);
    let own = changes.iter().filter(|change| change.operation.as_ref().is_none_or(has));
    let mut scenario = scenario.clone();
    scenario.sql.changes.extend(own.cloned().map(Located::nowhere));
    scenario
}

pub(crate) fn without_faults(scenario: &Scenario) -> Scenario {
    let mut scenario = scenario.clone();
    scenario.faults.clear();
    scenario
}

/// A scenario in a database that has its schema and its setup.
pub(crate) struct Trial(pub(crate) Loaded);

impl Trial {
    pub(crate) fn load(scenario: &Scenario, host: &Host) -> Result<Trial, Error> {
        Loaded::new(Plan::new(scenario, &Overrides::default())?, host).map(Trial)
    }

    pub(crate) fn scenario(&self) -> &Scenario {
        &self.0.plan.spec.scenario
    }

    /// Another scenario in the same database.
    pub(crate) fn with(&self, scenario: &Scenario) -> Result<Trial, Error> {
        Ok(Trial(self.0.with_plan(Plan::new(scenario, &Overrides::default())?)))
    }

    /// The same, with only the runs in which the operations go one at a time.
    pub(crate) fn serial(&self) -> Trial {
        let mut plan = Plan::clone(&self.0.plan);
        plan.is_serial = true;
        Trial(self.0.with_plan(plan))
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<ScenarioResult, Error> {
        let options = &limits.remaining();
        self.0.unless_wrong(reparent_checker::check(self.0.model(options), options))
    }

    /// A search with no traces, which may end at the `first` violation.
    pub(crate) fn screen(&self, limits: &Limits, first: bool) -> Result<Screening, Error> {
        let options = &limits.remaining();
        self.0.unless_wrong(reparent_checker::screen(self.0.model(options), options, first))
    }
}
