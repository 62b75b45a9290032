//! `mutate`: each rule broken in turn.

use reparent_checker::Status;
use reparent_scenarios::{Error, Overrides};

use crate::context::Context;
use crate::flags::{Limits, Selection, Server, Traces};
use crate::output::Errors;
use crate::publish::Files;
use crate::select::{Runner, Selected};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Breaks only this rule; in sql, makes only this kind of change, such as drop-lock
    #[arg(long = "rule", value_name = "RULE", value_delimiter = ',')]
    rules: Vec<String>,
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
        let mut selected = Selected::new(&context.registry, &self.selection, Runner::Checker)?;
        let jobs = selected.plan(&context.registry, &Overrides::default())?;
        context.choose_server(self.server.on.as_deref(), &jobs)?;
        let mutants =
            context.mutate(&selected.scenarios, &self.rules, self.selection.shard, &self.limits)?;
        if mutants.0.is_empty() {
            let why = "there is no rule to break, and no lock, transaction or isolation level to take away";
            return Err(Error::new(why).into());
        }
        context.save_and_publish(mutants, &self.files, &self.traces)
    }
}
