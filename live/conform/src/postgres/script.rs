//! A trace as plain SQL, to be pasted into a `psql` window for each session.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use reparent_checker::Replay;
use reparent_model::postgres::{Cluster, EXTRA_ABORT, Reply, Request, Statement};
use reparent_model::runner::{TypedStep, TypedSystem};
use reparent_model::{Pause, Plan};
use reparent_postgres::psql_script::{GATES, Windows};
use reparent_scenarios::Error;

use super::gate::{self, Gate};
use super::layout::Layout;
use crate::lockstep::next_pause;

/// A script makes its objects in one transaction, which fails whole if this name is taken.
const NAME: &str = "reparent_trace";

/// The SQL of the run that `replay` tells.
pub fn script(plan: &Plan, replay: &Replay) -> Result<String, Error> {
    let mut system = TypedSystem::<Cluster>::new(plan)?;
    let route = system.retrace(replay)?;
    let (empty, setup) = (&system.empty, &system.setup);
    let layout =
        Layout { name: NAME.into(), databases: empty.schemas().to_vec(), ltree: String::new() };
    let sessions = route.iter().filter_map(|taken| match taken.request.as_ref()? {
        Request::Sql { database, .. } => {
            Some((&*taken.step.actor, layout.position(database).ok()?))
        }
        _ => None,
    });
    let sessions = IndexSet::<Session<'_>>::from_iter(sessions);
    let name = |(actor, database): Session<'_>| {
        let is_alone = sessions.iter().filter(|(other, _)| *other == actor).count() == 1;
        if is_alone {
            actor.into()
        } else {
            format!("{actor} in {}", layout.databases[database].name())
        }
    };
    let sessions = IndexMap::from_iter(sessions.iter().map(|session| (*session, name(*session))));
    let has_gates =
        route.iter().any(|taken| taken.pause.is_some_and(|pause| pause != Pause::Commit));
    let mut windows = Windows::new(
        replay,
        sessions.values().cloned().collect(),
        has_gates,
        "The user needs CREATEROLE.",
    );
    windows
        .comment("Results leave out nulls, and give names where an ltree has org_2da for org-a.");
    let (open, waiting, uncommitted, gates) = Default::default();
    let mut script =
        Script { layout, sessions, windows, open, waiting, uncommitted, gates, has_gates };
    script.set_up(setup.iter().map(|exchange| &exchange.request));
    (0..route.len()).try_for_each(|index| script.step(index + 1, &route[index..]))?;
    script.finish(empty);
    Ok(script.windows.text)
}

/// An actor, and the position of a database.
type Session<'a> = (&'a str, usize);

struct Script<'a> {
    layout: Layout,
    /// Each with the name of its window.
    sessions: IndexMap<Session<'a>, String>,
    windows: Windows,
    /// The sessions that are in a transaction, and those that are in a statement.
    open: BTreeSet<Session<'a>>,
    waiting: BTreeSet<Session<'a>>,
    /// Those whose statement has done all but its implicit commit.
    uncommitted: BTreeSet<Session<'a>>,
    /// The gate that is closed for each session.
    gates: BTreeMap<Session<'a>, Gate>,
    has_gates: bool,
}

