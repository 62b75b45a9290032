//! `hunt`: checking generated scenarios, for the flaws that nobody has written down.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::parser::ValueSource;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rayon::prelude::*;
use reparent_checker::{self as check, Coverage, Effort, Status, Stop};
use reparent_model::Term;
use reparent_postgres::Host;
use reparent_reports::views::hunt::Hunt;
use reparent_reports::{Detail, Findings};
use reparent_scenarios::{Error, Scenario, read_without_actors, same_name};

use crate::backend::HuntLength;
use crate::context::Context;
use crate::flags::{self, Changes, Selection, Server, Shard};
use crate::hunt::flaws::{self, Accounted, FlawSet};
use crate::hunt::generate;
use crate::memory;
use crate::output::{Errors, Progress, stop_on_interrupt};
use crate::publish::Files;
use crate::registry::Registry;
use crate::select::{Runner, Selected, find_bundled, refuse_unknown};
use crate::traces::{Archive, Save};

/// The scenarios of a round are checked together, against the flaws of earlier rounds. So what is
/// found does not depend on the threads.
const ROUND: u64 = 32;
/// How many scenarios in a row may be invalid before the flags are taken to leave no valid one.
const MAX_REDRAWS: usize = 256;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);
const STATES_OF_MODEL: u64 = 3_000;
const STATES_OF_SQL: u64 = 100_000;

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
    cases: Option<NonZeroU64>,
    /// Begins no more of them after this long, such as 90s or 5m [default: 1m, unless --cases is given; in a file, all pairs come first]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    duration: Option<Duration>,
    /// In a file, tries every pair and no triple, so that the result does not depend on the time
    #[arg(long, conflicts_with = "duration")]
    pairs: bool,
    /// The seed that decides them
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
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
        context.refuse_bad_files(&self.files, None)?;
        let is_named = context.registry.named(&self.what).is_ok();
        if !is_named && (self.what.contains(['/', '.']) || Path::new(&self.what).is_file()) {
            return self.hunt_in_file(context);
        } else if context.registry.named(&self.what)?.backend.server().is_some() {
            return Err(Error::new(
                "name the file with your schema and operations, as in `hunt mine.toml`",
            )
            .into());
        }
        refuse_flags(context, &["on", "pairs"], "a scenario of sql")?;
        stop_on_interrupt(&context.stop);
        self.publish(context, self.hunt(context)?)
    }

    fn publish(
        &self,
        context: &Context<'_>,
        mut found: impl Findings + Save,
    ) -> Result<Status, Errors> {
        let saved = found.save(&mut Archive::at(&self.into));
        context.publish_after(saved, &found, &self.files, Detail::KeySteps)
    }

    fn hunt_in_file(&self, context: &mut Context<'_>) -> Result<Status, Errors> {
        let of_protocols =
            ["properties", "avoid", "seed", "known", "no_bundled", "without", "with", "variant"];
        refuse_flags(context, &of_protocols, "a protocol")?;
        context.begin(&self.files, None)?;
        let (registry, path) = (&context.registry, Path::new(&self.what));
        let scenario = match path.exists() {
            true => read_without_actors(path)?,
            false => find_bundled(
                registry,
                &registry.bundled()?,
                &self.what,
                "file, bundled scenario or protocol",
            )?,
        };
        context.host = Host::new(self.server.on.as_deref(), context.stop.clone())?;
        let options = self.options(STATES_OF_SQL, context.stop.clone());
        let for_triples = match self.cases {
            _ if self.pairs => Duration::ZERO,
            Some(_) => Duration::MAX,
            None => DEFAULT_DURATION,
        };
        let cases = self.cases.map_or(usize::MAX, |cases| cases.get() as usize);
        let length = HuntLength {
            time: self.duration.unwrap_or(for_triples),
            finishes_pairs: self.duration.is_none(),
            cases,
        };
        let races =
            registry.of(&scenario)?.backend.hunt(&scenario, length, &context.host, &options);
        self.publish(context, races.map_err(|error| error.within(&scenario.name))?)
    }

    fn options(&self, default_states: u64, stop: Stop) -> check::Options {
        let mut options = check::Options::default();
        (options.max_states, options.memory, options.stop) =
            (self.max_states.unwrap_or(default_states), memory::limit(None), stop);
        options
    }

    fn hunt(&self, Context { registry, host, stop, .. }: &Context<'_>) -> Result<Hunt, Errors> {
        let protocol = registry.named(&self.what)?;
        let catalog = protocol.catalog;
        let workloads = protocol.backend.workloads().ok_or_else(|| {
            Error::new(format!("{} has no `Protocol::WORKLOADS` to hunt with", catalog.name))
        })?;
        if let Some(cause) =
            workloads.causes.iter().find(|cause| !catalog.situations.contains(cause))
        {
            let why = format!("the cause `{}` is not among its situations", cause.name);
            return Err(Error::new(why).within(catalog.name).into());
        }
        refuse_unknown("property", &self.properties, &[&catalog], |catalog| {
            catalog.properties.to_vec()
        })?;
        let is_hunted = |property: &Term| {
            let mut names = self.properties.iter();
            self.properties.is_empty() || names.any(|name| same_name(name, property.name))
        };
        let known = self.known(registry)?;
        let options = self.options(STATES_OF_MODEL, stop.clone());
        let ignored =
            catalog.properties.iter().copied().filter(|property| !is_hunted(property)).collect();
        let (causes, special_cases) = (workloads.causes, workloads.special_cases);
        let mut found = FlawSet {
            protocol,
            causes,
            special_cases,
            host,
            options: &options,
            ignored,
            flaws: Vec::new(),
            looks: Vec::new(),
        };

        let mut hunt = Hunt::new(catalog, self.seed, options.max_states);
        let scenarios = generate::scenarios(&catalog, &workloads, &self.avoid)?;
        self.search(&scenarios, &mut found, &mut hunt)?;
        hunt.is_interrupted = options.stop.is_requested();
        hunt.flaws = found.flaws;
        for flaw in &mut hunt.flaws {
            let covering = known.iter().find(|scenario| flaws::covers(scenario, flaw));
            flaw.covered_by = covering.map(|scenario| scenario.name.clone());
        }
        let place = |terms: &[Term], term| terms.iter().position(|other| Some(*other) == term);
        hunt.flaws.sort_by_key(|flaw| {
            let property = place(catalog.properties, Some(flaw.property));
            (place(causes, flaw.cause), flaw.words.clone(), property)
        });
        Ok(hunt)
    }

    /// The scenarios that may expect a flaw, as they are under the flags.
    fn known(&self, registry: &Registry) -> Result<Vec<Scenario>, Errors> {
        let bundled = (!self.no_bundled).then(|| self.what.clone());
        let what = Vec::from_iter(self.known.iter().cloned().chain(bundled));
        if what.is_empty() {
            return Ok(Vec::new());
        }
        let selection = Selection { what, slow: true, shard: Shard::WHOLE };
        let mut known = Vec::new();
        for scenario in Selected::new(registry, &selection, Runner::Checker)?.all()? {
            let (protocol, overrides) = (registry.of(&scenario)?, self.changes.overrides());
            if same_name(protocol.catalog.name, &self.what)
                && overrides.skips(&scenario, &protocol.catalog).is_none()
            {
                protocol.plan(&scenario, &Default::default())?;
                // Its setup may need a rule that the flags break.
                let job = protocol.plan(&scenario, &overrides).ok();
                known.extend(job.map(|job| job.scenario().clone()));
            }
        }
        Ok(known)
    }

    fn search(
        &self,
        scenarios: &impl Strategy<Value = Scenario>,
        found: &mut FlawSet<'_>,
        hunt: &mut Hunt,
    ) -> Result<(), Error> {
        let seed = self.seed.to_le_bytes().repeat(4);
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let mut runner = TestRunner::new_with_rng(Config::default(), rng);
        let (began, overrides) = (Instant::now(), self.changes.overrides());
        let duration = self.duration.or(self.cases.is_none().then_some(DEFAULT_DURATION));
        let progress = Progress::new(self.cases.map(NonZeroU64::get), "scenarios");
        let mut left = self.cases.map_or(u64::MAX, NonZeroU64::get);
        let protocol = found.protocol;
        let mut draw = || {
            // A phrase may name what its setup lacks. Such a scenario is no case.
            let mut attempt = || {
                let drawn = scenarios.new_tree(&mut runner).expect("nothing is filtered").current();
                Ok::<_, Error>(protocol.plan(&drawn, &overrides)?.scenario().clone())
            };
            (1..MAX_REDRAWS).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
        };
        while left > 0 && !found.options.stop.is_requested() {
            let round: Vec<_> = (0..left.min(ROUND)).map(|_| draw()).collect::<Result<_, _>>()?;
            left -= round.len() as u64;
            let screen =
                |scenario: &Scenario| found.screen(scenario).inspect(|_| progress.advance());
            let screenings: Vec<_> =
                round.par_iter().with_max_len(1).map(screen).collect::<Result<_, _>>()?;
            let known = found.flaws.len();
            for (scenario, screened) in round.iter().zip(screenings) {
                let coverage = screened.coverage.clone();
                let accounted = found.investigate(scenario, screened, known);
                count(hunt, scenario, &coverage, accounted);
            }
            if duration.is_some_and(|duration| began.elapsed() >= duration) {
                break;
            }
        }
        Ok(())
    }
}

/// Refuses the flags with these `ids`, which only a hunt in something `other` has.
fn refuse_flags(context: &Context<'_>, ids: &[&str], other: &str) -> Result<(), Error> {
    let is_given = |id: &&&str| context.matches.value_source(id) == Some(ValueSource::CommandLine);
    let Some(id) = ids.iter().find(is_given) else { return Ok(()) };
    let flag = id.replace("properties", "property").replace('_', "-");
    Err(Error::new(format!("--{flag} is for a hunt in {other}")))
}

fn count(hunt: &mut Hunt, scenario: &Scenario, coverage: &Coverage, accounted: Accounted) {
    let is_large = matches!(coverage.effort, Effort::States(states) if states >= hunt.max_states);
    hunt.tried += 1;
    let why = match (&coverage.cut_short, accounted) {
        (_, Accounted::ButFor(property)) => format!(
            "it violates {property}, but that could not be shrunk and confirmed within --max-states"
        ),
        (None, Accounted::Wholly) => return hunt.exhausted += 1,
        (Some(why), _) if !is_large && !coverage.is_interrupted() => why.clone(),
        _ => return,
    };
    hunt.undecided.get_or_insert((scenario.clone(), why));
}
