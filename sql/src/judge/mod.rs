//! What the properties mean, for one run that has ended. It knows nothing of how the run was made,
//! so the search and the free runs of `conform` are judged alike.

pub(crate) mod answer;
pub(crate) mod new_nodes;
pub(crate) mod outcome;
pub(crate) mod serial;
pub(crate) mod shape;
pub(crate) mod varying;
