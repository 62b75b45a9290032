//! Finding violations before proving anything, for a system whose steps are slow.
//!
//! A *preemption* is a switch away from a process that could have gone on. Most races need one or two, and few runs
//! have so few. So those runs come first, as in CHESS. The exhaustive search then finds their steps in the table.
//! The very first are *coarse*: they have no fault and no unusual step, so they need little to be known of the system.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashMap;

use super::observations::{Observations, Violated, ViolatingRun};
use super::shortest::{End, Goal, Link, Path};
use crate::error::ModelError;
use crate::graph::{StateGraph, Successor};
use crate::limits::Limits;
use crate::results::verdict::Coverage;
use crate::system::Mode;
use crate::trace::render::render;
use crate::transitions::{Events, State};

/// Beyond this, depth first wastes fewer steps on coming back to a state.
const MAX_PREEMPTIONS: u32 = 2;
/// A search that has met fewer states is soon over, so it need not establish what it has covered on the way.
const WORTH_A_BOUND: usize = 1000;

/// Makes the runs with few preemptions, and adds to `seen` what they show. If that includes a reason to
/// stop, it is left in `seen.cut_short`. Gives a graph whose assumptions those runs have not invalidated.
pub(crate) fn find_first(
    mut graph: StateGraph,
    limits: &Limits,
    seen: &mut Observations,
) -> Result<StateGraph, ModelError> {
    loop {
        seen.keep_only_confirmed();
        graph.table.system.set_running_ahead(false);
        let (ranks, tasks, links, visited, unannounced) = Default::default();
        Search { graph: &mut graph, limits, seen, ranks, tasks, links, visited, unannounced }
            .run()?;
        graph.table.system.set_running_ahead(true);
        let mode = graph.table.mode;
        if graph.table.system.is_invalidated() && seen.cut_short.is_none() {
            graph = graph.restart()?;
        } else if seen.cut_short.is_some() || !mode.is_coarse {
            return Ok(graph);
        } else if limits.is_quick {
            seen.cut_short = Some(Coverage::QUICK.into());
            return Ok(graph);
        } else {
            graph = graph.restart_in(Mode { is_coarse: false, ..mode })?;
        }
    }
}

/// A run so far.
#[derive(Clone)]
struct Run {
    state: State,
    /// The index of its last step among the links, and how many steps it has.
    link: Option<usize>,
    length: u32,
    preemptions: u32,
    /// How many of its steps are unusual or have a fault.
    rarity: u32,
}

/// What is still to be done with a run.
#[derive(Clone, Copy)]
enum Task {
    /// To go on with the process at this position, or with none if the run has not begun.
    Move(Option<usize>),
    /// To judge the slow properties at its end.
    Judge,
}

/// The least goes first.
type Rank = (u32, u32, u32, u32, usize);

struct Search<'a> {
    graph: &'a mut StateGraph,
    limits: &'a Limits,
    seen: &'a mut Observations,
    /// The last part of a rank is an index of `tasks`.
    ranks: BinaryHeap<Reverse<Rank>>,
    tasks: Vec<Option<(Run, Task)>>,
    links: Vec<Link>,
    /// For each state and each mover, the fewest preemptions with which it has been reached.
    visited: FxHashMap<State, BTreeMap<Option<usize>, u32>>,
    unannounced: Vec<Violated>,
}

