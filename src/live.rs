//! The commands that run on a real server.

use std::path::PathBuf;

use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use reparent_live::{Case, Target};
use reparent_model::verdict::Standing;
use reparent_model::{Overrides, Stop};
use reparent_reports::live::{Conformances, ISOLATION, LEVELS};
use reparent_reports::{Skip, json, text};
use reparent_scenarios::{Error, Scenario, Variant};

use crate::Errors;
use crate::args::{Args, Changes, Selection, Shard};
use crate::output::{Progress, note, stop_on_interrupt, write_file};
use crate::publish::Plain;
use crate::registry::{Job, Registered, Registry};
use crate::select::{Runner, Selected};

/// Where `replay` takes a run besides the model.
#[derive(Debug, clap::Args)]
pub(crate) struct Elsewhere {
    /// Takes the steps on a real server: postgres://…, http://… or dynamodb
    #[arg(long, value_name = "SERVER", conflicts_with_all = ["step", "html", "junit", "markdown", "commands"])]
    pub(crate) on: Option<String>,
    /// Also writes the steps as SQL, for a psql window for each session
    #[arg(long, value_name = "FILE", conflicts_with_all = ["step", "commands"])]
    pub(crate) sql: Option<PathBuf>,
}

impl Elsewhere {
    /// Does what is asked with the run that `replay` tells. If that goes to a server, this prints
    /// the result and gives its standing.
    pub(crate) fn take(
        &self,
        registry: &Registry,
        replay: &reparent_model::check::Replay,
        on: Option<(Target, Plain)>,
    ) -> Result<Option<Standing>, Error> {
        use reparent_model::check::Replayed::{AsRecorded, Chosen};
        if on.is_none() && self.sql.is_none() {
            return Ok(None);
        }
        if replay.story.is_none() || !matches!(replay.outcome, AsRecorded | Chosen(_)) {
            note("The model has no such run, so none is taken elsewhere.");
            return Ok(None);
        }
        let job = (registry.of(&replay.scenario)?.plan)(&replay.scenario, &Overrides::default())?;
        if let Some(path) = &self.sql {
            write_file(path, &reparent_live::script(job.subject()?, replay)?)?;
        }
        let Some((target, plain)) = on else { return Ok(None) };
        let told = reparent_live::replay(&target, job.subject()?, replay)?;
        plain.print(&told, json::reenactment, text::reenactment)?;
        Ok(Some(told.standing()))
    }

