//! What each command does.

use rayon::prelude::*;
use reparent_model::Overrides;
use reparent_model::verdict::{ScenarioResult, Standing};
use reparent_reports::{Entry, Mutant, Run, json, text};
use reparent_scenarios::Error;

use crate::args::{Args, Changes, Command, Format, Limits, Selection, Traces};
use crate::output::{note, print, progress};
use crate::registry::{Job, Registry};
use crate::select::Selected;
use crate::traces::Archive;
use crate::{Errors, mutate};

type Exit = Result<Standing, Errors>;

pub(crate) fn run(registry: &Registry, args: &Args) -> Exit {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(args.threads.map_or(0, |n| n.get().into()));
    let pool =
        pool.build().map_err(|error| Error::new(format!("cannot start threads: {error}")))?;
    let context = Context { registry, format: args.format };
    pool.install(|| match &args.command {
        Command::List { protocols } => context.list(protocols),
        Command::Check { selection, changes, limits, traces } => context.each_scenario(
            selection,
            changes,
            traces,
            |job| Ok(job.check(&limits.options())),
        ),
        Command::Simulate { selection, changes, seeds, traces } => {
            reparent_sim::available()?;
            context.each_scenario(selection, changes, traces, |job| job.simulate(&seeds.options()))
        }
        Command::Mutate { selection, rules, limits, traces } => {
            context.mutate(selection, rules, limits, traces)
        }
        Command::Replay { what, property, changes, limits } => {
            context.replay(what, property.as_deref(), changes, limits)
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

    fn each_scenario(
        &self,
        selection: &Selection,
        changes: &Changes,
        traces: &Traces,
        work: impl Fn(&dyn Job) -> Result<ScenarioResult, Error> + Sync,
    ) -> Exit {
        let mut selected = Selected::new(self.registry, selection)?;
        let jobs = selected.plan(self.registry, &changes.overrides())?;
        if selection.what.is_empty() {
            note(format_args!(
                "No scenario is named, so this runs the {} bundled ones.",
                jobs.len()
            ));
        }
        let bar = progress(jobs.len(), "scenarios");
        let results =
            jobs.par_iter().with_max_len(1).map(|job| work(&**job).inspect(|_| bar.inc(1)));
        let results = results.collect::<Result<Vec<_>, _>>()?;
        drop(bar);

        let entry = |result| Entry { result, saved: Default::default(), flags: changes.flags() };
        let mut run =
            Run { entries: results.into_iter().map(entry).collect(), skipped: selected.skipped };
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
        let mut selected = Selected::new(self.registry, selection)?;
        selected.plan(self.registry, &Overrides::default())?;
        let mut mutants =
            mutate::mutate(self.registry, &selected.scenarios, rules, &limits.options())?;
        let saved = save_catches(&mut mutants, Archive::new(traces));
        self.print(|| text::mutants(&mutants, traces.detail()), || json::mutants(&mutants))?;
        let standing = mutants.iter().map(Mutant::standing).max().unwrap_or(Standing::AsExpected);
        Ok(saved.map(|()| standing)?)
    }

    fn replay(
        &self,
        what: &str,
        property: Option<&str>,
        changes: &Changes,
        limits: &Limits,
    ) -> Exit {
        let selection = Selection { what: vec![what.to_owned()], slow: true };
        let jobs =
            Selected::new(self.registry, &selection)?.plan(self.registry, &changes.overrides())?;
        let [job] = &jobs[..] else {
            return Err(Error::new(format!(
                "`replay` takes one scenario, and `{what}` has {}",
                jobs.len()
            ))
            .into());
        };
        let replay = job.replay(property, &limits.options())?;
        self.print(|| text::replay(&replay), || json::replay(&replay))?;
        Ok(replay.standing())
    }
}

fn save_violations(run: &mut Run, mut archive: Archive) -> Result<(), Error> {
    for Entry { result, saved, .. } in &mut run.entries {
        for found in &result.properties {
            if let Some(story) = found.story.as_ref().filter(|_| archive.keeps(found.standing)) {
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
