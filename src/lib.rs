//! The command line of `reparent`, as a library that takes a list of protocols.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     reparent::Cli::new().protocol::<reparent_protocols::Stamp>().run()
//! }
//! ```

mod args;
mod commands;
mod latency;
mod mutate;
mod output;
mod registry;
mod select;
mod step;
mod traces;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use reparent_model::Protocol;
use reparent_model::verdict::Standing;

use args::Args;
use registry::Registry;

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

    /// Adds a protocol.
    #[must_use]
    pub fn protocol<P: Protocol>(mut self) -> Self {
        self.registry.add::<P>();
        self
    }

    /// Runs the command that the process's arguments give.
    pub fn run(self) -> ExitCode {
        let command =
            Args::command().mut_subcommand("latency", |own| latency::add_axes(own, &self.registry));
        let matches = command.get_matches();
        let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        ExitCode::from(match commands::run(&self.registry, &args, &matches) {
            Ok(Standing::AsExpected) => 0,
            Ok(Standing::Unexpected) => 1,
            Ok(Standing::Undecided) => 3,
            Err(errors) => {
                errors.0.iter().for_each(|error| output::note(format_args!("error: {error}")));
                BAD_INPUT
            }
        })
    }
}

/// All that is wrong with the input, so that one run names every bad file.
struct Errors(Vec<reparent_scenarios::Error>);

impl From<reparent_scenarios::Error> for Errors {
    fn from(error: reparent_scenarios::Error) -> Self {
        Errors(vec![error])
    }
}
