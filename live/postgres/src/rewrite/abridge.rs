//! A statement for a short trace: without an object mapper's qualifiers, and with few of its columns.

use std::collections::HashSet;
use std::ops::Range;

use itertools::Itertools;
use reparent_scenarios::abridged_to;

use super::tokens::{Kind, Token, tokens};

/// A list of columns that has more is cut down to those that matter.
const FEW_COLUMNS: usize = 4;
const MAX_CHARACTERS: usize = 120;

fn words(all: &[Token<'_>]) -> String {
    let mut text = String::new();
    for (index, token) in all.iter().enumerate() {
        if index > 0 && all[index - 1].place.end < token.place.start {
            text.push(' ');
        }
        let is_qualifier = |at: usize| {
            matches!(all[at].kind, Kind::Quoted(_))
                && all.get(at + 1).is_some_and(|next| next.word() == ".")
        };
        match &token.kind {
            _ if is_qualifier(index) || index > 0 && is_qualifier(index - 1) => {}
            Kind::Quoted(name) => text += &pg_escape::quote_identifier(name),
            _ => text += token.text,
        }
    }
    text
}

/// Where a statement has its selected or assigned columns, and each of those.
pub(crate) fn column_list<'a, 'b>(all: &'a [Token<'b>]) -> (Range<usize>, Vec<&'a [Token<'b>]>) {
    let mut depth = 0;
    let outer = all.iter().map(|token| {
        depth += i32::from(token.word() == "(") - i32::from(token.word() == ")");
        if depth == 0 { token.word() } else { "" }
    });
    let outer = outer.collect_vec();
    let start = outer
        .iter()
        .position(|word| ["select", "set"].contains(word))
        .map_or(all.len(), |at| at + 1);
    let end = (start..all.len())
        .find(|at| ["from", "where", "returning"].contains(&outer[*at]))
        .unwrap_or(all.len());
    let bounds = [start - usize::from(start > 0)]
        .into_iter()
        .chain((start..end).filter(|at| outer[*at] == ","))
        .chain([end]);
    (
        start..end,
        bounds.tuple_windows().filter_map(|(before, after)| all.get(before + 1..after)).collect(),
    )
}

/// `sql` with only those of its selected or assigned columns that `matter`, if it has many.
pub(crate) fn abridged_sql(sql: &str, matter: &HashSet<String>) -> String {
    let all = tokens(sql).unwrap_or_default();
    let (Range { start, end }, items) = column_list(&all);
    let text = if items.len() > FEW_COLUMNS {
        let names = |item: &&[Token<'_>]| {
            item.iter().filter_map(Token::name).any(|name| matter.contains(name))
        };
        let kept = items.into_iter().filter(names).map(words).chain(["…".into()]).join(", ");
        format!("{} {kept} {}", words(&all[..start]), words(&all[end..]))
    } else {
        words(&all)
    };
    abridged_to(text.trim_end(), MAX_CHARACTERS).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_keeps_the_columns_that_matter() {
        let abridged = |sql| abridged_sql(sql, &HashSet::from(["path".into()]));
        assert_eq!(
            abridged(r#"SELECT "t"."id", "t"."path", a, f(b, c), d FROM "t" WHERE "t"."id" = 1"#),
            "SELECT path, … FROM t WHERE id = 1"
        );
        assert_eq!(
            abridged("UPDATE t SET a = 1, path = 'x', b = 2, c = 3, d = 4"),
            "UPDATE t SET path = 'x', …"
        );
        assert_eq!(
            ["SELECT a, b FROM t", "COMMIT", ""].map(abridged),
            ["SELECT a, b FROM t", "COMMIT", ""]
        );
    }
}
