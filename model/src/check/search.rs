//! The exhaustive search, on stateright.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use stateright::{Checker, Model, Property};

use super::engine::{Assumptions, Mode};
use super::explorer::{Events, Explorer, Pins, Successor};
use super::progress::Progress;
use super::state::State;
use super::{Ending, Limits};
use crate::operation::Defect;
use crate::{Plan, Protocol, Term};

/// Random runs that are made first, so that few assumptions are left for the search to overturn.
const SCOUTING_RUNS: usize = 32;
const SCOUTING_STEPS: usize = 200;

/// What a search has seen.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) states: u64,
    pub(super) cut_short: Option<String>,
    /// Empty unless the mode keeps results.
    pub(super) endings: BTreeSet<Ending>,
    met: u64,
    explained: u64,
    unexplained: u64,
    went_quiet: bool,
    /// The most pinned steps that a run has taken.
    pinned: usize,
}

impl Findings {
    /// Each violated property, and whether a named cause explained it. One that was violated both
    /// ways is listed both ways.
    pub(super) fn violations<P: Protocol>(&self, plan: &Plan<P>) -> Vec<(Term, bool)> {
        let listed =
            |set, explained| members(&plan.properties, set).map(move |term| (term, explained));
        listed(self.unexplained, false).chain(listed(self.explained, true)).collect()
    }

    pub(super) fn situations<P: Protocol>(&self) -> Vec<Term> {
        members(P::SITUATIONS, self.met).collect()
    }
}

fn members(declared: &[Term], set: u64) -> impl Iterator<Item = Term> {
    declared
        .iter()
        .enumerate()
        .filter(move |(index, _)| set & 1 << index != 0)
        .map(|(_, term)| *term)
}

/// Visits every state of `plan`, or says in the findings why it did not. Gives back the explorer
/// unless a defect has left it useless.
pub(super) fn exhaust<P: Protocol>(
    plan: &Arc<Plan<P>>,
    mode: Mode,
    limits: &Limits,
) -> (Option<Explorer<P>>, Findings) {
    let pins =
        Pins { steps: plan.pins().iter().map(|pin| pin.value.clone()).collect(), whole_run: false };
    let search = || {
        if plan.sustained().is_some() {
            return Err(Defect("a sustained scenario can only be simulated".into()));
        }
        let mut assumptions = Assumptions::default();
        if mode.reduce {
            assumptions = scout(Explorer::new(plan, mode, pins.clone(), assumptions)?)?;
        }
        loop {
            let search =
                Search::run(Explorer::new(plan, mode, pins.clone(), assumptions)?, limits)?;
            let engine = &search.explorer.engine;
            let unforeseen_loop = !engine.loops && engine.nodes.has_cycle();
            if !(engine.is_overturned() || unforeseen_loop) {
                return Ok(search);
            }
            assumptions = search.explorer.engine.into_assumptions();
        }
    };
    match Defect::catch("the protocol", search).and_then(|result| result) {
        Ok(Search { explorer, mut findings, progress, .. }) => {
            if findings.cut_short.is_none() && !findings.went_quiet {
                findings.cut_short = Some(match plan.pins().get(findings.pinned) {
                    Some(pin) => format!(
                        "the pinned step on line {} no longer fits; `replay` shows why",
                        pin.line
                    ),
                    None => "no run ever goes quiet".into(),
                });
            }
            if findings.cut_short.is_none() && progress.is_some_and(Progress::has_trap) {
                findings.cut_short = Some("some runs can never go quiet".into());
            }
            (Some(explorer), findings)
        }
        Err(defect) => {
            (None, Findings { cut_short: Some(defect.to_string()), ..Findings::default() })
        }
    }
}

pub(super) fn scout<P: Protocol>(mut explorer: Explorer<P>) -> Result<Assumptions<P>, Defect> {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut successors = Vec::new();
    for _ in 0..SCOUTING_RUNS {
        let mut state = explorer.start.clone();
        for _ in 0..SCOUTING_STEPS {
            successors.clear();
            explorer.expand(&state, &mut successors)?;
            let Some(next) = successors.choose(&mut rng) else { break };
            state = next.state.clone();
        }
    }
    Ok(explorer.engine.into_assumptions())
}

