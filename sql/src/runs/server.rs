//! The server as a graph of named states.
//!
//! A step is taken on the real server only if the memo cannot predict it. To get there, the server
//! is reset and led along a run that is known to reach the state, and each step on the way must go
//! as it is known to. One that does not is a new outcome, or ends the search.

use std::collections::BTreeSet;
use std::sync::Arc;

use reparent_checker::intern::Interner;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::counters::{Counter, Counters};
use super::memo::{self, Memo, Outcomes};
use super::runner::Runner;
use super::state::{
    Activity, Config, ConfigId, Ordered, Session, SessionId, State, StateId, Taken,
};
use super::statements::StatementId;
use super::step::{Action, Isolation, Move, Outcome, OutcomeId, Progress, Slot};
use crate::failure::{Failure, Result};
use crate::text::effects::Effects;
use crate::text::tokens::one_line;
use crate::wire::message::Message;

/// How often to try for one outcome of a step in which sessions race.
const ATTEMPTS_AT_RACE: usize = 400;
/// How often such a step is tried for other outcomes, where no later replay would show them.
const SAMPLES_OF_RACE: usize = 12;

pub(crate) type Successors = SmallVec<[(OutcomeId, StateId); 1]>;

#[derive(Clone, Copy)]
struct Edge {
    from: StateId,
    movement: Move,
    outcome: OutcomeId,
}

/// Steps that the server has really taken since a reset, the last first.
struct Run {
    last: Edge,
    before: Option<Arc<Run>>,
}

/// How to get to a state.
#[derive(Clone, Default)]
enum Way {
    #[default]
    Unknown,
    Predicted(Edge),
    Real(Option<Arc<Run>>),
}

struct Known {
    successors: Successors,
    /// Whether the step has been taken in this very state.
    is_real: bool,
}

pub(crate) struct Server {
    pub(crate) runner: Runner,
    pub(crate) states: Interner<StateId, State>,
    pub(crate) sessions: Interner<SessionId, Session>,
    pub(crate) configs: Interner<ConfigId, Config>,
    pub(crate) outcomes: Interner<OutcomeId, Outcome>,
    memo: Memo,
    known: FxHashMap<(StateId, Move), Known>,
    ways: Vec<Way>,
    /// Where the server is, and how it has got there.
    position: Option<(StateId, Option<Arc<Run>>)>,
    /// States that it can get to from there with no reset.
    nearby: FxHashMap<StateId, Edge>,
    /// How often a step has turned out to have other outcomes than had been given for it.
    pub(crate) corrections: u64,
    /// For each statement, a state right after it; `None` once it has been seen to repeat.
    unrepeated: FxHashMap<StatementId, Option<StateId>>,
    /// Whether two sessions have been woken at once.
    pub(crate) has_raced: bool,
    /// Whether a session has been at SERIALIZABLE.
    pub(crate) has_serializable: bool,
    pub(crate) misses: u64,
}

impl Server {
    pub(crate) fn new(runner: Runner) -> Server {
        Server {
            runner,
            states: Interner::default(),
            sessions: Interner::default(),
            configs: Interner::default(),
            outcomes: Interner::default(),
            memo: Memo::default(),
            known: FxHashMap::default(),
            ways: Vec::new(),
            position: None,
            nearby: FxHashMap::default(),
            corrections: 0,
            unrepeated: FxHashMap::default(),
            has_raced: false,
            has_serializable: false,
            misses: 0,
        }
    }

    /// The state after setup.
    pub(crate) fn start(&mut self, config: Config) -> StateId {
        let ((data, sequences), config) = (self.runner.first(&config), self.configs.intern(config));
        let id = self.states.intern(State {
            config,
            log: 0,
            data,
            sequences,
            counters: Counters::default(),
            sessions: SmallVec::new(),
        });
        *self.way(id) = Way::Real(None);
        id
    }

    pub(crate) fn session(&self, state: StateId, slot: Slot) -> Option<&Session> {
        self.states[state].session_id(slot).map(|id| &self.sessions[id])
    }

    pub(crate) fn config(&self, state: StateId) -> &Config {
        &self.configs[self.states[state].config]
    }

