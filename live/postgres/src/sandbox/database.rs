//! A database of our own on a server, and the sessions that are opened on it.
//!
//! The scenario's code runs only in sessions that have logged in as a role of ours. On a given
//! server none of those is a superuser, so the server itself keeps the code inside this database.

use pg_escape::{quote_identifier, quote_literal};
use reparent_apps::cleanup::Cleanup;
use reparent_apps::digest::Digest;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::timeout::Timeout;

use crate::connect::address::Address;
use crate::connect::connection::{Connection, concurrently};
use crate::connect::host::Cluster;
use crate::connect::login::verifier;
use crate::wire::message::{Message, error_in};

const OLDEST_VERSION: u32 = 13;

/// How a message ends that refuses something on a given server.
pub(crate) const THROWAWAY_CAN: &str = "With --on, a scenario may change nothing outside its own database, so its \
    code has no superuser's rights and takes on none of the server's roles. The throwaway server can do it: leave out --on";

/// A server's own timers, and work that is spread over several processes, would make a run depend on
/// more than its steps.
pub(crate) const REPEATABLE: [(&str, &str); 5] = [
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
];

/// Our own queries need these, whatever the schema has set for the database.
const OWN_QUERIES: [(&str, &str); 5] = [
    ("role", "none"),
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("standard_conforming_strings", "on"),
];

/// With these, no name leads to a function of the schema, and none of its triggers fires.
const ADMIN: [(&str, &str); 2] =
    [("search_path", "pg_catalog"), ("session_replication_role", "replica")];

pub(crate) type Settings = Vec<(String, String)>;

pub(crate) struct Database {
    pub(crate) name: String,
    /// The role that owns all in it, and runs the schema and the setup.
    pub(crate) owner: String,
    /// The role that the actors log in as.
    pub(crate) actor: String,
    /// What the schema has set for the database, and for the role that the actors stand for.
    pub(crate) settings: Settings,
    pub(crate) actor_settings: Settings,
    /// The server's major version.
    pub(crate) version: u32,
    /// The ParameterStatus messages of the owner's first login.
    pub(crate) parameters: Vec<Message>,
    pub(crate) timeout: Timeout,
    /// Where our roles log in, with their password.
    login: Address,
    _removal: Cleanup,
    /// It comes last, so that a throwaway server outlasts the removal.
    pub(crate) cluster: Cluster,
}

impl Database {
    pub(crate) fn new_name() -> String {
        format!("reparent_{:016x}", rand::random::<u64>())
    }

    /// A new database, and the superuser's session on it, which has run `preparation`. `schema` tells this
    /// scenario's roles from those of the same names in another check.
    pub(crate) fn create(
        cluster: Cluster,
        name: String,
        schema: Digest,
        preparation: &str,
        timeout: &Timeout,
    ) -> Result<(Database, Connection)> {
        let address = cluster.address().clone();
        let mut admin = as_superuser(&address)?;
        let version = admin.texts("SHOW server_version_num")?[0][0].parse().unwrap_or(0) / 10_000;
        if version < OLDEST_VERSION {
            let why = format!("{address} is older than version {OLDEST_VERSION}");
            return Err(Failure::input(why));
        }
        let password = format!("{:032x}", rand::random::<u128>());
        let removal = (address.clone(), name.clone());
        let _removal = Cleanup::new(move || remove(&removal.0, &removal.1, true));
        let login = format!("LOGIN PASSWORD {}", quote_literal(&verifier(&password)));
        let rights = if cluster.is_given() { "BYPASSRLS" } else { "SUPERUSER" };
        let roles = format!(
            "CREATE ROLE {name} {login}; COMMENT ON ROLE {name} IS '{schema:x}'; CREATE ROLE {name}_actor {login};
             CREATE ROLE {name}_unbound BYPASSRLS ROLE {name};
             CREATE ROLE {name}_controller {login} {rights} IN ROLE {name}, {name}_actor;
             ALTER ROLE {name}_controller SET session_replication_role = replica"
        );
        run_or_refuse(&mut admin, &address, &roles)?;
        create_database(&mut admin, &cluster, &name, &name, "template0 ENCODING 'UTF8'")?;
        let login = address.with_login(&name, &password);
        let is_given = cluster.is_given();
        let ((login, parameters), prepared) = concurrently(
            || if is_given { admitted(login, &mut admin) } else { logged_in(login, timeout) },
            || {
                let mut prepared = as_admin(&address, &name, timeout)?;
                prepared.run(preparation).map(|()| prepared)
            },
        )?;
        let database = Database {
            owner: name.clone(),
            actor: name.clone(),
            name,
            settings: Settings::new(),
            actor_settings: Settings::new(),
            version,
            parameters,
            timeout: timeout.clone(),
            login,
            _removal,
            cluster,
        };
        Ok((database, prepared))
    }

