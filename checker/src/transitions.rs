//! States, and the table of the transitions that have been worked out.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::error::ModelError;
use crate::intern::Interner;
use crate::spec::resolved::Expected;
use crate::system::{
    Footprint, Fusing, Local, Mode, Model, PauseKinds, Phase, ProcessId, SharedId, Transition,
    TransitionSystem,
};

/// A state of the whole system.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// All that the processes have in common.
    pub shared: SharedId,
    /// How many pinned steps have been taken.
    pub(crate) pinned: u32,
    /// Which of the situations that expectations name have been met.
    pub(crate) met: u64,
    /// One for each of [`crate::Spec::processes`].
    pub processes: SmallVec<[ProcessId; 8]>,
    pub(crate) component: ActiveComponent,
}

impl Clone for State {
    /// A derived one would copy the processes one at a time.
    #[inline]
    fn clone(&self) -> State {
        State { processes: SmallVec::from_slice(&self.processes), ..*self }
    }
}

/// Which independent component a run interleaves with the rest, under the component reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ActiveComponent {
    /// No component has moved yet.
    Undecided,
    Is(u16),
    /// Only the other components have work left. The process at this position has moved last.
    Finished(u16),
}

crate::ids!(pub(crate) EventsId);

/// What happens on an edge: sets of situations, and of properties that are not ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Events {
    pub(crate) met: u64,
    pub(crate) violated: u64,
}

/// A [`Transition`] as the table keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Edge {
    pub(crate) shared: SharedId,
    pub(crate) process: ProcessId,
    pub(crate) events: EventsId,
    pub(crate) steps: u8,
    pub(crate) faults: u8,
    pub(crate) is_unusual: bool,
}

/// The edges of one process from one shared state, but for those that end in a pause.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outgoing {
    first: u32,
    count: u32,
    footprint: u32,
    /// Whether one of them needs no fault.
    pub(crate) can_move: bool,
    /// Whether there is only one, which changes nothing but its process.
    pub(crate) is_invisible: bool,
    /// Whether the partial-order reduction takes it at once; `None` until that has been asked.
    pub(crate) is_ample: Option<bool>,
    is_reached: bool,
    /// Whether the process could pause instead.
    pub(crate) may_pause: bool,
    /// See [`Footprint::is_urgent`].
    pub(crate) is_urgent: bool,
}

impl Outgoing {
    /// Their positions among the table's edges.
    #[inline]
    pub(crate) fn edges(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }
}

/// Each shared state that a run has been in, with itself and with each that a step has led to.
pub(crate) type SharedChanges = FxHashSet<(SharedId, SharedId)>;

/// A transition system, and one thread's memo of it.
pub(crate) struct TransitionTable {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) system: Box<dyn TransitionSystem>,
    pub(crate) mode: Mode,
    /// The properties that are not ignored.
    pub(crate) judged: u64,
    /// Those whose violation is unexpected, unless a named cause explains it.
    pub(crate) guarded: u64,
    /// For each property, the situations that explain its violation.
    causes: Vec<u64>,
    /// The situations that states remember.
    pub(crate) tracked: u64,
    pub(crate) events: Interner<EventsId, Events>,
    pub(crate) edges: Vec<Edge>,
    pub(crate) known: FxHashMap<Local, Outgoing>,
    known_pauses: FxHashMap<(Local, PauseKinds), Range<usize>>,
    footprints: IndexSet<Footprint, FxBuildHasher>,
    /// Kept only while the partial-order reduction applies.
    pub(crate) changes: Option<SharedChanges>,
    inert: Vec<Option<bool>>,
    scratch: Vec<Transition>,
}

