//! The faults of processes and of the network. A protocol lists those that apply to it. Of these, the
//! PostgreSQL model has only crashes and clock skew.

use reparent_scenarios::Term;

/// A process dies.
pub const CRASH: Term =
    Term { name: "crash", about: "A process dies between two requests and does nothing more." };
/// A request never arrives.
pub const LOST_REQUEST: Term = Term {
    name: "lost-request",
    about: "A request is lost on every attempt, and the caller gets an error.",
};
/// A write's reply never arrives.
pub const LOST_REPLY: Term = Term {
    name: "lost-reply",
    about: "A write lands but its reply is lost, and the SDK sends it again.",
};
/// A write is held up.
pub const LATE_WRITE: Term = Term {
    name: "late-write",
    about: "A write times out and is sent again; the first copy lands later, even after a crash.",
};
/// A clock is behind.
pub const CLOCK_SKEW: Term = Term {
    name: "clock-skew",
    about: "A process takes a timestamp no later than one that was taken before it.",
};
