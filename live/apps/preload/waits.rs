//! Sleeps, and waits with a timeout. Each runs out by the simulated clock.
//!
//! A thread puts its deadline in the page, and makes the real wait in short slices until `reparent`
//! has moved the clock that far. So no timer fires while `reparent` holds the process.

use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::clocks::Clock;
use crate::layout::{DEADLINES, SHORT_TIMER, Word};
use crate::page::Page;
use crate::random::fill;
use crate::system::{
    CLOCK_MONOTONIC, CLOCK_REALTIME, Counter, EINTR, ETIMEDOUT, Pointer, SECOND, SYS_FUTEX,
    SYS_GETRANDOM, Timespec, errno, system_call,
};

const MILLISECOND: i64 = 1000;
/// How long a real wait lasts. A thread that wakes often seems busy, and one that wakes seldom is late.
const SHORTEST_SLICE: i64 = 4 * MILLISECOND;
const LONGEST_SLICE: i64 = 40 * MILLISECOND;
/// How long a thread may really sleep in one interval, in sleeps of under a millisecond.
const MAX_BACK_OFF: u32 = 50_000;
const ABSOLUTE: i32 = 1;

struct Timer {
    page: Page,
    /// As a value of [`Word::Elapsed`].
    deadline: i64,
}

impl Timer {
    /// There is none for a wait that has no timeout, or that does not wait at all.
    unsafe fn after(micros: i64) -> Option<Timer> {
        let page = Page::get().filter(|_| micros > 0)?;
        Some(Timer { page, deadline: page.read(Word::Elapsed).saturating_add(micros) })
    }

    unsafe fn after_span(span: *const Timespec) -> Option<Timer> {
        Timer::after(span.as_ref()?.micros())
    }

    unsafe fn at(clock: i32, time: *const Timespec) -> Option<Timer> {
        let page = Page::get()?;
        let left = time.as_ref()?.micros().saturating_sub(Clock::with_id(clock)?.now(page));
        Some(Timer { page, deadline: page.read(Word::Elapsed).saturating_add(left) })
    }

    unsafe fn left(&self) -> i64 {
        self.deadline.saturating_sub(self.page.read(Word::Elapsed)).max(0)
    }

    /// Repeats a real wait until it ends early, or the timer has run out. Gives its last result. The
    /// wait is given its microseconds.
    unsafe fn wait<T: Copy>(
        &self,
        has_timed_out: fn(T) -> bool,
        mut wait: impl FnMut(i64) -> T,
    ) -> T {
        let page = self.page;
        let swap = |index, old, new| page.at(index).compare_exchange(old, new, SeqCst, SeqCst);
        let is_pending = self.left() > 0;
        let (is_short, interval) =
            (is_pending && self.left() < SHORT_TIMER, page.read(Word::Interval));
        page.add(Word::ShortTimers, is_short.into());
        let index = DEADLINES
            .into_iter()
            .find(|index| is_pending && swap(*index, 0, self.deadline).is_ok());
        loop {
            let (left, is_released) = (self.left(), page.read(Word::IsReleased) != 0);
            let result = wait(match page.read(Word::IsAwaited) {
                _ if left == 0 || is_released => left,
                0 => LONGEST_SLICE,
                _ => (left / 4).clamp(SHORTEST_SLICE, LONGEST_SLICE),
            });
            if is_released && has_timed_out(result) {
                page.at(Word::Elapsed as usize).fetch_max(self.deadline, SeqCst);
            }
            if !has_timed_out(result) || self.left() == 0 {
                index.map(|index| swap(index, self.deadline, 0));
                let has_slept = has_timed_out(result) && page.read(Word::Interval) == interval;
                page.add(Word::ShortTimers, -i64::from(is_short && has_slept));
                return result;
            }
        }
    }

    /// The same for a wait on descriptors, which gives how many are ready.
    unsafe fn poll(&self, wait: impl FnMut(i64) -> i32) -> i32 {
        self.wait(|ready| ready == 0, wait)
    }

