//! A scenario of sql in its database, where its variations are checked too.

use std::sync::Arc;

use reparent_checker::{Model, Options, Replay, ScenarioResult};
use reparent_postgres::{Host, Loaded, Plan};
use reparent_scenarios::{Change, Error, Overrides, Scenario};

use crate::backend::{Instance, Job};

pub(super) fn load(scenario: &Scenario, host: &Host) -> Result<Loaded, Error> {
    Loaded::new(Plan::new(scenario, &Overrides::default())?, host)
}

impl Job for Plan {
    fn scenario(&self) -> &Scenario {
        &self.spec.scenario
    }

    fn load(&self, host: &Host) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(Loaded::new(self.clone(), host)?))
    }
}

impl Instance for Loaded {
    fn model(&self, options: &Options) -> Arc<dyn Model> {
        Loaded::model(self, options)
    }

    fn verify(&self) -> Result<(), Error> {
        self.unless_wrong(())
    }

    fn weakenings(&self) -> Vec<Change> {
        Loaded::weakenings(self)
    }

    fn check_weakened(&self, change: &Change, options: &Options) -> Result<ScenarioResult, Error> {
        let weakened = self.for_scenario(&self.scenario().changed(std::slice::from_ref(change)))?;
        let mut result = weakened.check(options)?;
        if !weakened.behaviour().succeeded.is_superset(&self.behaviour().succeeded) {
            result.coverage.cut_short.get_or_insert("an operation then never succeeds".into());
        }
        Ok(result)
    }

    fn script(&self, replay: &Replay) -> Result<String, Error> {
        reparent_postgres::script(self, replay)
    }
}
