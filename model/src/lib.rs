//! The handle through which protocol code reaches the world, the store models, and the meaning of a
//! scenario as a transition system.
//!
//! A [`Protocol`] is ordinary `async` code that takes everything that could vary from a [`Cx`], so
//! an operation is a pure function of the answers it has had. A [`Monitor`] watches the [`Store`]
//! and reports violations. A [`Definition`] hides a protocol's types, so that every runner is
//! compiled once. A [`Plan`] is a scenario resolved against one, and is what the checker explores.

mod channel;
mod clock;
mod cx;
pub mod drivable;
pub mod dynamo;
pub mod fault;
mod hashed;
mod measurement;
mod observed;
mod operation;
mod report;
mod value;

mod pause;
mod plan;
pub mod postgres;
mod program;
mod protocol;
mod sequential;
mod step_names;
mod store;
mod text;
mod workloads;

/// A protocol and its store with their types hidden, so that a runner is compiled once for all protocols.
mod erased {
    pub(crate) mod definition;
    pub(crate) mod protocol;
    pub(crate) mod store;
    pub(crate) mod value;
}

/// A scenario of a protocol as the checker's transition system.
mod semantics {
    mod activity;
    mod cache;
    mod continuations;
    mod engine;
    mod history;
    mod monitoring;
    mod narration;
    mod network;
    mod state;
    mod steps;
    mod store_outcomes;
    pub(crate) mod system;
    mod tables;
    pub(crate) mod typed;
}

pub use erased::definition::Definition;
pub use protocol::Cx;
pub use protocol::{Monitor, Scene};
pub use report::{Report, Violation};

pub use pause::{Footprint, Pause};
pub use plan::Plan;
pub use protocol::{Call, Daemon, Protocol};
pub use reparent_checker::{Narration, Node, Touch};
pub use reparent_scenarios::Term;
pub use store::{
    Access, Bill, Exchange, Handled, NoFaults, Nondeterminism, Precision, Store, Waiting,
};
pub use value::{Outcome, Value};
pub use workloads::Workloads;

/// What a protocol supplies so that `latency` can time its move.
pub mod benchmark {
    pub use crate::measurement::*;
    pub use crate::protocol::{Benchmark, Gauge, NewGauge};
}

/// What a runner needs in order to execute a [`Plan`].
pub mod runner {
    pub use crate::channel::{Answer, Effect};
    pub use crate::erased::definition::AnyBenchmark;
    pub use crate::erased::protocol::{AnyGauge, AnyProtocol, AnyScene, Judge};
    pub use crate::erased::store::{StoreConstants, StoreModel};
    pub use crate::erased::value::*;
    pub use crate::operation::{Environment, Operation, Yield};
    pub use crate::program::{Program, judge_result, report_stuck};
    pub use crate::semantics::typed::{TypedStep, TypedSystem, TypedViolations};
    pub use crate::sequential::{Probing, QuietViolation, World};
    pub use crate::step_names::StepName;
}

/// Declares a constant for each [`Term`], and `ALL` as the list of them.
///
/// ```
/// mod rule {
///     reparent_model::terms! {
///         PIN = "pin": "A write must not replace a newer stamp.";
///     }
/// }
/// assert_eq!(rule::ALL, [rule::PIN]);
/// ```
#[macro_export]
macro_rules! terms {
    ($($constant:ident = $name:literal: $about:literal;)*) => {
        $(pub(crate) const $constant: $crate::Term = $crate::Term { name: $name, about: $about };)*
        pub(crate) const ALL: &[$crate::Term] = &[$($constant),*];
    };
}