    pub(crate) fn target(
        &self,
        args: &Args,
        stop: &Stop,
    ) -> Result<Option<(Target, Plain)>, Error> {
        let open = |on: &String| Ok((Target::new(on, stop.clone())?, Plain::new(args.format)?));
        self.on.as_ref().map(open).transpose()
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Conform {
    /// Files, folders, bundled names or protocols [default: all bundled scenarios for this server]
    what: Vec<String>,
    /// The server: postgres://…, http://… or dynamodb
    #[arg(long, value_name = "SERVER")]
    on: String,
    /// How many schedules to run for each protocol
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    schedules: u32,
    /// The seed of the schedules
    #[arg(long, value_name = "S", default_value_t)]
    seed: u64,
    #[command(flatten)]
    changes: Changes,
}

impl Conform {
    pub(crate) fn run(&self, registry: &Registry, args: &Args) -> Result<Standing, Errors> {
        let (plain, target) =
            (Plain::new(args.format)?, Target::new(&self.on, stop_on_interrupt())?);
        let (store, server) = target.names();
        let selection = Selection { what: self.what.clone(), slow: true, shard: Shard::WHOLE };
        let mut selected = Selected::new(registry, &selection, Runner::Checker)?;
        if self.what.is_empty() {
            selected.scenarios.retain(|own| registry.of(own).is_ok_and(|own| own.store == store));
        }
        selected.plan(registry, &self.changes.overrides())?;
        let mut protocols = Vec::new();
        for protocol in registry.catalogs().map(|catalog| registry.named(catalog.name)) {
            let protocol = protocol?;
            let is_own = |own: &&Scenario| {
                reparent_scenarios::same_name(&own.protocol.value, protocol.catalog.name)
            };
            let jobs = self.jobs(protocol, selected.scenarios.iter().filter(is_own))?;
            if !jobs.is_empty() {
                protocol.refuse_other_store(store)?;
                protocols.push((protocol.catalog.name, jobs));
            }
        }
        let total = u64::from(self.schedules) * protocols.len() as u64;
        let (progress, seed) = (Progress::new(Some(total), "schedules"), self.seed);
        let mut found =
            Conformances { server, seed, protocols: Vec::new(), skipped: selected.skipped };
        for (name, jobs) in protocols {
            let subjects = Vec::from_iter(jobs.iter().map(|job| || job.subject()));
            let cases = jobs.iter().zip(&subjects).zip(self.deal(jobs.len()));
            let cases = cases.map(|((job, subject), seeds)| Case {
                scenario: job.scenario(),
                subject,
                seeds,
            });
            let (cases, idle): (Vec<_>, Vec<_>) = cases.partition(|case| !case.seeds.is_empty());
            let idle = idle.iter().map(|case| &case.scenario.name).unique();
            let idle = idle.filter(|name| !cases.iter().any(|case| case.scenario.name == **name));
            let why = || "too few --schedules".into();
            found.skipped.extend(idle.map(|name| Skip { scenario: name.clone(), why: why() }));
            found
                .protocols
                .push((name, reparent_live::conform(&target, &cases, &|| progress.advance())?));
        }
        drop(progress);
        plain.print(&found, json::conformances, text::conformances)?;
        Ok(found.standing())
    }

    /// Each scenario in each variant, at each isolation level.
    fn jobs<'a>(
        &self,
        protocol: &Registered,
        scenarios: impl Iterator<Item = &'a Scenario>,
    ) -> Result<Vec<Box<dyn Job>>, Error> {
        let (catalog, asked) = (&protocol.catalog, self.changes.overrides());
        let has_levels = catalog.settings.iter().any(|setting| setting.name == ISOLATION);
        let levels = if has_levels { LEVELS.map(Some).to_vec() } else { vec![None] };
        let variants = asked.variant.map_or(Variant::ALL.to_vec(), |variant| vec![variant]);
        let mut jobs = Vec::new();
        for (scenario, variant, level) in itertools::iproduct!(scenarios, variants, levels) {
            let (mut scenario, mut overrides) = (scenario.clone(), asked.clone());
            overrides.variant = Some(variant);
            // Its setup may need the repairs.
            let is_weakened = variant != scenario.variant.value && variant == Variant::AsWritten;
            if overrides.skips(&scenario, catalog).is_some()
                || is_weakened && asked.variant.is_none()
            {
                continue;
            }
            if let Some(level) = level {
                let text = format!(
                    "protocol = ''\nactors.a = ['restart']\nsettings.{ISOLATION} = '{level}'"
                );
                scenario
                    .settings
                    .retain(|own| !reparent_scenarios::same_name(&own.name.value, ISOLATION));
                scenario.settings.extend(Scenario::parse(ISOLATION, &text)?.settings);
            }
            jobs.push((protocol.plan)(&scenario, &overrides)?);
        }
        Ok(jobs)
    }

    /// The seeds of each case's schedules. No case gets two more than another.
    fn deal(&self, cases: usize) -> Vec<Vec<u64>> {
        let dice = &mut rand_pcg::Pcg64Mcg::seed_from_u64(self.seed);
        let (mut order, mut seeds) = (Vec::from_iter(0..cases), vec![Vec::new(); cases]);
        order.shuffle(dice);
        for case in order.into_iter().cycle().take(self.schedules as usize) {
            seeds[case].push(dice.r#gen());
        }
        seeds
    }
}
