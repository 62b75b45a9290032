//! What HTML and Markdown both make of a document.

use indexmap::IndexSet;
use reparent_checker::{Status, Step};

use crate::document::{Block, Example, Notice, Section, conclusions, status};
use crate::words::{Mark, heading};

/// The top of a page, and the runs at its end.
pub(super) struct Outline<'a> {
    pub(super) mark: Option<Mark>,
    pub(super) headline: &'static str,
    /// A conclusion has no mark under a headline that is not its status.
    pub(super) conclusions: Vec<(Option<Status>, &'a str)>,
    /// In these two, failures come first.
    pub(super) notices: Vec<&'a Notice<'a>>,
    pub(super) runs: Vec<&'a Example<'a>>,
}

impl<'a> Outline<'a> {
    pub(super) fn of(sections: &'a [Section<'a>]) -> Self {
        let own = if let [only] = sections { only.headline } else { None };
        let (mark, headline) =
            own.unwrap_or_else(|| (Some(status(sections).into()), heading(status(sections))));
        let conclusions = conclusions(sections).into_iter();
        let conclusions = conclusions.map(|(status, text)| (own.is_none().then_some(status), text));
        let mut notices = Vec::from_iter(sections.iter().flat_map(|section| &section.notices));
        notices.sort_by_key(|notice| notice.subject.mark != Some(Mark::Failure));
        let blocks = sections.iter().flat_map(|section| &section.blocks);
        let run = |block: &'a Block<'a>| if let Block::Run(run) = block { Some(run) } else { None };
        let mut runs = Vec::from_iter(blocks.filter_map(run));
        runs.sort_by_key(|run| std::cmp::Reverse(run.status));
        Outline { mark, headline, conclusions: conclusions.collect(), notices, runs }
    }
}

/// The lanes of a sequence diagram: the actors, and then the parts of the store that they use.
pub(super) struct Lanes<'a> {
    pub(super) actors: IndexSet<&'a str>,
    pub(super) stores: IndexSet<&'a str>,
}

impl<'a> Lanes<'a> {
    /// In order of appearance.
    pub(super) fn of(steps: impl Iterator<Item = &'a Step> + Clone) -> Self {
        let actors = steps.clone().map(|step| step.actor.as_str()).collect();
        Lanes { actors, stores: steps.filter_map(|step| step.lane.as_deref()).collect() }
    }

    /// The lane of a step's actor, and the one that it sends to, if any.
    pub(super) fn ends(&self, step: &Step) -> (usize, Option<usize>) {
        let from = self.actors.get_index_of(step.actor.as_str()).expect("every actor has a lane");
        let store = step.lane.as_deref().and_then(|lane| self.stores.get_index_of(lane));
        (from, store.map(|store| self.actors.len() + store))
    }
}