impl<'a> Script<'a> {
    fn sql<'r>(&self, request: &'r Request) -> Option<(usize, &'r Statement)> {
        let Request::Sql { database, statement, .. } = request else { return None };
        Some((self.layout.position(database).ok()?, statement))
    }

    fn set_up<'r>(&mut self, requests: impl Iterator<Item = &'r Request>) {
        self.windows.common_part("The tables. If ltree is installed, it must be in `public`.");
        self.layout.ltree = "public".into();
        self.windows.statements([
            "BEGIN".into(),
            "CREATE EXTENSION IF NOT EXISTS ltree SCHEMA public".into(),
        ]);
        self.windows.statements(self.layout.create());
        if self.has_gates {
            self.windows.statements(self.layout.create_gates());
        }
        self.windows.statements(["COMMIT".into()]);
        self.windows.common_part("The scenario's setup.");
        // One session has one transaction, so each database gets all its statements in turn.
        let statements = requests
            .filter_map(|request| self.sql(request))
            .sorted_by_key(|(database, _)| *database);
        for (database, run) in &statements.chunk_by(|(database, _)| *database) {
            let mut all = vec![format!("SET ROLE {NAME}"), self.layout.search(database)];
            all.extend(run.map(|(_, statement)| self.layout.statement(database, statement)));
            self.windows.statements(all);
        }
        for (session, name) in &self.sessions {
            self.windows.part(name, "The session begins.");
            self.windows.statements(self.layout.enter(session.1));
            self.windows.statements(self.has_gates.then(|| gate::name_session(name)));
        }
    }

    /// Closes the `next` gate of a session, and opens the one that was closed.
    fn move_gate(&mut self, session: Session<'a>, next: Option<Gate>) {
        let last = self.gates.remove(&session);
        if last != next {
            let what = if last.is_some() { "goes on" } else { "is to pause" };
            self.windows.part(GATES, &format!("{} {what}.", self.sessions[&session]));
            self.windows
                .statements(next.iter().map(Gate::close).chain(last.iter().map(Gate::open)));
        }
        self.gates.extend(next.map(|gate| (session, gate)));
    }

    /// Writes the first step of `route`.
    fn step(&mut self, number: usize, route: &'a [TypedStep<Cluster>]) -> Result<(), Error> {
        let taken = &route[0];
        let (actor, what) = (&*taken.step.actor, format!("Step {number}: {}.", taken.step.request));
        if let Some((database, statement)) =
            taken.request.as_ref().and_then(|request| self.sql(request))
        {
            let session = (actor, database);
            // A statement pauses before its implicit commit by being in a transaction.
            let gate = next_pause(route).filter(|pause| *pause != Pause::Commit).map(|pause| {
                let why = format!("step {number} pauses where no SQL can make a server pause");
                Gate::new(&self.sessions[&session], pause).ok_or_else(|| Error::new(why))
            });
            self.move_gate(session, gate.transpose()?);
            self.windows.part(&self.sessions[&session], &what);
            self.send(session, statement, route);
            self.foretell(session, statement, taken);
        } else {
            self.windows.text.push('\n');
            let effect = &taken.step.narration.effect;
            self.windows.comment(format!("{actor} sends no SQL. {what} {effect}").trim_end());
        }
        if taken.hangs_up {
            self.roll_back(|(owner, _)| *owner == actor);
        }
        Ok(())
    }

    /// Writes what a session is given in the first step of `route`, which is part of `statement`.
    fn send(&mut self, session: Session<'a>, statement: &Statement, route: &[TypedStep<Cluster>]) {
        let is_aborted = route[0].step.fault == Some(EXTRA_ABORT);
        let mut steps = route.iter().filter(|taken| taken.process == route[0].process);
        if !self.waiting.remove(&session) {
            let goes_on = |taken: &&TypedStep<_>| {
                taken.reply.is_none() && taken.pause != Some(Pause::EmptyPoll)
            };
            if steps.by_ref().take_while(goes_on).any(|taken| taken.pause == Some(Pause::Commit)) {
                self.windows.statements(["BEGIN".into()]);
            }
            self.windows.statements(match (self.gates.contains_key(&session), statement) {
                (true, _) => Some(self.layout.gated(session.1, statement)),
                (_, Statement::Insert { .. }) => Some(self.layout.statement(session.1, statement)),
                _ => (!is_aborted).then(|| self.layout.statement(session.1, statement)),
            });
        } else if self.uncommitted.remove(&session) {
            self.windows.statements(["COMMIT".into()]);
        }
        if let (true, Some(Err(failure))) = (is_aborted, &route[0].reply) {
            self.windows.comment("A server may fail the transaction here. This makes sure of it.");
            self.windows.statements([gate::abort(failure.code())]);
            self.windows.statements((*statement == Statement::Commit).then(|| "ROLLBACK".into()));
        }
        match statement {
            Statement::Begin(_) => _ = self.open.insert(session),
            Statement::Commit | Statement::Rollback => _ = self.open.remove(&session),
            _ => {}
        }
    }

    /// Says what comes of a step.
    fn foretell(
        &mut self,
        session: Session<'a>,
        statement: &Statement,
        taken: &TypedStep<Cluster>,
    ) {
        let halfway = match (&taken.reply, taken.pause) {
            (Some(Ok(_)), _) if statement.table().is_none() => return,
            (Some(reply), _) => return self.windows.comment(&format!("Result: {}", tell(reply))),
            (None, Some(Pause::EmptyPoll)) => return self.windows.comment("Result: no rows"),
            (None, Some(Pause::Commit)) => {
                self.uncommitted.insert(session);
                "It has yet to commit."
            }
            (None, Some(_)) => "It waits for a lock, at its gate.",
            (None, None) => "It waits for a lock.",
        };
        self.waiting.insert(session);
        self.windows.comment(&format!("{halfway} Go on in the next window."));
    }

    fn roll_back(&mut self, is_meant: impl Fn(&Session<'a>) -> bool) {
        let unfinished = Vec::from_iter(self.waiting.iter().chain(&self.open).copied().unique());
        for session in unfinished.into_iter().filter(is_meant) {
            let how = if self.waiting.remove(&session) { "Press Ctrl-C. " } else { "" };
            self.open.remove(&session);
            self.uncommitted.remove(&session);
            self.windows.part(&self.sessions[&session], &format!("{how}Its transaction ends."));
            self.windows.statements(["ROLLBACK".into()]);
            self.move_gate(session, None);
        }
    }

    fn finish(&mut self, store: &Cluster) {
        self.roll_back(|_| true);
        self.windows.common_part("What is left.");
        let show = |dump: reparent_model::postgres::Dump| {
            format!(
                "TABLE {}.{}",
                self.layout.schema(dump.database),
                pg_escape::quote_identifier(&dump.table)
            )
        };
        let shown =
            Vec::from_iter(reparent_model::postgres::Dump::all(store).into_iter().map(show));
        self.windows.statements(["RESET ROLE".into()].into_iter().chain(shown));
        self.windows.common_part("To remove it all, but for the ltree extension.");
        self.windows.statements(self.layout.remove());
    }
}

/// A reply, whole.
pub(super) fn tell(reply: &Reply) -> String {
    match reply {
        Err(failure) => failure.to_string(),
        Ok(response) if response.rows.is_empty() => format!("row count {}", response.count),
        Ok(response) => response.rows.iter().map(|row| format!("({row})")).join(" "),
    }
}