impl Search<'_> {
    fn run(mut self) -> Result<(), ModelError> {
        let state = self.graph.start.clone();
        let start = Run { state, link: None, length: 0, preemptions: 0, rarity: 0 };
        let violated = self.graph.violated(&self.graph.setup_violations);
        self.note(&start, Events { met: 0, violated })?;
        for schedule in self.limits.schedules.iter() {
            self.follow(start.clone(), schedule)?;
        }
        self.postpone(start, Task::Move(None));
        for bound in 1..=self.max_preemptions() {
            while let Some((run, task)) = self.take_within(bound) {
                match task {
                    Task::Move(mover) => self.finish(run, mover)?,
                    Task::Judge => {
                        let events = self.graph.quiet_events(run.state.shared)?;
                        self.note(&run, events)?;
                    }
                }
                self.announce()?;
                if self.is_over() {
                    return Ok(());
                }
            }
            if self.visited.len() >= WORTH_A_BOUND && !self.graph.table.mode.is_coarse {
                self.graph.table.system.verify()?;
                if self.is_over() {
                    return Ok(());
                }
                self.seen.preemptions = Some(bound);
            }
        }
        Ok(())
    }

    fn max_preemptions(&self) -> u32 {
        if self.graph.table.mode.is_coarse { 1 } else { MAX_PREEMPTIONS }
    }

    /// Makes the run that is most like one with this `schedule`.
    fn follow(&mut self, mut run: Run, schedule: &[usize]) -> Result<(), ModelError> {
        run.preemptions = self.max_preemptions();
        for &mover in schedule {
            let edges =
                self.graph.table.outgoing((run.state.shared, run.state.processes[mover]))?.edges();
            let usual = self.graph.table.edges[edges]
                .iter()
                .find(|edge| !edge.is_unusual && edge.faults == 0);
            if let Some(edge) = usual.copied() {
                let next = self.graph.follow(&run.state, mover, edge);
                run = self.extended(&run, next)?;
            }
        }
        self.finish(run, None)
    }

    fn extended(&mut self, run: &Run, next: Successor) -> Result<Run, ModelError> {
        self.links.push((run.link, next.mover, next.edge));
        let (link, length) = (Some(self.links.len() - 1), run.length + 1);
        let rarity = run.rarity + u32::from(next.edge.is_unusual) + u32::from(next.edge.faults);
        let longer = Run { state: next.state, link, length, rarity, ..*run };
        self.note(&longer, next.events).map(|()| longer)
    }

    fn is_over(&mut self) -> bool {
        let (table, seen) = (&self.graph.table, &mut *self.seen);
        let found = match seen.unexplained {
            all if all & table.guarded != 0 && self.limits.fails_fast => {
                Some(Coverage::FAILED_FAST)
            }
            1.. if self.limits.ends_at_unexplained => Some(Coverage::STOPPED_EARLY),
            _ => None,
        };
        let why = || found.map(String::from).or(self.limits.reached(self.visited.len() as u64));
        seen.cut_short = seen.cut_short.take().or_else(why);
        seen.cut_short.is_some() || table.system.is_invalidated()
    }

    /// Runs with no preemption seldom fail, so their rare ones wait for the usual ones with one. Neighbouring
    /// points of preemption mostly give the same, so their order is spread over the run.
    fn postpone(&mut self, run: Run, task: Task) {
        let Search { ranks, tasks, limits, .. } = self;
        let rarity = run.rarity + u32::from(matches!(task, Task::Judge));
        let spread =
            run.length.reverse_bits() ^ (limits.helper as u32).wrapping_neg().reverse_bits();
        ranks.push(Reverse((run.preemptions.max(1), rarity, run.preemptions, spread, tasks.len())));
        tasks.push(Some((run, task)));
    }

    fn take_within(&mut self, bound: u32) -> Option<(Run, Task)> {
        let Search { ranks, tasks, .. } = self;
        ranks.peek().filter(|Reverse((preemptions, ..))| *preemptions <= bound)?;
        ranks.pop().and_then(|Reverse((.., index))| tasks[index].take())
    }

    /// Takes `run` to its end with no further preemption, and postpones every other way on.
    fn finish(&mut self, mut run: Run, mut mover: Option<usize>) -> Result<(), ModelError> {
        while self.is_new(&run, mover) && !self.is_over() {
            let mut usual = None;
            let mut all = self.successors(&run, mover)?;
            let turn = self.limits.helper % all.len().max(1);
            all.rotate_left(turn);
            for next in all {
                let (mover, longer) = (Some(next.mover), self.extended(&run, next)?);
                match usual {
                    None if longer.rarity == run.rarity => usual = Some((longer, mover)),
                    _ => self.postpone(longer, Task::Move(mover)),
                }
            }
            let Some(next) = usual else { break };
            (run, mover) = next;
        }
        Ok(())
    }

    fn is_new(&mut self, run: &Run, mover: Option<usize>) -> bool {
        let movers = self.visited.entry(run.state.clone()).or_default();

        let fewest = movers.entry(mover).or_insert(u32::MAX);
        let is_new = run.preemptions < *fewest;
        *fewest = run.preemptions.min(*fewest);
        self.seen.states = self.seen.states.max(self.visited.len() as u64);
        self.limits.count(self.seen.states);
        is_new
    }

    /// The steps that need no preemption. While the `mover` can go on, no other process is even asked.
    fn successors(
        &mut self,
        run: &Run,
        mover: Option<usize>,
    ) -> Result<Vec<Successor>, ModelError> {
        let state = &run.state;
        if let Some(mover) = mover.filter(|_| self.graph.pin(state).is_none())
            && let outgoing = self.graph.table.outgoing((state.shared, state.processes[mover]))?
            && outgoing.can_move
        {
            for other in (0..state.processes.len()).filter(|other| *other != mover) {
                if run.preemptions < self.max_preemptions() {
                    let preempted = Run { preemptions: run.preemptions + 1, ..run.clone() };
                    self.postpone(preempted, Task::Move(Some(other)));
                }
            }
            let follow = |index| self.graph.follow(state, mover, self.graph.table.edges[index]);
            return Ok(outgoing.edges().map(follow).collect());
        }
        let mut all = Vec::new();
        let quick = !self.graph.table.system.slow_properties();
        if let Some(events) = self.graph.judging(quick, |graph| graph.expand(state, &mut all))? {
            self.note(run, events)?;
            self.postpone(run.clone(), Task::Judge);
        }
        Ok(all)
    }

    /// Keeps the steps of `run` for each violation in `events` that is the first of its kind.
    fn note(&mut self, run: &Run, events: Events) -> Result<(), ModelError> {
        if events.violated == 0
            || self.limits.helper > 0
            || self.graph.table.system.is_invalidated()
        {
            return Ok(());
        }
        self.seen.record(self.graph, events, run.state.met | events.met);
        for violated in self.seen.violations() {
            if !self.seen.runs.contains_key(&violated) {
                let path = Path::along(&self.links, run.link, End::LastStep);
                let pins = match render(self.graph, &path, Goal::Furthest) {
                    Err(_) if self.graph.table.system.is_invalidated() => break,
                    trace => trace?.pins(),
                };
                let schedule = path.edges.iter().map(|(mover, _)| *mover).collect();
                self.unannounced.push(violated);
                self.seen.runs.insert(violated, ViolatingRun { pins, schedule, trace: None });
            }
        }
        Ok(())
    }

    /// Confirms and tells each unexpected violation, once the search has been going for a while.
    fn announce(&mut self) -> Result<(), ModelError> {
        if self.limits.fails_fast || !self.limits.is_announcing() {
            return Ok(());
        }
        let table = &self.graph.table;
        for violated @ (property, explained) in self.unannounced.drain(..) {
            let run = self
                .seen
                .runs
                .get_mut(&violated)
                .filter(|_| !explained && table.guarded & 1 << property != 0);
            if let Some(run) = run
                && let Some(trace) = run.confirmed(&table.model, violated)?
            {
                self.limits.announce(table.model.spec(), 1 << property, Some(trace));
            }
        }
        Ok(())
    }
}
