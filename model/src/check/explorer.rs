//! The graph of states: what follows from each, and what each edge violates.

use std::ops::Range;
use std::sync::Arc;

use reparent_scenarios::Pin;
use rustc_hash::FxHashMap;

use super::engine::{Assumptions, Engine, Fusing, Mode};
use super::focus::{Focus, parts};
use super::intern::{EventsId, Interner, ProcessId, SharedId};
use super::moves::Done;
use super::state::{Move, Phase, Process, Shared, State};
use crate::alone::{QuietReport, World};
use crate::operation::Defect;
use crate::plan::Line;
use crate::term::{bit, bits};
use crate::verdict::Expected;
use crate::{Plan, Protocol, Report, Violation};

/// The most reads that are fused into one edge, so that no cycle consists of fused steps alone.
const MAX_FUSED: usize = 32;

/// What happens on an edge: sets of situations, and of properties that are not ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Events {
    pub(super) met: u64,
    pub(super) violated: u64,
}

/// A step of one process, with any reads that are fused into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge {
    shared: SharedId,
    process: ProcessId,
    events: EventsId,
    pub(super) steps: u8,
    pub(super) faults: u8,
}

pub(super) struct Successor {
    pub(super) state: State,
    /// The position of the process that moves.
    pub(super) mover: usize,
    pub(super) edge: Edge,
    pub(super) events: Events,
}

/// Steps that every run must begin with.
#[derive(Clone, Debug, Default)]
pub(super) struct Pins {
    pub(super) steps: Vec<Pin>,
    /// Whether runs end with them.
    pub(super) whole_run: bool,
}

pub(super) struct Explorer<P: Protocol> {
    pub(super) engine: Engine<P>,
    pub(super) pins: Pins,
    /// Each process's actor and name.
    pub(super) names: Vec<(usize, String)>,
    pub(super) start: State,
    pub(super) setup_violations: Vec<Violation>,
    /// The situations that states remember.
    pub(super) tracked: u64,
    /// For each property, the situations that explain its violation.
    causes: Vec<u64>,
    has_afters: bool,
    /// For each process, the independent part that it belongs to, if the search makes use of that.
    pub(super) parts: Vec<Option<u16>>,
    pub(super) shareds: Interner<SharedId, Shared>,
    pub(super) processes: Interner<ProcessId, Process>,
    events: Interner<EventsId, Events>,
    known: FxHashMap<(SharedId, ProcessId), Range<u32>>,
    edges: Vec<Edge>,
    quiet: FxHashMap<SharedId, Events>,
}

impl<P: Protocol> Explorer<P> {
    pub(super) fn new(
        plan: &Arc<Plan<P>>,
        mode: Mode,
        pins: Pins,
        assumptions: Assumptions<P>,
    ) -> Result<Self, Defect> {
        let mut engine = Engine::new(plan, mode, assumptions);
        let (world, setup_violations) = plan.set_up(mode.precision)?;
        let (mut shareds, mut processes) = (Interner::default(), Interner::default());
        let shared = shareds.intern(Shared {
            store: engine.exchanges.stores.intern(world.store),
            monitor: engine.judge.monitors.intern(world.monitor),
            clock: engine.clocks.intern(world.clock),
            spent: plan.faults.iter().map(|_| 0).collect(),
        });
        let names = plan.processes();
        let started = names.iter().map(|&(actor, _)| {
            let (session, actor, watch) =
                (engine.new_sessions[actor], actor as u16, engine.no_watch);
            let mut process = Process {
                actor,
                line: 0,
                phase: Phase::Ended,
                session,
                watch,
                late: Vec::new(),
                results: Vec::new(),
            };
            engine.go_to(&mut process, 0, engine.no_memory);
            processes.intern(process)
        });
        let mut start =
            State { shared, pinned: 0, met: 0, processes: started.collect(), focus: Focus::Open };
        let causes = plan.expected.iter().map(|expected| match expected {
            Some(Expected::Violated(causes)) => bits(P::SITUATIONS, causes.iter().copied()),
            _ => 0,
        });
        let causes: Vec<_> = causes.collect();
        let mut lines = plan.actors.iter().flat_map(|actor| &actor.script);
        let mut explorer = Explorer {
            parts: parts(plan, mode, &pins),
            engine,
            pins,
            names,
            start: start.clone(),
            setup_violations,
            tracked: causes.iter().fold(0, |all, causes| all | causes),
            causes,
            has_afters: lines.any(|line| matches!(line, Line::After(_))),
            shareds,
            processes,
            events: Interner::default(),
            known: FxHashMap::default(),
            edges: Vec::new(),
            quiet: FxHashMap::default(),
        };
        explorer.pass_afters(&mut start);
        explorer.start = start;
        Ok(explorer)
    }

