//! Finding the cheapest run to a goal: fewest steps, then fewest faults.
//!
//! stateright cannot do this. Its breadth-first search counts edges, and a fused edge is several steps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::error::ModelError;
use crate::graph::StateGraph;
use crate::limits::Limits;
use crate::system::SharedId;
use crate::transitions::{Edge, Events, State};

/// Where a run should end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Goal {
    /// In a violation of the property at this position; if it matters, explained or not; after at least so many pinned steps.
    Violation { property: usize, explained: Option<bool>, pinned: u32 },
    /// In a quiet state, having met these situations, which the graph must track.
    Quiet { met: u64 },
    /// Wherever it gets furthest along the pinned steps.
    Furthest,
}

impl Goal {
    pub(crate) fn violation(property: usize, explained: Option<bool>) -> Goal {
        Goal::Violation { property, explained, pinned: 0 }
    }
}

/// A run, as the process that moves and the edge it takes at each point.
#[derive(Clone, Debug)]
pub(crate) struct Path {
    pub(crate) edges: Vec<(usize, Edge)>,
    pub(crate) end: End,
}

/// A step of a run: the index of the link before it, the process that moves, and its edge.
pub(crate) type Link = (Option<usize>, usize, Edge);

impl Path {
    /// The run whose `last` step has this index among the `links`.
    pub(crate) fn along(links: &[Link], last: Option<usize>, end: End) -> Path {
        let back = std::iter::successors(last, |link| links[*link].0);
        let mut edges = Vec::from_iter(back.map(|link| (links[link].1, links[link].2)));
        edges.reverse();
        Path { edges, end }
    }
}

/// What reaches the goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Setup,
    LastStep,
    QuietState,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SearchOrder<'a> {
    CheapestFirst,
    /// It gets to deep goals in little memory.
    DepthFirst,
    /// The cheapest first, among the runs that have no other shared state.
    Through(&'a FxHashSet<SharedId>),
    /// Depth first, among the same.
    DeepThrough(&'a FxHashSet<SharedId>),
}

type Cost = (u32, u32);

/// A way to a goal, by the index of its last link.
#[derive(Clone, Copy)]
struct PathEnd {
    cost: Cost,
    link: Option<usize>,
    end: End,
    pinned: u32,
}

struct BestPaths<'a> {
    goals: &'a [Goal],
    best: Vec<Option<PathEnd>>,
}

impl BestPaths<'_> {
    fn offer(&mut self, graph: &StateGraph, state: &State, events: Events, last: PathEnd) {
        let met_so_far = state.met | events.met;
        for (goal, best) in self.goals.iter().zip(&mut self.best) {
            let cheaper = best.is_none_or(|best| last.cost < best.cost);
            let reached = match *goal {
                Goal::Violation { .. } if events.violated == 0 => false,
                Goal::Violation { property, explained, pinned } => {
                    let bit = 1 << property;
                    let is_explained = graph.table.explained(met_so_far) & bit != 0;
                    cheaper
                        && events.violated & bit != 0
                        && state.pinned >= pinned
                        && explained.is_none_or(|wanted| wanted == is_explained)
                }
                Goal::Quiet { met } => {
                    cheaper && last.end == End::QuietState && met_so_far & met == met
                }
                Goal::Furthest => best.is_none_or(|best| last.pinned > best.pinned),
            };
            if reached {
                *best = Some(last);
            }
        }
    }

    /// Whether no run that goes through a state of this cost could do better for `goal`.
    fn is_settled(&self, goal: usize, cost: Cost) -> bool {
        !matches!(self.goals[goal], Goal::Furthest)
            && self.best[goal].is_some_and(|best| best.cost <= cost)
    }
}

/// For each goal, a path to it, if one is settled on within the limits.
pub(crate) fn paths(
    graph: &mut StateGraph,
    goals: &[Goal],
    order: SearchOrder<'_>,
    limits: &Limits,
) -> Result<Vec<Option<Path>>, ModelError> {
    let mut found = BestPaths { goals, best: vec![None; goals.len()] };
    let setup = Events { met: 0, violated: graph.violated(&graph.setup_violations) };
    let start = graph.start.clone();
    found.offer(
        graph,
        &start,
        setup,
        PathEnd { cost: (0, 0), link: None, end: End::Setup, pinned: 0 },
    );

    let mut links: Vec<Link> = Vec::new();
    let mut cheapest: FxHashMap<u128, Cost> = FxHashMap::default();
    let mut waiting: FxHashMap<Option<usize>, (State, Cost)> =
        FxHashMap::from_iter([(None, (start, (0, 0)))]);
    let mut queue = BinaryHeap::from([Reverse(((0, 0), 0, None))]);
    let (mut successors, mut visited) = (Vec::new(), 0);
    let is_by_cost = matches!(order, SearchOrder::CheapestFirst | SearchOrder::Through(_));
    while let Some(Reverse((_, _, link))) = queue.pop() {
        let Some((state, cost)) = waiting.remove(&link) else { continue };
        let bound = if is_by_cost { cost } else { (u32::MAX, 0) };
        let unsettled: Vec<_> =
            (0..goals.len()).filter(|goal| !found.is_settled(*goal, bound)).collect();
        if unsettled.is_empty() || limits.exceeded(visited).is_some() {
            unsettled.into_iter().for_each(|goal| found.best[goal] = None);
            break;
        }
        if cheapest.get(&fingerprint(graph, &state)).is_some_and(|best| *best < cost) {
            continue;
        }
        visited += 1;
        if let Some(events) = graph.expand(&state, &mut successors)? {
            found.offer(
                graph,
                &state,
                events,
                PathEnd { cost, link, end: End::QuietState, pinned: state.pinned },
            );
        }
        if let SearchOrder::Through(allowed) | SearchOrder::DeepThrough(allowed) = order {
            successors.retain(|next| allowed.contains(&next.state.shared));
        }
        for next in successors.drain(..) {
            let cost = (cost.0 + u32::from(next.edge.steps), cost.1 + u32::from(next.edge.faults));
            let last = PathEnd {
                cost,
                link: Some(links.len()),
                end: End::LastStep,
                pinned: next.state.pinned,
            };
            found.offer(graph, &next.state, next.events, last);
            let best = cheapest.entry(fingerprint(graph, &next.state)).or_insert((u32::MAX, 0));
            let is_new = if is_by_cost { cost < *best } else { best.0 == u32::MAX };
            if is_new {
                *best = cost;
                let rank = if is_by_cost {
                    (cost, links.len())
                } else {
                    ((0, 0), usize::MAX - links.len())
                };
                queue.push(Reverse((rank.0, rank.1, last.link)));
                waiting.insert(last.link, (next.state, cost));
            }
            if is_new || found.best.iter().flatten().any(|best| best.link == last.link) {
                links.push((link, next.mover, next.edge));
            }
        }
    }
    let path = |last: PathEnd| Path::along(&links, last.link, last.end);
    Ok(found.best.into_iter().map(|last| last.map(path)).collect())
}

fn fingerprint(graph: &StateGraph, state: &State) -> u128 {
    let mut hasher = SipHasher13::new();
    graph.representative(state.clone()).hash(&mut hasher);
    hasher.finish128().as_u128()
}
