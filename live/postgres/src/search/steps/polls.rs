//! Which runs are tried of a loop that polls for another actor, such as for its lock.
//!
//! Polls that are in vain change nothing, so the first few stand for any number. After those a process either
//! waits for the others, or polls on alone until it gives up.

use std::time::Instant;

use reparent_apps::failure::{Failure, Result};
use reparent_apps::histories::Polling;

use super::step::Step;
use super::{Builder, Granularity, steps};
use crate::graph::counters::Counter;
use crate::search::semantics::Semantics;
use crate::search::world::World;

/// A loop that never gives up waits for the others after so many polls.
const FIRST_POLLS: usize = 3;
/// A loop that has polled so often in vain is taken to go on for ever.
pub(crate) const MAX_POLLS: usize = 128;

impl Semantics<'_> {
    pub(crate) fn polling(&self, world: &World, process: usize) -> Polling {
        let Some(operation) = &world.processes[process].operation else {
            return Polling::default();
        };
        let polling = self.sandbox.histories[operation.history].polling;
        Polling { count: polling.count.min(operation.idling.sleeps), ..polling }
    }
}

impl Builder<'_, '_> {
    /// The processes whose polls bear on this one's steps.
    fn rivals(&self, world: &World) -> impl Iterator<Item = usize> + use<> {
        let is_free = self.semantics.plan.is_serial || self.granularity == Granularity::Alone;
        let process = self.process;
        (0..if is_free { 0 } else { world.processes.len() }).filter(move |other| *other != process)
    }

    /// Whether another process has polled twice in vain, and is on its way out of its loop. Whatever this one could
    /// do meanwhile, it can do after the first poll or the last. Only a pinned step comes in between.
    pub(super) fn yields_to_poller(&mut self, world: &World) -> Result<bool> {
        if self.semantics.polling(world, self.process).count > 1 {
            return Ok(false);
        }
        for other in self.rivals(world) {
            if self.semantics.polling(world, other).count > 1 && self.leaves_loop(world, other)? {
                return Ok(self.semantics.plan.spec.pins().is_empty());
            }
        }
        Ok(false)
    }

    /// Drops the further polls of a loop that never gives up, for as long as another process can get somewhere.
    pub(super) fn bound_polls(&mut self, world: &World) -> Result<()> {
        let (process, before) = (self.process, self.semantics.polling(world, self.process).count);
        if before < FIRST_POLLS {
            return Ok(());
        }
        for other in self.rivals(world) {
            let is_polling = self.semantics.polling(world, other).count >= FIRST_POLLS;
            if self.may_move(world, other) && (!is_polling || self.leaves_loop(world, other)?) {
                if !self.leaves_loop(world, process)? {
                    self.semantics.sandbox.bounds_reached.polling = true;
                    let all = std::mem::take(&mut self.done).into_iter();
                    self.done = all
                        .filter(|step| self.semantics.polling(&step.world, process).count <= before)
                        .collect();
                }
                break;
            }
        }
        Ok(())
    }

    /// Fails if a statement keeps sleeping within one step. Its loop is the server's, where no history shows a poll.
    pub(super) fn require_few_sleeps(&self, step: &Step) -> Result<()> {
        let (outcomes, tick) =
            (&self.semantics.sandbox.graph.outcomes, self.semantics.tick(&step.world));
        let readings = step.moves.iter().flat_map(|(_, outcome)| &outcomes[*outcome].readings);
        let sleeps = readings.filter(|reading| {
            reading.counter == Counter::Clock && reading.after - reading.before > tick
        });
        if step.moves.len() > MAX_POLLS && sleeps.count() > MAX_POLLS {
            return Err(Failure::undecided(format!(
                "a statement has slept {MAX_POLLS} times. A loop in the server that polls for another actor needs a lower limit"
            )));
        }
        Ok(())
    }

    /// Whether a process that polls would stop that, if it ran alone from here.
    fn leaves_loop(&mut self, world: &World, process: usize) -> Result<bool> {
        let (mut world, first) = (world.clone(), self.semantics.polling(world, process));
        let began = Instant::now();
        loop {
            self.semantics.worker.launcher.timeout.check_end(began)?;
            let now = self.semantics.polling(&world, process);
            let endless = &mut self.semantics.sandbox.endless_loops;
            if now.count > MAX_POLLS || now.count > 0 && now.is_near_limit {
                endless.insert(now.round);
            }
            if now.count < first.count || now.round != first.round {
                return Ok(true);
            } else if now.count > first.count && endless.contains(&now.round) {
                return Ok(false);
            }
            match steps(self.semantics, &world, process, Granularity::Alone)?.pop() {
                Some(step) => world = step.world,
                None => return Ok(false),
            }
        }
    }
}
