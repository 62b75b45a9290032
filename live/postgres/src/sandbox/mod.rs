//! A database with a scenario's schema and setup, and all that has been learnt of it and its clients.

pub(crate) mod database;
pub(crate) mod harness;
pub(crate) mod saved;
pub(crate) mod schema;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use reparent_apps::digest::Digest;
use reparent_apps::failure::Result;
use reparent_apps::histories::{Histories, HistoryId};
use reparent_apps::judge::answer::Answer;
use reparent_apps::locked::Locked;
use reparent_apps::supervisor::launcher::Launcher;
use reparent_apps::timeout::Timeout;
use reparent_checker::Warning;
use reparent_scenarios::Error;
use rustc_hash::{FxHashMap, FxHashSet};

use self::database::Database;
use self::schema::Schema;
use crate::connect::connection::{Connection, concurrently};
use crate::connect::host::Cluster;
use crate::graph::Graph;
use crate::graph::state::Ordered;
use crate::graph::tables::Tables;
use crate::isolation::Isolation;
use crate::load::{Fixture, RoleDefinitions};
use crate::plan::Plan;
use crate::proxy::Endpoint;
use crate::replica::Replica;
use crate::rewrite::change::Rewritten;
use crate::rewrite::simulation::simulated;
use crate::search::row_splits::RowSplits;

/// What one thread needs to take steps: a server of its own, and the limits on its processes.
pub(crate) struct Worker {
    pub(crate) replica: Replica,
    pub(crate) launcher: Launcher<Endpoint>,
}

impl Worker {
    /// One on a new copy of the server, if that can be copied.
    pub(crate) fn on_copy(
        sandbox: &Mutex<Sandbox>,
        timeout: &Timeout,
    ) -> Result<Option<Arc<Mutex<Worker>>>> {
        let mut sandbox = sandbox.lock();
        let (Cluster::Throwaway(server), true) =
            (sandbox.database.cluster.clone(), sandbox.is_copyable)
        else {
            return Ok(None);
        };
        let copy = MutexGuard::unlocked(&mut sandbox, || server.copy(&timeout.deadline))?;
        let mut database = sandbox.database.on(Cluster::Throwaway(copy.into()));
        database.timeout.clone_from(timeout);
        let launcher = Launcher { resource: sandbox.endpoint.clone(), timeout: timeout.clone() };
        let replica = Replica::on_copy(database, &mut Locked::new(&mut sandbox))?;
        Ok(Some(Mutex::new(Worker { replica, launcher }).into()))
    }

    /// Sets how long the waits of the next search may take.
    pub(crate) fn limit(&mut self, timeout: Timeout) {
        self.replica.set_timeout(&timeout);
        self.launcher.timeout = timeout;
    }
}

/// What the workers share.
pub(crate) struct Sandbox {
    pub(crate) histories: Histories<Endpoint>,
    pub(crate) graph: Graph,
    /// As the first worker has them.
    pub(crate) database: Database,
    pub(crate) endpoint: Endpoint,
    /// Whether a copy of its server would behave like that.
    pub(crate) is_copyable: bool,
    /// What the schema and the setup have run.
    pub(crate) script: String,
    /// As in [`Fixture`].
    isolation: Isolation,
    pub(crate) unused_level: Option<Warning>,
    roles: RoleDefinitions,
    /// Each history's request, under a set of changes.
    pub(crate) requests: FxHashMap<(HistoryId, Digest), Arc<Rewritten>>,
    /// The rows of each query, by its text and the data.
    pub(crate) answers: FxHashMap<Digest, Arc<Answer>>,
    /// Which steps must be ordered, since predictions have kept failing.
    pub(crate) least_ordered: Ordered,
    pub(crate) row_splits: RowSplits,
    /// The statements that have been seen to depend on another's commit: a read by its text, and a write by its shape.
    pub(crate) dependent: FxHashSet<Digest>,
    /// The statements at whose start the clock is read, each as its operation's form and its shape.
    pub(crate) timed: FxHashSet<(usize, Digest)>,
    /// The rounds of polling that have been seen to go on without end.
    pub(crate) endless_loops: FxHashSet<Digest>,
    pub(crate) bounds_reached: BoundsReached,
    /// When the setup ended.
    pub(crate) loaded: Instant,
    /// What has turned out to be wrong with the scenario during a search.
    pub(crate) error: Option<Error>,
}

