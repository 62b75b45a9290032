//! `hunt`: checking generated scenarios, for the flaws that nobody has written down.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reparent_checker::{Options, Status};
use reparent_reports::Detail;
use reparent_scenarios::{Overrides, Scenario, read_without_actors};

use crate::backend::Backend;
use crate::context::Context;
use crate::flags::{self, Changes, Selection, Server, Shard};
use crate::hunt::known::covers;
use crate::hunt::sample;
use crate::hunt::search::HuntRequest;
use crate::memory;
use crate::output::Errors;
use crate::publish::Files;
use crate::select::{Runner, Selected, find_bundled, refuse_unknown_changes};
use crate::traces::{Archive, Save};

const STATES_IN_PROTOCOL: u64 = 3_000;
const STATES_IN_FILE: u64 = 100_000;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A protocol, or a scenario of sql whose operations are to race
    #[arg(value_name = "PROTOCOL|FILE")]
    what: String,
    /// Hunts only violations of this property
    #[arg(long = "property", value_name = "NAME", value_delimiter = ',')]
    properties: Vec<String>,
    /// Generates no script with an operation that begins with these words, such as "open 0.16"
    #[arg(long, value_name = "WORDS")]
    avoid: Vec<String>,
    /// Tries this many scenarios
    #[arg(long, value_name = "N")]
    cases: Option<NonZeroUsize>,
    /// Begins no more of them after this long, such as 90s or 5m [default: 1m, unless --cases is given; in a file, all pairs come first]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    duration: Option<Duration>,
    /// Tries every pair of operations and nothing else, so that the result does not depend on the time
    #[arg(long, conflicts_with = "duration")]
    pairs: bool,
    /// The seed that decides them
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Tries only the I-th of N shares of them, for a CI matrix
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    /// Leaves each after this many states [default: 3000 for a protocol, 100000 for a file]
    #[arg(long, value_name = "N")]
    max_states: Option<u64>,
    /// Files or folders of scenarios that expect flaws, besides the bundled ones
    #[arg(long, value_name = "PATH")]
    known: Vec<String>,
    /// Takes no flaw for known because a bundled scenario expects it
    #[arg(long)]
    no_bundled: bool,
    /// Where to write a scenario for each new flaw
    #[arg(long, value_name = "DIR", default_value = "found")]
    into: PathBuf,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    files: Files,
}

impl Args {
    pub(super) fn run(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let (registry, path, overrides) =
            (&context.registry, Path::new(&self.what), self.changes.overrides());
        refuse_unknown_changes(registry, &overrides)?;
        let file = match registry.named(&self.what) {
            Err(_) if path.is_file() => Some(read_without_actors(path)?),
            Err(_) if self.what.contains(['/', '.']) => Some(find_bundled(
                registry,
                &registry.bundled()?,
                &self.what,
                "file, bundled scenario or protocol",
            )?),
            _ => None,
        };
        let max_states = self.max_states.unwrap_or(if file.is_some() {
            STATES_IN_FILE
        } else {
            STATES_IN_PROTOCOL
        });
        context.begin(
            &self.files,
            None,
            Options { max_states, memory: memory::limit(None), ..Options::default() },
        )?;
        let name = match &file {
            Some(scenario) => context.registry.of(scenario),
            None => context.registry.named(&self.what),
        }?
        .catalog()
        .name;
        context.choose_server(self.server.on.as_deref(), [name])?;
        let backend = context.registry.named(name)?;
        // A file has code of its own, of which the bundled scenarios say nothing.
        let known = self.known(context, backend, file.is_none() && !self.no_bundled)?;
        let request = HuntRequest {
            properties: &self.properties,
            avoid: &self.avoid,
            cases: self.cases.map(NonZeroUsize::get),
            duration: self.duration,
            only_pairs: self.pairs,
            seed: self.seed,
            shard: self.shard,
            overrides,
            host: &context.host,
            options: &context.options,
        };
        let mut hunt = match &file {
            Some(scenario) => {
                backend.hunt(scenario, &request).map_err(|it| it.within(&scenario.name))?
            }
            None => sample::hunt(backend, &request)?,
        };
        for flaw in &mut hunt.flaws {
            flaw.covered_by = known.iter().find(|it| covers(it, flaw)).map(|it| it.name.clone());
        }
        let saved = hunt.save(&mut Archive::at(&self.into));
        context.publish_after(saved, &hunt, &self.files, Detail::KeySteps)
    }

    /// The scenarios that may expect a flaw, as they are under the flags.
    fn known(
        &self,
        Context { registry, options, .. }: &Context<'_>,
        backend: &(dyn Backend + 'static),
        has_bundled: bool,
    ) -> Result<Vec<Scenario>, Errors> {
        let what =
            Vec::from_iter(self.known.iter().chain(has_bundled.then_some(&self.what)).cloned());
        if what.is_empty() {
            return Ok(Vec::new());
        }
        let (mut known, overrides) = (Vec::new(), self.changes.overrides());
        for scenario in Selected::new(registry, &Selection::of(&what), Runner::Checker)?.all()? {
            registry.of(&scenario)?;
            if backend.runs(&scenario) && overrides.skips(&scenario, &backend.catalog()).is_none() {
                backend.plan(&scenario, &Overrides::default(), options)?;
                // Its setup may need a rule that the flags break.
                let job = backend.plan(&scenario, &overrides, options).ok();
                known.extend(job.map(|job| job.scenario().clone()));
            }
        }
        Ok(known)
    }
}