    /// Which steps must be ordered, for all that the runs so far have shown.
    pub(crate) fn must_order(&self) -> Ordered {
        match self.runner.oracle.asked.transaction_id {
            _ if self.runner.reached.effects.contains(Effects::HIDDEN_SERIALIZABLE) => Ordered::All,
            true => Ordered::TransactionIds,
            false => Ordered::None,
        }
    }

    /// The simulated time in a state.
    pub(crate) fn time(&self, state: StateId) -> i64 {
        self.runner.oracle.time(self.config(state).variant, &self.states[state].counters)
    }

    /// Whether a statement has done more than was foreseen, or has been the first to ask for a transaction id.
    pub(crate) fn is_outdated(&self) -> bool {
        let oracle = &self.runner.oracle;
        self.runner.statements.has_unforeseen() || oracle.asked.transaction_id != oracle.numbers_ids
    }

    /// Takes that in, and forgets all that is known of steps.
    pub(crate) fn update(&mut self) {
        self.runner.statements.correct();
        self.runner.oracle.numbers_ids = self.runner.oracle.asked.transaction_id;
        (self.memo, self.known, self.ways, self.unrepeated) = Default::default();
        self.lose_position();
    }

    /// Whether a step in this state would need no reset.
    pub(crate) fn is_near(&self, state: StateId) -> bool {
        self.position.as_ref().is_some_and(|(at, _)| *at == state)
            || self.nearby.contains_key(&state)
    }

    /// Each way that a step can go.
    pub(crate) fn step(&mut self, from: StateId, movement: Move) -> Result<Successors> {
        if !self.known.contains_key(&(from, movement)) {
            let predicted = self.predict(from, movement);
            if predicted.is_empty() {
                self.try_out(from, movement)?;
            } else {
                let successors =
                    predicted.into_iter().map(|it| (it, self.after(from, movement, it))).collect();
                self.known.insert((from, movement), Known { successors, is_real: false });
            }
        }
        let (successors, is_near) =
            (self.known[&(from, movement)].successors.clone(), self.is_near(from));
        for &(outcome, to) in &successors {
            let edge = Edge { from, movement, outcome };
            if let way @ Way::Unknown = self.way(to) {
                *way = Way::Predicted(edge);
            }
            if is_near && !self.is_near(to) {
                self.nearby.insert(to, edge);
            }
        }
        Ok(successors)
    }

    /// As [`Runner::query`], in a state.
    pub(crate) fn query(&mut self, state: StateId, sql: &str) -> Result<(Vec<Message>, bool)> {
        self.go_to(state)?;
        let reply = self.runner.query(sql);
        if self.runner.is_abandoned || reply.is_err() {
            self.lose_position();
        }
        reply
    }

    /// Repeats each statement that has run only once, so that none passes for deterministic untested.
    pub(crate) fn verify(&mut self) -> Result<()> {
        // The longest runs repeat many at once.
        let states = BTreeSet::from_iter(
            self.unrepeated.iter().filter_map(|(id, state)| Some(((*state)?, *id))),
        );
        for (state, statement) in states.into_iter().rev() {
            if self.unrepeated[&statement].is_some() {
                self.lose_position();
                self.go_to(state)?;
            }
        }
        self.lose_position();
        let config = self.configs[ConfigId::from(0)].clone();
        self.runner.reset(&config)?;
        self.runner.verify_reset()
    }

    /// Forgets every prediction that has been given, since some have been corrected.
    pub(crate) fn forget_predictions(&mut self) {
        self.known.retain(|_, known| known.is_real);
        self.ways
            .iter_mut()
            .filter(|way| matches!(way, Way::Predicted(_)))
            .for_each(|way| *way = Way::Unknown);
        self.nearby.clear();
    }

    fn way(&mut self, state: StateId) -> &mut Way {
        self.ways.resize(self.ways.len().max(usize::from(state) + 1), Way::Unknown);
        &mut self.ways[usize::from(state)]
    }

    fn lose_position(&mut self) {
        self.position = None;
        self.nearby.clear();
    }

