//! What is known of a scenario's database: its named states, and the steps between them.
//!
//! Nothing here touches a server. A `replica` takes each step that the memo cannot predict, and
//! records what has come of it. So several replicas of one database share a graph.

pub(crate) mod counters;
mod differences;
mod memo;
pub(crate) mod paths;
pub(crate) mod state;
pub(crate) mod statements;
pub(crate) mod step;
pub(crate) mod tables;
#[cfg(test)]
pub(crate) mod testing;
mod transition;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::{Failure, Result};
use reparent_apps::time::{DAY, SECOND};
use reparent_apps::values::whole_seconds_in;
use reparent_checker::intern::Interner;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::counters::{Counter, Counters, Timescale};
use self::memo::{Memo, Outcomes};
use self::paths::{Edge, Paths, Run};
use self::state::{Activity, Config, ConfigId, Ordered, Session, SessionId, State, StateId};
use self::statements::{Analysis, StatementId, Statements};
use self::step::{Action, DataId, Move, Outcome, OutcomeId, Progress, ReplyId, SequencesId, Slot};
use self::tables::{Data, Sequences, Tables};
use self::transition::Transition;
use crate::connect::connection::{Row, text};
use crate::gates::question::Asked;
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::sandbox::schema::{Footprint, RelationId, Schema};
use crate::wire::message::{Message, frontend};
use crate::wire::request::Transaction;

pub(crate) type Successors = SmallVec<[(OutcomeId, StateId); 1]>;

/// A statement, to be run alone in a transaction that is rolled back.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Trial {
    /// The statement that has set its session's startup parameters.
    pub(crate) startup: Option<StatementId>,
    /// The earlier ones that have set the session up.
    pub(crate) settings: Vec<StatementId>,
    pub(crate) statement: StatementId,
    /// Whether it is a property's query, whose rows may come in any order.
    pub(crate) is_property: bool,
}

/// For each committed data and each set of function bodies: the latest state that has them, and the trials.
pub(crate) type Trials = IndexMap<Digest, (StateId, BTreeSet<Trial>)>;

struct Known {
    successors: Successors,
    /// Whether the step has been taken in this very state.
    is_real: bool,
}

pub(crate) struct Graph {
    pub(crate) schema: Schema,
    pub(crate) timescale: Timescale,
    pub(crate) statements: Statements,
    pub(crate) tables: Tables,
    pub(crate) replies: Interner<ReplyId, Arc<[Message]>>,
    pub(crate) data: Interner<DataId, Data>,
    pub(crate) sequences: Interner<SequencesId, Sequences>,
    pub(crate) states: Interner<StateId, State>,
    pub(crate) sessions: Interner<SessionId, Session>,
    pub(crate) configs: Interner<ConfigId, Config>,
    pub(crate) outcomes: Interner<OutcomeId, Outcome>,
    pub(crate) observed: Observed,
    pub(crate) trials: Trials,
    /// Whether transactions are numbered. Until then all have the same id, and no search counts.
    pub(crate) numbers_ids: bool,
    /// How often all that was known of steps has been forgotten.
    pub(crate) generation: u64,
    /// The functions that have another body in some config.
    pub(crate) changed_functions: BTreeSet<usize>,
    memo: Memo,
    known: FxHashMap<(StateId, Move), Known>,
    paths: Paths,
    /// How often a step has turned out to have other outcomes than had been given for it.
    pub(crate) corrections: u64,
    /// For each statement, a state right after it; `None` once it has been seen to repeat.
    pub(crate) unrepeated: FxHashMap<StatementId, Option<StateId>>,
}

