//! What a search has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reparent_scenarios::Pin;

use super::shortest::Goal;
use super::trail::Trail;
use crate::error::ModelError;
use crate::graph::StateGraph;
use crate::limits::{Limits, Schedule};
use crate::results::verdict::{Coverage, Effort};
use crate::system::{Exercised, Model};
use crate::trace::confirm::repeat;
use crate::trace::steps::Trace;
use crate::transitions::{Events, State};

/// How a run has ended. For tests that compare one way of running a scenario with another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ending {
    /// The summary of the last state.
    pub store: Vec<String>,
    /// For each process, its actor's index and its results so far. Sorted.
    pub results: Vec<(usize, Vec<String>)>,
}

/// A property's position, and whether the run that violates it has met one of its named causes.
pub(crate) type Violated = (usize, bool);

/// A run that has been seen to violate a property, and its trace once it has been repeated with real numbers.
#[derive(Clone, Debug)]
pub(crate) struct ViolatingRun {
    pub(crate) pins: Vec<Pin>,
    pub(crate) schedule: Schedule,
    pub(crate) trace: Option<Trace>,
}

impl ViolatingRun {
    pub(crate) fn confirmed(
        &mut self,
        model: &Arc<dyn Model>,
        (property, explained): Violated,
    ) -> Result<Option<&Trace>, ModelError> {
        if self.trace.is_none() {
            let goal = Goal::violation(property, Some(explained));
            self.trace = repeat(model, self.pins.clone(), goal, &Limits::NONE)?;
        }
        Ok(self.trace.as_ref())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Observations {
    pub(crate) states: u64,
    pub(crate) cut_short: Option<String>,
    /// Empty unless the mode keeps results.
    pub(crate) endings: BTreeSet<Ending>,
    pub(crate) went_quiet: bool,
    /// The most pinned steps that a run has taken.
    pub(crate) pinned: usize,
    /// `None` until the search has ended.
    pub(crate) exercised: Option<Exercised>,
    pub(crate) met: u64,
    explained: u64,
    pub(crate) unexplained: u64,
    /// For each violation that a pass has seen, how it got there.
    pub(crate) trails: BTreeMap<Violated, Trail>,
    /// The same for the search by preemptions, and the most preemptions with which that has made every run.
    pub(crate) runs: BTreeMap<Violated, ViolatingRun>,
    pub(crate) preemptions: Option<u32>,
    /// The runs that were seen under assumptions which have since proved false, and have not been repeated.
    pub(crate) doubtful: BTreeMap<Violated, ViolatingRun>,
}

impl Observations {
    /// Before any step: what the setup violates.
    pub(crate) fn at_start(graph: &StateGraph) -> Observations {
        Observations {
            unexplained: graph.violated(&graph.setup_violations),
            ..Observations::default()
        }
    }

    pub(crate) fn stopped(why: impl ToString) -> Observations {
        Observations { cut_short: Some(why.to_string()), ..Observations::default() }
    }

    #[inline]
    pub(crate) fn record(&mut self, graph: &StateGraph, events: Events, met_so_far: u64) {
        self.met |= events.met;
        if events.violated != 0 {
            let explained = graph.table.explained(met_so_far);
            self.explained |= events.violated & explained;
            self.unexplained |= events.violated & !explained;
        }
    }

    pub(crate) fn record_quiet(&mut self, graph: &StateGraph, state: &State, events: Events) {
        self.record(graph, events, state.met | events.met);
        self.went_quiet = true;
        if graph.table.mode.keeps_results {
            let processes = state.processes.iter().zip(&graph.processes);
            let results = processes
                .map(|(process, (actor, _))| (*actor, graph.table.system.results(*process)));
            let mut results = Vec::from_iter(results);
            results.sort();
            self.endings.insert(Ending { store: graph.snapshot(state).summary, results });
        }
    }

    /// Takes `trail` as the way to each violation that has none yet.
    #[inline]
    pub(crate) fn add_trail(&mut self, trail: impl Fn() -> Trail) {
        if (self.explained.count_ones() + self.unexplained.count_ones()) as usize
            > self.trails.len()
        {
            for violated in self.violations() {
                self.trails.entry(violated).or_insert_with(&trail);
            }
        }
    }

    /// Adds what the runs of these graphs, which share their ids, have done.
    pub(crate) fn add_exercised(&mut self, graphs: &[StateGraph]) {
        let mut reached = graphs.iter().flat_map(|graph| graph.table.reached());
        self.exercised = graphs[0].table.system.exercised(&mut reached);
        if let Some(exercised) = self.exercised.as_mut().filter(|_| graphs[0].components.are_used())
        {
            exercised
                .assumptions
                .insert("The parts that the protocol declares independent are so.".into());
        }
    }

    /// Forgets what rests on assumptions that have proved false. A confirmed run has really been made.
    pub(crate) fn keep_only_confirmed(&mut self) {
        let (confirmed, doubtful): (_, BTreeMap<_, _>) =
            std::mem::take(&mut self.runs).into_iter().partition(|(_, run)| run.trace.is_some());
        self.doubtful.extend(doubtful);
        (self.runs, self.explained, self.unexplained, self.preemptions) = (confirmed, 0, 0, None);
        self.count_runs();
    }

    /// Takes each doubtful run for a violation if it still is one, and no other of its kind has been seen since.
    pub(crate) fn confirm_doubtful(&mut self, model: &Arc<dyn Model>) {
        for (violated, mut run) in std::mem::take(&mut self.doubtful) {
            if !self.runs.contains_key(&violated)
                && run.confirmed(model, violated).is_ok_and(|trace| trace.is_some())
            {
                self.runs.insert(violated, run);
            }
        }
        self.count_runs();
    }

    fn count_runs(&mut self) {
        for (property, explained) in self.runs.keys() {
            *if *explained { &mut self.explained } else { &mut self.unexplained } |= 1 << property;
        }
    }

    pub(crate) fn coverage(&self) -> Coverage {
        Coverage {
            preemptions: self.preemptions,
            ..Coverage::new(Effort::States(self.states), self.cut_short.clone())
        }
    }

    /// Adds what another thread of the same search has seen.
    pub(crate) fn merge(&mut self, other: Observations) {
        self.states += other.states;
        self.cut_short = self.cut_short.take().or(other.cut_short);
        self.endings.extend(other.endings);
        self.went_quiet |= other.went_quiet;
        self.pinned = self.pinned.max(other.pinned);
        self.met |= other.met;
        self.explained |= other.explained;
        self.unexplained |= other.unexplained;
        self.trails.extend(other.trails);
        self.runs.extend(other.runs);
        self.preemptions = self.preemptions.max(other.preemptions);
    }

    /// A property that was violated both with and without a named cause is listed both ways.
    pub(crate) fn violations(&self) -> Vec<Violated> {
        let listed = |set: u64, explained| {
            (0..64).filter(move |index| set & 1 << index != 0).map(move |index| (index, explained))
        };
        listed(self.unexplained, false).chain(listed(self.explained, true)).collect()
    }
}
