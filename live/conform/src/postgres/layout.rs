//! The SQL that gives the model's databases a place of their own on a server, and takes it away.

use pg_escape::quote_identifier;
use reparent_model::postgres::{Failure, Schema, Statement, sql};

use super::gate;

/// A role, and a schema for each database.
#[derive(Clone)]
pub(super) struct Layout {
    /// The role's name, with which each schema's begins. It needs no quotes.
    pub(super) name: String,
    pub(super) databases: Vec<Schema>,
    /// The schema that has the `ltree` extension.
    pub(super) ltree: String,
}

impl Layout {
    pub(super) fn position(&self, database: &str) -> Result<usize, Failure> {
        let found = self.databases.iter().position(|schema| schema.name() == database);
        found.ok_or_else(|| Failure::Invalid(format!("there is no database `{database}`").into()))
    }

    pub(super) fn schema(&self, database: usize) -> String {
        format!("{}_{database}", self.name)
    }

    pub(super) fn search(&self, database: usize) -> String {
        format!("SET search_path = {}, {}", self.schema(database), quote_identifier(&self.ltree))
    }

    /// The tables belong to whoever runs this, and the role may only use them. So row-level
    /// security applies to it.
    pub(super) fn create(&self) -> Vec<String> {
        let role = &self.name;
        let mut all =
            vec![format!("CREATE ROLE {role} NOLOGIN"), format!("GRANT {role} TO CURRENT_USER")];
        for (index, database) in self.databases.iter().enumerate() {
            let schema = self.schema(index);
            all.extend([format!("CREATE SCHEMA {schema}"), self.search(index)]);
            all.extend(sql::schema(database));
            all.extend([
                format!("GRANT USAGE ON SCHEMA {schema} TO {role}"),
                format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"),
                format!("GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA {schema} TO {role}"),
            ]);
        }
        all
    }

    /// What a session begins with. No setting of the user's or the server's may change its replies.
    pub(super) fn enter(&self, database: usize) -> Vec<String> {
        vec![
            format!("SET ROLE {}", self.name),
            self.search(database),
            "SET default_transaction_isolation = 'read committed'".into(),
            "SET row_security = on".into(),
            "SET lock_timeout = 0".into(),
        ]
    }

    /// The functions through which statements pause.
    pub(super) fn create_gates(&self) -> Vec<String> {
        let create = |database| [self.search(database), gate::CREATE_FUNCTION.into()];
        (0..self.databases.len()).flat_map(create).collect()
    }

    /// The statement, made to pause at any gate that is closed.
    pub(super) fn gated(&self, database: usize, statement: &Statement) -> String {
        match statement {
            Statement::AdvisoryLock(_) => {
                format!(
                    "{} WHERE (SELECT {}('snapshot', 0) = 0)",
                    self.statement(database, statement),
                    gate::FUNCTION
                )
            }
            _ => sql::with_pauses(&self.databases[database], statement, gate::FUNCTION),
        }
    }

    pub(super) fn statement(&self, database: usize, statement: &Statement) -> String {
        match statement {
            // All schemas of a database share its advisory locks.
            Statement::AdvisoryLock(key) => {
                format!("SELECT pg_advisory_xact_lock(hashtextextended(current_schema(), {key}))")
            }
            _ => sql::statement(&self.databases[database], statement),
        }
    }

    pub(super) fn remove(&self) -> Vec<String> {
        let drop = |index| format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema(index));
        (0..self.databases.len())
            .map(drop)
            .chain([format!("DROP ROLE IF EXISTS {}", self.name)])
            .collect()
    }
}
