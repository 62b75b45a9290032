//! Changes to what a client sends, for `mutate` and `repair`.

use std::cmp::Reverse;

use itertools::Itertools;
use reparent_apps::digest::{Digest, digest};
use reparent_apps::program::variable;
use reparent_scenarios::{ADDED_LOCK, Change, ChangeKind, Error, Located, position};

use super::assignments::with_only;
use super::edit::{
    NOTHING, at_level, chains, shape, with_for_update, without_locking_clauses, without_locks,
};
use super::routine::{Block, body_statements};
use super::tokens::place_of;
use super::tokens::{spliced, tokens, word_at};
use crate::graph::statements::StatementId;
use crate::isolation::Isolation;
use crate::sandbox::harness::Bodies;
use crate::sandbox::schema::{Function, Schema};
use crate::wire::request::{Origin, Request, Statement};

const DEFAULT_LEVEL: &str = "default_transaction_isolation";

/// A request as the server is to get it.
pub(crate) struct Rewritten {
    pub(crate) request: Request,
    /// Each statement, and whether it has been added, so that the client must not see its reply.
    pub(crate) statements: Vec<(StatementId, bool)>,
    /// Whether the client then takes itself to be in a block, if a change has decided that.
    pub(crate) seems_in_block: Option<bool>,
}

/// A scenario's changes, each with the position of its operation's form.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    all: Vec<(Option<usize>, Change)>,
    pub(crate) digest: Digest,
}

/// What a connection has sent before a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Earlier {
    anything: bool,
    begin: bool,
    work: bool,
    /// A statement that [`Changes::opens_work`], in a transaction that is still open or has worked.
    opening: bool,
    /// Whether another connection of its process has worked.
    pub(crate) work_elsewhere: bool,
}

impl Changes {
    pub(crate) fn new(changes: &[Located<Change>], forms: &[&str]) -> Result<Changes, Error> {
        let resolve = |Located { value: change, line }: &Located<Change>| {
            let named = change.operation.clone().map(|value| Located { value, line: *line });
            let form = named.map(|name| position("operation", &name, forms)).transpose()?;
            let needs_statement = [
                ChangeKind::ForUpdate,
                ChangeKind::DropLockingClause,
                ChangeKind::DropLock,
                ChangeKind::LockRow,
                ChangeKind::WriteOnly,
            ]
            .contains(&change.kind);
            if form.is_some() == change.function.is_some()
                || needs_statement != change.statement.is_some()
            {
                let why = "a change needs an `operation` or a `function`; and a `statement` if it is to one";
                return Err(Error::new(why).at(*line));
            } else if change.columns.is_empty() == (change.kind == ChangeKind::WriteOnly) {
                return Err(Error::new(
                    "`write-only` needs `columns`, and no other change has them",
                )
                .at(*line));
            } else if change.kind == ChangeKind::LockRow && form.is_none() {
                return Err(Error::new("`lock-row` needs an `operation`").at(*line));
            }
            Ok((form, change.clone()))
        };
        let all = changes.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        Ok(Changes { digest: digest(&all), all })
    }

    fn of(&self, form: usize) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(move |(of, _)| *of == Some(form)).map(|(_, change)| change)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn has(&self, form: usize, kind: ChangeKind) -> bool {
        self.of(form).any(|change| change.kind == kind)
    }

    /// The level that an operation has been given.
    pub(crate) fn level(&self, form: usize) -> Option<Isolation> {
        self.of(form).find_map(|change| match change.kind {
            ChangeKind::ReadCommitted => Some(Isolation::ReadCommitted),
            ChangeKind::RepeatableRead => Some(Isolation::RepeatableRead),
            ChangeKind::Serializable => Some(Isolation::Serializable),
            _ => None,
        })
    }

    /// Whether the client is shown another state of its transaction than the real one.
    pub(crate) fn hides_transaction(&self, form: usize) -> bool {
        self.has(form, ChangeKind::AddTransaction) || self.has(form, ChangeKind::DropTransaction)
    }

