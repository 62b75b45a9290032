//! `[copies] app = "any"`.

use crate::{Desk, RACE};

const BUNDLED: &str = "stamp/any-number-of-writers";

#[test]
fn stamp_is_proved_for_any_number_of_writers() {
    let output = Desk::new().run(&format!("check {BUNDLED} --format json")).exits(0);
    for property in ["never-undone", "born-current", "settled"] {
        assert_eq!(output.property(property)["verdict"], "holds");
    }
    let crowds = &output.json()["results"][0]["bounds"]["any_number_of"];
    assert_eq!(*crowds, serde_json::json!(["app", "newcomer", "aggregator"]));
}

#[test]
fn without_a_pin_or_a_check_there_is_a_trace_that_replays() {
    for (rule, property) in [
        ("pin-slow-pass", "never-undone"),
        ("pin-fan-out", "never-undone"),
        ("check-create", "born-current"),
        ("check-clone", "born-current"),
    ] {
        let desk = Desk::new();
        let output = desk.run(&format!("check {BUNDLED} --without {rule} --format json")).exits(1);
        let found = output.property(property);
        let file = found["trace_file"].as_str().unwrap();
        assert!(!desk.read(file).contains("\"any\""));
        desk.run(&format!("replay {file}")).exits(0).says(&format!("✗ {property}"));
        desk.run(&format!("check {file}")).exits(0);
    }
}

#[test]
fn every_command_takes_any() {
    let desk = Desk::with("race.toml", RACE.replace("app = 2", "app = \"any\""));
    desk.run("check race.toml").exits(0).says("any number of app besides").says("never to run out");
    desk.run("check race.toml --no-reduce").exits(0);
    desk.run("simulate race.toml --seeds 50").exits(0).says("takes \"any\" for 3 copies");
    desk.run("replay race.toml").exits(0).says("commit slow pass");
    desk.run("replay race.toml --without pin-slow-pass").exits(1).says("✗ never-undone");
    desk.run("mutate race.toml --rule pin-slow-pass").exits(0).says("never-undone");
}

#[test]
fn on_postgres_a_violation_is_found_and_nothing_is_proved() {
    let text = r#"
        protocol = "tree"
        setup = ["add a", "add b"]
        actors = { one = ["move a under b"], many = ["move b under a"] }
        copies.many = "any"
    "#;
    let desk = Desk::with("moves.toml", text);
    let output = desk.run("check moves.toml --max-states 3000 --format json").exits(1);
    assert_eq!(output.property("acyclic")["verdict"], "violated");
    assert!(!output.says("any number cannot be proved").stdout.contains("\"verdict\": \"holds\""));
}

#[test]
fn pinned_steps_need_a_number() {
    let pins = "[trace]\nsteps = [{ actor = 'app', step = 'crash' }]";
    let text = format!("format = 1\n{}{pins}", RACE.replace("app = 2", "app = 'any'"));
    Desk::with("race.toml", text).run("check race.toml").exits(2).says("need a number of copies");
}

#[test]
fn an_instance_with_no_writer_is_still_a_scenario() {
    let text = r#"
        protocol = "stamp"
        setup = ["create org-a", "create org-b", "create user under org-a", "acquire user chat"]
        actors.admin = ["move user under org-b"]
        actors.idle = ["after app"]
        actors.app = ["after admin", "slow-acquire user chat => admitted"]
        copies.app = "any"
        faults.crash = 1
        expect.results = "holds"
    "#;
    let desk = Desk::with("race.toml", text);
    let found = desk.run("check race.toml --format json").exits(1).property("settled");
    desk.run(&format!("replay {}", found["trace_file"].as_str().unwrap())).exits(0);
}
