//! Why a request does not succeed.

use std::fmt;

use super::Name;

/// Why a request failed. The transaction that it was part of is undone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Failure {
    /// 40001
    Serialization,
    /// 40P01
    Deadlock,
    /// 23505
    DuplicateKey,
    /// 21000: an upsert names one key twice.
    Cardinality,
    /// 23503
    ForeignKey,
    /// 23514, with the constraint's name.
    Check(&'static str),
    /// 42501
    RowSecurity,
    /// 22023, from `subpath`.
    InvalidPositions,
    /// 57014: a recursive query would never end, so it is cancelled.
    Endless,
    /// 25P02: an earlier statement of the transaction has failed.
    Aborted,
    /// No reply came.
    TimedOut,
    /// The request is malformed. An operation never gets this reply: the verdict is inconclusive.
    Invalid(Name),
}

impl Failure {
    /// The SQLSTATE code, or for [`Failure::Invalid`] that of its class.
    pub fn code(&self) -> &'static str {
        self.explain().0
    }

    /// Whether the transaction has lost a race, and should be run again.
    pub fn is_transient(&self) -> bool {
        matches!(self, Failure::Serialization | Failure::Deadlock)
    }

    pub(super) fn explain(&self) -> (&'static str, &str) {
        match self {
            Failure::Serialization => ("40001", "could not serialize"),
            Failure::Deadlock => ("40P01", "deadlock"),
            Failure::DuplicateKey => ("23505", "duplicate key"),
            Failure::Cardinality => ("21000", "an upsert affects a row twice"),
            Failure::ForeignKey => ("23503", "foreign key violated"),
            Failure::Check(name) => ("23514", name),
            Failure::RowSecurity => ("42501", "a new row is outside the scope"),
            Failure::InvalidPositions => ("22023", "invalid positions in subpath"),
            Failure::Endless => ("57014", "the query does not end"),
            Failure::Aborted => ("25P02", "the transaction has failed"),
            Failure::TimedOut => ("08006", "no reply"),
            Failure::Invalid(why) => ("42000", why),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, meaning) = self.explain();
        write!(f, "error {code}: {meaning}")
    }
}
