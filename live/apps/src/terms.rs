//! The properties and the faults that a team's own code has on any resource.

use reparent_scenarios::Term;

pub const fn term(name: &'static str, about: &'static str) -> Term {
    Term { name, about }
}

pub const ACYCLIC: Term = term("acyclic", "In the end, no node of `tree` is its own ancestor.");
pub const NO_ORPHAN: Term = term("no-orphan", "In the end, each parent in `tree` is a node.");
pub const AS_IF_SERIAL: Term = term(
    "as-if-serial",
    "In the end, `tree` has the rows that the operations that succeeded leave when they run one at a time, in some order in which they all succeed.",
);
/// The property that no operation fails because of another.
pub const NO_RACE_ERROR: Term = term(
    "no-race-error",
    "No operation ends in an error that it never gets when operations run one at a time.",
);
/// The properties that need `tree`.
pub const OF_TREE: [Term; 3] = [ACYCLIC, NO_ORPHAN, AS_IF_SERIAL];

pub const CRASH: Term = term("crash", "The process dies between two statements.");
pub const LOST_REPLY: Term =
    term("lost-reply", "A commit lands, and the connection breaks before its reply.");
pub const STALL: Term = term(
    "stall",
    "A process is held between two steps while an hour passes, so that leases lapse and timeouts run out.",
);
