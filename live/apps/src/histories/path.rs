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
        self.tree
            .steps_back(id)
            .filter(|(_, input)| !matches!(input, Input::Postpone | Input::Delay(_)))
    }
}
