//! Whether every state can still go quiet.
//!
//! Some properties are judged only in quiet states. A run that is trapped in a cycle would pass
//! them by never getting there, so a search that has a trap is inconclusive.

use std::hash::{BuildHasher, BuildHasherDefault};

use petgraph::graph::{Graph, NodeIndex};
use petgraph::visit::{Dfs, Walker};
use rustc_hash::FxHashMap;
use siphasher::sip::SipHasher13;

use super::state::State;

/// The fault-free steps between states, each pointing backwards. The first node is the goal.
pub(super) struct Progress {
    nodes: FxHashMap<u64, NodeIndex>,
    graph: Graph<(), ()>,
    goal: NodeIndex,
}

impl Default for Progress {
    fn default() -> Self {
        let mut graph = Graph::new();
        Progress { goal: graph.add_node(()), nodes: FxHashMap::default(), graph }
    }
}

impl Progress {
    pub(super) fn visit(&mut self, state: &State, is_quiet: bool) -> NodeIndex {
        let fingerprint = BuildHasherDefault::<SipHasher13>::default().hash_one(state);
        let node = *self.nodes.entry(fingerprint).or_insert_with(|| self.graph.add_node(()));
        if is_quiet {
            self.graph.add_edge(self.goal, node, ());
        }
        node
    }

    pub(super) fn step(&mut self, from: NodeIndex, to: &State) {
        let to = self.visit(to, false);
        self.graph.add_edge(to, from, ());
    }

    pub(super) fn has_trap(self) -> bool {
        Dfs::new(&self.graph, self.goal).iter(&self.graph).count() < self.graph.node_count()
    }
}
