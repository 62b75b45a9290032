//! Where the real server is in the graph, and how it gets to another state.
//!
//! It is reset and led along a run that is known to reach the state, and each step on the way must go
//! as it is known to. One that does not is a new outcome, or ends the search.

use std::collections::BTreeSet;

use reparent_apps::failure::{Failure, Result};
use reparent_apps::locked::Locked;
use rustc_hash::FxHashMap;

use super::{Position, Replica};
use crate::graph::paths::{Edge, Run};
use crate::graph::state::{Ordered, StateId};
use crate::graph::step::Progress;
use crate::graph::step::{Move, OutcomeId};
use crate::graph::{Graph, Successors};
use crate::rewrite::reports;
use crate::wire::message::Message;
use crate::wire::request::Transaction;

/// How often to try for one outcome of a step in which sessions race.
const ATTEMPTS_AT_RACE: usize = 400;
/// How often such a step is tried for other outcomes, where no later replay would show them.
const SAMPLES_OF_RACE: usize = 12;

impl Position {
    fn new(state: StateId, run: Run) -> Position {
        Position { state, run, nearby: FxHashMap::default() }
    }
}

/// A step that has not gone as it was known to.
struct Deviation {
    index: usize,
    /// `None` if the run has had to be given up, as unprepared.
    actual: Option<OutcomeId>,
}

impl Replica {
    /// Whether a step in this state would need no reset.
    pub(crate) fn is_near(&self, state: StateId) -> bool {
        self.position.as_ref().is_some_and(|at| at.state == state || at.nearby.contains_key(&state))
    }

    pub(crate) fn lose_position(&mut self) {
        self.position = None;
    }

    /// Each way that a step can go. It is taken here only if the graph cannot tell.
    pub(crate) fn step(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        from: StateId,
        movement: Move,
    ) -> Result<Successors> {
        let successors = loop {
            match graph.successors(from, movement) {
                Some(successors) => break successors,
                None => self.try_out(graph, from, movement)?,
            }
        };
        let is_near = self.is_near(from);
        if let Some(Position { state, nearby, .. }) = self.position.as_mut().filter(|_| is_near) {
            for &(outcome, to) in successors.iter().filter(|(_, to)| to != state) {
                nearby.entry(to).or_insert(Edge { from, movement, outcome });
            }
        }
        Ok(successors)
    }

    /// The reply to a property's query in a state, and whether it has asked for a simulated value.
    pub(crate) fn query(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        state: StateId,
        sql: &str,
    ) -> Result<(Vec<Message>, bool)> {
        self.go_to(graph, state)?;
        graph.add_property_trial(state, sql)?;
        let reply = self.query_here(graph, sql);
        self.position.take_if(|_| self.is_abandoned || reply.is_err());
        reply
    }

    /// Takes these steps again, and gives the statements that functions run in them.
    pub(crate) fn inner_statements(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        mut from: StateId,
        moves: &[(Move, OutcomeId)],
    ) -> Result<Vec<String>> {
        self.go_to(graph, from)?;
        self.sessions.backends.values_mut().for_each(|backend| backend.reports.clear());
        let mut all = Vec::new();
        for &(movement, outcome) in moves {
            let successors = self.step(graph, from, movement)?;
            from = successors
                .iter()
                .find(|(other, _)| *other == outcome)
                .ok_or(Failure::Unreachable)?
                .1;

            self.go_to(graph, from)?;
            all.extend(
                self.sessions.backends.values_mut().flat_map(|backend| backend.reports.drain(..)),
            );
        }
        Ok(reports::lines(&all))
    }

    /// Repeats each statement that has run only once, so that none passes for deterministic untested. Then it
    /// looks for picks.
    pub(crate) fn verify(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        // The longest runs repeat many at once.
        let states = BTreeSet::from_iter(
            graph.unrepeated.iter().filter_map(|(id, state)| Some(((*state)?, *id))),
        );
        for (state, statement) in states.into_iter().rev() {
            if graph.unrepeated.get(&statement).is_some_and(Option::is_some) {
                self.database.timeout.check_deadline()?;
                self.lose_position();
                self.go_to(graph, state)?;
            }
        }
        self.find_picks(graph)
    }

