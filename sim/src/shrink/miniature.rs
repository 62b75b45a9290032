//! A violation that needs many like operations, such as one that takes emptying a bucket, may need
//! few once a setting is small. So it is looked for again, with new seeds, in such a world.

use reparent_model::Protocol;
use reparent_model::runner::Defect;
use reparent_model::story::Story;

use super::flatten::Flat;
use super::{Shrinker, resolve, shrink};
use crate::cast::{Cue, Task};
use crate::run::{Goal, Life, Order, run};

/// How many seeds each small world is given.
const SEEDS: u64 = 2000;

impl<P: Protocol> Shrinker<P> {
    pub(super) fn tell_in_miniature(&self, explained: bool) -> Result<Option<Story>, Defect> {
        let goal = Goal { explained: Some(explained), ..self.goal };
        let cues = without_repeats(&self.best.record.cues);
        let last = cues.last().map(|(life, _)| *life);
        let alone: Vec<_> = cues.iter().filter(|(life, _)| Some(*life) == last).cloned().collect();
        for (index, setting) in self.order.plan.scenario.settings.iter().enumerate() {
            let Some(least) = setting.at_one() else { continue };
            for (cues, keeps_time) in [(&alone, true), (&cues, false), (&cues, true)] {
                let mut flat = Flat::new(&self.order, cues, goal.property, keeps_time);
                flat.scenario.setup.clone_from(&self.setup);
                flat.scenario.settings[index] = least.clone();
                let Some(plan) = resolve(&self.order.plan, &flat.scenario) else { continue };
                let meets_goal = |order: &Order<P>| {
                    run(order.clone())
                        .is_ok_and(|run| run.violations.iter().any(|found| goal.is_met_by(found)))
                };
                if let Some(order) = (0..SEEDS).map(|seed| Order::new(&plan, seed)).find(meets_goal)
                    && let Some(story) = shrink(order, goal.property, explained)?.story
                {
                    return Ok(Some(if story.shrunk.is_some() {
                        story
                    } else {
                        flat.attach(story)
                    }));
                }
            }
        }
        Ok(None)
    }
}

/// The last of each operation, and the last two of the process that came last: its memory may matter.
fn without_repeats<Op: Clone>(cues: &[(Life, Cue<Op>)]) -> Vec<(Life, Cue<Op>)> {
    let (mut kept, mut seen, mut own) = (Vec::new(), Vec::new(), 0);
    let last = cues.last().map(|(life, _)| *life);
    for (life, cue) in cues.iter().rev() {
        let Task::Run(call) = &cue.task else { continue };
        own += usize::from(Some(*life) == last);
        if Some(*life) == last && own <= 2 || !seen.contains(&&call.text) {
            seen.push(&call.text);
            kept.push((*life, cue.clone()));
        }
    }
    kept.reverse();
    kept
}
