//! What a run's nodes have in common: the store's contents, the monitor, and the log.
//!
//! The monitor stands outside the simulated system and sees all of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reparent_model::check::Ending;
use reparent_model::fault::CRASH;
use reparent_model::runner::{Defect, World};
use reparent_model::story::Act;
use reparent_model::{Exchange, Monitor, Plan, Protocol, Report, Scene, Store, Term, Violation};
use reparent_scenarios::Pin;
use tokio::sync::watch;

use super::time;
use super::weather::Weather;
use crate::Run;

type WatchOf<P> = <<P as Protocol>::Monitor as Monitor<P>>::Watch;

pub(super) struct Stage<P: Protocol> {
    pub(super) plan: Arc<Plan<P>>,
    /// Each process's actor and name.
    pub(super) processes: Vec<(usize, String)>,
    /// The time at which setup ended.
    epoch: Duration,
    pub(super) activity: watch::Sender<Activity>,
    books: Mutex<Books<P>>,
}

/// What is still going on.
pub(super) struct Activity {
    /// For each actor, its processes that have not ended.
    pub(super) running: Vec<usize>,
    /// For each actor, how many processes have waited for it to end.
    pub(super) awaiting: Vec<usize>,
    /// How many processes have a request that the store has left waiting.
    pub(super) parked: usize,
    pub(super) late_writes: usize,
    pub(super) defect: Option<Defect>,
}

impl Activity {
    /// Whether each process has ended, or waits for another that cannot move either.
    fn is_quiet(&self) -> bool {
        let actors = self.running.iter().zip(&self.awaiting).filter(|(running, _)| **running > 0);
        let busy: isize =
            actors.map(|(running, awaiting)| *running as isize - *awaiting as isize).sum();
        self.late_writes == 0 && busy == self.parked as isize
    }
}

pub(super) struct Books<P: Protocol> {
    pub(super) world: World<P>,
    pub(super) weather: Weather,
    pub(super) accounts: Vec<Account<P>>,
    steps: Option<Vec<Pin>>,
    run: Run,
}

/// What is kept about one process.
pub(super) struct Account<P: Protocol> {
    pub(super) session: <P::Store as Store>::Session,
    /// The call that it is in, unless it is a daemon that has found no work yet.
    pub(super) working_on: Option<usize>,
    watch: WatchOf<P>,
    /// The watch as each finished call left it, if it has late writes.
    left_by: BTreeMap<usize, WatchOf<P>>,
    has_late_writes: bool,
    results: Vec<String>,
}

/// A call of one process.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub(super) process: usize,
    pub(super) call: usize,
}

impl<P: Protocol> Stage<P> {
    pub(super) fn new(
        plan: &Arc<Plan<P>>,
        seed: u64,
        world: World<P>,
        in_setup: &[Violation],
        record: bool,
    ) -> Arc<Self> {
        let processes = plan.processes();
        let account = |(actor, _): &(usize, _)| Account {
            session: P::Store::connect(actor + 1),
            working_on: None,
            watch: Default::default(),
            left_by: BTreeMap::new(),
            has_late_writes: false,
            results: Vec::new(),
        };
        let running = plan.actors.iter().map(|actor| actor.copies).collect();
        let violations = in_setup.iter().map(|violation| (violation.property, false)).collect();
        Arc::new(Stage {
            plan: Arc::clone(plan),
            epoch: world.clock.now,
            activity: watch::Sender::new(Activity {
                running,
                awaiting: vec![0; plan.actors.len()],
                parked: 0,
                late_writes: 0,
                defect: None,
            }),
            books: Mutex::new(Books {
                world,
                weather: Weather::new(seed, &plan.faults),
                accounts: processes.iter().map(account).collect(),
                steps: record.then(Vec::new),
                run: Run { violations, ..Run::default() },
            }),
            processes,
        })
    }

