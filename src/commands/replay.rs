//! `replay`: one run, printed whole, stepped through, or taken to a real server.

use std::path::PathBuf;
use std::sync::Arc;

use reparent_checker::{Model, Options, Replay, Replayed, Status, Stepper, Stop};
use reparent_live::Target;
use reparent_postgres::Loaded;
use reparent_reports::{Findings, json, text};
use reparent_scenarios::{Error, Overrides, Scenario, same_name};

use crate::client::Clients;
use crate::context::Context;
use crate::flags::{Changes, Format, Limits};
use crate::job::{Job, ModelledJob, on_server};
use crate::output::{Errors, Progress, note, stop_on_interrupt, write_file};
use crate::publish::{Files, Plain};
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
        match &job {
            Job::Modelled(job) => self.of_model(context, job),
            Job::Sql(plan) => {
                // A dialogue has no partial result, so the first interrupt ends it, after the cleanup.
                if self.step {
                    let at_once = Stop::default();
                    at_once.request();
                    stop_on_interrupt(&at_once);
                }
                context.choose_server(self.on.as_deref(), std::slice::from_ref(&job))?;
                let (replay, status) =
                    on_server(plan, &context.host, |loaded| self.of_sql(context, loaded))?;
                status.map_or_else(|| self.publish(context, replay), Ok)
            }
        }
    }

    /// The run, and the status if there is nothing more to print.
    fn of_sql(
        &self,
        context: &Context<'_>,
        loaded: &Loaded,
    ) -> Result<(Replay, Option<Status>), Error> {
        let replay = loaded
            .unless_wrong(self.find(context, loaded.model(&context.options(&self.limits)))?)?;
        let stepped = self.step_through(loaded.model(&Options::default()), &replay)?;
        if let Some(path) = self.sql.as_ref().filter(|_| is_whole(&replay)) {
            write_file(path, &reparent_postgres::script(loaded, &replay)?)?;
        }
        Ok((replay, stepped))
    }

    fn of_model(&self, context: &Context<'_>, job: &ModelledJob) -> Result<Status, Errors> {
        if self.on.is_some() && (self.step || self.files.wanted().next().is_some()) {
            let why = "for a bundled design, --on cannot be used with --step, --html, --junit or --markdown";
            return Err(Error::new(why).into());
        }
        let open = |on| {
            Ok::<_, Error>((Target::new(on, context.stop.clone())?, Plain::new(context.format)?))
        };
        let server = self.on.as_deref().map(open).transpose()?;
        let replay = self.find(context, job.model())?;
        if let Some(status) = self.step_through(job.model(), &replay)? {
            return Ok(status);
        }
        if (server.is_some() || self.sql.is_some()) && is_whole(&replay) {
            let job = context
                .registry
                .of(&replay.scenario)?
                .plan(&replay.scenario, &Overrides::default())?;
            if let Some(path) = &self.sql {
                write_file(path, &reparent_live::script(job.plan(), &replay)?)?;
            }
            if let Some((target, plain)) = server {
                let result = reparent_live::replay(&target, job.plan(), &replay)?;
                plain.print(&result, json::server_replay, text::server_replay)?;
                return Ok(result.status());
            }
        }
        self.publish(context, replay)
    }

    fn step_through(
        &self,
        model: Arc<dyn Model>,
        replay: &Replay,
    ) -> Result<Option<Status>, Error> {
        let step =
            || step::run(&replay.scenario, Stepper::new(model, replay)?).map(|()| replay.status());
        (self.step && replay.trace.is_some()).then(step).transpose()
    }

    fn publish(&self, context: &Context<'_>, replay: Replay) -> Result<Status, Errors> {
        if (self.on.is_some() || self.sql.is_some()) && !is_whole(&replay) {
            note("There is no such run, so none is taken elsewhere.");
        }
        context.publish(Findings { replay: Some(replay), ..Findings::default() }, &self.files, None)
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

    fn find(&self, context: &Context<'_>, model: Arc<dyn Model>) -> Result<Replay, Error> {
        let property =
            self.property.as_ref().map(|name| model.spec().property(name)).transpose()?;
        let mut options = context.options(&self.limits);
        options.threads = rayon::current_num_threads();
        let _progress = Progress::of_search(1, "scenarios", &options);
        Ok(reparent_checker::replay(model, property, &options))
    }
}

fn is_whole(replay: &Replay) -> bool {
    replay.trace.is_some() && matches!(replay.outcome, Replayed::AsRecorded | Replayed::Chosen(_))
}