/// What the runs so far have shown of the scenario's code.
#[derive(Default)]
pub(crate) struct Observed {
    pub(crate) asked: Asked,
    /// The footprints of all statements together, and the tables that each has written.
    pub(crate) footprint: Footprint,
    pub(crate) written_by: BTreeMap<StatementId, BTreeSet<RelationId>>,
    /// The reply that each statement has had in a step of its own; `None` once it has had two.
    pub(crate) replies: FxHashMap<StatementId, Option<ReplyId>>,
    /// The relations that each plain write has looked at, by [`Graph::start_of`].
    pub(crate) accessed: FxHashMap<Digest, BTreeSet<RelationId>>,
    /// The statements that have read or locked several rows, or have picked among several.
    pub(crate) scans: BTreeMap<StatementId, Scan>,
    /// The tables whose stored order has been seen to change a reply or a write.
    pub(crate) picked: BTreeSet<RelationId>,
    pub(crate) has_picking_property: bool,
    /// The tables in which a transaction that tries for locks has locked rows.
    pub(crate) tried_tables: BTreeSet<RelationId>,
    /// Whether a commit has stored the time to the second, though no column's type rounds it so.
    pub(crate) has_whole_seconds: bool,
    /// Whether `as-if-serial` has let a word differ that changes with the clock and is no time.
    pub(crate) has_hash_of_time: bool,
    /// Whether it has left a run to other variants, since that has drawn other random numbers than any serial run.
    pub(crate) has_drawn_again: bool,
    /// Whether two sessions have been woken at once.
    pub(crate) has_raced: bool,
}

/// What decides the order in which a statement finds its rows.
#[derive(Default)]
pub(crate) struct Scan {
    /// The tables that they may be of.
    pub(crate) tables: BTreeSet<RelationId>,
    /// Whether their stored order has been seen to change its reply or its writes.
    pub(crate) picks: bool,
    /// Whether another plan could give another order, once the planner has been asked.
    pub(crate) follows_plan: Option<bool>,
}

impl Graph {
    pub(crate) fn new(schema: Schema, tables: Tables, end_of_setup: i64) -> Graph {
        Graph {
            timescale: Timescale { end_of_setup, resolution: schema.time_resolution },
            schema,
            tables,
            statements: Statements::default(),
            replies: Interner::default(),
            data: Interner::default(),
            sequences: Interner::default(),
            states: Interner::default(),
            sessions: Interner::default(),
            configs: Interner::default(),
            outcomes: Interner::default(),
            observed: Observed::default(),
            trials: Trials::default(),
            numbers_ids: false,
            generation: 0,
            changed_functions: BTreeSet::new(),
            memo: Memo::default(),
            known: FxHashMap::default(),
            paths: Paths::default(),
            corrections: 0,
            unrepeated: FxHashMap::default(),
        }
    }

    /// The state after setup.
    pub(crate) fn start(&mut self, config: Config) -> StateId {
        self.changed_functions.extend(config.bodies.keys());
        let id = self.states.intern(State {
            data: self.data.intern(self.tables.first(&config)),
            sequences: self.sequences.intern(Sequences::new()),
            config: self.configs.intern(config),
            log: 0,
            counters: Counters::default(),
            sessions: SmallVec::new(),
        });
        self.paths.add_real(id, &Run::default());
        id
    }

    pub(crate) fn session(&self, state: StateId, slot: Slot) -> Option<&Session> {
        self.states[state].session_id(slot).map(|id| &self.sessions[id])
    }

    /// All that a statement depends on if it begins in this state, and no other session moves before it ends.
    pub(crate) fn start_of(&self, state: StateId, slot: Slot, statement: StatementId) -> Digest {
        let State { config, data, .. } = self.states[state];
        digest((config, data, self.session(state, slot).map(Session::past_and_trail), statement))
    }

    pub(crate) fn config(&self, state: StateId) -> &Config {
        &self.configs[self.states[state].config]
    }

    /// Which steps must be ordered, for all that the runs so far have shown.
    pub(crate) fn must_order(&self) -> Ordered {
        match self.observed.asked.transaction_id {
            _ if self.observed.footprint.effects.contains(Effects::HIDDEN_SERIALIZABLE) => {
                Ordered::All
            }
            true => Ordered::TransactionIds,
            false => Ordered::None,
        }
    }

    /// The relations whose writes can place a row in a picked table.
    pub(crate) fn ordered_tables(&self) -> BTreeSet<RelationId> {
        let written = self.observed.written_by.values().flatten().copied();
        written
            .filter(|id| !self.schema.with_dependents(*id).is_disjoint(&self.observed.picked))
            .collect()
    }

    /// Whether a statement that has been sent calls a function of the schema, itself or by a trigger.
    pub(crate) fn calls_functions(&mut self, id: StatementId) -> bool {
        let mut written = self.observed.written_by.get(&id).into_iter().flatten();
        !self.statements[id].footprint.functions.is_empty()
            || written.any(|table| !self.schema.footprint_of_write(*table).functions.is_empty())
    }

