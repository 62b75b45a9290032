//! Edits that lead a statement to the simulated clock, timeouts and transaction ids.
//!
//! A function such as `now()` is replaced in the database. A keyword, a parameter or a system column
//! cannot be, so each is written as something that can.

use std::ops::Range;

use pg_escape::quote_literal;

use super::pause::HARNESS;
use super::tokens::{Kind, Token, spliced, tokens, word_at};

/// Each keyword that reads the clock, and its type.
const KEYWORDS: [(&str, &str); 5] = [
    ("current_timestamp", "timestamptz"),
    ("localtimestamp", "timestamp"),
    ("current_time", "timetz"),
    ("localtime", "time"),
    ("current_date", "date"),
];

/// Each string that the server takes for a time, and what gives that time.
const SPECIAL_TIMES: [(&str, &str); 5] = [
    ("now", "now()"),
    ("now()", "now()"),
    ("today", "now()::date"),
    ("tomorrow", "(now()::date + 1)"),
    ("yesterday", "(now()::date - 1)"),
];

const TIMEOUTS: [&str; 5] = [
    "lock_timeout",
    "statement_timeout",
    "transaction_timeout",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
];

/// A timeout is kept under its name with this before it, where it starts no timer.
pub(crate) const KEPT: &str = "reparent.";

