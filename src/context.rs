//! What the commands have in common.

use std::path::{Path, PathBuf};

use clap::ArgMatches;
use itertools::Itertools;
use rayon::prelude::*;
use reparent_checker::{Options, ScenarioResult, Status, Trace};
use reparent_postgres::Host;
use reparent_reports::views::check::{Entry, Run, Skip};
use reparent_reports::views::mutate::Mutants;
use reparent_reports::{Detail, Findings, Format};
use reparent_scenarios::{Error, Overrides, Scenario};

use crate::backend::Job;
use crate::client::Clients;
use crate::flags::{Changes, Selection, Shard, Traces};
use crate::mutate::mutate;
use crate::output::{Errors, Progress, note, stop_on_interrupt};
use crate::publish::Files;
use crate::registry::Registry;
use crate::select::{Runner, Selected};
use crate::traces::{Archive, Save};

type Jobs = Vec<Box<dyn Job>>;

pub(crate) struct Context<'a> {
    pub(crate) registry: Registry,
    /// The command's own arguments. They hold the axes of `latency`, which depend on the protocols.
    pub(crate) matches: &'a ArgMatches,
    pub(crate) format: Format,
    /// The limits on each setup and each search.
    pub(crate) options: Options,
    /// Where the jobs run that need a server.
    pub(crate) host: Host,
}

