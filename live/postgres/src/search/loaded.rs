//! A scenario in its database, which searches, replays and reports share.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::terms::STALL;
use reparent_apps::time::{default_epoch, real_time};
use reparent_apps::timeout::Timeout;
use reparent_checker::{Deadline, Model, Options};
use reparent_scenarios::{Error, Overrides, Scenario};

use super::exercised::SearchLog;
use super::row_splits::unsplit_steps;
use super::semantics::Semantics;
use super::world::{Process, Strikes, World};
use crate::connect::host::Host;
use crate::graph::state::{Config, Ordered};
use crate::load::Fixture;
use crate::plan::Plan;
use crate::sandbox::Sandbox;

/// A scenario whose schema and setup are in a database. That is dropped with the last clone.
#[derive(Clone)]
pub struct Loaded {
    pub plan: Arc<Plan>,
    /// Or why loading has been cut short.
    pub(crate) sandbox: Result<Arc<Mutex<Sandbox>>, String>,
    /// What the last exhaustive search has done.
    pub(crate) activity: Arc<Mutex<SearchLog>>,
}

impl Loaded {
    /// Creates a database on `host`, and runs the schema, the setup and each property's query in it.
    pub fn new(plan: Plan, host: &Host) -> Result<Loaded, Error> {
        let at = |epoch, plan| Loaded::at(epoch, plan, host, &mut |_| Ok(()));
        if let Some(epoch) = plan.epoch.or_else(|| plan.needs_real_clock().then(real_time)) {
            return at(epoch, plan);
        }
        let loaded = at(default_epoch(), plan)?;
        // A program with a real clock needs the data and the server to be near the real time.
        match loaded.unless_wrong(loaded.has_real_clock())? {
            true => at(real_time(), Plan::clone(&{ loaded }.plan)),
            false => Ok(loaded),
        }
    }

    /// The same with a clock that starts at `epoch`. `inspect` is shown the database before it has pauses.
    pub(crate) fn at(
        epoch: i64,
        plan: Plan,
        host: &Host,
        inspect: &mut dyn FnMut(&mut Fixture) -> Result<()>,
    ) -> Result<Loaded, Error> {
        let load = |is_mirrored| Fixture::load(&plan, host, epoch, is_mirrored);
        let sandbox = load(false).and_then(|mut fixture| {
            inspect(&mut fixture)?;
            let mirrored = fixture.has_drawn.then(|| load(true)).transpose()?;
            Sandbox::new(&plan, fixture, mirrored)
        });
        let sandbox = match sandbox {
            Ok(sandbox) => Ok(Arc::new(Mutex::new(sandbox))),
            Err(Failure::Input(error)) => return Err(error),
            Err(failure) => Err(failure.to_string()),
        };
        let loaded = Loaded { plan: plan.into(), sandbox, activity: Arc::default() };
        loaded.limit(host.deadline.clone());
        Ok(loaded)
    }

    /// Whether some command is not known to obey the simulated clock. Each program is started once to see.
    fn has_real_clock(&self) -> bool {
        let probed = self.with(|semantics| {
            let (start, plan) = (self.start(semantics, Ordered::None), semantics.plan);
            let lines = (0..plan.processes.len()).flat_map(|process| {
                let calls = plan.script(process).iter().positions(|line| line.call().is_some());
                calls.map(move |line| (process, line))
            });
            let commands =
                lines.filter(|(process, line)| !plan.program(*process, *line).is_script());
            for (process, line) in
                commands.unique_by(|(process, line)| plan.program(*process, *line).executable())
            {
                semantics.begin(&mut start.clone(), process, line)?;
            }
            Ok(!semantics.sandbox.histories.unsimulated().is_empty())
        });
        probed.unwrap_or(false)
    }

    /// Another scenario in the same database, which must have the same schema and the same setup. All
    /// that has been learnt of the server and the clients serves it too.
    pub fn for_scenario(&self, scenario: &Scenario) -> Result<Loaded, Error> {
        Ok(self.with_plan(Plan::new(scenario, &Overrides::default())?))
    }

    /// The same scenario, with only the runs in which the operations go one at a time.
    pub fn serial(&self) -> Loaded {
        let mut plan = Plan::clone(&self.plan);
        plan.is_serial = true;
        self.with_plan(plan)
    }

    fn with_plan(&self, plan: Plan) -> Loaded {
        Loaded { plan: plan.into(), sandbox: self.sandbox.clone(), activity: Arc::default() }
    }

    pub fn scenario(&self) -> &Scenario {
        &self.plan.spec.scenario
    }

    /// What the searches explore, within the time that `options` give from now.
    pub fn model(&self, options: &Options) -> Arc<dyn Model> {
        self.limit(options.deadline.within(options.timeout));
        Arc::new(self.clone())
    }

    fn limit(&self, deadline: Deadline) {
        if let Ok(sandbox) = &self.sandbox {
            sandbox.lock().limit(Timeout { deadline, each: self.plan.timeout });
        }
    }

    /// `result`, unless the search that has given it has found the scenario to be wrong.
    pub fn unless_wrong<T>(&self, result: T) -> Result<T, Error> {
        _ = self.with(|semantics| semantics.sandbox.verify_roles());
        let error = self.sandbox.iter().find_map(|sandbox| sandbox.lock().error.take());
        error.map_or(Ok(result), |error| Err(error.within(&self.plan.spec.scenario.name)))
    }

    /// Does `work` on the sandbox. An error in the scenario is kept for [`Loaded::unless_wrong`].
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Semantics<'_>) -> Result<T>) -> Result<T> {
        let sandbox = &mut *self.sandbox.as_ref().map_err(Failure::undecided)?.lock();
        let result = work(&mut Semantics { plan: &self.plan, sandbox });
        if let Err(Failure::Input(error)) = &result {
            sandbox.error.get_or_insert_with(|| error.clone());
        }
        result
    }

    /// The world after setup, in which runs are told apart by the steps that are `ordered`.
    pub(crate) fn start(&self, semantics: &mut Semantics<'_>, ordered: Ordered) -> World {
        let bodies = self.plan.changes.bodies(&semantics.sandbox.graph.schema);
        let isolation = semantics.sandbox.isolation(&self.plan);
        let server = semantics.sandbox.graph.start(Config {
            ordered,
            ordered_tables: semantics.sandbox.graph.ordered_tables(),
            isolation,
            bodies,
            times_out: self.plan.budget(STALL).is_some(),
            ..Config::default()
        });
        World {
            server,
            processes: vec![Process::default(); self.plan.processes.len()],
            strikes: Strikes::default(),
            unsplit_steps: unsplit_steps(&self.plan),
        }
    }
}
