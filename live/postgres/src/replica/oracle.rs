//! The answers to the server's questions in one run.

use reparent_apps::values::FIRST_TRANSACTION_ID;
use reparent_apps::variant::{Variant, seed};

use crate::gates::ids::TransactionIds;
use crate::gates::question::Question;
use crate::graph::counters::{Counter, Counters, Reading, Timescale};
use crate::graph::statements::StatementId;
use crate::graph::step::Slot;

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

pub(super) struct Oracle {
    timescale: Timescale,
    variant: Variant,
    pub(super) counters: Counters,
    pub(super) ids: TransactionIds,
    /// What the step under way has read, and the statements at whose start it should have read the clock.
    pub(super) readings: Vec<Reading>,
    pub(super) untimed: Vec<(Slot, StatementId)>,
}

impl Oracle {
    pub(super) fn new(timescale: Timescale, variant: Variant) -> Oracle {
        Oracle {
            timescale,
            variant,
            counters: Counters::default(),
            ids: TransactionIds::new(FIRST_TRANSACTION_ID),
            readings: Vec::new(),
            untimed: Vec::new(),
        }
    }

    pub(super) fn advance(&mut self, counter: Counter, by: i64) -> i64 {
        let reading = self.counters.reading(counter, by);
        self.counters.apply(&reading);
        self.readings.push(reading);
        reading.after
    }

    /// Each reading is later than the last, so that times have the order of their steps.
    fn read_clock(&mut self) -> i64 {
        self.advance(Counter::Clock, self.variant.tick(self.timescale.resolution));
        self.timescale.time(self.variant, &self.counters)
    }

    /// Notes that a session starts to execute a statement.
    pub(super) fn start(&mut self, starts: &mut Starts, statement: StatementId, reads_clock: bool) {
        starts.statement =
            if reads_clock { Start::At(self.read_clock()) } else { Start::Unread(statement) };
        starts.transaction.get_or_insert(starts.statement);
    }

    pub(super) fn answer(&mut self, slot: Slot, starts: &mut Starts, question: Question) -> i64 {
        let randomness = self.variant.randomness.of(slot.process());
        match question {
            Question::TransactionStart => {
                self.time_of(slot, starts.transaction.get_or_insert_default())
            }
            Question::StatementStart => self.time_of(slot, &mut starts.statement),
            Question::Time => self.time_of(slot, &mut Start::Unknown),
            Question::Sleep(micros) => self.advance(Counter::Clock, micros.max(0)),
            Question::Seed => {
                let count = self.advance(Counter::Seeds(slot.process()), 1);
                seed(randomness, (slot.process(), count))
            }
            Question::SharedSeed => {
                self.advance(Counter::SharedSeeds(slot.process()), 1);
                seed(randomness, self.drawing_statements(slot))
            }
            Question::Offset => {
                self.advance(Counter::RandomNumbers(slot.process()), 1);
                self.variant.offset(slot.process(), self.drawing_statements(slot))
            }
            Question::SimulatedId(_) | Question::RealId(_) => self.answer_property(question),
        }
    }

    /// How many statements of a process are taken to have drawn a random number.
    fn drawing_statements(&self, slot: Slot) -> i64 {
        let count = self.counters.get(Counter::SharedSeeds(slot.process()));
        if self.variant.repeats_numbers { 1 } else { count }
    }

    fn time_of(&mut self, slot: Slot, start: &mut Start) -> i64 {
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
        match question {
            Question::TransactionStart | Question::StatementStart | Question::Time => {
                self.timescale.time(self.variant, &self.counters)
                    + self.variant.tick(self.timescale.resolution)
            }
            Question::Sleep(_) | Question::Offset => 0,
            Question::Seed | Question::SharedSeed => seed(self.variant.randomness, "a property"),
            Question::SimulatedId(id) => self.ids.simulated(id),
            Question::RealId(id) => self.ids.real(id),
        }
    }
}
