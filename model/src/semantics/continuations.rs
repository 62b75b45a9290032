//! The points that operations reach, and what each does next.
//!
//! A future cannot be copied or hashed, but the answers that it has had can. A continuation stands
//! for all the histories that agree on the operation, the digest and the memory. An operation is
//! run again from its start only when a continuation is given an answer for the first time.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use reparent_checker::ModelError;
use reparent_checker::intern::Memo;
use rustc_hash::FxHashMap;

use super::history::{History, Link, drop_suspended};
use super::state::{ContinuationId, MemoryId, OutcomeId, ReplyId, RequestId};
use super::tables::Tables;
use crate::channel::Answer;
use crate::operation::{Operation, Yield};
use crate::program::Program;

/// More answers than an operation small enough to check could need.
const MAX_HISTORY: usize = 2000;

/// A continuation, and the situations met on the way to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Arrival {
    pub(super) at: ContinuationId,
    pub(super) met: u64,
}

struct Entry {
    continuation: Continuation,
    /// One or two ways to get here. Each new answer is tried on both, which tests the merge.
    histories: Mutex<Vec<History>>,
    edges: RwLock<Vec<(Answer<ReplyId>, Arrival)>>,
}

/// Where a run of an operation stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Continuation {
    pub(super) next: Yield<RequestId, OutcomeId>,
    pub(super) memory: MemoryId,
    digest: Option<u128>,
}

type Merged = FxHashMap<(usize, u128, MemoryId), ContinuationId>;

#[derive(Clone)]
pub(super) struct Continuations {
    merge: bool,
    entries: Arc<boxcar::Vec<Entry>>,
    roots: Memo<(usize, MemoryId), Arrival>,
    /// A thread holds it for as long as it adds to the entries.
    merged: Arc<Mutex<Merged>>,
    tables: Tables,
}

impl Drop for Continuations {
    fn drop(&mut self) {
        drop_suspended();
    }
}

impl Continuations {
    pub(super) fn new(tables: &Tables, merge: bool) -> Self {
        let (entries, roots, merged) = Default::default();
        Continuations { merge, entries, roots, merged, tables: tables.clone() }
    }

    pub(super) fn get(&self, at: ContinuationId) -> &Continuation {
        &self.entries[usize::from(at)].continuation
    }

    /// Whether the operation of one of these calls can come back to a point that it has been at.
    pub(super) fn has_cycle(&self, is_among: impl Fn(usize) -> bool) -> bool {
        let mut edges = Vec::new();
        for (from, entry) in self.entries.iter() {
            if is_among(entry.histories.lock()[0].call) {
                let edge = |(_, to): &(_, Arrival)| (from as u32, usize::from(to.at) as u32);
                edges.extend(entry.edges.read().iter().map(edge));
            }
        }
        petgraph::algo::toposort(&petgraph::Graph::<(), ()>::from_edges(edges), None).is_err()
    }

    /// Where `call` stands when it has just begun in a process with this memory.
    pub(super) fn root(
        &self,
        program: &Arc<Program>,
        call: usize,
        memory: MemoryId,
    ) -> Result<Arrival, ModelError> {
        if let Some(arrival) = self.roots.get(&(call, memory)) {
            return Ok(arrival);
        }
        let history = History::new(call, memory);
        let arrival = self.reach(program, &mut self.merged.lock(), history.clone(), &history)?;
        Ok(self.roots.keep((call, memory), arrival))
    }

    /// Where `at` goes with this answer.
    pub(super) fn after(
        &self,
        program: &Arc<Program>,
        at: ContinuationId,
        answer: Answer<ReplyId>,
    ) -> Result<Arrival, ModelError> {
        let Entry { histories, edges, .. } = &self.entries[usize::from(at)];
        if let Some((_, arrival)) = edges.read().iter().find(|(known, _)| *known == answer) {
            return Ok(*arrival);
        }
        let mut merged = self.merged.lock();
        let longer = Vec::from_iter(histories.lock().iter().map(|it| it.then(at, &answer)));
        let arrival =
            self.reach(program, &mut merged, longer[0].clone(), &longer[longer.len() - 1])?;
        edges.write().push((answer, arrival));
        Ok(arrival)
    }

