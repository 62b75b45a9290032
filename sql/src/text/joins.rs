//! A pause between the locks on the parts of one joined row.

use std::collections::BTreeSet;
use std::ops::Range;

use itertools::Itertools;
use pg_escape::quote_literal;

use super::pause::HARNESS;
use super::tokens::{Token, word_at};

/// The words that can follow a table in FROM, and so are not its alias.
const AFTER_TABLE: [&str; 16] = [
    "join", "inner", "left", "right", "full", "cross", "natural", "on", "using", "where", "order",
    "for", "limit", "offset", "fetch", "into",
];

/// A table in FROM: its name as it is written, and the token by which the query calls it.
struct Source<'a, 'b> {
    table: String,
    alias: &'a Token<'b>,
}

/// The source that begins at this position, if it is one of the `tables`.
fn source<'a, 'b>(
    all: &'a [Token<'b>],
    first: usize,
    tables: &BTreeSet<String>,
) -> Option<Source<'a, 'b>> {
    let last = first + 2 * usize::from(word_at(all, first + 1) == ".");
    all.get(last)?.name().filter(|name| tables.contains(*name))?;
    let alias = last + 1 + usize::from(word_at(all, last + 1) == "as");
    let has_alias = all.get(alias)?.name().is_some() && !AFTER_TABLE.contains(&word_at(all, alias));
    let alias = if has_alias { alias } else { last };
    let table = all[first..=last].iter().map(|token| token.text).collect();
    (word_at(all, alias + 1) != "(").then_some(Source { table, alias: &all[alias] })
}

/// The edit that has the `first` column of a query make a `call`, if it is a table's column or all of
/// those. The server works that out after the sort and before the lock, unless the `order` names it.
fn call_in_column(
    all: &[Token<'_>],
    first: usize,
    order: &[Token<'_>],
    call: &str,
) -> Option<(Range<usize>, String)> {
    let [table, dot, column, next] = all.get(first..first + 4)? else { return None };
    let name = if next.word() == "as" { all.get(first + 4)? } else { column };
    let may_be_named = |three: &[Token<'_>]| {
        let is_bare = ["by", ","].contains(&three[0].word()) && three[2].word() != ".";
        is_bare
            && (column.word() == "*" || three[1].name().is_none_or(|key| Some(key) == name.name()))
    };
    let order = [order, &all[..1]].concat();
    (dot.word() == "."
        && [",", "from", "as"].contains(&next.word())
        && !order.windows(3).any(may_be_named))
    .then_some(())?;
    let (table_name, column_name) = (table.text, column.text);
    let value = format!("{table_name}.{column_name}");
    let text = match (column.word(), next.word()) {
        ("*", _) => format!("(CASE WHEN {call} THEN {value} END).*"),
        (_, "as") => format!("CASE WHEN {call} THEN {value} ELSE {value} END"),
        _ => format!("CASE WHEN {call} THEN {value} ELSE {value} END AS {column_name}"),
    };
    Some((table.place.start..column.place.end, text))
}

/// The edits that add a call to a query, which locks the parts of each row one by one.
///
/// `own` has the positions of its tokens outside any parentheses, and `clause` those of its locking
/// clause. The call is a last condition, unless the rows are sorted after their conditions are tested.
pub(super) fn pauses_in_join(
    all: &[Token<'_>],
    own: &[usize],
    clause: Range<usize>,
    tables: &BTreeSet<String>,
) -> Option<Vec<(Range<usize>, String)>> {
    let find =
        |words: &[&str]| own.iter().copied().find(|index| words.contains(&word_at(all, *index)));
    let is_from = |index: &usize| {
        word_at(all, *index) == "from" && word_at(all, index.wrapping_sub(1)) != "distinct"
    };
    let from = own.iter().copied().find(is_from)?;
    let ends = ["for", "limit", "offset", "fetch", "into"];
    let end =
        own.iter().copied().find(|index| *index > from && ends.contains(&word_at(all, *index)))?;
    let sources_end = find(&["where", "order"]).unwrap_or(end);
    let condition = find(&["where"]).filter(|index| (from..end).contains(index));
    let begins_source = |index: &usize| {
        *index == from
            || (from..sources_end).contains(index) && [",", "join"].contains(&word_at(all, *index))
    };
    let sources =
        own.iter().copied().filter(begins_source).map(|index| source(all, index + 1, tables));
    let sources = sources.collect::<Option<Vec<_>>>()?;
    let clause = &all[clause];
    let strength = clause.iter().position(|token| ["update", "share"].contains(&token.word()))? + 1;
    let is_option = |token: &&Token<'_>| ["nowait", "skip", "locked"].contains(&token.word());
    let locked = match word_at(clause, strength) {
        "of" => {
            let named =
                |token: &Token<'_>| sources.iter().find(|it| it.alias.name() == token.name());
            Vec::from_iter(clause[strength + 1..].iter().filter_map(named))
        }
        _ => Vec::from_iter(&sources),
    };
    // A WITH query could have a table's name.
    let is_plain = all.iter().all(|token| token.word() != "with")
        && clause.iter().filter(|token| token.word() == "for").count() == 1;
    (is_plain && locked.len() > 1).then_some(())?;
    let words = clause[..strength]
        .iter()
        .chain(clause.iter().filter(is_option))
        .map(|token| token.text)
        .join(" ");
    let columns =
        |name: &str| locked.iter().map(|it| format!("{}.{name}", it.alias.text)).join(", ");
    let call = format!(
        "{HARNESS}.lock_parts({}, ARRAY[{}], ARRAY[{}], ARRAY[{}], ARRAY[{}]) ",
        quote_literal(&words),
        locked.iter().map(|it| quote_literal(&it.table)).join(", "),
        columns("tableoid"),
        columns("ctid"),
        sources.iter().map(|it| format!("{}.ctid", it.alias.text)).join(", "),
    );
    if let Some(order) = find(&["order"]) {
        return call_in_column(all, find(&["select"])? + 1, &all[order..end], &call)
            .map(|edit| vec![edit]);
    }
    let at = all[end - 1].place.end;
    Some(match condition.map(|index| all[index].place.end) {
        Some(start) => vec![(start..start, " (".into()), (at..at, format!(") AND {call}"))],
        None => vec![(at..at, format!(" WHERE {call}"))],
    })
}
