//! What the runs of a search have done, from which the checker warns of a hollow pass.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use reparent_apps::histories::HistoryId;
use reparent_apps::judge::serial::Endings;
use reparent_apps::terms::{OF_TREE, STALL};
use reparent_apps::time::{DAY, SECOND};
use reparent_apps::values::times_in;
use reparent_checker::{Exercised, Property, Touch, Warning, WarningKind};

use super::answers::answer;
use super::semantics::Semantics;
use super::steps::step::Step;
use super::world::World;
use crate::connect::connection::text;
use crate::graph::state::{ConfigId, StateId};
use crate::graph::statements::StatementId;
use crate::graph::step::{Action, DataId, Progress, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::{Effects, TextFootprint};
use crate::rewrite::tokens::{Token, tokens, word_at};
use crate::sandbox::Sandbox;
use crate::sandbox::schema::RelationId;

#[derive(Clone, Default)]
pub(crate) struct SearchLog {
    pub(crate) exercised: Exercised,
    /// The statements that each call has sent.
    pub(crate) sent: BTreeMap<usize, BTreeSet<StatementId>>,
    /// The calls that have committed a row.
    pub(crate) committed: BTreeSet<usize>,
    /// The data before and after each step in which a call has changed it.
    pub(crate) changes: BTreeSet<(usize, [DataId; 2])>,
    /// The pairs of calls of which the first has waited for the second.
    pub(crate) waits: BTreeSet<(usize, usize)>,
    /// The calls that have had to run again.
    pub(crate) retried: BTreeSet<usize>,
    /// The highest level at which each call has worked.
    pub(crate) levels: BTreeMap<usize, Isolation>,
    /// The histories with which each call has ended.
    pub(crate) exits: BTreeSet<(usize, HistoryId)>,
    /// How the runs have ended, each with its data and with how it has begun.
    pub(crate) endings: BTreeSet<(Endings, DataId, ConfigId)>,
    /// How far off the furthest deadline was that each call has committed, and the data that has been searched for one.
    deadlines: BTreeMap<usize, i64>,
    searched: BTreeSet<DataId>,
    /// The calls that have succeeded and left writes uncommitted.
    uncommitted: BTreeSet<usize>,
    /// Those that have ended with a session's lock.
    leaking: BTreeSet<usize>,
    /// The parents that `tree` has had at the ends of runs.
    pub(crate) parents: BTreeSet<String>,
    /// The values that it has had there, in any column.
    pub(crate) values: BTreeSet<String>,
}

impl SearchLog {
    /// Notes a step of a process from `world`.
    pub(crate) fn note(
        &mut self,
        semantics: &mut Semantics<'_>,
        world: &World,
        process: usize,
        step: &Step,
    ) {
        let call_of = |world: &World, process: usize| {
            world.processes[process].operation.as_ref().map(|operation| operation.call)
        };
        self.exercised.struck.extend(step.fault.map(|fault| fault.name));
        let Some(call) = step.begins.or(call_of(world, process)) else { return };
        self.exercised.begun.insert(call);
        let data =
            [step.from, step.world.server].map(|state| semantics.sandbox.graph.states[state].data);
        self.changes.extend((data[0] != data[1]).then_some((call, data)));
        if let Some(micros) = self.new_deadline(&semantics.sandbox, step) {
            let furthest = self.deadlines.entry(call).or_default();
            *furthest = micros.max(*furthest);
        }
        for &((_, action), outcome) in &step.moves {
            let outcome = &semantics.sandbox.graph.outcomes[outcome];
            if let Action::Send { statement, .. } = action {
                self.sent.entry(call).or_default().insert(statement);
            }
            if let (_, Progress::Done { isolation, .. }, effects) = &outcome.progress[0]
                && effects.intersects(Effects::READS | Effects::WRITES_OR_LOCKS)
            {
                let level = self.levels.entry(call).or_default();
                *level = (*level).max(*isolation);
            }
            if outcome.commit.is_some() {
                let caller = |slot: &Slot| {
                    if slot.process() == process {
                        Some(call)
                    } else {
                        call_of(world, slot.process())
                    }
                };
                self.committed.extend(outcome.writers.iter().filter_map(caller));
            }
            if let Some(exited) = step.exited.as_ref().filter(|exited| !exited.is_struck) {
                self.uncommitted
                    .extend((outcome.leftovers.writes && exited.outcome.is_ok()).then_some(call));
                self.leaking.extend(outcome.leftovers.lock.then_some(call));
            }
            if let (_, Progress::Waiting(blockers), _) = &outcome.progress[0] {
                self.waits.extend(
                    blockers
                        .iter()
                        .filter_map(|blocker| Some((call, call_of(world, blocker.process())?))),
                );
            }
        }
        self.exits.extend(step.exited.as_ref().map(|exited| (call, exited.history)));
        match &step.exited {
            Some(exited) if exited.runs_again => _ = self.retried.insert(call),
            Some(exited) if exited.outcome.is_ok() => _ = self.exercised.succeeded.insert(call),
            Some(exited) if !exited.is_struck => {
                let refusals = &mut self.exercised.refusals;
                _ = refusals.entry(call).or_default().insert(exited.outcome.to_string().into());
            }
            _ => {}
        }
    }

    /// The microseconds to the furthest time that a step has committed and that is still to come, within a day.
    fn new_deadline(&mut self, sandbox: &Sandbox, step: &Step) -> Option<i64> {
        let graph = &sandbox.graph;
        let [before, after] = [step.from, step.world.server].map(|state| graph.states[state].data);
        if before == after || !sandbox.uses_clock() || !self.searched.insert(after) {
            return None;
        }
        let now = graph.time(step.world.server);
        let times = |data: DataId| {
            let cells = graph.data[data]
                .iter()
                .flat_map(|difference| [&difference.added, &difference.removed])
                .flatten()
                .flatten();
            BTreeSet::from_iter(cells.flat_map(|cell| Vec::from_iter(times_in(&text(cell)))))
        };
        let new = &times(after) - &times(before);
        new.range(now + SECOND / 2..=now + DAY).next_back().map(|time| time - now)
    }

    pub(crate) fn exercised(&self, semantics: &mut Semantics<'_>, start: StateId) -> Exercised {
        let (plan, mut exercised) = (semantics.plan, self.exercised.clone());
        exercised.needs_race = semantics.sandbox.histories.concurrent.is_empty();
        exercised.warnings.extend(semantics.sandbox.unused_level.clone());
        let mut written = BTreeSet::new();
        for (actor, script) in plan.spec.actors.iter().enumerate() {
            for call in script.calls() {
                let touched = self.touched(semantics, call);
                let writes = Vec::from_iter(
                    touched.iter().filter(|(_, is_write)| *is_write).map(|(table, _)| *table),
                );
                exercised.warnings.extend(self.warnings(semantics, call, &script.name, &touched));
                written.extend(writes);
                let touch = |(table, is_write): (RelationId, bool)| Touch {
                    collection: table.to_string(),
                    key: None,
                    is_write,
                };
                exercised.touches.entry(actor).or_default().extend(touched.into_iter().map(touch));
            }
        }
        let starts_linked = |semantics: &mut Semantics<'_>, tree| {
            answer(semantics, start, tree)
                .is_ok_and(|tree| tree.rows.iter().any(|row| row[1].is_some()))
        };
        if plan
            .tree
            .as_ref()
            .is_some_and(|tree| self.parents.is_empty() && !starts_linked(semantics, tree))
        {
            exercised.unjudged.push((Property::from(OF_TREE[0]), "node with a parent"));
        }
        for query in plan.tree.iter().chain(&plan.always).chain(&plan.finally) {
            let footprint =
                semantics.sandbox.graph.schema.footprint(TextFootprint::of_text(&query.sql.value));
            if footprint.relations.is_disjoint(&written)
                && !footprint.effects.contains(Effects::DYNAMIC)
            {
                let is_tree = plan.tree.as_ref().is_some_and(|tree| std::ptr::eq(tree, query));
                let property =
                    if is_tree { Property::from(OF_TREE[2]) } else { plan.property(query) };
                exercised.unjudged.push((property, "table that an actor writes"));
            }
        }
        exercised
    }

    /// What is doubtful about one call of an `actor`, which has `touched` these tables.
    fn warnings(
        &self,
        Semantics { plan, sandbox, .. }: &Semantics<'_>,
        call: usize,
        actor: &str,
        touched: &BTreeSet<(RelationId, bool)>,
    ) -> Vec<Warning> {
        let (graph, written) = (&sandbox.graph, &plan.spec.calls[call]);
        let is_idle = touched.iter().any(|(_, is_write)| *is_write)
            && self.exercised.succeeded.contains(&call)
            && !self.committed.contains(&call)
            && written.asserts.is_none();
        let sets_role = |id: &StatementId| {
            let statement = graph.statements.statement(*id);
            let all = tokens(&statement.sql).unwrap_or_default();
            let names_role =
                |token: &Token<'_>| token.text.trim_matches('\'').eq_ignore_ascii_case("role");
            (word_at(&all, 0) == "set" || all.iter().any(|token| token.word() == "set_config"))
                && all.iter().any(names_role)
        };
        let is_owner =
            plan.role.is_none() && !self.sent.get(&call).into_iter().flatten().any(sets_role);
        let tables = touched.iter().map(|(table, _)| &graph.schema.relations[*table]);
        let exempt = tables
            .filter(|table| table.exempts_owner && is_owner)
            .map(|table| &table.name)
            .dedup()
            .join(", ");
        let is_uncommitted = self.uncommitted.contains(&call);
        let has_timeout =
            sandbox.database.settings.iter().chain(&sandbox.database.actor_settings).any(
                |(name, value)| {
                    ["lock_timeout", "statement_timeout"].contains(&&**name) && value != "0"
                },
            ) || self
                .sent
                .get(&call)
                .into_iter()
                .flatten()
                .any(|id| graph.statements[*id].has(Effects::TIMEOUT));
        let can_run_out = self.deadlines.contains_key(&call)
            || has_timeout && self.waits.iter().any(|(waiter, _)| *waiter == call);
        let outlasts_stall = plan.budget(STALL).is_some()
            && plan.given_stall.is_none()
            && self.deadlines.get(&call).is_some_and(|micros| *micros > plan.stall());
        let all = [
            (outlasts_stall, WarningKind::NoStall, "sets a deadline that is further off than the hour of a stall, so that never runs out here. Set `settings.stall` to a longer time, such as \"25h\"".into()),
            (can_run_out && plan.budget(STALL).is_none(), WarningKind::NoStall, "sets a deadline or a timeout, which never runs out here. Add `faults.stall = 1` to see what happens when it does".into()),
            (is_uncommitted, WarningKind::Uncommitted, "succeeds with its transaction still open, so its writes are rolled back. Does it lack a COMMIT?".into()),
            (is_idle && !is_uncommitted, WarningKind::NoSharedData, "changes no row in any run. Does it lack a COMMIT? If it is meant to change none, write `=> ok` after it".into()),
            (self.leaking.contains(&call), WarningKind::LeakedLock, "can end with an advisory lock that it has not released. Its disconnect frees that here, but a connection in a pool would keep it, and others would wait for ever. Unlock it on every path, or take it with pg_advisory_xact_lock".into()),
            (!exempt.is_empty(), WarningKind::OtherRole, format!("runs as the owner of {exempt}, whom row-level security does not bind. Name the application's role in `settings.role`")),
        ];
        let warning = |(_, kind, what): (_, _, String)| {
            Warning::new(kind, written.line, format!("{actor}'s `{}` {what}", written.text))
        };
        all.into_iter().filter(|(applies, ..)| *applies).map(warning).collect()
    }

    /// The tables that a call has used, each with whether it has written it.
    pub(crate) fn touched(
        &self,
        semantics: &mut Semantics<'_>,
        call: usize,
    ) -> BTreeSet<(RelationId, bool)> {
        let (graph, mut touched) = (&mut semantics.sandbox.graph, BTreeSet::new());
        for statement in self.sent.get(&call).into_iter().flatten() {
            let mut footprint = graph.statements[*statement].footprint.clone();
            for table in graph.observed.written_by.get(statement).into_iter().flatten() {
                footprint.add(graph.schema.footprint_of_write(*table));
                touched.extend(
                    graph.schema.with_dependents(*table).into_iter().map(|table| (table, true)),
                );
            }
            if footprint.effects.contains(Effects::DYNAMIC) {
                footprint.relations.extend(0..graph.schema.relations.len());
            }
            touched.extend(
                footprint
                    .relations
                    .iter()
                    .flat_map(|table| graph.schema.with_dependents(*table))
                    .map(|table| (table, false)),
            );
        }
        touched
    }
}
