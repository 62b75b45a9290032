//! The steps in which a client's timers run while it waits for a reply.
//!
//! A short timer can start another request, which overtakes the one under way. In a stall any timer can run
//! out. The client may then give its request up, and that still reaches the server unless a cancel stops it.

use reparent_apps::failure::Result;
use reparent_apps::histories::{HistoryId, Lateness};
use reparent_apps::supervisor::delay::Delay;
use reparent_apps::terms::STALL;

use super::Builder;
use super::step::{Step, Stop, Subject, Timer};
use crate::graph::step::{Action, Move, Slot};
use crate::search::semantics::Semantics;
use crate::search::world::World;
use crate::wire::message::{Message, sqlstate};
use crate::wire::request::Statement;

/// What the name of a step that stops at [`Stop::BeforeReply`] ends with.
pub(crate) const BEFORE_REPLY: &str = " (all but the reply)";

impl Semantics<'_> {
    /// Whether a late reply is tried for the request of a history. A pinned step may have any.
    pub(crate) fn minds(&self, history: HistoryId, lateness: Lateness) -> bool {
        let marks: &[&str] = match lateness {
            Lateness::Ordinary => &[Timer::Overtakes.mark()],
            Lateness::Stall => &[Timer::FirstRunsOut.mark(), Timer::AllRunOut.mark(), BEFORE_REPLY],
        };
        let (histories, mut pins) = (&self.sandbox.histories, self.plan.spec.pins().iter());
        histories.minds(history, lateness)
            || pins.any(|pin| marks.iter().any(|mark| pin.value.step.contains(mark)))
                && histories.can_delay(history)
    }
}

impl Builder<'_, '_> {
    /// Adds the steps that begin with a delay of the request that the process is in.
    pub(super) fn run_timers(&mut self, step: &Step) -> Result<()> {
        let Some(slot) = self.semantics.current_slot(&step.world, self.process) else {
            return Ok(());
        };
        if self.may_overtake(&step.world) {
            self.overtake(step.clone(), slot)?;
        }
        if let Some(step) =
            self.struck(step, STALL).filter(|_| self.minds(&step.world, Lateness::Stall))
        {
            self.time_out(step.clone(), slot, Timer::FirstRunsOut)?;
            self.time_out(step, slot, Timer::AllRunOut)?;
        }
        Ok(())
    }

    fn minds(&self, world: &World, lateness: Lateness) -> bool {
        let operation = world.processes[self.process].operation.as_ref();
        operation.is_some_and(|operation| self.semantics.minds(operation.history, lateness))
    }

    fn may_overtake(&self, world: &World) -> bool {
        let operation = &world.processes[self.process].operation;
        self.granularity.is_fine()
            && operation.as_ref().is_some_and(|operation| !operation.has_overlapped)
            && self.minds(world, Lateness::Ordinary)
    }

    /// Whether the timers of the process could run at the end of this step.
    pub(super) fn may_run_timers(&self, step: &Step) -> bool {
        self.may_overtake(&step.world) || self.may_time_out(step)
    }

    fn may_time_out(&self, step: &Step) -> bool {
        self.minds(&step.world, Lateness::Stall) && self.struck(step, STALL).is_some()
    }

    /// Adds the step that ends before a reply is given, so that a request can be done and yet time out, or be
    /// overtaken by another of its process.
    pub(super) fn stop_before_reply(&mut self, step: &Step) {
        if step.subject.is_some()
            && (self.may_time_out(step) || !step.is_local && self.may_overlap(&step.world))
        {
            self.pause(step, Stop::BeforeReply);
        }
    }

    /// With no fault nothing times out, so the delay counts only if it leads to another request and no more.
    fn overtake(&mut self, mut step: Step, slot: Slot) -> Result<()> {
        let before = step.world.operation(self.process).history;
        self.semantics.postpone(&mut step.world, slot, Some(Delay::SHORT))?;
        let operation = step.world.operation(self.process);
        let [before, after] =
            [before, operation.history].map(|id| &self.semantics.sandbox.histories[id]);
        if after.other_requests > before.other_requests {
            (operation.has_overlapped, step.timer) = (true, Some(Timer::Overtakes));
            self.open.push(step);
        }
        Ok(())
    }

    fn time_out(&mut self, mut step: Step, slot: Slot, timer: Timer) -> Result<()> {
        // The other kind of stall has the server end an idle session, so this one is over just before that.
        let slots = self.semantics.slots(&step.world, self.process).into_iter();
        let idle = slots.filter_map(|slot| self.semantics.session(&step.world, slot)?.idle_timeout);
        let micros = idle.fold(self.semantics.plan.stall(), |least, idle| least.min(idle - 1));
        let is_gradual = timer == Timer::FirstRunsOut;
        self.semantics.postpone(&mut step.world, slot, Some(Delay { micros, is_gradual }))?;
        let operation = step.world.operation(self.process);
        if is_gradual && !self.semantics.sandbox.histories[operation.history].has_acted_in_delay {
            return Ok(());
        }
        (operation.has_timed_out, step.timer) = (true, Some(timer));
        let elapse = (Slot::clock(self.process), Action::Elapse { micros, is_stall: true });
        let steps = self.after(step, elapse)?;
        self.done.extend(steps);
        Ok(())
    }

    /// Adds the step in which a statement fails because its client has cancelled it. Wherever in the statement a
    /// cancel takes hold, it undoes all of it. So another statement fails in its place.
    pub(super) fn cancel(&mut self, step: &Step, (slot, action): Move) -> Result<()> {
        let sandbox = &mut *self.semantics.sandbox;
        let operation = step.world.processes[self.process].operation.as_ref();
        let is_cancelled =
            operation.is_some_and(|operation| sandbox.histories[operation.history].is_cancelled);
        let Action::Send { statement, syncs, .. } = action else { return Ok(()) };
        if !is_cancelled || !sandbox.graph.statements[statement].is_work() {
            return Ok(());
        }
        let failing = Statement::named("reparent_cancel", "SELECT 'no number'::int");
        let failing = sandbox.graph.statements.add(&failing, &sandbox.graph.schema)?;
        let error = Message::error(
            "ERROR",
            sqlstate::QUERY_CANCELED,
            "canceling statement due to user request",
        );
        let reply = sandbox.graph.replies.intern(vec![error].into());
        let send =
            Action::Send { statement: failing, syncs, splits_rows: false, reads_clock: false };
        for mut step in self.after(step.clone(), (slot, send))? {
            let received = &mut step.world.operation(self.process).served.received;
            received.last_mut().into_iter().for_each(|own| *own = reply);
            (step.subject, step.timer) =
                (Some(Subject::Statement(statement)), Some(Timer::Cancels));
            step.replies.push(reply);
            self.open.push(step);
        }
        Ok(())
    }
}