    /// A signal that comes between two slices wakes nobody, so signals are counted too.
    unsafe fn wait_for_signal(
        &self,
        condition: Pointer,
        clock: i32,
        wait: impl Fn(*const Timespec) -> i32,
    ) -> i32 {
        let before = signals(condition).load(SeqCst);
        self.wait(
            |error| error == ETIMEDOUT,
            |micros| match wait(&Timespec::really_in(clock, micros)) {
                ETIMEDOUT if signals(condition).load(SeqCst) != before => 0,
                error => error,
            },
        )
    }
}

/// How often a condition has been signalled. Two that share a counter get spurious wake-ups, which POSIX allows.
fn signals(condition: Pointer) -> &'static AtomicU32 {
    static COUNTERS: [AtomicU32; 4093] = [const { AtomicU32::new(0) }; 4093];
    &COUNTERS[condition as usize / 8 % COUNTERS.len()]
}

fn millis(micros: i64) -> i32 {
    (micros.saturating_add(MILLISECOND - 1) / MILLISECOND).min(i32::MAX.into()) as i32
}

fn has_failed_by_timeout<T: Into<i64>>(result: T) -> bool {
    result.into() == -1 && unsafe { *errno() } == ETIMEDOUT
}

/// A condition does not tell which clock it has. The two clocks are decades apart, so its deadline does.
unsafe fn clock_of(deadline: *const Timespec) -> i32 {
    const YEAR: i64 = 365 * 24 * 3600 * SECOND;
    let is_wall = Page::get()
        .zip(deadline.as_ref())
        .is_some_and(|(page, deadline)| deadline.micros() > Clock::Wall.now(page) - 10 * YEAR);
    if is_wall { CLOCK_REALTIME } else { CLOCK_MONOTONIC }
}

/// A runtime sleeps for microseconds to let another thread go on, and not to let time pass.
unsafe fn is_back_off(timer: &Timer) -> bool {
    static SLEPT: Counter = Counter::new();
    let (interval, left) = (timer.page.read(Word::Interval), timer.left());
    left < MILLISECOND && SLEPT.add(interval, left as u32) < MAX_BACK_OFF
}

/// Sleeps, and gives an error's number or 0.
unsafe fn sleep_on(timer: &Timer, left: *mut Timespec) -> i32 {
    const SYS_NANOSLEEP: i64 = if cfg!(target_arch = "x86_64") { 35 } else { 101 };
    let sleep = |micros| {
        let span = Timespec::of(micros);
        system_call(SYS_NANOSLEEP, [&raw const span as usize, 0, 0, 0, 0, 0])
    };
    let result = if is_back_off(timer) {
        sleep(timer.left())
    } else {
        // Nothing but its deadline ends a sleep, and a loop that polls has many.
        timer.wait(|result| result == 0, |micros| sleep(micros.min(SHORTEST_SLICE / 2)))
    };
    if let Some(left) = left.as_mut().filter(|_| result != 0) {
        *left = Timespec::of(timer.left());
    }
    if result == 0 { 0 } else { EINTR }
}

/// A `select` empties its sets when it times out, so each slice begins with copies.
unsafe fn select_on(
    timer: &Timer,
    count: i32,
    sets: [*mut u8; 3],
    wait: impl Fn(i64) -> i32,
) -> i32 {
    const MAX_BYTES: usize = 8192;
    let (mut copies, bytes) =
        ([[0u8; MAX_BYTES]; 3], (count.max(0) as usize).div_ceil(8).min(MAX_BYTES));
    let given = || sets.into_iter().zip(0..3).filter(|(set, _)| !set.is_null());
    given().for_each(|(set, index)| set.copy_to(copies[index].as_mut_ptr(), bytes));
    timer.poll(|micros| {
        given().for_each(|(set, index)| set.copy_from(copies[index].as_ptr(), bytes));
        wait(micros)
    })
}

