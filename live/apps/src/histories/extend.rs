//! Adding to the trees of histories, by running a process one input further.

use super::dependencies::Site;
use super::run::Run;
use super::{
    Histories, History, HistoryId, Input, MAX_REQUESTS, Occasion, Polling, Root, RootKey, Runner,
    When,
};
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::{Message, MessageOf, Proxy, Request, RequestOrder, Resource};
use crate::supervisor::clock::Start;
use crate::supervisor::process::Output;
use crate::time::SECOND;
use crate::variant::{Randomness, Variant};

/// A process does not wait for the reply to its startup packet, nor after it has closed a connection.
fn site_after(program: &Program, output: &Output<impl Request>) -> Option<Site> {
    match output {
        Output::Request(request) if request.is_awaited() && !program.is_script() => {
            Some(digest((program.kind(), request.shape())))
        }
        _ => None,
    }
}

/// A JVM naps for some milliseconds as it shuts down, and for no fixed number. So before an exit only
/// whole seconds count, or two checks would not have the same times.
fn counted_sleep<R>(micros: i64, output: &Output<R>) -> i64 {
    if matches!(output, Output::Exit(_)) { micros / SECOND * SECOND } else { micros }
}

impl<R: Resource> Runner<'_, R> {
    /// The empty history of a program that starts at the time `now`.
    pub fn root(
        &mut self,
        program: &Program,
        occasion: Occasion,
        variant: Variant,
        now: i64,
    ) -> Result<HistoryId> {
        let randomness = variant.randomness.of(occasion.0);
        let takes_latest = variant.takes_latest(occasion.0) && !program.is_script();
        self.earliest = self.earliest.min(now);
        let is_random = self.dependencies.random.contains(&program.kind());
        let other_stream = randomness.other_stream.filter(|other| other.process == occasion.0);
        let randomness = Randomness {
            other_stream,
            ..if is_random { randomness } else { Randomness::default() }
        };
        let key = RootKey {
            program: program.clone(),
            occasion: (!program.is_script()).then_some(occasion),
            randomness,
            time: self.tells_time_at_start(program).then_some(now),
            order: if takes_latest { RequestOrder::LatestFirst } else { RequestOrder::OldestFirst },
            has_slow_logins: variant.has_slow_logins && !program.is_script(),
            has_unique_streams: self.needs_unique_streams(program),
            reuses_processes: self.pool.reuses(program),
        };
        let start = Start {
            stream: digest((occasion, randomness.salt())) as u64,
            is_mirrored: randomness.is_mirrored,
            time: key.time.unwrap_or(self.earliest),
        };
        let start = other_stream.map_or(start, |other| start.with_other_stream(other.number));
        let (time, entry) = (key.time, self.roots.entry(key));
        let index = entry.index();
        let new = Root { history: None, start, runs: 0, is_simulated: None, is_python: false };
        if let Some(known) = entry.or_insert(new).history {
            return Ok(known);
        }
        let _claim = self.claim(("a root", index))?;
        if let Some(known) = self.roots[index].history {
            return Ok(known);
        }
        let id = self.retrying(|histories| {
            let start = histories.roots[index].start;
            histories.prestart(index, start)?;
            histories.prepare_first_probe(index)?;
            let run = histories.begin(index, start)?;
            histories.add(index, None, time.map_or(When::Presumed, When::At), run)
        })?;
        self.roots[index].history = Some(id);
        Ok(id)
    }

    /// The history that follows an input at the time `now`. Equal inputs have the same `key`.
    pub fn extend(
        &mut self,
        id: HistoryId,
        key: Digest,
        now: i64,
        input: impl FnOnce() -> Input<MessageOf<R>>,
    ) -> Result<HistoryId> {
        if let Some(known) = self.child(id, key, now) {
            return Ok(known);
        }
        let input = input();
        let shared_key = match &input {
            Input::Reply(reply)
                if R::ignores_replies(self.program(id)) && !reply.iter().any(Message::is_error) =>
            {
                0
            }
            _ => key,
        };
        let claim = self.claim((id, shared_key))?;
        let child = match self.child(id, shared_key, now) {
            Some(known) => known,
            None => {
                let when = if self.tells_time_after(id) { When::At(now) } else { When::Presumed };
                self.retrying(|histories| {
                    let mut run = histories.run_at(id)?;
                    histories.give(&mut run, &input, histories.time_after(id, when))?;
                    histories.add(histories[id].root, Some((id, input.clone())), when, run)
                })?
            }
        };
        let when = self[child].when;
        [key, shared_key].into_iter().for_each(|key| self.tree.link(Some(id), (key, when), child));
        drop(claim);
        if matches!(self[child].output, Output::Exit(_)) {
            self.repeat_in_new_process(child)?;
        }
        self.probe_if_first(child)?;
        Ok(child)
    }

    /// Adds the history at which a process now is.
    fn add(
        &mut self,
        root: usize,
        parent: Option<(HistoryId, Input<MessageOf<R>>)>,
        when: When,
        mut run: Run<R>,
    ) -> Result<HistoryId> {
        let (program, launcher) = (&self.key(root).program.clone(), self.launcher);
        let length = parent.as_ref().map_or(0, |(parent, _)| self[*parent].length + 1);
        if length > MAX_REQUESTS {
            return Err(Failure::undecided(format!(
                "`{}` has sent {MAX_REQUESTS} requests in one run. A loop that polls until another \
                 actor has acted needs a limit",
                program.label
            )));
        }
        let site = parent.as_ref().and_then(|(parent, _)| self[*parent].next_site);
        // Where a sleep has come before, one of about that length need not really be waited for.
        if let Some(micros) = site.and_then(|site| self.longest_sleeps.get(&site)) {
            run.process.foresee_sleep(*micros);
        }
        let output = self.histories.unlocked(|| run.new_output(program, &launcher.timeout))?;
        Ok(self.record(root, parent, when, (run, output)))
    }
}

