//! Which statements have been sent on which data, so that each can be tried with a table in both stored orders.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::digest::digest;
use reparent_apps::failure::Result;

use super::counters::Counter;
use super::paths::{Edge, Run};
use super::state::StateId;
use super::statements::{Analysis, StatementId};
use super::step::{Action, Progress, Slot};
use super::{Graph, Trial};
use crate::rewrite::effects::Effects;
use crate::wire::request::{Statement, Transaction};

fn sets_up_session(statement: &Analysis) -> bool {
    const VERBS: [&str; 8] =
        ["set", "prepare", "deallocate", "declare", "fetch", "close", "create", "drop"];
    statement.executes
        && !statement.has(Effects::ISOLATION)
        && (VERBS.contains(&&*statement.verb) || statement.has(Effects::CUSTOM_SETTING))
}

impl Graph {
    /// Notes the trials for the last step of a `run`. A statement that follows a write of its own transaction
    /// sees rows that only the commit puts into the data, so it is tried on that data too.
    pub(super) fn add_trials(&mut self, run: &Run, edge: Edge, to: StateId) {
        if let (slot, Action::Send { .. }) = edge.movement {
            let last = self.trial(&self.session_edges(run, slot), 0);
            self.add_trials_in(edge.from, Vec::from_iter(last));
        }
        for slot in self.outcomes[edge.outcome].writers.clone() {
            let edges = self.session_edges(run, slot);
            let ends = |edge: &Edge| {
                self.outcomes[edge.outcome].progress.iter().any(|(other, progress, _)| {
                    *other == slot
                        && matches!(progress, Progress::Done { transaction: Transaction::None, .. })
                })
            };
            let length = 1 + edges.iter().skip(1).take_while(|edge| !ends(edge)).count();
            let writes = |edge: &Edge| {
                sent_in(edge, slot).is_some_and(|id| !self.observed.written_by[&id].is_empty())
            };
            let since_write = edges.iter().take(length).rposition(writes).map_or(0, |at| at + 1);
            let sends = (0..since_write).filter(|at| sent_in(&edges[*at], slot).is_some());
            self.add_trials_in(to, sends.filter_map(|at| self.trial(&edges, at)).collect());
        }
    }

    pub(crate) fn add_property_trial(&mut self, state: StateId, sql: &str) -> Result<()> {
        let statement = self.statements.add(&Statement::new(sql), &self.schema)?;
        let trial = Trial { startup: None, settings: Vec::new(), statement, is_property: true };
        self.add_trials_in(state, vec![trial]);
        Ok(())
    }

    /// The steps of a run in which a session has moved since it connected, the latest first.
    fn session_edges(&self, run: &Run, slot: Slot) -> Vec<Edge> {
        let has_moved = |edge: &Edge| {
            self.outcomes[edge.outcome].progress.iter().any(|(other, ..)| *other == slot)
        };
        let since = run.backwards().take_while(|edge| edge.movement != (slot, Action::Disconnect));
        since.filter(has_moved).collect()
    }

    /// That of the statement which one of a session's `edges` sends, if it reads a table.
    fn trial(&self, edges: &[Edge], at: usize) -> Option<Trial> {
        let slot = edges[at].movement.0;
        let sent = edges[at..].iter().filter_map(|edge| sent_in(edge, slot)).collect_vec();
        let (statement, earlier) = sent.split_first()?;
        let analysis = &self.statements[*statement];
        let settings = earlier.iter().rev().filter(|id| sets_up_session(&self.statements[**id]));
        (analysis.executes && (analysis.takes_snapshot() || analysis.verb == "fetch")).then(|| {
            let has_startup =
                |id: &&StatementId| !self.statements.statement(**id).startup.is_empty();
            let startup = sent.iter().find(has_startup).copied();
            Trial {
                startup,
                settings: settings.copied().collect(),
                statement: *statement,
                is_property: false,
            }
        })
    }

    fn add_trials_in(&mut self, state: StateId, trials: Vec<Trial>) {
        let key = digest((self.states[state].data, &self.config(state).bodies));
        let (latest, all) = self.trials.entry(key).or_insert((state, BTreeSet::new()));
        let clock = |state: StateId| self.states[state].counters.get(Counter::Clock);
        if clock(state) > clock(*latest) {
            *latest = state;
        }
        all.extend(trials);
    }
}

fn sent_in(edge: &Edge, slot: Slot) -> Option<StatementId> {
    match edge.movement {
        (mover, Action::Send { statement, .. }) if mover == slot => Some(statement),
        _ => None,
    }
}
