//! Steps and states in words.

use std::borrow::Cow;
use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::Regex;
use reparent_apps::supervisor::child::last_words;
use reparent_apps::supervisor::process::Output;
use reparent_apps::terms::{CRASH, STALL};
use reparent_apps::values::{masked, shown_time};
use reparent_checker::{self as checker, Completion, Narration, Node, Snapshot, Trace};
use reparent_scenarios::{abridged, abridged_to};

use super::answers::answer;
use super::commits::{RowChange, changes};
use super::row_splits::ROW_PAUSE;
use super::semantics::Semantics;
use super::steps::step::Timer;
use super::steps::step::{Step, Stop, Subject};
use super::steps::timers::BEFORE_REPLY;
use super::variants;
use super::world::{Exited, World};
use crate::connect::connection::Row;
use crate::graph::state::Activity;
use crate::graph::statements::StatementId;
use crate::graph::step::{Action, Progress};
use crate::replica::awaited::Awaited;
use crate::rewrite::edit::NOTHING;
use crate::rewrite::pause::{Pause, PauseKind};
use crate::rewrite::tokens::{Kind, Token, one_line, place_of, spliced, tokens};
use crate::sandbox::Sandbox;
use crate::sandbox::saved::SavedTable;
use crate::sandbox::schema::RelationId;
use crate::wire::message::{Message, backend, frontend};
use crate::wire::request::LOGIN;
use crate::wire::shown::shown;

/// How many rows a step shows, of those that it has read or changed.
const ROWS_IN_STEP: usize = 6;
/// A table of more rows is described by its changes alone.
const ROWS_IN_SUMMARY: usize = 30;
const CHARACTERS_IN_VALUE: usize = 60;

/// A statement as it is named in a trace. A saved trace must fit another database too, so the name
/// has no timestamp or UUID that the scenario's own text does not.
fn statement(semantics: &Semantics<'_>, id: StatementId) -> String {
    let statement = semantics.sandbox.graph.statements.statement(id);
    let text = match (statement.is_copy_data(), statement.executes()) {
        (true, _) => "send the data of COPY".into(),
        _ if statement.sql == LOGIN => "log in".into(),
        _ if statement.sql == NOTHING => "(a statement is dropped here)".into(),
        (_, true) => unqualified(&one_line(&statement.sql)) + &statement.shown_parameters(),
        (_, false) if statement.has(frontend::BIND) => {
            format!("open a cursor for {}", unqualified(&one_line(&statement.sql)))
        }
        (_, false) => format!("prepare {}", unqualified(&one_line(&statement.sql))),
    };
    without_made_values(semantics, &text)
}

fn without_made_values(Semantics { plan, sandbox, .. }: &Semantics<'_>, text: &str) -> String {
    let is_given = |value: &str| match value.split_once([' ', 'T']) {
        Some((date, time)) if !time.contains('.') => !sandbox.uses_clock() || plan.gives(date),
        _ => plan.gives(value),
    };
    masked(text, &is_given).into()
}

/// A step's name without its values. Those can differ from a saved trace's, as a time that has been
/// turned into a number does on another day.
fn outline(name: &str) -> Cow<'_, str> {
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(pause \d+\))|'([^']|'')*'|<xid>|-?\b\w*\d[\w.]*")
            .expect("the pattern is valid")
    });
    VALUE.replace_all(name, "$1")
}

/// `sql` with `column` for each `"table"."column"`, as an object mapper writes it, if all name one table.
fn unqualified(sql: &str) -> String {
    let all = tokens(sql).unwrap_or_default();
    let is_qualified = |three: &&[Token<'_>]| {
        matches!(
            (&three[0].kind, three[1].word(), &three[2].kind),
            (Kind::Quoted(_), ".", Kind::Quoted(_))
        )
    };
    let columns = Vec::from_iter(all.windows(3).filter(is_qualified));
    let edit = |three: &&[Token<'_>]| {
        (
            place_of(three),
            pg_escape::quote_identifier(three[2].name().unwrap_or_default()).into_owned(),
        )
    };
    let has_one_table = columns.iter().map(|three| three[0].text).all_equal()
        && columns.iter().all(|three| three[0].text != three[2].text);
    if has_one_table { spliced(sql, columns.iter().map(edit)) } else { sql.into() }
}

