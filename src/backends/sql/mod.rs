//! The protocol `sql`: a scenario's own code on a real PostgreSQL.

mod hunt;
mod repair;
mod trial;

use std::sync::Arc;

use parking_lot::MutexGuard;
use reparent_checker::{Model, Options, Replay, ScenarioResult};
use reparent_model::Patience;
use reparent_postgres::{CATALOG, Host, Loaded, Plan, STARTER, Shaking};
use reparent_reports::authoring;
use reparent_reports::views::conform::FreeRuns;
use reparent_reports::views::races::Races;
use reparent_reports::views::repair::Repairs;
use reparent_scenarios::{Catalog, Change, ChangeKind, Error, Overrides, Scenario};

use self::trial::{Trial, changed, without_faults};
use crate::backend::{Backend, HuntLength, Instance, Job, Limits, NEEDS_TREE};

pub(crate) struct Sql;

impl Backend for Sql {
    fn catalog(&self) -> Catalog {
        CATALOG
    }

    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        _: &Patience,
    ) -> Result<Box<dyn Job>, Error> {
        Ok(Box::new(Plan::new(scenario, overrides)?))
    }

    fn scenarios(&self) -> Vec<(&'static str, &'static str)> {
        reparent_scenarios::bundled(CATALOG.name)
    }

    fn starter(&self, file: &str) -> Result<String, Error> {
        let starter = self.scenarios().into_iter().find(|(name, _)| *name == STARTER);
        Ok(authoring::first_line(&CATALOG, file) + starter.expect("the starter is bundled").1)
    }

    fn server(&self) -> Option<(&'static str, &'static [&'static str])> {
        Some(("PostgreSQL", &["postgres", "postgresql", "pg", "psql"]))
    }

    fn kinds_of_weakening(&self) -> &'static [(&'static str, ChangeKind)] {
        &[
            ("drop-locking-clause", ChangeKind::DropLockingClause),
            ("drop-lock", ChangeKind::DropLock),
            ("drop-transaction", ChangeKind::DropTransaction),
            ("repeatable-read", ChangeKind::RepeatableRead),
            ("read-committed", ChangeKind::ReadCommitted),
        ]
    }

    fn hunt(
        &self,
        scenario: &Scenario,
        length: HuntLength,
        host: &Host,
        options: &Options,
    ) -> Result<Races, Error> {
        scenario.sql.tree.as_ref().ok_or(Error::new(NEEDS_TREE))?;
        hunt::hunt(scenario, length, host, options)
    }

    fn repair(
        &self,
        scenarios: &[Scenario],
        host: &Host,
        limits: &Limits,
    ) -> Result<Repairs, Error> {
        repair::repair(scenarios, host, limits)
    }
}

impl Job for Plan {
    fn scenario(&self) -> &Scenario {
        &self.spec.scenario
    }

    fn load<'a>(&'a self, host: &'a Host) -> Result<Box<dyn Instance + 'a>, Error> {
        let _turn = host.take_turn();
        Ok(Box::new(OnServer { trial: Trial(Loaded::new(self.clone(), host)?), _turn }))
    }

    /// A free run has no fault and follows no pinned step, so the check that it is compared with has neither.
    fn run_freely(
        &self,
        host: &Host,
        options: &Options,
        shaking: &Shaking<'_>,
    ) -> Result<FreeRuns, Error> {
        let plan = Plan::new(&without_faults(&self.scenario().unpinned()), &Overrides::default())?;
        reparent_postgres::conform(&plan, host, options, shaking)
    }
}

struct OnServer<'a> {
    trial: Trial,
    /// It comes last, so that the database is gone before another scenario has the server.
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Instance for OnServer<'_> {
    fn model(&self, options: &Options) -> Arc<dyn Model> {
        self.trial.0.model(options)
    }

    fn verify(&self) -> Result<(), Error> {
        self.trial.0.unless_wrong(())
    }

    fn weakenings(&self) -> Vec<Change> {
        self.trial.0.weakenings()
    }

    fn check_weakened(&self, change: &Change, options: &Options) -> Result<ScenarioResult, Error> {
        let weakened =
            self.trial.with(&changed(self.trial.scenario(), std::slice::from_ref(change)))?;
        let mut result = weakened.check(&Limits { options: options.clone(), deadline: None })?;
        if !weakened.0.behaviour().succeeded.is_superset(&self.trial.0.behaviour().succeeded) {
            result.coverage.cut_short.get_or_insert("an operation then never succeeds".into());
        }
        Ok(result)
    }

    fn script(&self, replay: &Replay) -> Result<String, Error> {
        reparent_postgres::script(&self.trial.0, replay)
    }
}
