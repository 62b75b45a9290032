//! What a run's nodes have in common: the store's contents, the monitor, and the record.
//!
//! The monitor stands outside the simulated system and sees all of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reparent_checker::{Ending, ModelError};
use reparent_model::fault::CRASH;
use reparent_model::runner::{
    AnyExchange, AnyOutcome, AnySession, AnyWatch, Probing, StepName, StoreModel, World,
    judge_result, report_stuck,
};
use reparent_model::{Report, Term};
use reparent_scenarios::Pin;
use tokio::sync::Notify;

use super::quiescence::Quiescence;
use super::time;
use crate::processes::{Invocation, ScheduledLine, ScriptLine};
use crate::run::fault_injector::{FaultInjector, ProcessRng};
use crate::run::{
    FaultProfile, Incarnation, LoggedStep, Record, Run, RunConfig, RunMode, Stopwatch,
};

pub(super) struct Simulation {
    pub(super) config: RunConfig,
    /// The time at which setup ended.
    pub(super) epoch: Duration,
    /// Both wake their waiters in order, which tokio's `watch` would not.
    pub(super) process_ended: Notify,
    over: Notify,
    state: Mutex<SimulationState>,
}

pub(super) struct SimulationState {
    pub(super) world: World,
    pub(super) injector: FaultInjector,
    pub(super) processes: Vec<ProcessState>,
    pub(super) quiescence: Quiescence,
    pub(super) run: Run,
    met: Vec<Term>,
    /// Set when the run is to end before it is quiet.
    broken_off: Option<Result<(), ModelError>>,
}

/// What is kept about one process.
pub(super) struct ProcessState {
    pub(super) session: AnySession,
    /// The call that it is in, unless it is a daemon that has found no work yet.
    pub(super) working_on: Option<Arc<Invocation>>,
    pub(super) has_late_writes: bool,
    incarnation: u32,
    watch: AnyWatch,
    /// The watch as each finished turn left it, if it has late writes.
    left_by: BTreeMap<u64, AnyWatch>,
    results: Vec<String>,
}

/// One operation of one process.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) process: usize,
    /// How many operations the process has run before.
    pub(super) turn: u64,
    pub(super) call: Arc<Invocation>,
}

impl Simulation {
    pub(super) fn new(config: RunConfig) -> Result<Arc<Self>, ModelError> {
        let (world, in_setup) = config.plan.start()?;
        let actors = config.processes.iter().map(|spec| spec.actor);
        let process_state = |actor| ProcessState {
            session: config.plan.store.connect(actor + 1),
            working_on: None,
            has_late_writes: false,
            incarnation: 0,
            watch: config.plan.protocol.new_watch(),
            left_by: BTreeMap::new(),
            results: Vec::new(),
        };
        let mut state = SimulationState {
            world,
            injector: FaultInjector::new(
                config.seed,
                config.profile.clone(),
                &config.plan.spec.faults,
                config.processes.len(),
            ),
            processes: actors.clone().map(process_state).collect(),
            quiescence: Quiescence::new(actors),
            run: Run {
                stopwatch: matches!(config.mode, RunMode::Time)
                    .then(|| Stopwatch::new(config.plan.protocol.new_gauge())),
                ..Run::default()
            },
            met: Vec::new(),
            broken_off: None,
        };
        let mut report = Report::default();
        report.violations = in_setup;
        state.take(&config, report);
        let (epoch, state) = (state.world.clock.now, Mutex::new(state));
        Ok(Arc::new(Simulation {
            config,
            epoch,
            process_ended: Notify::new(),
            over: Notify::new(),
            state,
        }))
    }