pub(crate) fn step(semantics: &Semantics<'_>, step: &Step) -> checker::Step {
    let (plan, sandbox) = (semantics.plan, &*semantics.sandbox);
    let mut request = match step.subject {
        _ if step.fault == Some(CRASH) => CRASH.name.into(),
        _ if step.fault == Some(STALL) => STALL.name.into(),
        Some(Subject::Clock) => "read the clock".into(),
        Some(Subject::Statement(id)) => statement(semantics, id),
        Some(Subject::Commit) => "commit".into(),
        Some(Subject::Disconnect) => "disconnect".into(),
        None => "exit".into(),
    };
    let mut effects =
        Vec::from_iter(step.error(semantics).map(|error| format!("fails: {}", error.complaint())));
    if effects.is_empty() {
        effects.extend(
            step.replies.first().and_then(|reply| result(&sandbox.graph.replies[*reply], &request)),
        );
    }
    if let Some(Subject::Statement(id)) = step.subject {
        let label = sandbox.graph.statements[id].plan_label();
        let is_indexed = sandbox.graph.config(step.from).indexed.contains(&label);
        effects.extend(is_indexed.then(|| format!("is {label}, with index scans")));
    }
    match (step.stop, step.subject) {
        (Stop::AtPause(slot), _) => {
            let session =
                semantics.session(&step.world, slot).expect("a paused session is no new one");
            let Activity::Paused(Pause { kind, place, .. }) = &session.activity else {
                unreachable!("it is at a pause")
            };
            let name = if *kind == PauseKind::Row { ROW_PAUSE } else { "pause" };
            request += &format!(" (up to {name} {})", session.pause_number());
            effects.push(match *kind == PauseKind::Write {
                true => format!("has the snapshot for its {place}, and no more"),
                false => format!("stops before {place}"),
            });
        }
        (Stop::BeforeClock, _) => request += " (up to a reading of the clock)",
        (Stop::BeforeReply, _) => request += BEFORE_REPLY,
        (Stop::AfterClock, _) => {
            effects.push(shown_time(sandbox.graph.time(step.world.server)));
        }
        _ if step.fault == Some(STALL) => {
            let passed = step.moves.iter().map(|((_, action), _)| match action {
                Action::Elapse { micros, .. } => *micros,
                _ => 0,
            });
            effects.push(format!("{} s pass", passed.sum::<i64>() as f64 / 1e6));
            if step.moves.iter().any(|((_, action), _)| *action == Action::Disconnect) {
                effects.push("the server ends the session, which has been idle in its transaction for too long".into());
            }
        }
        (Stop::BeforeCommit, _) => request += " (all but the commit)",
        (Stop::AtLock(slot), _) => {
            let Some(Activity::Waiting(blockers)) =
                semantics.session(&step.world, slot).map(|session| &session.activity)
            else {
                unreachable!("it waits")
            };
            effects.push(format!(
                "waits for {}",
                blockers.iter().map(|blocker| &plan.processes[blocker.process()].1).join(" and ")
            ));
        }
        (_, Some(Subject::Disconnect)) => effects
            .push("ends the session, with any transaction and locks that it still has".into()),
        _ => {}
    }
    if step.moves.iter().any(|((_, action), _)| *action == Action::Abort) {
        request += " (the deadlock's victim)";
    }
    if step.overlaps {
        request += " (ahead of an earlier request)";
    }
    request.extend(step.timer.map(Timer::mark));
    let woken = step.moves.iter().flat_map(|((mover, _), outcome)| {
        sandbox.graph.outcomes[*outcome].progress.iter().filter(move |(slot, ..)| slot != mover)
    });
    for (slot, progress, _) in woken {
        if let Progress::Paused(Pause { kind: PauseKind::Row, .. }) = progress {
            request +=
                &format!(" (lets {} go on to a {ROW_PAUSE})", plan.processes[slot.process()].1);
        }
    }
    let changed = changes(&sandbox.graph, [step.from, step.world.server]);
    let changed = changed.iter().map(|one| change(sandbox, one, &|_| true));
    effects.extend(Some(some_of(changed)).filter(|text| !text.is_empty()));
    if step.is_first {
        request +=
            &variants::described(sandbox.graph.config(step.from), plan, &sandbox.graph.schema);
    }
    // A trace file has the effect of a fault, and must fit on another day too.
    let effect = effects.join("; ");
    let effect =
        if step.fault.is_some() { without_made_values(semantics, &effect) } else { effect };
    let pinned = plan.spec.pins().iter().map(|pin| &pin.value.step);
    checker::Step {
        aliases: pinned.filter(|name| outline(name) == outline(&request)).cloned().collect(),
        begins: step.begins.map(|call| plan.spec.calls[call].text.clone()),
        lane: (step.fault != Some(CRASH)
            && step.subject.is_some_and(|subject| subject != Subject::Clock))
        .then(|| "PostgreSQL".into()),
        request,
        resumes: matches!(step.subject, Some(Subject::Statement(_)))
            && step.sent.is_none()
            && step.fault.is_none()
            && step.timer != Some(Timer::Cancels),
        narration: Narration::new(effect),
        fault: step.fault,
        completion: if step.is_paused() { Completion::Paused } else { Completion::Whole },
        returns: step.exited.as_ref().map(|exited| returned(semantics, exited)),
        ..checker::Step::default()
    }
}

