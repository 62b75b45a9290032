//! `report`: `check`, and then `mutate` and `latency` for each protocol that can have them.

use reparent_checker::Status;
use reparent_reports::Format;
use reparent_reports::views::report::Report;
use reparent_scenarios::{Error, same_name};

use crate::context::{Context, findings};
use crate::flags::{Changes, SearchFlags, Selection, Server, Shard, Traces, Warnings};
use crate::mutate::can_test;
use crate::output::{Errors, note};
use crate::publish::Files;
use crate::select::{Runner, Selected};
use crate::sweeps::Timing;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    warnings: Warnings,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    limits: SearchFlags,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let Args { selection, timing, .. } = self;
        context.begin(&self.files, None, self.limits.options())?;
        if context.format == Format::Csv || selection.shard != Shard::WHOLE {
            return Err(
                Error::new("`report` has no CSV and no shards; `check` and `mutate` do").into()
            );
        }
        let changes = &Changes::default();
        let (jobs, Selected { skipped, .. }) = context.plan(
            selection,
            &changes.overrides(),
            Runner::Checker,
            self.server.on.as_deref(),
        )?;
        let registry = &context.registry;
        let mut scenarios = Vec::from_iter(jobs.iter().map(|job| job.scenario().clone()));
        let timed = registry.benchmarks().map(|(protocol, _)| protocol.catalog.name);
        let is_run = |name: &&str| {
            scenarios.iter().any(|scenario| same_name(&scenario.protocol.value, name))
        };
        let timed = Vec::from_iter(timed.filter(is_run).map(String::from));
        let sweeps = match reparent_sim::available() {
            _ if timed.is_empty() && timing.budgets.is_empty() => None,
            Err(error) if timing.budgets.is_empty() => {
                note(format_args!("The report has no latencies: {error}"));
                None
            }
            available => Some(
                available.and_then(|()| timing.plan(registry, &timed, changes, context.matches))?,
            ),
        };

        let check = findings(
            context.check(&jobs, self.warnings.deny_warnings, false)?.0,
            skipped,
            changes,
            None,
        )?;
        scenarios.retain(can_test);
        let mutate =
            Some(context.mutate(&scenarios, &[], Shard::WHOLE)?).filter(|it| !it.0.is_empty());
        let latency = sweeps.map(|sweeps| sweeps.measure(&context.options.deadline)).transpose()?;
        context.save_and_publish(Report { check, mutate, latency }, &self.files, &self.traces)
    }
}
