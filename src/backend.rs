//! What the commands need of a kind of thing to check, so that they work for every kind.
//!
//! A *backend* turns a scenario into a *job*, which is known to be good input. A job that is loaded is an
//! *instance*, and may hold a database. Each trait needs only the methods that come first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reparent_checker::{Model, Options, Replay, ScenarioResult, Screening};
use reparent_clients::Client;
use reparent_model::{Definition, Patience, Workloads};
use reparent_postgres::{Host, Shaking};
use reparent_reports::authoring;
use reparent_reports::views::conform::FreeRuns;
use reparent_reports::views::races::Races;
use reparent_reports::views::repair::Repairs;
use reparent_scenarios::{Catalog, Change, ChangeKind, Error, Overrides, Scenario, parse_scenario};

/// A protocol, as a value of a scenario's key `protocol`.
pub trait Backend: Send + Sync {
    /// Its names. `mutate` breaks each of its rules through [`Overrides::without`].
    fn catalog(&self) -> Catalog;

    /// Resolves a scenario. If that runs its setup, `patience` limits it.
    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        patience: &Patience,
    ) -> Result<Box<dyn Job>, Error>;

    /// The name and the text of each bundled scenario.
    fn scenarios(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    /// What `hunt` makes its scenarios from.
    fn workloads(&self) -> Option<Workloads> {
        None
    }

    /// The text that `new` writes into this `file`.
    fn starter(&self, file: &str) -> Result<String, Error> {
        starter_from(self.catalog(), self.scenarios().first(), file)
    }

    /// The server that its jobs are loaded on, and the names for that which someone may take for the protocol's.
    fn server(&self) -> Option<(&'static str, &'static [&'static str])> {
        None
    }

    /// Its code on a store model, which the simulator can time, and a real server can follow in lockstep.
    fn definition(&self) -> Option<&Definition> {
        None
    }

    /// The job with a real `client` in the place of the protocol's code, or why that cannot be.
    fn plan_for_client(
        &self,
        _client: &Arc<Client>,
        _scenario: &Scenario,
    ) -> Result<Result<Box<dyn Job>, String>, Error> {
        Ok(Err(format!("--client cannot run {}", self.catalog().name)))
    }

    /// The kinds of [`Instance::weakenings`], under the names that `--rule` takes.
    fn kinds_of_weakening(&self) -> &'static [(&'static str, ChangeKind)] {
        &[]
    }

    /// Races the operations that `scenario` has code for.
    fn hunt(
        &self,
        _scenario: &Scenario,
        _length: HuntLength,
        _host: &Host,
        _options: &Options,
    ) -> Result<Races, Error> {
        Err(Error::new(NEEDS_TREE))
    }

    /// The least changes under which all of `scenarios` pass.
    fn repair(
        &self,
        scenarios: &[Scenario],
        _host: &Host,
        _limits: &Limits,
    ) -> Result<Repairs, Error> {
        let why = "`repair` takes scenarios of sql; `check` names the repairs of a bundled design";
        Err(Error::new(why).within(&scenarios[0].name))
    }
}

pub(crate) const NEEDS_TREE: &str =
    "a hunt needs a protocol's name, or a scenario of sql with a `tree` to take its arguments from";

/// A scenario that is ready to be loaded.
pub trait Job: Send + Sync {
    /// The scenario, with the overrides written into it.
    fn scenario(&self) -> &Scenario;

    /// Does what must come before a search.
    fn load<'a>(&'a self, host: &'a Host) -> Result<Box<dyn Instance + 'a>, Error>;

