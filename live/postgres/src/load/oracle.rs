//! The answers to the server's questions while the schema and the setup run.

use reparent_apps::failure::Result;
use reparent_apps::time::MILLISECOND;
use reparent_apps::variant::{Randomness, seed};

use crate::connect::connection::Connection;
use crate::gates::gate::Gate;
use crate::gates::ids::{FIRST_OF_SETUP, TransactionIds};
use crate::gates::question::Question;

pub(super) struct SetupOracle {
    /// The session that holds the gates.
    pub(super) keeper: Connection,
    pub(super) randomness: Randomness,
    pub(super) time: i64,
    pub(super) seeds: u64,
    ids: TransactionIds,
}

impl SetupOracle {
    pub(super) fn new(keeper: Connection, time: i64, randomness: Randomness) -> SetupOracle {
        SetupOracle { keeper, randomness, time, seeds: 0, ids: TransactionIds::new(FIRST_OF_SETUP) }
    }

    /// The setup runs alone, so a transaction may as well begin when it first asks for the time.
    fn read_clock(&mut self) -> i64 {
        self.time += MILLISECOND;
        self.time
    }

    pub(super) fn pass(&mut self, gate: &mut Gate, question: Option<Question>) -> Result<()> {
        let answer = question.map(|question| self.answer(question));
        gate.pass(&mut self.keeper, answer)
    }

    fn answer(&mut self, question: Question) -> i64 {
        match question {
            Question::TransactionStart | Question::StatementStart | Question::Time => {
                self.read_clock()
            }
            Question::Sleep(micros) => {
                self.time += micros.max(0);
                self.time
            }
            Question::Offset => 0,
            Question::Seed | Question::SharedSeed => {
                self.seeds += 1;
                seed(self.randomness, ("the setup", self.seeds))
            }
            Question::SimulatedId(id) => {
                self.ids.add(id);
                self.ids.simulated(id)
            }
            Question::RealId(id) => self.ids.real(id),
        }
    }
}
