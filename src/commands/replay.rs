//! `replay`: one run, printed whole, stepped through, or taken to a real server.

use std::path::PathBuf;

use reparent_checker::{Deadline, Options, Replay, Replayed, Status, Stepper};
use reparent_conform::Target;
use reparent_model::Plan;
use reparent_reports::Format;
use reparent_scenarios::{Error, Overrides, Scenario, same_name};

use crate::backend::Instance;
use crate::client::Clients;
use crate::context::Context;
use crate::flags::{Changes, SearchFlags};
use crate::output::{Errors, Progress, note, stop_on_interrupt, write_file};
use crate::publish::Files;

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
    limits: SearchFlags,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        if self.step && context.format != Format::Text {
            return Err(Error::new("`--step` is a dialogue, and prints only text").into());
        } else if self.step {
            // A dialogue has no partial result, so the first interrupt ends it, after the cleanup.
            let at_once = Deadline::default();
            at_once.interrupt();
            stop_on_interrupt(&at_once);
        }
        let threads = rayon::current_num_threads();
        context.begin(
            &self.files,
            self.sql.as_ref(),
            Options { threads, ..self.limits.options() },
        )?;
        context.registry.client = self.clients.start()?;
        let job = context.one_job(&self.what, &self.changes.overrides(), "replay")?;
        self.refuse_other_property(job.scenario())?;
        // A store model is followed on the server in lockstep. Any other job is loaded there.
        let definition = context.registry.of(job.scenario())?.definition().cloned();
        let mut follower = None;
        match self.on.as_deref().zip(definition) {
            None => context.choose_server(self.on.as_deref(), [&*job.scenario().protocol.value])?,
            Some(_) if self.step => {
                return Err(
                    Error::new("for a bundled design, --on cannot be used with --step").into()
                );
            }
            Some((on, definition)) => {
                follower = Some((Target::new(on, context.options.deadline.clone())?, definition))
            }
        }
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
        if let Some((target, definition)) = follower.filter(|_| is_whole(&replay)) {
            let plan = Plan::new(&definition, &replay.scenario, &Overrides::default())?;
            return context
                .publish(&reparent_conform::replay(&target, &plan, &replay)?, &self.files);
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
        let options = &context.options;
        let model = instance.model(options);
        let property =
            self.property.as_ref().map(|name| model.spec().property(name)).transpose()?;

        let _progress = Progress::of_search(1, "scenarios", options);
        let replay = reparent_checker::replay(model, property, options);
        instance.verify().map(|()| replay)
    }
}

fn is_whole(replay: &Replay) -> bool {
    replay.trace.is_some() && matches!(replay.outcome, Replayed::AsRecorded | Replayed::Chosen(_))
}
