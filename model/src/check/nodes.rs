//! The points that operations reach, and what each does next.
//!
//! A node stands for all the histories that agree on the operation, the digest and the memory. An
//! operation is run again from its start only when a node is given an answer for the first time.

use rustc_hash::FxHashMap;

use super::intern::{Interner, MemoryId, NodeId, OutcomeId, ReplyId, RequestId};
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
    histories: Vec<History>,
    edges: Vec<(Answer<ReplyId>, Arrival)>,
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

pub(super) struct Nodes<P: Protocol> {
    merge: bool,
    nodes: Vec<Node>,
    roots: FxHashMap<(usize, MemoryId), Arrival>,
    merged: FxHashMap<(usize, u128, MemoryId), NodeId>,
    pub(super) requests: Interner<RequestId, <P::Store as Store>::Request>,
    pub(super) replies: Interner<ReplyId, <P::Store as Store>::Reply>,
    pub(super) outcomes: Interner<OutcomeId, P::Outcome>,
    pub(super) memories: Interner<MemoryId, P::Memory>,
}

impl<P: Protocol> Nodes<P> {
    pub(super) fn new(merge: bool) -> Self {
        Nodes {
            merge,
            nodes: Vec::new(),
            roots: FxHashMap::default(),
            merged: FxHashMap::default(),
            requests: Interner::default(),
            replies: Interner::default(),
            outcomes: Interner::default(),
            memories: Interner::default(),
        }
    }

    pub(super) fn point(&self, node: NodeId) -> &Point {
        &self.nodes[usize::from(node)].point
    }

    /// Whether some operation can come back to a point that it has been at.
    pub(super) fn has_cycle(&self) -> bool {
        let edges = self.nodes.iter().enumerate().flat_map(|(from, node)| {
            node.edges
                .iter()
                .map(move |(_, arrival)| (from as u32, usize::from(arrival.node) as u32))
        });
        petgraph::algo::toposort(&petgraph::Graph::<(), ()>::from_edges(edges), None).is_err()
    }

    /// Where `call` stands when it has just begun in a process with this memory.
    pub(super) fn root(
        &mut self,
        plan: &Plan<P>,
        call: usize,
        memory: MemoryId,
    ) -> Result<Arrival, Defect> {
        if let Some(arrival) = self.roots.get(&(call, memory)) {
            return Ok(*arrival);
        }
        let history = History { call, memory, answers: Vec::new() };
        let arrival = self.reach(plan, history.clone(), &history)?;
        self.roots.insert((call, memory), arrival);
        Ok(arrival)
    }

    /// Where `node` goes with this answer.
    pub(super) fn next(
        &mut self,
        plan: &Plan<P>,
        node: NodeId,
        answer: Answer<ReplyId>,
    ) -> Result<Arrival, Defect> {
        let Node { histories, edges, .. } = &self.nodes[usize::from(node)];
        if let Some((_, arrival)) = edges.iter().find(|(known, _)| *known == answer) {
            return Ok(*arrival);
        }
        let (first, last) = (&histories[0], &histories[histories.len() - 1]);
        let arrival = self.reach(plan, first.then(node, &answer), &last.then(node, &answer))?;
        self.nodes[usize::from(node)].edges.push((answer, arrival));
        Ok(arrival)
    }

    /// The node that `history` leads to. `twin` is the same history or one merged with it, and
    /// must lead to the same place.
    fn reach(
        &mut self,
        plan: &Plan<P>,
        history: History,
        twin: &History,
    ) -> Result<Arrival, Defect> {
        let (point, met) = self.run(plan, &history)?;
        if self.run(plan, twin)? != (point.clone(), met) {
            return Err(diverged(plan, &history));
        }
        let fresh = NodeId::from(self.nodes.len());
        let key = point.digest.map(|digest| (history.call, digest, point.memory));
        let node = key.map_or(fresh, |key| *self.merged.entry(key).or_insert(fresh));
        if node == fresh {
            self.nodes.push(Node { point, histories: vec![history], edges: Vec::new() });
        } else if *self.point(node) != point {
            return Err(diverged(plan, &history));
        } else if self.nodes[usize::from(node)].histories.len() == 1 {
            for (answer, arrival) in self.nodes[usize::from(node)].edges.clone() {
                let known = (self.point(arrival.node).clone(), arrival.met);
                if self.run(plan, &history.then(node, &answer))? != known {
                    return Err(diverged(plan, &history));
                }
            }
            self.nodes[usize::from(node)].histories.push(history);
        }
        Ok(Arrival { node, met })
    }

    /// Runs an operation through `history`. Gives where it then stands, and what it met last.
    fn run(&mut self, plan: &Plan<P>, history: &History) -> Result<(Point, u64), Defect> {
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
        &mut self,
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
