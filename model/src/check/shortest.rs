//! Finding the cheapest run to a goal: fewest steps, then fewest faults.
//!
//! stateright cannot do this. Its breadth-first search counts edges, and a fused edge is several steps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::edges::{Edge, Events};
use super::engine::Fusing;
use super::explorer::Explorer;
use super::limits::Limits;
use super::state::State;
use crate::operation::Defect;
use crate::story::Story;
use crate::term::bit;
use crate::{Protocol, Term};

/// How many states are spent on finding runs without needless stale reads.
const TIDY_STATES: u64 = 200_000;

/// Where a run should end.
#[derive(Clone, Copy, Debug)]
pub(super) enum Goal {
    /// In a violation; if it matters, explained or not; after at least so many pinned steps.
    Violation { property: Term, explained: Option<bool>, pinned: u32 },
    /// In a quiet state, having met these situations, which the explorer must track.
    Quiet { met: u64 },
    /// Wherever it gets furthest along the pinned steps.
    Furthest,
}

impl Goal {
    pub(super) fn violation(property: Term, explained: Option<bool>) -> Goal {
        Goal::Violation { property, explained, pinned: 0 }
    }
}

/// A run, as the process that moves and the edge it takes at each point.
#[derive(Clone, Debug)]
pub(super) struct Path {
    pub(super) edges: Vec<(usize, Edge)>,
    pub(super) end: End,
}

/// What reaches the goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Setup,
    LastStep,
    QuietState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    CheapestFirst,
    /// It gets to deep goals in little memory.
    DepthFirst,
}

/// A story for each goal, shortest if the limits allow and that takes no more than `patience` states.
pub(super) fn stories<P: Protocol>(
    explorer: &mut Explorer<P>,
    goals: &[Goal],
    limits: &Limits,
    patience: u64,
) -> Result<Vec<Option<Story>>, Defect> {
    let attempts = [
        (Fusing::Constant, Order::CheapestFirst, TIDY_STATES),
        (Fusing::Lagging, Order::CheapestFirst, patience),
        (Fusing::Lagging, Order::DepthFirst, u64::MAX),
    ];
    let mut stories = vec![None; goals.len()];
    for (fusing, order, states) in attempts {
        let open: Vec<_> = (0..goals.len()).filter(|index| stories[*index].is_none()).collect();
        if open.is_empty() {
            break;
        }
        explorer.set_fusing(fusing);
        let limits = match order {
            Order::CheapestFirst => limits.at_most(states),
            Order::DepthFirst => limits.last_resort(),
        };
        let wanted: Vec<_> = open.iter().map(|index| goals[*index]).collect();
        for (index, path) in open.into_iter().zip(paths(explorer, &wanted, order, &limits)?) {
            stories[index] = path.map(|path| explorer.tell(&path, goals[index])).transpose()?;
            stories[index]
                .iter_mut()
                .for_each(|story| story.shortest = order == Order::CheapestFirst);
        }
    }
    Ok(stories)
}

type Cost = (u32, u32);

/// A way to a goal, by the index of its last link.
#[derive(Clone, Copy)]
struct Hit {
    cost: Cost,
    link: Option<usize>,
    end: End,
    pinned: u32,
}

struct Hits<'a> {
    goals: &'a [Goal],
    best: Vec<Option<Hit>>,
}

