//! The roles that a schema has named, and the one that the actors have.

use std::collections::BTreeSet;

use pg_escape::{quote_identifier, quote_literal};
use reparent_apps::failure::{Failure, Result};
use reparent_checker::{Warning, WarningKind};
use reparent_scenarios::{Error, Located};

use crate::connect::connection::Connection;
use crate::isolation::Isolation;
use crate::plan::Plan;
use crate::rewrite::tokens::tokens;
use crate::sandbox::database::{Database, Settings, THROWAWAY_CAN};
use crate::wire::message::{error_in, field};

/// Lets the owner take on each role of the schema, also one that another check has made.
pub(super) fn join_all(admin: &mut Connection, database: &Database) -> Result<()> {
    let reply = admin.ask(&format!(
        "SELECT reparent_loading.join_role(rolname) FROM pg_authid r WHERE reparent_loading.is_ours(oid) AND ({} OR EXISTS (
           SELECT FROM pg_shdepend JOIN pg_database d ON d.oid = dbid WHERE refobjid = r.oid AND datname = current_database()))
         ORDER BY oid;
         SELECT reparent_loading.refuse_clash()",
        !database.cluster.is_given()
    ))?;
    error_in(&reply).map_or(Ok(()), |error| {
        Err(Failure::input(format!("{}. {THROWAWAY_CAN}", error.field(field::MESSAGE))))
    })
}

/// Gives the controller, and the role that stands for a superuser, the use of all that the schema has made.
pub(super) fn grant_all(admin: &mut Connection, database: &Database) -> Result<()> {
    admin.run(&include_str!("../queries/grant_all.sql").replace("$owner", &database.owner))
}

/// Decides whom the actors log in as, and with which settings. Gives a warning if the schema has an
/// isolation level that so applies to none of them.
pub(super) fn choose_actor(
    plan: &Plan,
    database: &mut Database,
    admin: &mut Connection,
    table_owners: &BTreeSet<String>,
    script: &str,
) -> Result<Option<Warning>> {
    // With no role named, the actors stand for the one that owns the tables.
    let only_owner = table_owners.first().filter(|_| table_owners.len() == 1);
    let role = plan.role.as_ref().map(|role| &role.value).or(only_owner);
    let is_given = database.cluster.is_given();
    database.settings = settings(admin, None, is_given)?;
    for role in [Some(&database.owner).filter(|_| plan.role.is_none()), role].into_iter().flatten()
    {
        // What is set for our owner is the schema's on any server.
        database.actor_settings.extend(settings(
            admin,
            Some(role),
            is_given && *role != database.owner,
        )?);
    }
    if let Some(role) = &plan.role {
        take_on(role, database, admin, script).map_err(|failure| match failure {
            Failure::Input(error) => error.at(role.line).within(&plan.spec.scenario.name).into(),
            failure => failure,
        })?;
    }
    grant_all(admin, database)?;
    let levels = admin.texts(&format!(
        "SELECT rolname FROM pg_db_role_setting JOIN pg_authid r ON r.oid = setrole, pg_database d
         WHERE datname = current_database() AND (setdatabase = d.oid OR setdatabase = 0 AND NOT {is_given})
           AND r.oid <> datdba AND setconfig::text LIKE '%default_transaction_isolation=%'
         ORDER BY 1"
    ))?;
    let is_settled = plan.role.is_some() || plan.isolation.is_some();
    let other = levels.into_iter().flatten().find(|name| !is_settled && Some(name) != role);
    Ok(other.map(|name| {
        let message = format!(
            "the schema gives the role {name} an isolation level, and the actors are not that role; set \
             `settings.role` or `settings.isolation`"
        );
        Warning::new(WarningKind::OtherRole, 0, message)
    }))
}

