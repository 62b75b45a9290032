//! A violation that needs many like operations, such as one that takes emptying a bucket, may need
//! few once a setting is small. So it is looked for again, with new seeds, in such a world.

use reparent_scenarios::Located;

use super::flatten::{Flat, resolve};
use crate::processes::{ScheduledLine, ScriptLine};
use crate::run::{Goal, Incarnation, RunConfig, run};

/// How many seeds each small world is given.
const SEEDS: u64 = 2000;

/// Each small world in which a seed meets the `goal` that the `scheduled` lines of a `large` run have met, with that seed's run.
pub(super) fn worlds<'a>(
    large: &'a RunConfig,
    setup: &'a [Located<String>],
    scheduled: &[(Incarnation, ScheduledLine)],
    goal: Goal,
) -> impl Iterator<Item = (Flat, RunConfig)> + use<'a> {
    let scheduled = without_repeats(scheduled);
    let last = scheduled.last().map(|(incarnation, _)| *incarnation);
    let alone =
        scheduled.iter().filter(|(incarnation, _)| Some(*incarnation) == last).cloned().collect();
    let parts = [(alone, true), (scheduled.clone(), false), (scheduled, true)];
    let settings = large.plan.spec.scenario.settings.iter().enumerate();
    let tries = settings.flat_map(move |setting| parts.clone().map(|part| (setting, part)));
    tries.filter_map(move |((index, setting), (scheduled, keeps_time))| {
        let mut flat = Flat::new(large, &scheduled, goal.property, keeps_time);
        flat.scenario.setup = setup.to_vec();
        flat.scenario.settings[index] = setting.at_one()?;
        let plan = resolve(&large.plan, &flat.scenario)?;
        let meets_goal = |config: &RunConfig| {
            run(config.clone())
                .is_ok_and(|run| run.violations.iter().any(|found| goal.is_met_by(found)))
        };
        Some((flat, (0..SEEDS).map(|seed| RunConfig::new(&plan, seed)).find(meets_goal)?))
    })
}

/// The last of each operation, and the last two of the process that came last: its memory may matter.
fn without_repeats(
    scheduled: &[(Incarnation, ScheduledLine)],
) -> Vec<(Incarnation, ScheduledLine)> {
    let (mut kept, mut seen, mut of_last) = (Vec::new(), Vec::new(), 0);
    let last = scheduled.last().map(|(incarnation, _)| *incarnation);
    for (incarnation, entry) in scheduled.iter().rev() {
        let ScriptLine::Run(call) = &entry.line else { continue };
        of_last += usize::from(Some(*incarnation) == last);
        if Some(*incarnation) == last && of_last <= 2 || !seen.contains(&&call.call.text) {
            seen.push(&call.call.text);
            kept.push((*incarnation, entry.clone()));
        }
    }
    kept.reverse();
    kept
}
