//! Violations that lie inside a request, between a reply and the clock, or behind a level.

use reparent_checker::{Options, ScenarioResult, Verdict, check};

use crate::plan;

/// The verdict on a scenario, which is the same with the reductions off.
fn verdict(text: &str) -> Verdict {
    let [reduced, plain] = [true, false].map(|reduce| {
        let options = Options { reduce, ..Default::default() };
        check(plan(&format!("protocol = 'unruly'\n{text}")), &options).properties[0].verdict
    });
    assert_eq!(reduced, plain, "{text}");
    reduced
}

#[test]
fn a_query_and_a_batch_see_half_of_a_transaction_until_it_returns() {
    for read in ["query", "batch"] {
        let reader = format!("'do alarm-if-{read}-has-only-the-first'");
        assert_eq!(
            verdict(&format!("actors = {{ a = ['do write-a-pair'], b = [{reader}] }}")),
            Verdict::Violated
        );
        assert_eq!(verdict(&format!("actors.a = ['do write-a-pair', {reader}]")), Verdict::Holds);
    }
}

#[test]
fn time_passes_between_a_reply_and_the_clock() {
    for other in ["'do set', 'wait 2s'", "'do set-and-sleep'"] {
        assert_eq!(
            verdict(&format!("actors = {{ a = ['do alarm-if-unset-yet-late'], b = [{other}] }}")),
            Verdict::Violated
        );
    }
    assert_eq!(
        verdict("actors = { a = ['do alarm-if-unset-yet-late'], b = ['do set'] }"),
        Verdict::Holds
    );
}

#[test]
fn time_passes_between_the_clock_and_a_first_request() {
    assert_eq!(
        verdict("actors = { a = ['do alarm-if-early-yet-set'], b = ['wait 2s', 'do set'] }"),
        Verdict::Violated
    );
}

#[test]
fn a_level_whose_promise_is_broken_hides_nothing() {
    let buyers = |copies| {
        format!("setup = ['do stock-up']\nactors.a = ['do alarm-if-sold-out']\ncopies.a = {copies}")
    };
    assert_eq!(verdict(&buyers(3)), Verdict::Holds);
    assert_eq!(verdict(&buyers(4)), Verdict::Violated);
}

#[track_caller]
fn assert_assumes(result: &ScenarioResult, words: &str, expected: bool) {
    let assumptions = &result.bounds.assumptions;
    assert_eq!(assumptions.iter().any(|text| text.contains(words)), expected, "{assumptions:?}");
}

const TWO_MOVES: &str = "protocol = 'outbox'
    setup = ['add a', 'add b', 'add c', 'add t under a', 'add u under a']
    actors = { x = ['move t under b'], y = ['move u under c'] }
    settings.isolation = 'serializable'
";

#[test]
fn the_bounds_name_retries_and_levels() {
    assert_assumes(
        &check(plan(TWO_MOVES), &Options::default()),
        "40001 or 40P01 is run again",
        true,
    );
    let stamp = plan("protocol = 'stamp'\nsetup = ['create a']\nactors.x = ['acquire a r']");
    for reduce in [true, false] {
        let options = Options { reduce, ..Default::default() };
        assert_assumes(&check(stamp.clone(), &options), "`tk` is taken never to run out", reduce);
    }
}

#[test]
fn a_needless_serialization_failure_is_tried_unless_the_bounds_say_otherwise() {
    let faults = |result: &ScenarioResult| {
        Vec::from_iter(result.bounds.faults.iter().map(|(fault, _)| fault.name))
    };
    let usual = check(plan(TWO_MOVES), &Options::default());
    assert_eq!(faults(&usual), ["extra-abort"]);
    let without = check(plan(&format!("{TWO_MOVES}faults.extra-abort = 0")), &Options::default());
    assert_eq!(faults(&without), [""; 0]);
    assert_assumes(&without, "`extra-abort` never strikes", true);
}