    /// Another database with the same contents and the same roles. No session may be open on this one.
    pub(crate) fn copy(&self) -> Result<Database> {
        let (address, name) = (self.cluster.address().clone(), format!("{}_copy", self.name));
        let mut admin = as_superuser(&address)?;
        let removal = name.clone();
        let _removal = Cleanup::new(move || remove(&address, &removal, false));
        create_database(&mut admin, &self.cluster, &name, &self.owner, &self.name)?;
        Ok(Database { name, _removal, ..self.on(self.cluster.clone()) })
    }

    /// The same database on its own server or on a copy of that. To drop the result removes nothing.
    pub(crate) fn on(&self, cluster: Cluster) -> Database {
        Database {
            name: self.name.clone(),
            owner: self.owner.clone(),
            actor: self.actor.clone(),
            settings: self.settings.clone(),
            actor_settings: self.actor_settings.clone(),
            version: self.version,
            parameters: self.parameters.clone(),
            timeout: self.timeout.clone(),
            login: if cluster.is_given() {
                self.login.clone()
            } else {
                self.login.on(cluster.address())
            },
            _removal: Cleanup::new(|| ()),
            cluster,
        }
    }

    /// The superuser's session, for SQL of ours that can call none of the scenario's code.
    pub(crate) fn as_admin(&self) -> Result<Connection> {
        as_admin(self.cluster.address(), &self.name, &self.timeout)
    }

    pub(crate) fn as_owner(&self) -> Result<Connection> {
        self.open(&self.owner, &[], &[&REPEATABLE[..], &[("lock_timeout", "10s")]].concat())
    }

    /// An actor's session. The `overrides` are those that RESET goes back to.
    pub(crate) fn as_actor(&self, overrides: &[(&str, &str)]) -> Result<Connection> {
        self.open(&self.actor, &[&self.settings, &self.actor_settings], overrides)
    }

    /// The session that resets tables and runs the properties. It sees every row, and fires no trigger.
    pub(crate) fn as_controller(&self) -> Result<Connection> {
        let role = format!("{}_controller", self.owner);
        self.open(&role, &[&self.settings], &[&REPEATABLE[..], &OWN_QUERIES].concat())
    }

    /// Makes an `assignment` to a parameter that only a superuser may set, for each new session of an actor.
    pub(crate) fn set_for_actors(&self, admin: &mut Connection, assignment: &str) -> Result<()> {
        let (actor, name) = (quote_identifier(&self.actor), &self.name);
        admin.run(&format!("ALTER ROLE {actor} IN DATABASE {name} SET {assignment}"))
    }

    fn open(
        &self,
        role: &str,
        set: &[&Settings],
        overrides: &[(&str, &str)],
    ) -> Result<Connection> {
        let set = set.iter().copied().flatten().map(|(name, value)| (&**name, &**value));
        let settings = Vec::from_iter(set.chain([NO_FLUSH]).chain(overrides.iter().copied()));
        let mut login = self.login.clone();
        login.user = role.into();
        Connection::open(&login, &self.name, &settings, &self.timeout)
    }
}

const NO_FLUSH: (&str, &str) = ("synchronous_commit", "off");

