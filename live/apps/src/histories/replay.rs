//! Bringing a process to a history, by giving it the kept inputs again.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;
use std::time::Instant;

use reparent_scenarios::abridged;

use super::Runner;
use super::fresh::{FreshValues, Place};
use super::run::Run;
use super::{Histories, HistoryId, Input, RootKey};
use crate::digest::digest;
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::{Event, MessageOf, Proxy, Request, Resource};
use crate::supervisor::clock::Start;
use crate::supervisor::delay::Delay;
use crate::supervisor::launcher::Launcher;
use crate::supervisor::process::BETWEEN_SHORT_LOOKS;
use crate::supervisor::process::{Awaited, Output, Process, Started, unique_stream};

/// How many processes may wait in the middle of an operation.
const MAX_WAITING: usize = 16;
/// How long we may hold a process whose timers are real. Few timeouts are shorter.
const MAX_REAL_HOLD: Duration = Duration::from_millis(400);

/// Where a run may have other values than the history that it repeats.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    /// Anywhere. It has the same inputs, so a value that differs is seen to be fresh.
    Observed,
    /// Only where that has been seen before, since its clock or its stream may be the cause.
    Known,
}

impl<R: Resource> Histories<R> {
    /// Starts these scripts side by side, since each is sure to be run. A script has no clock and no stream.
    pub fn prestart_scripts<'a>(
        &mut self,
        launcher: &Launcher<R>,
        programs: impl Iterator<Item = &'a Program>,
    ) -> Result<()> {
        let start = Start { stream: 0, is_mirrored: false, time: 0 };
        { programs }
            .filter(|program| program.is_script())
            .try_for_each(|script| self.pool.prestart(launcher, script, start))
    }

    /// Keeps a run for its next input, if it has not ended.
    pub(super) fn keep(&mut self, run: Run<R>) {
        if matches!(self[run.at].output, Output::Exit(_)) {
            return self.discard(run, true);
        }
        self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
        self.waiting.push(run);
    }

    pub(super) fn not_deterministic(&self, at: HistoryId, actual: &Output<R::Request>) -> Failure {
        let (label, kept, actual) =
            (&self.program(at).label, described(&self[at].output), described(actual));
        Failure::undecided(format!(
            "`{label}` is not deterministic: after the same replies, it {kept} in one run, and {actual} in another"
        ))
    }
}

