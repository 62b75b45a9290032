//! The names that a scenario of `sql` can use.

use reparent_scenarios::{Catalog, Term};

const fn term(name: &'static str, about: &'static str) -> Term {
    Term { name, about }
}

pub(crate) const ACYCLIC: Term =
    term("acyclic", "In the end, no node of `tree` is its own ancestor.");
pub(crate) const NO_ORPHAN: Term =
    term("no-orphan", "In the end, each parent in `tree` is a node.");
pub(crate) const AS_IF_SERIAL: Term = term(
    "as-if-serial",
    "In the end, `tree` has the rows that the operations that succeeded leave when they run one at a time, in some order in which they all succeed.",
);
/// The property that no operation fails because of another.
pub const NO_RACE_ERROR: Term = term(
    "no-race-error",
    "No operation ends in an error that it never gets when operations run one at a time.",
);
/// The properties that need `tree`.
pub(crate) const OF_TREE: [Term; 3] = [ACYCLIC, NO_ORPHAN, AS_IF_SERIAL];

pub(crate) const CRASH: Term = term("crash", "The process dies between two statements.");
pub(crate) const LOST_REPLY: Term =
    term("lost-reply", "A commit lands, and the connection breaks before its reply.");
pub(crate) const STALL: Term = term(
    "stall",
    "A process is held between two steps while an hour passes, so that leases lapse and timeouts run out.",
);

pub(crate) const ISOLATION: Term = term(
    "isolation",
    "The level at which each session begins: read-committed, repeatable-read or serializable. The default is the schema's.",
);
pub(crate) const ROLE: Term =
    term("role", "The role of the actors. By default they own the tables.");
pub(crate) const RETRIES: Term =
    term("retries", "How often an operation is run again after 40001 or 40P01. The default is 0.");
pub(crate) const TIMEOUT: Term = term(
    "timeout",
    "How long a statement or a process may take before it counts as hanging. The default is 30s.",
);
pub(crate) const STALL_LENGTH: Term =
    term("stall", "How much time passes in the fault `stall`. The default is 1h.");
pub(crate) const NOW: Term = term(
    "now",
    "When the simulated clock starts, in UTC, such as \"2030-12-31 23:59:00\". The default is noon tomorrow.",
);

/// The name of the bundled scenario that `new` starts from.
pub const STARTER: &str = "starter";

/// What `list sql` shows. A scenario's operations, and some of its properties, come from its file.
pub const CATALOG: Catalog = Catalog {
    name: "sql",
    title: "Your own schema and code, on a real PostgreSQL",
    operations: &[],
    results: &[
        term("ok", "The script has run to its end, or the command has exited with 0."),
        term(
            "failed",
            "It has not, and has met no SQL error. After one, its result is the SQLSTATE, such as 23505.",
        ),
    ],
    properties: &[ACYCLIC, NO_ORPHAN, AS_IF_SERIAL, NO_RACE_ERROR],
    rules: &[],
    survivors: &[],
    repairs: &[],
    alternatives: &[],
    faults: &[CRASH, LOST_REPLY, STALL],
    situations: &[],
    settings: &[ISOLATION, ROLE, RETRIES, TIMEOUT, STALL_LENGTH, NOW],
    can_wait: true,
    default_faults: &[],
};
