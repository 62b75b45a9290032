//! The columns that an UPDATE sets.

use super::tokens::{Token, place_of, spliced, tokens, word_at};

/// The name by which an UPDATE knows its table, and each `column = expression` of its SET.
fn assignments<'a, 'b>(all: &'a [Token<'b>]) -> Option<(&'b str, Vec<&'a [Token<'b>]>)> {
    let set = all
        .iter()
        .position(|token| token.word() == "set")
        .filter(|_| word_at(all, 0) == "update")?;
    let (mut depth, mut first, mut found) = (0, set + 1, Vec::new());
    for index in set + 1..=all.len() {
        let word = word_at(all, index);
        depth += i32::from(["(", "["].contains(&word)) - i32::from([")", "]"].contains(&word));
        let is_clause = ["from", "where", "returning", ";"].contains(&word)
            && word_at(all, index - 1) != "distinct";
        let is_end = index == all.len() || depth == 0 && is_clause;
        if is_end || depth == 0 && word == "," {
            found.push(&all[std::mem::replace(&mut first, index + 1)..index]);
        }
        if is_end {
            break;
        }
    }
    found
        .iter()
        .all(|one| one.len() > 2 && word_at(one, 1) == "=")
        .then_some((all[set - 1].text, found))
}

/// The columns that `sql` sets, if it is an UPDATE that names each by itself.
pub(crate) fn columns_set(sql: &str) -> Vec<String> {
    let all = tokens(sql).unwrap_or_default();
    let found = assignments(&all).into_iter().flat_map(|(_, found)| found);
    found.filter_map(|one| one[0].name().map(String::from)).collect()
}

/// `sql` with each column but the `kept` set to what it already has. An expression stays, since its parameters get their types from it.
pub(super) fn with_only(sql: &str, kept: &[String]) -> Option<String> {
    let all = tokens(sql)?;
    let (table, found) = assignments(&all)?;
    let others =
        found.into_iter().filter(|one| !kept.iter().any(|column| Some(&**column) == one[0].name()));
    let edits = Vec::from_iter(others.map(|one| {
        let (place, own) = (place_of(&one[2..]), format!("{table}.{}", one[0].text));
        let has_parameter = sql[place.clone()].contains('$');
        let value = if has_parameter {
            format!("CASE WHEN false THEN {} ELSE {own} END", &sql[place.clone()])
        } else {
            own
        };
        (place, value)
    }));
    (!edits.is_empty()).then(|| spliced(sql, edits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_other_columns_keep_their_values() {
        let sql =
            "UPDATE page p SET a = f(1, 2), \"B\" = $1, c = x IS DISTINCT FROM y WHERE id = $2";
        assert_eq!(columns_set(sql), ["a", "B", "c"]);
        assert_eq!(
            with_only(sql, &["c".into()]).unwrap(),
            "UPDATE page p SET a = p.a, \"B\" = CASE WHEN false THEN $1 ELSE p.\"B\" END, c = x IS DISTINCT FROM y WHERE id = $2"
        );
        assert!(columns_set("UPDATE page SET (a, b) = (1, 2)").is_empty());
    }
}
