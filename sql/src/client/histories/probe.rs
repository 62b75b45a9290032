//! Finding out where the time and the random stream make a difference to a program.
//!
//! Every interpreter reads the clock and draws random bytes as it starts, and mostly to no effect. So a
//! history is at first shared by all times and all streams. A *probe* tests that: it repeats the
//! history with a far later clock and another stream. If it sends something else, further probes find
//! the cause, and from then on histories are told apart by that.

use super::replay::Freshness;
use super::{Histories, HistoryId, Site, start_site};
use crate::client::clock::Start;
use crate::client::process::Output;
use crate::failure::{Failure, Result};

const DAY: i64 = 86_400_000_000;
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
    has_other_stream: bool,
}

/// What a probe has done in place of a kept output.
struct Deviation {
    at: HistoryId,
    /// A probe can also hang, or be refused.
    actual: Result<Output>,
    /// The positions in the path at which its clock has jumped and it has read the clock.
    readings: Vec<usize>,
}

/// The last of some `candidates` that `deviates`, given that the first does. The last is the likeliest.
fn latest_cause(
    candidates: &[usize],
    mut deviates: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    let (mut low, mut high) = (0, candidates.len() - 1);
    let mut tried = high;
    while low < high {
        if deviates(candidates[tried])? {
            low = tried
        } else {
            high = tried - 1
        }
        tried = (low + high).div_ceil(2);
    }
    Ok(candidates[low])
}

impl Histories {
    /// Probes each history that a search can still reach, so that none is shared untested.
    pub(crate) fn verify(&mut self) -> Result<()> {
        let known = self.sensitivities();
        let leaves = self.unprobed_leaves();
        for (index, leaf) in leaves.iter().enumerate() {
            let root = self[*leaf].root;
            // A script has no clock and no stream, so a second run of any of its histories is enough.
            if self.program(*leaf).is_script() && self.roots[root].runs > 1 {
                continue;
            }
            self.probe(*leaf, leaves.get(index + 1).copied())?;
            // The search restarts, and most of the other leaves will be out of its reach.
            if self.sensitivities() > known {
                break;
            }
        }
        Ok(())
    }

    /// The first whole run of a program is probed at once, since each lesson restarts the search.
    pub(super) fn probe_if_first(&mut self, id: HistoryId) -> Result<()> {
        let is_whole = matches!(self[id].output, Output::Exit(_)) && !self.program(id).is_script();
        if is_whole && self.probed.insert(self.program(id).kind()) {
            self.probe(id, None)
        } else {
            Ok(())
        }
    }

    pub(super) fn prepare_first_probe(&mut self, root: usize) -> Result<()> {
        let kind = self.key(root).program.kind();
        let is_first = self.roots.keys().position(|key| key.program.kind() == kind) == Some(root);
        if is_first {
            self.prestart(root, self.start_of(root, self.full_variation(root)))
        } else {
            Ok(())
        }
    }

    /// The longest histories that are not yet probed, and that nothing learnt since has replaced.
    fn unprobed_leaves(&self) -> Vec<HistoryId> {
        let (mut is_current, mut is_leaf) = (Vec::<bool>::new(), Vec::new());
        for history in &self.all {
            let key = self.key(history.root);
            is_current.push(match &history.parent {
                Some((parent, _)) => {
                    is_current[usize::from(*parent)]
                        && history.time.is_some() == self.tells_time_after(*parent)
                }
                None => {
                    history.time.is_some() == self.tells_time_at_start(&key.program)
                        && key.has_unique_streams == self.needs_unique_streams(&key.program)
                }
            });
            let is_current = is_current.last() == Some(&true);
            is_leaf.push(is_current && !history.is_probed);
            if let Some((parent, _)) = history.parent.as_ref().filter(|_| is_current) {
                is_leaf[usize::from(*parent)] = false;
            }
        }
        (0..self.all.len()).rev().filter(|index| is_leaf[*index]).map(HistoryId::from).collect()
    }

    fn full_variation(&self, root: usize) -> Variation {
        let is_random = self.dependencies.random.contains(&self.key(root).program.kind());
        Variation { jumps_from: 0, has_other_stream: !is_random }
    }

    fn start_of(&self, root: usize, variation: Variation) -> Start {
        let Start { stream, is_mirrored, time } = self.roots[root].start;
        let jumps = variation.jumps_from == 0 && !self.tells_time_at_start(&self.key(root).program);
        Start {
            stream,
            is_mirrored: is_mirrored != variation.has_other_stream,
            time: time + if jumps { FIRST_JUMP } else { 0 },
        }
    }

