//! Running a scenario's schema and setup in a new database, alone and with no pauses.
//!
//! `dumps` says what a statement of a dump or a migration becomes here, `session` runs one, and
//! `roles` works out who the actors are once all have run. `oracle` gives them their time and randomness.

mod dumps;
mod oracle;
mod roles;
mod session;

use std::cell::{RefCell, RefMut};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::RwLock;
use reparent_apps::digest::digest;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::judge::outcome::OperationOutcome;
use reparent_apps::program::Program;
use reparent_apps::supervisor::child::last_words;
use reparent_apps::supervisor::clock::Start;
use reparent_apps::supervisor::launcher::Launcher;
use reparent_apps::supervisor::process::{Awaited, Output, Process};
use reparent_apps::time::MILLISECOND;
use reparent_apps::timeout::Timeout;
use reparent_apps::values::has_uuid;
use reparent_apps::variant::Randomness;
use reparent_checker::{Asserted, Warning};

use self::dumps::Target;
use self::oracle::SetupOracle;
use self::session::Session;
use crate::connect::binaries;
use crate::connect::connection::Connection;
use crate::connect::host::Host;
use crate::isolation::Isolation;
use crate::plan::Plan;
use crate::proxy::startup::Greeting;
use crate::proxy::{Endpoint, psql};
use crate::rewrite::simulation::with_simulated_clock;
use crate::rewrite::tokens::terminated;
use crate::sandbox::database::{Database, THROWAWAY_CAN};
use crate::sandbox::harness;
use crate::wire::message::{Message, error_in, field, sqlstate};
use crate::wire::request::{Request, Statement, awaits_copy};

pub(crate) use self::roles::RoleDefinitions;

/// A database with a scenario's schema and setup, and no pauses in it.
pub(crate) struct Fixture {
    pub(crate) launcher: Launcher<Endpoint>,
    /// The only session on it, the superuser's. Its caches are warm, and it comes first so as to end first.
    pub(crate) admin: Option<Connection>,
    pub(crate) database: Database,
    /// All that has run, as a psql script.
    pub(crate) script: String,
    /// The level that the schema gives the actors.
    pub(crate) isolation: Isolation,
    /// What to say if the schema has a level for another role than theirs.
    pub(crate) unused_level: Option<Warning>,
    /// When the setup has ended, on the simulated clock.
    pub(crate) time: i64,
}

impl Fixture {
    /// Loads it with a clock that starts at `epoch`, and perhaps with mirrored random values. `on_draw` is called
    /// as soon as it is known that it has drawn any.
    pub(crate) fn load(
        plan: &Plan,
        host: &Host,
        epoch: i64,
        is_mirrored: bool,
        on_draw: &mut dyn FnMut(),
    ) -> Result<Fixture> {
        // A migration may well take longer than a statement of an operation.
        let timeout = Timeout {
            each: plan.timeout * 10,
            deadline: host.deadline.clone(),
            grace: Duration::ZERO,
        };
        let has_script = plan.schema.iter().chain(&plan.programs).any(Program::is_script);
        let psql = if has_script { binaries::psql()? } else { Default::default() };
        let schema = digest(Vec::from_iter(plan.schema.iter().map(|program| &program.code)));
        let (name, time) = (Database::new_name(), epoch);
        let greeting = Arc::new(RwLock::new(Greeting::new()));
        let resource = Endpoint { psql, database: name.clone(), greeting: greeting.clone() };
        let launcher = Launcher { resource, timeout };
        // An interpreter takes about as long to start as a server and a database do.
        let start = |program| Process::start(&launcher, program, start_of(1, is_mirrored, time));
        let first = plan.schema.first().map(start).transpose()?;
        let cluster = host.cluster()?;
        let loading = include_str!("../queries/loading.sql")
            .replace("$is_given", &cluster.is_given().to_string());
        let preparation =
            [harness::UNCHECKED_BODIES, &loading, harness::GATES, harness::TWINS].concat();
        let (mut database, admin) =
            Database::create(cluster, name, schema, &preparation, &launcher.timeout)?;
        greeting.write().parameters.clone_from(&database.parameters);
        let randomness = Randomness { is_mirrored, ..Randomness::default() };
        let oracle = SetupOracle::new(admin, time, randomness);
        let mut loader = Loader {
            target: Target {
                database: database.name.clone(),
                owner: database.owner.clone(),
                version: database.version,
                is_superuser: false,
                keeps_owners: plan.role.is_some(),
            },
            launcher,
            first,
            database: &database,
            oracle: Rc::new(RefCell::new(oracle)),
            programs: 0,
            on_draw,
            script: String::new(),
            database_name: None,
            altered_database: None,
            table_owners: BTreeSet::new(),
        };
        loader.run_all(plan)?;
        let Loader { launcher, script, table_owners, oracle, .. } = loader;
        let oracle = Rc::into_inner(oracle).expect("every session has ended").into_inner();
        let SetupOracle { keeper: mut admin, time, .. } = oracle;
        let unused_level =
            roles::choose_actor(plan, &mut database, &mut admin, &table_owners, &script)?;
        admin.run("DROP SCHEMA reparent_loading CASCADE; SELECT pg_advisory_unlock_all()")?;
        let mut actor = database.as_actor(&[])?;
        let isolation = roles::isolation(&mut actor)?;
        greeting.write().parameters = actor.parameters;
        Ok(Fixture {
            launcher,
            admin: Some(admin),
            database,
            script,
            isolation,
            unused_level,
            time,
        })
    }
}

