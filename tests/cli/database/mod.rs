//! The protocol `sql`. A test that needs only PostgreSQL runs wherever that is installed. Those that
//! are ignored need what `live/test.sh` installs too.
#![cfg(unix)]

/// Ends the test if PostgreSQL is not installed, and says so past the harness's capture of output.
macro_rules! needs_postgres {
    () => {
        if crate::database::SERVER.with(Option::is_none) {
            use std::io::Write;
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            writeln!(std::io::stderr(), "SKIPPED {test}: PostgreSQL is not installed").unwrap();
            return;
        }
    };
}

mod applications;
mod client_clock;
mod clock;
mod conform;
mod designs;
mod footprints;
mod functions;
mod generated;
mod habits;
mod http;
mod hunt;
mod independence;
mod input;
mod loading;
mod mutate;
mod picks;
mod repair;
mod rows;
mod safety;
mod serial;
mod servers;
mod statements;
mod timers;
mod traces;
mod verdicts;
mod warnings;

use std::collections::BTreeSet;

use reparent_postgres::Throwaway;

use crate::{Output, Workdir};

const PAGES: &str = r#"protocol = "sql"
schema = '''
CREATE TABLE page (id text PRIMARY KEY, parent text, title text);
INSERT INTO page VALUES ('r', NULL, ''), ('a', 'r', ''), ('b', 'r', '');
'''
tree = "SELECT id, parent, title FROM page"
"#;

/// The scenario files of these tests. Each expects its own verdicts.
const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/database/scenarios");

thread_local! {
    /// Each test has a thread, and so a server, to itself.
    static SERVER: Option<Throwaway> = Throwaway::start().unwrap();
}

/// The URL of this test's server.
fn server() -> String {
    let folder = SERVER.with(|server| server.as_ref().unwrap().address.host.clone());
    format!("postgresql://postgres@{}/postgres", folder.replace('/', "%2F"))
}

fn admin() -> postgres::Client {
    postgres::Client::connect(&server(), postgres::NoTls).unwrap()
}

/// `PAGES` with two actors that run these scripts, and then `more`.
fn race(one: &str, other: &str, more: &str) -> String {
    format!(
        "{PAGES}[operations]\none = '''\n{one}'''\nother = '''\n{other}'''\n[actors]\nalice = 'one'\nbob = 'other'\n{more}"
    )
}

impl Workdir {
    fn on_server(&self, arguments: &str) -> Output {
        self.run(&format!("{arguments} --on {}", server()))
    }
}

fn check(scenario: &str) -> Output {
    Workdir::with("race.toml", scenario).on_server("check race.toml --format json")
}

/// The same on a throwaway server.
fn check_alone(scenario: &str) -> Output {
    Workdir::with("race.toml", scenario).run("check race.toml --format json")
}

impl Output {
    /// The properties that are violated in the first scenario. The others must hold.
    #[track_caller]
    fn violated(&self) -> BTreeSet<String> {
        assert!(self.code < 2, "{}{}", self.stdout, self.stderr);
        let json = self.json();
        assert!(json["results"][0]["cut_short"].is_null(), "{}", self.stdout);
        let all = json["results"][0]["properties"].as_array().unwrap().iter();
        all.filter(|found| found["verdict"] != "holds")
            .map(|found| found["name"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    fn violates(self, properties: &[&str]) -> Self {
        assert_eq!(
            self.violated(),
            properties.iter().map(|name| name.to_string()).collect(),
            "{}",
            self.stdout
        );
        self
    }
}

#[test]
fn the_pages_of_sql_do_what_they_show() {
    needs_postgres!();
    for page in crate::manual::PAGES_OF_SQL {
        assert!(crate::manual::follow(&crate::manual::read(page), "reparent ", "reparent ") > 3);
    }
}
