//! What a run's nodes have in common: the store's contents, the monitor, and the record.
//!
//! The monitor stands outside the simulated system and sees all of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reparent_model::check::Ending;
use reparent_model::fault::CRASH;
use reparent_model::runner::{Defect, Probing, World};
use reparent_model::story::Act;
use reparent_model::{
    Call, Exchange, Monitor, Plan, Precision, Protocol, Report, Scene, Store, Term,
};
use reparent_scenarios::Pin;
use tokio::sync::Notify;

use super::activity::Activity;
use super::time;
use crate::cast::{Cue, Task};
use crate::run::weather::{Sky, Weather};
use crate::run::{Climate, Life, Order, Purpose, Record, Run, Step, Stopwatch};

type WatchOf<P> = <<P as Protocol>::Monitor as Monitor<P>>::Watch;

pub(super) struct Stage<P: Protocol> {
    pub(super) order: Order<P>,
    /// The time at which setup ended.
    pub(super) epoch: Duration,
    /// Both wake their waiters in order, which tokio's `watch` would not.
    pub(super) process_ended: Notify,
    over: Notify,
    books: Mutex<Books<P>>,
}

pub(super) struct Books<P: Protocol> {
    pub(super) world: World<P>,
    pub(super) weather: Weather,
    pub(super) accounts: Vec<Account<P>>,
    pub(super) activity: Activity,
    pub(super) run: Run<P>,
    met: Vec<Term>,
    /// Set when the run is to end before it is quiet.
    broken_off: Option<Result<(), Defect>>,
}

/// What is kept about one process.
pub(super) struct Account<P: Protocol> {
    pub(super) session: <P::Store as Store>::Session,
    /// The call that it is in, unless it is a daemon that has found no work yet.
    pub(super) working_on: Option<Arc<Call<P::Op>>>,
    pub(super) has_late_writes: bool,
    life: u32,
    watch: WatchOf<P>,
    /// The watch as each finished turn left it, if it has late writes.
    left_by: BTreeMap<u64, WatchOf<P>>,
    results: Vec<String>,
}

/// One operation of one process.
#[derive(Clone)]
pub(super) struct Caller<Op> {
    pub(super) process: usize,
    /// How many operations the process has run before.
    pub(super) turn: u64,
    pub(super) call: Arc<Call<Op>>,
}

impl<P: Protocol> Stage<P> {
    pub(super) fn new(order: Order<P>) -> Result<Arc<Self>, Defect> {
        let (world, in_setup) = order.plan.set_up(Precision::Exact)?;
        let actors = order.cast.iter().map(|role| role.actor);
        let account = |actor| Account {
            session: P::Store::connect(actor + 1),
            working_on: None,
            has_late_writes: false,
            life: 0,
            watch: Default::default(),
            left_by: BTreeMap::new(),
            results: Vec::new(),
        };
        let mut books = Books {
            world,
            weather: Weather::new(
                order.seed,
                order.climate.clone(),
                &order.plan.faults,
                order.cast.len(),
            ),
            accounts: actors.clone().map(account).collect(),
            activity: Activity::new(actors),
            run: Run {
                violations: Vec::new(),
                went_quiet: false,
                by_probes: Vec::new(),
                census: Default::default(),
                record: Record { cues: Vec::new(), steps: Vec::new(), ending: None },
                stopwatch: matches!(order.purpose, Purpose::Time).then(Stopwatch::new),
            },
            met: Vec::new(),
            broken_off: None,
        };
        let mut report = Report::default();
        report.violations = in_setup;
        books.take(&order, report);
        let (epoch, books) = (books.world.clock.now, Mutex::new(books));
        Ok(Arc::new(Stage {
            order,
            epoch,
            process_ended: Notify::new(),
            over: Notify::new(),
            books,
        }))
    }

