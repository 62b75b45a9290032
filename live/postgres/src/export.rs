//! A trace as plain SQL, to be pasted into a psql window for each session.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::failure::Result;
use reparent_checker::{Options, Replay, StateGraph, route};
use reparent_scenarios::Error;

use crate::gates::gate::{FIRST_GATE, ROW_GATE};
use crate::graph::state::{Activity, Session};
use crate::graph::statements::paused;
use crate::graph::step::{Action, Slot};
use crate::plan::Plan;
use crate::psql_script::{GATES, Windows};
use crate::replica::planner;
use crate::rewrite::tokens::terminated;
use crate::sandbox::harness;
use crate::sandbox::schema::ATOMIC_BODIES;
use crate::search::loaded::Loaded;
use crate::search::narration;
use crate::search::semantics::Semantics;
use crate::search::steps::step::{Step, Stop};
use crate::search::steps::{Granularity, steps};
use crate::search::system::System;
use crate::search::world::World;
use crate::wire::request::Transaction;

/// The SQL of the run that `replay` tells.
pub fn script(loaded: &Loaded, replay: &Replay) -> Result<String, Error> {
    let mut graph = StateGraph::exact(loaded.model(&Options::default()))?;
    let pins = replay.trace.as_ref().map(|trace| trace.pins()).unwrap_or_default();
    let states = route(&mut graph, pins.clone(), replay)?;
    let worlds =
        Vec::from_iter(states.iter().map(|state| graph.system::<System>().world(state.shared)));
    let text = loaded.with(|semantics| {
        let mut taken = Vec::new();
        for ((from, to), pin) in worlds.iter().tuple_windows::<(&World, &World)>().zip(&pins) {
            let process = semantics
                .plan
                .processes
                .iter()
                .position(|(_, name)| *name == pin.actor)
                .unwrap_or_default();
            taken.extend(
                steps(semantics, from, process, Granularity::Finest)?
                    .into_iter()
                    .find(|step| step.world == *to)
                    .map(|step| (process, step)),
            );
        }
        let moves = taken.iter().flat_map(|(_, step)| &step.moves).map(|(taken, _)| taken);
        let moves = moves.filter(|(_, action)| !matches!(action, Action::Elapse { .. }));
        let slots = Vec::from_iter(moves.map(|(slot, _)| *slot).unique());
        let mut first_moves = taken.iter().filter_map(|(_, step)| step.moves.first());
        let has_gates = first_moves.any(|((_, action), _)| *action == Action::Resume);
        let names = slots.iter().map(|slot| window(semantics.plan, *slot)).collect();
        let windows =
            Windows::new(replay, names, has_gates, "They all need the same empty database.");
        let (gated, uncommitted) = Default::default();
        let mut script = Script { semantics, taken: &taken, windows, gated, uncommitted };
        script.write(replay, &slots, has_gates);
        Ok(script.windows.text)
    });
    loaded.unless_wrong(text)?.map_err(|failure| Error::new(failure.to_string()))
}

struct Script<'a, 'b> {
    semantics: &'a Semantics<'b>,
    taken: &'a [(usize, Step)],
    windows: Windows,
    /// The sessions that have a gate closed.
    gated: BTreeSet<Slot>,
    /// Those whose implicit transaction has been written as a block.
    uncommitted: BTreeSet<Slot>,
}