    /// Changes which reads are fused, if any are.
    pub(super) fn set_fusing(&mut self, fusing: Fusing) {
        if ![Fusing::None, fusing].contains(&self.engine.mode.fusing) {
            self.engine.mode.fusing = fusing;
            self.known.clear();
            self.edges.clear();
        }
    }

    /// The properties among `violations` that are not ignored.
    pub(super) fn violated<'a>(&self, violations: impl IntoIterator<Item = &'a Violation>) -> u64 {
        let plan = &self.engine.plan;
        let judged =
            violations.into_iter().filter(|found| plan.expectation(found.property).is_some());
        judged.fold(0, |set, found| set | bit(&plan.properties, found.property))
    }

    /// The properties whose violation is explained in a run that has `met` these situations.
    pub(super) fn explained(&self, met: u64) -> u64 {
        let explained = self.causes.iter().enumerate().filter(|(_, causes)| *causes & met != 0);
        explained.fold(0, |set, (index, _)| set | 1 << index)
    }

    /// The pinned step that must be taken next.
    pub(super) fn pin(&self, state: &State) -> Option<&Pin> {
        self.pins.steps.get(state.pinned as usize)
    }

    /// The state that stands for all those that differ from `state` only in which copy is which.
    pub(super) fn representative(&self, mut state: State) -> State {
        if self.engine.mode.reduce && self.pin(&state).is_none() {
            let mut rest = &mut state.processes[..];
            for actor in &self.engine.plan.actors {
                let (copies, after) = rest.split_at_mut(actor.copies);
                copies.sort_unstable();
                rest = after;
            }
        }
        state
    }

    /// Adds the successors of `state` to `out`. If the state is quiet, returns what it violates.
    pub(super) fn expand(
        &mut self,
        state: &State,
        out: &mut Vec<Successor>,
    ) -> Result<Option<Events>, Defect> {
        if self.pin(state).is_some() {
            for mover in 0..state.processes.len() {
                for (edge, _) in self.runs(state, mover)? {
                    out.push(self.follow(state, mover, edge));
                }
            }
            return Ok(None);
        }
        // A state in which only a fault could happen is quiet too.
        let mut quiet = true;
        for mover in 0..state.processes.len() {
            if self.is_in_focus(state, mover) {
                quiet &= !self.add_steps(state, mover, out)?;
            }
        }
        if !quiet || self.finish_other_parts(state, out)? {
            return Ok(None);
        }
        let mut events = self.quiet_events(state.shared)?;
        events.violated |= self.violated(&self.stuck(state));
        Ok(Some(events))
    }

    /// Adds the successors by one process. Returns whether it can move without a fault.
    pub(super) fn add_steps(
        &mut self,
        state: &State,
        mover: usize,
        out: &mut Vec<Successor>,
    ) -> Result<bool, Defect> {
        let process = state.processes[mover];
        if self.engine.mode.reduce && state.processes[..mover].contains(&process) {
            return Ok(false);
        }
        let mut can_move = false;
        for index in self.edges_of(state.shared, process)? {
            let edge = self.edges[index as usize];
            can_move |= edge.faults == 0;
            if !self.pins.whole_run {
                out.push(self.follow(state, mover, edge));
            }
        }
        Ok(can_move)
    }

    /// A violation for each operation that a quiet state leaves waiting.
    pub(super) fn stuck(&self, state: &State) -> Vec<Violation> {
        let mut report = Report::default();
        for process in state.processes.iter().map(|process| &self.processes[*process]) {
            let is_resting =
                self.engine.actor(process).is_daemon && matches!(process.phase, Phase::Idle(_));
            if let Some(call) =
                self.engine.line(process).and_then(Line::call).filter(|_| !is_resting)
            {
                Plan::<P>::report_stuck(&self.engine.plan.calls[call], &mut report);
            }
        }
        report.violations
    }

    pub(super) fn follow(&mut self, from: &State, mover: usize, edge: Edge) -> Successor {
        let events = self.events[edge.events];
        let mut state = from.clone();
        state.shared = edge.shared;
        state.processes[mover] = edge.process;
        state.met |= events.met & self.tracked;
        state.focus = self.focus_after(from, mover);
        state.pinned += u32::from(self.pin(from).is_some());
        self.pass_afters(&mut state);
        Successor { state, mover, edge, events }
    }

    /// Moves each process past any `after` whose actor has ended.
    fn pass_afters(&mut self, state: &mut State) {
        let mut again = self.has_afters;
        while std::mem::take(&mut again) {
            for index in 0..state.processes.len() {
                let process = &self.processes[state.processes[index]];
                let (Some(Line::After(actor)), Phase::Idle(memory)) =
                    (self.engine.line(process), &process.phase)
                else {
                    continue;
                };
                let mut all = state.processes.iter().map(|id| &self.processes[*id]);
                if all.all(|other| usize::from(other.actor) != actor || other.phase == Phase::Ended)
                {
                    let mut passed = process.clone();
                    self.engine.go_to(&mut passed, process.line + 1, *memory);
                    state.processes[index] = self.processes.intern(passed);
                    again = true;
                }
            }
        }
    }

    fn edges_of(&mut self, shared: SharedId, process: ProcessId) -> Result<Range<u32>, Defect> {
        if let Some(known) = self.known.get(&(shared, process)) {
            return Ok(known.clone());
        }
        let mut edges = Vec::new();
        self.each_run(shared, process, &mut |edge, _| edges.push(edge))?;
        // Of the runs that lead to one place, the sort puts the cheapest first.
        edges.sort_unstable();
        edges.dedup_by_key(|edge| (edge.shared, edge.process, edge.events, edge.faults == 0));
        let first = self.edges.len() as u32;
        self.edges.extend(edges);
        self.known.insert((shared, process), first..self.edges.len() as u32);
        Ok(first..self.edges.len() as u32)
    }

    /// The edges of the process at `mover`, each with its steps.
    pub(super) fn runs(
        &mut self,
        state: &State,
        mover: usize,
    ) -> Result<Vec<(Edge, Vec<Move>)>, Defect> {
        let pin = self.pin(state).cloned();
        if pin
            .as_ref()
            .is_some_and(|pin| !reparent_scenarios::same_name(&pin.actor, &self.names[mover].1))
        {
            return Ok(Vec::new());
        }
        let fusing = self.engine.mode.fusing;
        if pin.is_some() {
            self.engine.mode.fusing = Fusing::None;
        }
        let mut runs = Vec::new();
        let done = self.each_run(state.shared, state.processes[mover], &mut |edge, steps| {
            runs.push((edge, steps.to_vec()));
        });
        self.engine.mode.fusing = fusing;
        runs.retain(|(_, steps)| pin.as_ref().is_none_or(|pin| self.engine.fits(pin, &steps[0])));
        done.map(|()| runs)
    }

    fn each_run(
        &mut self,
        shared: SharedId,
        process: ProcessId,
        found: &mut dyn FnMut(Edge, &[Move]),
    ) -> Done {
        let mut moves = Vec::new();
        self.engine.moves(&self.shareds[shared], &self.processes[process], &mut moves)?;
        self.fuse(moves, &mut Vec::new(), found)
    }

    /// Extends `run` by each of `moves`, and further for as long as its last step is fusable.
    fn fuse(
        &mut self,
        moves: Vec<Move>,
        run: &mut Vec<Move>,
        found: &mut dyn FnMut(Edge, &[Move]),
    ) -> Done {
        for step in moves {
            let mut next = Vec::new();
            let repeats = || run.iter().any(|earlier| earlier.process == step.process);
            if step.fusable && step.returns.is_none() && run.len() < MAX_FUSED && !repeats() {
                self.engine.own_moves(&step.shared, &step.process, &mut next)?;
                // What follows has to wait, so this may as well.
                if next.is_empty() && run.iter().chain([&step]).all(|step| step.met == 0) {
                    continue;
                }
            }
            run.push(step);
            if next.is_empty() {
                found(self.edge(run), run);
            } else {
                self.fuse(next, run, found)?;
            }
            run.pop();
        }
        Ok(())
    }

    fn edge(&mut self, run: &[Move]) -> Edge {
        let last = &run[run.len() - 1];
        let violations = last.violations.iter().map(|id| &self.engine.judge.violations[*id]);
        let events = Events {
            met: run.iter().fold(0, |met, step| met | step.met),
            violated: self.violated(violations),
        };
        Edge {
            shared: self.shareds.intern(last.shared.clone()),
            process: self.processes.intern(last.process.clone()),
            events: self.events.intern(events),
            steps: run.len() as u8,
            faults: run.iter().filter(|step| step.fault.is_some()).count() as u8,
        }
    }

    fn quiet_events(&mut self, shared: SharedId) -> Result<Events, Defect> {
        if let Some(known) = self.quiet.get(&shared) {
            return Ok(*known);
        }
        let report = self.quiet_report(shared)?;
        let violated = self.violated(report.violations.iter().map(|(violation, _)| violation));
        let events = Events { met: bits(P::SITUATIONS, report.met), violated };
        self.quiet.insert(shared, events);
        Ok(events)
    }

    pub(super) fn quiet_report(&self, shared: SharedId) -> Result<QuietReport<P>, Defect> {
        let (engine, shared) = (&self.engine, &self.shareds[shared]);
        let world = World {
            store: engine.exchanges.stores[shared.store].clone(),
            monitor: engine.judge.monitors[shared.monitor].clone(),
            clock: engine.clocks[shared.clock].clone(),
            precision: engine.mode.precision,
        };
        world.judge_quiet(&engine.plan, crate::alone::Probing::OnCopies)
    }
}
