//! Letting the timers of a process run: while it waits for a reply, and after a server has responded.

use std::time::{Duration, Instant};

use super::clock::{Clock, TO_WAKE};
use super::http::{LATE_TIMERS, LINGER, REAL_LINGER};
use super::layout::SHORT_TIMER;
use super::process::{BETWEEN_SHORT_LOOKS, IDLE_LOOKS, Process, TO_BECOME_IDLE};
use crate::failure::Result;
use crate::program::Program;
use crate::readiness::wait;
use crate::resource::{Proxy, Resource};

/// Time that passes for a process between a request and its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Delay {
    pub micros: i64,
    /// Whether it passes timer by timer, and ends at the first that makes the process act. Otherwise it passes
    /// at once, as for a process that has been stopped.
    pub is_gradual: bool,
}

impl Delay {
    /// The longest that needs no fault.
    pub const SHORT: Delay = Delay { micros: SHORT_TIMER - 1, is_gradual: true };

    /// How much of it has passed after its next jump. The jumps grow, or a periodic timer would need thousands.
    fn after_jump(self, passed: i64, next_timer: Option<i64>) -> i64 {
        let next = next_timer.filter(|_| self.is_gradual);
        next.map_or(self.micros, |next| next.max(passed + passed / 2).min(self.micros))
    }
}

impl<R: Resource> Process<R> {
    /// Returns whether it has acted meanwhile: has sent another request, has given one up, or has ended.
    pub(crate) fn delay(&mut self, program: &Program, delay: Delay) -> Result<bool> {
        let Some(clock) = &mut self.clock else { return Ok(false) };
        clock.set_awaited(true);
        self.await_idleness(program)?;
        self.clock.iter_mut().for_each(Clock::begin_interval_now);
        let has_acted = self.run_timers(program, delay)?;
        self.was_delayed = true;
        self.resume();
        Ok(has_acted)
    }

    /// Ends the operation of a server that has responded, unless it has a request or its timers soon lead to one.
    pub(super) fn notice_response(&mut self, program: &Program) -> Result<()> {
        let is_waiting = |process: &Self| process.proxy.connections().requests > 0;
        let Some(responded) =
            self.child.responded().filter(|_| !is_waiting(self) && self.child.is_idle())
        else {
            return Ok(());
        };
        self.await_idleness(program)?;
        let (before, linger) =
            (self.elapsed(), Delay { micros: LINGER.as_micros() as i64, is_gradual: true });
        // One that has yet to connect shows by its timers that it obeys our clock.
        let is_simulated =
            self.is_simulated() || self.clock.iter().any(|clock| clock.next_deadline().is_some());
        let has_lingered = !is_waiting(self)
            && match is_simulated {
                true if self.late_timers == LATE_TIMERS => true,
                true => {
                    self.late_timers += 1;
                    !self.run_timers(program, linger)?
                }
                false => responded.max(self.held.0).elapsed() > REAL_LINGER,
            };
        if has_lingered {
            self.elapsed_at_input += self.elapsed() - before;
            self.exit = self.child.response();
        }
        Ok(())
    }

    /// Returns whether it has acted.
    fn run_timers(&mut self, program: &Program, delay: Delay) -> Result<bool> {
        let (before, start, mut passed) = (self.acts(), self.elapsed(), 0);
        while let Some(clock) = self.clock.as_ref().filter(|_| passed < delay.micros)
            && self.acts() == before
        {
            passed = delay.after_jump(passed, clock.next_deadline().map(|next| next - start));
            clock.set_elapsed(start + passed);
            self.await_idleness(program)?;
        }
        Ok(self.acts() != before)
    }

    fn acts(&self) -> (usize, usize, bool) {
        let connections = self.proxy.connections();
        (connections.requests, connections.given_up, self.exit.is_some())
    }

    /// Waits until each timer that has run out has been noticed, and all that follows from it is done.
    fn await_idleness(&mut self, program: &Program) -> Result<()> {
        let (began, mut looks) = (Instant::now(), 0);
        while looks < IDLE_LOOKS && began.elapsed() < TO_BECOME_IDLE {
            self.notice_exit(program)?;
            self.proxy.serve().map_err(|failure| program.place(failure))?;
            let Some(clock) = self.clock.as_ref().filter(|_| self.exit.is_none()) else { break };
            let is_due = clock.next_deadline().is_some_and(|next| next <= clock.elapsed());
            let is_idle = self.child.is_idle();
            if is_due && is_idle && began.elapsed() > TO_WAKE {
                clock.drop_due_timers();
            }
            let longest = if is_idle && !is_due { Duration::ZERO } else { BETWEEN_SHORT_LOOKS };
            let is_silent = !wait(&mut self.proxy.interests(), longest);
            looks = if is_silent && longest.is_zero() { looks + 1 } else { 0 };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gradual_delay_stops_at_a_lone_timer_and_outruns_a_periodic_one() {
        let hour = Delay { micros: 3_600_000_000, is_gradual: true };
        assert_eq!(hour.after_jump(0, Some(2_000_000)), 2_000_000);
        assert_eq!(hour.after_jump(0, None), hour.micros);
        assert_eq!(Delay { is_gradual: false, ..hour }.after_jump(0, Some(1)), hour.micros);
        let jumps = std::iter::successors(Some(0), |passed| {
            (*passed < hour.micros).then(|| hour.after_jump(*passed, Some(passed + 50_000)))
        });
        assert!(jumps.count() < 32);
    }
}