impl Context<'_> {
    /// Refuses a format other than text.
    pub(crate) fn refuse_format(&self) -> Result<(), Error> {
        match self.format {
            Format::Text => Ok(()),
            format => Err(Error::new(format!("this command has no --format {}", format.name()))),
        }
    }

    /// Refuses report files that would lose data. From then on, `options` limit the work, and Ctrl-C ends it early.
    pub(crate) fn begin(
        &mut self,
        files: &Files,
        other: Option<&PathBuf>,
        options: Options,
    ) -> Result<(), Error> {
        let inputs =
            ["what", "profile"].into_iter().filter_map(|id| self.matches.try_get_raw(id).ok()?);
        files.refuse_bad(other, &Vec::from_iter(inputs.flatten().map(Path::new)))?;
        stop_on_interrupt(&options.deadline);
        self.options = options;
        Ok(())
    }

    /// Chooses the server for those of the `protocols` that need one.
    pub(crate) fn choose_server<'a>(
        &mut self,
        on: Option<&str>,
        protocols: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let needs_one = |name| self.registry.named(name).is_ok_and(|it| it.server().is_some());
        if on.is_some() && !protocols.into_iter().any(needs_one) {
            return Err(Error::new(
                "here, --on is for scenarios of sql; `replay` and `conform` take the others to a server",
            ));
        }
        self.host = Host::new(on, self.options.deadline.untimed())?;
        Ok(())
    }

    /// The jobs that were asked for, with their scenarios as they are written, and those that are skipped.
    /// It chooses their server too.
    pub(crate) fn plan(
        &mut self,
        selection: &Selection,
        overrides: &Overrides,
        runner: Runner,
        on: Option<&str>,
    ) -> Result<(Jobs, Selected), Errors> {
        let mut selected = Selected::new(&self.registry, selection, runner)?;
        let jobs = selected.plan(&self.registry, overrides, &self.options)?;
        self.choose_server(on, selected.scenarios.iter().map(|it| &*it.protocol.value))?;
        if selection.what.is_empty() {
            let share = if selection.shard == Shard::WHOLE { "" } else { "a share of " };
            let count = jobs.len();
            note(format_args!(
                "No scenario is named, so this runs {share}the bundled ones ({count})."
            ));
        }
        Ok((jobs, selected))
    }

    /// The one scenario that `what` names, for a `command` that takes no more.
    pub(crate) fn one_job(
        &mut self,
        what: &str,
        overrides: &Overrides,
        command: &str,
    ) -> Result<Box<dyn Job>, Errors> {
        let (mut jobs, _) =
            self.plan(&Selection::of(&[what.into()]), overrides, Runner::Checker, None)?;
        let why = format!("`{command}` takes one scenario, and `{what}` has {}", jobs.len());
        Ok(jobs.pop().filter(|_| jobs.is_empty()).ok_or(Error::new(why))?)
    }

    pub(crate) fn check(
        &self,
        jobs: &[Box<dyn Job>],

        denies_warnings: bool,
        fails_fast: bool,
    ) -> Result<(Vec<ScenarioResult>, Vec<Skip>), Errors> {
        let mut options = self.options.clone();
        options.threads = (rayon::current_num_threads() / jobs.len().max(1)).max(1);
        options.fails_fast = fails_fast;
        options.on_violation = Some(announce);
        let progress = Progress::of_search(jobs.len(), "scenarios", &options);
        options.deadline = self.options.deadline.child();
        let has_failed =
            || options.deadline.is_interrupted() && !self.options.deadline.is_interrupted();
        let check = |job: &dyn Job| {
            let _turn = self.host.take_turn();
            let timed =
                &Options { deadline: options.deadline.within(options.timeout), ..options.clone() };
            let check = || job.load(&self.host.until(&timed.deadline))?.check(timed);
            let mut result = (!has_failed()).then(check).transpose()?;
            progress.advance();
            result.iter_mut().for_each(|result| result.denies_warnings = denies_warnings);
            if fails_fast && result.as_ref().is_some_and(|it| it.status() == Status::Unexpected) {
                options.deadline.interrupt();
                return Ok(result);
            }
            Ok(result.filter(|result| !(has_failed() && result.coverage.is_interrupted())))
        };
        let results: Vec<_> = jobs.par_iter().with_max_len(1).map(|job| check(&**job)).collect();
        let (results, errors): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
        let left_out = jobs.iter().zip(&results).filter(|(_, result)| result.is_none());
        let names = left_out.map(|(job, _)| job.scenario().name.clone());
        let skipped = names.map(|scenario| Skip { scenario, why: "--fail-fast".into() }).collect();
        if errors.is_empty() {
            Ok((results.into_iter().flatten().collect(), skipped))
        } else {
            Err(Errors(errors))
        }
    }

    pub(crate) fn mutate(
        &self,
        scenarios: &[Scenario],
        only: &[String],
        shard: Shard,
    ) -> Result<Mutants, Error> {
        mutate(&self.registry, scenarios, only, shard, &self.host, &self.options)
    }

    /// Prints and writes the reports.
    pub(crate) fn publish(&self, findings: &dyn Findings, files: &Files) -> Result<Status, Errors> {
        self.publish_after(Ok(()), findings, files, Detail::KeySteps)
    }

    /// The same, once the traces have been saved.
    pub(crate) fn save_and_publish(
        &self,
        mut findings: impl Findings + Save,
        files: &Files,
        traces: &Traces,
    ) -> Result<Status, Errors> {
        let saved = findings.save(&mut Archive::new(traces));
        self.publish_after(saved, &findings, files, traces.detail())
    }

    /// It prints even if an `earlier` file, or one of its own, cannot be written.
    pub(crate) fn publish_after(
        &self,
        earlier: Result<(), Error>,
        findings: &dyn Findings,
        files: &Files,
        detail: Detail,
    ) -> Result<Status, Errors> {
        let errors = Vec::from_iter(earlier.err().into_iter().chain(files.publish(
            findings,
            self.format,
            detail,
        )));
        if errors.is_empty() { Ok(findings.status()) } else { Err(Errors(errors)) }
    }
}

/// The results of `check` or `simulate`, with the flags that a command must repeat to get them again.
pub(crate) fn findings(
    results: Vec<ScenarioResult>,
    skipped: Vec<Skip>,
    changes: &Changes,
    clients: Option<&Clients>,
) -> Result<Run, Error> {
    if results.is_empty() {
        return Err(Error::new("there is nothing to run in this shard"));
    }
    let client = clients.map(Clients::flags).unwrap_or_default();
    let entry =
        |result| Entry { flags: changes.flags(), client: client.clone(), ..Entry::new(result) };
    Ok(Run { entries: results.into_iter().map(entry).collect(), skipped, is_tour: false })
}

fn announce(scenario: &str, property: &str, trace: Option<&Trace>) {
    let (verb, steps) = trace.map_or(("shows", String::new()), |trace| {
        ("saves", format!("\n\n{}", reparent_reports::found(trace)))
    });
    note(format_args!(
        "{scenario}: a run violates {property}. The search goes on; Ctrl-C {verb} its trace.{steps}"
    ));
}
