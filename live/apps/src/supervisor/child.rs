//! A child process: its lines of output, its end, and its last words. It is killed with all that it has started.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};

use std::process::{ChildStdout, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};

use super::clock::path_of;
use super::watchdog;

use crate::cleanup::Cleanup;
use crate::timeout::Timeout;

use super::http::Exchange;
use crate::readiness::{readable, wait};

const LINES_OF_STDERR: usize = 6;
/// Enough for the stack trace of a large framework.
const BYTES_OF_STDERR: u64 = 64 << 10;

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
    /// Its output if that is piped, and the part of a line that has come so far.
    lines: Option<(BufReader<ChildStdout>, Vec<u8>)>,
    pub(super) has_greeted: bool,
    /// The request that it is to serve, if it is a server.
    pub(super) exchange: Option<Exchange>,
}

impl Child {
    /// It gets a group of its own, so that Ctrl-C reaches only us.
    pub fn spawn(command: &mut Command) -> std::io::Result<Child> {
        Child::spawn_for(None, command)
    }

    /// Many servers log to their standard output, so that of one with an `exchange` goes with its standard error.
    pub(super) fn spawn_for(
        exchange: Option<Exchange>,
        command: &mut Command,
    ) -> std::io::Result<Child> {
        watchdog::watch(command);
        let stderr = tempfile::tempfile()?;
        if exchange.is_some() {
            command.stdout(stderr.try_clone()?);
        }
        let mut process = command.stderr(stderr.try_clone()?).process_group(0).spawn()?;
        let (pid, stdout) = (process.id() as i32, process.stdout.take());
        let pipes = stdout.iter().map(AsFd::as_fd).chain(process.stdin.iter().map(AsFd::as_fd));
        let unblocked = { pipes }.try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true));
        let mut child = Child::new(Handle::Spawned(process), pid, stderr);
        unblocked?;
        child.exchange = exchange;
        child.lines = stdout.map(|stdout| (BufReader::new(stdout), Vec::new()));
        Ok(child)
    }

    fn new(handle: Handle, pid: i32, stderr: File) -> Child {
        let group = Some(Cleanup::new(move || _ = killpg(Pid::from_raw(pid), Signal::SIGKILL)));
        Child { handle, pid, group, stderr, lines: None, has_greeted: false, exchange: None }
    }

    /// A copy of this fork server, which is given an `order` with the paths for its status and its standard error.
    pub(super) fn fork(
        &mut self,
        order: impl FnOnce(&str, &str) -> std::io::Result<()>,
        timeout: &Timeout,
    ) -> Option<Child> {
        let ((mut status, writer), mut stderr) =
            (std::io::pipe().ok()?, tempfile::tempfile().ok()?);
        stderr.write_all(self.stderr().as_bytes()).ok()?;
        let own = std::fs::metadata(format!("/proc/{}/fd/2", self.pid)).ok()?;
        let is_redirected = own.ino() != self.stderr.metadata().ok()?.ino();
        order(&path_of(&writer), &if is_redirected { String::new() } else { path_of(&stderr) })
            .ok()?;
        let began = Instant::now();
        while !wait(&mut [readable(status.as_fd())], Timeout::INTERVAL) {
            (self.handle.status().is_none() && began.elapsed() < timeout.each).then_some(())?;
        }
        let pid = number(&mut status)?;
        Some(Child::new(Handle::Forked(status, None), pid, stderr))
    }

    pub fn is_resident(&self) -> bool {
        self.lines.is_some()
    }

    /// Whether every thread of it and of its subprocesses is waiting for something.
    pub fn is_idle(&self) -> bool {
        is_idle(&self.pid.to_string())
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.handle.status()
    }

    /// Writes a line to its input, for at most so long. If it has died or does not read, the wait for its answer says so.
    pub fn tell(&mut self, line: &str, longest: Duration) {
        let Handle::Spawned(std::process::Child { stdin: Some(stdin), .. }) = &mut self.handle
        else {
            return;
        };
        let mut rest = &*format!("{line}\n").into_bytes();
        while !rest.is_empty() && wait(&mut [PollFd::new(stdin, PollFlags::OUT)], longest) {
            match stdin.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => break,
            }
        }
    }

    /// Its next line of output, once that is whole. At the end of its output, it is the rest, which has no newline.
    pub fn line(&mut self) -> Option<Vec<u8>> {
        let (stdout, line) = self.lines.as_mut()?;
        stdout.read_until(b'\n', line).ok().map(|_| std::mem::take(line))
    }

    pub fn stdout(&self) -> Option<BorrowedFd<'_>> {
        self.lines.as_ref().map(|(stdout, _)| stdout.get_ref().as_fd())
    }

    pub(super) fn clear_stderr(&mut self) {
        _ = self.stderr.set_len(0).and(self.stderr.rewind());
    }

    /// What to wait on for a resident process's next line, a server's response or a copy's exit.
    pub fn interest(&self) -> Option<PollFd<'_>> {
        match &self.handle {
            Handle::Forked(pipe, None) => Some(readable(pipe.as_fd())),
            _ => self.stdout().or(self.exchange.as_ref().and_then(Exchange::socket)).map(readable),
        }
    }

    pub(super) fn stderr(&self) -> String {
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
pub(super) fn plain(bytes: &[u8]) -> String {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string();
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

pub(super) fn last_lines(text: &str) -> String {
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