    fn try_out(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        from: StateId,
        movement: Move,
    ) -> Result<()> {
        self.misses += 1;
        let mut samples = 0;
        loop {
            self.go_to(graph, from)?;
            match self.advance(graph, movement, None) {
                Err(Failure::Unprepared) => {}
                outcome => {
                    samples += 1;
                    let woken = graph.outcomes[outcome?].progress.len() - 1;
                    if woken < 2
                        || samples == SAMPLES_OF_RACE
                        || graph.config(from).ordered != Ordered::All
                    {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Takes a step from where the server is, and records what comes of it.
    fn advance(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        movement: Move,
        expected: Option<OutcomeId>,
    ) -> Result<OutcomeId> {
        let Position { state: from, run, .. } =
            self.position.take().expect("the server has been led somewhere");
        let outcome = self.perform(graph, (from, movement), expected)?;
        if self.generation != graph.generation {
            return Err(Failure::Unreachable);
        }
        let edge = Edge { from, movement, outcome: graph.outcomes.intern(outcome) };
        let run = run.then(edge);
        let state = graph.record(edge, &run, expected.is_some());
        self.position = (!self.is_abandoned).then(|| Position::new(state, run));
        Ok(edge.outcome)
    }

    pub(super) fn go_to(&mut self, graph: &mut Locked<'_, Graph>, target: StateId) -> Result<()> {
        if std::mem::replace(&mut self.generation, graph.generation) != graph.generation {
            self.lose_position();
        }
        if let Some(Position { nearby, .. }) =
            self.position.as_ref().filter(|_| self.is_near(target))
        {
            let back = std::iter::successors(nearby.get(&target), |edge| nearby.get(&edge.from));
            let mut edges = Vec::from_iter(back.copied());
            edges.reverse();
            if self.follow(graph, &edges)?.is_none() && self.is_near(target) {
                return Ok(());
            }
        }
        let mut attempts = 0;
        loop {
            let (edges, real) = graph.path_to(target)?;
            let first = edges.first().map_or(target, |edge| edge.from);
            self.lose_position();
            self.reset(graph, first)?;
            self.position = Some(Position::new(first, Run::default()));
            let Some(Deviation { index, actual }) = self.follow(graph, &edges)? else {
                return Ok(());
            };
            let Some(actual) = actual else { continue };
            let is_race =
                [actual, edges[index].outcome].iter().any(|id| graph.outcomes[*id].is_raced());
            attempts += 1;
            if is_race && attempts >= ATTEMPTS_AT_RACE {
                return Err(Failure::undecided(
                    "sessions that one step wakes have raced in a way that could not be repeated",
                ));
            } else if !is_race && (index < real || attempts >= ATTEMPTS_AT_RACE) {
                return Err(graph.unrepeatable(edges[index], actual));
            }
        }
    }

    /// Takes these steps, as long as each goes as it is known to.
    fn follow(
        &mut self,
        graph: &mut Locked<'_, Graph>,
        edges: &[Edge],
    ) -> Result<Option<Deviation>> {
        for (index, edge) in edges.iter().enumerate() {
            if let Some(state) = graph.successor_if_traceless(*edge)
                && let Some(Position { run, .. }) = self.position.take()
            {
                if let (slot, Progress::Done { transaction: Transaction::Block, .. }, effects) =
                    graph.outcomes[edge.outcome].progress[0]
                {
                    self.sessions.get(slot).add_effects(effects);
                }
                self.has_skipped_read = true;
                self.position = Some(Position::new(state, run.then(*edge)));
                continue;
            }
            match self.advance(graph, edge.movement, Some(edge.outcome)) {
                Ok(actual) if actual == edge.outcome => {}
                Ok(actual) => return Ok(Some(Deviation { index, actual: Some(actual) })),
                Err(Failure::Unprepared) => return Ok(Some(Deviation { index, actual: None })),
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }
}
