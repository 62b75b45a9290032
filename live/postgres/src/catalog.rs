//! The names that a scenario of `sql` can use.

use reparent_apps::terms::{
    ACYCLIC, AS_IF_SERIAL, CRASH, LOST_REPLY, NO_ORPHAN, NO_RACE_ERROR, STALL, term,
};
use reparent_scenarios::{Catalog, Term};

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