impl Script<'_, '_> {
    fn write(&mut self, replay: &Replay, slots: &[Slot], has_gates: bool) {
        let (plan, sandbox) = (self.semantics.plan, &*self.semantics.sandbox);
        self.windows.common_part("The schema and the setup.");
        self.windows.text += &format!("{}RESET ALL;\n", sandbox.script);
        let start = self.taken.first().map(|(_, step)| sandbox.graph.config(step.from));
        for table in start.iter().flat_map(|config| &config.reversed) {
            self.windows.common_part("Stores a table in reverse. This part needs a superuser.");
            self.windows.text += &sandbox.graph.tables.saved[table].reversal();
        }
        if has_gates {
            self.windows.common_part("The pauses inside statements. This part needs a superuser.");
            let definitions = harness::pauses_in_definitions(&sandbox.graph.schema, str::to_owned);
            self.windows.text +=
                &[harness::GATES, harness::PAUSES, ATOMIC_BODIES, &definitions].concat();
        }
        for slot in slots {
            self.windows.part(&window(self.semantics.plan, *slot), "Its session.");
            self.windows.text += &format!("SET application_name = 'session {}';\n", number(*slot));
            self.windows.text += &format!(
                "SET default_transaction_isolation = '{}';\n",
                sandbox.isolation(plan).sql()
            );
            self.windows.text.extend(
                plan.role.iter().map(|role| {
                    format!("SET ROLE {};\n", pg_escape::quote_identifier(&role.value))
                }),
            );
        }
        (0..self.taken.len()).for_each(|index| self.step(index));
        let violated = replay
            .trace
            .iter()
            .flat_map(|trace| &trace.violation)
            .next()
            .map(|violation| &violation.property.name);
        let query = plan
            .always
            .iter()
            .chain(&plan.finally)
            .find(|query| violated.is_some_and(|name| *name == query.name));
        if let Some(query) = query.or(plan.tree.as_ref()) {
            self.windows.common_part(&format!("The query of `{}`.", query.name));
            self.windows.text.extend(plan.role.iter().map(|_| "RESET ROLE;\n"));
            self.windows.text += &terminated(&query.sql.value);
        }
    }

    fn step(&mut self, index: usize) {
        let (process, step) = &self.taken[index];
        let (told, graph) = (narration::step(self.semantics, step), &self.semantics.sandbox.graph);
        let what = format!(
            "Step {}: {}",
            index + 1,
            if told.narration.effect.is_empty() { &told.request } else { &told.narration.effect }
        );
        let mut sql = String::new();
        let mut slots = step.moves.iter().map(|((slot, _), _)| *slot);
        let slot =
            slots.find(|slot| *slot != Slot::clock(*process)).unwrap_or(Slot::new(*process, 0));
        let last_resume = step.moves.iter().rposition(|((_, action), _)| *action == Action::Resume);
        let mut passes = 0;
        // The script has the server's own clock and ids, and so no pause at a reading of them.
        let mut is_at_reading = graph.session(step.from, slot).is_some_and(Session::is_at_reading);
        for (position, &((slot, action), outcome)) in step.moves.iter().enumerate() {
            let was_at_reading = std::mem::replace(
                &mut is_at_reading,
                graph.outcomes[outcome].progress[0].1.is_at_reading(),
            );
            match action {
                Action::Send { statement, syncs, splits_rows, .. }
                    if graph.statements[statement].executes =>
                {
                    let indexed = &graph.config(step.from).indexed;
                    if !indexed.is_empty() {
                        let is_indexed =
                            indexed.contains(&graph.statements[statement].plan_label());
                        sql += &format!(
                            "{}; DISCARD PLANS;\n",
                            planner::settings(is_indexed).join("; ")
                        );
                    }
                    let is_whole = step.stop == Stop::AtEnd
                        && step.moves[position..]
                            .iter()
                            .any(|((_, action), _)| *action == Action::Sync);
                    let is_implicit =
                        self.semantics.transaction(&step.world, slot) != Transaction::Block;
                    if !syncs && !is_whole && is_implicit && self.uncommitted.insert(slot) {
                        sql += "BEGIN;\n";
                    }
                    let (analysis, statement) =
                        (&graph.statements[statement], graph.statements.statement(statement));
                    let text = statement.inlined();
                    sql += &match statement.is_copy_data() {
                        true => statement.copy_data(),
                        false if self.is_resumed_later(index, slot) => {
                            let level = self.semantics.sandbox.isolation(self.semantics.plan);
                            let prelude = analysis.prelude(level).filter(|_| splits_rows);
                            // psql sends the two as one text, and so in one transaction.
                            String::from_iter(
                                prelude.into_iter().flat_map(|prelude| [prelude, " \\; "]),
                            ) + &terminated(&paused(&text, &graph.schema).body)
                        }
                        false => terminated(&text),
                    };
                    if self.is_resumed_later(index, slot) && self.gated.insert(slot) {
                        self.gates(
                            slot,
                            "Makes its next statement pause.",
                            &[FIRST_GATE]
                                .into_iter()
                                .chain(splits_rows.then_some(ROW_GATE))
                                .map(|key| format!("pg_advisory_lock({key}, pid)"))
                                .join(", "),
                        );
                    }
                }
                Action::Resume => {
                    passes += usize::from(self.gated.contains(&slot) && !was_at_reading)
                }
                Action::Elapse { micros, is_stall: true } => {
                    sql += &format!("SELECT pg_sleep({});\n", micros as f64 / 1e6);
                }
                Action::Sync if self.uncommitted.remove(&slot) => sql += "COMMIT;\n",
                Action::Disconnect if step.subject.is_some() || step.fault.is_some() => {
                    sql += "ROLLBACK; SELECT pg_advisory_unlock_all();\n";
                }
                _ => {}
            }
        }
        let starts_here =
            step.moves.first().is_some_and(|((_, action), _)| *action != Action::Resume);
        if starts_here || passes == 0 {
            self.windows.part(&window(self.semantics.plan, slot), &what);
            self.windows.text += &std::mem::take(&mut sql);
        }
        if passes > 0 && last_resume.is_some() {
            self.pass(index, slot, passes, &what);
        }
        if !sql.is_empty() {
            self.windows.part(&window(self.semantics.plan, slot), &what);
            self.windows.text += &sql;
        }
        if step.moves.iter().any(|((_, action), _)| *action == Action::Abort) {
            self.windows
                .comment("The server picks the victim by a timer, and may pick another session.");
        }
    }

