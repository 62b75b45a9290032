//! Using a resident process for several runs, for as long as that makes no difference.
//!
//! A driver may read the catalog in its first operation only, and an application may keep a cache. So each segment that
//! a used process runs is run by a new one too. If any run then differs from another, the command *remembers*: its
//! histories are dropped, and each run gets a new process.

use std::collections::BTreeSet;

use super::replay::described;
use super::run::Run;
use super::{Histories, HistoryId, Runner};
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::Resource;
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

    /// Fails if a used process of one of these `programs` has left out anything but a request whose reply `is_constant`. A
    /// cache of other data can go stale, which no run in a new process shows.
    pub fn verify_memory(
        &self,
        programs: &[Program],
        is_constant: impl Fn(&R::Request) -> bool,
    ) -> Result<()> {
        let own = self
            .remembered
            .iter()
            .filter(|(program, _)| programs.iter().any(|it| it.has_same_process(program)));
        match { own }
            .find(|(_, output)| !matches!(output, Output::Request(request) if is_constant(request)))
        {
            Some((program, output)) => Err(Failure::undecided(format!(
                "the resident process of `{}` remembers data from its earlier operations: only a new one {}",
                program.label,
                described(output)
            ))),
            None => Ok(()),
        }
    }

    /// The labels of the resident programs that get a new process for each run.
    pub fn remembering(&self) -> BTreeSet<&str> {
        let programs = self.roots.keys().map(|key| &key.program);
        let found = programs.filter(|program| program.is_resident() && !self.pool.reuses(program));
        found.map(|program| &*program.label).collect()
    }
}

impl<R: Resource> Runner<'_, R> {
    /// Has a new process make a history again, if only used ones have run some segment of it.
    pub(super) fn repeat_in_new_process(&mut self, id: HistoryId) -> Result<()> {
        let (root, program) = (self[id].root, self.program(id).clone());
        let is_known = |at: HistoryId| self.segments_of_new_processes.contains(&self[at].segment);
        if !self.pool.reuses(&program) || self.tree.path(id).into_iter().all(is_known) {
            return Ok(());
        }
        let start = self.roots[root].start;
        let process = Process::start(self.launcher, &program, start)?;
        let mut run = self.begin_in(Some(process), root, start)?;
        match self.first_deviation(&mut run, id)? {
            Some((_, actual)) => self.note_memory(&program, actual),
            None => self.keep(run),
        }
        Ok(())
    }
}
