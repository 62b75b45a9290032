//! A client as a function, from the replies and the times that it has had to its next request.
//!
//! The histories of each program form a tree. A process runs only to extend that tree: it is given
//! the kept inputs up to the branch, and must send the kept requests again (`replay`). A history is
//! told apart by the time and by the random stream only where those are seen to matter (`probe`).

mod probe;
mod replay;

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::child::{Exit, Launcher};
use super::clock::{Randomness, Start};
use super::fresh::Place;
use super::parts::shape;
use super::pool::Pool;
use super::process::Output;
use super::program::Program;
use super::request::{Origin, Request};
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::judge::outcome::{Outcome, Transcript};
use crate::wire::message::{Message, error_in, field};
use replay::Run;

/// More requests than an operation that ends would send.
const MAX_REQUESTS: usize = 1000;

reparent_checker::ids!(pub(crate) HistoryId);

/// What a client is given.
#[derive(Clone)]
pub(crate) enum Input {
    Reply(Arc<[Message]>),
    /// Its connection breaks.
    Break,
    /// Nothing, as after it has closed a connection.
    None,
}

/// A place in a program's code at which it gets an input: its start, or after a request of some shape.
type Site = Digest;

pub(crate) struct History {
    root: usize,
    parent: Option<(HistoryId, Input)>,
    length: usize,
    /// The time of its last input, or of its start, if that is at a sensitive site.
    time: Option<i64>,
    /// Where it gets its next input, unless it goes on without waiting for that.
    next_site: Option<Site>,
    /// Whether a probe has sent its output too.
    is_probed: bool,
    pub(crate) output: Output,
    /// Whether its last input was at a sensitive site. A reading there can come after the output, as
    /// when a request is sent before it is awaited, so it counts whether or not it has been seen.
    pub(crate) has_read_clock: bool,
    /// How many microseconds it has slept since its last input.
    pub(crate) slept: i64,
}

/// Which run of a program it is: its process, its line and its attempt. Each makes values of its own.
pub(crate) type Occasion = (usize, usize, usize);

/// All that tells the trees of histories apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RootKey {
    program: Program,
    occasion: Option<Occasion>,
    randomness: Randomness,
    time: Option<i64>,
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
}

/// What runs have shown that the programs depend on. A program is known by [`Program::kind`].
#[derive(Default)]
struct Dependencies {
    /// The sites after which the time makes a difference.
    sensitive_sites: FxHashSet<Site>,
    /// The programs to which the random stream makes one, or which have fresh values.
    random: FxHashSet<Digest>,
    fresh: FxHashMap<Digest, FxHashSet<Place>>,
}

pub(crate) struct Histories {
    pub(crate) launcher: Launcher,
    roots: IndexMap<RootKey, Root>,
    all: Vec<History>,
    children: FxHashMap<(HistoryId, Digest, Option<i64>), HistoryId>,
    /// Processes in the middle of an operation. The one that was used longest ago comes first.
    waiting: Vec<Run>,
    pool: Pool,
    dependencies: Dependencies,
    /// The programs that have had a whole run probed.
    probed: FxHashSet<Digest>,
    /// The earliest time that any process has started at. A probe tries only later ones.
    earliest: i64,
    /// Whether a client has had requests on two connections at once.
    pub(crate) is_concurrent: bool,
}

impl std::ops::Index<HistoryId> for Histories {
    type Output = History;

    fn index(&self, id: HistoryId) -> &History {
        &self.all[usize::from(id)]
    }
}

fn start_site(program: &Program) -> Site {
    program.kind()
}

/// A process does not wait for the reply to its startup packet, nor after it has closed a connection.
fn site_after(program: &Program, output: &Output) -> Option<Site> {
    match output {
        Output::Request(request) if request.origin != Origin::Startup && !program.is_script() => {
            Some(digest((program.kind(), shape(request))))
        }
        _ => None,
    }
}

