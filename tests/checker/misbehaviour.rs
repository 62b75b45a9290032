//! A search that is cut short, or a protocol that misbehaves, must never pass.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reparent_checker::{MemoryLimit, Options, Status, Verdict, check};

use crate::{assert_inconclusive, plan};

fn unruly(op: &str) -> std::sync::Arc<reparent_model::Plan> {
    plan(&format!("protocol = 'unruly'\n[actors]\na = ['do {op}']\nb = ['do set']"))
}

#[test]
fn a_well_behaved_operation_passes() {
    assert_eq!(check(unruly("set"), &Options::default()).properties[0].verdict, Verdict::Holds);
}

#[test]
fn a_panic_is_reported_by_both_runners() {
    let (plan, why) = (unruly("panic-if-set"), "`panic-if-set` panicked: it was set");
    assert_inconclusive(&check(plan.clone(), &Options::default()), why);
    assert_inconclusive(&reparent_sim::simulate(&plan, &Default::default()).unwrap(), why);
}

#[test]
fn an_operation_that_is_not_deterministic_is_reported() {
    for op in ["read-a-static", "await-elsewhere", "leak-from-a-summary"] {
        assert_inconclusive(
            &check(unruly(op), &Options::default()),
            &format!("`{op}` is not deterministic"),
        );
    }
}

#[test]
fn a_malformed_request_is_reported_though_the_operation_ignores_its_reply() {
    for (op, why) in [("query-no-index", "has no index"), ("read-no-stream", "has no stream")] {
        assert_inconclusive(&check(unruly(op), &Options::default()), why);
        assert_inconclusive(
            &reparent_sim::simulate(&unruly(op), &Default::default()).unwrap(),
            why,
        );
    }
}

#[test]
fn an_endless_operation_is_reported() {
    let options = Options { max_states: 10, ..Default::default() };
    assert_inconclusive(&check(unruly("loop"), &options), "limit of 10 states");
}

#[test]
fn a_run_that_can_never_go_quiet_is_reported_though_others_do() {
    assert_inconclusive(
        &check(unruly("spin-if-set"), &Options::default()),
        "some runs can never go quiet",
    );
}

const RACE: &str = r#"
    protocol = "stamp"
    setup = ["create a", "create b", "create u under a", "acquire u r"]
    actors = { admin = ["move u under b"], app = ["slow-acquire u r"] }
"#;

#[test]
fn a_search_that_is_one_state_short_is_inconclusive() {
    let (plan, mut options) = (plan(RACE), Options::default());
    let reparent_checker::Effort::States(all) = check(plan.clone(), &options).coverage.effort
    else {
        panic!("a check counts states")
    };
    options.max_states = all;
    assert_eq!(check(plan.clone(), &options).status(), Status::AsExpected);
    for limit in [0, 1, all - 1] {
        options.max_states = limit;
        assert_inconclusive(&check(plan.clone(), &options), "limit of");
    }
}

#[test]
fn a_search_that_runs_out_of_time_is_inconclusive() {
    let options = Options { timeout: Some(Duration::ZERO), ..Default::default() };
    assert_inconclusive(&check(plan(RACE), &options), "ran out of time");
}

#[test]
fn memory_that_grows_past_the_limit_stops_a_search_and_memory_held_before_does_not() {
    static GROWING: AtomicU64 = AtomicU64::new(0);
    let (plan, mut options) = (plan(RACE), Options::default());
    let resident = || GROWING.fetch_add(1_000_000, Ordering::Relaxed);
    options.memory = Some(MemoryLimit { bytes: 5_000_000, resident });
    assert_inconclusive(&check(plan.clone(), &options), "memory limit of 5.0 MB");
    options.memory = Some(MemoryLimit { bytes: 5_000_000, resident: || 9_000_000 });
    assert_eq!(check(plan.clone(), &options).status(), Status::AsExpected);
}

/// By all that random runs see, the read is ample. Only the search itself finds that it is not.
#[test]
fn a_change_that_no_random_run_meets_is_not_reduced_away() {
    let text = "protocol = 'unruly'\nactors = { a = ['do gamble'], b = ['do alarm-if-set'] }";
    let result = check(plan(text), &Options::default());
    assert_eq!(result.properties[0].verdict, Verdict::Violated);
}
