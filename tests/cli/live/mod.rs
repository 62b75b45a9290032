//! The commands that take `--on` or a real `--client`. `live/test.sh` runs the ignored tests, beside servers of its own.
#![cfg(unix)]

mod api;
mod client;
mod conform;
mod latency;
mod replay;
mod safety;
mod sql;

use std::process::Command;

use crate::{Output, Workdir};

/// A trace in which statements pause after a snapshot, after a row and after a draw.
const PAUSES: &str = r#"format = 1
protocol = "outbox"
setup = ["add a", "add b", "add t under a", "add u under t", "insert r at t"]
actors = { x = ["move t under b"], y = ["add v under u"] }
expect = { never-wider = "violated", tree-sound = "violated" }
trace.violates = "tree-sound"
trace.steps = [
  { actor = "x", step = "begin" },
  { actor = "x", step = "set app.scope_paths" },
  { actor = "x", step = "read paths" },
  { actor = "x", step = "set app.scope_paths" },
  { actor = "x", step = "move the subtree (snapshot only)" },
  { actor = "y", step = "begin" },
  { actor = "y", step = "set app.scope_paths" },
  { actor = "y", step = "read paths" },
  { actor = "y", step = "set app.scope_paths" },
  { actor = "y", step = "insert the node" },
  { actor = "y", step = "commit" },
  { actor = "x", step = "move the subtree (up to row 1)" },
  { actor = "x", step = "move the subtree" },
  { actor = "x", step = "record the event (up to its draw)" },
  { actor = "x", step = "record the event" },
  { actor = "x", step = "commit" },
]
"#;

/// A trace in which a transaction fails although the model could have let it go on.
const EXTRA_ABORT: &str = r#"format = 1
protocol = "outbox"
setup = ["add a", "add b", "add t under a", "insert r at t"]
actors = { x = ["move t under b"], y = ["add v under b"] }
settings.isolation = "serializable"
expect.never-wider = "violated"
trace.violates = "never-wider"
trace.steps = [
  { actor = "x", step = "begin" },
  { actor = "x", step = "set app.scope_paths" },
  { actor = "x", step = "read paths" },
  { actor = "y", step = "begin" },
  { actor = "y", step = "set app.scope_paths" },
  { actor = "y", step = "read paths" },
  { actor = "y", step = "set app.scope_paths" },
  { actor = "y", step = "insert the node" },
  { actor = "y", step = "commit" },
  { actor = "x", step = "set app.scope_paths" },
  { actor = "x", step = "move the subtree", fault = "extra-abort" },
  { actor = "x", step = "roll back" },
  { actor = "x", step = "begin" },
  { actor = "x", step = "set app.scope_paths" },
  { actor = "x", step = "read paths" },
  { actor = "x", step = "set app.scope_paths" },
  { actor = "x", step = "move the subtree" },
  { actor = "x", step = "record the event" },
  { actor = "x", step = "commit" },
]
"#;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("${name} is not set: run live/test.sh"))
}

impl Workdir {
    /// A command for the build with the feature `live`.
    fn live_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(variable("REPARENT_LIVE"));
        command.args(shell_words::split(arguments).unwrap()).current_dir(self.0.path());
        command
    }

    fn live(&self, arguments: &str) -> Output {
        Output::of(self.live_command(arguments))
    }
}

/// A database that one test has to itself.
struct Database {
    url: String,
}

impl Database {
    fn new(name: &str) -> Database {
        let first = Database { url: variable("POSTGRES") };
        first.ask(&format!("CREATE DATABASE {name}"));
        Database { url: format!("{}/{name}", first.url.rsplit_once('/').unwrap().0) }
    }

    fn psql(&self) -> Command {
        let mut command = Command::new("psql");
        command.args(["-XAtq", &self.url]);
        command
    }

    fn ask(&self, sql: &str) -> String {
        let mut command = self.psql();
        command.args(["-c", sql]);
        Output::of(command).exits(0).stdout.trim().into()
    }

    /// Its schemas and extensions.
    fn objects(&self) -> String {
        self.ask(
            "SELECT nspname FROM pg_namespace UNION SELECT extname FROM pg_extension ORDER BY 1",
        )
    }
}

#[test]
#[cfg(not(feature = "dynamodb"))]
fn a_build_without_the_feature_says_how_to_get_it() {
    for command in ["replay stamp/stale-slow-pass", "conform", "latency stamp"] {
        Workdir::new()
            .run(&format!("{command} --on http://127.0.0.1:1"))
            .exits(2)
            .says("--features live");
    }
}

#[test]
fn a_server_without_its_flag_is_not_repeated() {
    for before in ["replay tree/undo ", "latency tree ", "conform --om=", "check "] {
        let output = Workdir::new().run(&format!("{before}postgres://me:s3cret@127.0.0.1:1/none"));
        assert!(!output.exits(2).says("goes after --on").stderr.contains("s3cret"));
    }
}

#[test]
#[ignore = "it needs real servers"]
fn the_page_on_real_servers_does_what_it_shows() {
    let database = Database::new("manual");
    let page = crate::manual::read("docs/live.md").replace("$POSTGRES", &database.url);
    let program = format!("{} ", shell_words::quote(&variable("REPARENT_LIVE")));
    assert_eq!(crate::manual::follow(&page, "target/release/reparent ", &program), 4);
    assert_eq!(crate::manual::follow(&page, "reparent ", "reparent "), 1);
}
