//! What can become of a request between a process and the store.

use reparent_checker::Fusing;
use reparent_scenarios::Budget;
use smallvec::SmallVec;

use super::engine::{Done, Engine};
use super::monitoring::Event;
use super::state::{
    Action, ExchangeId, LateWrite, Phase, ProcessStep, ReplyId, RequestId, RequestStatus,
    SentRequest, SessionId, WatchId,
};
use super::store_outcomes::StoreOutcome;
use crate::channel::Answer;
use crate::fault::{LATE_WRITE, LOST_REPLY, LOST_REQUEST};
use crate::pause::{Footprint, Pause, Pauses};
use crate::store::Access;

pub(super) struct Network<'a>(pub(super) &'a mut Engine);

impl Network<'_> {
    /// Lets one of the pending requests go each way that it can.
    ///
    /// A fusable read loses nothing by being put off. So those wait until the others have landed,
    /// and then land in order.
    pub(super) fn send(&mut self, mut step: ProcessStep, out: &mut Vec<ProcessStep>) -> Done {
        let may_fuse = !self.0.time_passes
            && (step.begins.is_none() || self.0.program.definition.later_starts_are_stricter);
        let mut first_fusable = None;
        let mut any_other = false;
        for index in 0..step.flights().1.len() {
            let SentRequest { request, status } = step.flights().1[index];
            match status {
                RequestStatus::Answered(_) => continue,
                RequestStatus::Pending { .. }
                    if may_fuse && self.is_fusable(step.process.session, request) =>
                {
                    first_fusable.get_or_insert((index, request));
                    continue;
                }
                RequestStatus::Pending { attempts, settled } => {
                    self.attempt(&step, index, request, attempts, settled, out)?
                }
                RequestStatus::Paused { .. } => self.deliver(&step, index, request, 0, out)?,
                RequestStatus::Unfinished { attempts, reply } => {
                    let mut step = step.clone().doing(Action::Finishes(request));
                    step.shared.store = self.0.store.finish(step.shared.store, request);
                    self.reply_again(step, index, attempts, reply, out)?
                }
            }
            any_other = true;
        }
        if let Some((index, request)) = first_fusable.filter(|_| !any_other) {
            step.is_fusable = true;
            self.attempt(&step, index, request, 0, None, out)?;
        }
        Ok(())
    }

    /// Whether a private write can be fused. Copies of an actor could insert one key, unseen by its usage.
    fn may_put_off(&self, step: &ProcessStep) -> bool {
        self.0.mode.fusing != Fusing::None
            && !self.0.time_passes
            && self.0.actor(&step.process).copies == 1
            && matches!(&step.process.phase, Phase::Sending { flights, .. } if flights.len() == 1)
    }

    fn observes(&self, request: RequestId) -> bool {
        self.0.program.protocol.observes(&self.0.tables.requests[request])
    }

    fn is_fusable(&mut self, session: SessionId, request: RequestId) -> bool {
        if self.0.mode.fusing == Fusing::None || self.observes(request) {
            return false;
        }
        match self.0.store.access(session, request) {
            Access::Constant => true,
            // Under a budget, a fresh read that is put off would spend some of it.
            Access::Lagging(fault) => {
                self.0.mode.fusing == Fusing::Lagging
                    && self.0.program.spec.faults.contains(&(fault, Budget::Unlimited))
            }
            Access::Shared => false,
        }
    }

    /// One attempt at the flight of this index.
    fn attempt(
        &mut self,
        from: &ProcessStep,
        flight: usize,
        request: RequestId,
        attempts: u8,
        settled: Option<ReplyId>,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        let is_write = self.0.program.store.is_write(&self.0.tables.requests[request]);
        let call = self.0.call(&from.process);
        match settled {
            Some(reply) => {
                let step = from.clone().doing(Action::Repeat(request));
                self.reply_again(step, flight, attempts, reply, out)?
            }
            None => self.deliver(from, flight, request, attempts, out)?,
        }
        if let Some(step) = self.0.struck(from, Some(LOST_REQUEST)) {
            let timed_out = self.0.tables.replies.intern(self.0.program.store.timed_out());
            self.reply(step.doing(Action::Undelivered(request)), flight, timed_out, out)?;
        }
        if is_write && let Some(mut step) = self.0.struck(from, Some(LATE_WRITE)) {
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
                step.doing(Action::Undelivered(request)),
                flight,
                attempts,
                settled,
                out,
            )?;
        }
        Ok(())
    }

    /// The store takes the request of this flight, or goes on with it.
    fn deliver(
        &mut self,
        from: &ProcessStep,
        flight: usize,
        request: RequestId,
        attempts: u8,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        let is_write = self.0.program.store.is_write(&self.0.tables.requests[request]);
        let outcomes = self.0.store.outcomes(from, request, self.0.pauses)?;
        let is_skipped =
            |outcome: &StoreOutcome| outcome.is_needless && self.0.mode.fusing != Fusing::None;
        let taken = SmallVec::<[_; 1]>::from_iter(
            outcomes.all.iter().copied().filter(|outcome| !is_skipped(outcome)),
        );
        if outcomes.all.is_empty() || !taken.is_empty() {
            let has_one_reply = outcomes.footprint.has_one_reply && !self.observes(request);
            self.0.footprint = self.0.footprint | Footprint { has_one_reply, ..outcomes.footprint };
        }
        for outcome in taken {
            let Some(mut step) = self.0.struck(from, outcome.fault(&self.0.program.spec)) else {
                continue;
            };
            step.process.session = outcome.session;
            let Some((exchange, reply)) = outcome.answer else {
                step.shared.store = outcome.store;
                out.push(self.leave_halfway(step, flight, outcome.pause));
                continue;
            };
            step.is_fusable |=
                outcome.is_private && outcomes.all.len() == 1 && self.may_put_off(from);
            let call = self.0.call(&from.process);
            step.process.watch = self.land(&mut step, outcome, exchange, call, from.process.watch);
            let is_final = self.0.program.store.is_final(&self.0.tables.exchanges[exchange]);
            step.process.late.retain(|late| !is_final || late.flight != Some(flight));
            if outcome.pause.is_some() {
                step.flights().1[flight].status = RequestStatus::Unfinished { attempts, reply };
                out.push(step.doing(Action::Unfinished(exchange)));
                continue;
            }
            let lost = (is_write && outcome.fault(&self.0.program.spec).is_none())
                .then(|| self.0.struck(&step, Some(LOST_REPLY)));
            self.reply(step, flight, reply, out)?;
            if let Some(step) = lost.flatten() {
                self.unanswered(step, flight, attempts, is_final.then_some(reply), out)?;
            }
        }
        Ok(())
    }

    /// The store leaves a request waiting, or at a `pause`.
    fn leave_halfway(
        &self,
        mut step: ProcessStep,
        flight: usize,
        pause: Option<Pause>,
    ) -> ProcessStep {
        let begins = step.begins.is_some();
        let (at, flights) = step.flights();
        let SentRequest { request, status } = &mut flights[flight];
        let (request, is_first) =
            (*request, begins || *status == RequestStatus::Paused { is_first: true });
        *status = match pause {
            Some(Pause::EmptyPoll) | None => RequestStatus::Pending { attempts: 0, settled: None },
            Some(_) => RequestStatus::Paused { is_first },
        };
        // A daemon that has found no work is at rest again, and not stuck in an operation.
        if is_first && pause == Some(Pause::EmptyPoll) && flights.len() == 1 {
            step.process.phase = Phase::Idle(self.0.continuations.get(at).memory);
        }
        step.doing(pause.map_or(Action::Waits(request), |pause| Action::Pauses(request, pause)))
    }

    /// Sends the reply to a request that the store has carried out in an earlier step.
    fn reply_again(
        &mut self,
        step: ProcessStep,
        flight: usize,
        attempts: u8,
        reply: ReplyId,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        let lost = self.0.struck(&step, Some(LOST_REPLY));
        self.reply(step, flight, reply, out)?;
        lost.map_or(Ok(()), |step| self.unanswered(step, flight, attempts, Some(reply), out))
    }

    /// The store handles a request with this `outcome`. Returns the watch after it.
    fn land(
        &mut self,
        step: &mut ProcessStep,
        outcome: StoreOutcome,
        exchange: ExchangeId,
        call: usize,
        watch: WatchId,
    ) -> WatchId {
        step.shared.store = outcome.store;
        step.action = Action::Exchange(exchange);
        if outcome.is_observed {
            self.0.judge(step, call, watch, Event::Applied(exchange))
        } else {
            watch
        }
    }

    /// An attempt has timed out: the client sends again, or gives up.
    fn unanswered(
        &mut self,
        mut step: ProcessStep,
        flight: usize,
        attempts: u8,
        settled: Option<ReplyId>,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        if attempts + 1 >= self.0.program.store.constants().attempts {
            let timed_out = self.0.tables.replies.intern(self.0.program.store.timed_out());
            return self.reply(step, flight, timed_out, out);
        }
        step.flights().1[flight].status =
            RequestStatus::Pending { attempts: attempts + 1, settled };
        out.push(step);
        Ok(())
    }

    /// The client has its reply. The operation goes on once it has them all.
    fn reply(
        &mut self,
        mut step: ProcessStep,
        flight: usize,
        reply: ReplyId,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        for late in step.process.late.iter_mut().filter(|late| late.flight == Some(flight)) {
            late.flight = None;
        }
        let (at, flights) = step.flights();
        flights[flight].status = RequestStatus::Answered(reply);
        let replies = flights.iter().map(|flight| match flight.status {
            RequestStatus::Answered(reply) => Some(reply),
            _ => None,
        });
        match replies.collect() {
            Some(replies) => self.0.answer(step, at, Answer::Replies(replies), out)?,
            None => out.push(step),
        }
        Ok(())
    }

    /// One copy of a late write arrives. No one hears its reply.
    pub(super) fn land_late(
        &mut self,
        from: &ProcessStep,
        index: usize,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        let LateWrite { call, request, copies, flight, watch } = from.process.late[index].clone();
        for outcome in self.0.store.outcomes(from, request, Pauses::NONE)?.all {
            let Some(mut step) = self.0.struck(from, outcome.fault(&self.0.program.spec)) else {
                continue;
            };
            let Some((exchange, reply)) = outcome.answer else { continue };
            let after =
                self.land(&mut step, outcome, exchange, call, watch.unwrap_or(from.process.watch));
            match watch {
                Some(_) => (step.process.late.iter_mut())
                    .filter(|late| late.call == call)
                    .for_each(|late| late.watch = Some(after)),
                None => step.process.watch = after,
            }
            let is_final = self.0.program.store.is_final(&self.0.tables.exchanges[exchange]);
            if let Some(flight) = flight.filter(|_| is_final)
                && let RequestStatus::Pending { settled, .. } = &mut step.flights().1[flight].status
            {
                *settled = Some(reply);
            }
            if is_final || copies == 1 {
                step.process.late.remove(index);
            } else {
                step.process.late[index].copies -= 1;
            }
            out.push(step.doing(Action::LateCopy(exchange)));
        }
        Ok(())
    }
}
