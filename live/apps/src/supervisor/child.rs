//! The operating system's process for a program: starting it, giving it an operation, and seeing it end.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{ChildStdout, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::event::PollFd;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::clock::path_of;
use super::exception::exception;
use crate::cleanup::Cleanup;
use crate::deadline::Deadline;
use crate::failure::{Failure, Result};
use crate::program::{Program, variable};
use crate::readiness::{readable, wait};
use crate::resource::Resource;

const LINES_OF_STDERR: usize = 6;
/// Enough for the stack trace of a large framework.
const BYTES_OF_STDERR: u64 = 64 << 10;

/// What all the processes of one resource are started with.
#[derive(Clone)]
pub struct Launcher<R> {
    pub resource: R,
    pub deadline: Deadline,
}

/// How a process has ended its operation.
#[derive(Clone, Debug)]
pub struct Exit {
    /// 0 for a success. A resident process has 1 for any failure.
    pub code: i32,
    /// The class of the exception that it has printed, or a resident's own name for its failure.
    pub exception: Option<SmolStr>,
    /// The last lines of its standard error.
    pub printed: String,
}

impl Exit {
    pub fn succeeded(&self) -> bool {
        self.code == 0
    }
}

enum Handle {
    Spawned(std::process::Child),
    /// A copy of a fork server is no child of ours, so its status comes on a pipe.
    Forked(PipeReader, Option<ExitStatus>),
}

impl Handle {
    fn status(&mut self) -> Option<ExitStatus> {
        match self {
            Handle::Spawned(process) => process.try_wait().ok().flatten(),
            Handle::Forked(pipe, status) => {
                if status.is_none() && wait(&mut [readable(pipe.as_fd())], Duration::ZERO) {
                    *status =
                        Some(ExitStatus::from_raw(number(pipe).unwrap_or(Signal::SIGKILL as i32)));
                }
                *status
            }
        }
    }
}

fn number(pipe: &mut PipeReader) -> Option<i32> {
    let mut bytes = [0; 4];
    pipe.read_exact(&mut bytes).ok().map(|()| i32::from_ne_bytes(bytes))
}

pub struct Child {
    handle: Handle,
    /// The leader of its group.
    pid: i32,
    group: Option<Cleanup>,
    stderr: File,
    /// A resident process's output, and the part of a line that has come so far.
    lines: Option<(BufReader<ChildStdout>, Vec<u8>)>,
    has_greeted: bool,
}

impl<R: Resource> Launcher<R> {
    /// Starts the process of `program`, which is to find the resource at this `port` of the loopback address.
    pub fn spawn(&self, program: &Program, port: u16) -> Result<Child> {
        self.spawn_with(Vec::new(), program, port)
    }

    /// The same with more `variables`.
    pub(super) fn spawn_with(
        &self,
        variables: Vec<(&str, OsString)>,
        program: &Program,
        port: u16,
    ) -> Result<Child> {
        let spawn = || {
            let (mut command, stderr) = (program.command(&self.resource)?, tempfile::tempfile()?);
            self.resource.set_environment(&mut command, port);
            command.envs(variables);
            let mut process = command.stderr(stderr.try_clone()?).process_group(0).spawn()?;
            let (pid, stdout) = (process.id() as i32, process.stdout.take());
            let mut child = Child::new(Handle::Spawned(process), pid, stderr);
            stdout.iter().try_for_each(|stdout| rustix::io::ioctl_fionbio(stdout, true))?;
            child.lines = stdout.map(|stdout| (BufReader::new(stdout), Vec::new()));
            Ok(child)
        };
        spawn().map_err(|error: std::io::Error| {
            let interpreter = self.resource.interpreter(program, None);
            let interpreter = Path::new(interpreter.get_program())
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            let name = program.executable().unwrap_or(&interpreter);
            program.error(format!("{}: cannot run `{name}`: {error}", program.label)).into()
        })
    }
}

impl Child {
    fn new(handle: Handle, pid: i32, stderr: File) -> Child {
        let group = Some(Cleanup::new(move || _ = killpg(Pid::from_raw(pid), Signal::SIGKILL)));
        Child { handle, pid, group, stderr, lines: None, has_greeted: false }
    }

    /// A copy of this fork server, which is given an `order` with the paths for its status and its standard error.
    pub(super) fn fork(
        &mut self,
        order: impl FnOnce(&str, &str) -> std::io::Result<()>,
        deadline: &Deadline,
    ) -> Option<Child> {
        let ((mut status, writer), mut stderr) =
            (std::io::pipe().ok()?, tempfile::tempfile().ok()?);
        stderr.write_all(self.stderr().as_bytes()).ok()?;
        let own = std::fs::metadata(format!("/proc/{}/fd/2", self.pid)).ok()?;
        let is_redirected = own.ino() != self.stderr.metadata().ok()?.ino();
        order(&path_of(&writer), &if is_redirected { String::new() } else { path_of(&stderr) })
            .ok()?;
        let began = Instant::now();
        while !wait(&mut [readable(status.as_fd())], Deadline::INTERVAL) {
            (self.handle.status().is_none() && began.elapsed() < deadline.timeout).then_some(())?;
        }
        let pid = number(&mut status)?;
        Some(Child::new(Handle::Forked(status, None), pid, stderr))
    }

