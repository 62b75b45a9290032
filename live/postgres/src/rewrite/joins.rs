//! A pause between the locks on the parts of one joined row.
//!
//! The server takes those locks with no call of ours between them. So the query's first column gets a
//! call that takes them first. The server works a column out after all conditions and any sort, just
//! before it locks the row.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use pg_escape::{quote_identifier, quote_literal};

use super::pause::HARNESS;
use super::tokens::{Token, place_of, word_at};

/// The columns of each table that a statement may name.
pub(crate) type ColumnNames = BTreeMap<String, Vec<String>>;

type Edit = (Range<usize>, String);

/// The words that can follow a table in FROM, and so are not its alias.
const AFTER_TABLE: [&str; 16] = [
    "join", "inner", "left", "right", "full", "cross", "natural", "on", "using", "where", "order",
    "for", "limit", "offset", "fetch", "into",
];

/// A named item in FROM.
struct Source<'a, 'b> {
    name: &'a [Token<'b>],
    /// What the query calls it.
    alias: &'a Token<'b>,
}

/// A locking query that may lock several parts of a row.
pub(super) struct Join<'a, 'b> {
    all: &'a [Token<'b>],
    /// The positions of its tokens outside any parentheses.
    own: &'a [usize],
    /// Those from its FROM to the end of its sources, and the position after its conditions and its order.
    from: Range<usize>,
    end: usize,
    /// `None` for a subquery or a function.
    sources: Vec<Option<Source<'a, 'b>>>,
    /// The positions of the sources in the order in which they are locked, each with its locking clause.
    locked: Vec<(usize, String)>,
}

fn source<'a, 'b>(all: &'a [Token<'b>], mut first: usize) -> Option<Source<'a, 'b>> {
    while word_at(all, first) == "(" {
        first += 1;
    }
    let last = first + 2 * usize::from(word_at(all, first + 1) == ".");
    let alias = last + 1 + usize::from(word_at(all, last + 1) == "as");
    let has_alias = all.get(alias)?.name().is_some() && !AFTER_TABLE.contains(&word_at(all, alias));
    let alias = if has_alias { alias } else { last };
    let is_plain = !["select", "lateral", "values", "only"].contains(&word_at(all, first));
    (is_plain && word_at(all, alias + 1) != "(")
        .then(|| Source { name: &all[first..=last], alias: &all[alias] })
}

