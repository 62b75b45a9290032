//! `outbox` and `tree` agree with what a real PostgreSQL did, at each isolation level.

use reparent_checker::{Options, ScenarioResult, Status, Verdict, check};
use reparent_scenarios::{Overrides, Scenario, Variant};

use crate::{bundled, plan, plan_with};

const LEVELS: [&str; 3] = ["read-committed", "repeatable-read", "serializable"];

/// The levels at which a property is violated.
type Levels = [bool; 3];
const ALL: Levels = [true; 3];
const NONE: Levels = [false; 3];
const BELOW_SERIALIZABLE: Levels = [true, true, false];
const READ_COMMITTED: Levels = [true, false, false];
const REPEATABLE_READ: Levels = [false, true, false];

fn check_at(scenario: &Scenario, level: &str, overrides: &Overrides) -> ScenarioResult {
    let mut scenario = scenario.clone();
    scenario.settings.retain(|setting| setting.name.value != "isolation");
    scenario.settings.push(reparent::Setting::word("isolation", level));
    let result = check(plan_with(&scenario, overrides).unwrap(), &Options::default());
    assert!(result.coverage.is_exhaustive(), "{} at {level}: {:?}", scenario.name, result.coverage);
    result
}

/// Each row is a bundled scenario, what is turned on in it, a property, and where that is violated.
fn assert_table(protocol: &str, table: &[(&str, &[&str], &str, Levels)]) {
    for &(name, with, property, expected) in table {
        let scenario = bundled(protocol)
            .find(|scenario| scenario.name == format!("{protocol}/{name}"))
            .unwrap();
        let overrides = Overrides {
            with: with.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        let verdict =
            |level| check_at(&scenario, level, &overrides).property(property).unwrap().verdict;
        let expected =
            expected.map(|violated| if violated { Verdict::Violated } else { Verdict::Holds });
        assert_eq!(LEVELS.map(verdict), expected, "{property} in {name} with {with:?}");
    }
}

#[test]
fn outbox_fails_where_it_did_and_each_smallest_fix_holds() {
    assert_table(
        "outbox",
        &[
            ("one-move", &[], "converges", NONE),
            ("redelivery", &[], "converges", NONE),
            ("crashes", &[], "converges", NONE),
            ("literal-statement", &[], "converges", ALL),
            ("literal-statement", &["case-for-equal-path"], "converges", NONE),
            ("duplicate-after-move-back", &[], "converges", ALL),
            ("duplicate-after-move-back", &["inbox"], "converges", NONE),
            ("reordered-moves", &["inbox"], "converges", ALL),
            ("reordered-moves", &["in-order"], "converges", NONE),
            ("reordered-ancestor", &["inbox"], "converges", ALL),
            ("reordered-ancestor", &["in-order"], "converges", NONE),
            ("two-workers", &[], "converges", ALL),
            ("two-workers", &["in-order"], "converges", NONE),
            ("stale-insert", &[], "converges", ALL),
            ("stale-insert", &["mirror"], "converges", NONE),
            ("stale-insert-to-stranger", &[], "never-foreign", ALL),
            ("stale-insert-to-stranger", &["mirror"], "never-foreign", ALL),
            ("stale-insert-to-stranger", &["mirror", "fence"], "never-foreign", NONE),
            ("stale-insert", &[], "never-foreign", ALL),
            ("stale-insert", &["mirror", "fence"], "never-foreign", NONE),
            ("row-for-former-owner", &[], "never-foreign", ALL),
            ("row-for-former-owner", &["fence"], "never-foreign", NONE),
            ("stale-insert", &["share-mirror"], "converges", REPEATABLE_READ),
            ("window", &[], "never-wider", ALL),
            ("window", &["fence"], "never-wider", NONE),
            ("scope-misses-to", &[], "drains", ALL),
            ("scope-misses-from", &[], "drains", NONE),
            ("scope-misses-from", &[], "converges", ALL),
            ("add-during-move", &[], "tree-sound", BELOW_SERIALIZABLE),
            ("add-during-move", &["counter"], "tree-sound", NONE),
            ("opposite-moves", &[], "tree-sound", BELOW_SERIALIZABLE),
            ("opposite-moves", &["counter"], "tree-sound", NONE),
            ("opposite-moves", &["advisory-lock"], "tree-sound", REPEATABLE_READ),
            ("two-moves-of-one-node", &[], "event-iff-move", READ_COMMITTED),
            ("two-moves-of-one-node", &["counter"], "event-iff-move", NONE),
            ("independent-moves", &[], "drains", NONE),
            ("all-but-the-fence", &[], "converges", NONE),
        ],
    );
}

#[test]
fn tree_fails_where_it_did_and_each_smallest_fix_holds() {
    let write_skews = [
        ("opposite-moves", "acyclic"),
        ("cycle-through-children", "acyclic"),
        ("cycle-vanishes", "view-complete"),
        ("move-against-retire", "live-parent"),
        ("add-against-block", "live-parent"),
        ("depth-exceeded", "max-depth"),
        ("undo-under-deprecated", "live-parent"),
    ];
    for (name, property) in write_skews {
        assert_table(
            "tree",
            &[(name, &[], property, BELOW_SERIALIZABLE), (name, &["counter"], property, NONE)],
        );
    }
    assert_table(
        "tree",
        &[
            ("before-trigger", &[], "acyclic", BELOW_SERIALIZABLE),
            ("opposite-moves", &["lock-unit-and-parent"], "acyclic", NONE),
            ("lock-unit-and-parent", &[], "acyclic", BELOW_SERIALIZABLE),
            ("advisory-lock", &[], "acyclic", REPEATABLE_READ),
            ("two-moves-of-one-unit", &[], "history-complete", READ_COMMITTED),
            ("two-moves-of-one-unit", &["lock-unit"], "history-complete", NONE),
            ("move-against-enact", &[], "enacted-stays", READ_COMMITTED),
            ("move-against-enact", &["guarded-update"], "enacted-stays", NONE),
            ("rebuild-against-move", &[], "cache-agrees", READ_COMMITTED),
            ("rebuild-against-move", &["counter"], "cache-agrees", READ_COMMITTED),
            ("rebuild-against-move", &["counter", "version-guard"], "cache-agrees", NONE),
            ("undo-after-later-move", &[], "undo-is-safe", ALL),
            ("undo-after-later-move", &["latest-only"], "undo-is-safe", NONE),
            ("undo-against-move", &["latest-only"], "undo-is-safe", READ_COMMITTED),
            ("undo-against-move", &["latest-only", "counter"], "undo-is-safe", NONE),
        ],
    );
}

/// Each scenario, level and property that the hardened design does not hold.
fn hardened_failures(protocol: &str) -> Vec<String> {
    let overrides = Overrides { variant: Some(Variant::Hardened), ..Default::default() };
    let mut failures = Vec::new();
    for scenario in
        bundled(protocol).filter(|s| !s.slow && s.with.is_empty() && s.without.is_empty())
    {
        for level in LEVELS {
            let result = check_at(&scenario, level, &overrides);
            assert!(result.ignored.is_empty());
            let failed = result.properties.iter().filter(|found| found.verdict != Verdict::Holds);
            failures.extend(
                failed.map(|found| format!("{} {level} {}", scenario.name, found.property.name)),
            );
        }
    }
    failures
}

#[test]
fn hardened_outbox_fails_only_where_a_transaction_outlives_the_move() {
    assert_eq!(
        hardened_failures("outbox"),
        [
            "outbox/hardened-late-delete read-committed never-wider",
            "outbox/hardened-late-delete repeatable-read never-wider",
            "outbox/hardened-late-delete serializable never-wider",
            "outbox/hardened-old-snapshot repeatable-read never-wider",
            "outbox/hardened-old-snapshot serializable never-wider",
        ]
    );
}

#[test]
fn hardened_tree_holds_everything_at_every_level() {
    assert_eq!(hardened_failures("tree"), [""; 0]);
}

#[test]
fn a_read_that_needs_two_services_at_once_is_not_split_into_parts() {
    // Only if both listeners have run does the old owner read nothing, while the mover's script goes on.
    let text = r#"
protocol = "outbox"
setup = ["add a", "add b", "add t under a", "insert r at t"]
actors.admin = ["move t under b", "read as a => rows"]
settings.services = 2
expect = { never-wider = "violated", results = "violated" }
"#;
    assert_eq!(check(plan(text), &Options::default()).status(), Status::AsExpected);
}

#[test]
fn an_open_serializable_transaction_has_few_states_however_often_others_commit() {
    let text = r#"
protocol = "outbox"
setup = ["add a", "add b", "add t under a", "insert r at t"]
actors = { admin = ["move t under b", "move t under a"], app = ["insert s at a"] }
faults.duplicate = true
settings.isolation = "serializable"
"#;
    let options = Options { max_states: 20_000, ..Default::default() };
    assert_eq!(check(plan(text), &options).coverage.cut_short, None);
}
