//! `simulate`: seeded runs of each scenario.

use std::sync::Arc;
use std::time::Duration;

use reparent_checker::{Deadline, Options, Status};
use reparent_reports::views::check::Skip;

use crate::client::Clients;
use crate::context::{Context, findings};
use crate::flags::{Changes, Selection, Server, Traces, duration};
use crate::output::{Errors, Progress};
use crate::publish::Files;
use crate::select::{Runner, Selected};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    clients: Clients,
    /// The first seed
    #[arg(long, value_name = "S", default_value_t)]
    seed: u64,
    /// How many consecutive seeds to run [default: 1000; 4 if sustained; or all that fit in --duration]
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// Stops after this long in all, such as 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    /// Scenarios run one after another, each on all threads and for an equal share of the time that is left.
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let deadline = Deadline::default().within(self.duration);
        context.begin(
            &self.files,
            None,
            Options { deadline: deadline.clone(), ..Options::default() },
        )?;
        context.registry.client = self.clients.start()?;
        let (&Args { seed, seeds, duration, .. }, shard) =
            (self, Some(self.selection.shard.into()));
        let mut options = reparent_sim::Options {
            seed,
            seeds,
            duration,
            shard,
            progress: None,
            deadline: deadline.untimed(),
        };
        let (all, Selected { mut skipped, .. }) = context.plan(
            &self.selection,
            &self.changes.overrides(),
            Runner::Simulator,
            self.server.on.as_deref(),
        )?;
        if all.iter().any(|job| {
            context.registry.of(job.scenario()).is_ok_and(|it| it.definition().is_some())
        }) {
            reparent_sim::available()?;
        }

        let (mut jobs, mut total) = (Vec::new(), 0u64);
        for job in all {
            let (_, count) = options.range(job.scenario().sustain.is_some())?;
            total = total.saturating_add(count);
            if count > 0 {
                jobs.push(job);
            } else {
                let why = "other shards have all its seeds".into();
                skipped.push(Skip { scenario: job.scenario().name.clone(), why });
            }
        }
        let progress = Progress::new(self.duration.is_none().then_some(total), "seeds");
        options.progress = Some(Arc::new(move || progress.advance()));
        let mut results = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            options.duration = deadline.time_left().map(|left| left / (jobs.len() - index) as u32);
            results.push(job.simulate(&context.host, &options)?);
        }
        drop(options);
        let findings = findings(results, skipped, &self.changes, Some(&self.clients))?;
        context.save_and_publish(findings, &self.files, &self.traces)
    }
}
