//! A client as a function, from the replies and the times that it has had to its next request.
//!
//! The histories of each program form a tree. A process runs only to extend that tree: it is given
//! the kept inputs up to the branch, and must send the kept requests again (`replay`). A history is
//! told apart by the time and by the random stream only where those are seen to matter (`probe`).

mod choices;
mod dependencies;
mod extend;
pub mod fresh;
mod path;
mod polling;
mod probe;
mod replay;
mod residents;
mod run;
mod sources;
mod timers;
pub mod tree;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use self::dependencies::Timers;
use self::dependencies::{Choices, Segment};
use self::dependencies::{Dependencies, Site};
use self::run::Run;
use self::tree::{Node, Tree};
use crate::digest::Digest;
use crate::locked::Locked;
use crate::program::Program;
use crate::resource::{MessageOf, RequestOrder, Resource};
use crate::supervisor::clock::Start;
use crate::supervisor::delay::Delay;
use crate::supervisor::launcher::Launcher;
use crate::supervisor::pool::Pool;
use crate::supervisor::process::Output;
use crate::variant::{OtherStream, Randomness};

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
    /// How many inputs it has had.
    pub length: usize,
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
    /// Whether a process may have had earlier runs.
    reuses_processes: bool,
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
    /// The segments that some process has run in its first operation.
    segments_of_new_processes: FxHashSet<Segment>,
    /// As [`Histories::note_memory`] has been told.
    remembered: Vec<(Program, Output<R::Request>)>,
    /// The earliest time that any process has started at. A probe tries only later ones.
    earliest: i64,
    /// The processes that have had requests on two connections at once.
    pub concurrent: BTreeSet<usize>,
    /// Whether one has ended, with no fault, before it had the reply to a request.
    pub has_abandoned_request: bool,
    /// The work that some thread is doing, and that no other should do at the same time.
    claims: Vec<(Digest, Weak<()>)>,
    /// The courses that some thread has begun to probe.
    begun_courses: FxHashSet<Digest>,
    /// How often a probe of each kind of program has led to a lesson.
    diagnoses: FxHashMap<Digest, usize>,
}

/// One thread's use of the histories, by which it can run processes. It gives up the lock while it waits for one.
pub struct Runner<'a, R: Resource> {
    pub histories: Locked<'a, Histories<R>>,
    pub launcher: &'a Launcher<R>,
}

impl<R: Resource> std::ops::Deref for Runner<'_, R> {
    type Target = Histories<R>;

    fn deref(&self) -> &Histories<R> {
        &self.histories
    }
}

impl<R: Resource> std::ops::DerefMut for Runner<'_, R> {
    fn deref_mut(&mut self) -> &mut Histories<R> {
        &mut self.histories
    }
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

impl<R: Resource> Default for Histories<R> {
    fn default() -> Histories<R> {
        Histories {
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
            segments_of_new_processes: FxHashSet::default(),
            remembered: Vec::new(),
            earliest: i64::MAX,
            concurrent: BTreeSet::new(),
            has_abandoned_request: false,
            claims: Vec::new(),
            begun_courses: FxHashSet::default(),
            diagnoses: FxHashMap::default(),
        }
    }
}

impl<R: Resource> Histories<R> {
    pub fn program(&self, id: HistoryId) -> &Program {
        &self.key(self[id].root).program
    }

    fn key(&self, root: usize) -> &RootKey {
        self.roots.get_index(root).expect("no root is removed").0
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
            + self.remembered.len()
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

    /// Where the interval begins that ends in a history.
    fn site_before(&self, id: HistoryId) -> Option<Site> {
        match &self[id].parent {
            Some((parent, _)) => self[*parent].next_site,
            None => Some(start_site(self.program(id))),
        }
    }
}