impl Sandbox {
    /// Adds the pauses to a loaded database. `mirrored` is the same with mirrored random values.
    pub(crate) fn new(
        plan: &Plan,
        fixture: Fixture,
        mirrored: Option<Fixture>,
    ) -> Result<(Sandbox, Worker)> {
        let Fixture { launcher, admin, database, script, isolation, unused_level, time, .. } =
            fixture;
        let mut histories = Histories::default();
        let first_calls = (0..plan.processes.len())
            .filter_map(|process| plan.script(process).iter().find_map(|line| line.call()));
        histories.prestart_scripts(&launcher, first_calls.map(|call| &plan.programs[call]))?;
        let mut admin = admin.map_or_else(|| database.as_admin(), Ok)?;
        let is_copyable = !database.cluster.is_given()
            && !admin.rows(include_str!("../queries/copyable.sql"))?.is_empty();
        let ((mut controller, judge), schema) = concurrently(
            || Ok((database.as_controller()?, database.as_controller()?)),
            || add_pauses(&database, &mut admin),
        )?;
        launcher.resource.greeting.write().has_hidden_locks = schema.has_session_locks();
        let tables = mirrored.map_or(Ok(Tables::default()), |other| {
            Tables::new(&schema, &mut controller, &mut other.database.as_controller()?)
        })?;
        let graph = Graph::new(schema, tables, time);
        let sandbox = Sandbox {
            histories,
            roles: RoleDefinitions::read(&mut admin)?,
            database: database.on(database.cluster.clone()),
            endpoint: launcher.resource.clone(),
            is_copyable,
            graph,
            script,
            isolation,
            unused_level,
            requests: FxHashMap::default(),
            answers: FxHashMap::default(),
            least_ordered: Ordered::None,
            row_splits: RowSplits::default(),
            dependent: FxHashSet::default(),
            timed: FxHashSet::default(),
            endless_loops: FxHashSet::default(),
            bounds_reached: BoundsReached::default(),
            loaded: Instant::now(),
            error: None,
        };
        let replica = Replica::new(database, [admin, controller, judge], &sandbox.graph)?;
        Ok((sandbox, Worker { replica, launcher }))
    }

    /// The level at which the sessions of `plan` begin.
    pub(crate) fn isolation(&self, plan: &Plan) -> Isolation {
        plan.isolation.unwrap_or(self.isolation)
    }

    /// Fails if an operation has altered a role or the database.
    pub(crate) fn verify_roles(&self, replica: &mut Replica) -> Result<()> {
        self.roles.verify(&mut replica.admin)
    }

    /// Whether an operation has been seen to depend on the time.
    pub(crate) fn uses_clock(&self) -> bool {
        self.graph.observed.asked.time || self.histories.uses_clock()
    }

    /// Whether an operation has been seen to draw a random value.
    pub(crate) fn uses_randomness(&self) -> bool {
        self.graph.observed.asked.seed || self.histories.uses_randomness()
    }

    pub(crate) fn must_order(&self) -> Ordered {
        self.least_ordered.max(self.graph.must_order())
    }
}

/// Adds the pauses, and gives the schema as it was before.
fn add_pauses(database: &Database, admin: &mut Connection) -> Result<Schema> {
    // The search chooses a deadlock's victim.
    database.set_for_actors(admin, "deadlock_timeout = '1d'")?;
    database.set_for_actors(admin, "track_counts = on")?;
    let schema = Schema::read(admin)?;
    let definitions = harness::pauses_in_definitions(&schema, simulated);
    let guard = include_str!("../queries/guard.sql");
    admin.run(&[harness::UNCHECKED_BODIES, harness::PAUSES, &definitions, guard].concat())?;
    Ok(schema)
}

/// Things that runs have come upon, and that limit what a pass means.
#[derive(Default)]
pub(crate) struct BoundsReached {
    pub(crate) many_pauses: bool,
    pub(crate) polling: bool,
}

impl AsRef<Graph> for Sandbox {
    fn as_ref(&self) -> &Graph {
        &self.graph
    }
}

impl AsMut<Graph> for Sandbox {
    fn as_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }
}

impl AsRef<Histories<Endpoint>> for Sandbox {
    fn as_ref(&self) -> &Histories<Endpoint> {
        &self.histories
    }
}

impl AsMut<Histories<Endpoint>> for Sandbox {
    fn as_mut(&mut self) -> &mut Histories<Endpoint> {
        &mut self.histories
    }
}
