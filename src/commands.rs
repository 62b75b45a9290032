//! What each command does.

use std::sync::Arc;
use std::time::Instant;

use clap::ArgMatches;
use rayon::prelude::*;
use reparent_model::Overrides;
use reparent_model::verdict::{ScenarioResult, Standing};
use reparent_reports::{Entry, Mutant, Run, Skip, json, latency, text};
use reparent_scenarios::Error;

use crate::args::{Args, Changes, Command, Format, Limits, Seeds, Selection, Shard, Traces};
use crate::output::{Progress, note, print, write_file};
use crate::registry::{Job, Registry};
use crate::select::{Runner, Selected};
use crate::traces::Archive;
use crate::{Errors, mutate, step};

type Exit = Result<Standing, Errors>;
type Jobs = Vec<Box<dyn Job>>;

pub(crate) fn run(registry: &Registry, args: &Args, matches: &ArgMatches) -> Exit {
    if args.format == Format::Csv && !matches!(args.command, Command::Latency(_)) {
        return Err(Error::new("only `latency` prints CSV").into());
    }
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(args.threads.map_or(0, |n| n.get().into()));
    let pool =
        pool.build().map_err(|error| Error::new(format!("cannot start threads: {error}")))?;
    let context = Context { registry, format: args.format };
    pool.install(|| match &args.command {
        Command::List { protocols } => context.list(protocols),
        Command::Check { selection, changes, limits, traces } => {
            context.check(selection, changes, limits, traces)
        }
        Command::Simulate { selection, changes, seeds, traces } => {
            context.simulate(selection, changes, seeds, traces)
        }
        Command::Latency(flags) => {
            context.latency(flags, matches.subcommand().map_or(matches, |(_, own)| own))
        }
        Command::Mutate { selection, rules, limits, traces } => {
            context.mutate(selection, rules, limits, traces)
        }
        Command::Replay { what, property, step, changes, limits } => {
            context.replay(what, property.as_deref(), *step, changes, limits)
        }
    })
}

struct Context<'a> {
    registry: &'a Registry,
    format: Format,
}

