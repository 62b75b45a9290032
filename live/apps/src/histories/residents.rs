//! Using a resident process for several runs, for as long as that makes no difference.
//!
//! A driver may read the catalog in its first operation only. So a process is used again only once it has been seen to
//! repeat its run. If it does not, it *remembers*, and each run of its command gets a new process.

use std::collections::BTreeSet;

use super::run::Run;
use super::{Histories, HistoryId, Runner};
use crate::failure::Result;
use crate::program::Program;
use crate::resource::Resource;
use crate::supervisor::process::Output;

/// How many processes of one resident command may wait in the middle of an operation.
const MAX_RESIDENTS: usize = 2;

impl<R: Resource> Histories<R> {
    /// Ends a run. A resident process is kept for another.
    pub(super) fn discard(&mut self, mut run: Run<R>, has_ended: bool) {
        let program = self.program(run.at).clone();
        if self.pool.reuses(&program)
            && self.repeated_programs.contains(&program.kind())
            && (has_ended || run.process.give_up(&program))
        {
            self.pool.put_back(&program, run.process);
        }
    }

    /// Takes the oldest resident process of this command off its operation, if there are enough of them.
    pub(super) fn free_resident(&mut self, program: &Program) {
        let is_alike =
            |index: &usize| self.program(self.waiting[*index].at).has_same_process(program);
        let alike = Vec::from_iter((0..self.waiting.len()).filter(is_alike));
        if alike.len() >= MAX_RESIDENTS && self.repeated_programs.contains(&program.kind()) {
            let oldest = self.waiting.remove(alike[0]);
            self.discard(oldest, false);
        }
    }

    /// Whether the process that has come to the end of this history has yet to show that it can repeat a run.
    pub(super) fn must_repeat(&self, id: HistoryId) -> bool {
        let program = self.program(id);
        matches!(self[id].output, Output::Exit(_))
            && self.pool.reuses(program)
            && !self.repeated_programs.contains(&program.kind())
    }

    /// The labels of the resident programs that get a new process for each run.
    pub fn remembering(&self) -> BTreeSet<&str> {
        let programs = self.roots.keys().map(|key| &key.program);
        let found = programs.filter(|program| program.is_resident() && !self.pool.reuses(program));
        found.map(|program| &*program.label).collect()
    }
}

impl<R: Resource> Runner<'_, R> {
    /// Has the process that has just made a history make it again, if it must.
    pub(super) fn repeat_if_due(&mut self, id: HistoryId) -> Result<()> {
        let ended = self.must_repeat(id).then(|| self.waiting.iter().position(|run| run.at == id));
        let Some(index) = ended.flatten() else { return Ok(()) };
        let (root, program) = (self[id].root, self.program(id).clone());
        let process = self.waiting.remove(index).process;
        let mut run = self.begin_in(Some(process), root, self.roots[root].start)?;
        if self.first_deviation(&mut run, id)?.is_some() {
            self.pool.stop_reusing(&program);
        } else {
            self.repeated_programs.insert(program.kind());
            self.discard(run, true);
        }
        Ok(())
    }
}
