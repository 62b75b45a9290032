//! `hunt`.

use serde_json::Value;

use crate::Workdir;

fn flaws(json: &Value) -> &[Value] {
    json["flaws"].as_array().unwrap()
}

#[test]
fn a_flaw_is_shrunk_and_written_as_a_scenario_that_then_covers_it() {
    let workdir = Workdir::new();
    let hunt = "hunt stamp --property moved-once --no-bundled --cases 32 --format json";
    let json = workdir.run(hunt).exits(1).json();
    let [flaw] = flaws(&json) else { panic!("{json}") };
    assert_eq!([&flaw["cause"], &flaw["property"]], ["write-repeated", "moved-once"]);

    let file = flaw["file"].as_str().unwrap();
    let scenario: toml::Table = workdir.read(file).parse().unwrap();
    let actors = scenario["actors"].as_table().unwrap();
    assert_eq!(Vec::from_iter(actors.values().map(|script| script.as_array().unwrap().len())), [1]);
    assert_eq!(scenario["faults"].as_table().unwrap().len(), 1);
    workdir.run(&format!("check {file}")).exits(0).says("only after write-repeated");

    let again = workdir.run(&format!("{hunt} --known found")).exits(0).json();
    assert_eq!(flaws(&again)[0]["covered_by"], file);
    assert_eq!(flaws(&again)[0]["file"], Value::Null);
}

#[test]
fn a_general_cause_does_not_hide_its_special_case() {
    let avoid = "move open split clone set-cascade exhaust lease recover 'delete org-b'";
    let avoid = shell_words::split(avoid).unwrap().into_iter().map(|op| format!(" --avoid '{op}'"));
    let hunt = "hunt stamp --property effective-at-once --no-bundled --cases 64 --max-states 1000";
    let output = Workdir::new().run(&format!("{hunt}{}", String::from_iter(avoid))).exits(1);
    output.says("bucket-outlived-entity ✗").says("predecessor-committed ✗");
}

#[test]
fn a_bundled_scenario_covers_its_flaw() {
    let output = Workdir::new().run("hunt stamp --property moved-once --cases 32").exits(0);
    output.says("1 flaw, of which no scenario covers 0").says("proves nothing of the others");
}

#[test]
fn the_flaws_do_not_depend_on_threads() {
    let hunt = |threads| {
        let flags = format!("--no-bundled --cases 32 --max-states 300 --threads {threads}");
        Workdir::new().run(&format!("hunt tree {flags}")).exits(1).stdout
    };
    assert_eq!(hunt(1), hunt(3));
}

#[test]
fn the_hardened_stamp_has_a_flaw_only_once_a_repair_is_broken() {
    let hunt = "hunt stamp --variant hardened --property parent-exists --cases 64 \
                --max-states 1000 --avoid 'open 0.16' --avoid acquire --avoid slow-acquire \
                --avoid lease --avoid split --avoid clone --avoid exhaust --avoid set-cascade";
    Workdir::new().run(hunt).exits(0).says("0 flaws");
    Workdir::new()
        .run(&format!("{hunt} --without check-ancestors"))
        .exits(1)
        .says("✗ parent-exists");
}

#[test]
fn every_pair_of_a_protocols_phrases_is_tried_whatever_the_seed() {
    let hunt = |seed| {
        let flags = format!("--pairs --no-bundled --max-states 100 --seed {seed}");
        Workdir::new().run(&format!("hunt outbox {flags} --format json")).exits(1).json()
    };
    assert_eq!(hunt(0)["flaws"], hunt(1)["flaws"]);
}

#[test]
fn a_hunt_in_which_no_check_ends_is_inconclusive() {
    Workdir::new().run("hunt outbox --cases 4 --max-states 1").exits(3);
}

#[test]
fn bad_flags_are_refused_with_their_cause() {
    for (arguments, cause) in [
        ("stmp", "stamp"),
        ("stamp --property setled", "settled"),
        ("stamp --avoid fly", "no generated operation begins with `fly`"),
        ("stamp --without pin", "pin"),
        ("stamp --known nowhere", "nowhere"),
        ("stamp --html found.toml", "may be a scenario"),
    ] {
        Workdir::new().run(&format!("hunt {arguments}")).exits(2).says(cause);
    }
}

#[test]
fn a_violation_that_cannot_be_confirmed_is_inconclusive_and_shown() {
    let hunt = "hunt outbox --seed 4 --cases 32 --max-states 12 --format json";
    let json = Workdir::new().run(hunt).exits(3).json();
    assert!(
        json["undecided"]["why"].as_str().unwrap().contains("could not be shrunk and confirmed"),
        "{json}"
    );
    assert!(json["undecided"]["scenario"].as_str().unwrap().contains("[actors]"), "{json}");
}

#[test]
fn one_case_is_a_valid_scenario_whose_flaws_are_covered() {
    for protocol in ["stamp", "outbox", "tree"] {
        let json = Workdir::new().run(&format!("hunt {protocol} --cases 1 --format json")).json();
        assert_eq!(json["tried"], 1);
        assert!(flaws(&json).iter().all(|flaw| flaw["covered_by"].is_string()), "{json}");
    }
}

#[test]
fn a_hunt_that_has_no_time_tries_nothing() {
    let json = Workdir::new().run("hunt stamp --duration 1ns --format json").exits(3).json();
    assert_eq!((&json["tried"], &json["flaws"]), (&0.into(), &serde_json::json!([])));
}
