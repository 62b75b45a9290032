//! From the messages on one connection to requests that are the same in every run.

use std::collections::HashMap;

use reparent_apps::failure::{Failure, Result};

use crate::rewrite::tokens::{place_of, spliced, statements, tokens, word_at};
use crate::wire::message::{Message, frontend};
use crate::wire::request::{Origin, Request, Statement};

/// The statements that can name a savepoint, a cursor or a prepared statement.
const NAMING: [&str; 8] =
    ["savepoint", "release", "rollback", "declare", "fetch", "move", "close", "deallocate"];

#[derive(Default)]
pub(super) struct Decoder {
    /// Clients put thread ids, counters and random text in such names, so they are numbered instead.
    names: HashMap<String, String>,
    /// The text of each prepared statement, and of each portal.
    prepared: HashMap<String, String>,
    portals: HashMap<String, String>,
    done: Vec<Statement>,
    messages: Vec<Message>,
    last_parsed: String,
    was_simple: bool,
}

impl Decoder {
    /// Takes in a message, and gives the request if that was its last. Its connection is left as 0.
    pub(super) fn take(&mut self, message: Message) -> Result<Option<Request>> {
        let (tag, mut reader) = (message.tag, message.reader());
        let strings = |all: &[&str]| String::from_iter(all.iter().flat_map(|text| [text, "\0"]));
        let head = match tag {
            frontend::QUERY => return self.simple_query(utf8(&message)?).map(Some),
            frontend::SYNC | frontend::FLUSH => {
                let origin = Origin::Extended;
                let is_idle =
                    tag == frontend::FLUSH && self.done.is_empty() && self.messages.is_empty();
                let is_copying =
                    self.messages.last().is_some_and(|message| message.tag == frontend::COPY_DATA);
                return Ok(
                    (!is_idle && !is_copying).then(|| self.request(tag == frontend::SYNC, origin))
                );
            }
            frontend::PARSE => {
                let name = self.number("statement", &reader.text());
                self.last_parsed = self.renamed(&reader.text());
                self.prepared.insert(name.clone(), self.last_parsed.clone());
                strings(&[&name, &self.last_parsed])
            }
            frontend::BIND => {
                let (portal, name) =
                    (self.number("portal", &reader.text()), self.name(&reader.text()));
                let sql = self.prepared.get(&name).cloned().unwrap_or(format!("EXECUTE {name}"));
                self.last_parsed.clone_from(&sql);
                self.portals.insert(portal.clone(), sql);
                strings(&[&portal, &name])
            }
            frontend::DESCRIBE | frontend::CLOSE => {
                let kind = String::from_utf8_lossy(reader.take(1));
                kind.into_owned() + &strings(&[&self.name(&reader.text())])
            }
            frontend::EXECUTE => {
                let portal = self.name(&reader.text());
                self.last_parsed =
                    self.portals.get(&portal).cloned().unwrap_or(format!("FETCH {portal}"));
                strings(&[&portal])
            }
            frontend::COPY_DATA | frontend::COPY_DONE | frontend::COPY_FAIL => String::new(),
            frontend::FUNCTION_CALL => {
                return Err(Failure::unsupported("the fast-path function call"));
            }
            _ => return Err(Failure::unsupported(format!("the message `{}`", tag.escape_ascii()))),
        };
        self.messages.push(Message::new(tag, &[head.as_bytes(), reader.0]));
        let ends_copy = tag == frontend::COPY_DONE || tag == frontend::COPY_FAIL;
        if tag == frontend::EXECUTE || ends_copy {
            self.end_statement();
        }
        Ok((ends_copy && self.was_simple).then(|| self.request(true, Origin::SimpleQuery)))
    }

    fn end_statement(&mut self) {
        let (messages, sql) =
            (std::mem::take(&mut self.messages), std::mem::take(&mut self.last_parsed));
        self.done.extend((!messages.is_empty()).then_some(Statement {
            messages,
            sql,
            startup: Vec::new(),
        }));
    }

    fn request(&mut self, syncs: bool, origin: Origin) -> Request {
        self.end_statement();
        self.was_simple = origin == Origin::SimpleQuery;
        Request { connection: 0, statements: std::mem::take(&mut self.done), syncs, origin }
    }

    fn simple_query(&mut self, sql: &str) -> Result<Request> {
        if !self.done.is_empty() || !self.messages.is_empty() {
            return Err(Failure::unsupported("a simple query in the middle of a pipeline"));
        }
        let all = tokens(sql).unwrap_or_default();
        let parts = statements(&all);
        let several = if parts.len() > 1 { &parts[..] } else { &[] };
        for (index, part) in several.iter().enumerate() {
            let is_copy_in =
                word_at(part, 0) == "copy" && part.iter().any(|token| token.word() == "stdin");
            if is_copy_in && index + 1 < several.len() {
                return Err(Failure::unsupported(
                    "a query text that goes on after COPY FROM STDIN",
                ));
            }
            let text = self.renamed(&sql[place_of(part)]);
            self.done.push(Statement::new(&text));
        }
        if several.is_empty() {
            let text = self.renamed(sql);
            self.done.push(Statement::new(&text));
        }
        Ok(self.request(true, Origin::SimpleQuery))
    }

    /// Gives a name that the client has just chosen the next number, unless it has one.
    fn number(&mut self, kind: &str, name: &str) -> String {
        if !name.is_empty() {
            let numbered = format!("{kind}_{}", self.names.len() + 1);
            self.names.entry(name.into()).or_insert(numbered);
        }
        self.name(name)
    }

    fn name(&self, name: &str) -> String {
        self.names.get(name).map_or(name, String::as_str).into()
    }

    fn renamed(&mut self, sql: &str) -> String {
        let all = tokens(sql).unwrap_or_default();
        let (verb, second) = (word_at(&all, 0), all.get(1).and_then(|token| token.name()));
        // A name with no digit was written by a person, and is worth keeping for the trace.
        match (verb, second.filter(|name| name.contains(|c: char| c.is_ascii_digit()))) {
            ("savepoint", Some(name)) => drop(self.number("savepoint", name)),
            ("declare", Some(name)) => drop(self.number("cursor", name)),
            _ => {}
        }
        let edits = all.iter().enumerate().filter_map(|(index, token)| {
            let is_named = match verb {
                "declare" => index == 1,
                _ => NAMING.contains(&verb) || word_at(&all, index.wrapping_sub(2)) == "current",
            };
            Some((token.place.clone(), self.names.get(token.name().filter(|_| is_named)?)?.clone()))
        });
        spliced(sql, edits)
    }
}

fn utf8(query: &Message) -> Result<&str> {
    let text = str::from_utf8(query.body.strip_suffix(b"\0").unwrap_or_default());
    text.map_err(|_| Failure::input("a statement is not UTF-8; save its file as UTF-8"))
}