    /// Whether a later step goes on with the statement that a session is in after this one.
    fn is_resumed_later(&self, index: usize, slot: Slot) -> bool {
        let is_busy = self
            .semantics
            .session(&self.taken[index].1.world, slot)
            .is_some_and(|session| session.activity != Activity::Ready);
        let mut later = self.taken[index + 1..]
            .iter()
            .flat_map(|(_, step)| &step.moves)
            .filter(|((other, _), _)| *other == slot);
        is_busy && later.next().is_some_and(|((_, action), _)| *action == Action::Resume)
    }

    fn pass(&mut self, index: usize, slot: Slot, passes: usize, what: &str) {
        if !self.is_resumed_later(index, slot) {
            self.gated.remove(&slot);
            let both = format!("pg_advisory_unlock({FIRST_GATE} + gate, pid)");
            self.windows.part(GATES, what);
            self.windows.text += &format!(
                "SELECT {both} FROM pg_stat_activity, (VALUES (0), (1), (2)) AS gates (gate) WHERE {}\n  AND {};\n",
                is_session(slot),
                held("gate")
            );
            return;
        }
        for _ in 0..passes {
            self.windows.part(
                GATES,
                &format!("Lets {} go on to its next pause.", window(self.semantics.plan, slot)),
            );
            let swap = format!(
                "pg_advisory_lock({FIRST_GATE} + 1 - gate, pid), pg_advisory_unlock({FIRST_GATE} + gate, pid)"
            );
            self.windows.text += &format!(
                "SELECT {swap} FROM pg_stat_activity, (VALUES (0), (1)) AS gates (gate) WHERE {}\n  AND {} LIMIT 1;\n",
                is_session(slot),
                held("gate")
            );
        }
    }

    fn gates(&mut self, slot: Slot, what: &str, call: &str) {
        self.windows.part(GATES, &format!("{}: {what}", window(self.semantics.plan, slot)));
        self.windows.text +=
            &format!("SELECT {call} FROM pg_stat_activity WHERE {};\n", is_session(slot));
    }
}

fn number(slot: Slot) -> String {
    format!("{}.{}", slot.process() + 1, slot.connection() + 1)
}

fn is_session(slot: Slot) -> String {
    format!("datname = current_database() AND application_name = 'session {}'", number(slot))
}

/// The condition that this window has the gate closed.
fn held(gate: &str) -> String {
    format!(
        "EXISTS (SELECT FROM pg_locks l WHERE l.pid = pg_backend_pid() AND classid = ({FIRST_GATE} + {gate})::oid AND objid = pg_stat_activity.pid::oid)"
    )
}

fn window(plan: &Plan, slot: Slot) -> String {
    let name = &plan.processes[slot.process()].1;
    if slot.connection() == 0 {
        name.clone()
    } else {
        format!("{name}, connection {}", slot.connection() + 1)
    }
}
