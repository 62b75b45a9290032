//! `conform`: a check against a real server. A store model gets random schedules, and a team's own code runs freely.

use std::time::Duration;

use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use reparent_checker::Status;
use reparent_live::{Case, Target};
use reparent_postgres::{Host, Plan, Shaking};
use reparent_reports::live::{Conformances, ISOLATION, LEVELS};
use reparent_reports::{Skip, json, text};
use reparent_scenarios::{Error, Scenario, Setting, Variant, same_name};

use crate::context::Context;
use crate::flags::{self, Changes, Limits, Selection, Shard};
use crate::job::ModelledJob;
use crate::output::{Errors, Progress, stop_on_interrupt};
use crate::publish::Plain;
use crate::registry::Registered;
use crate::select::{Runner, Selected};
use crate::sql::trial::{unpinned, without_faults};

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
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let plain = Plain::new(context.format)?;
        stop_on_interrupt(&context.stop);
        let selection = Selection { what: self.what.clone(), slow: true, shard: Shard::WHOLE };
        let mut selected = Selected::new(&context.registry, &selection, Runner::Checker)?;
        let (of_sql, modelled) = std::mem::take(&mut selected.scenarios)
            .into_iter()
            .partition::<Vec<_>, _>(|scenario| context.registry.is_sql(&scenario.protocol.value));
        let mut found = Conformances { seed: self.seed, ..Conformances::default() };
        if of_sql.is_empty() || !modelled.is_empty() {
            selected.scenarios = modelled;
            self.of_models(context, selected, &mut found)?;
        } else {
            selected.all()?;
            found.server = "PostgreSQL".into();
        }
        let plans =
            of_sql.iter().map(|scenario| self.plan(scenario)).collect::<Result<Vec<_>, _>>()?;
        if !plans.is_empty() {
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
            for plan in &plans {
                found.scenarios.push(reparent_postgres::conform(plan, &host, &options, &shaking)?);
            }
        }
        plain.print(&found, json::conformances, text::conformances)?;
        Ok(found.status())
    }

    /// A free run has no fault and follows no pinned step, so the check that it is compared with has neither.
    fn plan(&self, scenario: &Scenario) -> Result<Plan, Error> {
        Plan::new(scenario, &self.changes.overrides())?;
        Plan::new(&without_faults(&unpinned(scenario)), &self.changes.overrides())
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
                registry.of(scenario).is_ok_and(|protocol| protocol.store() == store)
            });
        }
        selected.plan(registry, &self.changes.overrides())?;
        let mut protocols = Vec::new();
        for protocol in &registry.protocols {
            let is_own =
                |scenario: &&Scenario| same_name(&scenario.protocol.value, protocol.catalog.name);
            let jobs = self.jobs(protocol, selected.scenarios.iter().filter(is_own))?;
            if !jobs.is_empty() {
                protocol.refuse_other_store(store)?;
                protocols.push((protocol.catalog.name, jobs));
            }
        }
        let total = u64::from(self.schedules) * protocols.len() as u64;
        let progress = Progress::new(Some(total), "schedules");
        (found.server, found.skipped) = (server, selected.skipped);
        for (name, jobs) in protocols {
            let cases = jobs.iter().zip(self.deal(jobs.len()));
            let cases = cases.map(|(job, seeds)| Case { plan: job.plan(), seeds });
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
    fn jobs<'a>(
        &self,
        protocol: &Registered,
        scenarios: impl Iterator<Item = &'a Scenario>,
    ) -> Result<Vec<ModelledJob>, Error> {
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
            jobs.push(protocol.plan(&scenario, &overrides)?);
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
