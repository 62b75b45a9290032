//! What the commands have in common.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::ArgMatches;
use itertools::Itertools;
use rayon::prelude::*;
use reparent_checker::{Options, ScenarioResult, Status, Stop};
use reparent_model::Patience;
use reparent_postgres::Host;
use reparent_reports::study::Study;
use reparent_reports::text::Detail;
use reparent_reports::{Entry, Findings, Run, Skip};
use reparent_scenarios::{Change, Error, Scenario, same_name};

use crate::client::Clients;
use crate::flags::{Changes, Format, Limits, Selection, Shard, Traces};
use crate::job::Job;
use crate::mutate::mutate;
use crate::output::{Errors, Progress, note, stop_on_interrupt};
use crate::publish::Files;
use crate::registry::Registry;
use crate::select::{Runner, Selected};
use crate::sql::mutate::{WEAKENINGS, weaken_each};
use crate::sql::trial;
use crate::traces::Archive;

pub(crate) struct Context<'a> {
    pub(crate) registry: Registry,
    /// The command's own arguments. They hold the axes of `latency`, which depend on the protocols.
    pub(crate) matches: &'a ArgMatches,
    pub(crate) format: Format,
    pub(crate) stop: Stop,
    /// Where scenarios of sql run.
    pub(crate) host: Host,
}

impl Context<'_> {
    /// Refuses a format other than text, and other than JSON if the command `has_json`.
    pub(crate) fn refuse_format(&self, has_json: bool) -> Result<(), Error> {
        match self.format {
            Format::Text => Ok(()),
            Format::Json if has_json => Ok(()),
            format => Err(Error::new(format!("this command has no --format {format}"))),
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

    /// Chooses the server for those of `jobs` that are of sql.
    pub(crate) fn choose_server(&mut self, on: Option<&str>, jobs: &[Job]) -> Result<(), Error> {
        if on.is_some() && !jobs.iter().any(|job| matches!(job, Job::Sql(_))) {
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
    ) -> Result<(Vec<Job>, Vec<Skip>), Errors> {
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
        jobs: &[Job],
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
        let check = |job: &Job| {
            let mut result =
                (!has_failed()).then(|| job.check(&self.host, &options)).transpose()?;
            progress.advance();
            result.iter_mut().for_each(|result| result.denies_warnings = denies_warnings);
            if fails_fast && result.as_ref().is_some_and(|it| it.status() == Status::Unexpected) {
                options.stop.request();
                return Ok(result);
            }
            Ok(result.filter(|result| !(has_failed() && result.coverage.is_interrupted())))
        };
        let results: Vec<_> = jobs.par_iter().with_max_len(1).map(check).collect();
        let (results, errors): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
        let left_out = jobs.iter().zip(&results).filter(|(_, result)| result.is_none());
        let skip = |(job, _): (&Job, _)| Skip {
            scenario: job.scenario().name.clone(),
            why: "--fail-fast".into(),
        };
        let skipped = left_out.map(skip).collect();
        if errors.is_empty() {
            Ok((results.into_iter().flatten().collect(), skipped))
        } else {
            Err(Errors(errors))
        }
    }

    /// Breaks the rules of the designs that `scenarios` run, and weakens the code of those of sql.
    pub(crate) fn mutate(
        &self,
        scenarios: Vec<Scenario>,
        only: &[String],
        shard: Shard,
        limits: &Limits,
    ) -> Result<Findings, Error> {
        let (registry, options) = (&self.registry, self.options(limits));
        let (of_sql, modelled): (Vec<_>, Vec<_>) =
            scenarios.into_iter().partition(|it| registry.is_sql(&it.protocol.value));
        let is_kind = |name: &&String| {
            !of_sql.is_empty() && WEAKENINGS.iter().any(|(kind, _)| same_name(kind, name))
        };
        let rules = Vec::from_iter(only.iter().filter(|name| !is_kind(name)).cloned());
        let mutants = match rules.first() {
            Some(name) if modelled.is_empty() => {
                return Err(Error::unknown(
                    "kind of change",
                    name,
                    WEAKENINGS.map(|(name, _)| name),
                ));
            }
            None if modelled.is_empty() || !only.is_empty() => Vec::new(),
            _ => mutate(registry, &modelled, &rules, shard, &options)?,
        };
        let mut is_own = shard.dealer();
        let is_wanted = &mut |change: &Change| {
            let is_named = |name: &String| {
                WEAKENINGS.iter().any(|it| it.1 == change.kind && same_name(it.0, name))
            };
            (only.is_empty() || only.iter().any(is_named)) && is_own()
        };
        let weakenings = weaken_each(
            &of_sql,
            is_wanted,
            &self.host,
            &trial::Limits { options, deadline: None },
        )?;
        let study = (!weakenings.is_empty()).then_some(Study::Weakenings(weakenings));
        Ok(Findings { mutants, study, ..Findings::default() })
    }

    /// Saves the traces, and prints and writes the reports. It prints even if a file cannot be written.
    pub(crate) fn publish(
        &self,
        mut findings: Findings,
        files: &Files,
        traces: Option<&Traces>,
    ) -> Result<Status, Errors> {
        let saved = traces.map(|traces| Archive::new(traces).save_all(&mut findings));
        let mut errors = Vec::from_iter(saved.and_then(Result::err));
        errors.extend(files.publish(
            &findings,
            self.format,
            traces.map_or(Detail::KeySteps, Traces::detail),
        ));
        if errors.is_empty() { Ok(findings.status()) } else { Err(Errors(errors)) }
    }
}

/// The results of `check` or `simulate`, with the flags that a command must repeat to get them again.
pub(crate) fn findings(
    results: Vec<ScenarioResult>,
    skipped: Vec<Skip>,
    changes: &Changes,
    clients: Option<&Clients>,
) -> Result<Findings, Error> {
    if results.is_empty() {
        return Err(Error::new("there is nothing to run in this shard"));
    }
    let client = clients.map(Clients::flags).unwrap_or_default();
    let entry =
        |result| Entry { flags: changes.flags(), client: client.clone(), ..Entry::new(result) };
    let run = Run { entries: results.into_iter().map(entry).collect(), skipped };
    Ok(Findings { run: Some(run), ..Findings::default() })
}

fn announce(scenario: &str, property: &str) {
    note(format_args!(
        "{scenario}: a run violates {property}. The search goes on; Ctrl-C shows its trace."
    ));
}
