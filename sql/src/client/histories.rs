//! A client as a function, from the replies that it has had to its next request.
//!
//! The histories of each program form a tree. A process runs only to extend that tree: it is given
//! the kept replies up to the branch, and must send the kept requests again.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use reparent_scenarios::abridged;
use rustc_hash::FxHashMap;

use super::child::{Exit, Launcher};
use super::process::{Output, Process};
use super::program::{Code, Program};
use super::renaming::{Renaming, Representatives, Run, is_alike};
use super::request::{Request, Statement};
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::judge::outcome::{Outcome, Transcript};
use crate::text::tokens::one_line;
use crate::wire::message::{Message, error_in, field};

/// More requests than an operation that ends would send.
const MAX_REQUESTS: usize = 1000;
/// How many processes may wait in the middle of an operation: in all, and of one resident command.
const MAX_WAITING: usize = 16;
const MAX_RESIDENTS: usize = 2;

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

pub(crate) struct History {
    program: usize,
    parent: Option<(HistoryId, Input)>,
    length: usize,
    pub(crate) output: Output,
}

/// Which run of a program it is: its process, its line and its attempt. Each makes values of its own.
pub(crate) type Occasion = (usize, usize, usize);

struct Root {
    history: Option<HistoryId>,
    runs: usize,
    longest: Option<HistoryId>,
}

struct Running {
    process: Process,
    renaming: Renaming,
    /// Where it waits for input.
    at: HistoryId,
}

pub(crate) struct Histories {
    pub(crate) launcher: Launcher,
    programs: IndexMap<(Program, Option<Occasion>), Root>,
    all: Vec<History>,
    children: FxHashMap<(HistoryId, Digest), HistoryId>,
    /// The one that was used longest ago comes first.
    waiting: Vec<Running>,
    /// Processes that have been started ahead, or are resident and have nothing to do.
    ready: HashMap<Digest, Vec<Process>>,
    pub(crate) representatives: Representatives,
    /// Whether a client has had requests on two connections at once.
    pub(crate) is_concurrent: bool,
}

impl std::ops::Index<HistoryId> for Histories {
    type Output = History;

    fn index(&self, id: HistoryId) -> &History {
        &self.all[usize::from(id)]
    }
}

/// What two programs have in common if a process that was started for one can run the other.
fn kind_of_process(program: &Program) -> Digest {
    let arguments = (!matches!(program.code, Code::Resident(_))).then_some(&program.arguments);
    digest((&program.code, &program.folder, arguments))
}

impl Histories {
    pub(crate) fn new(launcher: Launcher) -> Histories {
        Histories {
            launcher,
            programs: IndexMap::new(),
            all: Vec::new(),
            children: FxHashMap::default(),
            waiting: Vec::new(),
            ready: HashMap::new(),
            representatives: Representatives::default(),
            is_concurrent: false,
        }
    }

    pub(crate) fn program(&self, id: HistoryId) -> &Program {
        &self.programs.get_index(self[id].program).expect("no program is removed").0.0
    }

    /// The empty history of a program.
    pub(crate) fn root(&mut self, program: &Program, occasion: Occasion) -> Result<HistoryId> {
        let entry =
            self.programs.entry((program.clone(), (!program.is_script()).then_some(occasion)));
        let index = entry.index();
        if let Some(known) = entry.or_insert(Root { history: None, runs: 0, longest: None }).history
        {
            return Ok(known);
        }
        let process = self.start(index)?;
        let id = self.add(index, None, process, Renaming::default())?;
        self.programs[index].history = Some(id);
        Ok(id)
    }