    /// The simulated time in a state.
    pub(crate) fn time(&self, state: StateId) -> i64 {
        self.timescale.time(self.config(state).variant, &self.states[state].counters)
    }

    /// Whether a statement has done more than was foreseen, or has been the first to ask for a transaction id.
    pub(crate) fn is_outdated(&self) -> bool {
        self.statements.has_unforeseen() || self.observed.asked.transaction_id != self.numbers_ids
    }

    /// Takes that in, and forgets all that is known of steps.
    pub(crate) fn update(&mut self) {
        self.statements.correct();
        self.generation += 1;
        self.numbers_ids = self.observed.asked.transaction_id;
        (self.memo, self.known, self.paths, self.unrepeated) = Default::default();
    }

    /// Forgets every prediction that has been given, since some have been corrected.
    pub(crate) fn forget_predictions(&mut self) {
        self.known.retain(|_, known| known.is_real);
        self.paths.forget_predicted();
    }

    /// Each way that a step can go, if that is known or can be predicted.
    pub(crate) fn successors(&mut self, from: StateId, movement: Move) -> Option<Successors> {
        let successors = match self.known.get(&(from, movement)) {
            Some(known) => known.successors.clone(),
            None => {
                let predicted = Some(self.predict(from, movement)).filter(|all| !all.is_empty())?;
                let after = |outcome| (outcome, self.after(Edge { from, movement, outcome }));
                let successors = Successors::from_iter(predicted.into_iter().map(after));
                self.known.insert(
                    (from, movement),
                    Known { successors: successors.clone(), is_real: false },
                );
                successors
            }
        };
        for &(outcome, to) in &successors {
            self.paths.add_predicted(to, Edge { from, movement, outcome });
        }
        Some(successors)
    }

    /// As [`Paths::to`].
    pub(crate) fn path_to(&self, target: StateId) -> Result<(Vec<Edge>, usize)> {
        let leads = |edge: &Edge, to| {
            let known = self.known.get(&(edge.from, edge.movement));
            known.is_some_and(|known| known.successors.contains(&(edge.outcome, to)))
        };
        self.paths.to(target, leads).ok_or(Failure::Unreachable)
    }

    /// The progress of a move that sends nothing to the server.
    pub(crate) fn done_at_once(&self) -> Progress {
        let (reply, isolation) = (self.replies.intern(Arc::default()), Isolation::default());
        Progress::Done { reply, transaction: Transaction::None, isolation }
    }

    /// Notes the step with which a `run` has ended, and gives the state after it. With `is_repeat`, its outcome was expected.
    pub(crate) fn record(&mut self, edge: Edge, run: &Run, is_repeat: bool) -> StateId {
        self.observed.has_raced |= self.outcomes[edge.outcome].progress.len() > 2;
        let to = self.real_successor(edge).unwrap_or_else(|| self.learn(edge));
        if !is_repeat {
            self.add_trials(run, edge, to);
        }
        self.paths.add_real(to, run);
        if let Action::Send { statement, .. } = edge.movement.1 {
            let is_repeat = is_repeat && self.unrepeated.contains_key(&statement);
            self.unrepeated.entry(statement).or_insert(Some(to)).take_if(|_| is_repeat);
        }
        to
    }

    /// Where a step leads, if it is a read that a server need not make again on its way to a later state.
    pub(crate) fn successor_if_traceless(&self, edge: Edge) -> Option<StateId> {
        let Action::Send { statement, .. } = edge.movement.1 else { return None };
        let is_traceless = self.unrepeated.get(&statement) == Some(&None)
            && !self.observed.footprint.effects.intersects(Effects::NOTICES_READS)
            && self.statements.statement(statement).has(frontend::PARSE)
            && self.statements.statement(statement).startup.is_empty()
            && self.transition(edge).is_traceless();
        is_traceless.then(|| self.real_successor(edge))?
    }

    /// Whether a server has taken a step in this very state, and its statement has been seen to repeat.
    pub(crate) fn is_settled(&self, edge: Edge) -> bool {
        let statement = self.statement_of(edge);
        self.config(edge.from).ordered != Ordered::All
            && !self.outcomes[edge.outcome].is_raced()
            && statement.is_some_and(|id| self.unrepeated.get(&id) == Some(&None))
            && self.real_successor(edge).is_some()
    }