impl Histories {
    pub(crate) fn new(launcher: Launcher) -> Histories {
        Histories {
            launcher,
            roots: IndexMap::new(),
            all: Vec::new(),
            children: FxHashMap::default(),
            waiting: Vec::new(),
            pool: Pool::default(),
            dependencies: Dependencies::default(),
            probed: FxHashSet::default(),
            earliest: i64::MAX,
            is_concurrent: false,
        }
    }

    pub(crate) fn program(&self, id: HistoryId) -> &Program {
        &self.key(self[id].root).program
    }

    fn key(&self, root: usize) -> &RootKey {
        self.roots.get_index(root).expect("no root is removed").0
    }

    /// The empty history of a program that starts at the time `now`.
    pub(crate) fn root(
        &mut self,
        program: &Program,
        occasion: Occasion,
        randomness: Randomness,
        now: i64,
    ) -> Result<HistoryId> {
        self.earliest = self.earliest.min(now);
        let is_random = self.dependencies.random.contains(&program.kind());
        let randomness = if is_random { randomness } else { Randomness::default() };
        let key = RootKey {
            program: program.clone(),
            occasion: (!program.is_script()).then_some(occasion),
            randomness,
            time: self.tells_time_at_start(program).then_some(now),
            has_unique_streams: self.needs_unique_streams(program),
        };
        let start = Start {
            stream: digest((occasion, randomness.seed)) as u64,
            is_mirrored: randomness.is_mirrored,
            time: key.time.unwrap_or(self.earliest),
        };
        let (time, entry) = (key.time, self.roots.entry(key));
        let index = entry.index();
        if let Some(known) =
            entry.or_insert(Root { history: None, start, runs: 0, is_simulated: None }).history
        {
            return Ok(known);
        }
        let run = self.begin(index, self.roots[index].start)?;
        self.prepare_first_probe(index)?;
        let id = self.add(index, None, time, run)?;
        self.roots[index].history = Some(id);
        Ok(id)
    }

    /// The history that follows an input at the time `now`. Equal inputs have the same `key`.
    pub(crate) fn extend(
        &mut self,
        id: HistoryId,
        key: Digest,
        now: i64,
        input: impl FnOnce() -> Input,
    ) -> Result<HistoryId> {
        let time = self.tells_time_after(id).then_some(now);
        if let Some(known) = self.children.get(&(id, key, time)) {
            return Ok(*known);
        }
        let input = input();
        let shared_key = match &input {
            Input::Reply(reply)
                if self.program(id).ignores_replies() && error_in(reply).is_none() =>
            {
                0
            }
            _ => key,
        };
        let child = match self.children.get(&(id, shared_key, time)) {
            Some(known) => *known,
            None => {
                let mut run = self.run_at(id)?;
                self.give(&mut run, &input, time)?;
                self.add(self[id].root, Some((id, input)), time, run)?
            }
        };
        self.children.extend([((id, key, time), child), ((id, shared_key, time), child)]);
        self.probe_if_first(child)?;
        Ok(child)
    }

    /// Whether the time at which a program starts is known to make a difference.
    pub(crate) fn tells_time_at_start(&self, program: &Program) -> bool {
        self.dependencies.sensitive_sites.contains(&start_site(program))
    }

    /// Whether the time of the input that follows a history is known to make a difference.
    pub(crate) fn tells_time_after(&self, id: HistoryId) -> bool {
        self[id].next_site.is_some_and(|site| self.dependencies.sensitive_sites.contains(&site))
    }

    /// Grows whenever histories come to be told apart by more than before, so that a search must restart.
    pub(crate) fn sensitivities(&self) -> usize {
        let Dependencies { sensitive_sites, random, fresh } = &self.dependencies;
        sensitive_sites.len() + random.len() + fresh.len()
    }

    pub(crate) fn uses_clock(&self) -> bool {
        !self.dependencies.sensitive_sites.is_empty()
    }

