//! `explain`: the causes of an end state that someone has found.

use reparent_checker::Status;

use crate::context::Context;
use crate::explain::explain;
use crate::flags::{Changes, SearchFlags, Traces};
use crate::output::Errors;
use crate::publish::Files;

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
    limits: SearchFlags,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        context.begin(&self.files, None, self.limits.options())?;
        let job = context.one_job(&self.what, &self.changes.overrides(), "explain")?;
        let backend = context.registry.of(job.scenario())?;
        let found =
            explain(backend, job.scenario(), self.max_faults, &context.host, &context.options)?;
        context.save_and_publish(found, &self.files, &self.traces)
    }
}