impl Hits<'_> {
    fn offer<P: Protocol>(
        &mut self,
        explorer: &Explorer<P>,
        state: &State,
        events: Events,
        hit: Hit,
    ) {
        let met_so_far = state.met | events.met;
        for (goal, best) in self.goals.iter().zip(&mut self.best) {
            let cheaper = best.is_none_or(|best| hit.cost < best.cost);
            let reached = match *goal {
                Goal::Violation { .. } if events.violated == 0 => false,
                Goal::Violation { property, explained, pinned } => {
                    let bit = bit(&explorer.engine.plan.properties, property);
                    let is_explained = explorer.explained(met_so_far) & bit != 0;
                    cheaper
                        && events.violated & bit != 0
                        && state.pinned >= pinned
                        && explained.is_none_or(|wanted| wanted == is_explained)
                }
                Goal::Quiet { met } => {
                    cheaper && hit.end == End::QuietState && met_so_far & met == met
                }
                Goal::Furthest => best.is_none_or(|best| hit.pinned > best.pinned),
            };
            if reached {
                *best = Some(hit);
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
pub(super) fn paths<P: Protocol>(
    explorer: &mut Explorer<P>,
    goals: &[Goal],
    order: Order,
    limits: &Limits,
) -> Result<Vec<Option<Path>>, Defect> {
    let mut hits = Hits { goals, best: vec![None; goals.len()] };
    let setup = Events { met: 0, violated: explorer.violated(&explorer.setup_violations) };
    let start = explorer.start.clone();
    hits.offer(
        explorer,
        &start,
        setup,
        Hit { cost: (0, 0), link: None, end: End::Setup, pinned: 0 },
    );

    // Each link is the link before it, the process that moves, and its edge.
    let mut links: Vec<(Option<usize>, usize, Edge)> = Vec::new();
    let mut cheapest: FxHashMap<u128, Cost> = FxHashMap::default();
    let mut waiting: FxHashMap<Option<usize>, (State, Cost)> =
        FxHashMap::from_iter([(None, (start, (0, 0)))]);
    let mut queue = BinaryHeap::from([Reverse(((0, 0), 0, None))]);
    let (mut successors, mut visited) = (Vec::new(), 0);
    while let Some(Reverse((_, _, link))) = queue.pop() {
        let Some((state, cost)) = waiting.remove(&link) else { continue };
        let bound = if order == Order::CheapestFirst { cost } else { (u32::MAX, 0) };
        let unsettled: Vec<_> =
            (0..goals.len()).filter(|goal| !hits.is_settled(*goal, bound)).collect();
        if unsettled.is_empty() || limits.exceeded(visited).is_some() {
            unsettled.into_iter().for_each(|goal| hits.best[goal] = None);
            break;
        }
        if cheapest.get(&fingerprint(explorer, &state)).is_some_and(|best| *best < cost) {
            continue;
        }
        visited += 1;
        if let Some(events) = explorer.expand(&state, &mut successors)? {
            hits.offer(
                explorer,
                &state,
                events,
                Hit { cost, link, end: End::QuietState, pinned: state.pinned },
            );
        }
        for next in successors.drain(..) {
            let cost = (cost.0 + u32::from(next.edge.steps), cost.1 + u32::from(next.edge.faults));
            let hit = Hit {
                cost,
                link: Some(links.len()),
                end: End::LastStep,
                pinned: next.state.pinned,
            };
            hits.offer(explorer, &next.state, next.events, hit);
            let best = cheapest.entry(fingerprint(explorer, &next.state)).or_insert((u32::MAX, 0));
            let is_new =
                if order == Order::CheapestFirst { cost < *best } else { best.0 == u32::MAX };
            if is_new {
                *best = cost;
                let rank = match order {
                    Order::CheapestFirst => (cost, links.len()),
                    Order::DepthFirst => ((0, 0), usize::MAX - links.len()),
                };
                queue.push(Reverse((rank.0, rank.1, hit.link)));
                waiting.insert(hit.link, (next.state, cost));
            }
            if is_new || hits.best.iter().flatten().any(|best| best.link == hit.link) {
                links.push((link, next.mover, next.edge));
            }
        }
    }
    let path = |hit: Hit| {
        let back = std::iter::successors(hit.link, |link| links[*link].0);
        let mut edges: Vec<_> = back.map(|link| (links[link].1, links[link].2)).collect();
        edges.reverse();
        Path { edges, end: hit.end }
    };
    Ok(hits.best.into_iter().map(|hit| hit.map(path)).collect())
}

fn fingerprint<P: Protocol>(explorer: &Explorer<P>, state: &State) -> u128 {
    let mut hasher = SipHasher13::new();
    explorer.representative(state.clone()).hash(&mut hasher);
    hasher.finish128().as_u128()
}
