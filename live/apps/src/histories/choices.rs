//! Finding the random choices of a program, such as which of four shards it writes.
//!
//! Its own generator is only seeded by us, so we cannot make it choose. But we can run it with one stream
//! after another, and keep a stream for each thing that it is then seen to do. A search tries each of those.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::dependencies::{Choices, TO_NOTICE};
use super::{HistoryId, Runner};
use crate::digest::{Digest, digest};
use crate::failure::Result;
use crate::program::Program;
use crate::resource::Resource;

use crate::supervisor::process::{Awaited, Output};
use crate::variant::{OtherStream, Randomness};

/// After so many that all differ, it is taken to make a value, which two processes seldom share.
const TO_REPEAT: u8 = 10;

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

impl<R: Resource> Runner<'_, R> {
    /// Tests each segment for a choice, and collects the choices of those that make one.
    pub(super) fn find_choices(&mut self, programs: &[Program]) -> Result<()> {
        let known = self.sensitivities();
        let longest_first = self
            .current(programs)
            .into_iter()
            .sorted_by_key(|id| std::cmp::Reverse(self[*id].length));
        for leaf in longest_first {
            let (key, root) = self.roots.get_index(self[leaf].root).expect("no root is removed");
            let is_usual = key.randomness == Randomness::default()
                && !key.has_unique_streams
                && root.is_simulated == Some(true);
            let Some((process, line, _)) = key.occasion.filter(|_| is_usual) else { continue };
            let (program, start) = (key.program.clone(), root.start);
            let segments =
                Vec::from_iter(self.tree.path(leaf).into_iter().map(|id| self[id].segment));
            let is_random = self.dependencies.random.contains(&program.kind());
            for number in 1..=OtherStream::MAX {
                if !self.choices.would_test(&segments, start.with_other_stream(number)) {
                    continue;
                }
                self.launcher.timeout.check_deadline()?;
                if is_random {
                    self.choice(leaf, number)?;
                } else if self
                    .probe((leaf, number), (number < TO_NOTICE).then_some((leaf, number + 1)))
                    .map(|()| self.sensitivities() > known)?
                {
                    return Ok(());
                }
            }
            let Choices { choosing, sampled, .. } = &mut self.choices;
            let choosers = segments.into_iter().filter(|segment| choosing.contains(segment));
            let new = choosers.filter(|one| sampled.insert((*one, program.clone(), process, line)));
            if new.count() > 0 {
                let numbers = sample(|number| self.choice(leaf, number))?;
                let streams = numbers.into_iter().map(|number| OtherStream { process, number });
                self.choices.streams.extend(streams);
            }
        }
        Ok(())
    }

    /// Repeats a history with another stream, and says where and how it first goes otherwise.
    fn choice(&mut self, leaf: HistoryId, number: u8) -> Result<Option<Digest>> {
        self.launcher.timeout.check_deadline()?;
        let (root, start) = (self[leaf].root, self.roots[self[leaf].root].start);
        let (program, timeout) = (self.program(leaf).clone(), &self.launcher.timeout);
        let mut run = self.begin(root, start.with_other_stream(number))?;
        self.prestart(root, start.with_other_stream(number + 1))?;
        for at in self.tree.path(leaf) {
            self.give_kept(&mut run, at)?;
            run.process.foresee_sleep(self[at].slept);
            let actual = self
                .histories
                .unlocked(|| run.process.next(&program, timeout, Awaited::InOrder))?;
            run.at = at;
            let segment = self[at].segment;
            let choice = match (&actual, &self[at].output) {
                (Output::Request(actual), Output::Request(kept)) => run.fresh.choice(actual, kept),
                (actual, kept) => Some(actual.shape()).filter(|shape| *shape != kept.shape()),
            };
            match choice {
                Some(_) => drop(self.choices.choosing.insert(segment)),
                None => self.choices.note_alike(segment, start.with_other_stream(number)),
            }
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
    use crate::histories::dependencies::Segment;
    use crate::supervisor::clock::Start;

    fn streams(choices: u128) -> usize {
        sample(|number| Ok(Some(digest(number) % choices).filter(|choice| *choice != 0)))
            .unwrap()
            .len()
    }

    #[test]
    fn a_segment_is_tested_with_six_streams_whatever_the_others_have_had() {
        let usual = Start { stream: 0, is_mirrored: false, time: 0 };
        let mut choices = Choices::default();
        (1..=5).for_each(|number| choices.note_alike(1, usual.with_other_stream(number)));
        let tests = |choices: &Choices, segments: &[Segment]| {
            [5, 7].map(|number| choices.would_test(segments, usual.with_other_stream(number)))
        };
        assert_eq!(tests(&choices, &[1]), [false, true]);
        choices.note_alike(1, usual.with_other_stream(6));
        assert_eq!([tests(&choices, &[1]), tests(&choices, &[1, 2])], [[false; 2], [true; 2]]);
    }

    #[test]
    fn each_choice_among_a_few_gets_a_stream_and_a_made_value_gets_none() {
        assert_eq!([1, 2, 4, 8, 1 << 20].map(streams), [0, 1, 3, 7, 0]);
    }
}
