//! Whether the order in which a query finds its rows can decide which of them are used, as with `LIMIT 1`.

use super::routine::body_statements;
use super::tokens::{Token, tokens, word_at};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Picking {
    /// It names a key, sorts by one, or uses all its rows.
    None,
    /// It gives its client several rows in no fixed order, or may have a limit of several.
    AmongSeveral,
    /// It takes one row.
    One,
    /// A function takes some, and the reply does not show how many.
    Unseen,
}

impl Picking {
    /// With so many rows in its reply, a statement may have had several to order.
    pub(crate) fn rows_to_show(self) -> usize {
        match self {
            Picking::None | Picking::AmongSeveral => 2,
            Picking::One => 1,
            Picking::Unseen => 0,
        }
    }
}

type IsKey<'a> = &'a dyn Fn(&str) -> bool;

fn has(all: &[Token<'_>], words: &[&str]) -> bool {
    all.iter().any(|token| words.contains(&token.word()))
}

/// Whether it sorts by a column that `is_key`, or compares such a column with one value.
fn is_settled(all: &[Token<'_>], is_key: IsKey<'_>) -> bool {
    let is_key = |token: &Token<'_>| token.name().is_some_and(is_key);
    let order = all.iter().skip_while(|token| token.word() != "order");
    let mut order =
        order.take_while(|token| !["limit", "fetch", "for", ")"].contains(&token.word()));
    let queries =
        all.iter().filter(|token| ["from", "join", "update", "or"].contains(&token.word()));
    let is_compared = |index: usize| {
        is_key(&all[index])
            && word_at(all, index + 1) == "="
            && !["any", "select"].contains(&word_at(all, index + 2))
    };
    let is_one_table = queries.count()
        - usize::from(
            all.windows(2).any(|pair| [pair[0].word(), pair[1].word()] == ["for", "update"]),
        )
        == 1;
    order.any(is_key) || is_one_table && (0..all.len()).any(is_compared)
}

/// The count after its first LIMIT or FETCH FIRST.
fn limit<'a, 'b>(all: &'a [Token<'b>]) -> Option<&'a Token<'b>> {
    let is_limit = |index: &usize| {
        matches!(
            [word_at(all, index - 1), word_at(all, *index)],
            [_, "limit"] | ["fetch", "first" | "next"]
        )
    };
    all[(1..all.len()).find(is_limit)? + 1..].iter().find(|token| token.word() != "(")
}

pub(crate) fn picking(sql: &str, is_key: IsKey<'_>) -> Picking {
    let all = tokens(sql).unwrap_or_default();
    match limit(&all) {
        _ if is_settled(&all, is_key) => Picking::None,
        Some(count) if ["1", "'1'", "row"].contains(&&*count.text.to_lowercase()) => Picking::One,
        Some(_) => Picking::AmongSeveral,
        None if ["select", "with", "table"].contains(&word_at(&all, 0))
            && word_at(&all, 1) != "from" =>
        {
            Picking::AmongSeveral
        }
        None => Picking::None,
    }
}

/// Whether some statement of a body has a limit, or selects INTO a variable, and may have several rows to take.
pub(crate) fn picks_in_body(language: &str, body: &str, is_key: IsKey<'_>) -> bool {
    body_statements(language, body).into_iter().filter_map(|place| tokens(&body[place])).any(
        |all| {
            let takes_first = word_at(&all, 0) == "select"
                && has(&all, &["into"])
                && has(&all, &["from"])
                && !has(&all, &["strict", "count", "sum", "min", "max", "exists"]);
            (takes_first || limit(&all).is_some()) && !is_settled(&all, is_key)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_picks_unless_a_key_settles_its_rows() {
        let of = |rest: &str| picking(&format!("SELECT * FROM t {rest}"), &|name| name == "id");
        let one =
            ["LIMIT 1", "ORDER BY n LIMIT '1'", "WHERE id = ANY ('{1,2}') FETCH FIRST ROW ONLY"];
        assert_eq!(one.map(of), [Picking::One; 3]);
        assert_eq!(["", "LIMIT 21"].map(of), [Picking::AmongSeveral; 2]);
        assert_eq!(
            ["ORDER BY n, id LIMIT 1", r#"WHERE t."id" = 2 LIMIT 1 FOR UPDATE"#].map(of),
            [Picking::None; 2]
        );
        let update = "UPDATE t SET n = 1 WHERE id = (SELECT id FROM t LIMIT 1)";
        assert_eq!(picking(update, &|name| name == "id"), Picking::One);
    }

    #[test]
    fn a_body_picks_by_a_limit_or_by_into() {
        let picks = |query: &str| {
            picks_in_body("plpgsql", &format!("BEGIN {query}; END"), &|name| name == "id")
        };
        assert_eq!(["SELECT id INTO x FROM t", "PERFORM FROM t LIMIT 2"].map(picks), [true; 2]);
        assert_eq!(
            ["SELECT n INTO x FROM t WHERE id = y", "SELECT sum(n) INTO x FROM t"].map(picks),
            [false; 2]
        );
    }
}
