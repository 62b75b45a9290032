//! `explain`.

use serde_json::{Value, json};

use crate::{RACE, Workdir};

pub(crate) const OLD_PARENT: &str = r#"
protocol = "stamp"
observed = ["META user: cascades to org-b", "bucket user/chat: cascades to org-a"]
setup = ["create org-a", "create org-b", "create user under org-a"]

[actors]
admin = ["move user under org-b"]
app = ["acquire user chat => admitted"]

[faults]
crash = 1
index-lag = true
stale-read = true
"#;

fn causes(json: &Value, key: &str) -> Vec<Value> {
    json["causes"].as_array().unwrap().iter().map(|cause| cause[key].clone()).collect()
}

#[test]
fn each_cause_has_a_trace_that_replays_a_sign_of_its_own_and_a_repair() {
    let workdir = Workdir::with("incident.toml", OLD_PARENT);
    let json = workdir.run("explain incident.toml --format json").exits(0).json();
    assert_eq!(causes(&json, "faults"), [json!(["crash"]), json!(["index-lag"])]);
    for file in causes(&json, "trace_file") {
        workdir
            .run(&format!("replay {}", file.as_str().unwrap()))
            .exits(0)
            .says("ends as recorded");
    }
    let signs = Vec::from_iter(causes(&json, "signs").iter().map(Value::to_string));
    assert!(signs[0].contains("admin crashed in `move user under org-b`"), "{signs:?}");
    assert!(signs[1].contains("`move user under org-b` by admin returned ok"), "{signs:?}");
    for repairs in causes(&json, "repairs") {
        assert!(repairs.to_string().contains("move user under org-b"), "{repairs}");
    }
}

#[test]
fn a_known_result_or_order_rules_causes_out() {
    let workdir =
        Workdir::with("ok.toml", OLD_PARENT.replace("org-b\"]\napp", "org-b => ok\"]\napp"));
    let json = workdir.run("explain ok.toml --format json").exits(0).json();
    assert_eq!(causes(&json, "faults"), [json!(["index-lag"])]);

    workdir.write("later.toml", OLD_PARENT.replace("app = [", "app = [\"after admin\", "));
    workdir.run("explain later.toml").exits(1).says("Nothing fits").says("a run ends with");
}

#[test]
fn a_cause_with_no_fault_comes_first() {
    let incident = r#"
protocol = "outbox"
observed = ["invoice at platform.org-a.tenant"]
setup = ["add platform", "add org-a under platform", "add org-b under platform", "add tenant under org-a"]
actors.admin = ["move tenant under org-b => ok"]
actors.app = ["insert invoice at tenant => ok"]
"#;
    let json =
        Workdir::with("row.toml", incident).run("explain row.toml --format json").exits(0).json();
    assert_eq!(causes(&json, "faults")[0], json!([]));
    assert_eq!(causes(&json, "situations")[0], json!(["stale-insert"]));
}

#[test]
fn a_search_that_is_cut_short_does_not_say_that_nothing_fits() {
    let workdir = Workdir::with("incident.toml", OLD_PARENT);
    let output = workdir.run("explain incident.toml --max-states 5").exits(3).says("Inconclusive");
    assert!(!output.stdout.contains("Nothing fits"));
}

#[test]
fn an_incident_needs_an_observation() {
    Workdir::with("race.toml", RACE).run("explain race.toml").exits(2).says("needs `observed`");
}
