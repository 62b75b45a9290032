//! Having a function's body report each statement that it runs and what that has read, for a trace to show.

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pg_escape::quote_literal;

use super::pause::HARNESS;
use super::tokens::{Token, word_at};
use crate::wire::message::{Message, field};

/// The SQLSTATE of the notice that carries a report.
pub(crate) const REPORT: &str = "RP003";

/// A function takes at most 100 arguments, and a trace has room for fewer.
const MAX_VARIABLES: usize = 20;

/// An expression that reports a statement which is about to run, and is false. The text is encoded, so that no later edit changes it.
pub(super) fn of_statement(text: &str) -> String {
    format!("{HARNESS}.report('{}', '')", utf8_percent_encode(text, NON_ALPHANUMERIC))
}

/// The same for the variables that a statement of PL/pgSQL has just set, if it sets any.
pub(super) fn of_variables(statement: &[Token<'_>]) -> Option<String> {
    let names = variables(statement);
    let pattern = names.iter().map(|(name, _)| name.replace('%', "%%") + " = %L").join(", ");
    (!names.is_empty()).then(|| {
        format!(
            "{HARNESS}.report('', pg_catalog.format({}, {}))",
            quote_literal(&pattern),
            names.iter().map(|(_, expression)| expression).join(", ")
        )
    })
}

/// Each as it is written, and as an expression that cannot fail.
fn variables(all: &[Token<'_>]) -> Vec<(String, String)> {
    let (mut depth, mut first) = (0, None);
    for (index, token) in all.iter().enumerate() {
        depth += i32::from(token.word() == "(") - i32::from(token.word() == ")");
        let is_table = ["insert", "merge"].contains(&word_at(all, index.wrapping_sub(1)));
        if depth == 0 && token.word() == "into" && !is_table {
            first = Some(index + 1 + usize::from(word_at(all, index + 1) == "strict"));
        }
    }
    let after_name = if word_at(all, 1) == "." { 3 } else { 1 };
    let Some(first) = first.or([":=", "="].contains(&word_at(all, after_name)).then_some(0)) else {
        return Vec::new();
    };
    let mut last = first;
    while [",", "."].contains(&word_at(all, last + 1)) {
        last += 2;
    }
    let names = all.get(first..=last).unwrap_or_default().split(|token| token.word() == ",");
    // A field of any other record can have another type in the next call than the expression has been planned with.
    let names = names.filter(|name| name.len() == 1 || ["new", "old"].contains(&word_at(name, 0)));
    // A variable can have the name of a keyword.
    let quoted = |token: &Token<'_>| {
        token.name().map_or(token.text.into(), |name| format!("\"{}\"", name.replace('"', "\"\"")))
    };
    let both = |name: &[Token<'_>]| {
        (name.iter().map(|token| token.text).collect(), name.iter().map(quoted).collect())
    };
    names.take(MAX_VARIABLES).map(both).collect()
}

/// A line for each statement that these `reports` are of.
pub(crate) fn lines(reports: &[Message]) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for report in reports {
        match (report.field(field::MESSAGE), lines.last_mut()) {
            (text, Some(last)) if text.is_empty() => {
                *last += &format!(" → {}", report.field(field::DETAIL))
            }
            (text, None) if text.is_empty() => {
                lines.push(format!("→ {}", report.field(field::DETAIL)))
            }
            (text, _) => lines.push(percent_decode_str(&text).decode_utf8_lossy().into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::tokens::tokens;

    #[test]
    fn only_a_variable_is_taken_for_one() {
        let of = |sql| variables(&tokens(sql).unwrap()).into_iter().map(|(_, it)| it).collect_vec();
        assert_eq!(
            of("SELECT a, b INTO STRICT order, r.v, NEW.path FROM t;"),
            [r#""order""#, r#""new"."path""#]
        );
        assert_eq!(of("INSERT INTO t VALUES (1) RETURNING id INTO made;"), [r#""made""#]);
        assert_eq!(of("total := (SELECT sum(a) FROM t);"), [r#""total""#]);
        assert!(of("INSERT INTO t VALUES (1);").is_empty());
        assert_eq!(of(&format!("SELECT 1 INTO {}z;", "a, ".repeat(100))).len(), MAX_VARIABLES);
    }
}