    pub(crate) fn uses_randomness(&self) -> bool {
        !self.dependencies.random.is_empty()
    }

    /// The labels of the programs that have run on the real clock. A script has no clock of its own.
    pub(crate) fn unsimulated(&self) -> Vec<String> {
        let real = self
            .roots
            .iter()
            .filter(|(key, root)| root.is_simulated == Some(false) && !key.program.is_script());
        Vec::from_iter(BTreeSet::from_iter(real.map(|(key, _)| key.program.label.clone())))
    }

    fn needs_unique_streams(&self, program: &Program) -> bool {
        program.is_resident() && self.dependencies.fresh.contains_key(&program.kind())
    }

    /// The requests that have been answered on the way here, the latest first.
    pub(crate) fn requests(&self, id: HistoryId) -> impl Iterator<Item = &Request> {
        self.steps_back(id).filter_map(|(parent, _)| match &self[*parent].output {
            Output::Request(request) => Some(request),
            _ => None,
        })
    }

    /// The same, back to where a connection has last broken, each with the history that it ends.
    pub(crate) fn requests_since_break(
        &self,
        id: HistoryId,
    ) -> impl Iterator<Item = (HistoryId, &Request)> {
        let steps = self.steps_back(id).take_while(|(_, input)| !matches!(input, Input::Break));
        steps.filter_map(|(parent, _)| match &self[*parent].output {
            Output::Request(request) => Some((*parent, request)),
            _ => None,
        })
    }

    /// Each error in the replies that have led here, with its request, the latest first.
    pub(crate) fn errors(&self, id: HistoryId) -> impl Iterator<Item = (&Request, &Message)> {
        self.steps_back(id).filter_map(|(parent, input)| match (&self[*parent].output, input) {
            (Output::Request(request), Input::Reply(reply)) => Some((request, error_in(reply)?)),
            _ => None,
        })
    }

    /// How the operation has gone that ends in this history.
    pub(crate) fn outcome(&self, id: HistoryId, exit: &Exit) -> Outcome {
        let mut transcript = Transcript::default();
        let steps = Vec::from_iter(self.steps_back(id).filter(|_| !exit.succeeded()));
        for (parent, input) in steps.into_iter().rev() {
            let Output::Request(request) = &self[*parent].output else { continue };
            request.statements.iter().for_each(|statement| transcript.sent(&statement.sql));
            if let Input::Reply(reply) = input {
                error_in(reply)
                    .into_iter()
                    .for_each(|error| transcript.met(&error.field(field::CODE)));
            }
        }
        transcript.outcome(exit)
    }

    fn steps_back(&self, id: HistoryId) -> impl Iterator<Item = &(HistoryId, Input)> {
        std::iter::successors(self[id].parent.as_ref(), |(parent, _)| self[*parent].parent.as_ref())
    }

    /// The histories from the root to this one.
    fn path(&self, id: HistoryId) -> Vec<HistoryId> {
        let mut path =
            Vec::from_iter([id].into_iter().chain(self.steps_back(id).map(|(parent, _)| *parent)));
        path.reverse();
        path
    }

    /// Adds the history at which a process now is.
    fn add(
        &mut self,
        root: usize,
        parent: Option<(HistoryId, Input)>,
        time: Option<i64>,
        mut run: Run,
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
        let output = run.new_output(program, &self.launcher.patience)?;
        let history = History {
            root,
            parent,
            length,
            time,
            next_site: site_after(program, &output),
            is_probed: program.ignores_replies(),
            output,
            has_read_clock: time.is_some(),
            slept: run.process.slept(),
        };
        let is_simulated = &mut self.roots[root].is_simulated;
        *is_simulated = Some(is_simulated.unwrap_or(true) && run.process.is_simulated());
        let id = HistoryId::from(self.all.len());
        self.all.push(history);
        run.at = id;
        self.keep(run);
        Ok(id)
    }
}
