//! The commands, a file for each. `calibrate` is `latency --on`.

mod calibrate;
mod check;
mod completions;
mod conform;
mod explain;
mod hunt;
mod latency;
mod list;
mod mutate;
mod new;
mod repair;
mod replay;
mod report;
mod schema;
mod show;
mod simulate;

use std::num::NonZeroU16;
use std::path::Path;

use clap::{CommandFactory, Parser, Subcommand};
use reparent_checker::Status;
use reparent_reports::Format;

use crate::context::Context;
use crate::flags::formats;
use crate::output::Errors;
use crate::registry::Registry;
use crate::sweeps;

const EXIT_CODES: &str = "Exit codes: 0 every verdict is as expected; 1 one is not; \
                          2 bad usage or input; 3 inconclusive.";

/// The commands by the job that they do, as `--help` lists them.
const JOBS: [(&str, &[&str]); 5] = [
    ("Write a scenario", &["new", "list", "show", "schema"]),
    ("Check it", &["check", "simulate", "mutate", "conform", "report"]),
    ("Find a race, understand it and fix it", &["hunt", "replay", "explain", "repair"]),
    ("Measure", &["latency"]),
    ("Set up", &["completions"]),
];

const EXAMPLES: [(&str, &str); 5] = [
    ("check", "A tour of the bundled designs"),
    ("new sql mine.toml", "A scenario for your own schema and code"),
    ("check mine.toml --html report.html", "Every order of its steps, with each race drawn"),
    ("repair mine.toml", "The least locks that make it pass"),
    ("latency stamp --buckets 1000", "How long a move of 1,000 buckets takes"),
];

/// Finds the races in moving a node to a new parent, by trying every order of the steps.
#[derive(Debug, Parser)]
#[command(name = "reparent", version, after_help = EXIT_CODES)]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// How to print the results
    #[arg(long, global = true, value_parser = formats(), default_value = "text", display_order = 100)]
    pub(crate) format: Format,
    /// How many threads to use [default: one for each core]
    #[arg(long, global = true, value_name = "N", display_order = 100)]
    pub(crate) threads: Option<NonZeroU16>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Tries every order of the steps and faults of each scenario
    Check(check::Args),
    /// Breaks each rule or drops each lock in turn, to show which of them matter
    Mutate(mutate::Args),
    /// Runs each scenario under a simulated clock and network, once for each seed
    Simulate(simulate::Args),
    /// Tells a saved trace, or a scenario's shortest violation, step by step
    Replay(replay::Args),
    /// Makes up races for a protocol or for your operations, and saves each that fails
    Hunt(hunt::Args),
    /// Finds the least locks or isolation levels under which scenarios of sql pass
    Repair(repair::Args),
    /// Lists the races that could have led to a wrong state that you have seen
    Explain(explain::Args),
    /// Tests a check itself, against free runs of your code or against a real server
    Conform(conform::Args),
    /// Times a move on the simulated clock, by its size
    Latency(latency::Args),
    /// Runs check, mutate and latency, for one report that has them all
    Report(report::Args),
    /// Lists the operations, properties, rules, faults and bundled scenarios
    List(list::Args),
    /// Writes a commented scenario to start from
    New(new::Args),
    /// Prints a bundled scenario, to be copied
    Show(show::Args),
    /// Prints a JSON Schema of scenario files, for editors
    Schema,
    /// Prints a script that completes commands and flags in a shell
    Completions(completions::Args),
}

impl CommandLine {
    pub(crate) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let printed = match &self.command {
            Command::Check(args) => return args.run(context),
            Command::Mutate(args) => return args.run(context),
            Command::Simulate(args) => return args.run(context),
            Command::Replay(args) => return args.run(context),
            Command::Hunt(args) => return args.run(context),
            Command::Repair(args) => return args.run(context),
            Command::Explain(args) => return args.run(context),
            Command::Conform(args) => return args.run(context),
            Command::Latency(args) => return args.run(context),
            Command::Report(args) => return args.run(context),
            Command::List(args) => args.run(context),
            Command::New(args) => args.run(context),
            Command::Show(args) => args.run(context),
            Command::Schema => schema::run(context),
            Command::Completions(args) => args.run(context, grammar(&context.registry)),
        };
        Ok(printed.map(|()| Status::AsExpected)?)
    }
}

/// The commands and their flags, under the name by which the program was called.
pub(crate) fn grammar(registry: &Registry) -> clap::Command {
    let program = reparent_reports::PROGRAM.get_or_init(|| {
        let path = std::env::args_os().next().unwrap_or("reparent".into());
        Path::new(&path).file_stem().unwrap_or_default().to_string_lossy().into_owned()
    });
    let with_axes = |command| sweeps::add_axes(command, registry);
    let command = CommandLine::command().name(program.as_str());
    let template = help_template(&command, registry.has_tour);
    let command = command.help_template(template);
    command.mut_subcommand("latency", with_axes).mut_subcommand("report", with_axes)
}

/// clap has one heading for all commands, so this lists them itself. The examples are of our own protocols.
fn help_template(command: &clap::Command, has_examples: bool) -> String {
    let style = command.get_styles().get_header();
    let section = |title: &str, lines: String| format!("{style}{title}:{style:#}\n{lines}\n");
    let line = |name: &&str| {
        let about = command.find_subcommand(name).and_then(clap::Command::get_about);
        format!("  {name:<12} {}\n", about.expect("each command has a description"))
    };
    let jobs = JOBS.map(|(job, names)| section(job, names.iter().map(line).collect())).concat();
    let example = |(words, what)| format!("  {{name}} {words:<35} {what}\n");
    let examples = has_examples.then(|| section("Examples", EXAMPLES.map(example).concat()));
    format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{jobs}{}{style}Options:{style:#}\n{{options}}{{after-help}}\n",
        examples.unwrap_or_default()
    )
}
