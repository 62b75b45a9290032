//! The page of memory that `reparent` shares with one process and its subprocesses.
//!
//! Both sides compile this file. Times are in microseconds.

/// The variable that says where the page is, as `SERIAL:PATH`.
pub(crate) const VARIABLE: &core::ffi::CStr = c"REPARENT_CLOCK";

/// The one with the path of a pipe, on which a fork server gets its orders.
pub(crate) const ORDERS_VARIABLE: &core::ffi::CStr = c"REPARENT_ORDERS";
/// An order has three texts, each with a zero after it: where the copy's page is, the path of the pipe for its
/// exit status, and that of its standard error if it is to have another.
pub(crate) const ORDER_BYTES: usize = 256;

/// The words that the page begins with, each of 64 bits.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    /// Tells this page from a later file with the same path.
    Serial,
    /// The proxy's port, and whether the library has seen a connection to it.
    Port,
    HasConnected,
    /// Whether a thread other than the main one has made such a connection.
    HasThreadConnected,
    /// The port to which those connections really go. A copy of a fork server has one of its own.
    RealPort,
    /// Whether the process is a fork server, and whether a copy has done what another could notice.
    IsServing,
    IsDisturbed,
    /// Whether `reparent` is waiting for the process.
    IsAwaited,
    /// Whether `reparent` is done with the process. A daemon that it leaves gets real timers back.
    IsReleased,
    /// How much simulated time has passed in the process's own waits.
    Elapsed,
    /// What the monotonic clock and the wall clock show if none has.
    MonotonicOrigin,
    WallOrigin,
    /// How many inputs the process has had.
    Interval,
    /// What the last two words become when the process reads its next reply.
    NextWallOrigin,
    NextInterval,
    /// The seed of its random bytes, and what each word of them is XORed with.
    Stream,
    Mirror,
    /// How many words the main threads have drawn, and how many the others have.
    MainDraws,
    OtherDraws,
    /// How many waits of under [`SHORT_TIMER`] have begun, less those that were sleeps between two requests.
    ShortTimers,
    /// Whether Python has connected to the proxy, and whether it is to write its stack at each request.
    IsPython,
    WritesStacks,
}

/// A request can take almost so long with no fault, so a shorter timer can run out before its reply.
pub(crate) const SHORT_TIMER: i64 = 100_000;

/// The words in which waiting threads put the value of [`Word::Elapsed`] that they wait for, or 0.
pub(crate) const DEADLINES: core::ops::Range<usize> = 32..288;
/// A word for each interval, in a ring. It has the interval's number if the wall clock was read in it.
pub(crate) const READINGS: core::ops::Range<usize> = 288..1536;
pub(crate) const BYTES: usize = READINGS.end * 8;

/// The word of [`READINGS`] for an interval.
pub(crate) fn reading_of(interval: i64) -> usize {
    READINGS.start + interval as usize % READINGS.len()
}