fn as_admin(address: &Address, database: &str, timeout: &Timeout) -> Result<Connection> {
    let settings = [&REPEATABLE[..], &OWN_QUERIES, &ADMIN, &[NO_FLUSH]].concat();
    Connection::open(address, database, &settings, timeout)
}

/// It is not interrupted, or a database might appear after its removal.
fn as_superuser(address: &Address) -> Result<Connection> {
    let (settings, timeout) = (&[REPEATABLE, OWN_QUERIES].concat(), Timeout::default());
    let mut admin = Connection::open(address, &address.database, settings, &timeout)?;
    if admin.texts("SET search_path = pg_catalog; SHOW is_superuser")?[0][0] != "on" {
        return Err(Failure::input(format!(
            "{} is no superuser on {address}. A check needs one, to make its roles and to add pauses \
             to functions. Without --on, it starts a server of its own",
            address.user
        )));
    }
    Ok(admin)
}

fn run_or_refuse(admin: &mut Connection, address: &Address, sql: &str) -> Result<()> {
    error_in(&admin.ask(sql)?)
        .map_or(Ok(()), |error| Err(Failure::input(format!("{address}: {}", error.complaint()))))
}

fn create_database(
    admin: &mut Connection,
    cluster: &Cluster,
    name: &str,
    owner: &str,
    template: &str,
) -> Result<()> {
    let create = format!("CREATE DATABASE {name} OWNER {owner} TEMPLATE {template}");
    run_or_refuse(admin, cluster.address(), &create)?;
    // The server's other users have no business in it.
    let private = format!(
        "REVOKE CONNECT ON DATABASE {name} FROM PUBLIC; GRANT CONNECT ON DATABASE {name} TO {owner}_actor"
    );
    if cluster.is_given() { admin.run(&private) } else { Ok(()) }
}

/// `login`, and the parameters that the server gives a session of it.
fn logged_in(login: Address, timeout: &Timeout) -> Result<(Address, Vec<Message>)> {
    let parameters = Connection::open(&login, &login.user, &[], timeout)?.parameters;
    Ok((login, parameters))
}

/// Where a given server lets our role in. Over a socket, most servers let in only the system's own
/// users, and take passwords on the loopback address.
fn admitted(login: Address, admin: &mut Connection) -> Result<(Address, Vec<Message>)> {
    let timeout = admin.timeout.clone();
    let attempt = |login| logged_in(login, &timeout);
    let listens = "SELECT WHERE current_setting('listen_addresses') ~ '\\*|localhost|127\\.0\\.0\\.1|0\\.0\\.0\\.0'";
    let has_loopback = login.socket().is_some() && !admin.rows(listens)?.is_empty();
    let first = attempt(login.clone());
    let second = |first| if has_loopback { attempt(login.on_loopback()) } else { Err(first) };
    first.or_else(second).map_err(|failure| {
        Failure::input(format!(
            "{failure}. A check makes roles of its own for the scenario's code, and pg_hba.conf must \
             let them in by password. The throwaway server needs no such rule: leave out --on"
        ))
    })
}

/// Drops a database with any copy of it, which its roles would still own.
fn remove(address: &Address, name: &str, with_roles: bool) {
    let attempt = || {
        let mut admin = as_superuser(address)?;
        let own = format!(
            "SELECT datname, datistemplate FROM pg_database WHERE datname IN ('{name}', '{name}_copy')"
        );
        for row in admin.texts(&own)? {
            if row[1] == "t" {
                admin.run(&format!("ALTER DATABASE {} IS_TEMPLATE false", row[0]))?;
            }
            admin.run(&format!("DROP DATABASE {} WITH (FORCE)", row[0]))?;
        }
        if with_roles {
            // Two commits, so that of two checks that end at once, the later sees the other's roles gone.
            admin.run(&include_str!("../queries/drop_own_roles.sql").replace("$owner", name))?;
            admin.run(include_str!("../queries/drop_named_roles.sql"))?;
        }
        Ok::<_, Failure>(())
    };
    if let Err(failure) = attempt() {
        eprintln!("The database {name} and its roles may be left on {address}: {failure}");
    }
}
