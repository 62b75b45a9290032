//! One pass over the states, on stateright.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use stateright::{Checker, Model, Property};
use thread_local::ThreadLocal;

use super::livelock::{Livelocks, fingerprint};
use super::observations::Observations;
use super::trail::{Reached, Trail};
use crate::error::ModelError;
use crate::graph::{StateGraph, Successor};
use crate::limits::Limits;
use crate::reduce::partial_order::SharedGraph;
use crate::results::verdict::Coverage;
use crate::transitions::State;

pub(crate) struct Pass {
    pub(crate) seen: Observations,
    /// Whether some state cannot reach a quiet one.
    pub(crate) has_livelock: bool,
}

/// Visits the states depth first, on a thread for each of `graphs`.
pub(crate) fn pass(
    graphs: &mut Vec<StateGraph>,
    shared_graph: Option<SharedGraph>,
    limits: Limits,
) -> Result<Pass, ModelError> {
    let (threads, first) = (graphs.len(), &graphs[0]);
    let mut seen = Observations::at_start(first);
    let space = Space {
        start: first.representative(first.start.clone()),
        shared_graph,
        limits,
        livelocks: first.may_loop.then(Mutex::default),
        visited: CachePadded::default(),
        stopped: CachePadded::default(),
        idle: Mutex::new(std::mem::take(graphs)),
        workers: ThreadLocal::new(),
    };
    let checker = space.checker().threads(threads).spawn_dfs().join();
    let (space, mut error) = (checker.model(), None);
    graphs.append(&mut space.idle.lock());
    for worker in space.workers.iter().filter_map(|worker| worker.lock().take()) {
        graphs.push(worker.graph);
        seen.merge(worker.seen);
        error = error.or(worker.error);
    }
    // To stateright, a search that was stopped looks finished. Only the counts tell the two apart.
    if seen.states != checker.unique_state_count() as u64 {
        seen.cut_short.get_or_insert_with(|| Coverage::STOPPED_EARLY.into());
    }
    let livelocks = space.livelocks.as_ref().filter(|_| seen.cut_short.is_none());
    let has_livelock = livelocks.is_some_and(|livelocks| livelocks.lock().exist());
    error.map_or(Ok(Pass { seen, has_livelock }), Err)
}

/// The state space as stateright sees it. An action is the state that it leads to.
///
/// Properties are judged on the edges and kept in the observations, because stateright's own are
/// conditions on states, and it overwrites one discovery with the next.
struct Space {
    start: State,
    shared_graph: Option<SharedGraph>,
    limits: Limits,
    /// Kept only if the states can form a cycle.
    livelocks: Option<Mutex<Livelocks>>,
    visited: CachePadded<AtomicU64>,
    stopped: CachePadded<AtomicBool>,
    idle: Mutex<Vec<StateGraph>>,
    workers: ThreadLocal<CachePadded<Mutex<Option<Worker>>>>,
}

/// One thread's part of a pass.
struct Worker {
    graph: StateGraph,
    seen: Observations,
    error: Option<ModelError>,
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

impl Space {
    /// Visits `state`, and says whether the search may go on.
    fn visit(&self, state: &Reached, next: &mut Vec<Reached>) -> bool {
        let mut worker = self.workers.get_or_default().lock();
        let worker = worker.get_or_insert_with(|| Worker {
            graph: self.idle.lock().pop().expect("there is a graph for each thread"),
            seen: Observations::default(),
            error: None,
            successors: Vec::new(),
            recent: Recent::default(),
        });
        let visited = self.visited.fetch_add(1, Ordering::Relaxed);
        if let Some(why) = self.limits.exceeded(visited) {
            worker.seen.cut_short = Some(why);
            return false;
        }
        let expand = || worker.expand(self, state, next);
        worker.error = ModelError::catch("the protocol", expand).err();
        // A system gives up a long step at the deadline, and what was seen before that still counts.
        if let Some(why) = worker.error.as_ref().and_then(|_| self.limits.reached(0)) {
            (worker.error, worker.seen.cut_short) = (None, Some(why));
            return false;
        }
        let unexpected = worker.seen.unexplained & worker.graph.table.guarded;
        if unexpected != 0 && self.limits.fails_fast {
            worker.seen.cut_short = Some(Coverage::FAILED_FAST.into());
            return false;
        } else if unexpected != 0 && !worker.graph.table.system.is_invalidated() {
            self.limits.announce(worker.graph.spec(), unexpected, None);
        }
        let has_enough = self.limits.ends_at_unexplained && worker.seen.unexplained != 0;
        worker.error.is_none() && !has_enough && !worker.graph.table.system.is_invalidated()
    }
}

impl Worker {
    fn expand(
        &mut self,
        space: &Space,
        Reached { state, trail }: &Reached,
        next: &mut Vec<Reached>,
    ) -> Result<(), ModelError> {
        let trail = trail.then(state.shared);
        let Worker { graph, seen, successors, recent, .. } = self;
        seen.states += 1;
        seen.pinned = seen.pinned.max(state.pinned as usize);
        let quiet = graph.expand(state, successors)?;
        if let Some(events) = quiet {
            seen.record_quiet(graph, state, events);
            seen.add_trail(|| trail.clone());
        }
        // Whatever the pinned steps leave open, only one of the ways need fit them all.
        let livelocks = space.livelocks.as_ref().filter(|_| graph.pin(state).is_none());
        let mut fault_free = SmallVec::<[_; 16]>::new();
        let turn = space.limits.helper % successors.len().max(1);
        successors.rotate_left(turn);
        for mut successor in successors.drain(..) {
            if let Some(shared_graph) = &space.shared_graph {
                shared_graph.take_ample_steps(graph, state.shared, &mut successor)?;
            }
            let Successor { state, events, edge, .. } = successor;
            seen.record(graph, events, state.met);
            if events.violated != 0 {
                seen.add_trail(|| trail.then(state.shared));
            }
            let state = graph.representative(state);
            if livelocks.is_some() && edge.faults == 0 {
                fault_free.push(fingerprint(&state));
            }
            if seen.states < Recent::SIZE as u64 || recent.insert(&state) {
                next.push(Reached { state, trail: trail.clone() });
            }
        }
        if let Some(livelocks) = livelocks {
            let from = fingerprint(state);
            livelocks.lock().visit(from, quiet.is_some(), &fault_free);
        }
        Ok(())
    }
}

impl Model for Space {
    type State = Reached;
    type Action = Reached;

    fn init_states(&self) -> Vec<Reached> {
        vec![Reached { state: self.start.clone(), trail: Trail::default() }]
    }

    fn actions(&self, state: &Reached, next: &mut Vec<Reached>) {
        if self.stopped.load(Ordering::Relaxed) || !self.visit(state, next) {
            self.stopped.store(true, Ordering::Relaxed);
            next.clear();
        }
    }

    fn next_state(&self, _: &Reached, next: Reached) -> Option<Reached> {
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always("the search may go on", |space: &Self, _| {
            !space.stopped.load(Ordering::Relaxed)
        })]
    }
}