impl<R: Resource> Runner<'_, R> {
    /// Waits until no other thread is doing this `work`, and keeps the others from it until the result is dropped.
    pub(super) fn claim(&mut self, work: impl Hash) -> Result<Arc<()>> {
        let (work, began, own) = (digest(work), Instant::now(), Arc::new(()));
        while self.claims.iter().any(|(other, claim)| *other == work && claim.strong_count() > 0) {
            self.launcher.timeout.check_end(began)?;
            self.histories.unlocked(|| std::thread::sleep(BETWEEN_SHORT_LOOKS));
        }
        self.claims.retain(|(_, claim)| claim.strong_count() > 0);
        self.claims.push((work, Arc::downgrade(&own)));
        Ok(own)
    }

    /// Does `work`, and does it again without fork servers if a copy turns out not to stand for a new process.
    pub(super) fn retrying<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        let was_forking = self.pool.is_forking();
        match work(self) {
            Err(Failure::Unprepared) if was_forking => {
                self.pool.stop_forking();
                self.waiting.retain(|run| !run.process.is_copy());
                work(self)
            }
            result => result,
        }
    }

    /// A process that has begun the operation of a root.
    pub(super) fn begin(&mut self, root: usize, start: Start) -> Result<Run<R>> {
        self.begin_in(None, root, start)
    }

    /// The same in a given `resident` process.
    pub(super) fn begin_in(
        &mut self,
        resident: Option<Process<R>>,
        root: usize,
        mut start: Start,
    ) -> Result<Run<R>> {
        self.roots[root].runs += 1;
        let program = self.key(root).program.clone();
        if self.key(root).has_unique_streams {
            start.stream = unique_stream(start.stream);
        }
        if resident.is_none() && self.pool.reuses(&program) && !self.pool.has(&program, start) {
            self.free_resident(&program);
        }
        let launcher = self.launcher;
        let claim =
            self.pool.may_fork(&program).then(|| self.claim((&program, start))).transpose()?;
        let taken = match resident {
            Some(resident) => Started::Alone(resident.into()),
            None => self.pool.take(launcher, &program, start)?,
        };
        let started =
            self.histories.unlocked(|| taken.awaited(&program, start, &launcher.timeout))?;
        self.pool.note(&program, start, &started);
        drop(claim);
        let mut process = self.histories.unlocked(|| started.into_process(launcher, start))?;
        let RootKey { order, occasion, has_slow_logins, .. } = *self.key(root);
        process.order = order;
        process.is_concurrent = occasion.is_some_and(|(own, ..)| self.concurrent.contains(&own));
        self.histories.unlocked(|| process.begin(&program, &launcher.timeout))?;
        if has_slow_logins {
            process.proxy.hold_logins();
        }
        let fresh = FreshValues::new(&program.arguments);
        Ok(Run { process, fresh, at: HistoryId::from(0), has_acted_in_delay: false })
    }

    /// Starts a process on another core, for a run that is likely to be needed. One on the real clock
    /// is not, since its timers would run while it waits.
    pub(super) fn prestart(&mut self, root: usize, start: Start) -> Result<()> {
        let Histories { roots, pool, .. } = &mut *self.histories;
        let (key, root) = roots.get_index(root).expect("no root is removed");
        match root.is_simulated {
            _ if key.program.is_script() => Ok(()),
            Some(false) => Ok(()),
            _ => pool.prestart(self.launcher, &key.program, start),
        }
    }

    /// A process that waits at a history.
    pub(super) fn run_at(&mut self, id: HistoryId) -> Result<Run<R>> {
        if let Some(index) = self.waiting.iter().position(|run| run.at == id) {
            let run = self.waiting.remove(index);
            let has_real_timers = !run.process.is_simulated() && !self.program(id).is_script();
            if !has_real_timers || run.process.held() < MAX_REAL_HOLD {
                return Ok(run);
            }
            self.discard(run, false);
        }
        self.replay(id)
    }

    /// A new process that has come as far as `id`.
    pub(super) fn replay(&mut self, id: HistoryId) -> Result<Run<R>> {
        let root = self[id].root;
        let mut run = self.begin(root, self.roots[root].start)?;
        self.prestart(root, self.roots[root].start)?;
        let Some((at, actual)) = self.first_deviation(&mut run, id, Freshness::Observed)? else {
            return Ok(run);
        };
        let RootKey { program, reuses_processes, .. } = self.key(root).clone();
        if !reuses_processes {
            return Err(self.not_deterministic(at, &actual));
        }
        // The search will start again. Until then, a history that a new process has made still serves.
        let of_new_process = if run.process.is_used { self[at].output.clone() } else { actual };
        self.note_memory(&program, of_new_process);
        if run.process.is_used { self.replay(id) } else { Err(Failure::Unreachable) }
    }

    /// Takes a run that has just begun as far as `id`, or says where it does something else, and what.
    pub(super) fn first_deviation(
        &mut self,
        run: &mut Run<R>,
        id: HistoryId,
        freshness: Freshness,
    ) -> Result<Option<(HistoryId, Output<R::Request>)>> {
        for at in self.tree.path(id) {
            self.give_kept(run, at)?;
            if let Some(actual) = self.deviation(run, at, freshness)? {
                return Ok(Some((at, actual)));
            }
        }
        Ok(None)
    }

    /// What a run does next, if that is not the output that is kept `at` a history.
    pub(super) fn deviation(
        &mut self,
        run: &mut Run<R>,
        at: HistoryId,
        freshness: Freshness,
    ) -> Result<Option<Output<R::Request>>> {
        let (program, kept) = (&self.program(at).clone(), &self[at].output.clone());
        let (kind, timeout) = (program.kind(), &self.launcher.timeout);
        let known = self.dependencies.fresh.get(&kind).cloned().unwrap_or_default();
        let is_known = |place: Place| known.contains(&place);
        let is_due = |actual: Event<&R::Request>| match (actual, kept) {
            (Event::Request(actual), Output::Request(kept)) => {
                actual == kept || run.fresh.clone().repeats(actual, kept, &is_known).is_some()
            }
            (Event::Close(actual), Output::Close(kept)) => actual == *kept,
            _ => false,
        };
        run.process.foresee_sleep(self[at].slept);
        let actual = self
            .histories
            .unlocked(|| run.process.next(program, timeout, Awaited::Due(&is_due)))?;
        run.at = at;
        let fresh_places = match (&actual, kept) {
            (Output::Request(actual), Output::Request(kept)) if program.is_script() => {
                (actual == kept).then(Vec::new)
            }
            (Output::Request(actual), Output::Request(kept)) => {
                run.fresh.repeats(actual, kept, &|place| {
                    freshness == Freshness::Observed || is_known(place)
                })
            }
            (actual, kept) => (actual.shape() == kept.shape()).then(Vec::new),
        };
        let Some(fresh_places) = fresh_places else { return Ok(Some(actual)) };
        let has_new_place = !fresh_places.iter().all(|place| known.contains(place));
        if has_new_place && run.process.is_used && self.is_exact_in_new_process(at)? {
            return Ok(Some(actual));
        }
        self.note_segment(run);
        if !fresh_places.is_empty() {
            self.dependencies.fresh.entry(kind).or_default().extend(fresh_places);
            self.dependencies.random.insert(kind);
        }
        Ok(None)
    }

    /// Gives a run the input that has led to a history, at the time that it had then.
    pub(super) fn give_kept(&mut self, run: &mut Run<R>, at: HistoryId) -> Result<()> {
        let Some((parent, input)) = self[at].parent.clone() else { return Ok(()) };
        self.give(run, &input, self.time_after(parent, self[at].when))
    }

    /// Gives a run its next input at some `time`.
    pub(super) fn give(
        &mut self,
        run: &mut Run<R>,
        input: &Input<MessageOf<R>>,
        time: i64,
    ) -> Result<()> {
        run.has_acted_in_delay = false;
        let Output::Request(request) = &self[run.at].output else {
            run.process.resume();
            return Ok(());
        };
        let reply = match input {
            Input::Reply(reply) if self.program(run.at).is_script() => Some(reply.to_vec()),
            Input::Reply(reply) => Some(run.fresh.reply(reply)),
            Input::Break | Input::None => None,
            Input::Postpone => {
                run.process.postpone(request);
                return Ok(());
            }
            Input::Delay(delay) => {
                run.process.set_time(time);
                let request = request.clone();
                run.has_acted_in_delay = self.delay(run, *delay)?;
                run.process.postpone(&request);
                return Ok(());
            }
        };
        run.process.set_time(time);
        run.process.answer(request, reply.as_deref())
    }

    /// Lets the timers of a run run, and says whether it has acted.
    pub(super) fn delay(&mut self, run: &mut Run<R>, delay: Delay) -> Result<bool> {
        let program = self.program(run.at).clone();
        self.histories.unlocked(|| run.process.delay(&program, delay))
    }
}

pub(super) fn described(output: &Output<impl Request>) -> String {
    match output {
        Output::Request(request) => format!("sends `{}`", abridged(&request.described())),
        Output::Close(_) => "closes a connection".into(),
        Output::Exit(exit) if exit.succeeded() => "succeeds".into(),
        Output::Exit(exit) => {
            format!("fails ({})", exit.printed.lines().last().unwrap_or("in silence"))
        }
    }
}
