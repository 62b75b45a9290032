//! Requests that a pool sends by its own timers and threads, and that cannot touch any data.
//!
//! They come at no fixed place among an operation's requests, so the proxy answers them itself.

use crate::rewrite::tokens::{Kind, Token, tokens, word_at};
use crate::sandbox::database::Settings;
use crate::wire::message::{Message, backend, frontend};
use crate::wire::request::{Request, Statement, Transaction};

/// What a statement of a pool does.
enum Chore {
    /// It is empty, and tests the connection.
    Ping,
    /// It sets a parameter, as pgjdbc does on each new connection. The server refuses no such value.
    FloatDigits(String),
    ApplicationName,
}

fn chore(statement: &Statement) -> Option<Chore> {
    let all = tokens(&statement.sql)?;
    let all = Vec::from_iter(all.into_iter().filter(|token| token.word() != ";"));
    match ([0, 1, 2].map(|index| word_at(&all, index)), &all[..]) {
        (_, []) => Some(Chore::Ping),
        (["set", "extra_float_digits", "="], [_, _, _, digits])
            if ["2", "3"].contains(&digits.text) =>
        {
            Some(Chore::FloatDigits(digits.text.into()))
        }
        (["set", "application_name", "="], [_, _, _, Token { kind: Kind::Literal(_), .. }]) => {
            Some(Chore::ApplicationName)
        }
        _ => None,
    }
}

/// The server's reply to a request outside a transaction, if that is housekeeping. On a connection that
/// has done nothing yet, a setting joins those of its `startup` packet.
pub(super) fn reply(request: &Request, startup: Option<&mut Settings>) -> Option<Vec<Message>> {
    let ([statement], true) = (&request.statements[..], request.syncs) else { return None };
    let first = statement.messages.first()?;
    // A named statement must reach the server, since a later request may use it.
    (first.tag == frontend::PARSE && first.reader().text().is_empty() && statement.executes())
        .then_some(())?;
    let chore = chore(statement)?;
    let end = match chore {
        Chore::Ping => Message::new(backend::EMPTY_QUERY, &[]),
        _ => startup.as_ref().map(|_| Message::new(backend::COMMAND_COMPLETE, &[b"SET\0"]))?,
    };
    let answer = |message: &Message| match (message.tag, message.body.first()) {
        (frontend::PARSE, _) => Some(Message::new(backend::PARSE_COMPLETE, &[])),
        (frontend::BIND, _) => Some(Message::new(backend::BIND_COMPLETE, &[])),
        (frontend::DESCRIBE, Some(b'P')) => Some(Message::new(backend::NO_DATA, &[])),
        (frontend::EXECUTE, _) => Some(end.clone()),
        _ => None,
    };
    let answers = statement.messages.iter().map(answer).collect::<Option<_>>()?;
    if let (Chore::FloatDigits(digits), Some(startup)) = (chore, startup) {
        startup.retain(|(name, _)| name != "extra_float_digits");
        startup.push(("extra_float_digits".into(), digits));
    }
    Some(request.reply(answers, Transaction::None))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::request::Origin;

    fn tags(sql: &str, startup: Option<&mut Settings>) -> Option<Vec<u8>> {
        let statements = vec![Statement::new(sql)];
        let request =
            Request { connection: 0, statements, syncs: true, origin: Origin::SimpleQuery };
        Some(reply(&request, startup)?.iter().map(|message| message.tag).collect())
    }

    #[test]
    fn only_an_empty_query_is_a_ping() {
        assert_eq!(tags("-- ping", None), Some(b"IZ".into()));
        assert_eq!(tags(";", None), Some(b"IZ".into()));
        assert_eq!(tags("SELECT 1", None), None);
    }

    #[test]
    fn a_setting_is_put_off_only_on_a_new_connection() {
        let (sql, mut startup) = ("SET extra_float_digits = 3", Settings::new());
        assert_eq!(tags(sql, None), None);
        assert_eq!(tags("SET search_path = 'shop'", Some(&mut startup)), None);
        assert_eq!(tags(sql, Some(&mut startup)), Some(b"CZ".into()));
        assert_eq!(startup, [("extra_float_digits".into(), "3".into())]);
    }
}
