//! Making a reply the same in every run.

use super::timeouts::Interruption;
use crate::rewrite::simulation::KEPT;
use crate::wire::message::{Message, backend, field, sqlstate};

pub(super) fn has_unnamed_cursor(message: &Message) -> bool {
    const NAME: &[u8] = b"<unnamed portal ";
    message.tag == backend::DATA_ROW && message.body.windows(NAME.len()).any(|part| part == NAME)
}

/// `message` without what differs between equal runs: process ids, tuple ids and temporary tables' oids.
pub(super) fn repeatable(message: Message, interruption: Option<Interruption>) -> Message {
    const CONTEXT_AND_SOURCE: &[u8] = b"WFLqp";
    let is_cancel = || message.field(field::CODE) == sqlstate::QUERY_CANCELED;
    if let Some(cause) = interruption.filter(|_| message.tag == backend::ERROR && is_cancel()) {
        return cause.error();
    }
    match message.tag {
        // SHOW names its column for the parameter.
        backend::ROW_DESCRIPTION if message.body[2..].starts_with(KEPT.as_bytes()) => {
            Message::new(message.tag, &[&message.body[..2], &message.body[2 + KEPT.len()..]])
        }
        backend::ERROR | backend::NOTICE => {
            let has_ids = message.field(field::CODE) == sqlstate::SERIALIZATION_FAILURE;
            let is_kept = |code: u8| {
                !(CONTEXT_AND_SOURCE.contains(&code) || has_ids && code == field::DETAIL)
            };
            let fields = message.fields().filter(|(code, _)| is_kept(*code));
            let body = fields.flat_map(|(code, text)| [&[code], text, b"\0"].concat()).chain([0]);
            Message { tag: message.tag, body: body.collect() }
        }
        backend::ROW_DESCRIPTION => {
            let (mut reader, mut body) = (message.reader(), message.body.clone());
            for _ in 0..reader.number(2) {
                reader.text();
                let at = body.len() - reader.0.len();
                body[at..at + reader.take(18).len().min(6)].fill(0);
            }
            Message { tag: message.tag, body }
        }
        _ => message,
    }
}
