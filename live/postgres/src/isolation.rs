//! The isolation levels.

/// A transaction's isolation level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Isolation {
    pub(crate) const ALL: [Isolation; 3] =
        [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];

    pub(crate) const NAMED: [(&str, Isolation); 3] = [
        ("read-committed", Isolation::ReadCommitted),
        ("repeatable-read", Isolation::RepeatableRead),
        ("serializable", Isolation::Serializable),
    ];

    /// The level that the server has this name for. It runs READ UNCOMMITTED as READ COMMITTED.
    pub(crate) fn of_sql(name: &str) -> Isolation {
        Isolation::ALL.into_iter().find(|level| level.sql() == name).unwrap_or_default()
    }

    pub(crate) fn sql(self) -> &'static str {
        ["read committed", "repeatable read", "serializable"][self as usize]
    }
}
