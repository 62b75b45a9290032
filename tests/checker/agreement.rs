//! Different ways of running one scenario must agree.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use reparent_checker::{self as check, Options, Replayed, Status, Verdict};
use reparent_scenarios::to_toml;

use crate::enumerate::enumerate;
use crate::generate::{OUTBOX, STAMP, Size, TREE, Vocabulary, for_all, scenarios};
use crate::plan;

const TINY: Size = Size { actors: 2, operations: 1, copies: 1, faults: 1 };
const SMALL: Size = Size { actors: 3, operations: 2, copies: 2, faults: 2 };

fn options(reduce: bool) -> Options {
    let mut options = Options::default();
    (options.reduce, options.max_states) = (reduce, 15_000);
    options
}

/// The survey of a scenario, which is set aside if it is too large and only then.
fn survey(text: &str, reduce: bool) -> Result<check::Survey, TestCaseError> {
    check::survey(plan(text), &options(reduce)).map_err(|why| {
        if why.contains("limit of") { TestCaseError::reject(why) } else { TestCaseError::fail(why) }
    })
}

/// A scenario that is too large is set aside, which must not take a whole feature out of the test.
fn assert_covers(words: &Vocabulary, compared: &str) {
    let faults =
        crate::definition(words.protocol).catalog.faults.iter().map(|fault| format!("{fault} ="));
    for feature in
        ["wait ", "after ", "restart", "violated ="].map(String::from).into_iter().chain(faults)
    {
        assert!(compared.contains(&feature), "no scenario with `{feature}` has been compared");
    }
}

fn agrees_with_enumeration(words: &'static Vocabulary, cases: u32) {
    let compared = RefCell::new(String::new());
    for_all(cases, scenarios(words, TINY), |text| {
        let plain =
            enumerate(&plan(text), 1_500).ok_or(TestCaseError::reject("too many schedules"))?;
        let survey = survey(text, true)?;
        prop_assert_eq!(&survey.endings, &plain.endings);
        let violated: BTreeSet<_> =
            survey.violations.iter().map(|(property, _)| property.clone()).collect();
        prop_assert_eq!(violated, plain.violated);
        let unexplained = survey.violations.iter().filter(|(_, explained)| !explained);
        prop_assert_eq!(
            BTreeSet::from_iter(unexplained.map(|(property, _)| property.clone())),
            plain.unexplained
        );
        compared.borrow_mut().push_str(text);
        Ok(())
    });
    assert_covers(words, &compared.into_inner());
}

fn reductions_change_nothing(words: &'static Vocabulary, cases: u32) {
    let compared = RefCell::new(String::new());
    for_all(cases, scenarios(words, SMALL), |text| {
        let plain = survey(text, false)?;
        prop_assert_eq!(&plain, &survey(text, true)?);
        // Only a check, which keeps no endings, explores independent parts one at a time.
        let checked = check::check(plan(text), &options(true)).properties;
        let violated = checked.iter().filter(|found| found.verdict != Verdict::Holds);
        let violated: BTreeSet<_> = violated.map(|found| found.property.name.clone()).collect();
        prop_assert_eq!(
            violated,
            plain.violations.iter().map(|(property, _)| property.clone()).collect()
        );
        compared.borrow_mut().push_str(text);
        Ok(())
    });
    assert_covers(words, &compared.into_inner());
}

fn simulated_runs_are_checked_runs(words: &'static Vocabulary, cases: u32) {
    for_all(cases / 2, scenarios(words, SMALL), |text| {
        let (survey, plan) = (survey(text, true)?, plan(text));
        for seed in 0..30 {
            let ending = reparent_sim::ending(&plan, seed).map_err(TestCaseError::fail)?;
            prop_assert!(survey.endings.contains(&ending), "seed {seed} ends in {ending:#?}");
        }
        Ok(())
    });
}

fn violations_replay_from_their_files(words: &'static Vocabulary, cases: u32) {
    for_all(cases / 2, scenarios(words, SMALL), |text| {
        let checked = check::check(plan(text), &options(true));
        prop_assume!(checked.coverage.is_exhaustive());
        let seeds = reparent_sim::Options { seeds: Some(30), ..Default::default() };
        let simulated = reparent_sim::simulate(&plan(text), &seeds)?;
        for result in [&checked, &simulated] {
            for found in &result.properties {
                prop_assert_ne!(found.verdict, Verdict::Inconclusive, "{}", found.property.name);
                let Some(trace) = &found.trace else { continue };
                prop_assert_eq!(
                    checked.property(&found.property.name).unwrap().verdict,
                    Verdict::Violated
                );
                let file = to_toml(&reparent_checker::pinned(
                    trace,
                    &result.scenario,
                    &checked.properties,
                ));
                let replay = check::replay(plan(&file), None, &options(true));
                prop_assert!(
                    matches!(replay.outcome, Replayed::AsRecorded),
                    "{file}\n{:?}",
                    replay.outcome
                );
                let again = check::check(plan(&file), &options(true));
                prop_assert_eq!(again.status(), Status::AsExpected, "{}", file);
            }
        }
        Ok(())
    });
}

macro_rules! agreement {
    ($($module:ident: $words:expr, $cases:expr;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn endings_and_verdicts_equal_those_of_a_plain_enumeration() {
                agrees_with_enumeration(&$words, $cases);
            }

            #[test]
            fn reductions_change_no_ending_verdict_or_situation() {
                reductions_change_nothing(&$words, $cases);
            }

            #[test]
            fn every_simulated_run_ends_where_a_checked_run_does() {
                simulated_runs_are_checked_runs(&$words, $cases);
            }

            #[test]
            fn every_violation_is_confirmed_and_replays_from_its_file() {
                violations_replay_from_their_files(&$words, $cases);
            }
        }
    )*};
}

agreement! {
    stamp: STAMP, 100;
    outbox: OUTBOX, 40;
    tree: TREE, 80;
}

#[test]
fn this_build_can_simulate() {
    if let Err(remedy) = reparent_sim::available() {
        panic!("a RUSTFLAGS variable has replaced the flags in .cargo/config.toml, so {remedy}");
    }
}
