//! The part of a state that decides the simulated values: the clock, and how many have been drawn.

use reparent_apps::time::{MILLISECOND, SECOND};
use reparent_apps::variant::Variant;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Counter {
    /// The microseconds since the run began.
    Clock,
    /// How many seeds a process has drawn. Each has its own, so that its values do not depend on the others.
    Seeds(usize),
    SharedSeeds(usize),
    /// How many random numbers it has drawn. Only the first few of each statement count.
    RandomNumbers(usize),
    /// How many transaction ids have been given, if any operation asks for one.
    TransactionIds,
}

/// One use of a counter in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reading {
    pub(crate) counter: Counter,
    pub(crate) before: i64,
    pub(crate) after: i64,
}

/// Those that are not 0, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Counters(SmallVec<[(Counter, i64); 1]>);

impl Counters {
    pub(crate) fn get(&self, counter: Counter) -> i64 {
        self.0.iter().find(|(other, _)| *other == counter).map_or(0, |(_, value)| *value)
    }

    pub(crate) fn reading(&self, counter: Counter, advance: i64) -> Reading {
        Reading { counter, before: self.get(counter), after: self.get(counter) + advance }
    }

    pub(crate) fn apply(&mut self, Reading { counter, after, .. }: &Reading) {
        self.0.retain(|(other, _)| other != counter);
        self.0.extend((*after != 0).then_some((*counter, *after)));
        self.0.sort_unstable();
    }

    /// Whether a step that has made these `readings` would make the same from here.
    pub(crate) fn allow(&self, readings: &[Reading]) -> bool {
        let mut counters = self.clone();
        readings.iter().all(|reading| {
            let is_same = counters.get(reading.counter) == reading.before;
            counters.apply(reading);
            is_same
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timescale {
    pub(crate) end_of_setup: i64,
    /// How far apart two times must be for each column of the schema to tell them apart.
    pub(crate) resolution: i64,
}

impl Timescale {
    /// A run begins in the second after the setup, so that all its times differ from the setup's. With ties it
    /// begins in the same second, unless its own times would then soon round to two seconds.
    pub(crate) fn origin(&self, variant: Variant) -> i64 {
        let has_room = self.end_of_setup % (SECOND / 2) < SECOND * 2 / 5;
        let unit = if variant.has_ties && has_room { MILLISECOND } else { SECOND };
        (self.end_of_setup / unit + 1) * unit
    }

    /// The time in a run of this `variant` whose counters are these.
    pub(crate) fn time(&self, variant: Variant, counters: &Counters) -> i64 {
        self.origin(variant) + variant.delay + counters.get(Counter::Clock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_with_ties_begins_in_the_second_of_the_setup_if_that_has_room() {
        let origins = |end_of_setup| {
            let timescale = Timescale { end_of_setup, resolution: MILLISECOND };
            [false, true]
                .map(|has_ties| timescale.origin(Variant { has_ties, ..Variant::default() }))
        };
        assert_eq!(origins(7_003_000), [8_000_000, 7_004_000]);
        assert_eq!(origins(7_498_000), [8_000_000; 2]);
    }

    #[test]
    fn a_step_depends_only_on_the_counters_that_it_has_read() {
        let mut counters = Counters::default();
        let readings =
            [0, 1].map(|before| Reading { counter: Counter::Clock, before, after: before + 1 });
        counters.apply(&counters.reading(Counter::Seeds(0), 1));
        assert!(counters.allow(&readings));
        counters.apply(&readings[0]);
        assert!(!counters.allow(&readings));
    }
}
