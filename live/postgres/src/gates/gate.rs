//! The advisory locks at which a session stops, as in `gates.sql`. Another session, the keeper, holds them.

use reparent_apps::failure::Result;

use crate::connect::connection::Connection;

/// The first key of the first of a session's two gates. The second key is its process id.
pub(crate) const FIRST_GATE: u32 = 1_919_250_528;
/// That of the lock which makes a session split rows.
pub(crate) const ROW_GATE: u32 = FIRST_GATE + 2;

#[derive(Clone, Copy)]
pub(crate) struct Gate {
    pid: usize,
    closed: u32,
    /// Whether the session also stops at the pauses of kind `Row`.
    splits_rows: bool,
}

/// An expression that leaves `answer` for the session that goes on next.
pub(crate) fn answer_call(answer: i64) -> String {
    format!("pg_catalog.setval('reparent_harness.answer', {answer})")
}

impl Gate {
    /// Makes `session` stop at each pause and each question.
    pub(crate) fn close(keeper: &mut Connection, session: &Connection) -> Result<Gate> {
        let gate = Gate { pid: session.pid, closed: FIRST_GATE, splits_rows: false };
        keeper.run(&format!("SELECT {}", gate.call("lock", FIRST_GATE))).map(|()| gate)
    }

    /// Lets the session go on, with the `answer` if it has asked a question.
    pub(crate) fn pass(&mut self, keeper: &mut Connection, answer: Option<i64>) -> Result<()> {
        let swap = [self.call("lock", self.closed ^ 1), self.call("unlock", self.closed)];
        self.closed ^= 1;
        let calls = Vec::from_iter(answer.map(answer_call).into_iter().chain(swap));
        keeper.run(&format!("SELECT {}", calls.join(", ")))
    }

    pub(crate) fn splits_rows(&self) -> bool {
        self.splits_rows
    }

    pub(crate) fn split_rows(&mut self, keeper: &mut Connection, splits_rows: bool) -> Result<()> {
        if std::mem::replace(&mut self.splits_rows, splits_rows) == splits_rows {
            return Ok(());
        }
        let verb = if splits_rows { "lock" } else { "unlock" };
        keeper.run(&format!("SELECT {}", self.call(verb, ROW_GATE)))
    }

    /// Gives up the locks, for a session that is about to be closed.
    pub(crate) fn remove(mut self, keeper: &mut Connection) -> Result<()> {
        self.split_rows(keeper, false)?;
        keeper.run(&format!("SELECT {}", self.call("unlock", self.closed)))
    }

    fn call(&self, verb: &str, key: u32) -> String {
        format!("pg_catalog.pg_advisory_{verb}({key}, {})", self.pid)
    }
}
