//! Partial-order reduction, by persistent sets.
//!
//! If nothing that the other processes can ever do conflicts with the next steps of a set of
//! processes, only that set need move: any run can be reordered to begin with one of its steps.
//!
//! What a process can ever do is not written anywhere, so it is learnt. A search reduces by a
//! [`Forecast`] made from earlier runs, and counts only if all that it relied on still stands when
//! its own runs are added. The architecture page says why that is enough.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::edges::Steps;
use super::footprint::Footprint;
use super::intern::ProcessId;

/// The states that single processes have been in, and how one leads to another.
#[derive(Clone, Default)]
pub(super) struct Chart {
    /// For each state, all that its next steps have touched; `None` if they were never asked for.
    touched: Vec<Option<Footprint>>,
    links: FxHashSet<(ProcessId, ProcessId)>,
    /// How often it has grown.
    pub(super) discoveries: u64,
}

fn slot<T: Default>(table: &mut Vec<T>, process: ProcessId) -> &mut T {
    let index = usize::from(process);
    if table.len() <= index {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

impl Chart {
    pub(super) fn touch(&mut self, process: ProcessId, footprint: Footprint) {
        let grown = slot(&mut self.touched, process).get_or_insert_default().grow(footprint);
        self.discoveries += u64::from(grown);
    }

    pub(super) fn link(&mut self, from: ProcessId, to: ProcessId) {
        self.discoveries += u64::from(self.links.insert((from, to)));
    }
}

/// For each state of a process, all that it may touch from there on.
#[derive(Default)]
pub(super) struct Forecast {
    futures: Vec<Option<Footprint>>,
    /// For the states that no run has been in: the future of each actor's first.
    of_actors: Vec<Footprint>,
}

impl Forecast {
    /// `firsts` has the state in which the processes of each actor begin, if it has any.
    pub(super) fn new(charts: &[&Chart], firsts: &[Option<ProcessId>]) -> Forecast {
        let mut futures = Vec::<Option<Footprint>>::new();
        let mut sources = Vec::<Vec<ProcessId>>::new();
        let mut open = Vec::new();
        for chart in charts {
            for (index, touched) in chart.touched.iter().enumerate() {
                if let Some(touched) = touched {
                    *slot(&mut futures, index.into()).get_or_insert_default() |= *touched;
                    open.push(ProcessId::from(index));
                }
            }
            chart.links.iter().for_each(|&(from, to)| slot(&mut sources, to).push(from));
        }
        while let Some(process) = open.pop() {
            let future = slot(&mut futures, process).unwrap_or_default();
            for &source in &*slot(&mut sources, process) {
                if slot(&mut futures, source).get_or_insert_default().grow(future) {
                    open.push(source);
                }
            }
        }
        let of_actor = |first: &Option<ProcessId>| {
            first.and_then(|first| *slot(&mut futures, first)).unwrap_or(Footprint::EVERYTHING)
        };
        Forecast { of_actors: firsts.iter().map(of_actor).collect(), futures }
    }

    #[inline]
    fn known(&self, process: ProcessId) -> Option<Footprint> {
        self.futures.get(usize::from(process)).copied().flatten()
    }
}

/// One thread's use of a forecast.
#[derive(Clone)]
pub(super) struct Reducer {
    forecast: Arc<Forecast>,
    /// For each state of a process, all that its future was taken not to conflict with.
    relied: Vec<Footprint>,
}

/// A set of processes, by their positions in a state.
pub(super) type Movers = u64;

/// The members of a set.
fn positions(mut set: Movers) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (set != 0).then_some(set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        first
    })
}

impl Reducer {
    pub(super) fn new(forecast: Arc<Forecast>) -> Reducer {
        Reducer { forecast, relied: Vec::new() }
    }

    /// Whether each choice that it has made would be right by the `later` forecast too.
    pub(super) fn stands(&self, later: &Forecast) -> bool {
        let stands = |(index, relied): (usize, &Footprint)| {
            !later.known(index.into()).unwrap_or(Footprint::EVERYTHING).conflicts(*relied)
        };
        self.relied.iter().enumerate().all(stands)
    }

    /// The persistent set with the fewest edges, given the `steps` of each of `processes`.
    ///
    /// One of its processes can move without a fault, so the others cannot reach a quiet state
    /// without it. Equal sets of one actor's copies are joined, since only ids could tell them
    /// apart, and ids differ from run to run.
    pub(super) fn choose(&mut self, processes: &[ProcessId], steps: &[Steps]) -> Movers {
        let all = Movers::MAX >> (Movers::BITS as usize - processes.len());
        let future = |(process, steps): (&ProcessId, &Steps)| {
            let of_actor = || self.forecast.of_actors[usize::from(steps.actor)];
            self.forecast.known(*process).unwrap_or_else(of_actor)
        };
        let futures: SmallVec<[_; 16]> = processes.iter().zip(steps).map(future).collect();
        let rivals = |steps: &Steps| {
            let conflicts = futures.iter().map(|future| future.conflicts(steps.footprint));
            // Any other process may be the one that it waits for.
            let awaited = if steps.is_waiting { all } else { 0 };
            conflicts.enumerate().fold(awaited, |set, (at, does)| set | Movers::from(does) << at)
        };
        let rivals: SmallVec<[_; 16]> = steps.iter().map(rivals).collect();
        let is_twin = |at: usize| processes[..at].contains(&processes[at]);

        let (mut best, mut chosen) = ((u32::MAX, 0), all);
        for seed in (0..steps.len()).filter(|seed| steps[*seed].can_move && !is_twin(*seed)) {
            let (mut set, mut fresh) = (0, 1 << seed);
            while fresh != 0 {
                set |= fresh;
                fresh = positions(fresh).fold(0, |more, at| more | rivals[at]) & !set;
            }
            let edges = positions(set).filter(|at| !is_twin(*at)).map(|at| steps[at].count);
            let rank = (edges.sum(), steps[seed].actor);
            if rank < best {
                (best, chosen) = (rank, set);
            } else if rank == best {
                chosen |= set;
            }
        }

        if positions(all & !chosen).all(|at| steps[at].count == 0 || is_twin(at)) {
            return all;
        }
        let mut footprint = Footprint::default();
        positions(chosen).for_each(|at| footprint |= steps[at].footprint);
        positions(all & !chosen).for_each(|at| *slot(&mut self.relied, processes[at]) |= footprint);
        chosen
    }
}