/// The position of the first token of each source among these, which begin with FROM.
fn starts_of_sources(all: &[Token<'_>], from: Range<usize>) -> Vec<usize> {
    // For each open parenthesis, whether it only groups joins.
    let (mut open, mut starts) = (Vec::new(), vec![from.start + 1]);
    for index in from {
        match word_at(all, index) {
            "(" => open.push(
                word_at(all, index + 1) != "select"
                    && ["from", "join", ",", "("].contains(&word_at(all, index - 1)),
            ),
            ")" => drop(open.pop()),
            "," if open.is_empty() => starts.push(index + 1),
            "join" if open.iter().all(|groups| *groups) => starts.push(index + 1),
            _ => {}
        }
    }
    starts
}

impl<'a, 'b> Join<'a, 'b> {
    /// `clause` has the positions of the query's locking clauses.
    pub(super) fn new(
        all: &'a [Token<'b>],
        own: &'a [usize],
        clause: Range<usize>,
    ) -> Option<Self> {
        let is_from = |index: &usize| {
            word_at(all, *index) == "from" && word_at(all, index.wrapping_sub(1)) != "distinct"
        };
        let from = own.iter().copied().find(is_from)?;
        let after = |words: &[&str]| {
            own.iter().copied().find(|index| *index > from && words.contains(&word_at(all, *index)))
        };
        let end = after(&["for", "limit", "offset", "fetch", "into"])?;
        let from = from..after(&["where", "order"]).unwrap_or(end);
        let sources = Vec::from_iter(
            starts_of_sources(all, from.clone()).into_iter().map(|first| source(all, first)),
        );
        let mut locked = Vec::new();
        for clause in all[clause].split(|token| token.word() == "for").skip(1) {
            let strength =
                clause.iter().position(|token| ["update", "share"].contains(&token.word()))? + 1;
            let options =
                clause.iter().filter(|token| ["nowait", "skip", "locked"].contains(&token.word()));
            let words = format!(
                "FOR {}",
                clause[..strength].iter().chain(options).map(|token| token.text).join(" ")
            );
            let named = |token: &Token<'_>| {
                sources.iter().position(|source| {
                    source.as_ref().is_some_and(|source| source.alias.name() == token.name())
                })
            };
            let positions = match word_at(clause, strength) {
                "of" => Vec::from_iter(clause[strength + 1..].iter().filter_map(named)),
                _ => Vec::from_iter(0..sources.len()),
            };
            locked.extend(positions.into_iter().map(|position| (position, words.clone())));
        }
        (locked.len() > 1).then_some(Join { all, own, from, end, sources, locked })
    }

    /// The edits that add the pauses, unless some part is not known to be a table.
    pub(super) fn pauses(&self, tables: &ColumnNames) -> Option<Vec<Edit>> {
        let parts = self.locked.iter().map(|(position, _)| Some(self.table(*position, tables)?.0));
        let parts = parts.collect::<Option<Vec<_>>>()?;
        let column =
            |name: &str| parts.iter().map(|part| format!("{}.{name}", part.alias.text)).join(", ");
        let name = |part: &&Source<'_, '_>| {
            quote_literal(&String::from_iter(part.name.iter().map(|token| token.text)))
        };
        let call = format!(
            "{HARNESS}.lock_parts(ARRAY[{}], ARRAY[{}], ARRAY[{}], ARRAY[{}])",
            self.locked.iter().map(|(_, clause)| quote_literal(clause)).join(", "),
            parts.iter().map(name).join(", "),
            column("tableoid"),
            column("ctid"),
        );
        self.in_first_column(&call, tables).or_else(|| self.in_condition(&call))
    }

    /// A source with its columns, if it is a table. A WITH query could have a table's name.
    fn table<'t>(
        &self,
        position: usize,
        tables: &'t ColumnNames,
    ) -> Option<(&Source<'a, 'b>, &'t [String])> {
        let source = self.sources[position].as_ref()?;
        let name = source.name.last()?.name()?;
        let defines = |three: &[Token<'_>]| {
            ["with", "recursive", ","].contains(&three[0].word())
                && three[1].name() == Some(name)
                && ["as", "("].contains(&three[2].word())
        };
        let is_hidden =
            self.all.iter().any(|token| token.word() == "with") && self.all.windows(3).any(defines);
        Some((source, tables.get(name).filter(|_| !is_hidden)?))
    }

    fn find(&self, words: &[&str]) -> Option<usize> {
        self.own.iter().copied().find(|index| words.contains(&word_at(self.all, *index)))
    }

    /// Each column that a star stands for, as its value and its name. `alias` is what comes before the star.
    fn expanded(
        &self,
        alias: Option<&Token<'_>>,
        tables: &ColumnNames,
    ) -> Option<Vec<(String, String)>> {
        let merges = self.all[self.from.clone()]
            .iter()
            .any(|token| ["using", "natural"].contains(&token.word()));
        let is_meant = |position: &usize| {
            alias.is_none_or(|alias| {
                self.sources[*position]
                    .as_ref()
                    .is_some_and(|source| source.alias.name() == alias.name())
            })
        };
        let mut columns = Vec::new();
        for position in (0..self.sources.len()).filter(is_meant) {
            let (source, names) =
                self.table(position, tables).filter(|_| alias.is_some() || !merges)?;
            let column = |name: &String| {
                (format!("{}.{}", source.alias.text, quote_identifier(name)), name.clone())
            };
            columns.extend(names.iter().map(column));
        }
        Some(columns)
    }

    fn in_first_column(&self, call: &str, tables: &ColumnNames) -> Option<Vec<Edit>> {
        let verb = self.find(&["select", "perform"])?;
        let ends = |index: &usize| {
            *index > verb && [",", "into", "from"].contains(&word_at(self.all, *index))
        };
        let item = &self.all[verb + 1..self.own.iter().copied().find(ends)?];
        let text = |tokens: &[Token<'_>]| tokens.iter().map(|token| token.text).join(" ");
        let columns = match item {
            [star] if star.word() == "*" => self.expanded(None, tables)?,
            [alias, _, star] if star.word() == "*" => self.expanded(Some(alias), tables)?,
            [number] if number.text.parse::<u32>().is_ok() => vec![(text(item), "?column?".into())],
            [name] => vec![(text(item), name.name()?.into())],
            [_, dot, name] if dot.word() == "." => vec![(text(item), name.name()?.into())],
            [value @ .., word, name] if word.word() == "as" && value.len() <= 3 => {
                vec![(text(value), name.name()?.into())]
            }
            _ => return None,
        };
        let ((value, name), rest) = columns.split_first()?;
        let first = format!(
            "CASE WHEN {call} THEN {value} ELSE {value} END AS \"{}\"",
            name.replace('"', "\"\"")
        );
        let mut edits = vec![(
            place_of(item),
            [&first].into_iter().chain(rest.iter().map(|(value, _)| value)).join(", "),
        )];
        // A sort by that column would make the call too early.
        let order = self.find(&["order"]).unwrap_or(self.end);
        for &index in self.own.iter().filter(|index| (order + 2..self.end).contains(index)) {
            let (key, next) = (&self.all[index], word_at(self.all, index + 1));
            let is_whole = ["by", ","].contains(&word_at(self.all, index - 1))
                && (index + 1 == self.end
                    || [",", "asc", "desc", "nulls", "using"].contains(&next));
            if is_whole && (key.text == "1" || key.name() == Some(name)) {
                value.contains('.').then_some(())?;
                edits.push((key.place.clone(), value.clone()));
            }
        }
        Some(edits)
    }

    /// A last condition serves too, if the server tests it last and then locks the row at once. It would
    /// not with a sort, a subquery, or a source that the call does not name.
    fn in_condition(&self, call: &str) -> Option<Vec<Edit>> {
        let is_late = |token: &Token<'_>| ["select", "order"].contains(&token.word());
        (self.locked.len() == self.sources.len()
            && !self.all[self.from.start..self.end].iter().any(is_late))
        .then_some(())?;
        let at = self.all[self.end - 1].place.end;
        Some(match Some(&self.all[self.from.end]).filter(|token| token.word() == "where") {
            Some(word) => vec![
                (word.place.end..word.place.end, " (".into()),
                (at..at, format!(") AND {call} ")),
            ],
            None => vec![(at..at, format!(" WHERE {call} "))],
        })
    }
}