/// Adds to each wait in a `trace` what it is for. That takes a run, so the steps of a search do without.
pub(super) fn name_waits(semantics: &mut Semantics<'_>, run: &[(usize, Step)], trace: &mut Trace) {
    for ((_, step), told) in
        run.iter().zip(&mut trace.steps).filter(|(_, told)| told.fault.is_none())
    {
        let Stop::AtLock(slot) = step.stop else { continue };
        let awaited =
            semantics.on_replica(|replica, graph| replica.awaited(graph, step.world.server, slot));
        let sandbox = &*semantics.sandbox;
        let relation = |table: RelationId| &sandbox.graph.schema.relations[table].name;
        let what = match awaited {
            Ok(Some(Awaited::Row(table, row))) => match sandbox.graph.tables.saved.get(&table) {
                Some(saved) => name(sandbox, table, saved, &row),
                None => {
                    format!("{} ({})", relation(table), abridged(&row.iter().map(value).join(", ")))
                }
            },
            Ok(Some(Awaited::Table(table))) => format!("the table {}", relation(table)),
            Ok(Some(Awaited::Advisory(key))) => format!("the advisory lock {key}"),
            Ok(None) | Err(_) => continue,
        };
        told.narration.effect =
            told.narration.effect.replacen("waits for", &format!("needs {what}, and waits for"), 1);
    }
}

fn returned(
    semantics: &Semantics<'_>,
    Exited { call, history, outcome, runs_again, .. }: &Exited,
) -> String {
    let result = &outcome.result;
    match &semantics.sandbox.histories[*history].output {
        _ if *runs_again => format!("{result}, so it runs again"),
        // What psql prints of an SQL error, the trace has shown.
        Output::Exit(exit)
            if !exit.succeeded()
                && (result == "failed" || !semantics.plan.programs[*call].is_script()) =>
        {
            format!("{result}{}", last_words(&exit.printed))
        }
        _ => result.to_string(),
    }
}

pub(super) fn value(value: &crate::wire::message::Value) -> String {
    abridged_to(&shown(value), CHARACTERS_IN_VALUE).into()
}

pub(super) fn some_of(texts: impl ExactSizeIterator<Item = String>) -> String {
    let more =
        texts.len().checked_sub(ROWS_IN_STEP + 1).map(|more| format!("and {} more", more + 1));
    texts.take(ROWS_IN_STEP).chain(more).join("; ")
}

/// The rows of a reply, or else its tag unless that only repeats the `request`.
fn result(reply: &[Message], request: &str) -> Option<String> {
    let rows = reply.iter().filter(|message| message.tag == backend::DATA_ROW);
    let rows = Vec::from_iter(rows.map(|row| row.reader().values()));
    let tag = reply
        .iter()
        .rfind(|message| message.tag == backend::COMMAND_COMPLETE)
        .map(|message| message.reader().text());
    let row = |row: &Row| {
        if row.len() == 1 {
            value(&row[0])
        } else {
            format!("({})", row.iter().map(value).join(", "))
        }
    };
    match tag {
        _ if !rows.is_empty() => {
            Some(some_of(rows.iter().map(row))).filter(|text| !text.is_empty())
        }
        Some(tag) if tag == "SELECT 0" => Some("no row".into()),
        Some(tag) if tag == "ROLLBACK" && !request.to_uppercase().starts_with("ROLLBACK") => {
            Some("rolls back".into())
        }
        Some(tag) => match tag.rsplit(' ').next()?.parse() {
            Ok(0) => Some("no row".into()),
            Ok(1) => Some("1 row".into()),
            Ok::<u64, _>(count) => Some(format!("{count} rows")),
            Err(_) => None,
        },
        None => None,
    }
}

