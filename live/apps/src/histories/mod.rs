//! A client as a function, from the replies and the times that it has had to its next request.
//!
//! The histories of each program form a tree. A process runs only to extend that tree: it is given
//! the kept inputs up to the branch, and must send the kept requests again (`replay`). A history is
//! told apart by the time and by the random stream only where those are seen to matter (`probe`).

mod choices;
mod dependencies;
pub mod fresh;
mod path;
mod polling;
mod probe;
mod replay;
mod run;
mod sources;
mod timers;
pub mod tree;

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use self::dependencies::Timers;
use self::dependencies::{Choices, Segment};
use self::dependencies::{Dependencies, Site};
use self::run::Run;
use self::tree::{Node, Tree};
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::{Message, MessageOf, Proxy, Request, RequestOrder, Resource};
use crate::supervisor::clock::Start;
use crate::supervisor::delay::Delay;
use crate::supervisor::launcher::Launcher;
use crate::supervisor::pool::Pool;
use crate::supervisor::process::Output;
use crate::time::SECOND;
use crate::variant::{OtherStream, Randomness, Variant};

pub use self::dependencies::Lateness;
pub use self::polling::Polling;
pub use self::tree::HistoryId;

/// More requests than an operation that ends would send.
const MAX_REQUESTS: usize = 1000;

/// What a client is given.
#[derive(Clone, Hash)]
pub enum Input<M> {
    Reply(Arc<[M]>),
    /// Its connection breaks.
    Break,
    /// Nothing, as after it has closed a connection.
    None,
    /// No reply yet. Its requests on other connections go first, and then this one is an output again.
    Postpone,
    /// The same, after its timers have run for a while.
    Delay(Delay),
}

pub struct History<R: Resource> {
    root: usize,
    length: usize,
    when: When,
    /// A digest of its inputs and of the shapes of its outputs, but not of its times or its stream.
    course: Digest,
    /// The code that it has run since its last output.
    segment: Segment,
    /// Where it gets its next input, unless it goes on without waiting for that.
    next_site: Option<Site>,
    pub output: Output<R::Request>,
    /// How many requests it has on other connections, besides that output.
    pub other_requests: usize,
    /// Whether it has asked for that output to be cancelled.
    pub is_cancelled: bool,
    /// Whether its last input was a delay in which it acted, and whether it has had any delay.
    pub has_acted_in_delay: bool,
    was_delayed: bool,
    /// Whether it has read the clock since its last input, at a sensitive site. Then it holds for that time only.
    pub has_read_clock: bool,
    /// How many microseconds it has slept since its last input.
    pub slept: i64,
    /// How often it has slept on the way here.
    sleeps: usize,
    pub polling: Polling,
}

/// The times for which a history holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum When {
    /// Any, until a probe shows that its site is sensitive.
    Presumed,
    /// Any, since it has been given the time and has not looked at it.
    Unread,
    At(i64),
}

/// Which run of a program it is: its process, its line and its attempt. Each makes values of its own.
pub type Occasion = (usize, usize, usize);

/// All that tells the trees of histories apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RootKey {
    program: Program,
    occasion: Option<Occasion>,
    randomness: Randomness,
    time: Option<i64>,
    order: RequestOrder,
    has_slow_logins: bool,
    /// Whether each run gets a stream of its own. A resident process that has shown fresh values may
    /// keep random bytes for a later operation, and two such processes must not keep the same.
    has_unique_streams: bool,
}

struct Root {
    history: Option<HistoryId>,
    start: Start,
    runs: usize,
    /// Whether its processes have obeyed our clock, once there has been one.
    is_simulated: Option<bool>,
    is_python: bool,
}

pub struct Histories<R: Resource> {
    pub launcher: Launcher<R>,
    roots: IndexMap<RootKey, Root>,
    tree: Tree<(Digest, When), Input<MessageOf<R>>, History<R>>,
    /// Processes in the middle of an operation. The one that was used longest ago comes first.
    waiting: Vec<Run<R>>,
    pool: Pool<R>,
    dependencies: Dependencies,
    choices: Choices,
    timers: Timers,
    /// As [`Histories::source`] has found them.
    sources: FxHashMap<HistoryId, Vec<String>>,
    /// The most microseconds that any process has slept after each site.
    longest_sleeps: FxHashMap<Site, i64>,
    /// The courses that have been probed, and the programs that have had a whole run probed.
    probed_courses: FxHashSet<Digest>,
    probed_programs: FxHashSet<Digest>,
    /// The earliest time that any process has started at. A probe tries only later ones.
    earliest: i64,
    /// The processes that have had requests on two connections at once.
    pub concurrent: BTreeSet<usize>,
    /// Whether one has ended, with no fault, before it had the reply to a request.
    pub has_abandoned_request: bool,
}

impl<R: Resource> std::ops::Index<HistoryId> for Histories<R> {
    type Output = Node<Input<MessageOf<R>>, History<R>>;

    fn index(&self, id: HistoryId) -> &Self::Output {
        &self.tree[id]
    }
}

fn start_site(program: &Program) -> Site {
    program.kind()
}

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

impl<R: Resource> Histories<R> {
    pub fn new(launcher: Launcher<R>) -> Histories<R> {
        Histories {
            launcher,
            roots: IndexMap::new(),
            tree: Tree::default(),
            waiting: Vec::new(),
            pool: Pool::new(),
            dependencies: Dependencies::default(),
            choices: Choices::default(),
            timers: Timers::default(),
            sources: FxHashMap::default(),
            longest_sleeps: FxHashMap::default(),
            probed_courses: FxHashSet::default(),
            probed_programs: FxHashSet::default(),
            earliest: i64::MAX,
            concurrent: BTreeSet::new(),
            has_abandoned_request: false,
        }
    }