    /// Whether an added lock must come before this statement. A rollback to a savepoint would release a later one.
    fn opens_work(&self, form: usize, statement: &Statement, is_work: bool) -> bool {
        let is_nested = begins(statement) && self.has(form, ChangeKind::AddTransaction);
        is_work
            || is_nested
            || word_at(&tokens(&statement.sql).unwrap_or_default(), 0) == "savepoint"
    }

    /// What a connection has sent, once it has sent `statement` too.
    pub(crate) fn after(
        &self,
        form: usize,
        earlier: Earlier,
        statement: &Statement,
        is_work: bool,
    ) -> Earlier {
        // Some drivers begin with a transaction of their own, in which they only read the catalog.
        let was_in_vain =
            ends(statement) && !earlier.work && !self.has(form, ChangeKind::AddTransaction);
        Earlier {
            anything: true,
            begin: earlier.begin || begins(statement),
            work: earlier.work || is_work,
            opening: earlier.opening && !was_in_vain || self.opens_work(form, statement, is_work),
            ..earlier
        }
    }

    /// The statements for a request of an operation of this `form`, each with whether it is added;
    /// and whether the client then takes itself to be in a block.
    pub(crate) fn rewrite(
        &self,
        (form, arguments): (usize, &[(String, String)]),
        request: &Request,
        mut earlier: Earlier,
        is_work: &mut dyn FnMut(&Statement) -> bool,
    ) -> (Vec<(Statement, bool)>, Option<bool>) {
        let (mut rewritten, mut seems_in_block) = (Vec::new(), None);
        let set_level =
            self.level(form).map(|level| format!("SET {DEFAULT_LEVEL} = '{}'", level.sql()));
        for statement in &request.statements {
            let mut add = |sql: &str| rewritten.push((Statement::named("reparent", sql), true));
            let is_startup = matches!(request.origin, Origin::Startup | Origin::Login);
            if let Some(set) = set_level.as_ref().filter(|_| !earlier.anything && !is_startup) {
                add(set);
            }
            let all = tokens(&statement.sql).unwrap_or_default();
            let (begins, ends) = (begins(statement), ends(statement));
            let later = self.after(form, earlier, statement, is_work(statement));
            let starts_work = !earlier.opening && later.opening;
            let is_wrapped = self.has(form, ChangeKind::AddTransaction);
            if is_wrapped && starts_work {
                add(if begins { &statement.sql } else { "BEGIN" });
            }
            // Outside a transaction, the lock would be released at once.
            let can_lock = (is_wrapped || earlier.begin) && !earlier.work_elsewhere;
            if starts_work && can_lock && self.has(form, ChangeKind::AddLock) {
                add(ADDED_LOCK);
            }
            for lock in self
                .of(form)
                .filter(|change| starts_work && can_lock && change.kind == ChangeKind::LockRow)
            {
                add(&with_arguments(lock.statement.as_deref().unwrap_or_default(), arguments));
            }
            if self.hides_transaction(form) && statement.executes() && (begins || ends) {
                seems_in_block = Some(begins);
            }
            rewritten.push((statement.edited(&|sql| self.edit(form, sql)), false));
            // A client that sets a default of its own, or resets all settings, would undo ours.
            let may_set_level = statement.executes()
                && (is_startup
                    || ["reset", "discard"].contains(&word_at(&all, 0))
                    || all.iter().any(|token| token.text.to_lowercase().contains(DEFAULT_LEVEL)));
            let again = set_level.as_ref().filter(|_| may_set_level);
            rewritten.extend(again.map(|set| (Statement::named("reparent", set), true)));
            earlier = later;
        }
        if let Some(level) = self.level(form) {
            for (statement, _) in &mut rewritten {
                *statement = statement.edited(&|sql| at_level(sql, level).unwrap_or(sql.into()));
            }
        }
        (rewritten, seems_in_block)
    }

