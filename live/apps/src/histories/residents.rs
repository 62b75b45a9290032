//! Using a resident process for several runs, for as long as that makes no difference.
//!
//! A driver may read the catalog in its first operation only, and an application may keep a cache. So each segment that
//! a used process runs is run by a new one too. If any run then differs from another, the command *remembers*: its
//! histories are dropped, and each run gets a new process. Those runs can show a violation, but prove nothing.

use super::replay::{Freshness, described};
use super::run::Run;
use super::{Histories, HistoryId, Runner};
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::Resource;
use crate::supervisor::clock::Start;
use crate::supervisor::process::{Output, Process};

/// How many processes of one resident command may wait in the middle of an operation.
const MAX_RESIDENTS: usize = 2;

impl<R: Resource> Histories<R> {
    /// Ends a run. A resident process is kept for another.
    pub(super) fn discard(&mut self, mut run: Run<R>, has_ended: bool) {
        let program = self.program(run.at).clone();
        if self.pool.reuses(&program) && (has_ended || run.process.give_up(&program)) {
            self.pool.put_back(&program, run.process);
        }
    }

    /// Takes the oldest resident process of this command off its operation, if there are enough of them.
    pub(super) fn free_resident(&mut self, program: &Program) {
        let is_alike =
            |index: &usize| self.program(self.waiting[*index].at).has_same_process(program);
        let alike = Vec::from_iter((0..self.waiting.len()).filter(is_alike));
        if alike.len() >= MAX_RESIDENTS {
            let oldest = self.waiting.remove(alike[0]);
            self.discard(oldest, false);
        }
    }

    /// Notes that a run has come to its history.
    pub(super) fn note_segment(&mut self, run: &Run<R>) {
        let segment = self[run.at].segment;
        self.segments_of_new_processes.extend((!run.process.is_used).then_some(segment));
    }

    /// Notes that a new process of a program has an `output` where a used one has another.
    pub(super) fn note_memory(&mut self, program: &Program, output: Output<R::Request>) {
        self.pool.stop_reusing(program);
        self.remembered.push((program.clone(), output));
    }

    /// Fails if the process of one of these `programs` remembers. No run in a new process shows what a used one does,
    /// such as with a cache that has gone stale.
    pub fn verify_memory(&self, programs: &[Program]) -> Result<()> {
        let is_own = |program: &Program| programs.iter().any(|it| it.has_same_process(program));
        match self.remembered.iter().find(|(program, _)| is_own(program)) {
            Some((program, output)) => Err(Failure::undecided(format!(
                "the resident process of `{}` remembers its earlier operations, since only a new one {}. Make it forget, or use `run`",
                program.label,
                described(output)
            ))),
            None => Ok(()),
        }
    }
}

impl<R: Resource> Runner<'_, R> {
    fn begin_in_new_process(&mut self, root: usize, start: Start) -> Result<Run<R>> {
        let process = Process::start(self.launcher, &self.key(root).program, start)?;
        self.begin_in(Some(process), root, start)
    }

    /// Whether a new process sends just the values of a history. Another value of a used one is then remembered, as a counter's is, and not fresh.
    pub(super) fn is_exact_in_new_process(&mut self, id: HistoryId) -> Result<bool> {
        // With the same stream, random bytes that a used process has kept would look like that too.
        let root = self[id].root;
        let mut run =
            self.begin_in_new_process(root, self.roots[root].start.with_other_stream(1))?;
        Ok(self.first_deviation(&mut run, id, Freshness::Known)?.is_none())
    }

    /// Has a new process make a history again, if only used ones have run some segment of it.
    pub(super) fn repeat_in_new_process(&mut self, id: HistoryId) -> Result<()> {
        let (root, program) = (self[id].root, self.program(id).clone());
        let is_known = |at: HistoryId| self.segments_of_new_processes.contains(&self[at].segment);
        if !self.pool.reuses(&program) || self.tree.path(id).into_iter().all(is_known) {
            return Ok(());
        }
        let mut run = self.begin_in_new_process(root, self.roots[root].start)?;
        match self.first_deviation(&mut run, id, Freshness::Observed)? {
            Some((_, actual)) => self.note_memory(&program, actual),
            None => self.keep(run),
        }
        Ok(())
    }
}