    pub(super) fn books(&self) -> MutexGuard<'_, Books<P>> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_daemon(&self, process: usize) -> bool {
        self.plan.actors[self.processes[process].0].is_daemon
    }

    /// Whether any process that is not a daemon has yet to end.
    pub(super) fn has_actors(&self) -> bool {
        self.plan
            .actors
            .iter()
            .zip(&self.activity.borrow().running)
            .any(|(actor, running)| !actor.is_daemon && *running > 0)
    }

    /// The session that each operation of this process starts with.
    pub(super) fn new_session(&self, process: usize) -> <P::Store as Store>::Session {
        P::Store::connect(self.processes[process].0 + 1)
    }

    pub(super) fn now(&self) -> Duration {
        self.epoch + time::elapsed()
    }

    pub(super) async fn until(&self, done: impl FnMut(&Activity) -> bool) {
        self.activity.subscribe().wait_for(done).await.expect("the stage holds the sender");
    }

    pub(super) async fn until_quiet(&self) {
        self.until(|now| now.defect.is_some() || now.is_quiet()).await;
    }

    /// Logs a step in the words that the checker would use, so that it can retell the run.
    pub(super) fn log(&self, process: usize, act: &Act<'_, P>, fault: Option<Term>) {
        if let Some(steps) = &mut self.books().steps {
            let mut pin = Pin::default();
            pin.actor = self.processes[process].1.clone();
            pin.step = act.name(&self.plan.protocol);
            pin.fault = fault.map(|fault| fault.name.into());
            steps.push(pin);
        }
    }

    pub(super) fn meet(&self, situations: Vec<Term>) {
        let mut report = Report::default();
        report.met = situations;
        self.books().take(&self.plan, report);
    }

    pub(super) fn expect_late_write(&self, process: usize) {
        self.books().accounts[process].has_late_writes = true;
        self.activity.send_modify(|activity| activity.late_writes += 1);
    }

    pub(super) fn started(&self, Caller { process, call }: Caller) {
        let Books { world, accounts, .. } = &mut *self.books();
        let scene = Scene::new(&self.plan.protocol, &world.store, &self.plan.calls[call].op);
        world.monitor.started(&scene, &mut accounts[process].watch);
        accounts[process].working_on = Some(call).filter(|_| !self.is_daemon(process));
    }

    pub(super) fn applied(&self, Caller { process, call }: Caller, exchange: &Exchange<P::Store>) {
        if !P::Monitor::observes(&self.plan.protocol, &exchange.request) {
            return;
        }
        let (books, mut report) = (&mut *self.books(), Report::default());
        let account = &mut books.accounts[process];
        let watch = account.left_by.get_mut(&call).unwrap_or(&mut account.watch);
        let scene = Scene::new(&self.plan.protocol, &books.world.store, &self.plan.calls[call].op);
        books.world.monitor.applied(&scene, watch, exchange, &mut report);
        books.take(&self.plan, report);
    }

    pub(super) fn ended(&self, Caller { process, call }: Caller, outcome: Option<&P::Outcome>) {
        if outcome.is_none() {
            self.log(process, &Act::Crash, Some(CRASH));
        }
        let (books, mut report) = (&mut *self.books(), Report::default());
        let account = &mut books.accounts[process];
        let scene = Scene::new(&self.plan.protocol, &books.world.store, &self.plan.calls[call].op);
        books.world.monitor.ended(&scene, &mut account.watch, outcome, &mut report);
        account.working_on = None;
        if std::mem::take(&mut account.has_late_writes) {
            account.left_by.insert(call, account.watch.clone());
        }
        if let Some(outcome) = outcome {
            Plan::<P>::judge_result(&self.plan.calls[call], outcome, &mut report);
            let is_kept = books.steps.is_some() && !self.is_daemon(process);
            account.results.extend(is_kept.then(|| outcome.to_string()));
        }
        books.take(&self.plan, report);
    }

    /// Judges the quiet state, and closes the books.
    pub(super) fn finish(&self) -> Result<Run, Defect> {
        if let Some(defect) = self.activity.borrow().defect.clone() {
            return Err(defect);
        }
        let books = &mut *self.books();
        books.world.clock.now = self.now();
        let quiet =
            books.world.judge_quiet(&self.plan, reparent_model::runner::Probing::OnCopies)?;
        let mut report = Report::default();
        report.met = quiet.met;
        report.violations = quiet.violations.into_iter().map(|(violation, _)| violation).collect();
        for call in books.accounts.iter().filter_map(|account| account.working_on) {
            Plan::<P>::report_stuck(&self.plan.calls[call], &mut report);
        }
        books.take(&self.plan, report);
        books.run.record = books.steps.take().map(|steps| {
            let results = self.processes.iter().zip(&books.accounts);
            let mut results: Vec<_> =
                results.map(|((actor, _), account)| (*actor, account.results.clone())).collect();
            results.sort();
            (
                steps,
                Ending {
                    store: books.world.monitor.describe(&self.plan.protocol, &books.world.store),
                    results,
                },
            )
        });
        Ok(std::mem::take(&mut books.run))
    }
}

impl<P: Protocol> Books<P> {
    fn take(&mut self, plan: &Plan<P>, report: Report) {
        let Run { violations, met, .. } = &mut self.run;
        for situation in report.met {
            if !met.contains(&situation) {
                met.push(situation);
            }
        }
        for Violation { property, .. } in report.violations {
            let violation = (property, plan.explains(property, met));
            if !violations.contains(&violation) {
                violations.push(violation);
            }
        }
    }
}
