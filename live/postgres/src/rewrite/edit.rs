//! Changing the locks and the isolation level in SQL.

use std::ops::Range;

use itertools::Itertools;
use sqlparser::ast::{SetExpr, Statement, TableFactor};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::pause::HARNESS;
use super::tokens::{Kind, Token, one_line, place_of, spliced, statements, tokens, word_at};
use crate::isolation::Isolation;

/// A statement that does nothing, and has no rows.
pub(crate) const NOTHING: &str = "UNLISTEN dropped_statement";

fn parse(sql: &str) -> Option<Statement> {
    let mut all = Parser::parse_sql(&PostgreSqlDialect {}, sql).ok()?;
    all.pop().filter(|_| all.is_empty())
}

/// `sql` on one line with `?` for each constant, so that one statement of some code has one shape.
pub(crate) fn shape(sql: &str) -> String {
    let all = tokens(sql).unwrap_or_default();
    let is_constant = |token: &&Token<'_>| {
        matches!(token.kind, Kind::Literal(_) | Kind::Parameter(_))
            || token.text.starts_with(|c: char| c.is_ascii_digit())
    };
    one_line(&spliced(
        sql,
        all.iter().filter(is_constant).map(|token| (token.place.clone(), "?".into())),
    ))
}

/// Whether a COMMIT or a ROLLBACK ends in AND CHAIN.
pub(crate) fn chains(all: &[Token<'_>]) -> bool {
    all.windows(2).any(|pair| [pair[0].word(), pair[1].word()] == ["and", "chain"])
}

/// The places of the queries in `sql` that FOR UPDATE would make lock rows of a table: itself and its
/// subqueries. It may be in PL/pgSQL.
pub(crate) fn lockable_queries(sql: &str) -> Vec<Range<usize>> {
    let all = tokens(sql).unwrap_or_default();
    let Some(&all) = statements(&all).first() else { return Vec::new() };
    let (mut queries, mut open, mut named) = (vec![all], Vec::new(), Vec::new());
    for (index, token) in all.iter().enumerate() {
        match token.word() {
            "(" => open.push(index + 1),
            ")" => queries.extend(open.pop().map(|first| &all[first..index])),
            _ => {}
        }
    }
    queries.retain(|query| ["select", "with", "perform"].contains(&word_at(query, 0)));
    // FOR UPDATE passes over a query that WITH has named.
    for query in queries.iter().filter(|query| word_at(query, 0) == "with") {
        if let Some(Statement::Query(query)) = parse(&as_plain_query(sql, query)) {
            let tables = query.with.into_iter().flat_map(|with| with.cte_tables);
            named.extend(tables.map(|table| table.alias.name.to_string()));
        }
    }
    let can_lock = |query: &[Token<'_>]| {
        let Some(Statement::Query(query)) = parse(&as_plain_query(sql, query)) else {
            return false;
        };
        let SetExpr::Select(select) = &*query.body else { return false };
        let mut sources = select.from.iter().flat_map(|from| {
            [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
        });
        let is_table = |source: &TableFactor| matches!(source, TableFactor::Table { name, args: None, .. } if !named.contains(&name.to_string()));
        sources.any(is_table) && select.distinct.is_none() && query.locks.is_empty()
    };
    queries.into_iter().filter(|query| can_lock(query)).map(place_of).collect()
}

/// `sql` with FOR UPDATE after each of its lockable queries that `is_meant`, if there is one.
pub(crate) fn with_for_update(sql: &str, is_meant: &dyn Fn(&str) -> bool) -> Option<String> {
    let meant = lockable_queries(sql).into_iter().filter(|place| is_meant(&sql[place.clone()]));
    let ends = Vec::from_iter(meant.map(|place| place.end).sorted());
    ends.first()?;
    Some(spliced(sql, ends.into_iter().map(|end| (end..end, " FOR UPDATE".into()))))
}

/// A query of PL/pgSQL as SQL: with SELECT for PERFORM, and without `INTO [STRICT] target, …`.
fn as_plain_query(sql: &str, all: &[Token<'_>]) -> String {
    let perform = (word_at(all, 0) == "perform").then(|| (all[0].place.clone(), "SELECT".into()));
    let into = all.iter().position(|token| token.word() == "into").and_then(|first| {
        let mut last = first + 1 + usize::from(word_at(all, first + 1) == "strict");
        while [",", "."].contains(&word_at(all, last + 1)) {
            last += 2;
        }
        Some((place_of(all.get(first..=last)?), String::new()))
    });
    let Range { start, end } = place_of(all);
    let [before, after] = [0..start, end..sql.len()].map(|place| (place, String::new()));
    spliced(sql, [before].into_iter().chain(perform).chain(into).chain([after]))
}

/// `sql` with this level in place of the one that it sets, if it sets one. The SQL parser lacks some
/// of a transaction's modes, such as NOT DEFERRABLE, so this follows PostgreSQL's grammar itself.
pub(crate) fn at_level(sql: &str, level: Isolation) -> Option<String> {
    let all = tokens(sql)?;
    ["begin", "start", "set"].contains(&word_at(&all, 0)).then_some(())?;
    if all.iter().take(3).any(|token| token.name() == Some("transaction_isolation")) {
        return Some(format!("SET TRANSACTION ISOLATION LEVEL {}", level.sql().to_uppercase()));
    }
    let is_named =
        |words: &[Token<'_>]| [words[0].word(), words[1].word()] == ["isolation", "level"];
    let place = |first: usize| {
        let length = if word_at(&all, first) == "serializable" { 1 } else { 2 };
        Some((place_of(all.get(first..first + length)?), level.sql().to_uppercase()))
    };
    let edits = Vec::from_iter(all.windows(2).positions(is_named).filter_map(|at| place(at + 2)));
    (!edits.is_empty()).then(|| spliced(sql, edits))
}

/// Reads the locking clause that `tokens` begin with, and gives its length. The SQL parser knows
/// only two of the four strengths, and none of PL/pgSQL, so this follows PostgreSQL's grammar itself:
/// `FOR {UPDATE | NO KEY UPDATE | SHARE | KEY SHARE} [OF table, …] [NOWAIT | SKIP LOCKED]`.
pub(super) fn locking_clause(tokens: &[Token<'_>]) -> Option<usize> {
    let mut length = match [0, 1, 2, 3].map(|index| word_at(tokens, index)) {
        ["for", "update" | "share", ..] => 2,
        ["for", "key", "share", _] => 3,
        ["for", "no", "key", "update"] => 4,
        _ => return None,
    };
    while ["of", ","].contains(&word_at(tokens, length)) {
        length += 2;
    }
    Some(match word_at(tokens, length) {
        "nowait" => length + 1,
        "skip" => length + 2,
        _ => length,
    })
}

/// `sql` without its locking clauses, if it has any.
pub(crate) fn without_locking_clauses(sql: &str) -> Option<String> {
    let all = tokens(sql)?;
    let clause = |index| {
        Some((place_of(all.get(index..index + locking_clause(&all[index..])?)?), String::new()))
    };
    let edits = Vec::from_iter((0..all.len()).filter_map(clause));
    (!edits.is_empty()).then(|| spliced(sql, edits))
}

/// `sql` without its table lock or its advisory locks, if it has any. A call stays a call, so that
/// the statement keeps its parameters and its columns. `nothing` stands in for LOCK.
pub(crate) fn without_locks(sql: &str, nothing: &str) -> Option<String> {
    let all = tokens(sql)?;
    if word_at(&all, 0) == "lock" {
        return Some(nothing.into());
    }
    let stand_in = |(place, name): (_, &str)| {
        let name = if name.starts_with("pg_try_") { "try_no_lock" } else { "no_lock" };
        (place, format!("{HARNESS}.{name}("))
    };
    let edits = Vec::from_iter(calls(&all, is_advisory_lock).into_iter().map(stand_in));
    (!edits.is_empty()).then(|| spliced(sql, edits))
}

pub(super) fn is_advisory_lock(name: &str) -> bool {
    name.contains("advisory_") && name.starts_with("pg_") && !name.contains("unlock")
}

/// Each call of a function that `is_meant`: its place from any schema to the opening parenthesis, and its name.
pub(super) fn calls<'a>(
    all: &'a [Token<'_>],
    is_meant: fn(&str) -> bool,
) -> Vec<(Range<usize>, &'a str)> {
    let call = |index: usize| {
        let name = word_at(all, index);
        let is_qualified = word_at(all, index.wrapping_sub(1)) == ".";
        let first = if is_qualified { index.saturating_sub(2) } else { index };
        (is_meant(name) && word_at(all, index + 1) == "(")
            .then(|| (place_of(&all[first..=index + 1]), name))
    };
    (0..all.len()).filter_map(call).collect()
}
