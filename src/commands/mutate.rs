//! `mutate`: each rule broken in turn.

use reparent_checker::Status;
use reparent_scenarios::{Error, Overrides};

use crate::context::Context;
use crate::flags::{SearchFlags, Selection, Server, Traces};
use crate::output::Errors;
use crate::publish::Files;
use crate::select::Runner;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Breaks only this rule; in sql, makes only this kind of change, such as drop-lock
    #[arg(long = "rule", value_name = "RULE", value_delimiter = ',')]
    rules: Vec<String>,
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
        context.begin(&self.files, None, self.limits.options())?;
        let (_, selected) = context.plan(
            &self.selection,
            &Overrides::default(),
            Runner::Checker,
            self.server.on.as_deref(),
        )?;
        let mutants = context.mutate(&selected.scenarios, &self.rules, self.selection.shard)?;
        if mutants.0.is_empty() {
            let why = "there is no rule to break, and no lock, transaction or isolation level to take away";
            return Err(Error::new(why).into());
        }
        context.save_and_publish(mutants, &self.files, &self.traces)
    }
}
