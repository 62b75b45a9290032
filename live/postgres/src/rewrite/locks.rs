//! Pauses inside one query, at the locks that it takes.
//!
//! Other transactions can commit between a query's snapshot and its lock. It then holds the lock,
//! and yet has read what was there before them. Two locks in one query can also be taken apart.

use std::ops::Range;

use super::edit::{calls, is_advisory_lock, locking_clause};
use super::effects::Effects;
use super::joins::{ColumnNames, Join};
use super::pause::{HARNESS, PauseKind};
use super::tokens::{Token, place_of, statements, word_at};

/// What a statement may do.
pub(crate) struct Uses {
    /// Whether it takes a snapshot that matters, or changes anything.
    pub(crate) data: bool,
    /// Its effects, and those of its views. A function that it calls has pauses of its own.
    pub(crate) own: Effects,
    /// How many tables and views it reads, through its functions too.
    pub(crate) relations: usize,
    pub(crate) tables: ColumnNames,
}

pub(super) type Edit = (Range<usize>, String);

/// The edits that add the pauses to a statement.
pub(crate) fn pauses_at_locks(all: &[Token<'_>], uses: &Uses) -> Vec<Edit> {
    let mut edits = pauses_at_calls(all, uses);
    // A query that reads more than the rows that it locks can be overtaken though it never waits.
    // A write has a pause of its own after its snapshot.
    let sources = all.iter().filter(|token| ["from", "join", "table"].contains(&token.word()));
    let never_waits = all.iter().any(|token| ["nowait", "locked"].contains(&token.word()));
    let always_pauses = (uses.relations > 1 || sources.count() > 1 || never_waits)
        && !["insert", "update", "delete", "merge"].contains(&word_at(all, 0));
    for query in queries(all).into_iter().filter_map(|query| LockingQuery::new(all, query)) {
        edits.extend(query.join().and_then(|join| join.pauses(&uses.tables)).into_iter().flatten());
        edits.extend(query.pauses(always_pauses));
    }
    edits.sort_by_key(|(place, _)| (place.start, place.end));
    edits
}

/// The same for the query of a view. The statement that uses it may read anything besides.
pub(crate) fn pauses_in_view(all: &[Token<'_>], uses: Uses) -> Vec<Edit> {
    pauses_at_locks(all, &Uses { relations: uses.relations + 1, ..uses })
}

fn twin((place, name): (Range<usize>, &str)) -> Edit {
    (place, format!("{HARNESS}.{name}("))
}

/// The edits that put a pause before each call of an advisory lock.
pub(super) fn pauses_at_advisory_locks(all: &[Token<'_>]) -> Vec<Edit> {
    calls(all, is_advisory_lock).into_iter().map(twin).collect()
}

/// The edits that lead each call of an advisory lock or of a sequence to a twin which pauses first.
fn pauses_at_calls(all: &[Token<'_>], uses: &Uses) -> Vec<Edit> {
    let twin_with_row_pause = |call| {
        let (place, start) = twin(call);
        (place, start + "true, ")
    };
    let (locks, mut edits) = (calls(all, is_advisory_lock), Vec::new());
    // One call in the text is made many times if it is given a set, as by `unnest`.
    let may_repeat =
        all.iter().any(|token| ["from", "unnest", "generate_series"].contains(&token.word()));
    if locks.len() > 1 || uses.relations > 0 {
        edits.extend(locks.into_iter().map(twin));
    } else if may_repeat {
        edits.extend(locks.into_iter().map(twin_with_row_pause));
    }
    // A write has a pause at each row, and a definition must keep the server's own function.
    if !["insert", "update", "create", "alter"].contains(&word_at(all, 0)) {
        let draws = calls(all, |name| ["nextval", "setval"].contains(&name));
        let is_several = may_repeat || draws.len() > 1;
        edits.extend(draws.into_iter().filter(|_| is_several).map(twin_with_row_pause));
    }
    edits
}

/// For a LOCK or a TRUNCATE of several tables, PL/pgSQL that takes its locks in the same order, with a
/// pause after each but the last.
pub(crate) fn table_locks(all: &[Token<'_>]) -> Option<String> {
    let (verb, all) = (word_at(all, 0), statements(all).into_iter().next()?);
    ["lock", "truncate"].contains(&verb).then_some(())?;
    let first = 1 + usize::from(word_at(all, 1) == "table");
    let is_option = |token: &Token<'_>| {
        ["in", "nowait", "restart", "continue", "cascade", "restrict"].contains(&token.word())
    };
    let end = (first + 1..all.len()).find(|index| is_option(&all[*index])).unwrap_or(all.len());
    let text =
        |tokens: &[Token<'_>]| Vec::from_iter(tokens.iter().map(|token| token.text)).join(" ");
    let mode = if verb == "lock" { text(&all[end..]) } else { String::new() };
    let mut tables =
        Vec::from_iter(all.get(first..end)?.split(|token| token.word() == ",").map(text));
    tables.pop_if(|_| all[end..].iter().all(|token| token.word() != "cascade"));
    let lock = |table: &String| {
        let pause = PauseKind::Row.call(&format!("it locks the next table after {table}"));
        format!("LOCK {table} {mode}; IF {pause} THEN END IF; ")
    };
    (!tables.is_empty()).then(|| tables.iter().map(lock).collect())
}

/// Whether a statement locks the parts of a joined row with no pause between them.
pub(crate) fn has_whole_join(all: &[Token<'_>], uses: &Uses) -> bool {
    let locking = queries(all).into_iter().filter_map(|query| LockingQuery::new(all, query));
    { locking }.any(|query| query.join().is_some_and(|join| join.pauses(&uses.tables).is_none()))
}

/// The positions of the tokens in each pair of parentheses, and of those in none.
fn queries(all: &[Token<'_>]) -> Vec<Vec<usize>> {
    let (mut open, mut closed) = (vec![Vec::new()], Vec::new());
    for (index, token) in all.iter().enumerate() {
        match token.word() {
            "(" => open.push(Vec::new()),
            ")" => closed.extend(open.pop()),
            _ => open.last_mut().into_iter().for_each(|query| query.push(index)),
        }
    }
    [closed, open].concat()
}

/// A query that has FOR UPDATE or its like.
struct LockingQuery<'a, 'b> {
    all: &'a [Token<'b>],
    /// The positions of its own keywords, and of the first of its locking clause.
    keywords: Vec<usize>,
    clause: usize,
    /// The position of the parenthesis that it is in.
    opening: Option<usize>,
}

impl<'a, 'b> LockingQuery<'a, 'b> {
    fn new(all: &'a [Token<'b>], mut keywords: Vec<usize>) -> Option<Self> {
        let opening =
            keywords.first()?.checked_sub(1).filter(|opening| word_at(all, *opening) == "(");
        keywords.retain(|index| {
            word_at(all, *index) == "select"
                || ![".", "as"].contains(&word_at(all, index.wrapping_sub(1)))
        });
        let clause = *keywords.iter().find(|index| locking_clause(&all[**index..]).is_some())?;
        // A policy is FOR UPDATE too.
        let is_policy = [word_at(all, 0), word_at(all, 1)] == ["create", "policy"];
        (!is_policy).then_some(LockingQuery { all, keywords, clause, opening })
    }

    fn word(&self, index: usize) -> &'a str {
        word_at(self.all, index)
    }

    fn find(&self, words: &[&str]) -> Option<usize> {
        self.keywords.iter().copied().find(|index| words.contains(&self.word(*index)))
    }

    /// The first of its LIMIT, FETCH and OFFSET.
    fn limit(&self) -> Option<usize> {
        self.keywords.iter().copied().find(|index| {
            let words = [self.word(*index), self.word(index + 1)];
            matches!(words, ["limit" | "offset", _] | ["fetch", "first" | "next"])
        })
    }

    /// The position just past its last token.
    fn end(&self) -> usize {
        let mut depth = 0;
        let is_end = |index: &usize| {
            let word = self.word(*index);
            depth += i32::from(word == "(") - i32::from(word == ")");
            let follows = [";", "loop", "with"].contains(&word) && self.word(index + 1) != "ties";
            depth < 0 || depth == 0 && follows
        };
        (self.clause..self.all.len()).find(is_end).unwrap_or(self.all.len())
    }

    fn join(&self) -> Option<Join<'_, 'b>> {
        Join::new(self.all, &self.keywords, self.clause..self.end())
    }

    fn is_with_query(&self) -> bool {
        self.opening.is_some_and(|opening| {
            ["as", "materialized"].contains(&self.word(opening.wrapping_sub(1)))
        })
    }

    /// Whether the server may test a condition of the outer query inside it, and so lock fewer rows.
    fn takes_outer_conditions(&self) -> bool {
        self.opening.is_some() && !self.is_with_query() && self.limit().is_none()
    }

    /// Whether its rows are those of an INSERT.
    fn is_inserted(&self, verb: usize) -> bool {
        let own_opening =
            self.opening.filter(|opening| opening + 1 == verb && !self.is_with_query());
        let mut depth = 0;
        for index in (0..own_opening.unwrap_or(verb)).rev() {
            depth += i32::from(self.word(index) == ")") - i32::from(self.word(index) == "(");
            match (depth, [self.word(index), self.word(index + 1)]) {
                (0, ["insert", "into"]) => return true,
                (..0, _) | (0, ["select" | "values" | "conflict" | "returning", _]) => break,
                _ => {}
            }
        }
        false
    }

    /// The position of its SELECT, if it can be put inside another query.
    ///
    /// A cursor's query cannot, because of WHERE CURRENT OF. Nor can one whose columns get their types
    /// from an INSERT, which pauses at each row that it writes, or one that is sorted from outside.
    fn verb_to_wrap(&self) -> Option<usize> {
        let verb = self.find(&["select"]).or_else(|| self.find(&["perform", "table"]));
        let verb = verb.filter(|verb| *verb < self.clause)?;
        let is_cursor = self.opening.is_none()
            && (["declare", "open"].contains(&self.word(0))
                || self.word(0) != "with"
                    && self.find(&["cursor"]).is_some_and(|cursor| cursor < verb));
        let makes_table = self
            .find(&["into"])
            .is_some_and(|into| ["temp", "temporary", "table"].contains(&self.word(into + 1)));
        let is_sorted_outside = self
            .opening
            .is_some_and(|opening| ["", "(", ")"].contains(&self.word(opening.wrapping_sub(1))))
            && self.word(self.end() + 1) == "order";
        (!is_cursor && !makes_table && !is_sorted_outside && !self.is_inserted(verb))
            .then_some(verb)
    }

    /// `before_lock` asks for a pause after the snapshot, whether or not rows are split.
    fn pauses(&self, before_lock: bool) -> Vec<Edit> {
        let lock = PauseKind::Lock.call("the lock on its rows");
        // A clause after parentheses belongs to the query in them, which may have an OFFSET.
        let has_offset = match self.find(&["select", "perform", "table"]) {
            Some(_) => self.find(&["offset"]).is_some(),
            None => self.all.iter().any(|token| token.word() == "offset"),
        };
        let lock = (before_lock && !has_offset).then_some(lock);
        let verb = self.verb_to_wrap();
        if let Some(verb) = verb.filter(|_| self.takes_outer_conditions()) {
            return self.wrapped(verb, lock);
        }
        // The server works an OFFSET out after the snapshot and before the first row, and a pause is
        // false, which is 0. But an OFFSET would keep an outer condition out.
        let at = self.all[self.limit().unwrap_or(self.clause)].place.start;
        let offset = lock.map(|lock| (at..at, format!(" OFFSET {lock}::int ")));
        offset
            .into_iter()
            .chain(verb.into_iter().flat_map(|verb| self.wrapped(verb, None)))
            .collect()
    }

    /// The edits that put it inside a query which pauses before its first row and after each.
    fn wrapped(&self, verb: usize, lock: Option<String>) -> Vec<Edit> {
        let Range { start, end: after_verb } = self.all[verb].place;
        let opening = match self.word(verb) {
            "perform" => (after_verb..after_verb, " FROM (SELECT ".into()),
            _ => (start..start, "SELECT * FROM (".into()),
        };
        // The server tests a subquery once, before any row. It cannot move a test of the whole row to
        // before the lock, as it would any other.
        let first = Vec::from_iter(lock.into_iter().chain([PauseKind::Row.call("its first row")]));
        let closing = format!(
            r#") "!locked" WHERE NOT (SELECT {}) AND CASE WHEN {} THEN "!locked" IS NULL ELSE true END "#,
            first.join(" OR "),
            PauseKind::Row.call("its next row"),
        );
        let end = self.end();
        // The rows that an OFFSET skips are locked too, so it goes to the outer query.
        let is_moved = self.find(&["offset"]).is_some() && self.find(&["ties"]).is_none();
        let Some(limit) = self.limit().filter(|_| is_moved) else {
            let at = self.all[end - 1].place.end;
            return vec![opening, (at..at, closing)];
        };
        let at = self.all[limit].place.start;
        if self.clause < limit {
            return vec![opening, (at..at, closing)];
        }
        let end = self.find(&["into"]).filter(|into| *into > self.clause).unwrap_or(end);
        let clause = &self.all[self.clause..end];
        let words = Vec::from_iter(clause.iter().map(|token| token.text)).join(" ");
        vec![opening, (at..at, words + &closing), (place_of(clause), String::new())]
    }
}
