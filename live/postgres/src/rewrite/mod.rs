//! Reading and editing the text of SQL. The text decides where pauses go, and gives a first guess at what a statement touches.

pub(crate) mod abridge;
pub(crate) mod assignments;
pub(crate) mod change;
mod dynamic;
pub(crate) mod edit;
pub(crate) mod effects;
pub(crate) mod joins;
pub(crate) mod locks;
pub(crate) mod pause;
pub(crate) mod reports;
pub(crate) mod routine;
pub(crate) mod simulation;
pub(crate) mod tokens;
