//! From a process's arguments to its exit code.

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use itertools::Itertools;
use reparent_model::Protocol;
use reparent_model::runner::Drivable;
use reparent_model::verdict::Standing;

use crate::args::Args;
use crate::registry::Registry;
use crate::{commands, latency, output};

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
    pub fn protocol<P: Protocol>(mut self) -> Self {
        assert!(self.registry.named(P::NAME).is_err(), "two protocols are named `{}`", P::NAME);
        self.registry.add::<P>();
        self
    }

    /// Adds a protocol whose scenarios `--client` can run on a real client.
    #[doc(hidden)]
    #[must_use]
    pub fn drivable<P: Drivable>(self) -> Self {
        let mut cli = self.protocol::<P>();
        cli.registry.allow_client::<P>();
        cli
    }

    /// Runs the command that the process's arguments give.
    pub fn run(mut self) -> ExitCode {
        if has_stray_login() {
            output::note(
                "error: a server's address goes after --on. It may hold a password, so it is not shown",
            );
            return ExitCode::from(BAD_INPUT);
        }
        let matches = grammar(&self.registry).get_matches();
        let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        match commands::run(&mut self.registry, &args, &matches) {
            Ok(standing) => exit_code(standing),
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

pub(crate) fn exit_code(standing: Standing) -> ExitCode {
    ExitCode::from(match standing {
        Standing::AsExpected => 0,
        Standing::Unexpected => 1,
        Standing::Undecided => 3,
    })
}

/// The commands and their flags, under the name by which the program was called.
pub(crate) fn grammar(registry: &Registry) -> clap::Command {
    let program = reparent_reports::PROGRAM.get_or_init(|| {
        let path = std::env::args_os().next().unwrap_or("reparent".into());
        Path::new(&path).file_stem().unwrap_or_default().to_string_lossy().into_owned()
    });
    let with_axes = |command| latency::add_axes(command, registry);
    Args::command()
        .name(program.as_str())
        .mut_subcommand("latency", with_axes)
        .mut_subcommand("report", with_axes)
}
