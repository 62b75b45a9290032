//! Partial-order reduction: a step whose outcome is foregone is taken at once.
//!
//! A step is *silent* if its process has no other, and it changes nothing but that process. It is
//! *foregone* if it would be the same silent step in every shared state that can follow: the read
//! of a record that has had its last write, say, or a write that will always be refused. It then
//! commutes with all that is still to happen, and is a persistent set by itself.
//!
//! Which shared states can follow is learnt. A pass goes by a [`Forecast`] made from earlier runs,
//! and counts only if each step that it took for foregone still is once its own runs are added.

use rustc_hash::FxHashSet;

use super::edges::Edge;
use super::explorer::{Explorer, Successor};
use super::intern::{ProcessId, SharedId};
use crate::Protocol;
use crate::operation::Defect;

/// The most foregone steps that are taken in a row, in case they form a cycle.
const MAX_IN_A_ROW: usize = 64;

/// A large search goes on with the reduction if one step in this many is foregone.
const WORTH_IT: usize = 50;

/// Each shared state that a run has been in, with itself and with each that a step has led to.
pub(super) type Chart = FxHashSet<(SharedId, SharedId)>;

/// Charts, laid out for looking up.
pub(super) struct Forecast(Vec<Vec<SharedId>>);

impl Forecast {
    pub(super) fn new<'a>(charts: impl Iterator<Item = &'a Chart>) -> Forecast {
        let mut changes = Vec::<Vec<_>>::new();
        for &(from, to) in charts.flatten() {
            let from = usize::from(from);
            changes.resize_with(changes.len().max(from + 1), Vec::new);
            changes[from].push(to);
        }
        Forecast(changes)
    }

    /// What `shared` can be after one step. Nothing, if no run has been there.
    fn after(&self, shared: SharedId) -> &[SharedId] {
        self.0.get(usize::from(shared)).map_or(&[], Vec::as_slice)
    }
}

impl<P: Protocol> Explorer<P> {
    /// Takes the foregone steps in the state of `next`, which has come from a state with `shared`.
    pub(super) fn hasten(
        &mut self,
        forecast: &Forecast,
        shared: SharedId,
        next: &mut Successor,
    ) -> Result<(), Defect> {
        let state = &mut next.state;
        if self.pin(state).is_some() || forecast.after(state.shared).is_empty() {
            return Ok(());
        }
        // The others have had their chance, unless the shared state has changed.
        let only_mover = next.mover..next.mover + 1;
        let mut unmoved = None;
        for at in if state.shared == shared { only_mover } else { 0..state.processes.len() } {
            // A step of an independent part can move the focus, so it is not silent.
            if self.parts[at].is_some() || unmoved == Some(state.processes[at]) {
                continue;
            }
            for _ in 0..MAX_IN_A_ROW {
                let place = (state.shared, state.processes[at]);
                let steps = self.steps(place.0, place.1)?;
                let ask = || steps.is_silent && self.stays_the_same(forecast, place);
                if !steps.is_foregone.unwrap_or_else(ask) {
                    unmoved = Some(place.1);
                    break;
                }
                let edge = self.edges[steps.edges().start];
                state.processes[at] = edge.process;
                next.events.met |= self.events[edge.events].met;
            }
        }
        self.pass_afters(state);
        Ok(())
    }

    /// Whether the silent step of `process` is the same wherever `forecast` says that `shared`
    /// leads. It marks each place that it is sure of.
    fn stays_the_same(
        &mut self,
        forecast: &Forecast,
        (shared, process): (SharedId, ProcessId),
    ) -> bool {
        let outcome = |edge: Edge| (edge.process, edge.events);
        let wanted = outcome(self.edges[self.known[&(shared, process)].edges().start]);
        let (mut seen, mut open) = (FxHashSet::from_iter([shared]), vec![shared]);
        let mut is_same = true;
        while is_same && let Some(later) = open.pop() {
            // The process may never really be there, so its code may well balk.
            let steps = Defect::catch_quietly(|| self.uncharted_steps(later, process));
            let steps = steps.filter(|steps| steps.is_silent);
            let steps = steps.filter(|steps| outcome(self.edges[steps.edges().start]) == wanted);
            match steps.map(|steps| steps.is_foregone) {
                Some(Some(true)) => {}
                Some(None) => {
                    open.extend(forecast.after(later).iter().filter(|own| seen.insert(**own)))
                }
                Some(Some(false)) | None => is_same = false,
            }
        }
        seen.retain(|place| is_same || *place == shared);
        for place in seen {
            self.known.entry((place, process)).and_modify(|own| own.is_foregone = Some(is_same));
        }
        is_same
    }

    /// Gives up the reduction if hardly a step has been foregone, for its chart takes memory.
    pub(super) fn keep_chart_if_it_pays(&mut self) {
        if self.unmark_foregone().len() * WORTH_IT < self.known.len() {
            self.chart = None;
        }
    }

    /// Forgets which steps are foregone, and gives those that were.
    pub(super) fn unmark_foregone(&mut self) -> Vec<(SharedId, ProcessId)> {
        let marks = self.known.iter_mut().map(|(place, steps)| (*place, steps.is_foregone.take()));
        marks.filter_map(|(place, mark)| (mark == Some(true)).then_some(place)).collect()
    }

    /// Whether each step that has been taken for foregone is so by the `later` forecast too.
    pub(super) fn has_foreseen_rightly(&mut self, later: &Forecast) -> bool {
        self.unmark_foregone().into_iter().all(|place| self.stays_the_same(later, place))
    }
}
