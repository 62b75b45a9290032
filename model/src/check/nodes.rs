//! The points that operations reach, and what each does next.
//!
//! A node stands for all the histories that agree on the operation, the digest and the memory. An
//! operation is run again from its start only when a node is given an answer for the first time.

use std::sync::Arc;

use derive_where::derive_where;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::intern::{Interner, Memo, MemoryId, NodeId, OutcomeId, ReplyId, RequestId};
use crate::operation::{Answer, Defect, Operation, Turn};
use crate::term::bits;
use crate::{Plan, Protocol, Store};

/// More answers than an operation small enough to check could need.
const MAX_HISTORY: usize = 2000;

/// A node, and the situations met on the way to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Arrival {
    pub(super) node: NodeId,
    pub(super) met: u64,
}

pub(super) struct Node {
    pub(super) point: Point,
    /// One or two ways to get here. Each new answer is tried on both, which tests the merge.
    histories: Mutex<Vec<History>>,
    edges: RwLock<Vec<(Answer<ReplyId>, Arrival)>>,
}

/// Where a run of an operation stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub(super) turn: Turn<RequestId, OutcomeId>,
    pub(super) memory: MemoryId,
    digest: Option<u128>,
}

#[derive(Clone)]
struct History {
    call: usize,
    memory: MemoryId,
    answers: Vec<(NodeId, Answer<ReplyId>)>,
}

impl History {
    fn then(&self, node: NodeId, answer: &Answer<ReplyId>) -> History {
        let mut longer = self.clone();
        longer.answers.push((node, answer.clone()));
        longer
    }
}

type Merged = FxHashMap<(usize, u128, MemoryId), NodeId>;

#[derive_where(Clone)]
pub(super) struct Nodes<P: Protocol> {
    merge: bool,
    nodes: Arc<boxcar::Vec<Node>>,
    roots: Memo<(usize, MemoryId), Arrival>,
    /// A thread holds it for as long as it adds to the nodes.
    merged: Arc<Mutex<Merged>>,
    pub(super) requests: Interner<RequestId, <P::Store as Store>::Request>,
    pub(super) replies: Interner<ReplyId, <P::Store as Store>::Reply>,
    pub(super) outcomes: Interner<OutcomeId, P::Outcome>,
    pub(super) memories: Interner<MemoryId, P::Memory>,
}

impl<P: Protocol> Nodes<P> {
    pub(super) fn new(merge: bool) -> Self {
        Nodes {
            merge,
            nodes: Arc::default(),
            roots: Memo::default(),
            merged: Arc::default(),
            requests: Interner::default(),
            replies: Interner::default(),
            outcomes: Interner::default(),
            memories: Interner::default(),
        }
    }

    pub(super) fn point(&self, node: NodeId) -> &Point {
        &self.nodes[usize::from(node)].point
    }

    /// Whether the operation of one of these calls can come back to a point that it has been at.
    pub(super) fn has_cycle(&self, is_among: impl Fn(usize) -> bool) -> bool {
        let mut edges = Vec::new();
        for (from, node) in self.nodes.iter() {
            if is_among(node.histories.lock()[0].call) {
                let edge = |(_, to): &(_, Arrival)| (from as u32, usize::from(to.node) as u32);
                edges.extend(node.edges.read().iter().map(edge));
            }
        }
        petgraph::algo::toposort(&petgraph::Graph::<(), ()>::from_edges(edges), None).is_err()
    }

    /// Where `call` stands when it has just begun in a process with this memory.
    pub(super) fn root(
        &self,
        plan: &Plan<P>,
        call: usize,
        memory: MemoryId,
    ) -> Result<Arrival, Defect> {
        if let Some(arrival) = self.roots.get(&(call, memory)) {
            return Ok(arrival);
        }
        let history = History { call, memory, answers: Vec::new() };
        let arrival = self.reach(plan, &mut self.merged.lock(), history.clone(), &history)?;
        Ok(self.roots.keep((call, memory), arrival))
    }

