//! The time and the randomness that a process gets from us, by way of the library in `preload/`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use super::layout::{BYTES, DEADLINES, VARIABLE, Word, reading_of};
use crate::digest::digest;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// How long a thread gets to notice that its timer has run out. After that it is taken to have died.
pub(super) const TO_WAKE: Duration = Duration::from_millis(500);

/// What an operation begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Start {
    /// The seed of its random bytes.
    pub stream: u64,
    pub is_mirrored: bool,
    /// In microseconds since 1970.
    pub time: i64,
}

impl Start {
    /// The same with the other random stream of this number. Number 0 only mirrors it.
    pub(crate) fn with_other_stream(self, number: u8) -> Start {
        Start {
            stream: self.stream.wrapping_add(u64::from(number) << 32),
            is_mirrored: !self.is_mirrored,
            ..self
        }
    }
}

/// The clocks and the random stream of one process and its subprocesses.
///
/// An *interval* lasts from one input of the process to the next. The clocks move only when we set
/// them at the start of an interval, when the process has nothing to do but wait for a timer, or in a delay.
pub struct Clock {
    page: File,
    /// The two words that the process takes on when it reads its next reply.
    interval: i64,
    wall_origin: i64,
    /// The next deadline, and how long the process has been idle before it.
    next: i64,
    idle: Duration,
    /// Up to this value of [`Clock::elapsed`], a timer runs out as soon as the process is idle.
    foreseen: i64,
}

#[cfg(target_os = "linux")]
fn file_in_memory() -> Option<File> {
    rustix::fs::memfd_create("reparent", rustix::fs::MemfdFlags::CLOEXEC).ok().map(File::from)
}

#[cfg(not(target_os = "linux"))]
fn file_in_memory() -> Option<File> {
    None
}

/// The path by which another process can open a file of ours.
pub(super) fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// The library is kept in memory, since a temporary folder may forbid running what is in it.
fn library() -> Option<&'static File> {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
        let mut file = file_in_memory().filter(|_| !LIBRARY.is_empty())?;
        file.write_all(LIBRARY).and_then(|()| File::open(path_of(&file))).ok()
    });
    FILE.as_ref()
}

impl Clock {
    /// The clock of a process that is to connect to `port`, unless this system cannot have one.
    pub fn new(port: u16, start: Start) -> Option<Clock> {
        let mut clock = Clock::with_page(&[0; BYTES], port)?;
        clock.write(Word::Port, port.into());
        // Java seeds `Random` from the monotonic clock, so each stream has an origin of its own.
        let millis = digest((start.stream, start.is_mirrored)) % (86_400_000 * 100);
        clock.write(Word::MonotonicOrigin, (86_400_000 + millis as i64) * 1000);
        clock.restart(start);
        Some(clock)
    }

    fn with_page(bytes: &[u8], port: u16) -> Option<Clock> {
        let mut page = library().and(file_in_memory())?;
        page.write_all(bytes).ok()?;
        let clock =
            Clock { page, interval: 0, wall_origin: 0, next: 0, idle: Duration::ZERO, foreseen: 0 };
        clock.write(Word::Serial, rand::random::<i64>() & i64::MAX);
        clock.write(Word::RealPort, port.into());
        Some(clock)
    }

    /// The clock of a fork server as it now stands, for a copy whose connections are to go to `port`.
    pub(super) fn for_copy(&self, port: u16) -> Option<Clock> {
        let mut bytes = [0; BYTES];
        self.page.read_exact_at(&mut bytes, 0).ok()?;
        let mut copy = Clock::with_page(&bytes, port)?;
        (copy.interval, copy.wall_origin) = (self.interval, self.wall_origin);
        copy.write(Word::IsServing, 0);
        Some(copy)
    }

