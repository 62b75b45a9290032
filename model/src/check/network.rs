//! What can become of a request between a process and the store.

use reparent_scenarios::Budget;

use super::engine::{Engine, Fusing};
use super::exchanges::{Way, Ways};
use super::intern::{ExchangeId, ReplyId, RequestId, SessionId, WatchId};
use super::judge::Event;
use super::moves::Done;
use super::state::{Deed, Flight, LateWrite, Move, Progress};
use crate::fault::{LATE_WRITE, LOST_REPLY, LOST_REQUEST};
use crate::operation::{Answer, Defect};
use crate::{Access, Monitor, Protocol, Store};

impl<P: Protocol> Engine<P> {
    /// Lets one of the pending requests go each way that it can.
    ///
    /// A fusable read loses nothing by being put off. So those wait until the others have landed,
    /// and then land in order.
    pub(super) fn send(&mut self, mut step: Move, out: &mut Vec<Move>) -> Done {
        let may_fuse =
            !self.time_passes && (step.begins.is_none() || P::Monitor::LATER_STARTS_ARE_STRICTER);
        let mut first_fusable = None;
        let mut any_other = false;
        for index in 0..step.flights().1.len() {
            let Flight { request, progress: Progress::Pending { attempts, settled } } =
                step.flights().1[index]
            else {
                continue;
            };
            if may_fuse && self.is_fusable(step.process.session, request) {
                first_fusable.get_or_insert((index, request));
            } else {
                any_other = true;
                self.attempt(&step, index, request, attempts, settled, out)?;
            }
        }
        if let Some((index, request)) = first_fusable.filter(|_| !any_other) {
            step.fusable = true;
            self.attempt(&step, index, request, 0, None, out)?;
        }
        Ok(())
    }

    fn is_fusable(&mut self, session: SessionId, request: RequestId) -> bool {
        if self.mode.fusing == Fusing::None
            || P::Monitor::observes(&self.plan.protocol, &self.nodes.requests[request])
        {
            return false;
        }
        match self.exchanges.access(&self.nodes, session, request) {
            Access::Constant => true,
            // Under a budget, a fresh read that is put off would spend some of it.
            Access::Lagging(fault) => {
                self.mode.fusing == Fusing::Lagging
                    && self.plan.faults.contains(&(fault, Budget::Unlimited))
            }
            Access::Shared => false,
        }
    }

    /// One attempt at the flight of this index.
    fn attempt(
        &mut self,
        from: &Move,
        flight: usize,
        request: RequestId,
        attempts: u8,
        settled: Option<ReplyId>,
        out: &mut Vec<Move>,
    ) -> Done {
        let is_write = P::Store::is_write(&self.nodes.requests[request]);
        let call = self.call(&from.process);
        if let Some(reply) = settled {
            self.reply(from.clone().doing(Deed::Repeat(request)), flight, reply, out)?;
            if let Some(step) = self.struck(from, Some(LOST_REPLY)) {
                self.unanswered(step.doing(Deed::Repeat(request)), flight, attempts, settled, out)?;
            }
        } else {
            for way in self.ways(from, request)? {
                if way.is_needless && self.mode.fusing != Fusing::None {
                    continue;
                }
                let Some(mut step) = self.struck(from, way.fault(&self.plan)) else { continue };
                step.process.session = way.session;
                let Some((exchange, reply)) = way.answer else {
                    step.shared.store = way.store;
                    out.push(step.doing(Deed::Waits(request)));
                    continue;
                };
                step.process.watch = self.land(&mut step, way, exchange, call, from.process.watch);
                let is_final = P::Store::is_final(&self.exchanges.exchanges[exchange]);
                step.process.late.retain(|late| !is_final || late.flight != Some(flight));
                let lost = (is_write && way.fault(&self.plan).is_none())
                    .then(|| self.struck(&step, Some(LOST_REPLY)));
                self.reply(step, flight, reply, out)?;
                if let Some(step) = lost.flatten() {
                    self.unanswered(step, flight, attempts, is_final.then_some(reply), out)?;
                }
            }
        }
        if let Some(step) = self.struck(from, Some(LOST_REQUEST)) {
            let timed_out = self.nodes.replies.intern(P::Store::timed_out());
            self.reply(step.doing(Deed::Undelivered(request)), flight, timed_out, out)?;
        }
        if is_write && let Some(mut step) = self.struck(from, Some(LATE_WRITE)) {
            let late = &mut step.process.late;
            match late.iter_mut().find(|late| late.flight == Some(flight)) {
                _ if settled.is_some() => {}
                Some(late) => late.copies += 1,
                None => late.push(LateWrite {
                    call,
                    request,
                    copies: 1,
                    flight: Some(flight),
                    watch: None,
                }),
            }
            self.unanswered(
                step.doing(Deed::Undelivered(request)),
                flight,
                attempts,
                settled,
                out,
            )?;
        }
        Ok(())
    }

