//! `conform`: a check against a real server. A store model gets random schedules, and a team's own code runs freely.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use reparent_checker::Status;
use reparent_live::{Case, Target};
use reparent_model::Plan;
use reparent_postgres::{Host, Shaking};
use reparent_reports::views::check::Skip;
use reparent_reports::views::conform::{Conformances, ISOLATION, LEVELS};
use reparent_scenarios::{Error, Scenario, Setting, Variant, same_name};

use crate::context::Context;
use crate::flags::{self, Changes, Limits, Selection, Shard};
use crate::output::{Errors, Progress, stop_on_interrupt};
use crate::publish::Files;
use crate::registry::Registered;
use crate::select::{Runner, Selected};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Files, folders, bundled names or protocols [default: all bundled scenarios for this server]
    what: Vec<String>,
    /// The server: postgres://…, http://… or dynamodb [default for sql: a throwaway server]
    #[arg(long, value_name = "SERVER")]
    on: Option<String>,
    /// How many schedules to run for each bundled design
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    schedules: u32,
    /// How long each scenario of sql runs freely, such as 90s or 5m
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    duration: Duration,
    /// The seed of the schedules, or of the delays in free runs
    #[arg(long, value_name = "S", default_value_t)]
    seed: u64,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        context.refuse_bad_files(&self.files, None)?;
        stop_on_interrupt(&context.stop);
        let selection = Selection { what: self.what.clone(), slow: true, shard: Shard::WHOLE };
        let mut selected = Selected::new(&context.registry, &selection, Runner::Checker)?;
        let (hosted, modelled) = std::mem::take(&mut selected.scenarios)
            .into_iter()
            .partition::<Vec<_>, _>(|scenario| context.registry.server(scenario).is_some());
        let mut found = Conformances { seed: self.seed, ..Conformances::default() };
        if hosted.is_empty() || !modelled.is_empty() {
            selected.scenarios = modelled;
            self.of_models(context, selected, &mut found)?;
        } else {
            selected.all()?;
            found.server = context.registry.server(&hosted[0]).unwrap_or_default().into();
        }
        let plan =
            |scenario| context.registry.of(scenario)?.plan(scenario, &self.changes.overrides());
        let jobs = hosted.iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        if !jobs.is_empty() {
            let (host, options) = (
                Host::new(self.on.as_deref(), context.stop.clone())?,
                context.options(&self.limits),
            );
            let progress = Progress::new(None, "free runs");
            let shaking = Shaking {
                duration: self.duration,
                seed: self.seed,
                progress: &|| progress.advance(),
            };
            for job in &jobs {
                found.scenarios.push(job.run_freely(&host, &options, &shaking)?);
            }
        }
        context.publish(&found, &self.files)
    }

    fn of_models(
        &self,
        Context { registry, stop, .. }: &Context<'_>,
        mut selected: Selected,
        found: &mut Conformances,
    ) -> Result<(), Errors> {
        let Some(on) = &self.on else {
            selected.all()?;
            return Err(Error::new(
                "name a scenario of sql; or for a design, give its server with --on",
            )
            .into());
        };
        let target = Target::new(on, stop.clone())?;
        let (store, server) = target.names();
        if self.what.is_empty() {
            selected.scenarios.retain(|scenario| {
                registry.of(scenario).is_ok_and(|protocol| protocol.on_store(store).is_ok())
            });
        }
        selected.plan(registry, &self.changes.overrides())?;
        let mut protocols = Vec::new();
        for protocol in &registry.protocols {
            let jobs =
                self.plans(protocol, selected.scenarios.iter().filter(|it| protocol.runs(it)))?;
            if !jobs.is_empty() {
                protocol.on_store(store)?;
                protocols.push((protocol.catalog.name, jobs));
            }
        }
        let total = u64::from(self.schedules) * protocols.len() as u64;
        let progress = Progress::new(Some(total), "schedules");
        (found.server, found.skipped) = (server, selected.skipped);
        for (name, jobs) in protocols {
            let cases = jobs.iter().zip(self.deal(jobs.len()));
            let cases = cases.map(|(plan, seeds)| Case { plan, seeds });
            let (cases, idle): (Vec<_>, Vec<_>) = cases.partition(|case| !case.seeds.is_empty());
            let idle = idle.iter().map(|case| &case.plan.spec.scenario.name).unique();
            let idle = idle
                .filter(|name| !cases.iter().any(|case| case.plan.spec.scenario.name == **name));
            let why = || "too few --schedules".into();
            found.skipped.extend(idle.map(|name| Skip { scenario: name.clone(), why: why() }));
            found
                .protocols
                .push((name, reparent_live::conform(&target, &cases, &|| progress.advance())?));
        }
        Ok(())
    }

    /// Each scenario in each variant, at each isolation level.
    fn plans<'a>(
        &self,
        protocol: &Registered,
        scenarios: impl Iterator<Item = &'a Scenario>,
    ) -> Result<Vec<Arc<Plan>>, Error> {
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
                scenario.settings.retain(|setting| !same_name(&setting.name.value, ISOLATION));
                scenario.settings.push(Setting::word(ISOLATION, level));
            }
            jobs.push(Plan::new(protocol.definition()?, &scenario, &overrides)?);
        }
        Ok(jobs)
    }

    /// The seeds of each case's schedules. No case gets two more than another.
    fn deal(&self, cases: usize) -> Vec<Vec<u64>> {
        let rng = &mut rand_pcg::Pcg64Mcg::seed_from_u64(self.seed);
        let (mut order, mut seeds) = (Vec::from_iter(0..cases), vec![Vec::new(); cases]);
        order.shuffle(rng);
        for case in order.into_iter().cycle().take(self.schedules as usize) {
            seeds[case].push(rng.r#gen());
        }
        seeds
    }
}
