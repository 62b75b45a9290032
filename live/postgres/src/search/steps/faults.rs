//! The steps in which a fault strikes.

use reparent_apps::failure::Result;
use reparent_apps::histories::Input;
use reparent_apps::judge::outcome::OperationOutcome;
use reparent_apps::judge::serial::LineEnding;
use reparent_apps::supervisor::process::Output;
use reparent_apps::terms::{CRASH, LOST_REPLY, STALL};
use reparent_scenarios::{Budget, Term};

use super::Builder;
use super::step::{Step, Subject};
use crate::graph::state::Activity;
use crate::graph::statements::Class;
use crate::graph::step::{Action, ReplyId, Slot};
use crate::search::world::{CRASHED, World};
use crate::wire::message::{Message, backend};
use crate::wire::request::Transaction;

impl Builder<'_, '_> {
    /// `step` as struck by a fault, if the budget allows that.
    pub(super) fn struck(&self, step: &Step, fault: Term) -> Option<Step> {
        let budget = self.semantics.plan.budget(fault).filter(|_| self.granularity.is_fine())?;
        let mut step = Step { fault: Some(fault), is_local: false, ..step.clone() };
        if let Budget::AtMost(limit) = budget {
            (step.world.strikes.of(fault) < limit).then_some(())?;
            step.world.strikes.add(fault);
        }
        // An operation that has only been slow must still be right.
        if fault != STALL {
            step.world.operation(self.process).is_struck = true;
        }
        Some(step)
    }

    /// Adds the step in which time passes. One that waits for a lock is not held, but its blocker is.
    pub(super) fn stall(&mut self, step: &Step) -> Result<()> {
        let Some(step) = self.struck(step, STALL) else { return Ok(()) };
        let slots = self.semantics.slots(&step.world, self.process);
        if slots.iter().any(|slot| !self.blockers(&step.world, *slot).is_empty()) {
            return Ok(());
        }
        let (clock, whole) = (Slot::clock(self.process), self.semantics.plan.stall());
        let elapse = |micros| (clock, Action::Elapse { micros, is_stall: true });
        let idle = self.idle_timeout(&step.world).filter(|(_, micros)| *micros <= whole);
        // A reply that is whole would still reach it, so the stall before its next request serves.
        if idle.is_some() && step.world.clone().operation(self.process).served.done > 0 {
            return Ok(());
        }
        for step in self.after(step, elapse(idle.map_or(whole, |(_, micros)| micros)))? {
            let Some((slot, passed)) = idle else {
                self.done.push(step);
                continue;
            };
            for step in self.disconnect(step, &[slot])? {
                for mut step in self.after(step, elapse(whole - passed))? {
                    self.semantics.give(&mut step.world, self.process, Input::Break)?;
                    self.done.push(step);
                }
            }
        }
        Ok(())
    }

    /// The session of the process's request and its idle timeout in microseconds, if it is idle and has one.
    fn idle_timeout(&self, world: &World) -> Option<(Slot, i64)> {
        let operation = world.processes[self.process].operation.as_ref()?;
        let Output::Request(request) = &self.semantics.sandbox.histories[operation.history].output
        else {
            return None;
        };
        let is_within = (1..request.statements.len()).contains(&operation.served.done);
        (!is_within && operation.served.arrived.is_none()).then_some(())?;
        let slot = Slot::new(self.process, request.connection);
        let session = self
            .semantics
            .session(world, slot)
            .filter(|session| session.activity == Activity::Ready)?;
        Some((slot, session.idle_timeout?))
    }

    /// Closes these sessions, in each way that it can go.
    pub(super) fn disconnect(&mut self, step: Step, slots: &[Slot]) -> Result<Vec<Step>> {
        let mut steps = vec![step];
        for slot in slots {
            let after = steps.into_iter().map(|step| self.after(step, (*slot, Action::Disconnect)));
            steps = after.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        }
        Ok(steps)
    }

    pub(super) fn crash(&mut self, step: &Step) -> Result<()> {
        let Some(step) = self.struck(step, CRASH) else { return Ok(()) };
        let operation =
            step.world.processes[self.process].operation.clone().expect("it is in an operation");
        let slots = self.semantics.slots(&step.world, self.process);
        let is_between = |slot: &Slot| {
            self.semantics.session(&step.world, *slot).is_some_and(|session| {
                session.activity == Activity::Ready && session.transaction != Transaction::Implicit
            })
        };
        let has_more = matches!(
            self.semantics.sandbox.histories[operation.history].output,
            Output::Request(_)
        );
        let follows_a_line =
            step.begins.is_some() && !step.world.processes[self.process].endings.is_empty();
        if !((operation.has_worked || follows_a_line)
            && has_more
            && operation.served.done == 0
            && operation.served.arrived.is_none()
            && slots.iter().all(is_between))
        {
            return Ok(());
        }
        for mut step in self.disconnect(step, &slots)? {
            let state = &mut step.world.processes[self.process];
            state.endings.push(LineEnding {
                line: state.line,
                outcome: OperationOutcome::named(CRASHED),
                is_struck: true,
            });
            (state.line, state.operation) = (self.semantics.plan.script(self.process).len(), None);
            self.done.push(step);
        }
        Ok(())
    }

    /// Adds the step in which the client never gets this reply, if that is of a commit that has landed.
    pub(super) fn lose_reply(
        &mut self,
        step: &Step,
        slot: Slot,
        subject: Subject,
        reply: ReplyId,
    ) -> Result<()> {
        let Some(mut step) = self.struck(step, LOST_REPLY) else { return Ok(()) };
        let graph = &self.semantics.sandbox.graph;
        let is_commit = match subject {
            Subject::Statement(statement) => graph.statements[statement].class == Class::Commit,
            _ => true,
        };
        let is_refusal = |it: &Message| {
            it.tag == backend::ERROR
                || it.tag == backend::COMMAND_COMPLETE && it.body.starts_with(b"ROLLBACK")
        };
        if !is_commit || graph.replies[reply].iter().any(is_refusal) {
            return Ok(());
        }
        // An added COMMIT comes after the exit. Written out, it would come with the last request.
        let (histories, operation) =
            (&self.semantics.sandbox.histories, step.world.operation(self.process));
        if !matches!(histories[operation.history].output, Output::Request(_)) {
            let mut requests = histories.requests_since_break(operation.history);
            let last = requests.find(|(_, request)| request.connection == slot.connection());
            operation.history = last.expect("an added COMMIT follows some work").0;
        }
        let slots = Vec::from_iter(self.semantics.session(&step.world, slot).map(|_| slot));
        for mut step in self.disconnect(step, &slots)? {
            self.semantics.give(&mut step.world, self.process, Input::Break)?;
            self.open.push(step);
        }
        Ok(())
    }
}