    pub(super) fn store(&self) -> &'static dyn StoreModel {
        self.config.plan.store
    }

    pub(super) fn state(&self) -> MutexGuard<'_, SimulationState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a random draw for `process` at the present moment.
    pub(super) fn draw<T>(&self, process: usize, draw: impl FnOnce(&mut ProcessRng<'_>) -> T) -> T {
        draw(&mut self.state().injector.at(process, time::now()))
    }

    /// Changes what is going on, and ends the run if that was the last of it.
    pub(super) fn update(&self, change: impl FnOnce(&mut Quiescence)) {
        let state = &mut *self.state();
        change(&mut state.quiescence);
        if state.broken_off.is_some() || state.quiescence.is_quiet() {
            self.over.notify_one();
        }
    }

    pub(super) fn break_off(&self, why: Result<(), ModelError>) {
        self.state().broken_off.get_or_insert(why);
        self.over.notify_one();
    }

    /// Waits until the run is quiet or broken off, and returns whether it is quiet.
    pub(super) async fn until_over(&self) -> bool {
        loop {
            match &*self.state() {
                SimulationState { broken_off: Some(_), .. } => return false,
                SimulationState { quiescence, .. } if quiescence.is_quiet() => return true,
                _ => {}
            }
            self.over.notified().await;
        }
    }

    /// Whether any process that is not a daemon has yet to end.
    pub(super) fn has_actors(&self) -> bool {
        let processes = &self.state().quiescence.processes;
        self.config
            .processes
            .iter()
            .zip(processes)
            .any(|(spec, pending)| !spec.is_daemon() && !pending.has_ended)
    }

    /// The session that each operation of this process starts with.
    pub(super) fn new_session(&self, process: usize) -> AnySession {
        self.store().connect(self.config.processes[process].actor + 1)
    }

    /// The record, and the incarnation that `process` is in, if a record is being kept.
    fn record(&self, process: usize, write: impl FnOnce(&mut Record, Incarnation)) {
        if let RunMode::Record(_) = self.config.mode
            && let SimulationState { broken_off: None, run, processes, .. } = &mut *self.state()
        {
            write(&mut run.record, Incarnation { process, number: processes[process].incarnation });
        }
    }

    pub(super) fn log_line(&self, process: usize, line: &ScriptLine) {
        self.record(process, |record, incarnation| {
            record
                .scheduled
                .push((incarnation, ScheduledLine { at: Some(time::now()), line: line.clone() }))
        });
    }

    /// Logs a step in the words that the checker would use, so that it can retell the run.
    pub(super) fn log(&self, process: usize, step_name: StepName<'_>, fault: Option<Term>) {
        self.record(process, |record, incarnation| {
            let step = step_name.words(&*self.config.plan.protocol);
            let pin = Pin { step, fault: fault.map(|fault| fault.name.into()), ..Pin::default() };
            record.steps.push(LoggedStep { incarnation, at: time::now(), pin });
        });
    }

    /// The process goes on as a new one.
    pub(super) fn reincarnate(&self, process: usize) {
        let process_state = &mut self.state().processes[process];
        (process_state.incarnation, process_state.watch) =
            (process_state.incarnation + 1, self.config.plan.protocol.new_watch());
    }

    pub(super) fn meet(&self, situations: Vec<Term>) {
        if !situations.is_empty() {
            let mut report = Report::default();
            report.met = situations;
            self.state().take(&self.config, report);
        }
    }

    pub(super) fn started(&self, Caller { process, call, .. }: &Caller) {
        let SimulationState { world, processes, run, .. } = &mut *self.state();
        let process_state = &mut processes[*process];
        match &mut run.stopwatch {
            Some(stopwatch) => stopwatch.started(*process, time::now()),
            None => self.config.plan.protocol.started(
                &world.monitor,
                (&world.store, &call.op),
                &mut process_state.watch,
            ),
        }
        if !self.config.processes[*process].is_daemon() {
            process_state.working_on = Some(Arc::clone(call));
            run.statistics.operations += 1;
        }
    }

    /// In a timed run, returns how many rows or items the exchange touched.
    pub(super) fn applied(
        &self,
        Caller { process, turn, call }: &Caller,
        exchange: &AnyExchange,
    ) -> usize {
        let (state, protocol) = (&mut *self.state(), &self.config.plan.protocol);
        let scene = (&state.world.store, &call.op);
        state.run.statistics.requests += 1;
        if let Some(stopwatch) = &mut state.run.stopwatch {
            let bill = self.store().bill(scene.0, exchange);
            return stopwatch.applied(*process, scene, (exchange, bill), time::now());
        }
        let (process_state, mut report) = (&mut state.processes[*process], Report::default());
        let watch = process_state.left_by.get_mut(turn).unwrap_or(&mut process_state.watch);
        protocol.applied((&mut state.world.monitor, watch, &mut report), scene, exchange);
        self.take(state, report);
        0
    }

    pub(super) fn ended(
        &self,
        Caller { process, turn, call }: &Caller,
        outcome: Option<&AnyOutcome>,
    ) {
        if outcome.is_none() {
            self.log(*process, StepName::Crash, Some(CRASH));
        }
        let (state, mut report) = (&mut *self.state(), Report::default());
        let process_state = &mut state.processes[*process];
        let scene = (&state.world.store, &call.op);
        process_state.working_on = None;
        if let Some((stopwatch, outcome)) = state.run.stopwatch.as_mut().zip(outcome) {
            return stopwatch.ended(*process, scene, outcome, time::now());
        }
        let judge = (&mut state.world.monitor, &mut process_state.watch, &mut report);
        self.config.plan.protocol.ended(judge, scene, outcome);
        if std::mem::take(&mut process_state.has_late_writes) {
            process_state.left_by.insert(*turn, process_state.watch.clone());
        }
        if let Some(outcome) = outcome {
            judge_result(&call.op, call.call.asserts.as_ref(), outcome, &mut report);
            let is_kept = matches!(self.config.mode, RunMode::Record(None))
                && !self.config.processes[*process].is_daemon();
            process_state.results.extend(is_kept.then(|| outcome.shown.to_string()));
        }
        self.take(state, report);
    }

    fn take(&self, state: &mut SimulationState, report: Report) {
        state.take(&self.config, report);
        if state.broken_off.is_some() {
            self.over.notify_one();
        }
    }

    /// Judges the quiet state, if the run has got there, and gives its result.
    pub(super) fn finish(&self) -> Result<Run, ModelError> {
        let state = &mut *self.state();
        state.run.went_quiet = state.broken_off.clone().transpose()?.is_none();
        state.run.statistics.simulated = time::now();
        state.run.statistics.troubles = std::mem::take(&mut state.injector.troubles);
        if state.run.went_quiet && state.run.stopwatch.is_none() {
            self.judge_quiet(state)?;
        }
        if let RunMode::Record(None) = self.config.mode {
            let results = self.config.processes.iter().zip(&state.processes);
            let mut results: Vec<_> = results
                .map(|(spec, process_state)| (spec.actor, process_state.results.clone()))
                .collect();
            results.sort();
            let store =
                self.config.plan.protocol.describe(&state.world.monitor, &state.world.store);
            state.run.record.ending = Some(Ending { store, results });
        }
        Ok(std::mem::take(&mut state.run))
    }

    fn judge_quiet(&self, state: &mut SimulationState) -> Result<(), ModelError> {
        state.world.clock.now = self.epoch + time::now();
        let probing = match (self.config.mode, &self.config.profile) {
            (RunMode::Record(Some(goal)), _) if !goal.needs_probes => Probing::Skipped,
            (_, FaultProfile::Brief) => Probing::OnCopies,
            _ => Probing::InTurn { reversed: self.config.seed % 2 == 1 },
        };
        let (met, violations) = state.world.judge_quiet(&self.config.plan, probing)?;
        let mut report = Report::default();
        report.met = met;
        let probed = violations.iter().filter(|(_, exchanges)| !exchanges.is_empty());
        state.run.by_probes = probed.map(|(violation, _)| violation.property).collect();
        report.violations = violations.into_iter().map(|(violation, _)| violation).collect();
        for call in
            state.processes.iter().filter_map(|process_state| process_state.working_on.as_ref())
        {
            report_stuck(&call.op, &mut report);
        }
        state.take(&self.config, report);
        Ok(())
    }
}

impl SimulationState {
    fn take(&mut self, config: &RunConfig, report: Report) {
        if self.broken_off.is_some() {
            return;
        }
        for situation in report.met {
            let (_, times) = self.run.statistics.situations.entry(situation.name).or_insert((1, 0));
            self.met.extend((*times == 0).then_some(situation));
            *times += 1;
        }
        for found in report.violations {
            let (property, explained) =
                (found.property, config.plan.spec.explains(found.property.name, &self.met));
            let is_known = self
                .run
                .violations
                .iter()
                .any(|known| (known.0.property, known.1) == (property, explained));
            if !is_known && config.plan.spec.expectation(property.name).is_some() {
                self.run.violations.push((found, explained));
            }
        }
        if let RunMode::Record(Some(goal)) = config.mode
            && self.run.violations.iter().any(|violation| goal.is_met_by(violation))
        {
            self.broken_off = Some(Ok(()));
        }
    }
}
