//! Telling from a history that a process polls: it asks, sleeps, and asks again to the same effect.

use super::{Histories, HistoryId, Input};
use crate::digest::{Digest, digest};
use crate::resource::{Message, Resource};

/// How many of the last whole `rounds` are equal. The round under way comes last, and must have begun as they do.
fn equal_rounds(rounds: &[Vec<Digest>]) -> usize {
    match rounds {
        [whole @ .., last, current] if last.starts_with(current) => {
            1 + whole.iter().rev().take_while(|round| *round == last).count()
        }
        _ => 0,
    }
}

impl<R: Resource> Histories<R> {
    /// How many times in a row the process has had the same replies to the same requests, and has then slept.
    pub fn polls(&self, id: HistoryId) -> usize {
        if self[id].sleeps == 0 {
            return 0;
        }
        let mut rounds = vec![Vec::new()];
        for history in self.path(id).into_iter().map(|id| &self[id]) {
            if let Some(((parent, Input::Reply(reply)), round)) =
                history.parent.as_ref().zip(rounds.last_mut())
            {
                // A column may have a random name.
                let said = reply.iter().filter(|message| !message.is_heading());
                round.push(digest((self[*parent].next_site, Vec::from_iter(said))));
            }
            rounds.extend((history.slept > 0).then(Vec::new));
        }
        equal_rounds(&rounds)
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
