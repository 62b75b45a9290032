//! The statements inside a function, and the pauses that go before them.

use reparent_scenarios::abridged;

use std::ops::Range;

use super::dynamic::pauses_in_executed_text;
use super::effects::Effects;
use super::locks::{Uses, pauses_at_advisory_locks, pauses_at_locks, table_locks};
use super::pause::{HARNESS, PauseKind};
use super::reports;
use super::tokens::{Kind, Token, one_line, place_of, spliced, statements, tokens, word_at};

/// A DO statement.
pub(crate) struct Block<'a> {
    sql: &'a str,
    pub(crate) language: String,
    pub(crate) body: String,
    place: Range<usize>,
}

impl Block<'_> {
    pub(crate) fn of(sql: &str) -> Option<Block<'_>> {
        let all = tokens(sql).filter(|all| word_at(all, 0) == "do")?;
        let (mut language, mut code) = ("plpgsql", None);
        for pair in all.windows(2) {
            match (pair[0].word(), &pair[1].kind) {
                ("language", Kind::Word(name) | Kind::Quoted(name) | Kind::Literal(name)) => {
                    language = name
                }
                (_, Kind::Literal(body)) => code = Some((body.clone(), pair[1].place.clone())),
                _ => {}
            }
        }
        code.map(|(body, place)| Block { sql, language: language.into(), body, place })
    }

    pub(crate) fn with_body(&self, body: &str) -> String {
        spliced(self.sql, [(self.place.clone(), pg_escape::quote_literal(body))])
    }
}

/// The places of the statements in a body.
pub(crate) fn body_statements(language: &str, body: &str) -> Vec<Range<usize>> {
    let all = tokens(body).unwrap_or_default();
    match language {
        "plpgsql" => plpgsql_parts(&all).iter().map(|part| place_of(part.tokens)).collect(),
        "sql" => statements(&all).into_iter().map(place_of).collect(),
        _ => Vec::new(),
    }
}

/// A statement of a body, a declaration, or the head of a block such as `IF … THEN`.
struct BodyPart<'a, 'b> {
    tokens: &'a [Token<'b>],
    kind: PartKind,
}

/// What can go before a part decides how it gets its pause.
#[derive(Clone, Copy, PartialEq)]
enum PartKind {
    Statement,
    Declaration,
    Elsif,
    /// Of a CASE that has no subject.
    When,
    /// Of a CASE that has one, where nothing can go.
    WhenEqual,
    While,
    EndOfTransaction,
    /// A word such as BEGIN or ELSE.
    Syntax,
}

/// The parts of a PL/pgSQL body, in order.
fn plpgsql_parts<'a, 'b>(mut rest: &'a [Token<'b>]) -> Vec<BodyPart<'a, 'b>> {
    let (mut parts, mut is_declaring) = (Vec::new(), false);
    // What a WHEN is in each open CASE and block.
    let mut open = Vec::new();
    while !rest.is_empty() {
        let label = if word_at(rest, 0) == "<<" { 3 } else { 0 };
        let (verb, second) = (word_at(rest, label), word_at(rest, label + 1));
        // PL/pgSQL itself reads up to the first such word outside parentheses.
        let up_to = |end: &str| {
            let mut depth = 0;
            let is_end = |token: &Token<'_>| {
                depth += i32::from(token.word() == "(") - i32::from(token.word() == ")");
                depth <= 0 && token.word() == end
            };
            rest.iter().position(is_end).map_or(rest.len(), |index| index + 1)
        };
        is_declaring = verb == "declare" || is_declaring && verb != "begin";
        open.extend((verb == "begin").then_some(PartKind::Syntax));
        let (length, kind) = match verb {
            "#" => (3, PartKind::Syntax),
            "declare" | "begin" | "else" | "exception" | "loop" => (label + 1, PartKind::Syntax),
            _ if is_declaring => (up_to(";"), PartKind::Declaration),
            "if" => (up_to("then"), PartKind::Statement),
            "elsif" | "elseif" => (up_to("then"), PartKind::Elsif),
            "case" if second == "when" => {
                open.push(PartKind::When);
                (1, PartKind::Syntax)
            }
            "case" => {
                open.push(PartKind::WhenEqual);
                ((up_to("when") - 1).max(1), PartKind::Statement)
            }
            "when" => (up_to("then"), open.last().copied().unwrap_or(PartKind::Syntax)),
            "end" => {
                open.pop_if(|_| !["if", "loop"].contains(&second));
                (up_to(";"), PartKind::Syntax)
            }
            "while" => (up_to("loop"), PartKind::While),
            "for" | "foreach" => (up_to("loop"), PartKind::Statement),
            "commit" | "rollback" => (up_to(";"), PartKind::EndOfTransaction),
            _ => (up_to(";"), PartKind::Statement),
        };
        let tokens;
        (tokens, rest) = rest.split_at(length.min(rest.len()));
        parts.push(BodyPart { tokens, kind });
    }
    parts
}

