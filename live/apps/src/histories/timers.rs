//! Finding out at which requests of a program a late reply makes a difference, as it does under a timeout.
//!
//! Most timers only keep house, and a search could not afford a delay at every request. So each history is
//! repeated once with a delay before each reply. If it then goes otherwise, further runs find the site.

use super::Runner;
use super::dependencies::Lateness;
use super::probe::latest_cause;
use super::replay::Freshness;
use super::{Histories, HistoryId};
use crate::failure::Result;
use crate::program::Program;
use crate::resource::Resource;
use crate::supervisor::delay::Delay;
use crate::supervisor::process::Output;

impl<R: Resource> Histories<R> {
    /// Whether it is known to matter if the reply that a history waits for is late.
    pub fn minds(&self, id: HistoryId, lateness: Lateness) -> bool {
        self[id].next_site.is_some_and(|site| self.timers.sites.contains(&(site, lateness)))
    }

    /// Whether a history waits for a reply, and has timers that we can run meanwhile.
    pub fn can_delay(&self, id: HistoryId) -> bool {
        self[id].next_site.is_some() && self.roots[self[id].root].is_simulated == Some(true)
    }

    /// Whether any process has timers that a stall could make run out.
    pub fn has_timeouts(&self) -> bool {
        self.roots.values().any(|root| root.is_simulated == Some(true))
    }
}

impl<R: Resource> Runner<'_, R> {
    pub(super) fn find_timers(&mut self, programs: &[Program], stall: Option<i64>) -> Result<()> {
        let stall = stall.map(|micros| (Lateness::Stall, micros));
        for (lateness, micros) in
            stall.into_iter().chain([(Lateness::Ordinary, Delay::SHORT.micros)])
        {
            for leaf in self.leaves(programs, &self.timers.probed[lateness as usize]) {
                if lateness == Lateness::Stall
                    || self.timers.short.contains(&self.program(leaf).kind())
                {
                    self.probe_timers(leaf, lateness, Delay { micros, is_gradual: false })?;
                }
            }
        }
        Ok(())
    }

    fn probe_timers(&mut self, leaf: HistoryId, lateness: Lateness, delay: Delay) -> Result<()> {
        let path = self.tree.path(leaf);
        loop {
            let is_open = |id: HistoryId| self.can_delay(id) && !self.minds(id, lateness);
            let mut open =
                Vec::from_iter((0..path.len() - 1).filter(|index| is_open(path[*index])));
            let Some(end) = self.deviation_by_delays(&path, &open, delay)? else { break };
            open.retain(|index| *index < end);
            let cause = latest_cause(&open, |from| {
                let later = &open[open.partition_point(|index| *index < from)..];
                Ok(from == open[0]
                    || self.deviation_by_delays(&path[..=end], later, delay)?.is_some())
            })?;
            // With no delay so far, it is the other probes that must explain the deviation.
            let Some(site) = cause.and_then(|index| self[path[index]].next_site) else { break };
            self.timers.sites.insert((site, lateness));
        }
        let courses = Vec::from_iter(path.iter().map(|id| self[*id].course));
        self.timers.probed[lateness as usize].extend(courses);
        Ok(())
    }

    /// Repeats a path with a delay after the outputs at these `positions`, and says where it first goes otherwise.
    fn deviation_by_delays(
        &mut self,
        path: &[HistoryId],
        positions: &[usize],
        delay: Delay,
    ) -> Result<Option<usize>> {
        if positions.is_empty() {
            return Ok(None);
        }
        self.launcher.timeout.check_deadline()?;
        let (root, last) = (self[path[0]].root, path[path.len() - 1]);
        let mut run = self.begin(root, self.roots[root].start)?;
        self.prestart(root, self.roots[root].start)?;
        for (position, at) in path.iter().enumerate() {
            self.give_kept(&mut run, *at)?;
            match self.deviation(&mut run, *at, Freshness::Known) {
                Ok(None) => {}
                Ok(Some(_)) => return Ok(Some(position)),
                Err(failure) => return self.unless_stopped(failure).map(|_| Some(position)),
            }
            if positions.contains(&position) && self.delay(&mut run, delay)? {
                return Ok(Some(position + 1));
            }
        }
        let has_ended = matches!(self[last].output, Output::Exit(_));
        self.discard(run, has_ended);
        Ok(None)
    }
}
