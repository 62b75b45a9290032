//! The processes, the server and the properties together, as the transition system of the checker.

pub(crate) mod answers;
pub(crate) mod bounds;
pub(crate) mod commits;
mod conflicts;
pub(crate) mod exercised;
mod functions;
mod independence;
mod lessons;
pub(crate) mod loaded;
pub(crate) mod malformed;
pub(crate) mod narration;
pub(crate) mod overlap;
pub(crate) mod properties;
pub(crate) mod row_splits;
pub(crate) mod semantics;
pub(crate) mod serial;
mod sources;
pub(crate) mod steps;
pub(crate) mod system;
pub(crate) mod variants;
pub(crate) mod world;
