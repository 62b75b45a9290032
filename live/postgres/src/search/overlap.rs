//! Several requests of one process that are under way at once, as in a `Promise.all` on a pool.
//!
//! An operation is in one request at a time. It *postpones* that one to go on with another, and takes it up where
//! it was once its client's history comes back to it. That is when the others are done or postponed too. It must
//! postpone a request that waits for a lock. Once, it may also postpone any other, before it begins or at a pause.

use reparent_apps::failure::Result;
use reparent_apps::histories::Input;
use reparent_apps::supervisor::delay::Delay;
use reparent_apps::supervisor::process::Output;

use super::semantics::Semantics;
use super::world::{Operation, World};
use crate::graph::step::{ReplyId, Slot};

impl Operation {
    /// Keeps the reply to a statement that another step has woken.
    pub(crate) fn note_arrived(&mut self, slot: Slot, reply: ReplyId) {
        let postponed = self.postponed.iter_mut().find(|(other, _)| *other == slot);
        postponed.map_or(&mut self.served, |(_, served)| served).arrived = Some(reply);
    }
}

impl Semantics<'_> {
    /// The session of the request that a process is in.
    pub(crate) fn current_slot(&self, world: &World, process: usize) -> Option<Slot> {
        match &self.sandbox.histories[world.processes[process].operation.as_ref()?.history].output {
            Output::Request(request) => Some(Slot::new(process, request.connection)),
            _ => None,
        }
    }

    /// Whether a process has another request that is new, or whose session is not `is_stuck`.
    pub(crate) fn has_other_request(
        &self,
        world: &World,
        process: usize,
        is_stuck: impl Fn(Slot) -> bool,
    ) -> bool {
        world.processes[process].operation.as_ref().is_some_and(|operation| {
            let stuck = operation.postponed.iter().filter(|(slot, _)| is_stuck(*slot));
            self.sandbox.histories[operation.history].other_requests > stuck.count()
        })
    }

    /// Where the latest request goes first, one task runs to its end before another. Either may be the one
    /// to begin, so postponing the first of two requests does not count as the one postponement.
    pub(crate) fn may_choose_task(&self, world: &World, slot: Slot) -> bool {
        let operation = world.processes[slot.process()].operation.as_ref();
        self.sandbox.graph.config(world.server).variant.takes_latest(slot.process())
            && self.session(world, slot).is_none_or(|session| session.pause().is_none())
            && operation.is_some_and(|operation| {
                !operation.has_chosen_task
                    && operation.served.done == 0
                    && self.sandbox.histories.begins_concurrency(operation.history)
            })
    }

    /// With a `delay`, the client's timers run first, and it may then have other requests.
    pub(crate) fn postpone(
        &mut self,
        world: &mut World,
        slot: Slot,
        delay: Option<Delay>,
    ) -> Result<()> {
        let operation = world.operation(slot.process());
        operation.postponed.push((slot, std::mem::take(&mut operation.served)));
        self.give(world, slot.process(), delay.map_or(Input::Postpone, Input::Delay))
    }

    /// Goes on with the request that an operation has come to, if that has been postponed.
    pub(super) fn take_up(&self, operation: &mut Operation) {
        if let Output::Request(request) = &self.sandbox.histories[operation.history].output
            && let Some(index) = operation
                .postponed
                .iter()
                .position(|(slot, _)| slot.connection() == request.connection)
        {
            operation.served = operation.postponed.remove(index).1;
        }
    }
}