    /// Where `node` goes with this answer.
    pub(super) fn next(
        &self,
        plan: &Plan<P>,
        node: NodeId,
        answer: Answer<ReplyId>,
    ) -> Result<Arrival, Defect> {
        let Node { histories, edges, .. } = &self.nodes[usize::from(node)];
        if let Some((_, arrival)) = edges.read().iter().find(|(known, _)| *known == answer) {
            return Ok(*arrival);
        }
        let mut merged = self.merged.lock();
        let [first, last] = {
            let histories = histories.lock();
            [0, histories.len() - 1].map(|index| histories[index].then(node, &answer))
        };
        let arrival = self.reach(plan, &mut merged, first, &last)?;
        edges.write().push((answer, arrival));
        Ok(arrival)
    }

    /// The node that `history` leads to. `twin` is the same history or one merged with it, and
    /// must lead to the same place.
    fn reach(
        &self,
        plan: &Plan<P>,
        merged: &mut Merged,
        history: History,
        twin: &History,
    ) -> Result<Arrival, Defect> {
        let (point, met) = self.run(plan, &history)?;
        if self.run(plan, twin)? != (point.clone(), met) {
            return Err(diverged(plan, &history));
        }
        let fresh = NodeId::from(self.nodes.count());
        let key = point.digest.map(|digest| (history.call, digest, point.memory));
        let node = key.map_or(fresh, |key| *merged.entry(key).or_insert(fresh));
        let Some(old) = self.nodes.get(usize::from(node)) else {
            let histories = Mutex::new(vec![history]);
            self.nodes.push(Node { point, histories, edges: RwLock::default() });
            return Ok(Arrival { node, met });
        };
        if old.point != point {
            return Err(diverged(plan, &history));
        }
        if old.histories.lock().len() == 1 {
            for (answer, arrival) in old.edges.read().iter() {
                let known = (self.point(arrival.node).clone(), arrival.met);
                if self.run(plan, &history.then(node, answer))? != known {
                    return Err(diverged(plan, &history));
                }
            }
            old.histories.lock().push(history);
        }
        Ok(Arrival { node, met })
    }

    /// Runs an operation through `history`. Gives where it then stands, and what it met last.
    fn run(&self, plan: &Plan<P>, history: &History) -> Result<(Point, u64), Defect> {
        let op = &plan.calls[history.call].op;
        if history.answers.len() > MAX_HISTORY {
            return Err(Defect::endless(op));
        }
        let mut operation = Operation::new(plan, op, self.memories[history.memory].clone());
        operation.keep_digest(self.merge);
        let mut turn = self.resume(&mut operation, None)?;
        for (node, answer) in &history.answers {
            if turn != self.point(*node).turn {
                return Err(diverged(plan, history));
            }
            operation.take_met();
            turn = self.resume(&mut operation, Some(answer))?;
        }
        let (met, digest) = (bits(P::SITUATIONS, operation.take_met()), operation.digest());
        let memory = self.memories.intern(operation.into_memory());
        Ok((Point { turn, memory, digest }, met))
    }

    fn resume(
        &self,
        operation: &mut Operation<'_, P>,
        answer: Option<&Answer<ReplyId>>,
    ) -> Result<Turn<RequestId, OutcomeId>, Defect> {
        let answer = answer.map(|answer| match answer {
            Answer::Number(number) => Answer::Number(*number),
            Answer::Replies(replies) => {
                Answer::Replies(replies.iter().map(|reply| self.replies[*reply].clone()).collect())
            }
        });
        Ok(match operation.resume(answer)? {
            Turn::Asks(effect) => Turn::Asks(effect.map(|request| self.requests.intern(request))),
            Turn::Returns(outcome) => Turn::Returns(self.outcomes.intern(outcome)),
        })
    }
}

fn diverged<P: Protocol>(plan: &Plan<P>, history: &History) -> Defect {
    let op = &plan.calls[history.call].op;
    Defect(format!(
        "`{op}` is not deterministic: it went two ways on the same answers, or on the same summary of them"
    ))
}
