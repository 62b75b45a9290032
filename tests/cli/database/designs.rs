//! The designs `tree` and `outbox` as real tables, which must get the verdicts that their models get.

use super::check;
use crate::Workdir;

const LEVELS: [&str; 3] = ["read-committed", "repeatable-read", "serializable"];

/// Runs the setup and the actors of a bundled `scenario` on the design's tables too, with `more`
/// lines of setup and a `listener`, and compares these `properties` at each of the `levels`.
fn compare(scenario: &str, properties: &[&str], more: &[&str], listener: &[&str], levels: &[&str]) {
    let (workdir, design) = (Workdir::new(), scenario.split_once('/').unwrap().0);
    let show =
        |name: &str| workdir.run(&format!("show {name}")).stdout.parse::<toml::Table>().unwrap();
    let (mut model, mut real) = (show(scenario), show(&format!("sql/{design}-design")));
    let strings =
        |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| toml::Value::from(*line)));
    real["setup"] = [model["setup"].as_array().unwrap().clone(), strings(more)].concat().into();
    let mut actors = model["actors"].as_table().unwrap().clone();
    actors.retain(|name, _| name != "reader");
    actors.extend((!listener.is_empty()).then(|| ("listener".into(), strings(listener).into())));
    real["actors"] = actors.into();
    for &level in levels {
        for table in [&mut model, &mut real] {
            let settings = table.entry("settings").or_insert(toml::Table::new().into());
            settings.as_table_mut().unwrap().insert("isolation".into(), level.into());
        }
        workdir.write("model.toml", model.to_string());
        let expected = workdir.run("check model.toml --format json").violated();
        let found = check(&real.to_string()).violated();
        for property in properties {
            assert_eq!(
                found.contains(*property),
                expected.contains(*property),
                "{property} in {scenario} at {level}"
            );
        }
    }
}

#[test]
fn tree_has_the_races_of_its_model() {
    needs_postgres!();
    let properties = [
        "acyclic",
        "cache-agrees",
        "live-parent",
        "max-depth",
        "enacted-stays",
        "history-complete",
        "undo-is-safe",
    ];
    let plain = [
        "opposite-moves",
        "cycle-through-children",
        "move-against-retire",
        "add-against-block",
        "add-during-move",
        "two-moves-of-one-unit",
        "move-against-enact",
        "rebuild-against-move",
        "undo-against-move",
        "undo-under-deprecated",
        "undo-after-later-move",
    ];
    // Each check takes some seconds, so only the first races also get one of the other levels.
    let mut others = LEVELS[1..].iter().copied().cycle().take(4);
    for race in plain {
        let levels = Vec::from_iter([LEVELS[0]].into_iter().chain(others.next()));
        compare(&format!("tree/{race}"), &properties, &[], &[], &levels);
    }
    compare("tree/depth-exceeded", &properties, &["limit the depth to 2"], &[], &LEVELS);
    compare("tree/advisory-lock", &properties, &["use advisory-lock"], &[], &LEVELS);
    compare("tree/lock-unit-and-parent", &properties, &["use lock-unit-and-parent"], &[], &LEVELS);
}

#[test]
fn any_build_follows_a_design_on_a_server() {
    needs_postgres!();
    let workdir = Workdir::new();
    workdir.on_server("replay tree/opposite-moves --html race.html").exits(0).says("It happens on");
    assert!(workdir.read("race.html").contains("The server then holds"));
    workdir.on_server("conform outbox/one-move --schedules 3 --junit out.xml").exits(0);
    assert!(workdir.read("out.xml").contains("3 schedules"));
}

#[test]
fn outbox_has_the_races_of_its_model() {
    needs_postgres!();
    for race in ["opposite-moves", "add-during-move", "two-moves-of-one-node"] {
        compare(&format!("outbox/{race}"), &["tree-sound", "event-iff-move"], &[], &[], &LEVELS);
    }
    let deliveries: [(_, &[_]); 7] = [
        ("one-move", &["1 rightly"]),
        ("stale-insert", &["1 rightly"]),
        ("scope-misses-to", &["1 without-to"]),
        ("scope-misses-from", &["1 without-from"]),
        ("literal-statement", &["1 literally"]),
        ("reordered-moves", &["2 rightly", "1 rightly"]),
        ("duplicate-after-move-back", &["1 rightly", "2 rightly", "1 rightly"]),
    ];
    for (race, events) in deliveries {
        let lines = Vec::from_iter(events.iter().map(|event| format!("deliver event {event}")));
        let listener =
            Vec::from_iter(["after admin"].into_iter().chain(lines.iter().map(String::as_str)));
        compare(&format!("outbox/{race}"), &["converges", "never-wider"], &[], &listener, &LEVELS);
    }
}
