//! `check`: every run of each scenario.

use reparent_checker::Status;

use crate::client::Clients;
use crate::context::{Context, findings};
use crate::flags::{Changes, SearchFlags, Selection, Server, Shard, Traces, Warnings};
use crate::output::Errors;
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
    #[command(flatten)]
    limits: SearchFlags,
    /// With no scenario named, lists every bundled one in place of the short tour
    #[arg(long)]
    table: bool,
    /// Stops at the first violation that is not expected, and leaves the rest undecided
    #[arg(long)]
    fail_fast: bool,
    #[command(flatten)]
    warnings: Warnings,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        context.begin(&self.files, None, self.limits.options())?;
        context.registry.client = self.clients.start()?;
        let (mut jobs, Selected { mut skipped, .. }) = context.plan(
            &self.selection,
            &self.changes.overrides(),
            Runner::Checker,
            self.server.on.as_deref(),
        )?;
        let mut is_in_shard = self.selection.shard.dealer();
        jobs.retain(|_| is_in_shard());
        let (results, left_out) =
            context.check(&jobs, self.warnings.deny_warnings, self.fail_fast)?;
        skipped.extend(left_out);
        let mut findings = findings(results, skipped, &self.changes, Some(&self.clients))?;
        // The tour is of our own three designs, as they are written.
        let Selection { what, slow, shard } = &self.selection;
        findings.is_tour = context.registry.has_tour
            && context.registry.client.is_none()
            && (what.is_empty() && !slow && *shard == Shard::WHOLE)
            && (self.changes.flags().is_empty() && !self.table);
        context.save_and_publish(findings, &self.files, &self.traces)
    }
}
