//! A request as its structure and the parts that can vary: its parameters, its literals and its names.

use reparent_apps::digest::{Digest, digest};
use reparent_apps::resource::{Part, Role};

use crate::rewrite::tokens::{Kind, Token, tokens, word_at};
use crate::wire::message::frontend;
use crate::wire::request::{Request, Statement};

fn role(all: &[Token<'_>], index: usize) -> Role {
    let (token, before) = (&all[index], word_at(all, index.wrapping_sub(1)));
    let is_new = match word_at(all, 0) {
        "create" => ["table", "exists"].contains(&before),
        "prepare" => index == 1,
        // The type in `CAST(x AS type)` is followed by its parenthesis.
        _ => before == "as" && word_at(all, index + 1) != ")",
    };
    match token.kind {
        Kind::Literal(_) => Role::Value,
        Kind::Other if token.text.starts_with(|c: char| c.is_ascii_digit()) => Role::Value,
        Kind::Word(_) | Kind::Quoted(_) if is_new => Role::NewName,
        _ => Role::Word,
    }
}

fn of_text(sql: &str) -> Vec<Part> {
    let Some(all) = tokens(sql) else { return vec![Part { role: Role::Word, bytes: sql.into() }] };
    let part = |(index, token): (usize, &Token<'_>)| {
        let text = match &token.kind {
            Kind::Literal(text) | Kind::Quoted(text) => text,
            _ => token.text,
        };
        Part { role: role(&all, index), bytes: text.into() }
    };
    all.iter().enumerate().map(part).collect()
}

/// The parts of a request, and a digest of all the rest but its comments.
pub(super) fn split(request: &Request) -> (Digest, Vec<Part>) {
    let (mut rest, mut parts) = (Vec::new(), Vec::new());
    for message in request.statements.iter().flat_map(|statement| &statement.messages) {
        let (mut reader, mut nulls) = (message.reader(), Vec::new());
        let head = match message.tag {
            frontend::PARSE => {
                let name = reader.text().len();
                parts.extend(of_text(&reader.text()));
                name
            }
            frontend::BIND => {
                let head = message.body.len() - reader.skip_to_parameters().0.len();
                let values = reader.values();
                nulls.extend(values.iter().map(Option::is_none));
                parts.extend(
                    values.into_iter().flatten().map(|bytes| Part { role: Role::Value, bytes }),
                );
                head
            }
            frontend::COPY_DATA => {
                parts.push(Part { role: Role::Value, bytes: reader.take(usize::MAX).into() });
                0
            }
            _ => 0,
        };
        rest.push((message.tag, &message.body[..head], nulls, reader.0, parts.len()));
    }
    let roles = Vec::from_iter(parts.iter().map(|part| part.role));
    (digest((request.connection, request.syncs, request.origin, rest, roles)), parts)
}

/// What the requests from one line of an application have in common.
pub(super) fn shape(request: &Request) -> Digest {
    let words = |statement: &Statement| {
        let words = of_text(&statement.sql).into_iter().filter(|part| part.role == Role::Word);
        (Vec::from_iter(words.map(|part| part.bytes)), statement.executes())
    };
    digest(Vec::from_iter(request.statements.iter().map(words)))
}
