//! Taking each lock, transaction and isolation level out of a team's code in turn.

use indexmap::IndexMap;
use reparent_checker::{Coverage, ScenarioResult, Verdict};
use reparent_postgres::Host;
use reparent_reports::study::{Weakening, Witness};
use reparent_scenarios::{Change, ChangeKind, Error, RESULTS, Scenario};

use super::trial::{Limits, Trial, changed, unpinned};
use crate::output::Progress;

/// The kinds of change, under the names that `--rule` takes.
pub(crate) const WEAKENINGS: [(&str, ChangeKind); 5] = [
    ("drop-locking-clause", ChangeKind::DropLockingClause),
    ("drop-lock", ChangeKind::DropLock),
    ("drop-transaction", ChangeKind::DropTransaction),
    ("repeatable-read", ChangeKind::RepeatableRead),
    ("read-committed", ChangeKind::ReadCommitted),
];

/// What comes of each change that `is_wanted`, over all the scenarios whose code it is to.
pub(crate) fn weaken_each(
    scenarios: &[Scenario],
    is_wanted: &mut dyn FnMut(&Change) -> bool,
    host: &Host,
    limits: &Limits,
) -> Result<Vec<Weakening>, Error> {
    let mut all = IndexMap::<Change, Option<Weakening>>::new();
    let mut unchecked = Vec::new();
    let progress = Progress::new(None, "changes");
    for scenario in scenarios {
        let trial = Trial::load(&unpinned(scenario), host)?;
        let baseline = trial.check(limits)?;
        // Only a whole search has met every statement, and shown what holds.
        if let Some(why) = &baseline.coverage.cut_short {
            let undecided = Some(format!("the check of {} is inconclusive: {why}", scenario.name));
            unchecked.push(Weakening { change: None, catches: Vec::new(), undecided });
            continue;
        }
        for change in trial.0.weakenings() {
            let blank =
                Weakening { change: Some(change.clone()), catches: Vec::new(), undecided: None };
            let entry =
                all.entry(change).or_insert_with_key(|change| is_wanted(change).then_some(blank));
            if let Some(weakening) = entry {
                weaken(weakening, &trial, &baseline, limits)?;
                progress.advance();
            }
        }
    }
    let mut all = Vec::from_iter(all.into_values().flatten().chain(unchecked));
    for Weakening { catches, .. } in &mut all {
        catches.sort_by_key(|catch| catch.trace.steps.len());
        let mut seen = std::collections::HashSet::new();
        catches.retain(|catch| seen.insert(catch.property.clone()));
    }
    Ok(all)
}

fn weaken(
    weakening: &mut Weakening,
    trial: &Trial,
    baseline: &ScenarioResult,
    limits: &Limits,
) -> Result<(), Error> {
    if limits.is_over() {
        weakening.undecided = Some(Coverage::INTERRUPTED.into());
        return Ok(());
    }
    let weakened = trial.with(&changed(trial.scenario(), weakening.change.as_slice()))?;
    let result = match weakened.check(limits) {
        Ok(result) => result,
        Err(error) => {
            weakening.undecided.get_or_insert(format!("the code cannot run so: {error}"));
            return Ok(());
        }
    };
    let is_broken = !weakened.0.behaviour().succeeded.is_superset(&trial.0.behaviour().succeeded);
    let broken = is_broken.then(|| "an operation then never succeeds".into());
    weakening.undecided =
        weakening.undecided.take().or(result.coverage.cut_short.clone()).or(broken);
    // A scenario's own assertions on results do not count, as for any protocol.
    let has_held = |catch: &Witness| {
        catch.property != RESULTS.name
            && baseline.property(&catch.property).is_some_and(|it| it.verdict == Verdict::Holds)
    };
    weakening.catches.extend(Witness::all(&result).filter(has_held));
    Ok(())
}