impl<R: Resource> Histories<R> {
    fn record(
        &mut self,
        root: usize,
        parent: Option<(HistoryId, Input<MessageOf<R>>)>,
        mut when: When,
        (mut run, output): (Run<R>, Output<R::Request>),
    ) -> HistoryId {
        let program = &self.key(root).program;
        let length = parent.as_ref().map_or(0, |(parent, _)| self[*parent].length + 1);
        let site = parent.as_ref().and_then(|(parent, _)| self[*parent].next_site);

        // A process goes on by itself after a close, and may yet read the clock.
        let is_unread = !run.process.has_read_clock() && !matches!(output, Output::Close(_));
        if site.is_some()
            && is_unread
            && when != When::Presumed
            && self.is_valid(site, When::Unread)
        {
            when = When::Unread;
        }
        let slept = counted_sleep(run.process.slept(), &output);
        let sleeps =
            parent.as_ref().map_or(0, |(parent, _)| self[*parent].sleeps) + usize::from(slept > 0);
        let was_delayed = parent.as_ref().is_some_and(|(parent, input)| {
            self[*parent].was_delayed || matches!(input, Input::Delay(_))
        });
        let is_cancelled = matches!(&output, Output::Request(request) if run.process.proxy.is_cancelled(request.connection()));
        let short_timers = run.process.has_short_timers().then(|| program.kind());
        let history = History {
            root,
            is_cancelled,
            has_acted_in_delay: run.has_acted_in_delay,
            was_delayed,
            course: self.course(root, parent.as_ref(), (&output, run.process.has_read_clock())),
            segment: digest((
                program.kind(),
                parent.as_ref().map(|(parent, _)| self[*parent].output.shape()),
                output.shape(),
            )),
            length,
            when,
            next_site: site_after(program, &output),
            slept,
            sleeps,
            polling: Polling::default(),
            output,
            other_requests: run.process.proxy.connections().other_requests,
            has_read_clock: matches!(when, When::At(_)),
        };
        let is_simulated = &mut self.roots[root].is_simulated;
        *is_simulated = Some(is_simulated.unwrap_or(true) && run.process.is_simulated());
        self.roots[root].is_python |= run.process.is_python();
        self.timers.short.extend(short_timers);
        // What it sends in a delay is not sent at once with what it waits for.
        let occasion =
            self.key(root).occasion.filter(|_| history.other_requests > 0 && !was_delayed);
        self.concurrent.extend(occasion.map(|(process, ..)| process));
        self.has_abandoned_request |= !was_delayed && run.process.proxy.has_abandoned_request();

        if let Some(site) = site.filter(|_| slept > 0) {
            let longest = self.longest_sleeps.entry(site).or_default();
            *longest = slept.max(*longest);
        }
        let id = self.tree.add(parent, history);
        self.tree.seen_mut(id).polling = self.polling(id);
        run.at = id;
        self.note_segment(&run);
        self.note_late_reading(&run);
        self.keep(run);
        id
    }

    /// Looks again at the interval before a run's last, which is now sure to be over.
    fn note_late_reading(&mut self, run: &Run<R>) {
        let mut awaited =
            self.tree.path(run.at).into_iter().rev().filter(|id| self.site_before(*id).is_some());
        let earlier = awaited.nth(1).filter(|id| self[*id].when == When::Unread);
        if let Some(id) =
            earlier.filter(|_| run.process.has_read_clock_in(run.process.interval() - 1))
        {
            self.dependencies.late_sites.extend(self.site_before(id));
        }
    }
}