    /// The continuation that `history` leads to. `twin` is the same history or one merged with it, and
    /// must lead to the same place.
    fn reach(
        &self,
        program: &Arc<Program>,
        merged: &mut Merged,
        history: History,
        twin: &History,
    ) -> Result<Arrival, ModelError> {
        let (continuation, met) = self.run(program, &history)?;
        if self.run(program, twin)? != (continuation.clone(), met) {
            return Err(diverged(program, &history));
        }
        let fresh = ContinuationId::from(self.entries.count());
        let key = continuation.digest.map(|digest| (history.call, digest, continuation.memory));
        let at = key.map_or(fresh, |key| *merged.entry(key).or_insert(fresh));
        let Some(old) = self.entries.get(usize::from(at)) else {
            let histories = Mutex::new(vec![history]);
            self.entries.push(Entry { continuation, histories, edges: RwLock::default() });
            return Ok(Arrival { at, met });
        };
        if old.continuation != continuation {
            return Err(diverged(program, &history));
        }
        if old.histories.lock().len() == 1 {
            for (answer, arrival) in old.edges.read().iter() {
                let known = (self.get(arrival.at).clone(), arrival.met);
                if self.run(program, &history.then(at, answer))? != known {
                    return Err(diverged(program, &history));
                }
            }
            old.histories.lock().push(history);
        }
        Ok(Arrival { at, met })
    }

    /// Runs an operation through `history`. Gives where it then stands, and what it met last.
    fn run(
        &self,
        program: &Arc<Program>,
        history: &History,
    ) -> Result<(Continuation, u64), ModelError> {
        if history.length > MAX_HISTORY {
            return Err(ModelError::endless(&program.ops[history.call]));
        }
        let (mut operation, next) = match history.take_suspended() {
            Some((mut operation, last)) => {
                let next = self.resume(&mut operation, Some(&last.answer))?;
                (operation, next)
            }
            None => self.run_from_start(program, history)?,
        };
        let (met, digest) = (program.spec.situation_bits(operation.take_met()), operation.digest());
        let memory = self.tables.memories.intern(operation.memory());
        history.suspend(operation);
        Ok((Continuation { next, memory, digest }, met))
    }

    fn run_from_start(
        &self,
        program: &Arc<Program>,
        history: &History,
    ) -> Result<(Operation<'static>, Yield<RequestId, OutcomeId>), ModelError> {
        let memory = self.tables.memories[history.memory].clone();
        let mut operation = Operation::of_call(program, history.call, memory);
        operation.keep_digest(self.merge);
        let mut next = self.resume(&mut operation, None)?;
        for Link { at, answer, .. } in history.answers() {
            if next != self.get(*at).next {
                return Err(diverged(program, history));
            }
            operation.take_met();
            next = self.resume(&mut operation, Some(answer))?;
        }
        Ok((operation, next))
    }

    fn resume(
        &self,
        operation: &mut Operation<'_>,
        answer: Option<&Answer<ReplyId>>,
    ) -> Result<Yield<RequestId, OutcomeId>, ModelError> {
        let answer = answer.map(|answer| match answer {
            Answer::Number(number) => Answer::Number(*number),
            Answer::Replies(replies) => Answer::Replies(
                replies.iter().map(|reply| self.tables.replies[*reply].clone()).collect(),
            ),
        });
        Ok(match operation.resume(answer)? {
            Yield::Asks(effect) => {
                Yield::Asks(effect.map(|request| self.tables.requests.intern(request)))
            }
            Yield::Returns(outcome) => Yield::Returns(self.tables.outcomes.intern(outcome)),
        })
    }
}

fn diverged(program: &Program, history: &History) -> ModelError {
    let op = &program.ops[history.call];
    ModelError::new(format!(
        "`{op}` is not deterministic: it went two ways on the same answers, or on the same summary of them"
    ))
}
