//! The two kinds of thing that the command line checks.

pub(crate) mod design;
pub(crate) mod sql;
