//! What the properties mean, for one run that has ended. It knows nothing of how the run was made,
//! so the search and the free runs of `conform` are judged alike.

pub mod answer;
pub mod durations;
pub mod gaps;
pub mod new_nodes;
pub mod origins;
pub mod outcome;
pub mod serial;
pub mod shape;
pub mod varying;
