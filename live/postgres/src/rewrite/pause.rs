//! The points at which a statement can be held, so that others overtake it.

use pg_escape::quote_literal;
use smol_str::SmolStr;

/// The schema that holds all that we add to a database.
pub(crate) const HARNESS: &str = "reparent_harness";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PauseKind {
    /// After a write has its snapshot, and before it locks a row.
    Write,
    /// Before a statement of a function, which takes no lock without a pause of its own.
    Line,
    /// Before a lock, or before a statement of a function that may take one at once.
    Lock,
    /// Around the end of a transaction that a statement or a deferred trigger makes.
    Commit,
    /// Between the rows of a statement, or before the check of a key. A session stops at these only
    /// while it splits rows.
    Row,
}

impl PauseKind {
    const ALL: [PauseKind; 5] =
        [PauseKind::Write, PauseKind::Line, PauseKind::Lock, PauseKind::Commit, PauseKind::Row];

    /// Its name in `harness.sql`.
    fn name(self) -> &'static str {
        ["write", "line", "lock", "commit", "row"][self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<PauseKind> {
        PauseKind::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// An expression that pauses, and is false. A trace says that it stops before this `place`.
    pub(super) fn call(self, place: &str) -> String {
        match self {
            PauseKind::Row => format!("{HARNESS}.pause_at_row({})", quote_literal(place)),
            _ => format!("{HARNESS}.pause('{}', {})", self.name(), quote_literal(place)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pause {
    pub(crate) kind: PauseKind,
    /// What it comes before, in words.
    pub(crate) place: SmolStr,
    pub(crate) next: Next,
    /// The relation of the schema that it names, as that of a write does.
    pub(crate) table: Option<usize>,
    /// Whether it comes just before or after a reading of the clock or of a transaction id.
    pub(crate) is_at_reading: bool,
}

/// The most that the step after a pause may do to rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Next {
    /// Read and lock them. A write would have another pause first.
    #[default]
    Lock,
    /// In this relation of the schema, if that is known.
    Write(Option<usize>),
    /// Also look for a key among the latest rows, and keep no lock on what it finds. ON CONFLICT does
    /// that, and so does the write of a deferrable key.
    ProbeKey(Option<usize>),
}
