//! Waiting for the sessions: answering their questions, and ending their waits for locks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use reparent_apps::failure::Result;
use reparent_apps::locked::Locked;

use super::Replica;
use super::backend::Report;
use super::timeouts::Interruption;
use crate::gates::question::Question;
use crate::graph::Graph;
use crate::graph::counters::Counter;
use crate::graph::step::{Progress, Slot};
use crate::rewrite::effects::Effects;

type Reports = Vec<(Slot, Report)>;

impl Replica {
    /// As [`Sessions::settle`], with each question answered. They are taken one at a time, so that
    /// the order of the answers is ours.
    pub(super) fn settle(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        mut unblocked: Option<Slot>,
        expects_wait: bool,
    ) -> Result<Reports> {
        let (mut reports, mut asking, began) = (Vec::new(), BTreeMap::new(), Instant::now());
        loop {
            for (slot, report) in
                graph.unlocked(|| self.sessions.settle(unblocked.take(), expects_wait))?
            {
                match report {
                    Report::Asks(question) => drop(asking.insert(slot, question)),
                    report => reports.push((slot, report)),
                }
            }
            let Some((slot, question)) = asking.pop_first() else { return Ok(reports) };
            self.admin.timeout.check(began, &|| "a statement was still running".into())?;
            matches!(question, Question::SimulatedId(_))
                .then(|| self.number_transactions(graph))
                .transpose()?;
            let (statement, starts) = (self.sent[&slot], &mut self.sessions.get(slot).starts);
            // Others can tell when a statement reads the clock, so it is no longer a local one.
            if question == Question::Time && graph.statements[statement].is_local() {
                self.oracle.untimed.push((slot, statement));
            }
            graph.observed.asked.note(question);
            let answer = self.oracle.answer(slot, starts, question);
            graph.unlocked(|| self.sessions.resume(slot, Some(answer)))?;
        }
    }

    /// Notes the transaction ids that the sessions have got, if any operation asks for one.
    pub(super) fn number_transactions(&mut self, graph: &Graph) -> Result<()> {
        if graph.numbers_ids {
            for id in self.sessions.transaction_ids()? {
                self.oracle.ids.add(id).then(|| self.oracle.advance(Counter::TransactionIds, 1));
            }
        }
        Ok(())
    }

    pub(super) fn interrupt(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        slot: Slot,
        cause: Interruption,
    ) -> Result<Reports> {
        self.sessions.interrupt(slot, cause)?;
        self.settle(graph, Some(slot), false)
    }

    /// Ends each wait whose timeout runs out within so many microseconds, the shortest first.
    pub(super) fn time_out(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        micros: i64,
    ) -> Result<Reports> {
        let due = |slot: &Slot| {
            Some((self.sessions.backends[slot].timeouts.first_within(micros)?, *slot))
        };
        let mut reports = Vec::new();
        for ((_, cause), slot) in BTreeSet::from_iter(self.sessions.blockers.keys().filter_map(due))
        {
            if self.sessions.blockers.contains_key(&slot) {
                reports.extend(self.interrupt(graph, slot, cause)?);
            }
        }
        Ok(reports)
    }

    /// Adds the sessions that wait and may have moved: the mover, those that wait for others than
    /// before, and those whose blocker may have given up a lock.
    pub(super) fn add_waiters(
        &self,
        mover: Slot,
        before: &crate::replica::sessions::Blockers,
        mut releasing: BTreeSet<Slot>,
        progress: &mut BTreeMap<Slot, (Progress, Effects)>,
    ) {
        let backends = &self.sessions.backends;
        let releases_early = |slot: &&Slot| {
            backends.get(*slot).is_some_and(|backend| {
                backend.effects.intersects(Effects::LOCKS_SESSION | Effects::CATCHES)
            })
        };
        releasing.extend(progress.keys().chain([&mover]).filter(releases_early));
        for (slot, blockers) in &self.sessions.blockers {
            let is_unmoved = before.get(slot) == Some(blockers)
                && !blockers.iter().any(|blocker| releasing.contains(blocker));
            if *slot == mover || !is_unmoved {
                progress
                    .insert(*slot, (Progress::Waiting(blockers.clone()), backends[slot].effects));
            }
        }
    }
}
