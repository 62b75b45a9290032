//! Model-check and simulate your own protocol.
//!
//! Implement [`Protocol`] with `async` functions over the [`dynamo`] or the [`postgres`] model, and
//! judge its properties with a [`Monitor`]. Then [`check`] and [`mutate`] run in a `#[test]`:
//!
//! ```
//! # use reparent_protocols::Stamp as Mine;
//! let scenario = r#"
//!     protocol = "stamp"
//!     setup = ["create org-a", "create org-b", "create user under org-a", "acquire user chat"]
//!     actors.admin = ["move user under org-b"]
//!     actors.app = ["slow-acquire user chat"]
//! "#;
//! reparent::check::<Mine>(scenario)?.assert_as_expected();
//! # Ok::<(), reparent::Error>(())
//! ```
//!
//! And [`Cli`] is the whole command line:
//!
//! ```no_run
//! # use reparent_protocols::Stamp as Mine;
//! fn main() -> std::process::ExitCode {
//!     reparent::Cli::new().protocol::<Mine>().run()
//! }
//! ```
//!
//! `docs/tutorial.md` in the repository goes through a whole protocol. `simulate` and `latency`
//! need a build with `--cfg madsim`.
//!
//! This crate is the stable interface. The `reparent-*` crates behind it may change in any release.

#[doc(hidden)]
pub mod backend;
mod backends;
mod cli;
mod client;
mod commands;
mod context;
mod explain;
mod flags;
mod hunt;
mod memory;
mod mutate;
mod output;
mod publish;
mod registry;
mod select;
mod step;
mod sweeps;
mod testing;
mod traces;

pub use cli::Cli;
pub use reparent_model::{
    Call, Cx, Daemon, Exchange, Monitor, Narration, Node, Outcome, Precision, Protocol, Report,
    Scene, Store, Term, Value, Violation, Workloads, benchmark, dynamo, fault, postgres, terms,
};
pub use reparent_scenarios::{Error, Setting};
pub use testing::{Verdicts, check, check_with, mutate};
