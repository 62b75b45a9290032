//! A proof for any number of copies must be true of each number, and say so when it has none.

use std::cell::Cell;

use proptest::prelude::*;
use reparent_checker::{Options, Replayed, ScenarioResult, Verdict, check, replay};
use reparent_scenarios::to_toml;

use crate::generate::{STAMP, Size, for_all, scenarios};
use crate::{assert_inconclusive, plan};

#[test]
fn what_holds_for_any_number_holds_for_each_and_what_does_not_has_a_trace() {
    let size = Size { actors: 2, operations: 2, copies: 1, faults: 1 };
    let options = Options { max_states: 4_000, ..Default::default() };
    let (proved, refuted) = (Cell::new(0), Cell::new(0));
    for_all(20, scenarios(&STAMP, size), |text| {
        let with = |copies: &str| plan(&text.replace("p0 = 1", &format!("p0 = {copies}")));
        let any = check(with("'any'"), &options);
        prop_assume!(any.coverage.is_exhaustive());
        for copies in ["1", "2", "3"] {
            let bounded = check(with(copies), &options);
            for (any, bounded) in any.properties.iter().zip(&bounded.properties) {
                let verdicts = (any.verdict, bounded.verdict);
                prop_assert_ne!(verdicts, (Verdict::Holds, Verdict::Violated), "{} copies", copies);
                proved.set(proved.get() + u32::from(verdicts == (Verdict::Holds, Verdict::Holds)));
            }
        }
        for trace in any.properties.iter().filter_map(|found| found.trace.as_ref()) {
            let file = to_toml(&reparent_checker::pinned(trace, &any.scenario, &any.properties));
            let told = replay(plan(&file), None, &options);
            prop_assert!(matches!(told.outcome, Replayed::AsRecorded), "{}", file);
            refuted.set(refuted.get() + 1);
        }
        Ok(())
    });
    assert!(proved.get() > 0 && refuted.get() > 0, "{proved:?} {refuted:?}");
}

fn against(named: &str, many: &str) -> ScenarioResult {
    let actors = format!("actors = {{ one = [{named}], many = [{many}] }}");
    check(plan(&format!("protocol = 'unruly'\ncopies.many = 'any'\n{actors}")), &Options::default())
}

#[test]
fn a_violation_that_takes_more_copies_than_are_tried_is_not_a_pass() {
    let three = &against("'do tidy-up'", "'do climb-3'").properties[0];
    let actors = three.trace.iter().flat_map(|trace| &trace.steps).map(|step| &step.actor);
    assert_eq!(std::collections::BTreeSet::from_iter(actors).len(), 3);

    let nine = &against("'do tidy-up'", "'do climb-9'").properties[0];
    assert_eq!(nine.verdict, Verdict::Inconclusive);
    assert!(nine.note.as_ref().unwrap().contains("could not be proved"));
}

#[test]
fn a_quiet_property_is_judged_though_the_copies_never_all_finish() {
    let verdict = |named, many| against(named, many).properties[0].verdict;
    assert_eq!(verdict("'do make-a-mess', 'do tidy-up'", "'do set'"), Verdict::Holds);
    assert_eq!(verdict("'do tidy-up'", "'do make-a-mess'"), Verdict::Violated);
    // It is true, but only of states in which the copies have finished too.
    assert_eq!(verdict("'do set'", "'do make-a-mess', 'do tidy-up'"), Verdict::Inconclusive);
}

#[test]
fn after_orders_the_copies_and_the_named_actors() {
    let verdict = |named, many| against(named, many).properties[0].verdict;
    assert_eq!(verdict("'do set'", "'after one', 'do alarm-if-set'"), Verdict::Violated);
    assert_eq!(verdict("'after many', 'do alarm-if-set'", "'do set'"), Verdict::Violated);
    assert_eq!(verdict("'do alarm-if-set'", "'after one', 'do set'"), Verdict::Holds);
}

#[test]
fn what_has_no_bound_or_may_not_end_is_inconclusive() {
    assert_inconclusive(&against("'do set'", "'do count'"), "such as a higher count");
    assert_inconclusive(&against("'do set'", "'do draw-an-id'"), "draws an id");
    assert_inconclusive(&against("'do spin-if-set'", "'do set'"), "can loop");
}