    /// Where the library finds its page.
    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.read(Word::Serial), path_of(&self.page))
    }

    pub(super) fn is_serving(&self) -> bool {
        self.read(Word::IsServing) != 0
    }

    pub(super) fn is_disturbed(&self) -> bool {
        self.read(Word::IsDisturbed) != 0
    }

    /// The variables that make a process obey this clock.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        let mut preload = OsString::from(library().map(path_of).unwrap_or_default());
        preload
            .extend(std::env::var_os("LD_PRELOAD").into_iter().flat_map(|rest| [":".into(), rest]));
        [("LD_PRELOAD", preload), (VARIABLE.to_str().unwrap_or_default(), self.address().into())]
    }

    /// Sets the time and the random stream, for an operation that is about to begin.
    pub fn restart(&mut self, start: Start) {
        self.write(Word::Stream, start.stream as i64);
        self.write(Word::Mirror, -i64::from(start.is_mirrored));
        self.write(Word::MainDraws, 0);
        self.write(Word::OtherDraws, 0);
        self.set_time(start.time);
        self.begin_interval_now();
    }

    /// Sets what the wall clock shows from the next interval on.
    pub fn set_time(&mut self, now: i64) {
        self.wall_origin = now - self.elapsed();
    }

    /// The next interval begins when the process reads the reply that it is about to get.
    pub fn begin_interval_at_reply(&mut self) {
        (self.interval, self.idle) = (self.interval + 1, Duration::ZERO);
        self.write(Word::NextWallOrigin, self.wall_origin);
        self.write(Word::NextInterval, self.interval);
    }

    pub fn begin_interval_now(&mut self) {
        self.begin_interval_at_reply();
        self.write(Word::WallOrigin, self.wall_origin);
        self.write(Word::Interval, self.interval);
    }

    pub fn interval(&self) -> i64 {
        self.interval
    }

    pub fn was_read_in(&self, interval: i64) -> bool {
        self.words(reading_of(interval), 1) == [interval]
    }

    pub fn has_thread_connected(&self) -> bool {
        self.read(Word::HasThreadConnected) != 0
    }

    pub(super) fn is_python(&self) -> bool {
        self.read(Word::IsPython) != 0
    }

    pub(super) fn set_writes_stacks(&self) {
        self.write(Word::WritesStacks, 1);
    }

    pub fn has_connected(&self) -> bool {
        self.read(Word::HasConnected) != 0
    }

    /// Whether the process has yet to take on several intervals. If it has ended, it has read its
    /// replies past the library.
    pub fn is_behind(&self) -> bool {
        self.read(Word::Interval) + 1 < self.interval
    }

    /// How many microseconds the process has spent in timed waits that have run out.
    pub fn elapsed(&self) -> i64 {
        self.read(Word::Elapsed)
    }

    /// Notes that an earlier run has slept for so long from here, so that this one need not really wait.
    /// With jitter or a back-off, it may sleep some times as long.
    pub fn foresee_sleep(&mut self, micros: i64) {
        self.foreseen = self.elapsed() + 4 * micros;
    }

    pub fn foresees_sleep(&self) -> bool {
        self.foreseen > self.elapsed()
    }

    pub fn set_awaited(&self, is_awaited: bool) {
        self.write(Word::IsAwaited, is_awaited.into());
    }

    /// Notes that we have `waited` for the process in vain. Its next timer runs out once it has been
    /// idle for as long as that timer has left, so a real answer from elsewhere can still come in time.
    pub fn pass(&mut self, waited: Duration, is_idle: impl FnOnce() -> bool) {
        let Some((index, deadline)) = self.next_timer().filter(|_| is_idle()) else { return };
        if std::mem::replace(&mut self.next, deadline) != deadline {
            self.idle = Duration::ZERO;
        }
        self.idle += waited;
        match u64::try_from(deadline - self.elapsed()) {
            Ok(left @ 1..)
                if deadline <= self.foreseen || self.idle >= Duration::from_micros(left) =>
            {
                self.write(Word::Elapsed, deadline)
            }
            Ok(0) | Err(_) if self.idle >= TO_WAKE => self.write_at(index, 0),
            _ => return,
        }
        self.idle = Duration::ZERO;
    }

    /// The word of the timer that runs out first, and its deadline.
    fn next_timer(&self) -> Option<(usize, i64)> {
        let deadlines = DEADLINES.zip(self.words(DEADLINES.start, DEADLINES.len()));
        deadlines.filter(|(_, deadline)| *deadline != 0).min_by_key(|(_, deadline)| *deadline)
    }

    /// The first value of [`Clock::elapsed`] that a thread waits for. It may be one that has come.
    pub(super) fn next_deadline(&self) -> Option<i64> {
        self.next_timer().map(|(_, deadline)| deadline)
    }

    /// Forgets the timers that have run out, whose threads have died.
    pub(super) fn drop_due_timers(&self) {
        while let Some((index, _)) = self.next_timer().filter(|(_, due)| *due <= self.elapsed()) {
            self.write_at(index, 0);
        }
    }

    pub(super) fn set_elapsed(&self, micros: i64) {
        self.write(Word::Elapsed, micros);
    }

    /// Whether a timer has been set that could run out during a request, with no fault.
    pub(crate) fn has_short_timers(&self) -> bool {
        self.read(Word::ShortTimers) > 0
    }

    fn words(&self, first: usize, count: usize) -> Vec<i64> {
        let mut bytes = vec![0; count * 8];
        self.page.read_exact_at(&mut bytes, first as u64 * 8).expect("the page is in memory");
        bytes.as_chunks().0.iter().map(|word| i64::from_ne_bytes(*word)).collect()
    }

    fn read(&self, word: Word) -> i64 {
        self.words(word as usize, 1)[0]
    }

    fn write_at(&self, index: usize, value: i64) {
        self.page
            .write_all_at(&value.to_ne_bytes(), index as u64 * 8)
            .expect("the page is in memory");
    }

    fn write(&self, word: Word, value: i64) {
        self.write_at(word as usize, value);
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        self.write(Word::IsReleased, 1);
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    const START: Start = Start { stream: 7, is_mirrored: false, time: 1_000_000_000_000_000 };

    fn shell(clock: &Clock, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).envs(clock.environment()).stdout(Stdio::piped());
        command
    }

    #[test]
    fn a_process_reads_our_time() {
        let clock = Clock::new(1, START).unwrap();
        assert!(!clock.was_read_in(clock.interval()));
        assert_eq!(shell(&clock, "date +%s").output().unwrap().stdout, b"1000000000\n");
        assert!(clock.was_read_in(clock.interval()));
    }

    #[test]
    fn random_bytes_depend_only_on_the_stream() {
        let bytes = |start| {
            let twice = "head -c 8 /dev/urandom; head -c 8 /dev/urandom";
            shell(&Clock::new(1, start).unwrap(), twice).output().unwrap().stdout
        };
        let drawn = bytes(START);
        assert_eq!(drawn, bytes(START));
        assert_ne!(drawn[..8], drawn[8..]);
        assert_ne!(drawn, bytes(Start { stream: 8, ..START }));
        let complement = Vec::from_iter(drawn.iter().map(|byte| !byte));
        assert_eq!(complement, bytes(Start { is_mirrored: true, ..START }));
    }

    #[test]
    fn a_timer_runs_out_only_while_its_process_is_idle_and_awaited() {
        let mut clock = Clock::new(1, START).unwrap();
        let mut child = shell(&clock, "sleep 0.01; sleep 3600; date +%s.%2N").spawn().unwrap();
        std::thread::sleep(Duration::from_millis(100));
        clock.pass(Duration::MAX, || false);
        assert_eq!(clock.elapsed(), 0);
        while child.try_wait().unwrap().is_none() {
            if clock.words(DEADLINES.start, 1)[0] > clock.elapsed() {
                clock.pass(Duration::from_secs(3600), || true);
            }
        }
        assert_eq!(child.wait_with_output().unwrap().stdout, b"1000003600.01\n");
    }
}