/// A row's name: its table and its key, or all its columns if it has no key.
fn name(sandbox: &Sandbox, table: RelationId, saved: &SavedTable, row: &Row) -> String {
    let table = &sandbox.graph.schema.relations[table].name;
    match &saved.key[..] {
        [] => format!("{table} ({})", row.iter().map(value).join(", ")),
        key => format!("{table} {}", key.iter().map(|column| shown(&row[*column])).join("/")),
    }
}

/// The columns that a row's name leaves out.
fn columns(saved: &SavedTable, row: &Row, is_shown: &dyn Fn(&str) -> bool) -> String {
    let rest = (0..row.len()).filter(|column| !saved.key.is_empty() && !saved.key.contains(column));
    rest.filter(|column| is_shown(&saved.columns[*column]))
        .map(|column| format!("{} = {}", saved.columns[column], shown(&row[column])))
        .join(", ")
}

/// A change in words, with only those columns of its table that `is_shown` by name.
pub(super) fn change(
    sandbox: &Sandbox,
    change: &RowChange,
    is_shown: &dyn Fn(&str) -> bool,
) -> String {
    let saved = &sandbox.graph.tables.saved[&change.table];
    let name = name(sandbox, change.table, saved, change.row());
    match (&change.old, &change.new) {
        (Some(old), Some(new)) => {
            let shown = change.columns().into_iter().filter(|at| is_shown(&saved.columns[*at]));
            let mut shown = shown.map(|at| {
                let [old, new] = [old, new].map(|row| {
                    Some(value(&row[at])).filter(|text| !text.is_empty()).unwrap_or("''".into())
                });
                format!("{} {old} → {new}", saved.columns[at])
            });
            format!("{name}: {}", shown.join(", "))
        }
        (_, Some(new)) => format!("adds {}", with_columns(name, &columns(saved, new, is_shown))),
        _ => format!("removes {name}"),
    }
}

fn with_columns(name: String, columns: &str) -> String {
    if columns.is_empty() { name } else { format!("{name}: {}", abridged(columns)) }
}

fn described(sandbox: &Sandbox, table: RelationId, saved: &SavedTable, row: &Row) -> String {
    with_columns(name(sandbox, table, saved, row), &columns(saved, row, &|_| true))
}

pub(crate) fn snapshot(semantics: &mut Semantics<'_>, world: &World) -> Snapshot {
    let tree =
        semantics.plan.tree.as_ref().and_then(|tree| answer(semantics, world.server, tree).ok());
    let sandbox = &*semantics.sandbox;
    let (graph, mut snapshot) = (&sandbox.graph, Snapshot::default());
    for (tree, row) in tree.iter().flat_map(|tree| tree.rows.iter().map(move |row| (tree, row))) {
        let further = tree.columns.iter().zip(row).skip(2);
        let note = further
            .map(|(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("null")))
            .join(", ");
        snapshot
            .tree
            .push(Node::new(row[0].as_deref().unwrap_or("null"), row[1].as_ref()).note(note));
    }
    let data = &graph.data[sandbox.graph.states[world.server].data];
    for (table, saved) in &graph.tables.saved {
        let rows = graph.tables.rows(*table, data);
        snapshot.contents.extend(
            rows.iter()
                .map(|row| (name(sandbox, *table, saved, row), columns(saved, row, &|_| true))),
        );
        let Some(difference) = data.iter().find(|difference| difference.table == *table) else {
            continue;
        };
        let describe = |row| described(sandbox, *table, saved, row);
        let table = &graph.schema.relations[*table].name;
        match rows.len() {
            0 => snapshot.summary.push(format!("no row in {table}")),
            1..=ROWS_IN_SUMMARY => snapshot.summary.extend(rows.iter().map(describe)),
            _ => {
                snapshot.summary.extend(difference.added.iter().map(describe));
                snapshot.summary.extend(
                    difference.removed.iter().map(|row| format!("no longer {}", describe(row))),
                );
            }
        }
    }
    snapshot.summary.extend(data.is_empty().then(|| "the rows that the setup has left".into()));
    snapshot
}