    /// Where the interval begins that ends in a history.
    fn site_before(&self, id: HistoryId) -> Option<Site> {
        match &self[id].parent {
            Some((parent, _)) => self[*parent].next_site,
            None => Some(start_site(self.program(id))),
        }
    }

    /// Probes a history until all that it depends on is known. The leaf to come `next` starts meanwhile.
    fn probe(&mut self, leaf: HistoryId, mut next: Option<HistoryId>) -> Result<()> {
        let root = self[leaf].root;
        if self.roots[root].is_simulated == Some(true) {
            loop {
                let variation = self.full_variation(root);
                let Some(deviation) = self.vary(leaf, variation, next.take())? else { break };
                self.learn(deviation, variation)?;
            }
        } else {
            let run = self.replay(leaf)?;
            self.keep(run);
        }
        self.path(leaf).into_iter().for_each(|id| self.all[usize::from(id)].is_probed = true);
        Ok(())
    }

    /// Finds one cause of a deviation: a fresh value, the clock at some site, or the stream.
    fn learn(&mut self, deviation: Deviation, variation: Variation) -> Result<()> {
        let Deviation { at, actual, readings } = deviation;
        let kind = self.program(at).kind();
        let places =
            |histories: &Self| histories.dependencies.fresh.get(&kind).map(|places| places.len());
        let (before, run) = (places(self), self.replay(at)?);
        self.keep(run);
        if places(self) != before {
            return Ok(());
        }
        let mut deviates = |jumps_from| {
            Ok(self.vary(at, Variation { jumps_from, has_other_stream: false }, None)?.is_some())
        };
        let is_by_clock = match readings.first() {
            Some(first) => !variation.has_other_stream || deviates(*first)?,
            None => false,
        };
        if is_by_clock {
            let position = latest_cause(&readings, deviates)?;
            let site = self.site_before(self.path(at)[position]);
            self.dependencies.sensitive_sites.extend(site);
        } else if variation.has_other_stream {
            self.dependencies.random.insert(kind);
        } else {
            return Err(self.not_deterministic(at, &actual?));
        }
        Ok(())
    }

    /// Repeats a history with a variation, and says where that first makes a difference.
    fn vary(
        &mut self,
        id: HistoryId,
        variation: Variation,
        next: Option<HistoryId>,
    ) -> Result<Option<Deviation>> {
        let root = self[id].root;
        let start = self.start_of(root, variation);
        let mut run = self.begin(root, start)?;
        if let Some(root) = next.map(|next| self[next].root) {
            self.prestart(root, self.start_of(root, self.full_variation(root)))?;
        }
        let mut jumps = Vec::new();
        for (position, at) in self.path(id).into_iter().enumerate() {
            let is_insensitive = |site| !self.dependencies.sensitive_sites.contains(&site);
            let is_jump = position >= variation.jumps_from
                && self.site_before(at).is_some_and(is_insensitive);
            if let Some((_, input)) = self[at].parent.clone() {
                // A site may have become sensitive since the kept run. No earlier jump may show there.
                let time = self[at].time.or((!is_jump).then(|| self.standing_time(at)).flatten());
                if is_jump {
                    run.process.skip_time(if jumps.is_empty() { FIRST_JUMP } else { JUMP });
                }
                self.give(&mut run, &input, time)?;
            }
            jumps.extend(is_jump.then_some((position, run.process.interval())));
            let actual = match self.deviation(&mut run, at, Freshness::Known) {
                Ok(None) => continue,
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
        self.discard(run, matches!(self[id].output, Output::Exit(_)));
        Ok(None)
    }

    /// The time that the kept run had at the start of the interval that ends in a history, if it waited there.
    fn standing_time(&self, id: HistoryId) -> Option<i64> {
        self.site_before(id)?;
        let start = self.roots[self[id].root].start.time;
        let before = self.path(self[id].parent.as_ref()?.0);
        Some(
            before
                .into_iter()
                .fold(start, |time, at| self[at].time.unwrap_or(time) + self[at].slept),
        )
    }

    /// A probe's failure is a deviation, unless the whole search is to end.
    fn unless_stopped(&self, failure: Failure) -> Result<Failure> {
        if self.launcher.patience.is_over().is_some() { Err(failure) } else { Ok(failure) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_reading_whose_jump_shows_is_blamed() {
        let candidates = [0, 2, 3, 7, 9];
        for cause in candidates {
            assert_eq!(latest_cause(&candidates, |from| Ok(from <= cause)).unwrap(), cause);
        }
    }
}
