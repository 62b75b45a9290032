//! A scenario that is ready for any runner.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use reparent_checker::{
    Deadline, Learnt, Mode, Model, ModelError, Options, Spec, TransitionSystem,
};
use reparent_scenarios::{Error, Overrides, Scenario, Term};

use crate::channel::Assumed;
use crate::erased::definition::Definition;
use crate::erased::value::AnyStore;
use crate::fault::{LATE_WRITE, LOST_REPLY};
use crate::report::Violation;

use crate::program::Program;
use crate::semantics::system::Semantics;
use crate::sequential::{SetupFailure, World};
use crate::store::Precision;

/// The world after setup, with whatever the setup itself violates.
type Start = (World, Vec<Violation>);

/// A [`Program`] whose setup succeeds.
pub struct Plan {
    program: Arc<Program>,
    start: Result<Start, ModelError>,
    /// The same with levels; and with the real counts that those stand for.
    coarse_starts: [OnceLock<Result<Start, ModelError>>; 2],
    /// What has limited the setup.
    options: Options,
    /// How long the setup has taken.
    pub setup_time: Duration,
}

impl Deref for Plan {
    type Target = Program;

    #[inline]
    fn deref(&self) -> &Program {
        &self.program
    }
}

impl Plan {
    /// Resolves `scenario`, and tries its setup.
    pub fn new(
        definition: &Definition,
        scenario: &Scenario,
        overrides: &Overrides,
    ) -> Result<Arc<Plan>, Error> {
        Plan::within(definition, scenario, overrides, &Options::default())
    }

    /// The same within the time that `options` give. A setup that is cut short leaves every verdict inconclusive.
    pub fn within(
        definition: &Definition,
        scenario: &Scenario,
        overrides: &Overrides,
        options: &Options,
    ) -> Result<Arc<Plan>, Error> {
        let began = Instant::now();
        definition.refuse_bad()?;
        let resolve = || Ok(Program::new(definition, scenario, overrides));
        let program = ModelError::catch(definition.catalog.name, resolve).map_err(Error::from);
        let program = Arc::new(program.and_then(|it| it).map_err(|it| it.within(&scenario.name))?);
        let store = || program.protocol.store(Precision::Exact);
        let go_on = &until(options.deadline.within(options.timeout));
        let set_up = || Ok(World::set_up(&program, store(), Precision::Exact, None, go_on));
        // An error of the protocol is not bad input: the runner will meet it too, and report it as a verdict.
        let start = match ModelError::catch("setup", set_up) {
            Ok(Ok(start)) => Ok(start),
            Ok(Err(SetupFailure::Refused(error))) => return Err(error.within(&scenario.name)),
            Ok(Err(SetupFailure::Broken(error))) | Err(error) => Err(error),
        };
        let (options, setup_time) = (options.clone(), began.elapsed());
        Ok(Arc::new(Plan {
            program,
            start,
            coarse_starts: Default::default(),
            options,
            setup_time,
        }))
    }

    /// Another scenario for the same code.
    pub fn for_scenario(&self, scenario: &Scenario) -> Result<Arc<Plan>, Error> {
        let options = Options { deadline: self.options.deadline.untimed(), ..Options::default() };
        Plan::within(&self.definition, scenario, &Overrides::default(), &options)
    }

    /// Where setup leaves the world, with real numbers.
    pub fn start(&self) -> Result<Start, ModelError> {
        self.start.clone()
    }

    /// The store before setup with the real counts that its levels stand for, if it has levels.
    fn without_levels(&self) -> Option<AnyStore> {
        let exact = || self.protocol.store(Precision::Exact);
        self.store.without_levels(&self.protocol.store(Precision::Levels), &exact)
    }

    fn start_in(&self, mode: Mode) -> Result<Start, ModelError> {
        if mode.is_exact || self.start.is_err() {
            return self.start();
        }
        let counted = if mode.abstracts { None } else { self.without_levels() };
        let known = &self.coarse_starts[usize::from(counted.is_some())];
        let store = || counted.unwrap_or_else(|| self.protocol.store(Precision::Levels));
        known.get_or_init(|| self.set_up_coarsely(store())).clone()
    }

    fn set_up_coarsely(&self, store: AnyStore) -> Result<Start, ModelError> {
        let spent = self.setup_time
            * (1 + self.coarse_starts.iter().flat_map(OnceLock::get).count() as u32);
        let left = self.options.timeout.map(|all| all.saturating_sub(spent));
        let go_on = &until(self.options.deadline.within(left));
        ModelError::catch("setup", || {
            match World::set_up(self, store, Precision::Levels, None, go_on) {
                Ok(start) => Ok(start),
                Err(SetupFailure::Broken(error)) => Err(error),
                Err(SetupFailure::Refused(why)) => {
                    Err(ModelError::new(format!("setup is not repeatable: {why}")))
                }
            }
        })
    }
}

/// A test of whether a setup may go on.
fn until(deadline: Deadline) -> impl Fn() -> Result<(), ModelError> {
    move || match deadline.is_over() {
        true if deadline.is_interrupted() => Err(ModelError::new(Deadline::INTERRUPTED)),
        true => Err(ModelError::new("the setup ran out of time")),
        false => Ok(()),
    }
}

impl Model for Plan {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn open(
        self: Arc<Self>,
        mode: Mode,
        learnt: Option<Learnt>,
    ) -> Result<Box<dyn TransitionSystem>, ModelError> {
        let (mut world, violations) = self.start_in(mode)?;
        if !self.spec.unbounded_actors().is_empty() {
            self.store.admit_any_number(&mut world.store).map_err(ModelError::new)?;
        }
        Ok(Box::new(Semantics::new(&self.program, mode, learnt, world, &violations)))
    }

    fn sibling(&self, scenario: &Scenario) -> Result<Arc<dyn Model>, Error> {
        Ok(self.for_scenario(scenario)?)
    }

    fn has_abstraction(&self) -> bool {
        self.without_levels().is_some()
    }

    fn admit_any_number(&self) -> Result<Vec<String>, String> {
        let (mut world, _) =
            self.start_in(Mode::checking(true)).map_err(|error| error.to_string())?;
        Ok(self.store.admit_any_number(&mut world.store)?)
    }

    fn assumptions(&self, is_simulated: bool) -> Vec<String> {
        let is_on = |fault: Term| self.spec.faults.iter().any(|(on, _)| *on == fault);
        let mut all = Vec::new();
        if self.context.has_assumed(Assumed::Retries) {
            all.push("A transaction that fails with 40001 or 40P01 is run again.".into());
        }
        if is_on(LOST_REPLY) || is_on(LATE_WRITE) {
            all.push(format!(
                "A request is sent at most {} times.",
                self.store.constants().attempts
            ));
        }
        if is_on(LATE_WRITE) {
            all.push("No query sees half of a transaction's late copy.".into());
        }
        for (fault, _) in
            self.spec.catalog.default_faults.iter().filter(|(fault, _)| !is_on(*fault))
        {
            all.push(format!("`{fault}` never strikes, though on a real server it can."));
        }
        if !is_simulated && self.context.has_assumed(Assumed::Time) {
            all.push("Time passes only at a `wait` or a sleep.".into());
        }
        all
    }

    fn notes(&self) -> Vec<String> {
        self.protocol.notes()
    }
}