type Edit = (Range<usize>, String);
type Rule = fn(&[Token<'_>], usize) -> Option<Edit>;

/// The name under which a session keeps the parameter `name`, if that is a timeout.
pub(crate) fn kept_timeout(name: &str) -> Option<String> {
    TIMEOUTS
        .iter()
        .find(|timeout| timeout.eq_ignore_ascii_case(name))
        .map(|timeout| format!("{KEPT}{timeout}"))
}

/// Each timeout as a new session keeps it.
pub(crate) fn kept_timeouts() -> impl Iterator<Item = (String, String)> {
    TIMEOUTS.iter().map(|name| (format!("{KEPT}{name}"), "0".into()))
}

/// A statement of the schema or the setup, reading the simulated clock.
pub(crate) fn with_simulated_clock(sql: &str) -> String {
    edited(sql, &[keyword, special_time, system_column_in_view])
}

/// A statement or a function's body as an actor runs it.
pub(crate) fn simulated(sql: &str) -> String {
    edited(sql, &[keyword, special_time, timeout, parameter_by_name, system_column])
}

/// A function's body with its keywords put back, as a server without the harness can run it.
pub(crate) fn with_keywords(body: &str) -> String {
    KEYWORDS.iter().fold(body.into(), |body, (keyword, _)| {
        let (call, keyword) = (format!("{HARNESS}.\"{keyword}\""), keyword.to_uppercase());
        body.replace(&format!("{call}()"), &keyword).replace(&call, &keyword)
    })
}

fn edited(sql: &str, rules: &[Rule]) -> String {
    let lower = sql.to_ascii_lowercase();
    let parts = [
        "current_",
        "localtime",
        "'now",
        "set_config",
        "'to",
        "'yesterday'",
        "_timeout",
        "xmin",
        "xmax",
    ];
    let Some(all) = parts.iter().any(|part| lower.contains(part)).then(|| tokens(sql)).flatten()
    else {
        return sql.into();
    };
    let edit = |index: usize| match &all[index].kind {
        Kind::Literal(code) if is_code(&all, index) => {
            let new = edited(code, rules);
            (new != *code).then(|| (all[index].place.clone(), quote_literal(&new)))
        }
        _ => rules.iter().find_map(|rule| rule(&all, index)),
    };
    spliced(sql, (0..all.len()).filter_map(edit))
}

/// Whether a string is the body of a function or a DO block, or a text that EXECUTE runs.
fn is_code(all: &[Token<'_>], index: usize) -> bool {
    let statement = all[..index].rsplit(|token| token.word() == ";").next().unwrap_or_default();
    let has = |word: &str| statement.iter().any(|token| token.word() == word);
    let is_other_language = all.windows(2).any(|pair| {
        pair[0].word() == "language"
            && !["sql", "plpgsql"]
                .contains(&&*pair[1].text.trim_matches(['\'', '"']).to_lowercase())
    });
    let is_body = word_at(statement, 0) == "do"
        || word_at(statement, 0) == "create" && word_at(all, index - 1) == "as";
    let is_run = has("execute") && !has("using") && !has("trigger") && word_at(all, 0) != "grant";
    all[index].text.contains(char::is_whitespace) && (is_body && !is_other_language || is_run)
}

fn keyword(all: &[Token<'_>], index: usize) -> Option<Edit> {
    let (name, type_name) = KEYWORDS.iter().find(|(name, _)| *name == all[index].word())?;
    if [".", "as"].contains(&word_at(all, index.wrapping_sub(1))) {
        return None;
    }
    let (Range { start, end }, has_precision) =
        (all[index].place.clone(), word_at(all, index + 1) == "(");
    // An object mapper reads a column's default, and knows a function only by a plain name.
    if !all[..index].iter().any(|token| token.word() == "default") {
        let call = if has_precision { "" } else { "()" };
        return Some((start..end, format!("{HARNESS}.\"{name}\"{call}")));
    }
    Some(match all.get(index + 2..index + 4).filter(|_| has_precision) {
        Some([digits, closing]) => {
            (start..closing.place.end, format!("(now()::{type_name}({}))", digits.text))
        }
        _ => (start..end, format!("(now()::{type_name})")),
    })
}

/// A string such as 'now' is a time only where it is cast to one, or is compared as one.
fn special_time(all: &[Token<'_>], index: usize) -> Option<Edit> {
    let Kind::Literal(text) = &all[index].kind else { return None };
    let (_, time) = SPECIAL_TIMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text))?;
    let is_type = |word: &str| KEYWORDS.iter().any(|(_, type_name)| *type_name == word);
    let (before, place) = (word_at(all, index.wrapping_sub(1)), all[index].place.clone());
    // Old dumps write CURRENT_DATE as ('now'::text)::date.
    let is_text =
        [1, 2, 3, 4].map(|ahead| word_at(all, index + ahead)) == ["::", "text", ")", "::"];
    let is_cast = ["::", "as"].contains(&word_at(all, index + 1))
        && is_type(word_at(all, index + 2))
        || is_text && is_type(word_at(all, index + 5));
    // No program means this one as text.
    let is_stored = text.ends_with("()") && ["insert", "update"].contains(&word_at(all, 0));
    match is_type(before) {
        true => Some((all[index - 1].place.start..place.end, format!("({time}::{before})"))),
        false => (is_cast || is_stored || ["<", ">", "<=", ">="].contains(&before))
            .then(|| (place, format!("({time})"))),
    }
}

fn timeout(all: &[Token<'_>], index: usize) -> Option<Edit> {
    let before = [2, 1].map(|back| word_at(all, index.wrapping_sub(back)));
    let name = match (&all[index].kind, before) {
        (Kind::Literal(name), ["set_config" | "current_setting", "("]) => {
            quote_literal(&kept_timeout(name)?)
        }
        (
            Kind::Word(name) | Kind::Quoted(name),
            [_, "set" | "reset" | "show"] | ["set", "local" | "session"],
        ) => {
            // UPDATE has a SET too, for a column that may have such a name.
            let statement = all[..index].rsplit(|token| token.word() == ";").next()?;
            kept_timeout(name).filter(|_| statement.iter().all(|token| token.word() != "update"))?
        }
        _ => return None,
    };
    Some((all[index].place.clone(), name))
}

/// A parameter whose name is not written out may be a timeout.
fn parameter_by_name(all: &[Token<'_>], index: usize) -> Option<Edit> {
    let name =
        Some(all[index].word()).filter(|name| ["set_config", "current_setting"].contains(name))?;
    let is_written =
        matches!(all.get(index + 2)?.kind, Kind::Literal(_)) && word_at(all, index + 3) != "||";
    let first = match [2, 1].map(|back| word_at(all, index.wrapping_sub(back))) {
        ["pg_catalog", "."] => index - 2,
        [_, "."] => return None,
        _ => index,
    };
    let place = all[first].place.start..all[index].place.end;
    (word_at(all, index + 1) == "(" && !is_written).then(|| (place, format!("{HARNESS}.{name}")))
}

fn system_column_in_view(all: &[Token<'_>], index: usize) -> Option<Edit> {
    let head = all.iter().take_while(|token| token.word() != "as");
    let is_in_query = index > head.clone().count();
    (is_in_query && { head }.any(|token| token.word() == "view"))
        .then(|| system_column(all, index))?
}

fn system_column(all: &[Token<'_>], index: usize) -> Option<Edit> {
    let is_system = |token: &Token<'_>| matches!(token.name(), Some("xmin" | "xmax"));
    let name = all[index].name().filter(|_| is_system(&all[index]))?;
    // A function may have variables of these names, as for the corners of a box.
    let is_variable = |pair: &[Token<'_>]| {
        ["declare", ";", "into", "begin"].contains(&pair[0].word()) && is_system(&pair[1])
            || is_system(&pair[0]) && pair[1].word() == ":="
    };
    let after = [1, 2].map(|ahead| word_at(all, index + ahead));
    // An upsert tells an insert from an update by `xmax = 0`, which shows no id.
    if word_at(all, index.wrapping_sub(1)) == "as"
        || matches!(after, ["(" | ".", _] | ["=" | "<>" | "!=", "0"])
        || all.windows(2).any(is_variable)
    {
        return None;
    }
    let mut first = index;
    while first >= 2 && all[first - 1].word() == "." {
        all[first - 2].name()?;
        first -= 2;
    }
    let column = String::from_iter(all[first..=index].iter().map(|token| token.text));
    Some((all[first].place.start..all[index].place.end, format!("{HARNESS}.{name}({column})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn becomes(sql: &str, expected: &str) {
        assert_eq!(simulated(sql).replace(HARNESS, "h").trim(), expected);
    }

    #[test]
    fn a_keyword_becomes_a_call_and_can_be_put_back() {
        let sql = "SELECT CURRENT_TIMESTAMP(3), LOCALTIME AS localtime, 'current_date'";
        becomes(
            sql,
            r#"SELECT h."current_timestamp"(3), h."localtime"() AS localtime, 'current_date'"#,
        );
        assert_eq!(with_keywords(&simulated(sql)), sql);
        becomes(
            "ALTER t ADD c date DEFAULT current_time(2)",
            "ALTER t ADD c date DEFAULT (now()::timetz(2))",
        );
    }

    #[test]
    fn a_string_is_a_time_only_where_it_is_used_as_one() {
        becomes(
            "SELECT date 'today', 'now'::timestamp",
            "SELECT (now()::date::date), (now())::timestamp",
        );
        becomes("SELECT 'today' WHERE due < 'now'", "SELECT 'today' WHERE due < (now())");
    }

    #[test]
    fn code_in_a_string_is_edited_and_data_is_not() {
        becomes(
            "DO $$ BEGIN SET lock_timeout = 1; END $$",
            "DO ' BEGIN SET reparent.lock_timeout = 1; END '",
        );
        let data = "INSERT INTO note VALUES ('SET lock_timeout = 1')";
        becomes(data, data);
    }

    #[test]
    fn a_timeout_is_renamed_and_a_column_of_that_name_is_not() {
        becomes(
            "SELECT set_config('LOCK_TIMEOUT', '1', true)",
            "SELECT set_config('reparent.lock_timeout', '1', true)",
        );
        let update = "UPDATE option SET lock_timeout = 5";
        becomes(update, update);
    }

    #[test]
    fn a_system_column_keeps_its_table() {
        becomes(
            "SELECT t.xmin::text AS xmin, xmax = 0",
            "SELECT h.xmin(t.xmin)::text AS xmin, xmax = 0",
        );
    }
}
