//! Telling from a history that a process polls: it asks, sleeps, and asks again to the same effect.

use super::{Histories, History, HistoryId, Input, MAX_REQUESTS};
use crate::digest::{Digest, digest};
use crate::resource::{Message, Request, Resource, Role};
use crate::supervisor::process::Output;

/// A process that asks for the same again and again.
#[derive(Clone, Copy, Default)]
pub struct Polling {
    /// How many times in a row it has had the same replies to the same requests, and has then slept.
    pub count: usize,
    /// A digest of its program, and of those requests and replies.
    pub round: Digest,
    /// Whether it is near the limit on the requests of one run.
    pub is_near_limit: bool,
}

/// How many of the last whole `rounds` are equal. The round under way comes last, and must have begun as they do.
fn equal_rounds(rounds: &[Vec<Digest>]) -> usize {
    match rounds {
        [whole @ .., last, current] if last.starts_with(current) => {
            1 + whole.iter().rev().take_while(|round| *round == last).count()
        }
        _ => 0,
    }
}

/// A value that is shorter is no time, in text or in binary.
const SHORTEST_TIME: usize = 8;

impl<R: Resource> History<R> {
    /// A digest of its request with its values, less those that may be the time that it has just read.
    fn asked(&self) -> Option<Digest> {
        let (Output::Request(request), Some(site)) = (&self.output, self.next_site) else {
            return None;
        };
        let values = request.parts().1.into_iter().filter(|part| part.role == Role::Value);
        let values = values.filter(|part| !self.has_read_clock || part.bytes.len() < SHORTEST_TIME);
        Some(digest((site, Vec::from_iter(values.map(|part| part.bytes)))))
    }
}

impl<R: Resource> Histories<R> {
    /// How a process polls that has come to a history, with the request that it has just sent.
    pub(super) fn polling(&self, id: HistoryId) -> Polling {
        if self[id].sleeps == 0 {
            return Polling::default();
        }
        let mut rounds = vec![Vec::new()];
        for history in self.tree.path(id).into_iter().map(|id| &self[id]) {
            if let Some(((_, Input::Reply(reply)), round)) =
                history.parent.as_ref().zip(rounds.last_mut())
            {
                // A column may have a random name.
                round.push(digest(Vec::from_iter(
                    reply.iter().filter(|message| !message.is_heading()),
                )));
            }
            rounds.extend((history.slept > 0).then(Vec::new));
            rounds.last_mut().into_iter().for_each(|round| round.extend(history.asked()));
        }
        Polling {
            count: equal_rounds(&rounds),
            round: digest((self.program(id), rounds.iter().nth_back(1))),
            is_near_limit: self[id].length > MAX_REQUESTS / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_reply_ends_the_polling() {
        assert_eq!(equal_rounds(&[vec![9, 1, 2], vec![1, 2], vec![1, 2], vec![1]]), 2);
        assert_eq!(equal_rounds(&[vec![1, 2], vec![1, 2], vec![3]]), 0);
        assert_eq!(equal_rounds(&[vec![1]]), 0);
    }
}