/// A body with a pause before each statement that uses data. Its lines keep their numbers.
pub(crate) struct Paused {
    pub(crate) body: String,
    /// Whether some such statement has had to go without.
    pub(crate) has_gap: bool,
}

/// `None` if the body is in a language that cannot be split.
pub(crate) fn with_pauses(
    name: &str,
    language: &str,
    body: &str,
    uses: &dyn Fn(&[Token<'_>]) -> Uses,
) -> Option<Paused> {
    let all = tokens(body).filter(|all| !all.is_empty())?;
    let mut pauses = Pauses { name, body, uses, edits: Vec::new(), has_gap: false };
    match language {
        "sql" => statements(&all).into_iter().for_each(|statement| pauses.add_to_sql(statement)),
        "plpgsql" => pauses.add_to_plpgsql(&all),
        _ => return None,
    }
    pauses.edits.sort_by_key(|(place, _)| place.start);
    Some(Paused { body: spliced(body, pauses.edits), has_gap: pauses.has_gap })
}

/// A body that shares the snapshot of its caller. It can lock no row, and its reads are the same at any time.
pub(crate) fn with_pauses_before_locks(body: &str) -> Option<Paused> {
    Some(Paused { body: spliced(body, pauses_at_advisory_locks(&tokens(body)?)), has_gap: false })
}

/// Whether a body in SQL only selects an expression, which has no subquery.
pub(crate) fn is_expression(body: &str) -> bool {
    let all = tokens(body).unwrap_or_default();
    let mut depth = 0;
    let mut is_clause = |token: &Token<'_>| {
        depth += i32::from(token.word() == "(") - i32::from(token.word() == ")");
        token.word() == "select" || depth == 0 && ["from", "where"].contains(&token.word())
    };
    matches!(statements(&all)[..], [[verb, rest @ ..]] if verb.word() == "select" && !rest.iter().any(&mut is_clause))
}

fn kind_before(tokens: &[Token<'_>], effects: Effects) -> PauseKind {
    let is_write = ["insert", "update", "delete"].contains(&word_at(tokens, 0));
    let locks = effects.intersects(Effects::NOTICES_OTHERS | Effects::DYNAMIC)
        || !is_write && effects.contains(Effects::WRITES_OR_LOCKS);
    if locks { PauseKind::Lock } else { PauseKind::Line }
}

struct Pauses<'a> {
    name: &'a str,
    body: &'a str,
    uses: &'a dyn Fn(&[Token<'_>]) -> Uses,
    edits: Vec<(Range<usize>, String)>,
    has_gap: bool,
}