    /// The statement that a step sends, or goes on with.
    fn statement_of(
        &self,
        Edge { from, movement: (slot, action), .. }: Edge,
    ) -> Option<StatementId> {
        match action {
            Action::Send { statement, .. } => Some(statement),
            _ => self.session(from, slot)?.statement,
        }
    }

    /// Where a step leads, if a server has taken it in this very state.
    fn real_successor(&self, edge: Edge) -> Option<StateId> {
        let known = self.known.get(&(edge.from, edge.movement)).filter(|known| known.is_real)?;
        known.successors.iter().find(|(outcome, _)| *outcome == edge.outcome).map(|(_, to)| *to)
    }

    fn learn(&mut self, edge @ Edge { from, movement, outcome }: Edge) -> StateId {
        let (to, key) =
            (self.after(edge), memo::key(&self.states[from], movement, self.sent(movement)));
        if let (Action::Send { statement, .. }, Progress::Done { reply, .. }) =
            (movement.1, &self.outcomes[outcome].progress[0].1)
        {
            self.observed
                .replies
                .entry(statement)
                .or_insert(Some(*reply))
                .take_if(|known| known != reply);
        }
        let new = || Known { successors: Successors::new(), is_real: true };
        let known = self.known.entry((from, movement)).or_insert_with(new);
        let outcomes = known.successors.iter().map(|(outcome, _)| *outcome).chain([outcome]);
        let is_race = outcomes.into_iter().any(|outcome| self.outcomes[outcome].is_raced());
        // Only in a race can one state have several outcomes. So of two that were predicted, one is wrong.
        let is_wrong = match known.successors[..] {
            [] => false,
            [_, _, ..] if !is_race && !known.is_real => true,
            _ => !known.successors.contains(&(outcome, to)),
        };
        if is_wrong && !is_race {
            known.successors.retain(|_| known.is_real);
            self.memo.distrust(key);
        }
        known
            .successors
            .extend((!known.successors.contains(&(outcome, to))).then_some((outcome, to)));
        known.is_real = true;
        self.corrections += u64::from(is_wrong);
        let mut memo = std::mem::take(&mut self.memo);
        memo.learn(key, &self.transition(edge), self.schema.has_deferred);
        self.memo = memo;
        self.observed.has_whole_seconds =
            self.observed.has_whole_seconds || self.stores_whole_seconds(outcome, to);
        to
    }

    /// Two such times differ only if readings are a second apart, which is then tried too.
    fn stores_whole_seconds(&self, outcome: OutcomeId, to: StateId) -> bool {
        let Some((data, _)) = self.outcomes[outcome].commit else { return false };
        // Zones are whole quarters of an hour apart.
        let origin = self.timescale.origin(self.config(to).variant) / SECOND * SECOND;
        let lasted = self.time(to) - origin;
        let is_now = |time: i64| {
            (time - origin).abs() < DAY
                && (time - origin).rem_euclid(900 * SECOND) <= lasted + SECOND
        };
        let values = |rows: &[Row]| BTreeSet::from_iter(rows.iter().flatten().map(text));
        self.timescale.resolution < SECOND
            && self.states[to].counters.get(Counter::Clock) % SECOND > 0
            && self.data[data].iter().any(|difference| {
                let new = &values(&difference.added) - &values(&difference.removed);
                new.iter().any(|value| whole_seconds_in(value).any(is_now))
            })
    }

    fn transition(&self, Edge { from, movement, outcome }: Edge) -> Transition<'_> {
        Transition {
            from: &self.states[from],
            sessions: &self.sessions,
            config: self.config(from),
            movement,
            sent: self.sent(movement),
            outcome_id: outcome,
            outcome: &self.outcomes[outcome],
        }
    }

    fn sent(&self, (_, action): Move) -> Option<&Analysis> {
        if let Action::Send { statement, .. } = action {
            Some(&self.statements[statement])
        } else {
            None
        }
    }

    fn after(&self, edge: Edge) -> StateId {
        self.states.intern(self.transition(edge).successor())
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
                progress: vec![(slot, self.done_at_once(), Effects::empty())],
                readings: vec![state.counters.reading(Counter::Clock, micros)],
                ..Outcome::default()
            })]);
        }
        let key = memo::key(state, movement, self.sent(movement));
        self.memo.predict(key, state, movement.0, (config, &self.sessions))
    }
}
