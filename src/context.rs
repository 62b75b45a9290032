//! What the commands have in common.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::ArgMatches;
use itertools::Itertools;
use rayon::prelude::*;
use reparent_checker::{Options, ScenarioResult, Status, Stop};
use reparent_model::Patience;
use reparent_postgres::Host;
use reparent_reports::views::check::{Entry, Run, Skip};
use reparent_reports::views::mutate::Mutants;
use reparent_reports::{Detail, Findings, Format};
use reparent_scenarios::{Error, Scenario};

use crate::backend::Job;
use crate::client::Clients;
use crate::flags::{Changes, Limits, Selection, Shard, Traces};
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
    pub(crate) stop: Stop,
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

    /// Refuses report files that would lose data, and from then on has Ctrl-C end the work early.
    /// That, `--timeout` and `--duration` also end a long setup.
    pub(crate) fn begin(&mut self, files: &Files, other: Option<&PathBuf>) -> Result<(), Error> {
        self.refuse_bad_files(files, other)?;
        stop_on_interrupt(&self.stop);
        let limit = |id| self.matches.try_get_one::<Duration>(id).ok().flatten().copied();
        let deadline = limit("duration").and_then(|time| Instant::now().checked_add(time));
        let patience = Patience { stop: self.stop.clone(), timeout: limit("timeout"), deadline };
        self.registry.limit_setups(&patience);
        Ok(())
    }

    pub(crate) fn refuse_bad_files(
        &self,
        files: &Files,
        other: Option<&PathBuf>,
    ) -> Result<(), Error> {
        let inputs =
            ["what", "profile"].into_iter().filter_map(|id| self.matches.try_get_raw(id).ok()?);
        files.refuse_bad(other, &Vec::from_iter(inputs.flatten().map(Path::new)))
    }

    /// Chooses the server for those of `jobs` that need one.
    pub(crate) fn choose_server(
        &mut self,
        on: Option<&str>,
        jobs: &[Box<dyn Job>],
    ) -> Result<(), Error> {
        if on.is_some() && !jobs.iter().any(|job| self.registry.server(job.scenario()).is_some()) {
            return Err(Error::new(
                "here, --on is for scenarios of sql; `replay` and `conform` take the others to a server",
            ));
        }
        self.host = Host::new(on, self.stop.clone())?;
        Ok(())
    }

    pub(crate) fn options(&self, limits: &Limits) -> Options {
        let mut options = limits.options();
        options.stop = self.stop.clone();
        options
    }

    /// The jobs that were asked for, and the scenarios that are skipped.
    pub(crate) fn plan(
        &self,
        selection: &Selection,
        changes: &Changes,
        runner: Runner,
    ) -> Result<(Jobs, Vec<Skip>), Errors> {
        let mut selected = Selected::new(&self.registry, selection, runner)?;
        let jobs = selected.plan(&self.registry, &changes.overrides())?;
        if selection.what.is_empty() {
            let share = if selection.shard == Shard::WHOLE { "" } else { "a share of " };
            let count = jobs.len();
            note(format_args!(
                "No scenario is named, so this runs {share}the bundled ones ({count})."
            ));
        }
        Ok((jobs, selected.skipped))
    }

    pub(crate) fn check(
        &self,
        jobs: &[Box<dyn Job>],
        limits: &Limits,
        denies_warnings: bool,
        fails_fast: bool,
    ) -> Result<(Vec<ScenarioResult>, Vec<Skip>), Errors> {
        let mut options = self.options(limits);
        options.threads = (rayon::current_num_threads() / jobs.len().max(1)).max(1);
        options.fails_fast = fails_fast;
        options.on_violation = Some(announce);
        let progress = Progress::of_search(jobs.len(), "scenarios", &options);
        options.stop = self.stop.child();
        let has_failed = || options.stop.is_requested() && !self.stop.is_requested();
        let check = |job: &dyn Job| {
            let mut result =
                (!has_failed()).then(|| job.load(&self.host)?.check(&options)).transpose()?;
            progress.advance();
            result.iter_mut().for_each(|result| result.denies_warnings = denies_warnings);
            if fails_fast && result.as_ref().is_some_and(|it| it.status() == Status::Unexpected) {
                options.stop.request();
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
        limits: &Limits,
    ) -> Result<Mutants, Error> {
        mutate(&self.registry, scenarios, only, shard, &self.host, &self.options(limits))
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

fn announce(scenario: &str, property: &str) {
    note(format_args!(
        "{scenario}: a run violates {property}. The search goes on; Ctrl-C shows its trace."
    ));
}
