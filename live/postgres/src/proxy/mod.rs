//! PostgreSQL as a process sees it: a proxy that speaks the wire protocol, and hands us each request.

mod connections;
mod decoder;
mod housekeeping;
mod parts;
pub(crate) mod psql;
pub(crate) mod startup;
pub(crate) mod transcript;
mod translation;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::RwLock;
use reparent_apps::failure::Result;
use reparent_apps::program::{Code, Program};
use reparent_apps::resource::Resource;

use self::connections::WireProxy;
use self::startup::Greeting;
use crate::wire::request::Request;

/// The characters to escape in a part of a URL.
const IN_URL: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// How the processes of one scenario reach its database.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) psql: PathBuf,
    /// The name by which they know the database.
    pub(crate) database: String,
    /// It is shared, so that a process can start before the database is ready.
    pub(crate) greeting: Arc<RwLock<Greeting>>,
}

impl Resource for Endpoint {
    type Request = Request;
    type Proxy = WireProxy;

    fn proxy(&self) -> Result<WireProxy> {
        WireProxy::new(self.greeting.clone())
    }

    fn set_environment(&self, command: &mut Command, port: u16) {
        // Our own PG variables are for `--on`, and would lead a client past the proxy.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(name);
        }
        let (secret, database) = (&*self.greeting.read().secret, &*self.database);
        let path = percent_encoding::utf8_percent_encode(database, IN_URL);
        command.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &port.to_string()),
            ("PGUSER", secret),
            ("PGPASSWORD", secret),
            ("PGDATABASE", database),
            ("PGSSLMODE", "disable"),
            ("PGGSSENCMODE", "disable"),
            ("PGCLIENTENCODING", "UTF8"),
            ("DATABASE_URL", &format!("postgresql://{secret}:{secret}@127.0.0.1:{port}/{path}")),
        ]);
    }

    fn interpreter(&self, script: &Program, file: Option<&Path>) -> Command {
        psql::command(&self.psql, script, file)
    }

    fn ignores_replies(program: &Program) -> bool {
        matches!(&program.code, Code::Script { text, .. } if psql::ignores_replies(text))
    }
}