    fn edit(&self, form: usize, sql: &str) -> String {
        let all = tokens(sql).unwrap_or_default();
        let (verb, is_partial) = (word_at(&all, 0), all.iter().any(|token| token.word() == "to"));
        let is_control =
            ["begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"]
                .contains(&verb);
        let edit = |change: &Change| match (change.kind, verb) {
            // The client's own transaction becomes a savepoint in ours.
            (ChangeKind::AddTransaction, "begin" | "start") => {
                Some("SAVEPOINT inner_transaction".into())
            }
            (ChangeKind::AddTransaction, "commit" | "end") if chains(&all) => Some(NOTHING.into()),
            (ChangeKind::AddTransaction, "commit" | "end") => {
                Some("RELEASE inner_transaction".into())
            }
            (ChangeKind::AddTransaction, "rollback" | "abort") if !is_partial => {
                Some("ROLLBACK TO inner_transaction".into())
            }
            (ChangeKind::DropTransaction, _) if is_control || verb == "lock" => {
                Some(NOTHING.into())
            }
            _ => None,
        };
        let changes = Vec::from_iter(self.of(form));
        let in_block = || {
            let block = Block::of(sql)?;
            Some(block.with_body(&edited_body(&changes, &block.language, &block.body)?))
        };
        let edit = self.of(form).find_map(edit).or_else(|| edited_by_all(&changes, sql, NOTHING));
        edit.or_else(in_block).unwrap_or(sql.into())
    }

    /// The bodies of the functions that are changed.
    pub(crate) fn bodies(&self, schema: &Schema) -> Bodies {
        let changed = |(position, function): (usize, &Function)| {
            let all = self.all.iter().map(|(_, change)| change);
            let changes = Vec::from_iter(
                all.filter(|change| change.function.as_ref() == Some(&function.name)),
            );
            changes.first()?;
            Some((position, edited_body(&changes, &function.language, &function.body)?))
        };
        schema.functions.iter().enumerate().filter_map(changed).collect()
    }
}

/// `body` after these changes to its statements, if any applies.
fn edited_body(changes: &[&Change], language: &str, body: &str) -> Option<String> {
    let nothing = if language == "sql" { "SELECT" } else { "NULL;" };
    let edits = Vec::from_iter(body_statements(language, body).into_iter().filter_map(|place| {
        let edit = edited_by_all(changes, &body[place.clone()], nothing)?;
        Some((place, edit))
    }));
    (!edits.is_empty()).then(|| spliced(body, edits))
}

/// `sql` with each of the `arguments` in place of its `:'name'`.
fn with_arguments(sql: &str, arguments: &[(String, String)]) -> String {
    let all = tokens(sql).unwrap_or_default();
    let edits = all.windows(2).filter(|pair| pair[0].word() == ":").filter_map(|pair| {
        let (_, value) =
            arguments.iter().find(|(name, _)| variable(name) == pair[1].text.trim_matches('\''))?;
        Some((place_of(pair), pg_escape::quote_literal(value)))
    });
    spliced(sql, edits)
}

fn begins(statement: &Statement) -> bool {
    ["begin", "start"].contains(&word_at(&tokens(&statement.sql).unwrap_or_default(), 0))
}

/// Whether it ends a transaction, and begins no other.
fn ends(statement: &Statement) -> bool {
    let all = tokens(&statement.sql).unwrap_or_default();
    ["commit", "end", "rollback", "abort"].contains(&word_at(&all, 0))
        && !all.iter().any(|token| token.word() == "to")
        && !chains(&all)
}

/// `sql` after those of `changes` that apply to it. A query comes before its subqueries, whose
/// changes would alter its shape.
fn edited_by_all(changes: &[&Change], sql: &str, nothing: &str) -> Option<String> {
    let outermost_first =
        changes.iter().sorted_by_key(|change| Reverse(change.statement.as_ref().map(String::len)));
    outermost_first.fold(None, |so_far: Option<String>, change| {
        edited(change, so_far.as_deref().unwrap_or(sql), nothing).or(so_far)
    })
}

/// `sql` after a change to one statement or subquery, if it has that and the change applies.
pub(crate) fn edited(change: &Change, sql: &str, nothing: &str) -> Option<String> {
    let is_meant = |sql: &str| change.statement.as_ref() == Some(&shape(sql));
    if change.kind == ChangeKind::ForUpdate {
        return with_for_update(sql, &is_meant);
    }
    is_meant(sql).then_some(())?;
    match change.kind {
        ChangeKind::DropLockingClause => without_locking_clauses(sql),
        ChangeKind::DropLock => without_locks(sql, nothing),
        ChangeKind::WriteOnly => with_only(sql, &change.columns),
        _ => None,
    }
}