    pub fn program(&self, id: HistoryId) -> &Program {
        &self.key(self[id].root).program
    }

    fn key(&self, root: usize) -> &RootKey {
        self.roots.get_index(root).expect("no root is removed").0
    }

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
        };
        let start = Start {
            stream: digest((occasion, randomness.salt())) as u64,
            is_mirrored: randomness.is_mirrored,
            time: key.time.unwrap_or(self.earliest),
        };
        let start = other_stream.map_or(start, |other| start.with_other_stream(other.number));
        let (time, entry) = (key.time, self.roots.entry(key));
        let index = entry.index();
        if let Some(known) = entry
            .or_insert(Root { history: None, start, runs: 0, is_simulated: None, is_python: false })
            .history
        {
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
        self.probe_if_first(child)?;
        Ok(child)
    }

    fn child(&self, id: HistoryId, key: Digest, now: i64) -> Option<HistoryId> {
        let times = [When::Presumed, When::Unread, When::At(now)].into_iter();
        let mut valid = times.filter(|when| self.is_valid(self[id].next_site, *when));
        valid.find_map(|when| self.tree.child(Some(id), (key, when)))
    }

    /// Whether a history that begins at a site still holds for the times that it was made for.
    fn is_valid(&self, site: Option<Site>, when: When) -> bool {
        let is_among = |sites: &FxHashSet<Site>| site.is_some_and(|site| sites.contains(&site));
        match when {
            When::Presumed => !is_among(&self.dependencies.sensitive_sites),
            When::Unread => !is_among(&self.dependencies.late_sites),
            When::At(_) => true,
        }
    }

    /// The time for the input that follows a history. Where it does not matter, the clock stands still.
    fn time_after(&self, id: HistoryId, when: When) -> i64 {
        let History { root, when: last, slept, .. } = &*self[id];
        match (when, &self[id].parent, last) {
            (When::At(time), ..) => time,
            (_, _, When::At(time)) => time + slept,
            (_, Some((parent, _)), _) => self.time_after(*parent, *last) + slept,
            (_, None, _) => self.roots[*root].start.time + slept,
        }
    }

    /// Whether the time at which a program starts is known to make a difference.
    pub fn tells_time_at_start(&self, program: &Program) -> bool {
        self.dependencies.sensitive_sites.contains(&start_site(program))
    }

    /// Whether the time of the input that follows a history is known to make a difference.
    pub fn tells_time_after(&self, id: HistoryId) -> bool {
        self[id].next_site.is_some_and(|site| self.dependencies.sensitive_sites.contains(&site))
    }

    /// Grows whenever histories come to be told apart by more than before, so that a search must restart.
    pub fn sensitivities(&self) -> usize {
        let Dependencies { sensitive_sites, late_sites, random, fresh } = &self.dependencies;
        sensitive_sites.len()
            + late_sites.len()
            + random.len()
            + fresh.len()
            + self.choices.streams.len()
            + self.timers.sites.len()
    }

    /// Whether a history has several requests at once, and the one before it had not.
    pub fn begins_concurrency(&self, id: HistoryId) -> bool {
        let before = self[id].parent.as_ref().map_or(0, |(parent, _)| self[*parent].other_requests);
        before == 0 && self[id].other_requests > 0
    }

    /// The streams with which some process makes another random choice.
    pub fn other_streams(&self) -> &BTreeSet<OtherStream> {
        &self.choices.streams
    }

    /// The most microseconds that any process has slept between two of its outputs.
    pub fn longest_sleep(&self) -> i64 {
        self.longest_sleeps.values().copied().max().unwrap_or(0)
    }

    pub fn uses_clock(&self) -> bool {
        !self.dependencies.sensitive_sites.is_empty()
    }

    pub fn uses_randomness(&self) -> bool {
        !self.dependencies.random.is_empty()
    }

    /// The labels of the programs that have run on the real clock. A script has no clock of its own.
    pub fn unsimulated(&self) -> Vec<String> {
        let real = self
            .roots
            .iter()
            .filter(|(key, root)| root.is_simulated == Some(false) && !key.program.is_script());
        Vec::from_iter(BTreeSet::from_iter(real.map(|(key, _)| key.program.label.clone())))
    }

    /// The labels of the other programs that have fresh values.
    pub fn partly_simulated(&self) -> Vec<String> {
        let fresh = self.roots.iter().filter(|(key, root)| {
            root.is_simulated == Some(true)
                && self.dependencies.fresh.contains_key(&key.program.kind())
        });
        Vec::from_iter(BTreeSet::from_iter(fresh.map(|(key, _)| key.program.label.clone())))
    }

    fn needs_unique_streams(&self, program: &Program) -> bool {
        program.is_resident() && self.dependencies.fresh.contains_key(&program.kind())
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

    /// Where the interval begins that ends in a history.
    fn site_before(&self, id: HistoryId) -> Option<Site> {
        match &self[id].parent {
            Some((parent, _)) => self[*parent].next_site,
            None => Some(start_site(self.program(id))),
        }
    }

    /// Adds the history at which a process now is.
    fn add(
        &mut self,
        root: usize,
        parent: Option<(HistoryId, Input<MessageOf<R>>)>,
        mut when: When,
        mut run: Run<R>,
    ) -> Result<HistoryId> {
        let program = &self.key(root).program;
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
        let output = run.new_output(program, &self.launcher.timeout)?;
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
            course: self.course(root, parent.as_ref(), &output),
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
        self.note_late_reading(&run);
        self.keep(run);
        Ok(id)
    }
}