    /// One run for each seed.
    fn simulate(
        &self,
        host: &Host,
        options: &reparent_sim::Options,
    ) -> Result<ScenarioResult, Error> {
        let ((first, count), instance) = (options.range(false)?, self.load(host)?);
        let began = Instant::now();
        let is_in_time = |seed: &u64| {
            *seed == first || options.duration.is_none_or(|limit| began.elapsed() < limit)
        };
        let seeds = (first..=first + (count - 1)).take_while(is_in_time);
        let mut seeds = seeds.inspect(|_| options.progress.iter().for_each(|progress| progress()));
        let result = reparent_checker::sample(
            instance.model(&Options::default()),
            &mut seeds,
            &options.interrupt,
        );
        instance.verify().map(|()| result)
    }

    /// Compares a check with runs that nothing controls.
    fn run_freely(
        &self,
        _host: &Host,
        _options: &Options,
        _shaking: &Shaking<'_>,
    ) -> Result<FreeRuns, Error> {
        Err(Error::new("`conform` has no server to run this on").within(&self.scenario().name))
    }
}

/// A scenario that is ready to be searched.
pub trait Instance {
    /// What the searches explore, within the time that `options` give from now.
    fn model(&self, options: &Options) -> Arc<dyn Model>;

    /// Fails if a search has found the scenario to be wrong.
    fn verify(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Every run, with a shortest trace for each violation.
    fn check(&self, options: &Options) -> Result<ScenarioResult, Error> {
        let result = reparent_checker::check(self.model(options), options);
        self.verify().map(|()| result)
    }

    /// A search with no traces, which may end at the `first` violation.
    fn screen(&self, options: &Options, first: bool) -> Result<Screening, Error> {
        let screening = reparent_checker::screen(self.model(options), options, first);
        self.verify().map(|()| screening)
    }

    /// The protections that a whole check has seen in the scenario's own code, each as the change that takes it away.
    fn weakenings(&self) -> Vec<Change> {
        Vec::new()
    }

    /// The check with one of those. It is cut short if the change has broken the code.
    fn check_weakened(
        &self,
        _change: &Change,
        _options: &Options,
    ) -> Result<ScenarioResult, Error> {
        Err(Error::new("it has no code to change"))
    }

    /// The steps of a run as SQL.
    fn script(&self, _replay: &Replay) -> Result<String, Error> {
        Err(Error::new("its steps are no SQL"))
    }
}

/// A model needs no loading.
impl Job for Arc<dyn Model> {
    fn scenario(&self) -> &Scenario {
        &self.spec().scenario
    }

    fn load<'a>(&'a self, _: &'a Host) -> Result<Box<dyn Instance + 'a>, Error> {
        Ok(Box::new(Arc::clone(self)))
    }
}

impl Instance for Arc<dyn Model> {
    fn model(&self, _: &Options) -> Arc<dyn Model> {
        Arc::clone(self)
    }
}

/// A starter that is made from a `bundled` scenario, with comments on every key.
pub(crate) fn starter_from(
    catalog: Catalog,
    bundled: Option<&(&str, &str)>,
    file: &str,
) -> Result<String, Error> {
    let why = || Error::new(format!("{} comes with no scenario to start from", catalog.name));
    let (name, text) = bundled.ok_or_else(why)?;
    Ok(authoring::starter(&catalog, parse_scenario(name, text)?, file))
}

/// How long a hunt through a scenario's operations goes on.
#[derive(Clone, Copy)]
pub struct HuntLength {
    pub(crate) time: Duration,
    /// Whether every pair is tried, however long that takes.
    pub(crate) finishes_pairs: bool,
    /// The most pairs and triples.
    pub(crate) cases: usize,
}

/// The limits on each search, and on all of them together.
#[derive(Clone)]
pub struct Limits {
    pub(crate) options: Options,
    pub(crate) deadline: Option<Instant>,
}

impl Limits {
    pub(crate) fn is_over(&self) -> bool {
        self.options.stop.is_requested() || self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    pub(crate) fn remaining(&self) -> Options {
        let mut options = self.options.clone();
        let left = self.deadline.map(|end| end.saturating_duration_since(Instant::now()));
        options.timeout = options.timeout.into_iter().chain(left).min();
        options
    }
}
