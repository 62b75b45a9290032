//! `repair`: the least changes under which a team's code passes.

use std::time::{Duration, Instant};

use reparent_checker::Status;
use reparent_scenarios::{Error, Overrides};

use crate::backend;
use crate::context::Context;
use crate::flags::{self, Limits, Selection, Server, Shard, Traces};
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
    limits: Limits,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        context.begin(&self.files, None)?;
        let selection = Selection { what: self.what.clone(), slow: true, shard: Shard::WHOLE };
        let mut selected = Selected::new(&context.registry, &selection, Runner::Checker)?;
        let jobs = selected.plan(&context.registry, &Overrides::default())?;
        context.choose_server(self.server.on.as_deref(), &jobs)?;
        let limits = backend::Limits {
            options: context.options(&self.limits),
            deadline: Instant::now().checked_add(self.duration),
        };
        let protocol = context.registry.of(&selected.scenarios[0])?;
        if let Some(other) = selected.scenarios.iter().find(|scenario| !protocol.runs(scenario)) {
            let why = "`repair` takes scenarios of sql alone, since one repair must pass them all";
            return Err(Error::new(why).within(&other.name).into());
        }
        let repairs = protocol.backend.repair(&selected.scenarios, &context.host, &limits)?;
        context.save_and_publish(repairs, &self.files, &self.traces)
    }
}
