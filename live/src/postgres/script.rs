//! A trace as plain SQL, to be pasted into a `psql` window for each session.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use itertools::Itertools;
use reparent_model::check::{Offer, Replay};
use reparent_model::postgres::{Cluster, Reply, Request, Statement};
use reparent_scenarios::Error;

use super::layout::Layout;
use crate::Subject;

/// A script makes its objects in one transaction, which fails whole if this name is taken.
const NAME: &str = "reparent_trace";

/// The SQL of the run that `replay` tells.
pub fn script(subject: Subject, replay: &Replay) -> Result<String, Error> {
    let mut course = subject.course::<Cluster>()?;
    let route = course.retrace(replay).map_err(|defect| Error::new(defect.to_string()))?;
    let (empty, setup) = course.setup();
    let layout =
        Layout { name: NAME.into(), databases: empty.schemas().to_vec(), ltree: String::new() };
    let sessions = route.iter().filter_map(|offer| match offer.request.as_ref()? {
        Request::Sql { database, .. } => {
            Some((&*offer.step.actor, layout.position(database).ok()?))
        }
        _ => None,
    });
    let mut script = Script {
        sessions: sessions.collect(),
        layout,
        text: String::new(),
        open: BTreeSet::new(),
        waiting: BTreeSet::new(),
    };

    script.comment(&replay.scenario.name);
    let violation = replay.story.as_ref().and_then(|story| story.violation.as_ref());
    violation.inspect(|own| script.comment(&format!("{}: {}", own.property.name, own.message)));
    let names = script.sessions.iter().map(|session| script.name(*session)).join(", ");
    script.comment(&format!("Open a psql window for each session: {names}."));
    script.comment(
        "Paste each part, in order, into the window that it names. The user needs CREATEROLE.",
    );
    script.comment("Results leave out nulls, and give names where an ltree has org_2da for org-a.");
    script.set_up(setup.iter().map(|exchange| &exchange.request));
    route.iter().enumerate().for_each(|(index, offer)| script.step(index + 1, offer));
    script.finish(empty);
    Ok(script.text)
}

/// An actor, and the position of a database.
type Session<'a> = (&'a str, usize);

struct Script<'a> {
    layout: Layout,
    sessions: IndexSet<Session<'a>>,
    text: String,
    /// The sessions that are in a transaction, and those that wait for a lock.
    open: BTreeSet<Session<'a>>,
    waiting: BTreeSet<Session<'a>>,
}

impl<'a> Script<'a> {
    fn comment(&mut self, text: &str) {
        self.text += &format!("-- {}\n", text.replace(char::is_control, " "));
    }

    fn heading(&mut self, window: &str, what: &str) {
        self.text.push('\n');
        self.comment(&format!("[{window}] {what}"));
    }

    fn statements(&mut self, statements: impl IntoIterator<Item = String>) {
        self.text.extend(statements.into_iter().map(|statement| statement + ";\n"));
    }

    fn name(&self, (actor, database): Session<'_>) -> String {
        match self.sessions.iter().filter(|(other, _)| *other == actor).count() {
            1 => actor.into(),
            _ => format!("{actor} in {}", self.layout.databases[database].name()),
        }
    }

    /// The window of the first session does whatever belongs to none.
    fn first_window(&self) -> String {
        self.sessions.first().map_or("any".into(), |first| self.name(*first))
    }

    fn sql<'r>(&self, request: &'r Request) -> Option<(usize, &'r Statement)> {
        let Request::Sql { database, statement, .. } = request else { return None };
        Some((self.layout.position(database).ok()?, statement))
    }

    fn set_up<'r>(&mut self, requests: impl Iterator<Item = &'r Request>) {
        self.heading(
            &self.first_window(),
            "The tables. If ltree is installed, it must be in `public`.",
        );
        self.layout.ltree = "public".into();
        self.statements([
            "BEGIN".into(),
            "CREATE EXTENSION IF NOT EXISTS ltree SCHEMA public".into(),
        ]);
        self.statements(self.layout.create());
        self.statements(["COMMIT".into()]);
        self.heading(&self.first_window(), "The scenario's setup.");
        let statements = Vec::from_iter(requests.filter_map(|request| self.sql(request)));
        for (database, run) in &statements.into_iter().chunk_by(|(database, _)| *database) {
            let mut all = vec![format!("SET ROLE {NAME}"), self.layout.search(database)];
            all.extend(run.map(|(_, statement)| self.layout.statement(database, statement)));
            self.statements(all);
        }
        for session in self.sessions.clone() {
            self.heading(&self.name(session), "The session begins.");
            self.statements(self.layout.enter(session.1));
        }
    }

    fn step(&mut self, number: usize, offer: &'a Offer<Cluster>) {
        let (actor, what) = (&*offer.step.actor, format!("Step {number}: {}.", offer.step.request));
        if let Some((database, statement)) = offer.request.as_ref().and_then(|own| self.sql(own)) {
            let session = (actor, database);
            self.heading(&self.name(session), &what);
            if !self.waiting.remove(&session) {
                self.statements([self.layout.statement(database, statement)]);
            }
            match statement {
                Statement::Begin(_) => _ = self.open.insert(session),
                Statement::Commit | Statement::Rollback => _ = self.open.remove(&session),
                _ => {}
            }
            match &offer.reply {
                Some(Ok(_)) if statement.table().is_none() => {}
                Some(reply) => self.comment(&format!("Result: {}", tell(reply))),
                None => {
                    self.waiting.insert(session);
                    self.comment("It waits for a lock. Go on in the next window.");
                }
            }
        } else {
            self.text.push('\n');
            let effect = &offer.step.narration.effect;
            self.comment(format!("{actor} sends no SQL. {what} {effect}").trim_end());
        }
        if offer.hangs_up {
            self.roll_back(|(own, _)| *own == actor);
        }
    }

    fn roll_back(&mut self, is_meant: impl Fn(&Session<'a>) -> bool) {
        let unfinished = Vec::from_iter(self.waiting.iter().chain(&self.open).copied().unique());
        for session in unfinished.into_iter().filter(is_meant) {
            let how = if self.waiting.remove(&session) { "Press Ctrl-C. " } else { "" };
            self.open.remove(&session);
            self.heading(&self.name(session), &format!("{how}Its transaction ends."));
            self.statements(["ROLLBACK".into()]);
        }
    }

    fn finish(&mut self, store: &Cluster) {
        self.roll_back(|_| true);
        self.heading(&self.first_window(), "What is left.");
        let show = |own: reparent_model::postgres::Dump| {
            format!(
                "TABLE {}.{}",
                self.layout.schema(own.database),
                pg_escape::quote_identifier(&own.table)
            )
        };
        let shown = Vec::from_iter(store.dump().into_iter().map(show));
        self.statements(["RESET ROLE".into()].into_iter().chain(shown));
        self.heading(&self.first_window(), "To remove it all, but for the ltree extension.");
        self.statements(self.layout.remove());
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