struct Search<P: Protocol> {
    explorer: Explorer<P>,
    findings: Findings,
    limits: Limits,
    defect: Option<Defect>,
    /// Kept only if the states can form a cycle.
    progress: Option<Progress>,
    successors: Vec<Successor>,
}

impl<P: Protocol> Search<P> {
    fn run(explorer: Explorer<P>, limits: &Limits) -> Result<Self, Defect> {
        let unexplained = explorer.violated(&explorer.setup_violations);
        let findings = Findings { unexplained, ..Findings::default() };
        let start = explorer.representative(explorer.start.clone());
        let progress = explorer.engine.loops.then(Progress::default);
        let search = Search {
            explorer,
            findings,
            limits: limits.clone(),
            progress,
            defect: None,
            successors: Vec::new(),
        };
        let space =
            Space { start, search: Mutex::new(Some(search)), stopped: AtomicBool::new(false) };
        let checker = space.checker().spawn_dfs().join();
        let mut search = checker.model().search().take().expect("the search is taken once");
        // To stateright, a search that was stopped looks finished. Only this tells them apart.
        let finished = search.findings.states == checker.unique_state_count() as u64;
        if !finished {
            search.findings.cut_short.get_or_insert_with(|| "the search stopped early".into());
        }
        search.defect.take().map_or(Ok(search), Err)
    }

    /// Visits `state`, and says whether the search may go on.
    fn visit(&mut self, state: &State, next: &mut Vec<State>) -> bool {
        self.findings.cut_short = self.limits.exceeded(self.findings.states);
        if self.findings.cut_short.is_none() {
            let visited = Defect::catch("the protocol", || self.expand(state, next));
            self.defect = visited.and_then(|result| result).err();
        }
        self.findings.cut_short.is_none()
            && self.defect.is_none()
            && !self.explorer.engine.is_overturned()
    }

    fn expand(&mut self, state: &State, next: &mut Vec<State>) -> Result<(), Defect> {
        self.findings.states += 1;
        self.findings.pinned = self.findings.pinned.max(state.pinned as usize);
        let mut successors = std::mem::take(&mut self.successors);
        let quiet = self.explorer.expand(state, &mut successors)?;
        // Whatever the pinned steps leave open, only one of the ways need fit them all.
        let mut progress = self.progress.take();
        let mut free = progress
            .as_mut()
            .filter(|_| self.explorer.pin(state).is_none())
            .map(|progress| (progress.visit(state, quiet.is_some()), progress));
        if let Some(events) = quiet {
            self.record(events, state.met | events.met);
            self.findings.went_quiet = true;
            if self.explorer.engine.mode.keep_results {
                self.findings.endings.insert(self.explorer.ending(state));
            }
        }
        for Successor { state, events, edge, .. } in successors.drain(..) {
            self.record(events, state.met);
            let state = self.explorer.representative(state);
            if let Some((from, progress)) = free.as_mut().filter(|_| edge.faults == 0) {
                progress.step(*from, &state);
            }
            next.push(state);
        }
        self.progress = progress;
        self.successors = successors;
        Ok(())
    }

    fn record(&mut self, events: Events, met_so_far: u64) {
        self.findings.met |= events.met;
        if events.violated != 0 {
            let explained = self.explorer.explained(met_so_far);
            self.findings.explained |= events.violated & explained;
            self.findings.unexplained |= events.violated & !explained;
        }
    }
}

/// The state space as stateright sees it. An action is the state that it leads to.
///
/// Properties are judged on the edges and kept in the findings, because stateright's own are
/// conditions on states, and it overwrites one discovery with the next.
struct Space<P: Protocol> {
    start: State,
    search: Mutex<Option<Search<P>>>,
    stopped: AtomicBool,
}

impl<P: Protocol> Space<P> {
    fn search(&self) -> MutexGuard<'_, Option<Search<P>>> {
        self.search.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: Protocol> Model for Space<P> {
    type State = State;
    type Action = State;

    fn init_states(&self) -> Vec<State> {
        vec![self.start.clone()]
    }

    fn actions(&self, state: &State, next: &mut Vec<State>) {
        let stopped = self.stopped.load(Ordering::Relaxed);
        if stopped || !self.search().as_mut().is_some_and(|search| search.visit(state, next)) {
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
