//! `conform`: a second opinion on a check, from the actors running freely on a plain database.
//!
//! The runs here have no pauses, no chosen order and no simulated values, and use none of the search's
//! knowledge. So they can show an order that the search does not know it has left out.

mod plain;
mod relay;
mod round;
mod serial;
mod timing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use itertools::Itertools;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::judge::serial::Endings;
use reparent_apps::judge::{self, shape};
use reparent_apps::time::real_time;
use reparent_checker::{Options, Violation};
use reparent_reports::views::conform::{FreeEnding, FreeRuns};
use reparent_scenarios::Error;

use self::plain::Plain;
use self::round::Actors;
use self::serial::FreeSerial;
use self::timing::Timing;
use crate::connect::host::Host;
use crate::graph::tables::Data;
use crate::load::Fixture;
use crate::plan::Plan;
use crate::sandbox::schema::Columns;
use crate::search::loaded::Loaded;
use crate::search::semantics::Semantics;

/// Once one difference has come up so often, more runs would add little.
const ENOUGH: u64 = 3;

/// How the free runs are made.
pub struct Shaking<'a> {
    /// How long they go on.
    pub duration: Duration,
    /// What decides their delays. The operating system has a say in each run too.
    pub seed: u64,
    /// Called after each.
    pub progress: &'a dyn Fn(),
}

/// What the check has found.
struct Checked {
    violated: BTreeSet<String>,
    /// `None` unless it has tried every run.
    endings: Option<BTreeSet<(Endings, Data)>>,
    /// The columns in which it has seen the clock or chance make a difference.
    varying: Columns,
    uses_clock: bool,
}

/// Checks `plan` within the limits of `options`, runs it freely, and compares the two.
pub fn conform(
    plan: &Plan,
    host: &Host,
    options: &Options,
    shaking: &Shaking<'_>,
) -> Result<FreeRuns, Error> {
    let scenario = &plan.spec.scenario;
    if let Some(change) = scenario.sql.changes.first() {
        let why = "`conform` runs the code as it is, so make these `changes` in the code itself";
        return Err(Error::new(why).at(change.line).within(&scenario.name));
    }
    let mut found = FreeRuns { scenario: scenario.name.clone(), ..FreeRuns::default() };
    match compare(plan, host, options, shaking, &mut found) {
        Err(Failure::Input(error)) => return Err(error.within(&scenario.name)),
        Err(failure) => found.cut_short = Some(failure.to_string()),
        Ok(()) => {}
    }
    Ok(found)
}

fn compare(
    plan: &Plan,
    host: &Host,
    options: &Options,
    shaking: &Shaking<'_>,
    found: &mut FreeRuns,
) -> Result<()> {
    // A copy, since a setup that is run again would draw other random values. The free runs have the real clock.
    let mut plain = None;
    let copy =
        &mut |fixture: &mut Fixture| Plain::new(fixture, plan).map(|copy| plain = Some(copy));
    let loaded = Loaded::at(real_time(), plan.clone(), host, copy)?;
    let uses_clock = || loaded.with(|semantics| Ok(semantics.sandbox.uses_clock()));
    uses_clock()?;
    let mut actors = Actors::new(plan, plain.expect("a database that has loaded has been copied"));
    let screening =
        loaded.unless_wrong(reparent_checker::screen(loaded.model(options), options, false))?;
    // Free runs really wait, so they wait only for as long as the check has seen a need to.
    let longest_sleep = loaded.with(|Semantics { sandbox, .. }| {
        Ok(sandbox.histories.unsimulated().is_empty().then(|| sandbox.histories.longest_sleep()))
    })?;
    actors.linger =
        longest_sleep.map_or(actors.linger, |micros| Duration::from_micros(micros as u64));
    let is_whole = screening.coverage.is_exhaustive();
    let (endings, varying) = loaded.endings()?;
    found.cut_short =
        screening.coverage.cut_short.map(|why| format!("the check has no verdict, since {why}"));
    let violated = screening.unexplained.iter().map(|property| property.name.to_string()).collect();
    let checked = Checked {
        violated,
        endings: is_whole.then_some(endings),
        varying,
        uses_clock: uses_clock()?,
    };
    run_freely(&mut actors, &checked, shaking, found)
}

fn run_freely(
    actors: &mut Actors<'_>,
    checked: &Checked,
    shaking: &Shaking<'_>,
    found: &mut FreeRuns,
) -> Result<()> {
    let plan = actors.plan;
    let mut serial = FreeSerial::new(actors)?;
    let mut varying = checked.varying.clone();
    varying.extend(serial::varying_columns(actors, checked.uses_clock)?);
    let masked = |actors: &Actors<'_>, (endings, data): &(Endings, Data)| {
        (endings.clone(), actors.plain.masked(data, &varying))
    };
    let known = checked
        .endings
        .as_ref()
        .map(|all| BTreeSet::from_iter(all.iter().map(|ending| masked(actors, ending))));
    found.checked_endings = known.as_ref().map(BTreeSet::len);
    let (mut timing, began) = (Timing::new(shaking.seed), Instant::now());
    let (mut seen, mut differences) = (BTreeSet::new(), BTreeMap::new());
    while found.runs == 0 || began.elapsed() < shaking.duration {
        let run = actors.race(&mut timing)?;
        let mut violations = run.violations;
        if !run.is_stuck {
            violations.extend(run.tree.iter().flat_map(|tree| shape::violations(&tree.rows)));
            let runs = &mut serial.on(actors);
            violations.extend(judge::serial::violations(
                plan,
                runs,
                &run.endings,
                run.tree.as_deref(),
            )?);
        }
        let is_news = |violation: &Violation| {
            plan.judges(&violation.property.name)
                && !checked.violated.contains(&*violation.property.name)
        };
        let violations = Vec::from_iter(
            violations
                .into_iter()
                .filter(is_news)
                .unique_by(|violation| violation.property.clone()),
        );
        let ending = masked(actors, &(run.endings, run.data.clone()));
        let is_unknown =
            !run.is_stuck && known.as_ref().is_some_and(|known| !known.contains(&ending));
        seen.insert(ending.clone());
        (found.runs, found.endings) = (found.runs + 1, seen.len());
        (shaking.progress)();
        if is_unknown || !violations.is_empty() {
            let (results, changes) = (results(plan, &ending.0), actors.plain.described(&run.data));
            let index = *differences.entry(ending).or_insert_with(|| {
                let violates = violations
                    .into_iter()
                    .map(|violation| (violation.property.name.to_string(), violation.message));
                found.differences.push(FreeEnding {
                    count: 0,
                    is_unknown,
                    violates: violates.collect(),
                    results,
                    changes,
                });
                found.differences.len() - 1
            });
            found.differences[index].count += 1;
            if found.differences[index].count == ENOUGH {
                break;
            }
        }
        if run.is_stuck {
            found.cut_short.get_or_insert("a run has waited for ever".into());
            break;
        }
    }
    Ok(())
}

/// Such as ``alice's `move a under b` ends as 40P01 (a deadlock)``.
fn results(plan: &Plan, endings: &Endings) -> Vec<String> {
    let all = judge::serial::each(endings);
    all.map(|(process, ending)| {
        let (actor, call) = (&plan.processes[process].1, &plan.call(process, ending.line).text);
        format!("{actor}'s `{call}` ends as {}", ending.outcome.in_full())
    })
    .collect()
}
