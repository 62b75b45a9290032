//! From a process's arguments to its exit code.

use std::process::ExitCode;

use clap::FromArgMatches;
use itertools::Itertools;
use reparent_checker::{Status, Stop};
use reparent_model::drivable::Drivable;
use reparent_model::{Definition, Protocol};
use reparent_scenarios::Error;

use crate::commands::{CommandLine, grammar};
use crate::context::Context;
use crate::output;
use crate::registry::Registry;

/// The exit code for bad usage or input, which clap uses too.
const BAD_INPUT: u8 = 2;

/// The whole command line, over the protocols that it is given.
#[derive(Default)]
pub struct Cli {
    registry: Registry,
}

impl Cli {
    /// A command line that knows no protocol yet.
    pub fn new() -> Self {
        Cli::default()
    }

    /// Adds a protocol, with its [`Protocol::scenarios`].
    ///
    /// # Panics
    ///
    /// If it has one of that name.
    #[must_use]
    pub fn protocol<P: Protocol>(self) -> Self {
        self.definition(Definition::of::<P>())
    }

    /// The same for a protocol that another crate has compiled.
    #[doc(hidden)]
    #[must_use]
    pub fn definition(mut self, definition: Definition) -> Self {
        self.registry.add(definition, None);
        self
    }

    /// Adds the `definition` of `P`, whose scenarios `--client` can run on a real client.
    #[doc(hidden)]
    #[must_use]
    pub fn drivable<P: Drivable>(mut self, definition: Definition) -> Self {
        self.registry.add(definition, Some(reparent_clients::plan::<P>));
        self
    }

    /// Adds the protocol `sql`, which runs a scenario's own code on a real PostgreSQL.
    #[doc(hidden)]
    #[must_use]
    pub fn sql(mut self) -> Self {
        self.registry.has_sql = true;
        self
    }

    /// Runs the command that the process's arguments give.
    pub fn run(self) -> ExitCode {
        if has_stray_login() {
            output::note(
                "error: a server's address goes after --on. It may hold a password, so it is not shown",
            );
            return ExitCode::from(BAD_INPUT);
        }
        let matches = grammar(&self.registry).get_matches();
        let line = CommandLine::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let matches = matches.subcommand().map_or(&matches, |(_, of_command)| of_command);
        let mut context = Context {
            registry: self.registry,
            matches,
            format: line.format,
            stop: Stop::default(),
            host: reparent_postgres::Host::default(),
        };
        let threads = line.threads.map_or(0, |threads| threads.get().into());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool =
            pool.map_err(|error| Error::new(format!("cannot start threads: {error}")).into());
        match pool.and_then(|pool| pool.install(|| line.run(&mut context))) {
            Ok(status) => exit_code(status),
            Err(errors) => {
                errors.0.iter().for_each(|error| output::note(format_args!("error: {error}")));
                ExitCode::from(BAD_INPUT)
            }
        }
    }
}

/// Whether a URL with a user is anywhere but after `--on`. Any other error would quote it.
fn has_stray_login() -> bool {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    words.tuple_windows().any(|(before, word)| {
        let has_login = word.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
        has_login && before != "--on" && !word.starts_with("--on=")
    })
}

pub(crate) fn exit_code(status: Status) -> ExitCode {
    ExitCode::from(match status {
        Status::AsExpected => 0,
        Status::Unexpected => 1,
        Status::Undecided => 3,
    })
}
