//! Finding the random choices of a program, such as which of four shards it writes.
//!
//! Its own generator is only seeded by us, so we cannot make it choose. But we can run it with one stream
//! after another, and keep a stream for each thing that it is then seen to do. A search tries each of those.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::replay::described;
use super::{Histories, HistoryId, Occasion};
use crate::digest::{Digest, digest};
use crate::failure::Result;
use crate::program::Program;
use crate::resource::{Request, Resource};
use crate::supervisor::process::Output;
use crate::variant::{OtherStream, Randomness};

/// After so many runs that are all alike, a program is taken to make no choice.
const TO_NOTICE: u8 = 6;
/// After so many that all differ, it is taken to make a value, which two processes seldom share.
const TO_REPEAT: u8 = 10;

#[derive(Default)]
pub(super) struct Choices {
    pub(super) streams: BTreeSet<OtherStream>,
    /// For each kind of program, how many runs with other streams have been alike.
    pub(super) alike: FxHashMap<Digest, usize>,
    /// The kinds that have been seen to choose.
    choosing: FxHashSet<Digest>,
    sampled: FxHashSet<(Program, Occasion)>,
}

/// The numbers of the streams that each give a new choice. `choose` gives `None` for the usual one.
fn sample(mut choose: impl FnMut(u8) -> Result<Option<Digest>>) -> Result<Vec<u8>> {
    let (mut seen, mut numbers) = (FxHashSet::from_iter([None]), Vec::new());
    for number in 1..=OtherStream::MAX {
        numbers.extend(seen.insert(choose(number)?).then_some(number));
        let in_vain = usize::from(number - numbers.last().unwrap_or(&0));
        if number == TO_REPEAT && numbers.len() == usize::from(number) {
            return Ok(Vec::new());
        } else if in_vain >= usize::from(TO_NOTICE) + 3 * numbers.len() {
            break;
        }
    }
    Ok(numbers)
}

impl<R: Resource> Histories<R> {
    /// Samples the longest run of each operation that has not been sampled yet.
    pub(super) fn find_choices(&mut self) -> Result<()> {
        let longest_first =
            self.current().into_iter().sorted_by_key(|id| std::cmp::Reverse(self[*id].length));
        for leaf in longest_first {
            let (key, root) = self.roots.get_index(self[leaf].root).expect("no root is removed");
            let is_usual = key.randomness == Randomness::default()
                && !key.has_unique_streams
                && root.is_simulated == Some(true);
            let Some(occasion @ (process, _, 0)) = key.occasion.filter(|_| is_usual) else {
                continue;
            };
            let kind = key.program.kind();
            let is_settled = !self.choices.choosing.contains(&kind)
                && self.choices.alike.get(&kind).is_some_and(|count| *count >= TO_NOTICE.into());
            if is_settled || !self.choices.sampled.insert((key.program.clone(), occasion)) {
                continue;
            }
            let numbers = sample(|number| self.choice(leaf, number))?;
            if numbers.is_empty() {
                *self.choices.alike.entry(kind).or_default() += usize::from(TO_NOTICE);
            } else {
                self.choices.choosing.insert(kind);
                self.dependencies.random.insert(kind);
            }
            self.choices
                .streams
                .extend(numbers.into_iter().map(|number| OtherStream { process, number }));
        }
        Ok(())
    }

    /// Repeats a history with another stream, and says where and how it first goes otherwise.
    fn choice(&mut self, leaf: HistoryId, number: u8) -> Result<Option<Digest>> {
        let (root, start) = (self[leaf].root, self.roots[self[leaf].root].start);
        let mut run = self.begin(root, start.with_other_stream(number.into()))?;
        self.prestart(root, start.with_other_stream(u64::from(number) + 1))?;
        for at in self.path(leaf) {
            self.give_kept(&mut run, at)?;
            run.process.foresee_sleep(self[at].slept);
            let actual = run.process.next(self.program(at), &self.launcher.deadline, &|_| true)?;
            run.at = at;
            let choice = match (&actual, &self[at].output) {
                (Output::Request(actual), Output::Request(kept)) => run.fresh.choice(actual, kept),
                (Output::Exit(actual), Output::Exit(kept)) => {
                    let ending = (actual.code, &actual.exception);
                    (ending != (kept.code, &kept.exception)).then(|| digest(ending))
                }
                (Output::Close(actual), Output::Close(kept)) if actual == kept => None,
                (Output::Request(actual), _) => Some(actual.shape()),
                _ => Some(digest(described(&actual))),
            };
            if choice.is_some() || at == leaf {
                self.discard(run, matches!(actual, Output::Exit(_)));
                return Ok(choice.map(|choice| digest((at, choice))));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams(choices: u128) -> usize {
        sample(|number| Ok(Some(digest(number) % choices).filter(|choice| *choice != 0)))
            .unwrap()
            .len()
    }

    #[test]
    fn each_choice_among_a_few_gets_a_stream_and_a_made_value_gets_none() {
        assert_eq!([1, 2, 4, 8, 1 << 20].map(streams), [0, 1, 3, 7, 0]);
    }
}