    /// The history that follows an input. Equal inputs have the same `key`.
    pub(crate) fn extend(
        &mut self,
        id: HistoryId,
        key: Digest,
        input: impl FnOnce() -> Input,
    ) -> Result<HistoryId> {
        if let Some(known) = self.children.get(&(id, key)) {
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
        let child = match self.children.get(&(id, shared_key)) {
            Some(known) => *known,
            None => {
                let waiting = self.waiting.iter().position(|running| running.at == id);
                let mut running = match waiting {
                    Some(index) => self.waiting.remove(index),
                    None => self.run_again(id)?,
                };
                self.give(&mut running, &input)?;
                self.add(self[id].program, Some((id, input)), running.process, running.renaming)?
            }
        };
        self.children.extend([((id, key), child), ((id, shared_key), child)]);
        Ok(child)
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

    /// Runs again each program that has run only once, so that none passes for deterministic untested.
    pub(crate) fn verify(&mut self) -> Result<()> {
        let is_untested = |((program, _), root): (&(Program, _), &Root)| {
            root.longest.filter(|_| root.runs == 1 && !program.ignores_replies())
        };
        for id in Vec::from_iter(self.programs.iter().filter_map(is_untested)) {
            let running = self.run_again(id)?;
            self.keep(running);
        }
        Ok(())
    }

    fn steps_back(&self, id: HistoryId) -> impl Iterator<Item = &(HistoryId, Input)> {
        std::iter::successors(self[id].parent.as_ref(), |(parent, _)| self[*parent].parent.as_ref())
    }

    fn start(&mut self, index: usize) -> Result<Process> {
        let ((program, _), root) =
            self.programs.get_index_mut(index).expect("no program is removed");
        root.runs += 1;
        let (program, is_in_demand) = (program.clone(), root.runs > 1);
        let kind = kind_of_process(&program);
        let mut process = self.ready.get_mut(&kind).and_then(Vec::pop);
        if let (Code::Resident(_), None) = (&program.code, &process) {
            let is_alike = |running: &Running| kind_of_process(self.program(running.at)) == kind;
            let alike =
                Vec::from_iter((0..self.waiting.len()).filter(|it| is_alike(&self.waiting[*it])));
            if alike.len() >= MAX_RESIDENTS {
                let mut oldest = self.waiting.remove(alike[0]).process;
                process = oldest.give_up(&program).then_some(oldest);
            }
        }
        let mut process = process.map_or_else(|| Process::start(&self.launcher, &program), Ok)?;
        // The next one starts on another core while this one runs.
        if is_in_demand && matches!(program.code, Code::Command(_)) {
            self.ready.retain(|_, processes| !processes.is_empty());
            if self.ready.len() < MAX_WAITING {
                self.ready.entry(kind).or_default().push(Process::start(&self.launcher, &program)?);
            }
        }
        process.begin(&program, &self.launcher.patience)?;
        Ok(process)
    }

    /// A new process that has come as far as `id`.
    fn run_again(&mut self, id: HistoryId) -> Result<Running> {
        let mut running = self.run_up_to(self[id].program, self[id].parent.clone())?;
        self.expect(&mut running, id)?;
        Ok(running)
    }

    /// A new process that has been given all the inputs of a history, of which this is the `last`.
    fn run_up_to(&mut self, index: usize, last: Option<(HistoryId, Input)>) -> Result<Running> {
        let before = last.iter().flat_map(|(id, _)| self.steps_back(*id));
        let path = Vec::from_iter(last.iter().chain(before).cloned());
        let (process, at) = (self.start(index)?, HistoryId::from(0));
        let mut running = Running { process, renaming: Renaming::default(), at };
        for (at, input) in path.into_iter().rev() {
            self.expect(&mut running, at)?;
            self.give(&mut running, &input)?;
        }
        Ok(running)
    }

    /// What a process does next. Of several requests, one like that which is `expected`.
    fn next(&self, process: &mut Process, index: usize, expected: &Output) -> Result<Output> {
        let ((program, _), _) = self.programs.get_index(index).expect("no program is removed");
        let is_due = |it: &Request| matches!(expected, Output::Request(due) if is_alike(it, due));
        process.next(program, &self.launcher.patience, &is_due)
    }

    fn expect(&mut self, running: &mut Running, at: HistoryId) -> Result<()> {
        let actual = self.next(&mut running.process, self[at].program, &self[at].output)?;
        self.compare(running, at, actual)
    }

    /// Fails unless the `actual` output of a process is the one that is kept `at` its history.
    fn compare(&mut self, running: &mut Running, at: HistoryId, actual: Output) -> Result<()> {
        let History { program, output: kept, .. } = &self.all[usize::from(at)];
        let ((program, _), _) = self.programs.get_index(*program).expect("no program is removed");
        running.at = at;
        let is_same = match (&actual, kept) {
            (Output::Request(actual), Output::Request(kept)) if program.is_script() => {
                actual == kept
            }
            (Output::Request(actual), Output::Request(kept)) => {
                running.renaming.repeats(actual, kept, &mut self.representatives)
            }
            (Output::Close(actual), Output::Close(kept)) => actual == kept,
            (Output::Exit(actual), Output::Exit(kept)) => {
                (actual.code, &actual.exception) == (kept.code, &kept.exception)
            }
            _ => false,
        };
        let (label, kept, actual) = (&program.label, described(kept), described(&actual));
        let why = format!(
            "`{label}` is not deterministic: after the same replies, it {kept} in one run, and {actual} in another"
        );
        if is_same { Ok(()) } else { Err(Failure::Undecided(why)) }
    }

    fn give(&mut self, running: &mut Running, input: &Input) -> Result<()> {
        let Output::Request(request) = &self[running.at].output else { return Ok(()) };
        let reply = match input {
            Input::Reply(reply) if self.program(running.at).is_script() => Some(reply.to_vec()),
            Input::Reply(reply) => Some(running.renaming.reply(reply)),
            Input::Break | Input::None => None,
        };
        running.process.answer(request, reply.as_deref())?;
        self.is_concurrent |= running.process.is_concurrent();
        Ok(())
    }

    /// Adds the history at which a process now is.
    fn add(
        &mut self,
        index: usize,
        parent: Option<(HistoryId, Input)>,
        mut process: Process,
        mut renaming: Renaming,
    ) -> Result<HistoryId> {
        let ((program, _), _) = self.programs.get_index(index).expect("no program is removed");
        let length =
            parent.as_ref().map_or(0, |(parent, _)| self.all[usize::from(*parent)].length + 1);
        if length > MAX_REQUESTS {
            return Err(Failure::undecided(format!(
                "`{}` has sent {MAX_REQUESTS} requests in one run. A loop that polls until another \
                 actor has acted needs a limit",
                program.label
            )));
        }
        let run = Run { program: index, began: process.began, arguments: program.values() };
        let is_script = program.is_script();
        let mut output = process.next(program, &self.launcher.patience, &|_| true)?;
        let mut second = None;
        if !is_script && let Output::Request(request) = &output {
            if renaming.is_in_doubt(request, &run, &self.representatives) {
                let mut running = self.run_up_to(index, parent.clone())?;
                let again = self.next(&mut running.process, index, &output)?;
                if let Output::Request(again) = &again {
                    self.representatives.compare(request, again);
                }
                second = Some((running, again));
            }
            let known = &mut self.representatives;
            output = Output::Request(renaming.new_request(request.clone(), &run, known));
        }
        let (at, longest) = (HistoryId::from(self.all.len()), &mut self.programs[index].longest);
        if longest.is_none_or(|longest| self.all[usize::from(longest)].length < length) {
            *longest = Some(at);
        }
        self.all.push(History { program: index, parent, length, output });
        if let Some((mut running, again)) = second {
            self.compare(&mut running, at, again)?;
            self.keep(running);
        }
        self.keep(Running { process, renaming, at });
        Ok(at)
    }

    fn keep(&mut self, running: Running) {
        let program = self.program(running.at);
        match (&self[running.at].output, &program.code) {
            (Output::Exit(_), Code::Resident(_)) => {
                self.ready.entry(kind_of_process(program)).or_default().push(running.process);
            }
            (Output::Exit(_), _) => {}
            _ => {
                self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
                self.waiting.push(running);
            }
        }
    }
}

fn described(output: &Output) -> String {
    match output {
        Output::Request(request) => {
            let words = |it: &Statement| one_line(&it.sql) + &it.shown_parameters();
            format!(
                "sends `{}`",
                abridged(&Vec::from_iter(request.statements.iter().map(words)).join("; "))
            )
        }
        Output::Close(_) => "closes a connection".into(),
        Output::Exit(exit) if exit.succeeded() => "succeeds".into(),
        Output::Exit(exit) => {
            format!("fails ({})", exit.printed.lines().last().unwrap_or("in silence"))
        }
    }
}
