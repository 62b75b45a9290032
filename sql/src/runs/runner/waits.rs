//! Waiting for the sessions: answering their questions, and ending their waits for locks.

use super::Runner;
use crate::failure::Result;
use crate::runs::backend::Report;
use crate::runs::counters::Counter;
use crate::runs::step::{Progress, Slot};
use crate::runs::timeouts::Interruption;
use crate::simulation::question::Question;
use crate::text::effects::Effects;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

type Reports = Vec<(Slot, Report)>;

impl Runner {
    /// As [`Sessions::settle`], with each question answered. They are taken one at a time, so that
    /// the order of the answers is ours.
    pub(super) fn settle(
        &mut self,
        mut unblocked: Option<Slot>,
        expects_wait: bool,
    ) -> Result<Reports> {
        let (mut reports, mut asking, began) = (Vec::new(), BTreeMap::new(), Instant::now());
        loop {
            for (slot, report) in self.sessions.settle(unblocked.take(), expects_wait)? {
                match report {
                    Report::Asks(question) => drop(asking.insert(slot, question)),
                    report => reports.push((slot, report)),
                }
            }
            let Some((slot, question)) = asking.pop_first() else { return Ok(reports) };
            self.admin.patience.check(began, &|| "a statement was still running".into())?;
            matches!(question, Question::SimulatedId(_))
                .then(|| self.number_transactions())
                .transpose()?;
            let (statement, starts) = (self.sent[&slot], &mut self.sessions.get(slot).starts);
            // Others can tell when a statement reads the clock, so it is no longer a local one.
            if question == Question::Time && self.statements[statement].is_local() {
                self.oracle.untimed.push((slot, statement));
            }
            let answer = self.oracle.answer(slot, starts, question);
            self.sessions.resume(slot, Some(answer))?;
        }
    }

    /// Notes the transaction ids that the sessions have got, if any operation asks for one.
    pub(super) fn number_transactions(&mut self) -> Result<()> {
        if self.oracle.numbers_ids {
            for id in self.sessions.transaction_ids()? {
                self.oracle.ids.add(id).then(|| self.oracle.advance(Counter::TransactionIds, 1));
            }
        }
        Ok(())
    }

    pub(super) fn interrupt(&mut self, slot: Slot, cause: Interruption) -> Result<Reports> {
        self.sessions.interrupt(slot, cause)?;
        self.settle(Some(slot), false)
    }

    /// Ends each wait whose timeout runs out within so many microseconds, the shortest first.
    pub(super) fn time_out(&mut self, micros: i64) -> Result<Reports> {
        let due = |slot: &Slot| {
            Some((self.sessions.backends[slot].timeouts.first_within(micros)?, *slot))
        };
        let mut reports = Vec::new();
        for ((_, cause), slot) in BTreeSet::from_iter(self.sessions.blockers.keys().filter_map(due))
        {
            if self.sessions.blockers.contains_key(&slot) {
                reports.extend(self.interrupt(slot, cause)?);
            }
        }
        Ok(reports)
    }

    /// Adds the sessions that wait and may have moved: the mover, those that wait for others than
    /// before, and those whose blocker may have given up a lock.
    pub(super) fn add_waiters(
        &self,
        mover: Slot,
        before: &crate::runs::sessions::Blockers,
        mut releasing: BTreeSet<Slot>,
        progress: &mut BTreeMap<Slot, (Progress, Effects)>,
    ) {
        let backends = &self.sessions.backends;
        let releases_early = |slot: &&Slot| {
            backends
                .get(*slot)
                .is_some_and(|it| it.effects.intersects(Effects::LOCKS_SESSION | Effects::CATCHES))
        };
        releasing.extend(progress.keys().chain([&mover]).filter(releases_early));
        for (slot, blockers) in &self.sessions.blockers {
            let is_unmoved = before.get(slot) == Some(blockers)
                && !blockers.iter().any(|it| releasing.contains(it));
            if *slot == mover || !is_unmoved {
                progress
                    .insert(*slot, (Progress::Waiting(blockers.clone()), backends[slot].effects));
            }
        }
    }
}