    pub fn is_resident(&self) -> bool {
        self.lines.is_some()
    }

    /// Whether every thread of it and of its subprocesses is waiting for something.
    pub(super) fn is_idle(&self) -> bool {
        is_idle(&self.pid.to_string())
    }

    /// Whether it can be given an operation. A resident one must first have written its greeting.
    pub fn is_ready(&mut self, program: &Program) -> Result<bool> {
        if self.is_resident() && !self.has_greeted {
            let why = match self.line(program)? {
                Some(hello) if hello["protocol"] == 1 => None,
                Some(_) => Some("a resident process must first write {\"protocol\": 1}".into()),
                None if self.handle.status().is_some() => {
                    Some(format!("the resident process has ended{}", self.last_words()))
                }
                None => return Ok(false),
            };
            why.map_or(Ok(()), |why: String| Err(program.error(why)))?;
            self.has_greeted = true;
        }
        Ok(true)
    }

    /// Tells a resident process to run an operation. Any other has its operation in its command line.
    pub fn order(&mut self, program: &Program) {
        let Handle::Spawned(std::process::Child { stdin: Some(stdin), .. }) = &mut self.handle
        else {
            return;
        };
        let fields = program.arguments.iter().map(|(name, value)| (variable(name), json!(value)));
        let mut order = Value::from_iter(fields);
        (order["do"], order["operation"]) = ("run".into(), program.label.split(' ').next().into());
        order["arguments"] = program.arguments.iter().map(|(_, value)| json!(value)).collect();
        _ = self.stderr.set_len(0).and(self.stderr.rewind());
        // If it has died, the wait for its result says so.
        _ = stdin.write_all(format!("{order}\n").as_bytes());
    }

    /// How its operation has ended, once it has. A resident one says so only once.
    pub fn exit(&mut self, program: &Program) -> Result<Option<Exit>> {
        let (code, own_name) = if let Some(line) = self.line(program)? {
            let why = || format!("the resident process has written {line}, which has no `result`");
            let result = line["result"].as_str().ok_or_else(|| program.error(why()))?;
            let name = result.split(':').next().filter(|name| !["ok", "failed"].contains(name));
            (i32::from(result != "ok"), name.map(SmolStr::from))
        } else {
            let Some(status) = self.handle.status() else { return Ok(None) };
            let died = || format!("`{}` has died ({status}){}", program.label, self.last_words());
            let code = status.code().filter(|_| !self.is_resident());
            (code.ok_or_else(|| Failure::undecided(died()))?, None)
        };
        let stderr = self.stderr();
        let exception =
            own_name.or_else(|| exception(&stderr).map(SmolStr::from)).filter(|_| code != 0);
        Ok(Some(Exit { code, exception, printed: last_lines(&stderr) }))
    }

    fn line(&mut self, program: &Program) -> Result<Option<Value>> {
        let Some((stdout, line)) = &mut self.lines else { return Ok(None) };
        if stdout.read_until(b'\n', line).is_err() || !line.ends_with(b"\n") {
            return Ok(None);
        }
        let line = std::mem::take(line);
        serde_json::from_slice(&line).map(Some).map_err(|_| {
            let line = plain(&line);
            let why =
                format!("the resident process has written `{}`, which is not JSON", line.trim());
            program.error(why).into()
        })
    }

    /// What to wait on for a resident process's next line, or for a copy's exit.
    pub fn interest(&self) -> Option<PollFd<'_>> {
        match &self.handle {
            Handle::Forked(pipe, None) => Some(readable(pipe.as_fd())),
            _ => self.lines.as_ref().map(|(stdout, _)| readable(stdout.get_ref().as_fd())),
        }
    }

    fn stderr(&self) -> String {
        let length = self.stderr.metadata().map_or(0, |metadata| metadata.len());
        let mut bytes = vec![0; length.min(BYTES_OF_STDERR) as usize];
        _ = self.stderr.read_exact_at(&mut bytes, length.saturating_sub(BYTES_OF_STDERR));
        plain(&bytes)
    }

    pub fn last_words(&self) -> String {
        last_words(&last_lines(&self.stderr()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.group = None;
        if let Handle::Spawned(process) = &mut self.handle {
            _ = process.wait();
        }
    }
}

fn is_idle(pid: &str) -> bool {
    let mut threads =
        std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.all(|thread| {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        // The state follows the name, which is in parentheses. `D` is a wait for the disk.
        let is_busy =
            read("stat").rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D']));
        !is_busy && read("children").split_whitespace().all(is_idle)
    })
}

/// A process's output without its colours, or anything else that a terminal would obey.
fn plain(bytes: &[u8]) -> String {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string();
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

fn last_lines(text: &str) -> String {
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    lines[lines.len().saturating_sub(LINES_OF_STDERR)..].join("\n")
}

/// The end of a sentence about a process, with what it has `printed`.
pub fn last_words(printed: &str) -> String {
    if printed.is_empty() {
        String::new()
    } else {
        format!(". Its standard error ends:\n{printed}")
    }
}
