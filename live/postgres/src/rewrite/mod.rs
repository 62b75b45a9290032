//! Reading and editing the text of SQL. Text places pauses, and gives a first guess at a footprint.

pub(crate) mod change;
mod dynamic;
pub(crate) mod edit;
pub(crate) mod effects;
pub(crate) mod joins;
pub(crate) mod locks;
pub(crate) mod pause;
pub(crate) mod routine;
pub(crate) mod simulation;
pub(crate) mod tokens;
