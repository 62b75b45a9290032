//! `repair`: the least changes under which a team's code passes.

use std::time::Duration;

use reparent_checker::{Deadline, Options, Status};
use reparent_scenarios::{Error, Overrides};

use crate::context::Context;
use crate::flags::{self, SearchFlags, Selection, Server, Traces};
use crate::output::Errors;
use crate::publish::Files;
use crate::select::{Runner, Selected};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Files, folders or bundled names of scenarios of sql, all of which a repair must pass
    #[arg(required = true)]
    what: Vec<String>,
    /// Tries no more changes after this long, such as 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "100s")]
    duration: Duration,
    #[command(flatten)]
    limits: SearchFlags,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let deadline = Deadline::default().within(Some(self.duration));
        context.begin(&self.files, None, Options { deadline, ..self.limits.options() })?;
        let (_, Selected { scenarios, .. }) = context.plan(
            &Selection::of(&self.what),
            &Overrides::default(),
            Runner::Checker,
            self.server.on.as_deref(),
        )?;
        let backend = context.registry.of(&scenarios[0])?;
        if let Some(other) = scenarios.iter().find(|scenario| !backend.runs(scenario)) {
            let why = "`repair` takes scenarios of sql alone, since one repair must pass them all";
            return Err(Error::new(why).within(&other.name).into());
        }
        let repairs = backend.repair(&scenarios, &context.host, &context.options)?;
        context.save_and_publish(repairs, &self.files, &self.traces)
    }
}
