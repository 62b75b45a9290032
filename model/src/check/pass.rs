//! One pass over the states, on stateright.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use stateright::{Checker, Model, Property};
use thread_local::ThreadLocal;

use super::explorer::{Explorer, Successor};
use super::findings::Findings;
use super::foregone::Forecast;
use super::limits::Limits;
use super::progress::{Progress, fingerprint};
use super::state::State;
use crate::Protocol;
use crate::operation::Defect;

pub(super) struct Pass {
    pub(super) findings: Findings,
    /// Whether some state cannot reach a quiet one.
    pub(super) has_trap: bool,
}

/// Visits the states depth first, on a thread for each of `explorers`.
pub(super) fn pass<P: Protocol>(
    explorers: &mut Vec<Explorer<P>>,
    forecast: Option<Arc<Forecast>>,
    limits: &Limits,
) -> Result<Pass, Defect> {
    let (threads, first) = (explorers.len(), &explorers[0]);
    let mut findings = Findings::at_start(first);
    let space = Space {
        start: first.representative(first.start.clone()),
        forecast,
        limits: limits.clone(),
        progress: first.engine.loops.then(Mutex::default),
        visited: CachePadded::default(),
        stopped: CachePadded::default(),
        idle: Mutex::new(std::mem::take(explorers)),
        workers: ThreadLocal::new(),
    };
    let checker = space.checker().threads(threads).spawn_dfs().join();
    let (space, mut defect) = (checker.model(), None);
    explorers.append(&mut space.idle.lock());
    for worker in space.workers.iter().filter_map(|worker| worker.lock().take()) {
        explorers.push(worker.explorer);
        findings = findings.join(worker.findings);
        defect = defect.or(worker.defect);
    }
    // To stateright, a search that was stopped looks finished. Only this tells them apart.
    if findings.states != checker.unique_state_count() as u64 {
        findings.cut_short.get_or_insert_with(|| "the search stopped early".into());
    }
    let progress = space.progress.as_ref().filter(|_| findings.cut_short.is_none());
    let has_trap = progress.is_some_and(|progress| progress.lock().has_trap());
    defect.map_or(Ok(Pass { findings, has_trap }), Err)
}

/// The state space as stateright sees it. An action is the state that it leads to.
///
/// Properties are judged on the edges and kept in the findings, because stateright's own are
/// conditions on states, and it overwrites one discovery with the next.
struct Space<P: Protocol> {
    start: State,
    forecast: Option<Arc<Forecast>>,
    limits: Limits,
    /// Kept only if the states can form a cycle.
    progress: Option<Mutex<Progress>>,
    visited: CachePadded<AtomicU64>,
    stopped: CachePadded<AtomicBool>,
    idle: Mutex<Vec<Explorer<P>>>,
    workers: ThreadLocal<CachePadded<Mutex<Option<Worker<P>>>>>,
}

/// One thread's part of a pass.
struct Worker<P: Protocol> {
    explorer: Explorer<P>,
    findings: Findings,
    defect: Option<Defect>,
    successors: Vec<Successor>,
    recent: Recent,
}

/// Some of the states that a thread has handed to stateright. Most successors are among them, and
/// this is quicker to ask than stateright's own set, which is large and which threads must lock.
#[derive(Default)]
struct Recent(Vec<Option<State>>);

impl Recent {
    const SIZE: usize = 1 << 13;

    /// Returns whether `state` may be new.
    fn insert(&mut self, state: &State) -> bool {
        self.0.resize(Self::SIZE, None);
        let place = &mut self.0[FxBuildHasher.hash_one(state) as usize % Self::SIZE];
        let is_new = place.as_ref() != Some(state);
        if is_new {
            *place = Some(state.clone());
        }
        is_new
    }
}

impl<P: Protocol> Space<P> {
    /// Visits `state`, and says whether the search may go on.
    fn visit(&self, state: &State, next: &mut Vec<State>) -> bool {
        let mut worker = self.workers.get_or_default().lock();
        let worker = worker.get_or_insert_with(|| Worker {
            explorer: self.idle.lock().pop().expect("there is an explorer for each thread"),
            findings: Findings::default(),
            defect: None,
            successors: Vec::new(),
            recent: Recent::default(),
        });
        let visited = self.visited.fetch_add(1, Ordering::Relaxed);
        if let Some(why) = self.limits.exceeded(visited) {
            worker.findings.cut_short = Some(why);
            return false;
        }
        let expand = || worker.expand(self, state, next);
        worker.defect = Defect::catch("the protocol", expand).and_then(|result| result).err();
        let has_enough = self.limits.ends_at_surprise && worker.findings.has_surprise();
        worker.defect.is_none() && !has_enough && !worker.explorer.engine.is_overturned()
    }
}

impl<P: Protocol> Worker<P> {
    fn expand(
        &mut self,
        space: &Space<P>,
        state: &State,
        next: &mut Vec<State>,
    ) -> Result<(), Defect> {
        let Worker { explorer, findings, successors, recent, .. } = self;
        findings.states += 1;
        findings.pinned = findings.pinned.max(state.pinned as usize);
        let quiet = explorer.expand(state, successors)?;
        if let Some(events) = quiet {
            findings.record(explorer, events, state.met | events.met);
            findings.went_quiet = true;
            if explorer.engine.mode.keep_results {
                findings.endings.insert(explorer.ending(state));
            }
        }
        // Whatever the pinned steps leave open, only one of the ways need fit them all.
        let progress = space.progress.as_ref().filter(|_| explorer.pin(state).is_none());
        let mut fault_free = Vec::new();
        for mut successor in successors.drain(..) {
            if let Some(forecast) = &space.forecast {
                explorer.hasten(forecast, state.shared, &mut successor)?;
            }
            let Successor { state, events, edge, .. } = successor;
            findings.record(explorer, events, state.met);
            let state = explorer.representative(state);
            if progress.is_some() && edge.faults == 0 {
                fault_free.push(fingerprint(&state));
            }
            if findings.states < Recent::SIZE as u64 || recent.insert(&state) {
                next.push(state);
            }
        }
        if let Some(progress) = progress {
            let from = fingerprint(state);
            progress.lock().visit(from, quiet.is_some(), &fault_free);
        }
        Ok(())
    }
}

impl<P: Protocol> Model for Space<P> {
    type State = State;
    type Action = State;

    fn init_states(&self) -> Vec<State> {
        vec![self.start.clone()]
    }

    fn actions(&self, state: &State, next: &mut Vec<State>) {
        if self.stopped.load(Ordering::Relaxed) || !self.visit(state, next) {
            self.stopped.store(true, Ordering::Relaxed);
            next.clear();
        }
    }

    fn next_state(&self, _: &State, next: State) -> Option<State> {
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always("the search may go on", |space: &Self, _| {
            !space.stopped.load(Ordering::Relaxed)
        })]
    }
}