impl Pauses<'_> {
    /// A pause before the line on which `tokens` begin, or before what `prefix` says of that line.
    fn call(&self, kind: PauseKind, prefix: &str, tokens: &[Token<'_>]) -> String {
        let line = self.body[..place_of(tokens).start].matches('\n').count() + 1;
        let prefix = if kind == PauseKind::Lock { "the lock on " } else { prefix };
        let pause = kind.call(&format!("{prefix}line {line} of {}", self.name));
        let text = format!("{}: {}", self.name, abridged(&one_line(&self.body[place_of(tokens)])));
        if kind == PauseKind::Commit {
            pause
        } else {
            format!("{pause} OR {}", reports::of_statement(&text))
        }
    }

    fn insert(&mut self, at: usize, text: String) {
        self.edits.push((at..at, text));
    }

    fn add_to_sql(&mut self, statement: &[Token<'_>]) {
        let uses = (self.uses)(statement);
        if uses.data {
            let pause = self.call(kind_before(statement, uses.own), "", statement);
            self.insert(place_of(statement).start, format!("SELECT {pause}; "));
            self.edits.extend(pauses_at_locks(statement, &uses));
        }
    }

    /// We end a wait by a cancel, which `WHEN OTHERS` does not catch. So the statements of a block that
    /// has handlers go into an inner block, which raises the error that the cancel stands for.
    fn add_to_handlers(&mut self, parts: &[BodyPart<'_, '_>]) {
        let mut open = Vec::new();
        for BodyPart { tokens, .. } in parts {
            let (label, place) = (if word_at(tokens, 0) == "<<" { 3 } else { 0 }, place_of(tokens));
            match [word_at(tokens, label), word_at(tokens, label + 1)] {
                ["begin" | "case", _] => open.push(place.end),
                ["end", second] => drop(open.pop_if(|_| !["if", "loop"].contains(&second))),
                ["exception", _] => {
                    let Some(&begin) = open.last() else { continue };
                    let handler =
                        format!("WHEN query_canceled THEN PERFORM {HARNESS}.raise_cause(); RAISE;");
                    self.insert(begin, " BEGIN ".into());
                    self.insert(place.start, format!("EXCEPTION {handler} END; "));
                }
                _ => {}
            }
        }
    }

    /// A pause is an IF, since PERFORM would change FOUND.
    fn add_to_plpgsql(&mut self, all: &[Token<'_>]) {
        let has_cursor = all.iter().any(|token| ["cursor", "refcursor"].contains(&token.word()));
        let (mut lacks_snapshot, parts) = (false, plpgsql_parts(all));
        self.add_to_handlers(&parts);
        for BodyPart { tokens, kind } in parts {
            let label = if word_at(tokens, 0) == "<<" { 3 } else { 0 };
            let (verb, place) = (word_at(tokens, label), place_of(tokens));
            // These name only a cursor, whose query may read and lock anything.
            let uses_cursor =
                ["open", "fetch", "move"].contains(&verb) || verb == "for" && has_cursor;
            let uses = (self.uses)(tokens);
            let before = if uses_cursor { PauseKind::Lock } else { kind_before(tokens, uses.own) };
            let pause = self.call(before, "", tokens);
            lacks_snapshot = kind == PartKind::EndOfTransaction
                || lacks_snapshot && ["set", "lock"].contains(&verb);
            match kind {
                PartKind::EndOfTransaction => {
                    let pause =
                        self.call(PauseKind::Commit, "the end of the transaction on ", tokens);
                    self.insert(place.start, format!("IF {pause} THEN END IF; "));
                    // A pause takes a snapshot, so the one after gets a transaction of its own.
                    let pause = self.call(PauseKind::Commit, "the transaction after ", tokens);
                    let again = one_line(&self.body[place.clone()]);
                    self.insert(place.end, format!(" IF {pause} THEN END IF; {again};"));
                }
                _ if lacks_snapshot => self.has_gap |= verb == "lock",
                _ if !uses_cursor && !uses.data => {}
                PartKind::Statement => {
                    self.insert(place.start, format!("IF {pause} THEN END IF; "));
                    // The head of a block has no place after it, and a CREATE TABLE AS may select INTO a table.
                    let is_whole = word_at(tokens, tokens.len() - 1) == ";"
                        && !["create", "import", "return"].contains(&verb);
                    if let Some(report) = reports::of_variables(tokens).filter(|_| is_whole) {
                        self.insert(place.end, format!(" IF {report} THEN END IF;"));
                    }
                }
                PartKind::Declaration => {
                    self.insert(place.start, format!("\"!{}\" boolean := {pause}; ", place.start));
                }
                PartKind::Elsif => self.insert(place.start, format!("ELSIF {pause} THEN ")),
                PartKind::When => self.insert(place.start, format!("WHEN {pause} THEN ")),
                PartKind::WhenEqual => self.has_gap = true,
                PartKind::While => self.edits.extend([
                    (tokens[label].place.clone(), format!("LOOP IF {pause} THEN ELSIF (SELECT")),
                    (tokens[tokens.len() - 1].place.clone(), ") THEN ELSE EXIT; END IF;".into()),
                ]),
                PartKind::Syntax => {}
            }
            self.edits.extend(
                table_locks(tokens)
                    .filter(|_| !lacks_snapshot)
                    .map(|locks| (place.start..place.start, locks)),
            );
            self.edits.extend(pauses_at_locks(tokens, &uses));
            self.edits.extend(pauses_in_executed_text(self.body, all, tokens, self.uses));
        }
    }
}
