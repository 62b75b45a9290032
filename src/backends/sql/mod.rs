//! The protocol `sql`: a scenario's own code on a real PostgreSQL.

mod hunt;
mod instance;
mod repair;

use reparent_checker::Options;
use reparent_postgres::{CATALOG, Host, Plan, STARTER, Shaking};
use reparent_reports::authoring;
use reparent_reports::views::conform::Conformances;
use reparent_reports::views::hunt::Hunt;
use reparent_reports::views::repair::Repairs;
use reparent_scenarios::{Catalog, ChangeKind, Error, Overrides, Scenario};

use crate::backend::{Backend, ConformRequest, Job, NEEDS_TREE};
use crate::hunt::search::HuntRequest;
use crate::output::Progress;

const SERVER: &str = "PostgreSQL";

pub(crate) struct Sql;

impl Backend for Sql {
    fn catalog(&self) -> Catalog {
        CATALOG
    }

    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        _: &Options,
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
        Some((SERVER, &["postgres", "postgresql", "pg", "psql"]))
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

    fn hunt(&self, scenario: &Scenario, request: &HuntRequest<'_>) -> Result<Hunt, Error> {
        scenario.sql.tree.as_ref().ok_or(Error::new(NEEDS_TREE))?;
        hunt::hunt(scenario, request)
    }

    /// A free run has no fault and follows no pinned step, so the check that it is compared with has neither.
    fn conform(
        &self,
        scenarios: &[&Scenario],
        request: &ConformRequest<'_>,
        found: &mut Conformances,
    ) -> Result<(), Error> {
        let ConformRequest { on, options, seed, duration, .. } = *request;
        let (host, progress) =
            (Host::new(on, options.deadline.clone())?, Progress::new(None, "free runs"));
        let shaking = Shaking { duration, seed, progress: &|| progress.advance() };
        for scenario in scenarios {
            let plan = Plan::new(&scenario.unpinned().without_faults(), &Overrides::default())?;
            found.scenarios.push(reparent_postgres::conform(&plan, &host, options, &shaking)?);
        }
        if found.server.is_empty() {
            found.server = SERVER.into();
        }
        Ok(())
    }

    fn repair(
        &self,
        scenarios: &[Scenario],
        host: &Host,
        options: &Options,
    ) -> Result<Repairs, Error> {
        repair::repair(scenarios, host, options)
    }
}
