//! `conform`: a check against a real server. A store model gets random schedules, and a team's own code runs freely.

use std::time::Duration;

use reparent_checker::Status;
use reparent_conform::Target;
use reparent_reports::views::conform::Conformances;

use crate::backend::ConformRequest;
use crate::context::Context;
use crate::flags::{self, Changes, SearchFlags, Selection};
use crate::output::Errors;
use crate::publish::Files;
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
    limits: SearchFlags,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        context.begin(&self.files, None, self.limits.options())?;
        let (Context { registry, options, .. }, Args { seed, schedules, duration, .. }) =
            (&*context, self);
        let (on, overrides) = (self.on.as_deref(), self.changes.overrides());
        let mut selected = Selected::new(registry, &Selection::of(&self.what), Runner::Checker)?;
        if let Some(on) = on.filter(|_| self.what.is_empty()) {
            let target = Target::new(on, options.deadline.clone())?;
            selected
                .scenarios
                .retain(|it| registry.of(it).and_then(|it| target.admit(it.design()?)).is_ok());
        }
        selected.plan(registry, &overrides, options)?;
        let request = ConformRequest {
            on,
            overrides,
            options,
            seed: *seed,
            schedules: *schedules,
            duration: *duration,
        };
        let mut found =
            Conformances { seed: *seed, skipped: selected.skipped, ..Conformances::default() };
        for (backend, scenarios) in registry.by_backend(&selected.scenarios) {
            backend.conform(&scenarios, &request, &mut found)?;
        }
        context.publish(&found, &self.files)
    }
}
