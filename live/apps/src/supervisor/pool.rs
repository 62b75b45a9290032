//! Processes that are ready for an operation: started ahead, waiting to be forked, or resident with nothing to do.

use rustc_hash::FxHashSet;

use super::clock::Start;
use super::fork_server::SharedForkServer;
use super::launcher::Launcher;
use super::process::{Process, Started};
use crate::digest::{Digest, digest};
use crate::failure::Result;
use crate::program::{Code, Program};
use crate::resource::Resource;

const MAX_PRESTARTED: usize = 16;
const MAX_FORK_SERVERS: usize = 16;

pub(crate) struct Pool<R: Resource> {
    /// `prestarted` and `fork_servers` have the least recently used first.
    prestarted: Vec<(Digest, Process<R>)>,
    fork_servers: Vec<(Digest, SharedForkServer<R>)>,
    residents: Vec<(Digest, Process<R>)>,
    may_fork: bool,
    /// The kinds of program that have connected without becoming fork servers.
    unforkable: FxHashSet<Digest>,
    /// The resident commands whose processes serve one run each.
    remembering: FxHashSet<Digest>,
}

/// What two runs have in common if a process that was started for one can make the other.
fn key(program: &Program, start: Option<Start>) -> Digest {
    let start = start.filter(|_| !program.is_script());
    let own = (!program.is_resident()).then_some((&program.arguments, start));
    digest((&program.code, &program.folder, own))
}

fn take<T>(all: &mut Vec<(Digest, T)>, wanted: Digest) -> Option<T> {
    all.iter().position(|(key, _)| *key == wanted).map(|index| all.remove(index).1)
}

fn push<T>(all: &mut Vec<T>, new: T, limit: usize) {
    all.drain(..all.len().saturating_sub(limit - 1));
    all.push(new);
}

impl<R: Resource> Pool<R> {
    pub(crate) fn new() -> Pool<R> {
        let (prestarted, fork_servers, residents, unforkable, remembering) = Default::default();
        Pool { prestarted, fork_servers, residents, may_fork: true, unforkable, remembering }
    }

    pub(crate) fn is_forking(&self) -> bool {
        self.may_fork
    }

    pub(crate) fn has(&self, program: &Program, start: Start) -> bool {
        let keys = self.prestarted.iter().chain(&self.residents).map(|(key, _)| key);
        let wanted = key(program, Some(start));
        keys.chain(self.fork_servers.iter().map(|(key, _)| key)).any(|key| *key == wanted)
    }

    /// A fork server for a run, or else a process, which is started now if none is ready.
    pub(crate) fn take(
        &mut self,
        launcher: &Launcher<R>,
        program: &Program,
        start: Start,
    ) -> Result<Started<R>> {
        let wanted = key(program, Some(start));
        if let Some(server) = take(&mut self.fork_servers, wanted) {
            return Ok(Started::ForkServer(server));
        }
        let all = if self.reuses(program) { &mut self.residents } else { &mut self.prestarted };
        let process = take(all, wanted).map_or_else(|| self.start(launcher, program, start), Ok)?;
        Ok(Started::Alone(process.into()))
    }

    /// Notes what has become of what was taken, once it has started.
    pub(crate) fn note(&mut self, program: &Program, start: Start, started: &Started<R>) {
        match started {
            Started::ForkServer(server) if self.may_fork => {
                push(
                    &mut self.fork_servers,
                    (key(program, Some(start)), server.clone()),
                    MAX_FORK_SERVERS,
                );
            }
            _ => drop(self.unforkable.insert(program.kind())),
        }
    }

    pub(crate) fn may_fork(&self, program: &Program) -> bool {
        self.may_fork
            && matches!(program.code, Code::Command(_))
            && !self.unforkable.contains(&program.kind())
    }

    fn start(&self, launcher: &Launcher<R>, program: &Program, start: Start) -> Result<Process<R>> {
        Process::launch(launcher, program, start, self.may_fork(program))
    }

    /// Starts a process for a run to come, unless one is ready.
    pub(crate) fn prestart(
        &mut self,
        launcher: &Launcher<R>,
        program: &Program,
        start: Start,
    ) -> Result<()> {
        if !self.reuses(program) && !self.has(program, start) {
            let process = self.start(launcher, program, start)?;
            push(&mut self.prestarted, (key(program, Some(start)), process), MAX_PRESTARTED);
        }
        Ok(())
    }

    /// Whether a process of this program is one that can serve several runs.
    pub(crate) fn reuses(&self, program: &Program) -> bool {
        program.is_resident() && !self.remembering.contains(&key(program, None))
    }

    pub(crate) fn stop_reusing(&mut self, program: &Program) {
        let command = key(program, None);
        self.residents.retain(|(other, _)| *other != command);
        self.remembering.insert(command);
    }

    pub(crate) fn put_back(&mut self, program: &Program, mut resident: Process<R>) {
        resident.is_used = true;
        self.residents.push((key(program, None), resident));
    }

    /// Makes the next such run start anew, so that it shares no value with an earlier one.
    pub(crate) fn end_fork_server(&mut self, program: &Program, start: Start) {
        take(&mut self.fork_servers, key(program, Some(start)));
    }

    /// From now on each run has a start of its own.
    pub(crate) fn stop_forking(&mut self) {
        self.fork_servers.clear();
        self.prestarted.clear();
        self.may_fork = false;
    }
}
