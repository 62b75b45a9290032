//! Processes that are ready for an operation: started ahead, or resident with nothing to do.

use super::child::Launcher;
use super::clock::Start;
use super::process::Process;
use super::program::{Code, Program};
use crate::digest::{Digest, digest};
use crate::failure::Result;

const MAX_PRESTARTED: usize = 16;

#[derive(Default)]
pub(super) struct Pool {
    /// The oldest comes first.
    prestarted: Vec<(Digest, Process)>,
    residents: Vec<(Digest, Process)>,
}

/// What two runs have in common if a process that was started for one can make the other.
fn key(program: &Program, start: Option<Start>) -> Digest {
    let own = (!program.is_resident()).then_some((&program.arguments, start));
    digest((&program.code, &program.folder, own))
}

impl Pool {
    pub(super) fn has(&self, program: &Program, start: Start) -> bool {
        let wanted = key(program, Some(start));
        self.prestarted.iter().chain(&self.residents).any(|(key, _)| *key == wanted)
    }

    /// A process for a run, which is started now if none is ready.
    pub(super) fn take(
        &mut self,
        launcher: &Launcher,
        program: &Program,
        start: Start,
    ) -> Result<Process> {
        let wanted = key(program, Some(start));
        let ready = if program.is_resident() { &mut self.residents } else { &mut self.prestarted };
        let Some(index) = ready.iter().position(|(key, _)| *key == wanted) else {
            return Process::start(launcher, program, start.stream, start.is_mirrored, start.time);
        };
        let (_, mut process) = ready.remove(index);
        process.reuse(start);
        Ok(process)
    }

    /// Starts a command for a run to come, unless one is ready.
    pub(super) fn prestart(
        &mut self,
        launcher: &Launcher,
        program: &Program,
        start: Start,
    ) -> Result<()> {
        if matches!(program.code, Code::Command(_)) && !self.has(program, start) {
            let process =
                Process::start(launcher, program, start.stream, start.is_mirrored, start.time)?;
            self.prestarted.drain(..self.prestarted.len().saturating_sub(MAX_PRESTARTED - 1));
            self.prestarted.push((key(program, Some(start)), process));
        }
        Ok(())
    }

    pub(super) fn put_back(&mut self, program: &Program, resident: Process) {
        self.residents.push((key(program, None), resident));
    }
}
