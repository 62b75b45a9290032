//! The checker in a `#[test]`.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroU16;
use std::process::{ExitCode, Termination};

use clap::Parser;
use reparent_checker::Status;
use reparent_model::{Definition, Plan, Protocol};
use reparent_postgres::Host;
use reparent_reports::views::check::{Entry, Run};
use reparent_reports::{Detail, Findings, Format, render};
use reparent_scenarios::{Error, parse_scenario};

use crate::backends::design::Design;
use crate::flags::{Changes, SearchFlags, Shard, Warnings};
use crate::output::Progress;
use crate::registry::Registry;
use crate::{cli, output};

/// What a check has found. It displays as the command line's report.
#[derive(Clone, Debug)]
#[must_use = "a verdict fails no test until it is asserted"]
pub struct Verdicts {
    status: Status,
    report: String,
}

impl Verdicts {
    fn of(findings: &dyn Findings) -> Verdicts {
        Verdicts {
            status: findings.status(),
            report: render(findings, Format::Text, Detail::AllSteps),
        }
    }

    /// Whether the command would exit with 0. An inconclusive verdict is not as expected.
    pub fn are_as_expected(&self) -> bool {
        self.status == Status::AsExpected
    }

    /// # Panics
    ///
    /// With the report, unless the verdicts [are as expected](Verdicts::are_as_expected).
    #[track_caller]
    pub fn assert_as_expected(&self) {
        assert!(self.are_as_expected(), "\n{self}");
    }
}

impl fmt::Display for Verdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}

/// Returned from `main`, it prints the report and exits as the command would.
impl Termination for Verdicts {
    fn report(self) -> ExitCode {
        output::print_marked(&self.to_string()).unwrap_or_else(output::note);
        cli::exit_code(self.status)
    }
}

/// Checks a scenario.
#[derive(Parser)]
#[command(name = "check", no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    limits: SearchFlags,
    #[command(flatten)]
    warnings: Warnings,
    /// How many threads to use
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZeroU16,
}

impl Flags {
    const NONE: [&str; 0] = [];

    fn read(flags: impl IntoIterator<Item: Into<OsString>>) -> Result<Flags, Error> {
        let flags = Flags::try_parse_from(flags.into_iter().map(Into::into));
        flags
            .map_err(|error| Error::new(error.to_string().trim_start_matches("error: ").trim_end()))
    }
}

/// Explores every run of a scenario, given as its text. It writes no file.
///
/// # Errors
///
/// If the text is no scenario of `P`.
pub fn check<P: Protocol>(scenario: &str) -> Result<Verdicts, Error> {
    check_with::<P>(scenario, Flags::NONE)
}

/// As [`check`], with flags of the command: `--without`, `--with`, `--variant`, `--timeout`,
/// `--max-states`, `--max-memory`, `--no-reduce`, `--deny-warnings`, and `--threads`, which is 1 by default.
///
/// # Errors
///
/// If the text is no scenario of `P`, or a flag is bad.
pub fn check_with<P: Protocol>(
    scenario: &str,
    flags: impl IntoIterator<Item: Into<OsString>>,
) -> Result<Verdicts, Error> {
    check_definition(&Definition::of::<P>(), scenario, Flags::read(flags)?)
}

fn check_definition(
    definition: &Definition,
    scenario: &str,
    flags: Flags,
) -> Result<Verdicts, Error> {
    let Flags { changes, limits, warnings, threads } = flags;
    let scenario = parse_scenario("scenario", scenario)?;
    let plan = Plan::new(definition, &scenario, &changes.overrides())?;
    let mut options = limits.options();
    options.threads = threads.get().into();
    let _progress = Progress::of_search(1, "scenarios", &options);
    let mut entry =
        Entry { flags: changes.flags(), ..Entry::new(reparent_checker::check(plan, &options)) };
    entry.result.denies_warnings = warnings.deny_warnings;
    Ok(Verdicts::of(&Run { entries: vec![entry], ..Run::default() }))
}

/// Breaks each rule and repair of `P` in turn, in its [`Protocol::scenarios`]. Each is expected to
/// be caught, unless it is among [`Protocol::SURVIVORS`].
///
/// # Errors
///
/// If a scenario is bad, or there is no scenario or no rule.
pub fn mutate<P: Protocol>() -> Result<Verdicts, Error> {
    let mut registry = Registry::default();
    registry.add(Box::new(Design::new(Definition::of::<P>())));
    let mut scenarios = registry.bundled()?;
    scenarios.retain(|scenario| scenario.sustain.is_none() && !scenario.slow);
    if scenarios.is_empty() {
        return Err(Error::new(format!("{} has no scenario to break its rules in", P::NAME)));
    }
    let options = Flags::read(Flags::NONE)?.limits.options();
    let mutants = crate::mutate::mutate(
        &registry,
        &scenarios,
        &[],
        Shard::WHOLE,
        &Host::default(),
        &options,
    )?;
    if mutants.0.is_empty() {
        Err(Error::new("there is no rule to break"))
    } else {
        Ok(Verdicts::of(&mutants))
    }
}
