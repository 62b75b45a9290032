//! The result of `replay`.

use reparent_model::check::{Replay, Replayed};
use reparent_model::story::Step;

use super::layout::{Page, paragraph, table};
use super::run::title;
use super::story::{self, Detail};
use crate::words::mark;
use crate::words::summary::replayed;

/// Every step of the run, the state that it ends in, and what that amounts to.
pub(super) fn replay(replay: &Replay) -> String {
    let mut page = Page::default();
    page.add(title(&replay.scenario));
    if let Some(story) = &replay.story {
        if !story.steps.is_empty() || story.violation.is_some() {
            page.add(story::steps(story, Detail::AllSteps));
        }
        page.add(format!("  The store then holds:\n    {}", story.ending().join("\n    ")));
        page.add(story::headline(&replay.scenario, story));
    }
    page.add(paragraph(&format!("{} ", mark(replay.standing())), &replayed(replay)));
    if let Replayed::Misfit { possible, .. } = &replay.outcome {
        page.add(choices(possible));
    }
    page.finish()
}

fn choices(steps: &[Step]) -> String {
    let row = |step: &Step| vec![step.actor.clone(), step.request.clone(), story::effect(step)];
    table(steps.iter().map(row), &[])
}
