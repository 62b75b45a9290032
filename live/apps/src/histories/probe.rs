//! Finding out where the time and the random stream make a difference to a program.
//!
//! Every interpreter reads the clock and draws random bytes as it starts, and mostly to no effect. So a
//! history is at first shared by all times and all streams. A *probe* tests that: it repeats the
//! history with a far later clock and another stream. If it sends something else, further probes find
//! the cause, and from then on histories are told apart by that.

use std::collections::VecDeque;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Runner;
use super::dependencies::TO_NOTICE;
use super::replay::Freshness;
use super::{Histories, HistoryId, Input, RootKey, When};
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::{Message, MessageOf, Resource};
use crate::supervisor::clock::Start;
use crate::supervisor::process::Output;
use crate::time::DAY;

/// How far a probe's clock jumps at each site. Every field of the time changes, from the month to the
/// microsecond. The jumps add up, so that a difference of two readings changes too.
const JUMP: i64 = 33 * DAY + 25_873_123_457;
/// The first jump also changes the year.
const FIRST_JUMP: i64 = 365 * DAY + JUMP;

/// How a probe differs from the run that has made a history.
#[derive(Clone, Copy)]
struct Variation {
    /// The clock jumps at the insensitive sites, from this position in the path on.
    jumps_from: usize,
    /// Which other random stream it has, if any. The first is the mirrored one.
    other_stream: Option<u8>,
}

/// What a probe has done in place of a kept output.
struct Deviation<R: Resource> {
    at: HistoryId,
    /// A probe can also hang, or be refused.
    actual: Result<Output<R::Request>>,
    /// The positions in the path at which its clock has jumped and it has read the clock.
    readings: Vec<usize>,
}

