//! Pauses inside a statement that PL/pgSQL puts together as a text, for EXECUTE to run.

use itertools::Itertools;
use pg_escape::quote_literal;

use super::locks::{Edit, Uses, pauses_at_locks};
use super::tokens::{Kind, Token, place_of, spliced, tokens, word_at};

/// With a number between two of these, a name stands in a text for a piece that is worked out.
const MARK: &str = "_reparent_piece_";

/// The edit for one `statement` of a `body` that has `all` these tokens. The statement either executes
/// a text, or is the only one that sets a variable which is executed.
pub(super) fn pauses_in_executed_text(
    body: &str,
    all: &[Token<'_>],
    statement: &[Token<'_>],
    uses: &dyn Fn(&[Token<'_>]) -> Uses,
) -> Option<Edit> {
    let executed = statement.iter().position(|token| token.word() == "execute");
    let start = 1 + executed.or_else(|| assignment_to_execute(all, statement))?;
    let is_pattern = [word_at(statement, start), word_at(statement, start + 1)] == ["format", "("];
    let pieces = pieces(statement.get(start + 2 * usize::from(is_pattern)..)?)?;
    let text = String::from_iter(pieces.iter().enumerate().map(|(index, piece)| match piece {
        [Token { kind: Kind::Literal(text), .. }] => text.clone(),
        _ => format!("{MARK}{index}{MARK}"),
    }));
    let inner = tokens(&text)?;
    let edits = pauses_at_locks(&inner, &uses(if executed.is_some() { statement } else { &inner }));
    (!edits.is_empty()).then_some(())?;
    let written = |(position, part): (usize, &str)| match position % 2 {
        0 => Some(quote_literal(part)),
        _ => Some(format!("({})", &body[place_of(pieces.get(part.parse::<usize>().ok()?)?)])),
    };
    let parts =
        spliced(&text, edits).split(MARK).enumerate().map(written).collect::<Option<Vec<_>>>()?;
    let place = place_of(pieces[0]).start..place_of(pieces[pieces.len() - 1]).end;
    Some((place, parts.join(" || ")))
}

/// The position of its `:=`, if a statement gives its one value to a variable that is executed as it is.
fn assignment_to_execute(all: &[Token<'_>], statement: &[Token<'_>]) -> Option<usize> {
    let (name, is_assignment) = (word_at(statement, 0), |word: &str| [":=", "="].contains(&word));
    let position = (1..=2).find(|position| is_assignment(word_at(statement, *position)))?;
    let neighbours = |index: usize| [index.wrapping_sub(1), index + 1].map(|at| word_at(all, at));
    let others =
        all.iter().positions(|token| token.word() == name && token.place != statement[0].place);
    let others = Vec::from_iter(others.map(neighbours));
    let is_changed = |[before, after]: &[&str; 2]| {
        ["into", "||"].contains(before) || *after == "||" || is_assignment(after)
    };
    (others.iter().any(|[before, _]| *before == "execute") && !others.iter().any(is_changed))
        .then_some(position)
}

/// The operands of `||` in the expression with which `all` begins, if the first is a string.
fn pieces<'a, 'b>(all: &'a [Token<'b>]) -> Option<Vec<&'a [Token<'b>]>> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0);
    for index in 0..=all.len() {
        let word = word_at(all, index);
        depth += i32::from(["(", "case"].contains(&word)) - i32::from([")", "end"].contains(&word));
        let is_end = index == all.len()
            || depth < 0
            || depth == 0 && [",", ";", "into", "using", "loop"].contains(&word);
        if is_end || depth == 0 && word == "||" {
            pieces.push(&all[start..index]);
            start = index + 1;
        }
        if is_end {
            break;
        }
    }
    let is_text = matches!(pieces[0], [Token { kind: Kind::Literal(_), .. }]);
    (is_text && pieces.iter().all(|piece| !piece.is_empty())).then_some(pieces)
}
