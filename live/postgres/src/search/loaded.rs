//! A scenario in its database, which searches, replays and reports share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::locked::Locked;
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
use crate::sandbox::Worker;

/// A scenario whose schema and setup are in a database. That is dropped with the last clone.
#[derive(Clone)]
pub struct Loaded {
    pub plan: Arc<Plan>,
    /// Or why loading has been cut short.
    shared: Result<Shared, String>,
    /// What the last search has done.
    pub(crate) activity: Arc<Mutex<SearchLog>>,
    /// Whether it works on a copy of the server, and only for the sake of another's search.
    pub(super) is_helper: bool,
}

/// A worker is locked before the sandbox is.
#[derive(Clone)]
struct Shared {
    /// It comes first, so that the clients are gone before their database is.
    sandbox: Arc<Mutex<Sandbox>>,
    worker: Arc<Mutex<Worker>>,
    /// The workers of the helpers, by their numbers.
    copies: Arc<Mutex<BTreeMap<usize, Arc<Mutex<Worker>>>>>,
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
        let sandbox = load(&plan, host, epoch, inspect);
        let shared = match sandbox {
            Ok((sandbox, worker)) => Ok(Shared {
                sandbox: Mutex::new(sandbox).into(),
                worker: Mutex::new(worker).into(),
                copies: Arc::default(),
            }),
            Err(Failure::Input(error)) => return Err(error),
            Err(failure) => Err(failure.to_string()),
        };
        let loaded =
            Loaded { plan: plan.into(), shared, activity: Arc::default(), is_helper: false };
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
        Loaded { plan: plan.into(), activity: Arc::default(), ..self.clone() }
    }

    /// The same for the helper of this `number`, if the server can be copied. It works until the `deadline`.
    pub(super) fn on_copy(&self, number: usize, deadline: &Deadline) -> Result<Option<Loaded>> {
        let Shared { sandbox, copies, .. } = self.shared.clone().map_err(Failure::undecided)?;
        let (timeout, known) =
            (self.timeout(deadline.clone()), copies.lock().get(&number).cloned());
        let Some(worker) =
            known.map_or_else(|| Worker::on_copy(&sandbox, &timeout), |known| Ok(Some(known)))?
        else {
            return Ok(None);
        };
        worker.lock().limit(timeout);
        // It has nothing to show, so nothing need wait for its processes.
        worker.lock().launcher.timeout.grace = Duration::ZERO;
        copies.lock().insert(number, Arc::clone(&worker));
        let shared = Ok(Shared { sandbox, worker, copies });
        Ok(Some(Loaded {
            plan: Arc::clone(&self.plan),
            shared,
            activity: Arc::default(),
            is_helper: true,
        }))
    }

    /// Fails if an operation has changed what no reset puts back, on the server of a helper that is at rest.
    pub(super) fn verify_copies(&self, semantics: &mut Semantics<'_>) -> Result<()> {
        let copies =
            Vec::from_iter(self.shared.iter().flat_map(|shared| shared.copies.lock().clone()));
        // The list and this copy of it are all that hold a worker at rest.
        for (_, worker) in copies.iter().filter(|(_, worker)| Arc::strong_count(worker) == 2) {
            let Some(mut worker) = worker.try_lock() else { continue };
            let replica = &mut worker.replica;
            replica.set_timeout(&semantics.worker.launcher.timeout);
            replica.verify_reset(&mut Locked::new(&mut semantics.sandbox))?;
            semantics.sandbox.verify_roles(replica)?;
        }
        Ok(())
    }

    pub fn scenario(&self) -> &Scenario {
        &self.plan.spec.scenario
    }

    /// What the searches explore, within the time that `options` give from now.
    pub fn model(&self, options: &Options) -> Arc<dyn Model> {
        self.limit(options.deadline.within(options.timeout));
        Arc::new(self.clone())
    }

    fn timeout(&self, deadline: Deadline) -> Timeout {
        Timeout { deadline, each: self.plan.timeout, ..Timeout::default() }
    }

    fn limit(&self, deadline: Deadline) {
        if let Ok(shared) = &self.shared {
            shared.worker.lock().limit(self.timeout(deadline));
        }
    }

    /// `result`, unless the search that has given it has found the scenario to be wrong.
    pub fn unless_wrong<T>(&self, result: T) -> Result<T, Error> {
        _ = self.with(|semantics| semantics.sandbox.verify_roles(&mut semantics.worker.replica));
        let error = self.shared.iter().find_map(|shared| shared.sandbox.lock().error.take());
        error.map_or(Ok(result), |error| Err(error.within(&self.plan.spec.scenario.name)))
    }

    /// Does `work` on the sandbox. An error in the scenario is kept for [`Loaded::unless_wrong`].
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Semantics<'_>) -> Result<T>) -> Result<T> {
        let shared = self.shared.as_ref().map_err(Failure::undecided)?;
        let worker = &mut *shared.worker.lock();
        let mut semantics = Semantics { plan: &self.plan, sandbox: shared.sandbox.lock(), worker };
        let result = work(&mut semantics);
        if let Err(Failure::Input(error)) = &result {
            semantics.sandbox.error.get_or_insert_with(|| error.clone());
        }
        result
    }

    /// The world after setup, in which runs are told apart by the steps that are `ordered`.
    pub(crate) fn start(&self, semantics: &mut Semantics<'_>, ordered: Ordered) -> World {
        let bodies = self.plan.changes.bodies(&semantics.sandbox.graph.schema);
        let isolation = semantics.sandbox.isolation(&self.plan);
        let graph = &mut semantics.sandbox.graph;
        let server = graph.start(Config {
            ordered,
            ordered_tables: graph.ordered_tables(),
            isolation,
            bodies,
            times_out: self.plan.budget(STALL).is_some(),
            ..Config::default()
        });
        World {
            server,
            processes: vec![Process::default(); self.plan.processes.len()],
            strikes: Strikes::default(),
            unsplit_steps: unsplit_steps(self.plan.spec.pins().iter().map(|pin| &pin.value)),
        }
    }
}

/// A setup that draws random values is loaded a second time with mirrored ones. That begins at once, if it can have a server of its own.
fn load(
    plan: &Plan,
    host: &Host,
    epoch: i64,
    inspect: &mut dyn FnMut(&mut Fixture) -> Result<()>,
) -> Result<(Sandbox, Worker)> {
    let second_host = host.until(&host.deadline.child());
    let load_mirrored = || Fixture::load(plan, &second_host, epoch, true, &mut || ());
    std::thread::scope(|scope| {
        let (mut has_drawn, mut second) = (false, None);
        let first = Fixture::load(plan, host, epoch, false, &mut || {
            if !std::mem::replace(&mut has_drawn, true) && !host.is_given() {
                second = Some(scope.spawn(load_mirrored));
            }
        });
        let first = first.and_then(|mut first| inspect(&mut first).map(|()| first));
        let first = first.inspect_err(|_| second_host.deadline.interrupt())?;
        let mirrored = match second {
            Some(second) => {
                Some(second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            }
            None => has_drawn.then(load_mirrored),
        };
        Sandbox::new(plan, first, mirrored.transpose()?)
    })
}
