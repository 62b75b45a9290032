//! The result of `replay`.

use reparent_model::check::{Replay, Replayed};
use reparent_model::story::Step;
use reparent_model::verdict::Standing;

use super::layout::{Page, mark, paragraph, table};
use super::run::title;
use super::story::{self, Detail};

/// Every step of the run, the state that it ends in, and what that amounts to.
pub fn replay(replay: &Replay) -> String {
    let mut page = Page::default();
    page.add(title(&replay.scenario));
    if let Some(story) = &replay.story {
        if !story.steps.is_empty() || story.violation.is_some() {
            page.add(story::steps(story, Detail::AllSteps));
        }
        page.add(format!("  The store then holds:\n    {}", story.ending.join("\n    ")));
        page.add(story::headline(&replay.scenario, story));
    }
    page.add(paragraph(&format!("{} ", mark(replay.standing())), &conclusion(replay)));
    if let Replayed::Misfit { possible, .. } = &replay.outcome {
        page.add(choices(possible));
    }
    page.finish()
}

fn choices(steps: &[Step]) -> String {
    let row = |step: &Step| vec![step.actor.clone(), step.request.clone(), story::effect(step)];
    table(steps.iter().map(row), &[])
}

fn conclusion(replay: &Replay) -> String {
    let story = replay.story.as_ref();
    match &replay.outcome {
        Replayed::AsRecorded => "The trace ends as recorded.".into(),
        Replayed::NotAsRecorded(property) => {
            format!("Every step fits, but the trace no longer violates {}.", property.name)
        }
        Replayed::Misfit { pin, possible } => format!(
            "Step {} (line {}) no longer fits: `{}: {}`. {}",
            story.map_or(0, |story| story.steps.len()) + 1,
            pin.line,
            pin.value.actor,
            pin.value.step,
            if possible.is_empty() { "The run is over by then." } else { "What could run there:" },
        ),
        Replayed::Inconclusive(why) => format!("Inconclusive: {why}."),
        Replayed::Chosen(standing) => {
            let which = match story.map(|story| (story.violation.is_some(), story.shortest)) {
                Some((true, true)) => "This is a shortest violation.",
                Some((true, false)) => "There may be a shorter violation than this.",
                _ => {
                    "With no violation to tell, this is a shortest run that meets the scenario's `reach`."
                }
            };
            let verdicts = match standing {
                Standing::AsExpected => "Every verdict of the scenario is as expected.",
                Standing::Undecided => "The check of the scenario is inconclusive.",
                Standing::Unexpected => {
                    "A verdict of the scenario is not as expected; see `check`."
                }
            };
            format!("{which} {verdicts}")
        }
    }
}
