//! One pass over the states, on stateright.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use stateright::{Checker, Model, Property};
use thread_local::ThreadLocal;

use super::explorer::{Explorer, Successor};
use super::findings::Findings;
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
    limits: &Limits,
) -> Result<Pass, Defect> {
    let (threads, first) = (explorers.len(), &explorers[0]);
    let mut findings = Findings::at_start(first);
    let space = Space {
        start: first.representative(first.start.clone()),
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
        });
        let visited = self.visited.fetch_add(1, Ordering::Relaxed);
        if let Some(why) = self.limits.exceeded(visited) {
            worker.findings.cut_short = Some(why);
            return false;
        }
        let expand = || worker.expand(state, next, self.progress.as_ref());
        worker.defect = Defect::catch("the protocol", expand).and_then(|result| result).err();
        worker.defect.is_none() && !worker.explorer.engine.is_overturned()
    }
}

impl<P: Protocol> Worker<P> {
    fn expand(
        &mut self,
        state: &State,
        next: &mut Vec<State>,
        progress: Option<&Mutex<Progress>>,
    ) -> Result<(), Defect> {
        let Worker { explorer, findings, successors, .. } = self;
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
        let progress = progress.filter(|_| explorer.pin(state).is_none());
        let mut fault_free = Vec::new();
        for Successor { state, events, edge, .. } in successors.drain(..) {
            findings.record(explorer, events, state.met);
            let state = explorer.representative(state);
            if progress.is_some() && edge.faults == 0 {
                fault_free.push(fingerprint(&state));
            }
            next.push(state);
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
