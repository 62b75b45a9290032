//! From a process's arguments to its exit code.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::FromArgMatches;
use itertools::Itertools;
use reparent_checker::{Options, Status};
use reparent_model::drivable::Drivable;
use reparent_model::{Definition, Protocol};
use reparent_scenarios::Error;

use crate::backend::Backend;
use crate::backends::design::Design;
use crate::backends::sql::Sql;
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
    pub fn definition(self, definition: Definition) -> Self {
        self.backend(Box::new(Design::new(definition)))
    }

    /// Adds any kind of thing to check.
    #[doc(hidden)]
    #[must_use]
    pub fn backend(mut self, backend: Box<dyn Backend>) -> Self {
        self.registry.add(backend);
        self
    }

    /// Adds the `definition` of `P`, whose scenarios `--client` can run on a real client.
    #[doc(hidden)]
    #[must_use]
    pub fn drivable<P: Drivable>(self, definition: Definition) -> Self {
        self.backend(Box::new(Design::drivable::<P>(definition)))
    }

    /// Adds the protocol `sql`, which runs a scenario's own code on a real PostgreSQL. It completes our own command line.
    #[doc(hidden)]
    #[must_use]
    pub fn sql(mut self) -> Self {
        self.registry.has_tour = true;
        self.backend(Box::new(Sql))
    }

    /// Runs the command that the process's arguments give.
    pub fn run(self) -> ExitCode {
        self.run_with(&Vec::from_iter(std::env::args_os()))
    }

    /// The same with these `arguments`, of which the first is the program's name.
    #[doc(hidden)]
    pub fn run_with(self, arguments: &[OsString]) -> ExitCode {
        if has_stray_login(arguments) {
            output::note(
                "error: a server's address goes after --on. It may hold a password, so it is not shown",
            );
            return ExitCode::from(BAD_INPUT);
        }
        let matches = grammar(&self.registry).get_matches_from(arguments);
        let line = CommandLine::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let matches = matches.subcommand().map_or(&matches, |(_, of_command)| of_command);
        let mut context = Context {
            registry: self.registry,
            matches,
            format: line.format,
            options: Options::default(),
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
fn has_stray_login(arguments: &[OsString]) -> bool {
    let words = arguments.iter().map(|word| word.to_string_lossy().into_owned());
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