fn take_on(
    role: &Located<String>,
    database: &mut Database,
    admin: &mut Connection,
    script: &str,
) -> Result<()> {
    let (name, quoted) = (&role.value, quote_identifier(&role.value));
    let known =
        admin.texts("SELECT rolname FROM pg_authid WHERE oid >= 16384 OR rolsuper")?.concat();
    if !known.contains(name) {
        let named = known.iter().map(String::as_str).filter(|name| !name.starts_with("reparent_"));
        return Err(Error::unknown("role", name, named).into());
    } else if let Some(row) = admin.texts(include_str!("../queries/unowned_definers.sql"))?.first()
    {
        return Err(Failure::input(format!(
            "{} runs as its owner, and that decides whether forced row-level security binds it. The schema \
             names no owner, so add ALTER FUNCTION … OWNER TO",
            row[0]
        )));
    } else if !database.cluster.is_given() {
        database.actor.clone_from(name);
        return admin.run(&format!("ALTER ROLE {quoted} LOGIN CONNECTION LIMIT -1"));
    }
    // A role of this name may be shared with another check, so it gets no password, and the actors
    // log in as a member of it.
    let join = format!("SELECT reparent_loading.join_role({})", quote_literal(name));
    let why = if admin.texts(&join)?[0][0] != "t" {
        format!("the server has a role {name} of its own")
    } else if tokens(script).unwrap_or_default().iter().any(|token| token.word() == "session_user")
    {
        format!("the schema reads `session_user`, so the actors must log in as {name} itself")
    } else {
        database.actor = format!("{}_actor", database.owner);
        database.actor_settings.insert(0, ("role".into(), name.clone()));
        return admin.run(&format!("GRANT {quoted} TO {}", database.actor));
    };
    Err(Failure::input(format!("{why}. {THROWAWAY_CAN}")))
}

/// What the schema has set for a role, or for the database, as far as any session may set it too.
fn settings(admin: &mut Connection, role: Option<&String>, is_given: bool) -> Result<Settings> {
    let role =
        role.map_or("0".into(), |role| format!("to_regrole(quote_ident({}))", quote_literal(role)));
    // On a given server, what holds for every database is not the schema's.
    let whose =
        format!("setrole = {role} AND (setdatabase = d.oid OR setdatabase = 0 AND NOT {is_given})");
    let rows = admin.texts(&format!(
        "SELECT setting FROM pg_db_role_setting, unnest(setconfig) setting, pg_database d
         WHERE datname = current_database() AND {whose} AND split_part(setting, '=', 1) NOT IN (
           SELECT name FROM pg_settings WHERE context <> 'user' OR name = 'client_encoding')
         ORDER BY setdatabase"
    ))?;
    let pairs = rows.iter().filter_map(|row| row[0].split_once('='));
    Ok(pairs.map(|(name, value)| (name.into(), value.into())).collect())
}

/// The level at which an actor's session begins. A default of the server's own does not count, so
/// that a scenario has one verdict on every server.
pub(super) fn isolation(actor: &mut Connection) -> Result<Isolation> {
    // Reading `pg_settings` takes some milliseconds.
    let own = Isolation::of_sql(&actor.texts("SHOW default_transaction_isolation")?[0][0]);
    if own == Isolation::default() {
        return Ok(own);
    }
    let level = actor.texts(
        "SELECT setting FROM pg_catalog.pg_settings
         WHERE name = 'default_transaction_isolation' AND source IN ('database', 'user', 'database user', 'client')",
    )?;
    Ok(level.first().map_or(Isolation::default(), |row| Isolation::of_sql(&row[0])))
}

/// The scenario's roles, and the settings of its database. No reset puts these back, and no event
/// trigger tells of a change to them.
pub(crate) struct RoleDefinitions(Vec<Vec<String>>);

impl RoleDefinitions {
    pub(crate) fn read(admin: &mut Connection) -> Result<RoleDefinitions> {
        admin.texts(include_str!("../queries/role_definitions.sql")).map(RoleDefinitions)
    }

    /// Fails if they are no longer as they were read.
    pub(crate) fn verify(&self, admin: &mut Connection) -> Result<()> {
        let now = RoleDefinitions::read(admin)?.0;
        let mut changed =
            now.iter().chain(&self.0).filter(|row| !now.contains(row) || !self.0.contains(row));
        changed.next().map_or(Ok(()), |row| {
            Err(Failure::input(format!(
                "an operation alters {}, and such a change cannot be reset between runs",
                row[0]
            )))
        })
    }
}
