//! The wall clock and the monotonic clock. Both stand still while the process computes.

use core::sync::atomic::Ordering::SeqCst;

use crate::layout::{Word, reading_of};
use crate::page::Page;
use crate::system::{Counter, Pointer, SECOND, Timespec};

/// In one interval, each reading of the wall clock is a microsecond after the last, up to this many.
const MAX_READINGS: u32 = 15;
/// A thread that reads a clock this often in one interval is waiting for it to move.
const SPINNING: u32 = 100_000;

#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Wall,
    Monotonic,
}

impl Clock {
    /// The clocks of processor time stay real.
    pub(crate) fn with_id(id: i32) -> Option<Clock> {
        match id {
            0 | 5 | 8 | 11 => Some(Clock::Wall),
            1 | 4 | 6 | 7 | 9 => Some(Clock::Monotonic),
            _ => None,
        }
    }

    pub(crate) unsafe fn now(self, page: Page) -> i64 {
        page.read(Word::Elapsed)
            + match self {
                Clock::Wall => page.read(Word::WallOrigin),
                // A request takes a microsecond, since code may divide by how long it took.
                Clock::Monotonic => page.read(Word::MonotonicOrigin) + page.read(Word::Interval),
            }
    }

    /// The time, for the application.
    unsafe fn read(self, page: Page) -> i64 {
        static ALL_READINGS: Counter = Counter::new();
        static WALL_READINGS: Counter = Counter::new();
        let interval = page.read(Word::Interval);
        let readings = ALL_READINGS.add(interval, 1);
        let is_held = page.read(Word::IsAwaited) == 0 && page.read(Word::IsReleased) == 0;
        if readings > SPINNING && readings.is_multiple_of(100) && !is_held {
            page.add(Word::Elapsed, 1000);
        }
        let now = self.now(page);
        let Clock::Wall = self else { return now };
        page.at(reading_of(interval)).store(interval, SeqCst);
        let period = now.wrapping_add(interval.wrapping_mul(0x9e37_79b9));
        now + i64::from(WALL_READINGS.add(period, 1).min(MAX_READINGS))
    }
}

replace! {
    fn clock_gettime[real](id: i32, time: *mut Timespec) -> i32 {
        let (Some(page), Some(clock)) = (Page::get(), Clock::with_id(id)) else { return real(id, time) };
        *time = Timespec::of(clock.read(page));
        0
    }

    fn gettimeofday[real](time: *mut Timespec, zone: Pointer) -> i32 {
        let result = real(time, zone);
        if let (Some(page), Some(time)) = (Page::get(), time.as_mut()) {
            let now = Clock::Wall.read(page);
            *time = Timespec { seconds: now / SECOND, fraction: now % SECOND };
        }
        result
    }

    fn time[real](copy: *mut i64) -> i64 {
        let Some(page) = Page::get() else { return real(copy) };
        let seconds = Clock::Wall.read(page) / SECOND;
        if let Some(copy) = copy.as_mut() {
            *copy = seconds;
        }
        seconds
    }

    fn timespec_get[real](time: *mut Timespec, base: i32) -> i32 {
        const UTC: i32 = 1;
        let Some(page) = Page::get().filter(|_| base == UTC) else { return real(time, base) };
        *time = Timespec::of(Clock::Wall.read(page));
        base
    }
}