/// A wait on a futex, if it has a timeout.
unsafe fn futex(mut arguments: [usize; 6]) -> Option<i64> {
    const WAIT: usize = 0;
    const WAIT_BITSET: usize = 9;
    const BY_WALL_CLOCK: usize = 256;
    let (operation, timeout) = (arguments[1] & 0x7f, arguments[3] as *const Timespec);
    let clock = if arguments[1] & BY_WALL_CLOCK == 0 { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
    let timer = match operation {
        WAIT => Timer::after_span(timeout)?,
        WAIT_BITSET => Timer::at(clock, timeout)?,
        _ => return None,
    };
    Some(timer.wait(has_failed_by_timeout, |micros| {
        let timeout = if operation == WAIT {
            Timespec::of(micros)
        } else {
            Timespec::really_in(clock, micros)
        };
        arguments[3] = &raw const timeout as usize;
        system_call(SYS_FUTEX, arguments)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: i64,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> i64 {
    let arguments = [a, b, c, d, e, f];
    let simulated = match number {
        SYS_FUTEX => futex(arguments),
        SYS_GETRANDOM => Page::get().map(|page| fill(page, a as *mut u8, b)).map(|()| b as i64),
        _ => None,
    };
    simulated.unwrap_or_else(|| system_call(number, arguments))
}

replace! {
    fn nanosleep[real](span: *const Timespec, left: *mut Timespec) -> i32 {
        let Some(timer) = Timer::after_span(span) else { return real(span, left) };
        -sleep_on(&timer, left).signum()
    }

    fn clock_nanosleep[real](clock: i32, flags: i32, time: *const Timespec, left: *mut Timespec) -> i32 {
        let is_absolute = flags & ABSOLUTE != 0;
        match if is_absolute { Timer::at(clock, time) } else { Timer::after_span(time) } {
            Some(timer) => sleep_on(&timer, if is_absolute { null_mut() } else { left }),
            None => real(clock, flags, time, left),
        }
    }

    fn usleep[real](micros: u32) -> i32 {
        let Some(timer) = Timer::after(micros.into()) else { return real(micros) };
        -sleep_on(&timer, null_mut()).signum()
    }

    fn sleep[real](seconds: u32) -> u32 {
        let Some(timer) = Timer::after(i64::from(seconds) * SECOND) else { return real(seconds) };
        sleep_on(&timer, null_mut());
        (timer.left() / SECOND) as u32
    }

    fn poll[real](files: Pointer, count: u64, timeout: i32) -> i32 {
        let Some(timer) = Timer::after(i64::from(timeout) * MILLISECOND) else { return real(files, count, timeout) };
        timer.poll(|micros| real(files, count, millis(micros)))
    }

    fn __poll_chk[_real](files: Pointer, count: u64, timeout: i32, _room: usize) -> i32 {
        poll(files, count, timeout)
    }

    fn ppoll[real](files: Pointer, count: u64, span: *const Timespec, mask: Pointer) -> i32 {
        let Some(timer) = Timer::after_span(span) else { return real(files, count, span, mask) };
        timer.poll(|micros| real(files, count, &Timespec::of(micros), mask))
    }

    fn __ppoll_chk[_real](files: Pointer, count: u64, span: *const Timespec, mask: Pointer, _room: usize) -> i32 {
        ppoll(files, count, span, mask)
    }

    fn epoll_wait[real](set: i32, events: Pointer, count: i32, timeout: i32) -> i32 {
        let Some(timer) = Timer::after(i64::from(timeout) * MILLISECOND) else { return real(set, events, count, timeout) };
        timer.poll(|micros| real(set, events, count, millis(micros)))
    }

    fn epoll_pwait[real](set: i32, events: Pointer, count: i32, timeout: i32, mask: Pointer) -> i32 {
        let Some(timer) = Timer::after(i64::from(timeout) * MILLISECOND) else { return real(set, events, count, timeout, mask) };
        timer.poll(|micros| real(set, events, count, millis(micros), mask))
    }

    fn select[real](count: i32, reads: *mut u8, writes: *mut u8, errors: *mut u8, span: *mut Timespec) -> i32 {
        let timeval = |micros| Timespec { seconds: micros / SECOND, fraction: micros % SECOND };
        let micros = span.as_ref().map_or(0, |span| span.seconds.saturating_mul(SECOND).saturating_add(span.fraction));
        let Some(timer) = Timer::after(micros) else { return real(count, reads, writes, errors, span) };
        let wait = |micros| real(count, reads, writes, errors, &mut timeval(micros));
        let ready = select_on(&timer, count, [reads, writes, errors], wait);
        *span = timeval(timer.left());
        ready
    }

    fn pselect[real](count: i32, reads: *mut u8, writes: *mut u8, errors: *mut u8, span: *const Timespec, mask: Pointer) -> i32 {
        let Some(timer) = Timer::after_span(span) else { return real(count, reads, writes, errors, span, mask) };
        let wait = |micros| real(count, reads, writes, errors, &Timespec::of(micros), mask);
        select_on(&timer, count, [reads, writes, errors], wait)
    }

    fn pthread_cond_signal[real](condition: Pointer) -> i32 {
        signals(condition).fetch_add(1, SeqCst);
        real(condition)
    }

    fn pthread_cond_broadcast[real](condition: Pointer) -> i32 {
        signals(condition).fetch_add(1, SeqCst);
        real(condition)
    }

    fn pthread_cond_timedwait[real](condition: Pointer, mutex: Pointer, time: *const Timespec) -> i32 {
        let clock = clock_of(time);
        let Some(timer) = Timer::at(clock, time) else { return real(condition, mutex, time) };
        timer.wait_for_signal(condition, clock, |time| real(condition, mutex, time))
    }

    fn pthread_cond_clockwait[real](condition: Pointer, mutex: Pointer, clock: i32, time: *const Timespec) -> i32 {
        let Some(timer) = Timer::at(clock, time) else { return real(condition, mutex, clock, time) };
        timer.wait_for_signal(condition, clock, |time| real(condition, mutex, clock, time))
    }

    fn pthread_mutex_timedlock[real](mutex: Pointer, time: *const Timespec) -> i32 {
        let Some(timer) = Timer::at(CLOCK_REALTIME, time) else { return real(mutex, time) };
        timer.wait(|error| error == ETIMEDOUT, |micros| real(mutex, &Timespec::really_in(CLOCK_REALTIME, micros)))
    }

    fn pthread_mutex_clocklock[real](mutex: Pointer, clock: i32, time: *const Timespec) -> i32 {
        let Some(timer) = Timer::at(clock, time) else { return real(mutex, clock, time) };
        timer.wait(|error| error == ETIMEDOUT, |micros| real(mutex, clock, &Timespec::really_in(clock, micros)))
    }

    fn sem_timedwait[real](semaphore: Pointer, time: *const Timespec) -> i32 {
        let Some(timer) = Timer::at(CLOCK_REALTIME, time) else { return real(semaphore, time) };
        timer.wait(has_failed_by_timeout, |micros| real(semaphore, &Timespec::really_in(CLOCK_REALTIME, micros)))
    }

    fn sem_clockwait[real](semaphore: Pointer, clock: i32, time: *const Timespec) -> i32 {
        let Some(timer) = Timer::at(clock, time) else { return real(semaphore, clock, time) };
        timer.wait(has_failed_by_timeout, |micros| real(semaphore, clock, &Timespec::really_in(clock, micros)))
    }

    // The kernel runs this timer by the real clock, so it is given the time that is left.
    fn timerfd_settime[real](file: i32, flags: i32, times: *const [Timespec; 2], old: Pointer) -> i32 {
        let first = times.as_ref().map_or(null(), |[_, first]| first);
        let is_armed = flags & ABSOLUTE != 0 && first.as_ref().is_some_and(|first| first.micros() > 0);
        let Some(timer) = Timer::at(clock_of(first), first).filter(|_| is_armed) else { return real(file, flags, times, old) };
        real(file, 0, &[(*times)[0], Timespec::of(timer.left().max(1))], old)
    }
}