/// The last of the `candidates` that `deviates`, if any does. All before that one deviate too. The likeliest
/// answers are the very last candidate and none, so those are tried first.
pub(super) fn latest_cause(
    candidates: &[usize],
    mut deviates: impl FnMut(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let (mut low, mut high) = (0, candidates.len());
    while low < high {
        let tried = match (low, candidates.len() - high) {
            (0, 0) => high - 1,
            (0, _) => 0,
            _ => (low + high) / 2,
        };
        if deviates(candidates[tried])? { low = tried + 1 } else { high = tried }
    }
    Ok(low.checked_sub(1).map(|index| candidates[index]))
}

/// A history to probe, and the number of the other stream for that.
type Probe = (HistoryId, u8);

impl<R: Resource> Histories<R> {
    /// Histories that differ only in their values of the time or of the stream take the same course
    /// through the code, so one probe serves them all.
    pub(super) fn course(
        &self,
        root: usize,
        parent: Option<&(HistoryId, Input<MessageOf<R>>)>,
        (output, has_read_clock): (&Output<R::Request>, bool),
    ) -> Digest {
        let output = (output.shape(), has_read_clock);
        match parent {
            // Any other value may be compared with the clock.
            Some((parent, Input::Reply(reply))) => {
                digest((self[*parent].course, Message::outline(reply), output))
            }
            Some((parent, input)) => digest((self[*parent].course, input, output)),
            None => {
                let RootKey { program, has_unique_streams, reuses_processes, .. } = self.key(root);
                digest((program, has_unique_streams, reuses_processes, output))
            }
        }
    }

    /// The histories of these `programs` that look at their replies, and that nothing learnt since has replaced.
    pub(super) fn current(&self, programs: &[Program]) -> Vec<HistoryId> {
        let mut is_current = Vec::new();
        for id in self.tree.ids() {
            let key = self.key(self[id].root);
            let is_reached = match &self[id].parent {
                Some((parent, _)) => is_current[usize::from(*parent)],
                None => {
                    programs.contains(&key.program)
                        && !R::ignores_replies(&key.program)
                        && key.has_unique_streams == self.needs_unique_streams(&key.program)
                        && key.reuses_processes == self.pool.reuses(&key.program)
                }
            };
            is_current.push(is_reached && self.is_valid(self.site_before(id), self[id].when));
        }
        is_current.into_iter().positions(|is_current| is_current).map(HistoryId::from).collect()
    }

    /// The longest of those, one for each course that is not among the `probed`.
    pub(super) fn leaves(
        &self,
        programs: &[Program],
        probed: &FxHashSet<Digest>,
    ) -> Vec<HistoryId> {
        let (current, mut inner) = (self.current(programs), probed.clone());
        inner.extend(
            current.iter().filter_map(|id| Some(self[self[*id].parent.as_ref()?.0].course)),
        );
        let leaves = current.into_iter().rev().filter(|id| !inner.contains(&self[*id].course));
        leaves.unique_by(|id| self[*id].course).collect()
    }

    fn full_variation(&self, root: usize, number: u8) -> Variation {
        let is_random = self.dependencies.random.contains(&self.key(root).program.kind());
        Variation { jumps_from: 0, other_stream: (!is_random).then_some(number) }
    }

    fn start_of(&self, root: usize, variation: Variation) -> Start {
        let usual = self.roots[root].start;
        let jumps = variation.jumps_from == 0 && !self.tells_time_at_start(&self.key(root).program);
        let start = variation.other_stream.map_or(usual, |number| usual.with_other_stream(number));
        Start { time: usual.time + if jumps { FIRST_JUMP } else { 0 }, ..start }
    }

    /// At how many places the program of a history is known to have fresh values.
    fn fresh_places(&self, id: HistoryId) -> usize {
        self.dependencies.fresh.get(&self.program(id).kind()).map_or(0, FxHashSet::len)
    }
}

impl<R: Resource> Runner<'_, R> {
    /// Probes each history of these `programs` that a search can still reach, so that none is shared untested. If a
    /// `stall` can strike, it lasts so many microseconds.
    pub fn verify(&mut self, programs: &[Program], stall: Option<i64>) -> Result<()> {
        let known = self.sensitivities();
        for leaf in self.leaves(programs, &FxHashSet::default()) {
            self.repeat_in_new_process(leaf)?;
        }
        // Any one stream may toss a coin as the kept run did. A few serve in turn, since each costs a start.
        self.probe_all(programs, true)?;
        if self.sensitivities() == known {
            self.retrying(|runner| runner.find_choices(programs))?;
        }
        if self.sensitivities() == known {
            self.retrying(|runner| runner.find_timers(programs, stall))?;
        }
        Ok(())
    }

    /// The part of that which finds where the clock and the stream matter. Several threads can share it.
    pub fn probe_all(&mut self, programs: &[Program], has_several_streams: bool) -> Result<()> {
        let known = self.sensitivities();
        let streams = if has_several_streams { 1..=TO_NOTICE } else { 0..=0 };
        let probes = self.leaves(programs, &self.probed_courses).into_iter().zip(streams.cycle());
        let mut open = VecDeque::from_iter(probes.map(|probe| (probe, false)));
        // After a lesson the search restarts, and most of the other leaves will be out of its reach.
        while self.sensitivities() == known
            && let Some((probe @ (leaf, _), is_put_off)) = open.pop_front()
        {
            self.launcher.timeout.check_deadline()?;
            let course = self[leaf].course;
            // A script has no clock and no stream, so a second run of any of its histories is enough.
            if self.program(leaf).is_script() && self.roots[self[leaf].root].runs > 1 {
                continue;
            } else if !self.begun_courses.insert(course) && !is_put_off {
                open.push_back((probe, true));
                continue;
            }
            let _claim = self.claim(("a probe", course))?;
            if !self.probed_courses.contains(&course) {
                let next = open.front().map(|(next, _)| *next);
                self.retrying(|runner| runner.probe(probe, next))?;
            }
        }
        Ok(())
    }

    /// The first whole run of a program is probed at once, since each lesson restarts the search.
    pub(super) fn probe_if_first(&mut self, id: HistoryId) -> Result<()> {
        let is_whole = matches!(self[id].output, Output::Exit(_)) && !self.program(id).is_script();
        let kind = is_whole.then(|| self.program(id).kind());
        if kind.is_some_and(|kind| self.probed_programs.insert(kind)) {
            self.retrying(|histories| histories.probe((id, 0), None))
        } else {
            Ok(())
        }
    }

    pub(super) fn prepare_first_probe(&mut self, root: usize) -> Result<()> {
        let kind = self.key(root).program.kind();
        let is_first = self.roots.keys().position(|key| key.program.kind() == kind) == Some(root);
        if is_first {
            self.prestart(root, self.start_of(root, self.full_variation(root, 0)))
        } else {
            Ok(())
        }
    }

    /// Probes a history until all that it depends on is known. The leaf to come `next` starts meanwhile.
    pub(super) fn probe(&mut self, (leaf, number): Probe, mut next: Option<Probe>) -> Result<()> {
        let (root, kind) = (self[leaf].root, self.program(leaf).kind());
        let known =
            |runner: &Self| (runner.diagnoses.get(&kind).copied(), runner.fresh_places(leaf));
        let mut has_replayed = false;
        while self.roots[root].is_simulated == Some(true) {
            let (variation, before @ (_, places)) =
                (self.full_variation(root, number), known(self));
            let Some(deviation) = self.vary(leaf, variation, next.take())? else { break };
            let _claim = self.claim(("a diagnosis", kind))?;
            // Another thread may just have explained the same deviation.
            if known(self) != before {
                continue;
            }
            let is_fresh = |runner: &mut Self| {
                runner.find_fresh_values(leaf).map(|()| runner.fresh_places(leaf) > places)
            };
            // A fresh value deviates whatever the variation, so it must be ruled out first.
            let has_fresh = !std::mem::replace(&mut has_replayed, true) && is_fresh(self)?;
            if self.key(root).reuses_processes && !self.pool.reuses(self.program(leaf)) {
                return Ok(());
            }
            if !has_fresh && !self.finds_cause(&deviation, variation)? && !is_fresh(self)? {
                return Err(self.not_deterministic(deviation.at, &deviation.actual?));
            }
            *self.diagnoses.entry(kind).or_default() += 1;
        }
        if self.roots[root].is_simulated != Some(true) {
            self.find_fresh_values(leaf)?;
        }
        let courses = Vec::from_iter(self.tree.path(leaf).into_iter().map(|id| self[id].course));
        self.probed_courses.extend(courses);
        Ok(())
    }

    /// Repeats a history as it was, in a process that shares no value with an earlier one.
    fn find_fresh_values(&mut self, id: HistoryId) -> Result<()> {
        let (program, start) = (self.program(id).clone(), self.roots[self[id].root].start);
        self.pool.end_fork_server(&program, start);
        // The first run may be in a new process, and so show nothing of what a resident one remembers.
        for _ in 0..1 + usize::from(self.pool.reuses(&program)) {
            let run = self.replay(id)?;
            self.keep(run);
        }
        Ok(())
    }

    /// Blames a deviation on the clock at some site, or else on the stream, if either can be the cause.
    fn finds_cause(&mut self, deviation: &Deviation<R>, variation: Variation) -> Result<bool> {
        let Deviation { at, readings, .. } = deviation;
        let position = latest_cause(readings, |jumps_from| {
            let is_as_before =
                variation.other_stream.is_none() && readings.first() == Some(&jumps_from);
            let clock_alone = Variation { jumps_from, other_stream: None };
            Ok(is_as_before || self.vary(*at, clock_alone, None)?.is_some())
        })?;
        let kind = self.program(*at).kind();
        Ok(match position.and_then(|position| self.site_before(self.tree.path(*at)[position])) {
            Some(site) => self.dependencies.sensitive_sites.insert(site),
            None => self.dependencies.random.insert(kind),
        })
    }

    /// Repeats a history with a variation, and says where that first makes a difference.
    fn vary(
        &mut self,
        id: HistoryId,
        variation: Variation,
        next: Option<Probe>,
    ) -> Result<Option<Deviation<R>>> {
        self.launcher.timeout.check_deadline()?;
        let root = self[id].root;
        let start = self.start_of(root, variation);
        let mut run = self.begin(root, start)?;
        if let Some((root, number)) = next.map(|(next, number)| (self[next].root, number)) {
            self.prestart(root, self.start_of(root, self.full_variation(root, number)))?;
        }
        let (mut jumps, mut ahead) = (Vec::new(), start.time - self.roots[root].start.time);
        for (position, at) in self.tree.path(id).into_iter().enumerate() {
            let site = self.site_before(at);
            let is_jump = position >= variation.jumps_from
                && site.is_some()
                && self.is_valid(site, When::Presumed);
            if let Some((parent, input)) = self[at].parent.clone() {
                ahead += if ahead == 0 { FIRST_JUMP } else { JUMP } * i64::from(is_jump);
                let time = self.time_after(parent, self[at].when);
                self.give(&mut run, &input, if is_jump { time + ahead } else { time })?;
            }
            jumps.extend(is_jump.then_some((position, run.process.interval())));
            let actual = match self.deviation(&mut run, at, Freshness::Known) {
                Ok(None) => {
                    if variation.other_stream.is_some() {
                        let segment = self[at].segment;
                        self.choices.note_alike(segment, start);
                    }
                    continue;
                }
                Ok(Some(actual)) => Ok(actual),
                Err(failure) => Err(self.unless_stopped(failure)?),
            };
            jumps.retain(|(_, interval)| run.process.has_read_clock_in(*interval));
            if let Ok(output) = &actual {
                self.discard(run, matches!(output, Output::Exit(_)));
            }
            let readings = jumps.into_iter().map(|(position, _)| position).collect();
            return Ok(Some(Deviation { at, actual, readings }));
        }
        let has_ended = matches!(self[id].output, Output::Exit(_));
        self.discard(run, has_ended);
        Ok(None)
    }

    /// A probe's failure is a deviation, unless the whole search is to end or the probe does not count.
    pub(super) fn unless_stopped(&self, failure: Failure) -> Result<Failure> {
        if self.launcher.timeout.deadline.is_over() || matches!(failure, Failure::Unprepared) {
            Err(failure)
        } else {
            Ok(failure)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_reading_whose_jump_shows_is_blamed() {
        let candidates = [0, 2, 3, 7, 9];
        assert_eq!(latest_cause(&candidates, |_| Ok(false)).unwrap(), None);
        for cause in candidates {
            assert_eq!(latest_cause(&candidates, |from| Ok(from <= cause)).unwrap(), Some(cause));
        }
    }
}
