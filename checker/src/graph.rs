//! The graph of states: what follows from each, and what each edge violates.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use reparent_scenarios::{Pin, same_name};
use smallvec::SmallVec;

use crate::error::ModelError;
use crate::intern::Memo;
use crate::reduce::components::Components;
use crate::reduce::{pauses, symmetry};
use crate::spec::resolved::Spec;
use crate::spec::script::Line;
use crate::system::{
    Footprint, Fusing, Labelled, Learnt, Mode, Model, Phase, ProcessId, SharedId, Transition,
    TransitionSystem,
};
use crate::trace::snapshot::Snapshot;
use crate::trace::steps::{Step, Violation};
use crate::transitions::{ActiveComponent, Edge, Events, State, TransitionTable};

pub(crate) struct Successor {
    pub(crate) state: State,
    /// The position of the process that moves.
    pub(crate) mover: usize,
    pub(crate) edge: Edge,
    pub(crate) events: Events,
}

/// Steps that every run must begin with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prefix {
    pub(crate) steps: Vec<Pin>,
    /// Whether runs end with them.
    pub(crate) is_whole_run: bool,
}

/// A transition system with its processes composed, under the reductions of a [`Mode`].
pub struct StateGraph {
    pub(crate) table: TransitionTable,
    pub(crate) prefix: Prefix,
    /// Each process's actor and name.
    pub(crate) processes: Vec<(usize, String)>,
    copies: Vec<usize>,
    pub(crate) components: Components,
    pub(crate) start: State,
    pub(crate) setup_violations: Vec<Violation>,
    /// Whether a process may come back to where it has been, so that a run might never end.
    pub(crate) may_loop: bool,
    has_afters: bool,
    quiet: Memo<SharedId, Events>,
    /// The slow properties that a quiet state has violated, for which no other need be judged.
    decided: u64,
}

impl StateGraph {
    /// Every run of `model`, with real numbers and no reductions, whatever it pins.
    pub fn exact(model: Arc<dyn Model>) -> Result<Self, ModelError> {
        StateGraph::new(&model, Mode::EXACT, Prefix::default(), None)
    }

    pub(crate) fn new(
        model: &Arc<dyn Model>,
        mode: Mode,
        prefix: Prefix,
        learnt: Option<Learnt>,
    ) -> Result<Self, ModelError> {
        let (spec, mut system) = (model.spec(), Arc::clone(model).open(mode, learnt)?);
        system.prepare_for(&prefix.steps);
        let first = system.start();
        let mut start = State {
            shared: first.shared,
            pinned: 0,
            met: 0,
            processes: first.processes.into(),
            component: ActiveComponent::Undecided,
        };
        let mut lines = spec.actors.iter().flat_map(|actor| &actor.script);
        let mut graph = StateGraph {
            table: TransitionTable::new(Arc::clone(model), system, mode),
            prefix,
            processes: spec.processes(),
            copies: spec.actors.iter().map(|actor| actor.copies).collect(),
            components: Components::new(spec, mode),
            start: start.clone(),
            setup_violations: first.violations,
            may_loop: spec.actors.iter().any(|actor| actor.is_daemon),
            has_afters: lines.any(|line| matches!(line, Line::After(_))),
            quiet: Memo::default(),
            decided: 0,
        };
        graph.pass_afters(&mut start);
        graph.start = start;
        Ok(graph)
    }

    /// Another with empty tables, which assumes what this one has learnt.
    pub(crate) fn restart(&self) -> Result<Self, ModelError> {
        self.restart_in(self.table.mode)
    }

    pub(crate) fn restart_in(&self, mode: Mode) -> Result<Self, ModelError> {
        let TransitionTable { model, system, .. } = &self.table;
        let fresh = StateGraph::new(model, mode, self.prefix.clone(), system.learnt())?;
        Ok(StateGraph { may_loop: self.may_loop || self.has_unforeseen_loop(), ..fresh })
    }

    /// A copy that shares the ids, for another thread.
    pub(crate) fn fork(&self) -> Option<Self> {
        Some(StateGraph {
            table: self.table.fork()?,
            prefix: self.prefix.clone(),
            processes: self.processes.clone(),
            copies: self.copies.clone(),
            components: self.components.clone(),
            start: self.start.clone(),
            setup_violations: self.setup_violations.clone(),
            quiet: self.quiet.clone(),
            ..*self
        })
    }

    pub(crate) fn has_unforeseen_loop(&self) -> bool {
        !self.may_loop && self.table.system.has_loop(&|_| true)
    }

    /// What is being explored.
    pub fn spec(&self) -> &Spec {
        self.table.model.spec()
    }

    /// The state after setup, and what the setup violates.
    pub fn start(&self) -> (&State, &[Violation]) {
        (&self.start, &self.setup_violations)
    }

    /// The transition system, for a caller that knows its type.
    ///
    /// # Panics
    ///
    /// If it has another.
    pub fn system<T: TransitionSystem>(&mut self) -> &mut T {
        (&mut *self.table.system as &mut dyn Any).downcast_mut().expect("the caller has opened it")
    }

