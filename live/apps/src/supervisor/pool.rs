//! Processes that are ready for an operation: started ahead, or resident with nothing to do.

use super::child::Launcher;
use super::clock::Start;
use super::process::Process;
use crate::digest::{Digest, digest};
use crate::failure::Result;
use crate::program::Program;
use crate::resource::Resource;

const MAX_PRESTARTED: usize = 16;

pub(crate) struct Pool<R: Resource> {
    /// The oldest comes first.
    prestarted: Vec<(Digest, Process<R>)>,
    residents: Vec<(Digest, Process<R>)>,
}

/// What two runs have in common if a process that was started for one can make the other.
fn key(program: &Program, start: Option<Start>) -> Digest {
    let start = start.filter(|_| !program.is_script());
    let own = (!program.is_resident()).then_some((&program.arguments, start));
    digest((&program.code, &program.folder, own))
}

impl<R: Resource> Pool<R> {
    pub(crate) fn new() -> Pool<R> {
        Pool { prestarted: Vec::new(), residents: Vec::new() }
    }

    pub(crate) fn has(&self, program: &Program, start: Start) -> bool {
        let wanted = key(program, Some(start));
        self.prestarted.iter().chain(&self.residents).any(|(key, _)| *key == wanted)
    }

    /// A process for a run, which is started now if none is ready.
    pub(crate) fn take(
        &mut self,
        launcher: &Launcher<R>,
        program: &Program,
        start: Start,
    ) -> Result<Process<R>> {
        let wanted = key(program, Some(start));
        let ready = if program.is_resident() { &mut self.residents } else { &mut self.prestarted };
        let Some(index) = ready.iter().position(|(key, _)| *key == wanted) else {
            return Process::start(launcher, program, start);
        };
        let (_, mut process) = ready.remove(index);
        process.reuse(start);
        Ok(process)
    }

    /// Starts a process for a run to come, unless one is ready.
    pub(crate) fn prestart(
        &mut self,
        launcher: &Launcher<R>,
        program: &Program,
        start: Start,
    ) -> Result<()> {
        if !program.is_resident() && !self.has(program, start) {
            let process = Process::start(launcher, program, start)?;
            self.prestarted.drain(..self.prestarted.len().saturating_sub(MAX_PRESTARTED - 1));
            self.prestarted.push((key(program, Some(start)), process));
        }
        Ok(())
    }

    pub(crate) fn put_back(&mut self, program: &Program, resident: Process<R>) {
        self.residents.push((key(program, None), resident));
    }
}
