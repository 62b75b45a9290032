//! `latency`: how long a move takes, by its size.

use std::path::PathBuf;

use reparent_checker::Status;
use reparent_reports::Detail;
use reparent_reports::views::latency::svg;

use super::calibrate::Calibrate;
use crate::context::Context;
use crate::flags::Changes;
use crate::output::{Errors, write_file};
use crate::publish::Files;
use crate::sweeps::Timing;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The protocols to time [default: all that the other flags and the profile fit]
    #[arg(value_name = "PROTOCOL")]
    protocols: Vec<String>,
    #[command(flatten)]
    timing: Timing,
    /// Also plots the times in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    calibrate: Calibrate,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let Args { protocols, timing, changes, .. } = self;
        context.begin(&self.files, self.svg.as_ref(), Default::default())?;
        if self.calibrate.on.is_some() {
            return context
                .publish(&self.calibrate.run(context, protocols, timing, changes)?, &self.files);
        }
        reparent_sim::available()?;
        let sweeps = timing.plan(&context.registry, protocols, changes, context.matches)?;
        let latencies = sweeps.measure(&context.options.deadline)?;
        let plotted = self.svg.as_ref().map_or(Ok(()), |path| write_file(path, &svg(&latencies)));
        context.publish_after(plotted, &latencies, &self.files, Detail::KeySteps)
    }
}