impl Context<'_> {
    fn print(
        &self,
        text: impl FnOnce() -> String,
        json: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        print(&if self.format == Format::Json { json() } else { text() })
    }

    fn list(&self, names: &[String]) -> Exit {
        let named = names.iter().map(|name| Ok(self.registry.named(name)?.catalog));
        let mut catalogs = named.collect::<Result<Vec<_>, Error>>()?;
        if names.is_empty() {
            catalogs.extend(self.registry.catalogs());
        }
        let mut scenarios = self.registry.bundled()?;
        scenarios.retain(|scenario| {
            catalogs.iter().any(|catalog| catalog.name == scenario.protocol.value)
        });
        self.print(|| text::list(&catalogs, &scenarios), || json::list(&catalogs, &scenarios))?;
        Ok(Standing::AsExpected)
    }

    fn plan(
        &self,
        selection: &Selection,
        changes: &Changes,
        runner: Runner,
    ) -> Result<(Jobs, Vec<Skip>), Errors> {
        let mut selected = Selected::new(self.registry, selection, runner)?;
        let jobs = selected.plan(self.registry, &changes.overrides())?;
        if selection.what.is_empty() {
            let share = if selection.shard == Shard::WHOLE { "" } else { "a share of " };
            note(format_args!(
                "No scenario is named, so this runs {share}the {} bundled ones.",
                jobs.len()
            ));
        }
        Ok((jobs, selected.skipped))
    }

    fn check(
        &self,
        selection: &Selection,
        changes: &Changes,
        limits: &Limits,
        traces: &Traces,
    ) -> Exit {
        let (mut jobs, skipped) = self.plan(selection, changes, Runner::Checker)?;
        let mut is_own = selection.shard.dealer();
        jobs.retain(|_| is_own());
        let progress = Progress::new(Some(jobs.len() as u64), "scenarios");
        let results = jobs.par_iter().with_max_len(1).map(|job| job.check(&limits.options()));
        let results = results.inspect(|_| progress.advance()).collect();
        drop(progress);
        self.report(results, skipped, changes, traces)
    }

    /// Scenarios run one after another, each on all threads and for an equal share of the time that is left.
    fn simulate(
        &self,
        selection: &Selection,
        changes: &Changes,
        seeds: &Seeds,
        traces: &Traces,
    ) -> Exit {
        reparent_sim::available()?;
        let (began, mut options) = (Instant::now(), seeds.options(selection.shard));
        let (all, mut skipped) = self.plan(selection, changes, Runner::Simulator)?;
        let (mut jobs, mut total, duration) = (Vec::new(), 0u64, options.duration);
        for job in all {
            match options.range(job.scenario().sustain.is_some())? {
                (_, 0) => skipped.push(Skip {
                    scenario: job.scenario().name.clone(),
                    why: "other shards have all its seeds".into(),
                }),
                (_, count) => {
                    total = total.saturating_add(count);
                    jobs.push(job);
                }
            }
        }
        let progress = Progress::new(duration.is_none().then_some(total), "seeds");
        options.progress = Some(Arc::new(move || progress.advance()));
        let mut results = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            options.duration = duration
                .map(|all| all.saturating_sub(began.elapsed()) / (jobs.len() - index) as u32);
            results.push(job.simulate(&options)?);
        }
        drop(options);
        self.report(results, skipped, changes, traces)
    }

    fn latency(&self, flags: &crate::latency::Flags, matches: &ArgMatches) -> Exit {
        reparent_sim::available()?;
        let latencies = flags.measure(self.registry, matches)?;
        let plotted =
            flags.svg.iter().try_for_each(|path| write_file(path, &latency::svg(&latencies)));
        match self.format {
            Format::Csv => print(&latency::csv(&latencies))?,
            _ => self.print(|| text::latency(&latencies), || json::latency(&latencies))?,
        }
        Ok(plotted.map(|()| latencies.standing())?)
    }

    fn report(
        &self,
        results: Vec<ScenarioResult>,
        skipped: Vec<Skip>,
        changes: &Changes,
        traces: &Traces,
    ) -> Exit {
        if results.is_empty() {
            return Err(Error::new("there is nothing to run in this shard").into());
        }
        let entry = |result| Entry { result, saved: Default::default(), flags: changes.flags() };
        let mut run = Run { entries: results.into_iter().map(entry).collect(), skipped };
        // The results are printed even if their traces cannot be saved.
        let saved = save_violations(&mut run, Archive::new(traces));
        self.print(|| text::run(&run, traces.detail()), || json::run(&run))?;
        Ok(saved.map(|()| run.standing())?)
    }

    fn mutate(
        &self,
        selection: &Selection,
        rules: &[String],
        limits: &Limits,
        traces: &Traces,
    ) -> Exit {
        let mut selected = Selected::new(self.registry, selection, Runner::Checker)?;
        selected.plan(self.registry, &Overrides::default())?;
        let mut mutants = mutate::mutate(
            self.registry,
            &selected.scenarios,
            rules,
            selection.shard,
            &limits.options(),
        )?;
        let saved = save_catches(&mut mutants, Archive::new(traces));
        self.print(|| text::mutants(&mutants, traces.detail()), || json::mutants(&mutants))?;
        let standing = mutants.iter().map(Mutant::standing).max().unwrap_or(Standing::AsExpected);
        Ok(saved.map(|()| standing)?)
    }

    fn replay(
        &self,
        what: &str,
        property: Option<&str>,
        by_step: bool,
        changes: &Changes,
        limits: &Limits,
    ) -> Exit {
        if by_step && self.format != Format::Text {
            return Err(Error::new("`--step` is a dialogue, and prints only text").into());
        }
        let selection = Selection { what: vec![what.to_owned()], slow: true, shard: Shard::WHOLE };
        let (jobs, _) = self.plan(&selection, changes, Runner::Checker)?;
        let [job] = &jobs[..] else {
            return Err(Error::new(format!(
                "`replay` takes one scenario, and `{what}` has {}",
                jobs.len()
            ))
            .into());
        };
        let replay = job.replay(property, &limits.options())?;
        if by_step && replay.story.is_some() {
            step::run(job.scenario(), job.stepper(property, &limits.options())?)?;
        } else {
            self.print(|| text::replay(&replay), || json::replay(&replay))?;
        }
        Ok(replay.standing())
    }
}

fn save_violations(run: &mut Run, mut archive: Archive) -> Result<(), Error> {
    for Entry { result, saved, .. } in &mut run.entries {
        for found in &result.properties {
            if let Some(story) =
                found.story.as_ref().filter(|story| story.is_told && archive.keeps(found.standing))
            {
                saved.insert(
                    found.property.name,
                    archive.save(&result.scenario, story, &result.properties)?,
                );
            }
        }
    }
    Ok(())
}

fn save_catches(mutants: &mut [Mutant], mut archive: Archive) -> Result<(), Error> {
    for mutant in mutants {
        let standing = mutant.standing();
        if let Some(catch) = mutant.catches.first_mut().filter(|_| archive.keeps(standing)) {
            let mut scenario = catch.scenario.clone();
            scenario.name = format!("without-{}", mutant.rule.name);
            catch.saved = Some(archive.save(&scenario, &catch.story, &catch.verdicts)?);
        }
    }
    Ok(())
}
