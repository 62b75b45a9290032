//! The columns that an UPDATE sets.

use itertools::Itertools;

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

/// `sql` with only the `kept` assignments. Another that has a parameter moves into a condition that is always true, since
/// the server takes the parameter's type from it. To set its column to itself would fire the column's triggers.
pub(super) fn with_only(sql: &str, kept: &[String]) -> Option<String> {
    let all = tokens(sql)?;
    let (table, found) = assignments(&all)?;
    let list = place_of(found.first()?).start..place_of(found.last()?).end;
    let (kept, others): (Vec<_>, Vec<_>) = found
        .into_iter()
        .partition(|one| kept.iter().any(|column| Some(&**column) == one[0].name()));
    let typed = others.iter().filter_map(|one| {
        let (value, column) = (&sql[place_of(&one[2..])], one[0].text);
        value.contains('$').then(|| {
            format!(" (true OR CASE WHEN false THEN {value} ELSE {table}.{column} END IS NULL) AND")
        })
    });
    let typed = String::from_iter(typed);
    let mut edits = vec![(list.clone(), kept.iter().map(|one| &sql[place_of(one)]).join(", "))];
    if !typed.is_empty() {
        let mut depth = 0;
        let clause = all.iter().filter(|token| token.place.start >= list.end).find(|token| {
            depth += i32::from(token.word() == "(") - i32::from(token.word() == ")");
            depth == 0 && ["where", "returning", ";"].contains(&token.word())
        });
        edits.push(match clause {
            Some(token) if token.word() == "where" => {
                (token.place.end..token.place.end, typed + " ")
            }
            _ => {
                let at = clause.map_or(place_of(&all).end, |token| token.place.start);
                (at..at, format!(" WHERE{typed} true "))
            }
        });
    }
    (!kept.is_empty() && !others.is_empty()).then(|| spliced(sql, edits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_other_columns_are_not_set_and_their_parameters_keep_a_type() {
        let sql =
            "UPDATE page p SET a = f(1, 2), \"B\" = $1, c = x IS DISTINCT FROM y WHERE id = $2";
        assert_eq!(columns_set(sql), ["a", "B", "c"]);
        assert_eq!(
            with_only(sql, &["c".into()]).unwrap(),
            "UPDATE page p SET c = x IS DISTINCT FROM y WHERE (true OR CASE WHEN false THEN $1 ELSE p.\"B\" END IS NULL) AND  id = $2"
        );
        assert_eq!(
            with_only("UPDATE t SET a = $1, b = 2", &["b".into()]).unwrap(),
            "UPDATE t SET b = 2 WHERE (true OR CASE WHEN false THEN $1 ELSE t.a END IS NULL) AND true "
        );
        assert!(columns_set("UPDATE page SET (a, b) = (1, 2)").is_empty());
    }
}
