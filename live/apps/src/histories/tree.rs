//! The sequences of inputs that processes have been given, as a tree.

use std::hash::Hash;
use std::ops::{Deref, Index};

use rustc_hash::FxHashMap;

reparent_checker::ids!(pub HistoryId);

/// A history, with what has been `seen` of a process at its end.
pub struct Node<Input, Seen> {
    /// The history before its last input, and that input.
    pub parent: Option<(HistoryId, Input)>,
    seen: Seen,
}

/// A child is found by a `Key`, since inputs that differ may lead to one history.
pub struct Tree<Key, Input, Seen> {
    nodes: Vec<Node<Input, Seen>>,
    children: FxHashMap<(Option<HistoryId>, Key), HistoryId>,
}

impl<Key: Hash + Eq, Input, Seen> Tree<Key, Input, Seen> {
    pub fn ids(&self) -> impl Iterator<Item = HistoryId> + use<Key, Input, Seen> {
        (0..self.nodes.len()).map(HistoryId::from)
    }

    pub fn add(&mut self, parent: Option<(HistoryId, Input)>, seen: Seen) -> HistoryId {
        self.nodes.push(Node { parent, seen });
        HistoryId::from(self.nodes.len() - 1)
    }

    pub fn seen_mut(&mut self, id: HistoryId) -> &mut Seen {
        &mut self.nodes[usize::from(id)].seen
    }

    /// With no `parent`, it is a root.
    pub fn child(&self, parent: Option<HistoryId>, key: Key) -> Option<HistoryId> {
        self.children.get(&(parent, key)).copied()
    }

    pub fn link(&mut self, parent: Option<HistoryId>, key: Key, child: HistoryId) {
        self.children.insert((parent, key), child);
    }

    /// Each input on the way to a history, with the history that has had it. The latest comes first.
    pub fn steps_back(&self, id: HistoryId) -> impl Iterator<Item = &(HistoryId, Input)> {
        std::iter::successors(self[id].parent.as_ref(), |(parent, _)| self[*parent].parent.as_ref())
    }

    /// The histories from the root to this one.
    pub fn path(&self, id: HistoryId) -> Vec<HistoryId> {
        let mut path =
            Vec::from_iter([id].into_iter().chain(self.steps_back(id).map(|(parent, _)| *parent)));
        path.reverse();
        path
    }
}

impl<Key, Input, Seen> Default for Tree<Key, Input, Seen> {
    fn default() -> Self {
        Tree { nodes: Vec::new(), children: FxHashMap::default() }
    }
}

impl<Key, Input, Seen> Index<HistoryId> for Tree<Key, Input, Seen> {
    type Output = Node<Input, Seen>;

    fn index(&self, id: HistoryId) -> &Self::Output {
        &self.nodes[usize::from(id)]
    }
}

impl<Input, Seen> Deref for Node<Input, Seen> {
    type Target = Seen;

    fn deref(&self) -> &Seen {
        &self.seen
    }
}
