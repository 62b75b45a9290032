//! The system at one moment, as reports draw it.

/// A node of the tree that a protocol keeps. See `Monitor::tree`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    pub name: String,
    /// The name of its parent.
    pub parent: Option<String>,
    /// A few more words, such as its generation or its status.
    pub note: String,
    /// Each copy of its parent or its path, and whether that disagrees with the tree.
    pub copies: Vec<(String, bool)>,
}

impl Node {
    /// A node with no note and no copies.
    pub fn new(name: impl ToString, parent: Option<impl ToString>) -> Node {
        let parent = parent.map(|parent| parent.to_string());
        Node { name: name.to_string(), parent, ..Node::default() }
    }

    /// Sets [`Node::note`].
    #[must_use]
    pub fn note(self, note: impl ToString) -> Node {
        Node { note: note.to_string(), ..self }
    }

    /// Adds to [`Node::copies`].
    #[must_use]
    pub fn copies(mut self, copies: impl IntoIterator<Item = (String, bool)>) -> Node {
        self.copies.extend(copies);
        self
    }
}

/// The system after some steps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The store, as the monitor describes it.
    pub summary: Vec<String>,
    /// The tree, if the monitor gives one.
    pub tree: Vec<Node>,
    /// Each item, row, queue and open transaction, and each process's memory, under its name.
    pub contents: Vec<(String, String)>,
}
