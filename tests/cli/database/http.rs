//! Servers that are checked through their requests.

use super::{PAGES, check};
use crate::Workdir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Two actors that each send `request` to the server that `run` starts.
fn requests(run: &str, request: &str, more: &str) -> String {
    format!(
        "{PAGES}servers.api.run = {run:?}\noperations.'send NODE PARENT' = {request}\n\
         actors = {{ alice = 'send a b', bob = 'send b a' }}\n{more}"
    )
}

fn express(request: &str, more: &str) -> String {
    requests(&format!("node {ROOT}/tests/cli/database/drivers/express.cjs"), request, more)
}

#[test]
fn a_request_that_cannot_be_sent_is_refused_with_its_line() {
    for (request, more, cause) in [
        ("{ http = '/move' }", "", "a method and a path"),
        ("{ http = 'POST /', body = 'x' }", "", "unknown field `body`"),
        ("{ http = 'POST /', json = 1, form = {} }", "", "not both"),
        ("{ http = 'POST /', headers.a = \"1\\n2\" }", "", "on one line"),
        ("{ http = 'POST /', server = 'apj' }", "", "the nearest is `api`"),
        ("{ http = 'POST /' }", "servers.web.run = 'true'", "needs `server`"),
    ] {
        let workdir = Workdir::with("race.toml", requests("true", request, more));
        workdir.run("check race.toml").exits(2).says("race.toml:8").says(cause);
    }
}

#[test]
fn a_server_that_never_listens_is_reported_with_its_last_output() {
    needs_postgres!();
    let check = |run| check(&requests(run, "{ http = 'GET /' }", "settings.timeout = '1s'"));
    check("sh -c 'echo no such module; exit 4'")
        .exits(2)
        .says("before it listened")
        .says("no such module");
    check("sh -c 'echo starting; sleep 600'").exits(3).says("had not listened").says("starting");
}

#[test]
#[ignore = "it needs PostgreSQL, Express and Knex"]
fn a_server_that_dies_or_hangs_is_reported_with_its_last_output() {
    let check =
        |path| check(&express(&format!("{{ http = 'POST /{path}' }}"), "settings.timeout = '4s'"));
    check("die").exits(3).says("has died").says("out of luck");
    check("hang").exits(3).says("had not responded").says("thinking");
    check("nowhere").exits(2).says("without a statement").says("HTTP 404");
}

#[test]
#[ignore = "it needs PostgreSQL, Express and Knex"]
fn opposite_moves_in_express_make_a_cycle_unless_they_lock() {
    let moves = |query| {
        express(
            &format!("{{ http = 'POST /folders/NODE/move{query}', form.parent = 'PARENT' }}"),
            "",
        )
    };
    check(&moves("")).violates(&["acyclic", "as-if-serial"]);
    check(&moves("?lock=1")).violates(&[]);
    let asserted = moves("?lock=1").replace("send b a", "send b a => ok");
    check(&asserted).violates(&["results"]).says("ends as 409");
}

#[test]
#[ignore = "it needs PostgreSQL, Express and Knex"]
fn work_after_the_response_belongs_to_the_operation() {
    check(&express("{ http = 'POST /later/NODE' }", "")).violates(&["as-if-serial"]);
    check(&express("{ http = 'POST /claim' }", "")).violates(&["no-race-error"]).says("23505");
}

#[test]
#[ignore = "it needs PostgreSQL and FastAPI"]
fn opposite_moves_in_fastapi_make_a_cycle_unless_they_lock() {
    let read = |name| std::fs::read_to_string(format!("{ROOT}/examples/fastapi/{name}")).unwrap();
    let workdir = Workdir::with("app.py", read("app.py"));
    workdir.write("race.toml", read("opposite-moves.toml"));
    let line =
        read("app.py").lines().position(|line| line.contains("above = session")).unwrap() + 1;
    workdir
        .on_server("check race.toml --fail-fast")
        .exits(1)
        .says("its own ancestor")
        .says(&format!("at app.py:{line}"));
    workdir.on_server("replay traces/race.toml").exits(0);
    workdir.write("race.toml", read("opposite-moves.toml").replace("/move\"", "/move?lock=true\""));
    workdir.on_server("check race.toml --format json").violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL, Express and Knex"]
fn what_a_server_seeds_as_it_starts_is_there_for_every_run() {
    let seeding =
        express("{ http = 'POST /refuse' }", "").replace("express.cjs", "express.cjs seed");
    check(&seeding).violates(&[]);
}