    fn taken(&self, from: StateId, movement: Move, outcome: OutcomeId) -> Taken<'_> {
        Taken {
            config: self.config(from),
            movement,
            sent: self.sent(movement),
            outcome: (outcome, &self.outcomes[outcome]),
        }
    }

    fn sent(&self, (_, action): Move) -> Option<&super::statements::Analysis> {
        if let Action::Send { statement, .. } = action {
            Some(&self.runner.statements[statement])
        } else {
            None
        }
    }

    fn after(&self, from: StateId, movement: Move, outcome: OutcomeId) -> StateId {
        self.states
            .intern(self.states[from].after(&self.taken(from, movement, outcome), &self.sessions))
    }

    fn predict(&self, from: StateId, movement: Move) -> Outcomes {
        let (state, config) = (&self.states[from], self.config(from));
        let waits = |(_, id): &(Slot, SessionId)| {
            matches!(self.sessions[*id].activity, Activity::Waiting(_))
        };
        // Time passes with no help from the server, unless a wait may time out.
        if let (slot, Action::Elapse { micros, is_stall }) = movement
            && !(is_stall && state.sessions.iter().any(waits))
        {
            return Outcomes::from_iter([self.outcomes.intern(Outcome {
                progress: vec![(slot, self.runner.done_at_once(), Effects::empty())],
                readings: vec![state.counters.reading(Counter::Clock, micros)],
                ..Outcome::default()
            })]);
        }
        let key = memo::key(state, movement, self.sent(movement));
        self.memo.predict(key, state, movement.0, (config, &self.sessions))
    }

    fn try_out(&mut self, from: StateId, movement: Move) -> Result<()> {
        self.misses += 1;
        let mut samples = 0;
        loop {
            self.go_to(from)?;
            match self.perform(movement, None) {
                Err(Failure::Unprepared) => {}
                outcome => {
                    samples += 1;
                    let woken = self.outcomes[outcome?].progress.len() - 1;
                    if woken < 2
                        || samples == SAMPLES_OF_RACE
                        || self.config(from).ordered != Ordered::All
                    {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Takes a step from where the server is, and notes what comes of it.
    fn perform(&mut self, movement: Move, expected: Option<OutcomeId>) -> Result<OutcomeId> {
        let (from, before) = self.position.take().expect("the server has been led somewhere");
        self.nearby.clear();
        let outcome = self.runner.perform(movement, expected.map(|id| &self.outcomes[id]))?;
        self.has_raced |= outcome.progress.len() > 2;
        self.has_serializable |= matches!(
            outcome.progress[0].1,
            Progress::Done { isolation: Isolation::Serializable, .. }
        );
        let outcome = self.outcomes.intern(outcome);
        let to = self.record(from, movement, outcome);
        let run = Some(Arc::new(Run { last: Edge { from, movement, outcome }, before }));
        if !matches!(self.way(to), Way::Real(_)) {
            *self.way(to) = Way::Real(run.clone());
        }
        if let Action::Send { statement, .. } = movement.1 {
            let is_repeat = self.unrepeated.contains_key(&statement) && expected.is_some();
            let first = self.unrepeated.entry(statement).or_insert(Some(to));
            first.take_if(|_| is_repeat);
        }
        self.position = (!self.runner.is_abandoned).then_some((to, run));
        Ok(outcome)
    }

    fn record(&mut self, from: StateId, movement: Move, outcome: OutcomeId) -> StateId {
        let known = self.known.get(&(from, movement));
        let found =
            known.and_then(|known| known.successors.iter().find(|(other, _)| *other == outcome));
        if let (Some(&(_, to)), Some(Known { is_real: true, .. })) = (found, known) {
            return to;
        }
        let is_wrong = known.is_some() && found.is_none();
        let (to, key) = (
            self.after(from, movement, outcome),
            memo::key(&self.states[from], movement, self.sent(movement)),
        );
        let new = || Known { successors: Successors::new(), is_real: true };
        let known = self.known.entry((from, movement)).or_insert_with(new);
        let outcomes = known.successors.iter().map(|(outcome, _)| *outcome).chain([outcome]);
        let is_race = outcomes.into_iter().any(|outcome| self.outcomes[outcome].is_raced());
        if is_wrong && !is_race {
            known.successors.retain(|_| known.is_real);
            self.memo.distrust(key);
        }
        known
            .successors
            .extend((!known.successors.contains(&(outcome, to))).then_some((outcome, to)));
        known.is_real = true;
        self.corrections += u64::from(is_wrong);
        let (mut memo, has_deferred) =
            (std::mem::take(&mut self.memo), self.runner.schema.has_deferred);
        memo.learn(
            key,
            &self.states[from],
            &self.taken(from, movement, outcome),
            &self.sessions,
            has_deferred,
        );
        self.memo = memo;
        to
    }

    fn go_to(&mut self, target: StateId) -> Result<()> {
        if self.is_near(target) {
            let back =
                std::iter::successors(self.nearby.get(&target), |edge| self.nearby.get(&edge.from));
            let edges = Vec::from_iter(back.copied());
            if self.follow(edges.into_iter().rev())?.is_none() && self.is_near(target) {
                return Ok(());
            }
        }
        let mut attempts = 0;
        loop {
            let (edges, real) = self.way_to(target)?;
            let first = edges.first().map_or(target, |edge| edge.from);
            let config = self.config(first).clone();
            self.lose_position();
            self.runner.reset(&config)?;
            self.position = Some((first, None));
            let Some((index, actual)) = self.follow(edges.iter().copied())? else { return Ok(()) };
            let Some(actual) = actual else { continue };
            let is_race =
                [actual, edges[index].outcome].iter().any(|it| self.outcomes[*it].is_raced());
            attempts += 1;
            if is_race && attempts >= ATTEMPTS_AT_RACE {
                return Err(Failure::undecided(
                    "sessions that one step wakes have raced in a way that could not be repeated",
                ));
            } else if !is_race && (index < real || attempts >= ATTEMPTS_AT_RACE) {
                return Err(self.unrepeatable(edges[index], actual));
            }
        }
    }

    /// The steps from the start to `target`, and how many of the first have really been taken in a row.
    fn way_to(&mut self, mut target: StateId) -> Result<(Vec<Edge>, usize)> {
        let mut edges = Vec::new();
        let run = loop {
            match self.way(target).clone() {
                Way::Real(run) => break run,
                Way::Predicted(edge) => {
                    let known = self.known.get(&(edge.from, edge.movement));
                    known
                        .filter(|known| known.successors.contains(&(edge.outcome, target)))
                        .ok_or(Failure::Unreachable)?;
                    edges.push(edge);
                    target = edge.from;
                }
                Way::Unknown => return Err(Failure::Unreachable),
            }
        };
        let predicted = edges.len();
        edges.extend(
            std::iter::successors(run.as_deref(), |run| run.before.as_deref()).map(|run| run.last),
        );
        edges.reverse();
        let real = edges.len() - predicted;
        Ok((edges, real))
    }

    /// Takes these steps. If one goes otherwise, gives its position, and its outcome if it has had one.
    fn follow(
        &mut self,
        edges: impl Iterator<Item = Edge>,
    ) -> Result<Option<(usize, Option<OutcomeId>)>> {
        for (index, edge) in edges.enumerate() {
            match self.perform(edge.movement, Some(edge.outcome)) {
                Ok(actual) if actual == edge.outcome => {}
                Ok(actual) => return Ok(Some((index, Some(actual)))),
                Err(Failure::Unprepared) => return Ok(Some((index, None))),
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    fn unrepeatable(&self, edge: Edge, actual: OutcomeId) -> Failure {
        let Edge { from, movement: (slot, action), outcome: known } = edge;
        let statement = match action {
            Action::Send { statement, .. } => Some(statement),
            _ => self.session(from, slot).and_then(|session| session.statement),
        };
        let what = statement
            .map(|id| format!("`{}`", one_line(&self.runner.statements.statement(id).sql)));
        Failure::undecided(format!(
            "a run could not be repeated: after the same steps, {} {}",
            what.unwrap_or("a commit".into()),
            super::differences::between(&self.runner, [known, actual].map(|id| &self.outcomes[id]))
        ))
    }
}
