//! What the commands need of a kind of thing to check, so that they work for every kind.
//!
//! A *backend* turns a scenario into a *job*, which is known to be good input. A job that is loaded is an
//! *instance*, and may hold a database. In each trait only the first methods are required, and the rest have defaults.

use std::sync::Arc;

use reparent_checker::{Model, Options, Replay, ScenarioResult, Screening};
use reparent_dynamodb::Client;
use reparent_model::{Definition, Workloads};
use reparent_postgres::Host;
use reparent_reports::authoring;
use reparent_reports::views::conform::Conformances;
use reparent_reports::views::hunt::Hunt;
use reparent_reports::views::repair::Repairs;
use reparent_scenarios::{
    Catalog, Change, ChangeKind, Error, Overrides, Scenario, parse_scenario, same_name,
};

use crate::hunt::search::HuntRequest;

/// A protocol, as a value of a scenario's key `protocol`.
pub trait Backend: Send + Sync {
    /// Its names. `mutate` breaks each of its rules through [`Overrides::without`].
    fn catalog(&self) -> Catalog;

    /// Resolves a scenario. If that runs its setup, `options` limit the time.
    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        options: &Options,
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

    /// The name of the server that its jobs are loaded on, and the names that a user might wrongly give as `protocol`.
    fn server(&self) -> Option<(&'static str, &'static [&'static str])> {
        None
    }

    /// Its code on a store model, which the simulator can time, and a real server can follow in lockstep.
    fn definition(&self) -> Option<&Definition> {
        None
    }

    /// What puts a real client in the place of its code, if anything can.
    fn client_planner(&self) -> Option<&ClientPlanner> {
        None
    }

    /// The kinds of [`Instance::weakenings`], under the names that `--rule` takes.
    fn kinds_of_weakening(&self) -> &'static [(&'static str, ChangeKind)] {
        &[]
    }

    /// Races the operations that `scenario` has code for.
    fn hunt(&self, _scenario: &Scenario, _request: &HuntRequest<'_>) -> Result<Hunt, Error> {
        Err(Error::new(NEEDS_TREE))
    }

    /// Compares the checks of `scenarios` with what a real server does, and adds that to `found`.
    fn conform(
        &self,
        scenarios: &[&Scenario],
        _request: &ConformRequest<'_>,
        _found: &mut Conformances,
    ) -> Result<(), Error> {
        Err(Error::new("`conform` has no server to run this on").within(&scenarios[0].name))
    }

    /// The least changes under which all of `scenarios` pass.
    fn repair(
        &self,
        scenarios: &[Scenario],
        _host: &Host,
        _options: &Options,
    ) -> Result<Repairs, Error> {
        let why = "`repair` takes scenarios of sql; `check` names the repairs of a bundled design";
        Err(Error::new(why).within(&scenarios[0].name))
    }
}

impl dyn Backend {
    pub(crate) fn runs(&self, scenario: &Scenario) -> bool {
        same_name(&scenario.protocol.value, self.catalog().name)
    }

    pub(crate) fn load(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        host: &Host,
        options: &Options,
    ) -> Result<Box<dyn Instance>, Error> {
        self.plan(scenario, overrides, options)?
            .load(&host.until(&options.deadline.within(options.timeout)))
    }

    /// Its [`Backend::definition`], for a command that cannot do without.
    pub(crate) fn design(&self) -> Result<&Definition, Error> {
        let why =
            format!("this needs a design with a store model, which {} is not", self.catalog().name);
        self.definition().ok_or(Error::new(why))
    }
}

/// Gives the job of a scenario with a real client in the place of the protocol's code, or why there can be none.
pub type ClientPlanner =
    dyn Fn(&Arc<Client>, &Scenario) -> Result<Result<Box<dyn Job>, String>, Error> + Send + Sync;

/// What `conform` has been asked for.
pub struct ConformRequest<'a> {
    pub(crate) on: Option<&'a str>,
    pub(crate) overrides: Overrides,
    pub(crate) options: &'a Options,
    pub(crate) seed: u64,
    /// How many random schedules a store model gets.
    pub(crate) schedules: u32,
    /// How long a scenario's own code runs freely.
    pub(crate) duration: std::time::Duration,
}

pub(crate) const NEEDS_TREE: &str =
    "a hunt needs a protocol's name, or a scenario of sql with a `tree` to take its arguments from";

/// A scenario that is ready to be loaded.
pub trait Job: Send + Sync {
    /// The scenario, with the overrides written into it.
    fn scenario(&self) -> &Scenario;

    /// Does what must come before a search.
    fn load(&self, host: &Host) -> Result<Box<dyn Instance>, Error>;

    /// One run for each seed.
    fn simulate(
        &self,
        host: &Host,
        options: &reparent_sim::Options,
    ) -> Result<ScenarioResult, Error> {
        let ((first, count), instance) = (options.range(false)?, self.load(host)?);
        let deadline = options.deadline.within(options.duration);
        let seeds =
            (first..=first + (count - 1)).take_while(|seed| *seed == first || !deadline.is_over());
        let mut seeds = seeds.inspect(|_| options.progress.iter().for_each(|progress| progress()));
        let result = reparent_checker::sample(
            instance.model(&Options::default()),
            &mut seeds,
            &options.deadline,
        );
        instance.verify().map(|()| result)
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

    fn load(&self, _: &Host) -> Result<Box<dyn Instance>, Error> {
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
