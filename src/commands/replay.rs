//! `replay`: one run, printed whole, stepped through, or taken to a real server.

use std::path::PathBuf;

use reparent_checker::{Options, Replay, Replayed, Status, Stepper, Stop};
use reparent_live::Target;
use reparent_model::Plan;
use reparent_reports::Format;
use reparent_scenarios::{Error, Overrides, Scenario, same_name};

use crate::backend::Instance;
use crate::client::Clients;
use crate::context::Context;
use crate::flags::{Changes, Limits};
use crate::output::{Errors, Progress, note, stop_on_interrupt, write_file};
use crate::publish::Files;
use crate::select::one_job;
use crate::step;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A trace or scenario file, or a bundled name
    what: String,
    /// Tells a violation of this property
    #[arg(long, value_name = "NAME")]
    property: Option<String>,
    /// Goes forward and back through the run at a prompt
    #[arg(long, conflicts_with_all = ["html", "junit", "markdown"])]
    step: bool,
    /// Takes the steps on a real server: postgres://…, http://… or dynamodb
    #[arg(long, value_name = "SERVER", conflicts_with = "commands")]
    on: Option<String>,
    /// Also writes the steps as SQL, for a psql window for each session
    #[arg(long, value_name = "FILE", conflicts_with_all = ["step", "commands"])]
    sql: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    clients: Clients,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        context.refuse_bad_files(&self.files, self.sql.as_ref())?;
        if !self.step {
            stop_on_interrupt(&context.stop);
        } else if context.format != Format::Text {
            return Err(Error::new("`--step` is a dialogue, and prints only text").into());
        }
        context.registry.client = self.clients.start()?;
        let job = one_job(&context.registry, &self.what, &self.changes.overrides(), "replay")?;
        self.refuse_other_property(job.scenario())?;
        // A job that needs a server is loaded on it. Any other is followed there in lockstep.
        let (host, follower) = match context.registry.server(job.scenario()) {
            Some(_) => (self.on.as_deref(), None),
            None => (None, self.on.as_deref()),
        };
        if self.step && follower.is_some() {
            return Err(Error::new("for a bundled design, --on cannot be used with --step").into());
        } else if self.step && context.registry.server(job.scenario()).is_some() {
            // A dialogue has no partial result, so the first interrupt ends it, after the cleanup.
            let at_once = Stop::default();
            at_once.request();
            stop_on_interrupt(&at_once);
        }
        let target = follower.map(|on| Target::new(on, context.stop.clone())).transpose()?;
        context.choose_server(host, std::slice::from_ref(&job))?;
        let instance = job.load(&context.host)?;
        let replay = self.find(context, &*instance)?;
        if self.step && replay.trace.is_some() {
            let stepper = Stepper::new(instance.model(&Options::default()), &replay);
            step::run(&replay.scenario, stepper.map_err(Error::from)?)?;
            return Ok(instance.verify().map(|()| replay.status())?);
        }
        if let Some(path) = self.sql.as_ref().filter(|_| is_whole(&replay)) {
            write_file(path, &instance.script(&replay)?)?;
        }
        drop(instance);
        if let Some(target) = target.filter(|_| is_whole(&replay)) {
            let definition = context.registry.of(&replay.scenario)?.definition()?;
            let plan = Plan::new(definition, &replay.scenario, &Overrides::default())?;
            return context.publish(&reparent_live::replay(&target, &plan, &replay)?, &self.files);
        } else if (self.on.is_some() || self.sql.is_some()) && !is_whole(&replay) {
            note("There is no such run, so none is taken elsewhere.");
        }
        context.publish(&replay, &self.files)
    }

    fn refuse_other_property(&self, scenario: &Scenario) -> Result<(), Error> {
        let recorded = scenario.trace.as_ref().and_then(|trace| trace.violates.as_ref());
        if let Some((recorded, wanted)) =
            recorded.map(|name| &name.value).zip(self.property.as_ref())
            && !same_name(recorded, wanted)
        {
            let why = format!(
                "this is a trace of {recorded}; `check` explores on from it to other properties"
            );
            return Err(Error::new(why).within(&self.what));
        }
        Ok(())
    }

    fn find(&self, context: &Context<'_>, instance: &dyn Instance) -> Result<Replay, Error> {
        let mut options = context.options(&self.limits);
        let model = instance.model(&options);
        let property =
            self.property.as_ref().map(|name| model.spec().property(name)).transpose()?;
        options.threads = rayon::current_num_threads();
        let _progress = Progress::of_search(1, "scenarios", &options);
        let replay = reparent_checker::replay(model, property, &options);
        instance.verify().map(|()| replay)
    }
}

fn is_whole(replay: &Replay) -> bool {
    replay.trace.is_some() && matches!(replay.outcome, Replayed::AsRecorded | Replayed::Chosen(_))
}
