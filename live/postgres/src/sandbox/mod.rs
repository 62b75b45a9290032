//! A database with a scenario's schema and setup, and all that has been learnt of it and its clients.

pub(crate) mod database;
pub(crate) mod harness;
pub(crate) mod saved;
pub(crate) mod schema;

use std::sync::Arc;
use std::time::Instant;

use reparent_apps::digest::Digest;
use reparent_apps::failure::Result;
use reparent_apps::histories::{Histories, HistoryId};
use reparent_apps::judge::answer::Answer;
use reparent_apps::timeout::Timeout;
use reparent_checker::Warning;
use reparent_scenarios::Error;
use rustc_hash::{FxHashMap, FxHashSet};

use self::database::Database;
use self::schema::Schema;
use crate::connect::connection::{Connection, concurrently};
use crate::graph::state::{Ordered, StateId};
use crate::graph::step::Move;
use crate::graph::tables::Tables;
use crate::graph::{Graph, Successors};
use crate::isolation::Isolation;
use crate::load::{Fixture, RoleDefinitions};
use crate::plan::Plan;
use crate::proxy::Endpoint;
use crate::replica::Replica;
use crate::rewrite::change::Rewritten;
use crate::rewrite::simulation::simulated;
use crate::search::row_splits::RowSplits;

pub(crate) struct Sandbox {
    /// It comes first, so that the clients are gone before their database is.
    pub(crate) histories: Histories<Endpoint>,
    pub(crate) graph: Graph,
    pub(crate) replica: Replica,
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
    pub(crate) fn new(plan: &Plan, fixture: Fixture, mirrored: Option<Fixture>) -> Result<Sandbox> {
        let Fixture { launcher, admin, database, script, isolation, unused_level, time, .. } =
            fixture;
        let mut histories = Histories::new(launcher);
        let first_calls = (0..plan.processes.len())
            .filter_map(|process| plan.script(process).iter().find_map(|line| line.call()));
        histories.prestart_scripts(first_calls.map(|call| &plan.programs[call]))?;
        let ((mut controller, judge), (mut admin, schema)) = concurrently(
            || Ok((database.as_controller()?, database.as_controller()?)),
            || add_pauses(&database, admin),
        )?;
        histories.launcher.resource.greeting.write().has_hidden_locks = schema.has_session_locks();
        let tables = mirrored.map_or(Ok(Tables::default()), |other| {
            Tables::new(&schema, &mut controller, &mut other.database.as_controller()?)
        })?;
        let graph = Graph::new(schema, tables, time);
        Ok(Sandbox {
            histories,
            roles: RoleDefinitions::read(&mut admin)?,
            replica: Replica::new(database, [admin, controller, judge], &graph)?,
            graph,
            script,
            isolation,
            unused_level,
            requests: FxHashMap::default(),
            answers: FxHashMap::default(),
            least_ordered: Ordered::None,
            row_splits: RowSplits::default(),
            timed: FxHashSet::default(),
            endless_loops: FxHashSet::default(),
            bounds_reached: BoundsReached::default(),
            loaded: Instant::now(),
            error: None,
        })
    }

    /// As [`Replica::step`].
    pub(crate) fn step(&mut self, from: StateId, movement: Move) -> Result<Successors> {
        self.replica.step(&mut self.graph, from, movement)
    }

    /// The level at which the sessions of `plan` begin.
    pub(crate) fn isolation(&self, plan: &Plan) -> Isolation {
        plan.isolation.unwrap_or(self.isolation)
    }

    /// Fails if an operation has altered a role or the database.
    pub(crate) fn verify_roles(&mut self) -> Result<()> {
        self.roles.verify(&mut self.replica.admin)
    }

    /// Sets how long the waits of the next search may take.
    pub(crate) fn limit(&mut self, timeout: Timeout) {
        self.replica.set_timeout(&timeout);
        self.histories.launcher.timeout = timeout;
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

/// Adds the pauses. Gives the superuser's session, and the schema as it was before.
fn add_pauses(database: &Database, admin: Option<Connection>) -> Result<(Connection, Schema)> {
    let mut admin = admin.map_or_else(|| database.as_admin(), Ok)?;
    // The search chooses a deadlock's victim.
    database.set_for_actors(&mut admin, "deadlock_timeout = '1d'")?;
    database.set_for_actors(&mut admin, "track_counts = on")?;
    let schema = Schema::read(&mut admin)?;
    let definitions = harness::pauses_in_definitions(&schema, simulated);
    let guard = include_str!("../queries/guard.sql");
    admin.run(&[harness::UNCHECKED_BODIES, harness::PAUSES, &definitions, guard].concat())?;
    Ok((admin, schema))
}

/// Things that runs have come upon, and that limit what a pass means.
#[derive(Default)]
pub(crate) struct BoundsReached {
    pub(crate) many_pauses: bool,
    pub(crate) polling: bool,
}
