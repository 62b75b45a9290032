//! The tree and its copies, after each step of a run.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use reparent_checker::{Node, Snapshot, Trace};

use crate::words::changes::between;

/// Browsers flatten markup that is nested much deeper.
const MAX_DEPTH: usize = 64;

/// A view for each step that changes the picture, and the raw changes of each step that has any.
pub(super) fn panel(trace: &Trace) -> Markup {
    let snapshots = &trace.snapshots;
    let before = |step: usize| &*snapshots[step.saturating_sub(1)];
    let is_new = |step: &usize| {
        let (before, now) = (before(*step), &snapshots[*step]);
        *step == 0 || (&before.tree, &before.summary) != (&now.tree, &now.summary)
    };
    let views: Vec<_> = (0..snapshots.len()).filter(is_new).collect();
    html! {
        div.state {
            @for step in &views {
                div.view data-step=(step) hidden[Some(step) != views.last()] { (view(before(*step), &snapshots[*step])) }
            }
            @for (step, now) in snapshots.iter().enumerate() {
                @let changes = between(before(step), now);
                @if !changes.is_empty() {
                    div.changes data-step=(step) hidden {
                        h5 { "Step " (step) " changes" }
                        dl { @for (sign, name, held) in changes { dt { (sign) " " (name) } dd { (held) } } }
                    }
                }
            }
        }
    }
}

fn view(before: &Snapshot, now: &Snapshot) -> Markup {
    html! {
        @if now.tree.is_empty() {
            h5 { "The store" }
            ul.lines { @for line in &now.summary { li.changed[!before.summary.contains(line)] { (line) } } }
        } @else {
            h5 { "The tree, and the copies of each parent" }
            (Forest::new(&before.tree, &now.tree).draw())
        }
    }
}

/// Nodes that may have a cycle, or a parent that is missing.
struct Forest<'a> {
    nodes: &'a [Node],
    before: BTreeMap<&'a str, &'a Node>,
    children: BTreeMap<&'a str, Vec<&'a Node>>,
    drawn: BTreeSet<&'a str>,
}

impl<'a> Forest<'a> {
    fn new(before: &'a [Node], nodes: &'a [Node]) -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            node.parent
                .iter()
                .for_each(|parent| children.entry(parent.as_str()).or_default().push(node));
        }
        let before = before.iter().map(|node| (node.name.as_str(), node)).collect();
        Forest { nodes, before, children, drawn: BTreeSet::new() }
    }

    /// The roots, and then whatever no root reaches, from its highest node.
    fn draw(mut self) -> Markup {
        let named: BTreeMap<_, _> = self.nodes.iter().map(|node| (&node.name, node)).collect();
        let mut nodes = Vec::from_iter(self.nodes);
        nodes.sort_by_key(|node| node.parent.is_some());
        let mut tops = Vec::new();
        for node in nodes {
            while !self.drawn.contains(node.name.as_str()) {
                let (mut top, mut passed) = (node, BTreeSet::new());
                let remark = loop {
                    let Some(name) = &top.parent else { break None };
                    match named.get(name) {
                        None => break Some(format!("under {name}, which is missing")),
                        Some(_) if self.drawn.contains(name.as_str()) => {
                            break Some(format!("under {name}"));
                        }
                        Some(_) if !passed.insert(&top.name) => {
                            break Some(format!("under {name}: a cycle"));
                        }
                        Some(parent) => top = parent,
                    }
                };
                tops.push(self.node(top, remark, 0));
            }
        }
        html! { ul.tree { @for top in tops { (top) } } }
    }

    fn node(&mut self, node: &'a Node, remark: Option<String>, depth: usize) -> Markup {
        self.drawn.insert(&node.name);
        let mut children = self.children.remove(node.name.as_str()).unwrap_or_default();
        children.retain(|child| depth < MAX_DEPTH && !self.drawn.contains(child.name.as_str()));
        let old = self.before.get(node.name.as_str()).copied();
        let is_changed =
            old.is_none_or(|old| (&old.parent, &old.note) != (&node.parent, &node.note));
        let is_new =
            |copy: &String| old.is_none_or(|old| old.copies.iter().all(|(text, _)| text != copy));
        html! {
            li {
                span.node.changed[is_changed] { b { (node.name) } " " span.aside { (node.note) } }
                @if let Some(remark) = remark { " " span.failure { (remark) } }
                @for (copy, is_stale) in &node.copies {
                    div { span.copy.stale[*is_stale].changed[is_new(copy)] { (copy) @if *is_stale { " " b { "stale" } } } }
                }
                @if !children.is_empty() { ul { @for child in children { (self.node(child, None, depth + 1)) } } }
            }
        }
    }
}
