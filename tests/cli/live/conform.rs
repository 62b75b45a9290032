//! `conform`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Database, variable};
use crate::{Output, Workdir};

fn conform(protocol: &str, schedules: u64, server: &str) -> Value {
    let arguments = format!("conform {protocol} --schedules {schedules} --on {server}");
    let json = Workdir::new().live(&format!("{arguments} --format json")).exits(0).json();
    assert_eq!(json["results"][0]["schedules"], schedules);
    assert_eq!(json["results"][0]["divergence"], Value::Null);
    json["results"][0].clone()
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn postgresql_conforms_in_both_variants_at_every_level() {
    let database = Database::new("conform");
    for protocol in ["outbox", "tree"] {
        let result = conform(protocol, 60, &database.url);
        assert_eq!(result["conditions"].as_object().unwrap().len(), 2 * 3);
        assert_ne!(result["tally"]["waits"], 0);
        assert_ne!(result["tally"]["pauses"], 0);
    }
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn many_services_do_not_take_all_of_a_servers_connections() {
    let database = Database::new("connections");
    database.ask("CREATE ROLE few LOGIN CREATEROLE CONNECTION LIMIT 45");
    database.ask("GRANT CREATE ON DATABASE connections TO few");
    conform("outbox/twelve-services", 6, &database.url.replace("admin@", "few@"));
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn moto_conforms_in_both_variants() {
    let result = conform("stamp", 30, &variable("DYNAMODB"));
    assert_eq!(result["conditions"].as_object().unwrap().len(), 2);
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn what_was_not_compared_is_no_pass() {
    let workdir = Workdir::with("idle.toml", "protocol = 'stamp'\nactors.a = ['restart']");
    workdir.live("conform idle.toml --on dynamodb --schedules 2").exits(3).says("no request");
    let three = "stamp/two-moves stamp/conflicts stamp/unpinned-fan-out --variant hardened";
    let output = workdir.live(&format!("conform {three} --on dynamodb --schedules 1")).exits(0);
    output.says("(too few --schedules)").says("Skipped: stamp/unpinned-fan-out");
}

/// What `conform` finds once the wrong behaviours of `tests/planted.patch` are on, and the actors
/// of that trace.
fn catch(scenario: &str, server: &str) -> (Value, Vec<String>) {
    let workdir = Workdir::with("own.toml", scenario);
    let planted = |format: &str| {
        let mut command = workdir.live_command(&format!("conform own.toml --on {server}"));
        command.args(["--format", format]).env("PLANTED", "1");
        Output::of(command).exits(1)
    };
    planted("text").says("They differ at");
    let found = planted("json").json()["results"][0]["divergence"].take();
    let steps = found["steps"].as_array().unwrap();
    assert!((steps.len() as u64) < found["steps_drawn"].as_u64().unwrap(), "{found}");
    let actors = BTreeSet::from_iter(steps.iter().map(|step| step["actor"].as_str().unwrap()));
    (found.clone(), actors.into_iter().map(String::from).collect())
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn a_wrong_snapshot_in_the_postgresql_model_is_caught_and_shrunk() {
    let scenario = "protocol = 'tree'
        setup = ['add book', 'add part', 'add chapter', 'add note']
        actors.alice = ['move chapter under book']
        actors.bob = ['move chapter under part']
        actors.bystander = ['order note 1']";
    let (found, actors) = catch(scenario, &Database::new("planted").url);
    assert_eq!(actors, ["alice", "bob"]);
    assert!(found["conditions"].as_str().unwrap().ends_with("repeatable-read"), "{found}");
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn a_wrong_comparison_in_the_dynamodb_model_is_caught_and_shrunk() {
    let scenario = "protocol = 'stamp'
        setup = ['create org', 'create user under org', 'acquire user chat']
        actors.app = ['slow-acquire user chat']
        actors.bystander = ['create other', 'move other under org']";
    let (found, actors) = catch(scenario, &variable("DYNAMODB"));
    assert_eq!(actors, ["app"]);
    assert!(found["difference"]["model"][0].as_str().unwrap().contains(": refused"), "{found}");
    assert!(found["difference"]["server"][0].as_str().unwrap().ends_with("committed"), "{found}");
}
