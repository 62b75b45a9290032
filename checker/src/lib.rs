//! The searches of `reparent`. They know no protocol and no store.
//!
//! A [`Model`] is a scenario that can be opened as a [`TransitionSystem`]: states as ids, each
//! state's labelled transitions, and what each violates. [`check`] explores every run of it, and
//! gives a shortest [`Trace`] for each violation. The crate is internal to `reparent`.

#![allow(missing_docs, reason = "the crate is internal, so a comment must say more than the name")]

mod any_number;
mod check;
mod deadline;
mod error;
mod graph;
pub mod intern;
mod limits;
mod shrink;
mod system;
mod transitions;

/// Leaving out the runs and states that cannot change a verdict.
mod reduce {
    pub(crate) mod components;
    pub(crate) mod partial_order;
    pub(crate) mod pauses;
    pub(crate) mod symmetry;
}

/// From what a search has found to verdicts and warnings.
mod results {
    pub(crate) mod conclude;
    pub(crate) mod verdict;
    pub(crate) mod warnings;
}

/// The ways to explore a transition system.
mod search {
    pub(crate) mod counterexamples;
    pub(crate) mod exhaustive;
    pub(crate) mod helpers;
    pub(crate) mod livelock;
    pub(crate) mod observations;
    pub(crate) mod pass;
    pub(crate) mod preemptions;
    pub(crate) mod random;
    pub(crate) mod sample;
    pub(crate) mod shortest;
    pub(crate) mod thread_modular;
    pub(crate) mod trail;
}

/// A scenario with its names resolved against a protocol's catalog.
mod spec {
    pub(crate) mod resolved;
    pub(crate) mod script;
    pub(crate) mod templates;
}

/// One run: confirmed, put into words, saved and replayed.
mod trace {
    pub(crate) mod confirm;
    pub(crate) mod file;
    pub(crate) mod render;
    pub(crate) mod replay;
    pub(crate) mod snapshot;
    pub(crate) mod stepping;
    pub(crate) mod steps;
}

pub use check::{Screening, Survey, check, count_states, screen, shortest, survey};
pub use deadline::Deadline;
pub use error::ModelError;
pub use graph::StateGraph;
pub use limits::{MemoryLimit, Options, Schedule};
pub use results::conclude::{Counterexample, conclude};
pub use results::verdict::{
    Bounds, Coverage, Effort, PropertyResult, ScenarioResult, Statistics, Status, Verdict, Warning,
    WarningKind,
};
pub use search::observations::Ending;
pub use search::sample::sample;
pub use shrink::Shrinker;
pub use spec::resolved::{Expected, Property, Spec};
pub use spec::script::{Actor, Asserted, Call, Line, Vocabulary, arguments, is_placeholder};
pub use spec::templates::RepeatedLine;
pub use system::{
    Exercised, Footprint, Fusing, Labelled, Learning, Learnt, Local, Mode, Model, Observable,
    PauseKinds, Phase, ProcessId, Quiet, Reducible, SharedId, Slow, Start, Touch, Transition,
    TransitionSystem, Unbounded, Waiting,
};
pub use trace::confirm::confirm;
pub use trace::file::pinned;
pub use trace::replay::{Replay, Replayed, replay};
pub use trace::snapshot::{Node, Snapshot};
pub use trace::stepping::{Choice, Stepper, route};
pub use trace::steps::{Brief, Completion, Narration, Step, Trace, Violation};
pub use transitions::State;
