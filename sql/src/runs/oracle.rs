//! The answers to the server's questions in one run.

use super::counters::{Counter, Counters, Reading};
use super::statements::StatementId;
use super::step::Slot;
use crate::simulation::ids::{FIRST_OF_RUN, TransactionIds};
use crate::simulation::question::Question;
use crate::simulation::{Variant, seed};

/// When a transaction or a statement began.
#[derive(Clone, Copy, Default)]
pub(super) enum Start {
    At(i64),
    /// With this statement, at whose start the clock was not read.
    Unread(StatementId),
    /// Inside a procedure, so that it may as well have begun when it first asks.
    #[default]
    Unknown,
}

/// The starts of a session's transaction, if it has one, and of its statement.
#[derive(Clone, Copy, Default)]
pub(super) struct Starts {
    pub(super) transaction: Option<Start>,
    pub(super) statement: Start,
}

/// What the operations have been seen to ask for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    pub(crate) time: bool,
    pub(crate) seed: bool,
    pub(crate) random_number: bool,
    pub(crate) transaction_id: bool,
}

pub(crate) struct Oracle {
    /// The time at which a run begins, and that to which the schema rounds times.
    pub(crate) origin: i64,
    pub(crate) resolution: i64,
    pub(crate) asked: Asked,
    /// Whether transactions are numbered. Until then all have the same id, and no search counts.
    pub(super) numbers_ids: bool,
    variant: Variant,
    counters: Counters,
    pub(super) ids: TransactionIds,
    /// What the step under way has read, and the statements at whose start it should have read the clock.
    pub(super) readings: Vec<Reading>,
    pub(super) untimed: Vec<(Slot, StatementId)>,
}

impl Oracle {
    pub(crate) fn new(origin: i64, resolution: i64) -> Oracle {
        Oracle {
            origin,
            resolution,
            asked: Asked::default(),
            numbers_ids: false,
            variant: Variant::default(),
            counters: Counters::default(),
            ids: TransactionIds::new(FIRST_OF_RUN),
            readings: Vec::new(),
            untimed: Vec::new(),
        }
    }

    pub(super) fn begin_run(&mut self, variant: Variant) {
        *self = Oracle {
            variant,
            asked: self.asked,
            numbers_ids: self.numbers_ids,
            ..Oracle::new(self.origin, self.resolution)
        };
    }

    /// The time in a run of this `variant` whose counters are these.
    pub(crate) fn time(&self, variant: Variant, counters: &Counters) -> i64 {
        self.origin + variant.delay + counters.get(Counter::Clock)
    }

    pub(super) fn advance(&mut self, counter: Counter, by: i64) -> i64 {
        let reading = self.counters.reading(counter, by);
        self.counters.apply(&reading);
        self.readings.push(reading);
        reading.after
    }

    /// Each reading is later than the last, so that times have the order of their steps.
    fn read_clock(&mut self) -> i64 {
        self.advance(Counter::Clock, self.variant.tick(self.resolution));
        self.time(self.variant, &self.counters)
    }

    /// Notes that a session starts to execute a statement.
    pub(super) fn start(&mut self, starts: &mut Starts, statement: StatementId, reads_clock: bool) {
        starts.statement =
            if reads_clock { Start::At(self.read_clock()) } else { Start::Unread(statement) };
        starts.transaction.get_or_insert(starts.statement);
    }

    pub(super) fn answer(&mut self, slot: Slot, starts: &mut Starts, question: Question) -> i64 {
        match question {
            Question::TransactionStart => {
                self.time_of(slot, starts.transaction.get_or_insert_default())
            }
            Question::StatementStart => self.time_of(slot, &mut starts.statement),
            Question::Time => self.time_of(slot, &mut Start::Unknown),
            Question::Sleep(micros) => self.advance(Counter::Clock, micros.max(0)),
            Question::Seed => {
                self.asked.seed = true;
                let count = self.advance(Counter::Seeds(slot.process()), 1);
                seed(self.variant.randomness, (slot.process(), count))
            }
            Question::SharedSeed => {
                (self.asked.seed, self.asked.random_number) = (true, true);
                seed(self.variant.randomness, self.advance(Counter::SharedSeeds(slot.process()), 1))
            }
            Question::Offset => self.variant.offset(slot.process()),
            Question::SimulatedId(_) | Question::RealId(_) => self.answer_property(question),
        }
    }

    fn time_of(&mut self, slot: Slot, start: &mut Start) -> i64 {
        self.asked.time = true;
        match *start {
            Start::At(time) => return time,
            Start::Unread(statement) => self.untimed.push((slot, statement)),
            Start::Unknown => {}
        }
        let time = self.read_clock();
        *start = Start::At(time);
        time
    }

    /// The answer to a property's query, which leaves the counters as they are.
    pub(super) fn answer_property(&mut self, question: Question) -> i64 {
        self.asked.transaction_id |=
            matches!(question, Question::SimulatedId(_) | Question::RealId(_));
        match question {
            Question::TransactionStart | Question::StatementStart | Question::Time => {
                self.time(self.variant, &self.counters) + self.variant.tick(self.resolution)
            }
            Question::Sleep(_) | Question::Offset => 0,
            Question::Seed | Question::SharedSeed => seed(self.variant.randomness, "a property"),
            Question::SimulatedId(id) => self.ids.simulated(id),
            Question::RealId(id) => self.ids.real(id),
        }
    }
}
