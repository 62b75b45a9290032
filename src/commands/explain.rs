//! `explain`: the causes of an end state that someone has found.

use reparent_checker::Status;

use crate::context::Context;
use crate::explain::explain;
use crate::flags::{Changes, Limits, Traces};
use crate::output::{Errors, stop_on_interrupt};
use crate::publish::Files;
use crate::select::one_job;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A scenario file, or a bundled name
    what: String,
    /// The most kinds of fault in one cause
    #[arg(long, value_name = "N", default_value_t = 2)]
    max_faults: usize,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &Context<'_>) -> Result<Status, Errors> {
        context.refuse_bad_files(&self.files, None)?;
        let job = one_job(&context.registry, &self.what, &self.changes.overrides(), "explain")?;
        let (protocol, options) =
            (context.registry.of(job.scenario())?, context.options(&self.limits));
        stop_on_interrupt(&context.stop);
        let found = explain(protocol, job.scenario(), self.max_faults, &context.host, &options)?;
        context.save_and_publish(found, &self.files, &self.traces)
    }
}