    fn ways(&mut self, from: &Move, request: RequestId) -> Result<Ways, Defect> {
        let (store, session) = (from.shared.store, from.process.session);
        self.exchanges.ways(&self.plan, &self.nodes, store, session, request)
    }

    /// The store handles a request in this `way`. Returns the watch after it.
    fn land(
        &mut self,
        step: &mut Move,
        way: Way,
        exchange: ExchangeId,
        call: usize,
        watch: WatchId,
    ) -> WatchId {
        step.shared.store = way.store;
        step.deed = Deed::Exchange(exchange);
        self.judge(step, call, watch, Event::Applied(exchange))
    }

    /// An attempt has timed out: the client sends again, or gives up.
    fn unanswered(
        &mut self,
        mut step: Move,
        flight: usize,
        attempts: u8,
        settled: Option<ReplyId>,
        out: &mut Vec<Move>,
    ) -> Done {
        if attempts + 1 >= P::Store::ATTEMPTS {
            let timed_out = self.nodes.replies.intern(P::Store::timed_out());
            return self.reply(step, flight, timed_out, out);
        }
        step.flights().1[flight].progress = Progress::Pending { attempts: attempts + 1, settled };
        out.push(step);
        Ok(())
    }

    /// The client has its reply. The operation goes on once it has them all.
    fn reply(
        &mut self,
        mut step: Move,
        flight: usize,
        reply: ReplyId,
        out: &mut Vec<Move>,
    ) -> Done {
        for late in step.process.late.iter_mut().filter(|late| late.flight == Some(flight)) {
            late.flight = None;
        }
        let (node, flights) = step.flights();
        flights[flight].progress = Progress::Answered(reply);
        let replies = flights.iter().map(|flight| match flight.progress {
            Progress::Answered(reply) => Some(reply),
            Progress::Pending { .. } => None,
        });
        match replies.collect() {
            Some(replies) => self.answer(step, node, Answer::Replies(replies), out)?,
            None => out.push(step),
        }
        Ok(())
    }

    /// One copy of a late write arrives. No one hears its reply.
    pub(super) fn land_late(&mut self, from: &Move, index: usize, out: &mut Vec<Move>) -> Done {
        let LateWrite { call, request, copies, flight, watch } = from.process.late[index].clone();
        for way in self.ways(from, request)? {
            let Some(mut step) = self.struck(from, way.fault(&self.plan)) else { continue };
            let Some((exchange, reply)) = way.answer else { continue };
            let after =
                self.land(&mut step, way, exchange, call, watch.unwrap_or(from.process.watch));
            match watch {
                Some(_) => (step.process.late.iter_mut())
                    .filter(|late| late.call == call)
                    .for_each(|late| late.watch = Some(after)),
                None => step.process.watch = after,
            }
            let is_final = P::Store::is_final(&self.exchanges.exchanges[exchange]);
            if let Some(flight) = flight.filter(|_| is_final)
                && let Progress::Pending { settled, .. } = &mut step.flights().1[flight].progress
            {
                *settled = Some(reply);
            }
            if is_final || copies == 1 {
                step.process.late.remove(index);
            } else {
                step.process.late[index].copies -= 1;
            }
            out.push(step.doing(Deed::LateCopy(exchange)));
        }
        Ok(())
    }
}
