//! The requests and inputs on the way from a root to a history.

use super::{Histories, HistoryId, Input};
use crate::resource::{MessageOf, Resource};
use crate::supervisor::process::Output;

impl<R: Resource> Histories<R> {
    /// The requests that have been answered on the way here, the latest first.
    pub fn requests(&self, id: HistoryId) -> impl Iterator<Item = &R::Request> {
        self.exchanges(id).map(|(request, _)| request)
    }

    /// The same, back to where a connection has last broken, each with the history that it ends.
    pub fn requests_since_break(
        &self,
        id: HistoryId,
    ) -> impl Iterator<Item = (HistoryId, &R::Request)> {
        let steps = self.answers_back(id).take_while(|(_, input)| !matches!(input, Input::Break));
        steps.filter_map(|(parent, _)| match &self[*parent].output {
            Output::Request(request) => Some((*parent, request)),
            _ => None,
        })
    }

    /// Each request on the way here with its reply, the latest first. One whose connection has broken has an empty reply.
    pub fn exchanges(&self, id: HistoryId) -> impl Iterator<Item = (&R::Request, &[MessageOf<R>])> {
        self.answers_back(id).filter_map(|(parent, input)| match (&self[*parent].output, input) {
            (Output::Request(request), Input::Reply(reply)) => Some((request, &reply[..])),
            (Output::Request(request), _) => Some((request, &[][..])),
            _ => None,
        })
    }

    fn answers_back(
        &self,
        id: HistoryId,
    ) -> impl Iterator<Item = &(HistoryId, Input<MessageOf<R>>)> {
        self.steps_back(id).filter(|(_, input)| !matches!(input, Input::Postpone | Input::Delay(_)))
    }

    pub(super) fn steps_back(
        &self,
        id: HistoryId,
    ) -> impl Iterator<Item = &(HistoryId, Input<MessageOf<R>>)> {
        std::iter::successors(self[id].parent.as_ref(), |(parent, _)| self[*parent].parent.as_ref())
    }

    /// The histories from the root to this one.
    pub(super) fn path(&self, id: HistoryId) -> Vec<HistoryId> {
        let mut path =
            Vec::from_iter([id].into_iter().chain(self.steps_back(id).map(|(parent, _)| *parent)));
        path.reverse();
        path
    }
}
