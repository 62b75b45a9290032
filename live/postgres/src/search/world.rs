//! A state of the search: the server's, together with how far each actor's client has got.

use reparent_apps::histories::HistoryId;
use reparent_apps::judge::outcome::OperationOutcome;
use reparent_apps::judge::serial::{Endings, LineEnding};
use reparent_apps::workload::NotYet;
use reparent_scenarios::Term;
use smallvec::SmallVec;

use crate::catalog::CATALOG;
use crate::graph::state::StateId;
use crate::graph::step::{Progress, ReplyId, Slot};
use crate::plan::Plan;
use crate::rewrite::pause::PauseKind;
use crate::wire::request::Transaction;

/// The result of an operation whose process has died.
pub(crate) const CRASHED: &str = "crashed";

/// How often each fault of the catalog has struck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Strikes([u16; CATALOG.faults.len()]);

impl Strikes {
    fn position(fault: Term) -> usize {
        CATALOG
            .faults
            .iter()
            .position(|other| *other == fault)
            .expect("it is a fault of the catalog")
    }

    pub(crate) fn of(self, fault: Term) -> u16 {
        self.0[Strikes::position(fault)]
    }

    pub(crate) fn add(&mut self, fault: Term) {
        self.0[Strikes::position(fault)] += 1;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct World {
    pub(crate) server: StateId,
    pub(crate) processes: Vec<Process>,
    pub(crate) strikes: Strikes,
    /// As in [`crate::search::row_splits::unsplit_steps`], less those that have been taken.
    pub(crate) unsplit_steps: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Process {
    /// The line of its script that it is at, and how often that has been run again.
    pub(crate) line: usize,
    pub(crate) attempt: usize,
    pub(crate) operation: Option<Operation>,
    pub(crate) endings: SmallVec<[LineEnding; 1]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operation {
    pub(crate) call: usize,
    pub(crate) history: HistoryId,
    pub(crate) served: Served,
    /// The connections that have had an error since their last Sync, as bits.
    pub(super) skipping: u16,
    pub(super) seems_in_block: bool,
    /// Whether it has done anything that a crash could leave half done.
    pub(crate) has_worked: bool,
    pub(crate) is_struck: bool,
    pub(crate) idling: Idling,
    /// Its requests that are under way on other connections, and whether it has postponed one by choice.
    pub(crate) postponed: Vec<(Slot, Served)>,
    pub(crate) has_overlapped: bool,
    /// Whether it has postponed one only to choose which of two tasks begins.
    pub(crate) has_chosen_task: bool,
    /// Whether its timers have run in a stall. If it then fails, it cannot know what its request has done.
    pub(crate) has_timed_out: bool,
}

/// How much of a request the server has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Served {
    /// How many of its statements are done, and what the client is to see of their replies.
    pub(crate) done: usize,
    pub(crate) received: SmallVec<[ReplyId; 2]>,
    /// The reply to a statement that another actor's step has woken, until this one takes it.
    pub(crate) arrived: Option<ReplyId>,
}

/// How a run of an operation has ended.
#[derive(Clone)]
pub(crate) struct Exited {
    pub(crate) call: usize,
    pub(crate) history: HistoryId,
    pub(crate) outcome: OperationOutcome,
    pub(crate) is_struck: bool,
    pub(crate) runs_again: bool,
}

impl World {
    pub(crate) fn operation(&mut self, process: usize) -> &mut Operation {
        self.processes[process].operation.as_mut().expect("the process is in an operation")
    }

    /// Whether no step has been taken.
    pub(crate) fn is_first(&self) -> bool {
        self.strikes == Strikes::default()
            && self.processes.iter().all(|process| *process == Process::default())
    }

    pub(crate) fn endings(&self) -> Endings {
        self.processes.iter().map(|process| process.endings.to_vec()).collect()
    }

    /// As [`reparent_apps::workload::Workload::next_line`].
    pub(crate) fn next_line(&self, plan: &Plan, process: usize) -> Result<Option<usize>, NotYet> {
        plan.next_line(process, &|process| self.processes[process].line)
    }
}

/// For how long an operation has only slept and read. A loop with equal replies may still write in each round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Idling {
    /// The sleeps in a row with no write between them.
    pub(super) sleeps: usize,
    /// Since its last sleep: whether it has committed a write, and whether its open transaction may have one.
    has_committed: bool,
    may_have_written: bool,
}

impl Idling {
    pub(crate) fn note(&mut self, progress: &Progress, commits: bool) {
        self.may_have_written = match progress {
            Progress::Done { transaction: Transaction::None, .. } => false,
            _ => self.may_have_written || progress.pause() == Some(PauseKind::Write),
        };
        if commits {
            (self.sleeps, self.has_committed) = (0, true);
        }
    }

    pub(crate) fn note_sleep(&mut self) {
        let sleeps = if self.has_committed || self.may_have_written { 0 } else { self.sleeps + 1 };
        *self = Idling { sleeps, ..Idling::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::testing::{ALICE, Step};
    use crate::isolation::Isolation;

    #[test]
    fn a_round_is_idle_unless_it_commits_a_write_or_sleeps_with_one_open() {
        let sleeps = |transaction, commits| {
            let (mut idling, isolation) = (Idling::default(), Isolation::default());
            for _ in 0..3 {
                idling.note(&Step::write(ALICE)[0].outcome(isolation).progress[0].1, false);
                idling.note(&Progress::Done { reply: 0.into(), transaction, isolation }, commits);
                idling.note_sleep();
            }
            idling.sleeps
        };
        assert_eq!(sleeps(Transaction::None, false), 3);
        assert_eq!([sleeps(Transaction::None, true), sleeps(Transaction::Block, false)], [0, 0]);
    }
}
