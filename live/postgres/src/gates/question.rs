//! What a twin asks of us.

use crate::wire::message::{Message, backend, field};

/// The SQLSTATE of the notice that a session sends when it stops at its gate.
pub(crate) const AT_GATE: &str = "RP001";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    TransactionStart,
    StatementStart,
    Time,
    /// It is to sleep for so many microseconds.
    Sleep(i64),
    /// A seed for the random values of its statement.
    Seed,
    /// A seed that every process gets, for `random()`; and what this process adds to those numbers.
    SharedSeed,
    Offset,
    /// The transaction id that stands for this real one, and the other way round.
    SimulatedId(i64),
    RealId(i64),
}

impl Question {
    /// The question in a message of the server, if that is one.
    pub(crate) fn of(notice: &Message) -> Option<Question> {
        let is_question = notice.tag == backend::NOTICE
            && notice.field(field::CODE) == AT_GATE
            && notice.field(field::HINT) == "question";
        let argument = is_question.then(|| notice.field(field::DETAIL).parse().ok())??;
        Some(match &*notice.field(field::MESSAGE) {
            "transaction" => Question::TransactionStart,
            "statement" => Question::StatementStart,
            "time" => Question::Time,
            "sleep" => Question::Sleep(argument),
            "seed" => Question::Seed,
            "shared seed" => Question::SharedSeed,
            "offset" => Question::Offset,
            "simulated id" => Question::SimulatedId(argument),
            "real id" => Question::RealId(argument),
            _ => return None,
        })
    }
}

/// What the operations have been seen to ask for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    pub(crate) time: bool,
    pub(crate) seed: bool,
    pub(crate) random_number: bool,
    pub(crate) transaction_id: bool,
}

impl Asked {
    pub(crate) fn note(&mut self, question: Question) {
        match question {
            Question::TransactionStart | Question::StatementStart | Question::Time => {
                self.time = true
            }
            Question::Seed => self.seed = true,
            Question::SharedSeed => (self.seed, self.random_number) = (true, true),
            Question::SimulatedId(_) | Question::RealId(_) => self.transaction_id = true,
            Question::Sleep(_) | Question::Offset => {}
        }
    }
}