impl TransitionTable {
    pub(crate) fn new(
        model: Arc<dyn Model>,
        system: Box<dyn TransitionSystem>,
        mode: Mode,
    ) -> Self {
        let spec = model.spec();
        let causes = Vec::from_iter(spec.expected.iter().map(|expected| match expected {
            Some(Expected::Violated(causes)) => spec.situation_bits(causes.iter().copied()),
            _ => 0,
        }));
        let judged = spec.expected.iter().enumerate().filter(|(_, expected)| expected.is_some());
        let guarded = judged.clone().filter(|(_, expected)| {
            !matches!(expected, Some(Expected::Violated(causes)) if causes.is_empty())
        });
        TransitionTable {
            guarded: guarded.fold(0, |set, (index, _)| set | 1 << index),
            judged: judged.fold(0, |set, (index, _)| set | 1 << index),
            tracked: causes.iter().fold(0, |all, causes| all | causes),
            causes,
            model,
            system,
            mode,
            events: Interner::default(),
            edges: Vec::new(),
            known: FxHashMap::default(),
            known_pauses: FxHashMap::default(),
            footprints: IndexSet::default(),
            changes: mode.partial_order.then(SharedChanges::default),
            inert: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// A copy that shares the ids, for another thread.
    pub(crate) fn fork(&self) -> Option<Self> {
        Some(TransitionTable {
            system: self.system.fork()?,
            model: Arc::clone(&self.model),
            causes: self.causes.clone(),
            events: self.events.clone(),
            edges: self.edges.clone(),
            known: self.known.clone(),
            known_pauses: self.known_pauses.clone(),
            footprints: self.footprints.clone(),
            changes: self.changes.clone(),
            inert: Vec::new(),
            scratch: Vec::new(),
            ..*self
        })
    }

    /// The properties whose violation is explained in a run that has `met` these situations.
    pub(crate) fn explained(&self, met: u64) -> u64 {
        let explained = self.causes.iter().enumerate().filter(|(_, causes)| *causes & met != 0);
        explained.fold(0, |set, (index, _)| set | 1 << index)
    }

    /// Changes which reads are fused, if any are.
    pub(crate) fn set_fusing(&mut self, fusing: Fusing) {
        if ![Fusing::None, fusing].contains(&self.mode.fusing) {
            self.mode.fusing = fusing;
            self.system.set_fusing(fusing);
            self.known.clear();
            self.known_pauses.clear();
            self.edges.clear();
        }
    }

    /// See [`TransitionSystem::is_inert`].
    #[inline]
    pub(crate) fn is_inert(&mut self, process: ProcessId) -> bool {
        let index = usize::from(process);
        if index >= self.inert.len() {
            self.inert.resize(index + 1, None);
        }
        *self.inert[index].get_or_insert_with(|| self.system.is_inert(process))
    }

    /// The edges from a place that a run has come to.
    #[inline]
    pub(crate) fn outgoing(&mut self, at: Local) -> Result<Outgoing, ModelError> {
        match self.known.get(&at) {
            Some(known) if known.is_reached => Ok(*known),
            _ => self.reach(at),
        }
    }

    #[inline(never)]
    fn reach(&mut self, at: Local) -> Result<Outgoing, ModelError> {
        let outgoing = Outgoing { is_reached: true, ..self.hypothetical(at)? };
        self.record(at, outgoing.edges());
        self.known.insert(at, outgoing);
        Ok(outgoing)
    }

    /// The shared states that runs have come to, some of them more than once.
    pub(crate) fn reached(&self) -> impl Iterator<Item = SharedId> {
        self.known
            .iter()
            .filter(|(_, outgoing)| outgoing.is_reached)
            .map(|((shared, _), _)| *shared)
    }

    pub(crate) fn footprint(&self, outgoing: Outgoing) -> Footprint {
        self.footprints[outgoing.footprint as usize]
    }

    fn record(&mut self, at @ (shared, _): Local, edges: Range<usize>) {
        self.system.mark_reached(at);
        if let Some(changes) = &mut self.changes {
            let after = self.edges[edges].iter().map(|edge| edge.shared);
            changes.extend(after.chain([shared]).map(|after| (shared, after)));
        }
    }

    /// The edges that end in one of these `kinds` of pause.
    pub(crate) fn pauses(
        &mut self,
        at: Local,
        kinds: PauseKinds,
    ) -> Result<Range<usize>, ModelError> {
        if kinds == 0 {
            return Ok(0..0);
        }
        if let Some(known) = self.known_pauses.get(&(at, kinds)) {
            return Ok(known.clone());
        }
        let (edges, _) = self.add_edges(at, kinds)?;
        self.record(at, edges.clone());
        self.known_pauses.insert((at, kinds), edges.clone());
        Ok(edges)
    }

    pub(crate) fn edge(&self, transition: Transition) -> Edge {
        let Transition { to: (shared, process), met, violated, steps, faults, is_unusual } =
            transition;
        let events = self.events.intern(Events { met, violated: violated & self.judged });
        Edge { shared, process, events, steps, faults, is_unusual }
    }

    fn add_edges(
        &mut self,
        at: Local,
        pauses: PauseKinds,
    ) -> Result<(Range<usize>, Footprint), ModelError> {
        self.scratch.clear();
        let footprint = self.system.transitions(at, pauses, &mut self.scratch)?;
        let edges = self.scratch.iter().map(|it| self.edge(*it));
        let mut edges = SmallVec::<[_; 8]>::from_iter(edges.zip(0u32..));
        // Of the transitions that lead to one place, the sort puts the cheapest first.
        edges.sort_unstable();
        edges.dedup_by_key(|(edge, _)| (edge.shared, edge.process, edge.events, edge.faults == 0));
        // Threads number things in no fixed order, so ties between traces go by the system's order.
        edges.sort_unstable_by_key(|(_, position)| *position);
        let first = self.edges.len();
        self.edges.extend(edges.iter().map(|(edge, _)| edge));
        Ok((first..self.edges.len(), footprint))
    }

    /// The edges that a process would have, though no run may bring it together with this shared state.
    pub(crate) fn hypothetical(&mut self, at: Local) -> Result<Outgoing, ModelError> {
        if let Some(known) = self.known.get(&at) {
            return Ok(*known);
        }
        let (range, footprint) = self.add_edges(at, 0)?;
        let edges = &self.edges[range.clone()];
        let is_invisible = |edge: Edge| {
            let Events { met, violated } = self.events[edge.events];
            edge.shared == at.0 && edge.faults == 0 && violated | met & self.tracked == 0
        };
        let outgoing = Outgoing {
            first: range.start as u32,
            count: edges.len() as u32,
            can_move: edges.iter().any(|edge| edge.faults == 0),
            // At an `after`, a process may come to have another step with no change in the shared state.
            is_invisible: footprint.pauses == 0
                && matches!(edges[..], [only] if is_invisible(only))
                && !matches!(self.system.phase(at.1), Phase::After(_)),
            is_ample: None,
            is_reached: false,
            may_pause: footprint.pauses != 0,
            is_urgent: self.mode.reduces && footprint.is_urgent && edges.len() == 1,
            footprint: self.footprints.insert_full(footprint).0 as u32,
        };
        self.known.insert(at, outgoing);
        Ok(outgoing)
    }
}