    pub(super) fn books(&self) -> MutexGuard<'_, Books<P>> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Draws from the weather that `process` has now.
    pub(super) fn draw<T>(&self, process: usize, draw: impl FnOnce(&mut Sky<'_>) -> T) -> T {
        draw(&mut self.books().weather.at(process, time::now()))
    }

    /// Changes what is going on, and ends the run if that was the last of it.
    pub(super) fn update(&self, change: impl FnOnce(&mut Activity)) {
        let books = &mut *self.books();
        change(&mut books.activity);
        if books.broken_off.is_some() || books.activity.is_quiet() {
            self.over.notify_one();
        }
    }

    pub(super) fn break_off(&self, why: Result<(), Defect>) {
        self.books().broken_off.get_or_insert(why);
        self.over.notify_one();
    }

    /// Waits until the run is quiet or broken off, and returns whether it is quiet.
    pub(super) async fn until_over(&self) -> bool {
        loop {
            match &*self.books() {
                Books { broken_off: Some(_), .. } => return false,
                Books { activity, .. } if activity.is_quiet() => return true,
                _ => {}
            }
            self.over.notified().await;
        }
    }

    /// Whether any process that is not a daemon has yet to end.
    pub(super) fn has_actors(&self) -> bool {
        let processes = &self.books().activity.processes;
        self.order
            .cast
            .iter()
            .zip(processes)
            .any(|(role, doing)| !role.is_daemon() && !doing.has_ended)
    }

    /// The session that each operation of this process starts with.
    pub(super) fn new_session(&self, process: usize) -> <P::Store as Store>::Session {
        P::Store::connect(self.order.cast[process].actor + 1)
    }

    /// The record, and the life that `process` is in, if a record is being kept.
    fn record(&self, process: usize, write: impl FnOnce(&mut Record<P::Op>, Life)) {
        if let Purpose::Record(_) = self.order.purpose
            && let Books { broken_off: None, run, accounts, .. } = &mut *self.books()
        {
            write(&mut run.record, Life { process, number: accounts[process].life });
        }
    }

    pub(super) fn log_task(&self, process: usize, task: &Task<P::Op>) {
        self.record(process, |record, life| {
            record.cues.push((life, Cue { at: Some(time::now()), task: task.clone() }))
        });
    }

    /// Logs a step in the words that the checker would use, so that it can retell the run.
    pub(super) fn log(&self, process: usize, act: &Act<'_, P>, fault: Option<Term>) {
        self.record(process, |record, life| {
            let mut pin = Pin::default();
            pin.step = act.name(&self.order.plan.protocol);
            pin.fault = fault.map(|fault| fault.name.into());
            record.steps.push(Step { life, at: time::now(), pin });
        });
    }

    /// The process goes on as a new one.
    pub(super) fn begin_life(&self, process: usize) {
        let account = &mut self.books().accounts[process];
        (account.life, account.watch) = (account.life + 1, Default::default());
    }

    pub(super) fn meet(&self, situations: Vec<Term>) {
        if !situations.is_empty() {
            let mut report = Report::default();
            report.met = situations;
            self.books().take(&self.order, report);
        }
    }

    pub(super) fn started(&self, Caller { process, call, .. }: &Caller<P::Op>) {
        let Books { world, accounts, run, .. } = &mut *self.books();
        let account = &mut accounts[*process];
        match &mut run.stopwatch {
            Some(stopwatch) => stopwatch.started(*process, time::now()),
            None => world.monitor.started(
                &Scene::new(&self.order.plan.protocol, &world.store, &call.op),
                &mut account.watch,
            ),
        }
        if !self.order.cast[*process].is_daemon() {
            account.working_on = Some(Arc::clone(call));
            run.census.operations += 1;
        }
    }

    /// In a timed run, returns how many rows or items the exchange touched.
    pub(super) fn applied(
        &self,
        Caller { process, turn, call }: &Caller<P::Op>,
        exchange: &Exchange<P::Store>,
    ) -> usize {
        let (books, protocol) = (&mut *self.books(), &self.order.plan.protocol);
        let scene = Scene::new(protocol, &books.world.store, &call.op);
        books.run.census.requests += 1;
        if let Some(stopwatch) = &mut books.run.stopwatch {
            return stopwatch.applied(*process, &scene, exchange, time::now());
        }
        if P::Monitor::observes(protocol, &exchange.request) {
            let (account, mut report) = (&mut books.accounts[*process], Report::default());
            let watch = account.left_by.get_mut(turn).unwrap_or(&mut account.watch);
            books.world.monitor.applied(&scene, watch, exchange, &mut report);
            self.take(books, report);
        }
        0
    }

    pub(super) fn ended(
        &self,
        Caller { process, turn, call }: &Caller<P::Op>,
        outcome: Option<&P::Outcome>,
    ) {
        if outcome.is_none() {
            self.log(*process, &Act::Crash, Some(CRASH));
        }
        let (books, mut report) = (&mut *self.books(), Report::default());
        let account = &mut books.accounts[*process];
        let scene = Scene::new(&self.order.plan.protocol, &books.world.store, &call.op);
        account.working_on = None;
        if let Some((stopwatch, outcome)) = books.run.stopwatch.as_mut().zip(outcome) {
            return stopwatch.ended(*process, &scene, outcome, time::now());
        }
        books.world.monitor.ended(&scene, &mut account.watch, outcome, &mut report);
        if std::mem::take(&mut account.has_late_writes) {
            account.left_by.insert(*turn, account.watch.clone());
        }
        if let Some(outcome) = outcome {
            Plan::<P>::judge_result(call, outcome, &mut report);
            let is_kept = matches!(self.order.purpose, Purpose::Record(None))
                && !self.order.cast[*process].is_daemon();
            account.results.extend(is_kept.then(|| outcome.to_string()));
        }
        self.take(books, report);
    }

    fn take(&self, books: &mut Books<P>, report: Report) {
        books.take(&self.order, report);
        if books.broken_off.is_some() {
            self.over.notify_one();
        }
    }

    /// Judges the quiet state, if the run has got there, and closes the books.
    pub(super) fn finish(&self) -> Result<Run<P>, Defect> {
        let books = &mut *self.books();
        books.run.went_quiet = books.broken_off.clone().transpose()?.is_none();
        books.run.census.simulated = time::now();
        books.run.census.troubles = std::mem::take(&mut books.weather.troubles);
        if books.run.went_quiet && books.run.stopwatch.is_none() {
            self.judge_quiet(books)?;
        }
        if let Purpose::Record(None) = self.order.purpose {
            let results = self.order.cast.iter().zip(&books.accounts);
            let mut results: Vec<_> =
                results.map(|(role, account)| (role.actor, account.results.clone())).collect();
            results.sort();
            let store = books.world.monitor.describe(&self.order.plan.protocol, &books.world.store);
            books.run.record.ending = Some(Ending { store, results });
        }
        let Run { violations, went_quiet, by_probes, census, record, stopwatch } = &mut books.run;
        Ok(Run {
            violations: std::mem::take(violations),
            went_quiet: *went_quiet,
            by_probes: std::mem::take(by_probes),
            census: std::mem::take(census),
            record: Record {
                cues: std::mem::take(&mut record.cues),
                steps: std::mem::take(&mut record.steps),
                ending: record.ending.take(),
            },
            stopwatch: stopwatch.take(),
        })
    }

    fn judge_quiet(&self, books: &mut Books<P>) -> Result<(), Defect> {
        books.world.clock.now = self.epoch + time::now();
        let probing = match (self.order.purpose, &self.order.climate) {
            (Purpose::Record(Some(goal)), _) if !goal.needs_probes => Probing::Skipped,
            (_, Climate::Brief) => Probing::OnCopies,
            _ => Probing::InTurn { reversed: self.order.seed % 2 == 1 },
        };
        let quiet = books.world.judge_quiet(&self.order.plan, probing)?;
        let mut report = Report::default();
        report.met = quiet.met;
        let probed = quiet.violations.iter().filter(|(_, exchanges)| !exchanges.is_empty());
        books.run.by_probes = probed.map(|(violation, _)| violation.property).collect();
        report.violations = quiet.violations.into_iter().map(|(violation, _)| violation).collect();
        for call in books.accounts.iter().filter_map(|account| account.working_on.as_ref()) {
            Plan::<P>::report_stuck(call, &mut report);
        }
        books.take(&self.order, report);
        Ok(())
    }
}

impl<P: Protocol> Books<P> {
    fn take(&mut self, order: &Order<P>, report: Report) {
        if self.broken_off.is_some() {
            return;
        }
        for situation in report.met {
            let (_, times) = self.run.census.situations.entry(situation.name).or_insert((1, 0));
            self.met.extend((*times == 0).then_some(situation));
            *times += 1;
        }
        for found in report.violations {
            let (property, explained) =
                (found.property, order.plan.explains(found.property, &self.met));
            let is_known = self
                .run
                .violations
                .iter()
                .any(|known| (known.0.property, known.1) == (property, explained));
            if !is_known && order.plan.expectation(property).is_some() {
                self.run.violations.push((found, explained));
            }
        }
        if let Purpose::Record(Some(goal)) = order.purpose
            && self.run.violations.iter().any(|violation| goal.is_met_by(violation))
        {
            self.broken_off = Some(Ok(()));
        }
    }
}