/// How the program of this `number` starts, if the server's clock is at `time`.
fn start_of(number: u64, is_mirrored: bool, time: i64) -> Start {
    Start { stream: digest(("the setup", number)) as u64, is_mirrored, time: time + MILLISECOND }
}

struct Loader<'a> {
    database: &'a Database,
    launcher: Launcher<Endpoint>,
    /// The process of the first program, until that is run.
    first: Option<Process<Endpoint>>,
    oracle: Rc<RefCell<SetupOracle>>,
    /// How many programs have been started, each with random values of its own.
    programs: u64,
    /// Is called when the server has drawn a random value, or a command has sent a UUID, which it may have drawn.
    on_draw: &'a mut dyn FnMut(),
    target: Target,
    script: String,
    /// The name under which the schema has connected to do its work.
    database_name: Option<String>,
    /// The name by which an ALTER DATABASE has called it.
    altered_database: Option<String>,
    /// The roles that the schema makes owners of its tables.
    table_owners: BTreeSet<String>,
}

impl Loader<'_> {
    /// The superuser's session keeps the gates while a program runs, and is free between two.
    fn admin(&self) -> RefMut<'_, Connection> {
        RefMut::map(self.oracle.borrow_mut(), |oracle| &mut oracle.keeper)
    }

    fn run_all(&mut self, plan: &Plan) -> Result<()> {
        self.set_superuser(true)?;
        plan.schema.iter().try_for_each(|program| self.run(program, None))?;
        // A schema that has chosen no name may call the database by any.
        if let Some((own, altered)) =
            self.database_name.as_ref().zip(self.altered_database.as_ref())
            && *own != self.database.name
        {
            refuse_second_database(own, altered)
                .map_err(|failure| plan.schema[0].place(failure))?;
        }
        // What a server makes as it first starts, such as its tables or a seed, is there for every run.
        let starts = plan
            .operations
            .iter()
            .filter_map(Program::first_start)
            .unique_by(|start| start.code.clone());
        let long = std::mem::replace(&mut self.launcher.timeout.each, plan.timeout);
        { starts }.try_for_each(|start| self.run(&start, None))?;
        self.launcher.timeout.each = long;
        roles::grant_all(&mut self.admin(), self.database)?;
        let Endpoint { greeting, database, .. } = &self.launcher.resource;
        greeting.write().database = Some(database.clone());
        // The setup's operations are the actors' too, so the policies that bind those must bind them.
        let has_forced_policies =
            !self.admin().rows("SELECT FROM pg_class WHERE relforcerowsecurity")?.is_empty();
        for call in plan.spec.setup.iter().filter_map(|line| line.call()) {
            let asserted = plan.spec.calls[call].asserts.as_ref();
            let must_succeed = asserted.is_none_or(|asserted| asserted.only() == Some("ok"));
            self.set_superuser(must_succeed && !has_forced_policies)?;
            self.run(&plan.programs[call], asserted)?;
        }
        self.set_superuser(false)
    }

    /// Makes the owner a superuser if that is `wanted` and the server is a throwaway one. An
    /// ordinary owner joins the schema's roles instead.
    fn set_superuser(&mut self, wanted: bool) -> Result<()> {
        let is_superuser = wanted && !self.database.cluster.is_given();
        if std::mem::replace(&mut self.target.is_superuser, is_superuser) != is_superuser {
            let not = if is_superuser { "" } else { "NO" };
            self.admin().run(&format!("ALTER ROLE {} {not}SUPERUSER", self.database.owner))?;
        }
        if is_superuser { Ok(()) } else { roles::join_all(&mut self.admin(), self.database) }
    }

    /// Runs a program to its end. It must succeed, unless other results are `asserted`.
    fn run(&mut self, program: &Program, asserted: Option<&Asserted>) -> Result<()> {
        let (mut sessions, mut last_error) = (BTreeMap::new(), None);
        let timeout = self.launcher.timeout.clone();
        self.programs += 1;
        let SetupOracle { randomness, time, .. } = *self.oracle.borrow();
        let start = start_of(self.programs, randomness.is_mirrored, time);
        let launch = || Process::start(&self.launcher, program, start);
        let mut process = self.first.take().map_or_else(launch, Ok)?;
        process.begin(program, &timeout)?;
        let exit = loop {
            let output = process.next(program, &timeout, Awaited::Due(&|_| true))?;
            self.oracle.borrow_mut().time +=
                i64::from(process.has_read_clock()) * MILLISECOND + process.slept();
            let request = match output {
                Output::Request(request) => request,
                Output::Close(connection) => {
                    sessions.remove(&connection);
                    continue;
                }
                Output::Exit(exit) => break exit,
            };
            let session = match sessions.entry(request.connection) {
                Entry::Occupied(open) => open.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(Session::new(self.database.as_owner()?, &self.oracle)?)
                }
            };
            let reply = self.forward(session, &request, process.proxy.database(request.connection));
            let reply = reply.map_err(|failure| program.place(failure))?;
            if let Some(error) = error_in(&reply).filter(|error| !is_consequence(error)) {
                last_error = Some((error.clone(), request.statements.last().cloned()));
            }
            let has_uuid = !program.is_script()
                && request.statements.iter().any(|statement| has_uuid(&statement.inlined()));
            if has_uuid || self.oracle.borrow().seeds > 0 {
                (self.on_draw)();
            }
            process.set_time(self.oracle.borrow().time + MILLISECOND);
            process.answer(&request, Some(&reply))?;
        };
        psql::mistake(program, &exit.printed).map_or(Ok(()), Err)?;
        let code = last_error.as_ref().map(|(error, _)| error.field(field::CODE));
        let (label, outcome) = (&program.label, OperationOutcome::new(&exit, code.as_deref()));
        let error = match (asserted, last_error) {
            (None, _) if outcome.is_ok() => return Ok(()),
            (Some(asserted), _) if outcome.is_among(asserted) => return Ok(()),
            (Some(asserted), _) if outcome.is_ok() => {
                program.error(format!("{label} should end as {asserted}, but succeeds"))
            }
            (_, Some((error, statement))) => {
                let sql = statement.map(|statement| statement.sql).unwrap_or_default();
                psql::locate(program, &error, &sql, &exit.printed, self.advice(&error))
            }
            (_, None) => program.error(format!("{label} has failed{}", last_words(&exit.printed))),
        };
        Err(error.into())
    }

    fn advice(&self, error: &Message) -> Option<&'static str> {
        let code = error.field(field::CODE);
        let is_ours = error.field(field::ROUTINE) == "exec_stmt_raise"
            && error.field(field::CONTEXT).contains("reparent_loading.");
        (self.database.cluster.is_given() && (code == sqlstate::INSUFFICIENT_PRIVILEGE || is_ours))
            .then_some(THROWAWAY_CAN)
    }

    /// The reply to a request on a connection to the database of this `name`.
    fn forward(
        &mut self,
        session: &mut Session,
        request: &Request,
        name: &str,
    ) -> Result<Vec<Message>> {
        let mut reply = Vec::new();
        for statement in &request.statements {
            if !session.has_failed {
                reply.extend(self.execute(session, statement, name)?);
            }
        }
        if request.syncs && !awaits_copy(&reply) {
            reply.extend(session.sync()?);
        }
        Ok(request.reply(reply, session.transaction))
    }

    fn execute(
        &mut self,
        session: &mut Session,
        statement: &Statement,
        name: &str,
    ) -> Result<Vec<Message>> {
        let reading = dumps::read(&statement.sql)?;
        if reading.is_work {
            self.use_database(name)?;
        }
        if let Some(altered) = reading.altered_database.filter(|name| *name != self.database.name) {
            let first = self.altered_database.get_or_insert_with(|| altered.clone());
            refuse_second_database(first, &altered)?;
        }
        self.table_owners.extend(reading.table_owner);
        let adapted =
            statement.edited(&|sql| with_simulated_clock(&dumps::adapted(sql, &self.target)));
        let (reply, created) = session.execute(&adapted, reading.may_name_role)?;
        for role in created {
            self.script += &format!("CREATE ROLE {};\n", pg_escape::quote_identifier(&role));
        }
        if statement.is_copy_data() {
            self.script += &statement.copy_data();
        } else if statement.executes() && error_in(&reply).is_none() {
            let exported = dumps::exported(&statement.inlined(), &self.target);
            self.script.extend((!exported.is_empty()).then(|| terminated(&exported)));
        }
        Ok(reply)
    }

    /// The scenario's database has the name under which the schema first does any work.
    fn use_database(&mut self, name: &str) -> Result<()> {
        let first = self.database_name.get_or_insert_with(|| name.into());
        self.launcher.resource.database.clone_from(first);
        refuse_second_database(first, name)
    }
}

/// Whether the error only says that an earlier one has failed the transaction.
fn is_consequence(error: &Message) -> bool {
    error.field(field::CODE) == sqlstate::IN_FAILED_TRANSACTION
}

fn refuse_second_database(first: &str, name: &str) -> Result<()> {
    let why =
        || format!("it uses the database `{name}` besides another, and a scenario has only one");
    if first == name { Ok(()) } else { Err(Failure::input(why())) }
}