    /// The state that a transition of the process at `mover` leads to.
    pub fn after(&mut self, from: &State, mover: usize, transition: Transition) -> State {
        self.follow(from, mover, self.table.edge(transition)).state
    }

    pub(crate) fn snapshot(&self, state: &State) -> Snapshot {
        self.table.system.snapshot(state.shared, &state.processes)
    }

    /// The properties among `violations` that are not ignored.
    pub(crate) fn violated<'a>(&self, violations: impl IntoIterator<Item = &'a Violation>) -> u64 {
        let bits =
            violations.into_iter().map(|violation| self.spec().reported_bit(&violation.property));
        bits.fold(0, |set, bit| set | bit) & self.table.judged
    }

    /// The pinned step that must be taken next.
    #[inline]
    pub(crate) fn pin(&self, state: &State) -> Option<&Pin> {
        self.prefix.steps.get(state.pinned as usize)
    }

    /// The state that stands for all those that differ from `state` only in which copy is which.
    pub(crate) fn representative(&self, mut state: State) -> State {
        if self.table.mode.reduces && self.pin(&state).is_none() {
            symmetry::sort_copies(&mut state, &self.copies);
        }
        state
    }

    /// Adds the successors of `state` to `out`. If the state is quiet, returns what it violates.
    pub(crate) fn expand(
        &mut self,
        state: &State,
        out: &mut Vec<Successor>,
    ) -> Result<Option<Events>, ModelError> {
        if self.pin(state).is_some() {
            for mover in 0..state.processes.len() {
                for (edge, _) in self.labelled(state, mover)? {
                    out.push(self.follow(state, mover, edge));
                }
            }
            return Ok(None);
        }
        // A state in which only a fault could happen is quiet too.
        let (mut is_quiet, mut may_pause, first) = (true, false, out.len());
        for (mover, process) in state.processes.iter().enumerate() {
            // The last is asked in any case, so that the table knows of each shared state that is reached.
            let is_last = mover + 1 == state.processes.len();
            if self.may_move(state, mover) && (is_last || !self.table.is_inert(*process)) {
                let outgoing = self.table.outgoing((state.shared, *process))?;
                is_quiet &= !outgoing.can_move;
                may_pause |= outgoing.may_pause;
                if outgoing.is_urgent {
                    out.truncate(first);
                    self.add_successors(state, mover, outgoing.edges(), out);
                    return Ok(None);
                }
                self.add_successors(state, mover, outgoing.edges(), out);
            }
        }
        if may_pause {
            self.add_pauses(state, out)?;
        }
        if !is_quiet || self.finish_other_components(state, out)? {
            return Ok(None);
        }
        let mut events = self.quiet_events(state.shared)?;
        events.violated |= self.violated(&self.stuck(state));
        Ok(Some(events))
    }

    #[inline]
    fn may_move(&self, state: &State, mover: usize) -> bool {
        self.components.may_move(&*self.table.system, state, mover)
    }

    fn add_pauses(&mut self, state: &State, out: &mut Vec<Successor>) -> Result<(), ModelError> {
        let mut footprints = SmallVec::<[(usize, Footprint); 8]>::new();
        for (mover, process) in state.processes.iter().enumerate() {
            if self.may_move(state, mover) && !self.table.is_inert(*process) {
                let outgoing = self.table.outgoing((state.shared, *process))?;
                footprints.push((mover, self.table.footprint(outgoing)));
            }
        }
        for &(mover, footprint) in footprints.iter().filter(|(_, footprint)| footprint.pauses != 0)
        {
            let others = footprints.iter().filter(|(other, _)| *other != mover);
            let affected = others.fold(0, |all, (_, other)| all | other.affects);
            let at = (state.shared, state.processes[mover]);
            let edges = pauses::noticeable(&mut self.table, at, footprint, affected)?;
            self.add_successors(state, mover, edges, out);
        }
        Ok(())
    }

    /// Adds the fault-free steps of the first actor outside the active component that has any, if one does.
    fn finish_other_components(
        &mut self,
        state: &State,
        out: &mut Vec<Successor>,
    ) -> Result<bool, ModelError> {
        let mut first = None;
        // Those before the actor that moved last had no work left, so they are asked last.
        let last = if let ActiveComponent::Finished(last) = state.component { last } else { 0 };
        let from = self.processes.partition_point(|it| it.0 < self.processes[usize::from(last)].0);
        for mover in (from..state.processes.len()).chain(0..from) {
            let actor = self.processes[mover].0;
            if first.is_some_and(|first| first != actor) {
                break;
            } else if self.may_move(state, mover) {
                continue;
            }
            let outgoing = self.table.outgoing((state.shared, state.processes[mover]))?;
            if outgoing.can_move {
                first = Some(actor);
                let mut all = Vec::new();
                self.add_successors(state, mover, outgoing.edges(), &mut all);
                out.extend(all.into_iter().filter(|next| next.edge.faults == 0));
            }
        }
        Ok(first.is_some())
    }

    fn add_successors(
        &mut self,
        state: &State,
        mover: usize,
        edges: Range<usize>,
        out: &mut Vec<Successor>,
    ) {
        if !(self.prefix.is_whole_run
            || self.table.mode.reduces && symmetry::has_twin(state, mover))
        {
            for index in edges {
                out.push(self.follow(state, mover, self.table.edges[index]));
            }
        }
    }

    /// The edges of the process at `mover`, each with its steps. Only those that fit, if a step is pinned.
    pub(crate) fn labelled(
        &mut self,
        state: &State,
        mover: usize,
    ) -> Result<Vec<(Edge, Vec<Labelled>)>, ModelError> {
        let (pin, name) = (self.prefix.steps.get(state.pinned as usize), &self.processes[mover].1);
        if pin.is_some_and(|pin| !same_name(&pin.actor, name)) {
            return Ok(Vec::new());
        }
        let table = &mut self.table;
        table.system.set_fusing(if pin.is_some() { Fusing::None } else { table.mode.fusing });
        let all = table.system.labelled((state.shared, state.processes[mover]));
        table.system.set_fusing(table.mode.fusing);
        let mut all = Vec::from_iter(all?.into_iter().map(|(it, steps)| (table.edge(it), steps)));
        all.retain(|(_, steps)| pin.is_none_or(|pin| steps[0].0.fits(pin)));
        for (step, _) in all.iter_mut().flat_map(|(_, steps)| steps) {
            step.actor.clone_from(name);
        }
        Ok(all)
    }

    pub(crate) fn follow(&mut self, from: &State, mover: usize, edge: Edge) -> Successor {
        let events = self.table.events[edge.events];
        let mut state = from.clone();
        state.shared = edge.shared;
        state.processes[mover] = edge.process;
        state.met |= events.met & self.table.tracked;
        match self.pin(from) {
            Some(_) => state.pinned += 1,
            None => state.component = self.components.after(&*self.table.system, from, mover),
        }
        self.pass_afters(&mut state);
        Successor { state, mover, edge, events }
    }

    /// Moves each process past any `after` whose actor has ended.
    #[inline]
    pub(crate) fn pass_afters(&mut self, state: &mut State) {
        let mut again = self.has_afters;
        while std::mem::take(&mut again) {
            for index in 0..state.processes.len() {
                if let Some(passed) = self.past_after(state.processes[index], state) {
                    state.processes[index] = passed;
                    again = true;
                }
            }
        }
    }

    /// Where a process goes, if it is at an `after` whose actor has ended in `state`.
    pub(crate) fn past_after(&mut self, process: ProcessId, state: &State) -> Option<ProcessId> {
        let Phase::After(actor) = self.table.system.phase(process) else { return None };
        self.has_ended(actor, state).then(|| self.table.system.pass_after(process))
    }

    pub(crate) fn has_ended(&self, actor: usize, state: &State) -> bool {
        let mut all = state.processes.iter().zip(&self.processes);
        all.all(|(process, (of, _))| {
            *of != actor || self.table.system.phase(*process) == Phase::Ended
        })
    }

    /// A violation for each operation that a quiet state leaves waiting.
    pub fn stuck(&self, state: &State) -> Vec<Violation> {
        state.processes.iter().filter_map(|process| self.table.system.stuck(*process)).collect()
    }

    /// All that `state` violates if it is quiet, each with the steps of its probe.
    pub(crate) fn quiet_violations(
        &mut self,
        state: &State,
    ) -> Result<Vec<(Violation, Vec<Step>)>, ModelError> {
        let mut violations = self.table.system.judge_quiet(state.shared)?.violations;
        violations.extend(self.stuck(state).into_iter().map(|stuck| (stuck, Vec::new())));
        Ok(violations)
    }

    /// Does `work`, in which a quiet state need be judged only for these `properties`.
    pub(crate) fn judging<T>(&mut self, properties: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let whole = std::mem::take(&mut self.quiet);
        self.table.system.set_judged(properties);
        let result = work(self);
        self.table.system.set_judged(!self.decided);
        self.quiet = whole;
        result
    }

    /// Has each quiet state judged for every property again, since a shortest run may end in any.
    pub(crate) fn reopen_decided(&mut self) {
        if std::mem::take(&mut self.decided) != 0 {
            self.quiet = Memo::default();
            self.table.system.set_judged(u64::MAX);
        }
    }

    pub(crate) fn quiet_events(&mut self, shared: SharedId) -> Result<Events, ModelError> {
        if let Some(known) = self.quiet.get(&shared) {
            return Ok(known);
        }
        let quiet = self.table.system.judge_quiet(shared)?;
        let violated = self.violated(quiet.violations.iter().map(|(violation, _)| violation));
        let decided = violated & self.table.system.slow_properties();
        if decided != 0 && self.table.mode.reduces {
            self.decided |= decided;
            self.table.system.set_judged(!self.decided);
        }
        Ok(self.quiet.keep(shared, Events { met: quiet.met, violated }))
    }
}
