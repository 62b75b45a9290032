//! Requests and replies as the histories of a process look at them: by the values that they carry.

use reparent_apps::digest::{Digest, digest};
use reparent_apps::resource::{self, Part};
use reparent_apps::spellings::Translation;
use reparent_apps::time::SECOND;
use reparent_apps::values::replace_times;

use super::parts;
use crate::rewrite::tokens::one_line;
use crate::wire::message::{Message, Value, backend, encode_values, frontend};
use crate::wire::request::{Origin, Request, Statement};

impl resource::Request for Request {
    type Message = Message;

    fn connection(&self) -> usize {
        self.connection
    }

    fn is_awaited(&self) -> bool {
        self.origin != Origin::Startup
    }

    fn shape(&self) -> Digest {
        parts::shape(self)
    }

    fn parts(&self) -> (Digest, Vec<Part>) {
        parts::split(self)
    }

    fn translate(&mut self, translation: &Translation) {
        for statement in &mut self.statements {
            statement.messages.iter_mut().for_each(|message| *message = sent(translation, message));
            statement.sql =
                String::from_utf8_lossy(&translation.text(statement.sql.as_bytes())).into();
        }
    }

    fn described(&self) -> String {
        let words =
            |statement: &Statement| one_line(&statement.sql) + &statement.shown_parameters();
        Vec::from_iter(self.statements.iter().map(words)).join("; ")
    }
}

/// A value of the type with this `oid`, less what the clock's ticks and chance decide.
fn outline_of(value: Vec<u8>, oid: Option<&usize>) -> Vec<u8> {
    const UUID: usize = 2950;
    const TIMESTAMPS: [usize; 2] = [1114, 1184];
    const MINUTE: i64 = 60 * SECOND;
    match (oid, <[u8; 8]>::try_from(&*value)) {
        (Some(&UUID), _) => Vec::new(),
        (Some(oid), Ok(binary)) if TIMESTAMPS.contains(oid) => {
            (i64::from_be_bytes(binary) / MINUTE).to_be_bytes().into()
        }
        _ => match str::from_utf8(&value) {
            Ok(text) => {
                replace_times(text, |time| Some((time / MINUTE).to_string())).as_bytes().into()
            }
            Err(_) => value,
        },
    }
}

impl resource::Message for Message {
    fn is_error(&self) -> bool {
        self.tag == backend::ERROR
    }

    fn is_heading(&self) -> bool {
        self.tag == backend::ROW_DESCRIPTION
    }

    fn values(&self) -> Vec<Vec<u8>> {
        let row = (self.tag == backend::DATA_ROW).then(|| self.reader().values());
        row.into_iter().flatten().flatten().collect()
    }

    fn translated(&self, translation: &Translation) -> Message {
        received(translation, self)
    }

    fn outline(reply: &[Message]) -> Digest {
        let mut types = Vec::new();
        let rest = reply.iter().map(|message| {
            let mut reader = message.reader();
            match message.tag {
                backend::ROW_DESCRIPTION => {
                    let count = reader.number(2);
                    // A type follows its column's name, table and number, and has a size, a modifier and a format.
                    types = Vec::from_iter((0..count).map(|_| {
                        (reader.text(), reader.take(6), reader.number(4), reader.take(8)).2
                    }));
                }
                backend::DATA_ROW => {
                    let columns = reader.values().into_iter().enumerate();
                    return digest(Vec::from_iter(columns.map(|(index, value)| {
                        value.map(|value| outline_of(value, types.get(index)))
                    })));
                }
                _ => types.clear(),
            }
            digest(message)
        });
        digest(Vec::from_iter(rest))
    }
}

fn row(translation: &Translation, values: Vec<Value>) -> Vec<u8> {
    encode_values(&Vec::from_iter(values.into_iter().map(|value| Some(translation.value(&value?)))))
}

fn sent(translation: &Translation, message: &Message) -> Message {
    let mut reader = message.reader();
    let body = match message.tag {
        frontend::PARSE => translation.text(&message.body),
        frontend::COPY_DATA => translation.value(&message.body),
        frontend::BIND => {
            let head = message.body.len() - reader.skip_to_parameters().0.len();
            [&message.body[..head], &row(translation, reader.values()), reader.0].concat()
        }
        _ => message.body.clone(),
    };
    Message { tag: message.tag, body }
}

fn received(translation: &Translation, message: &Message) -> Message {
    let body = match message.tag {
        backend::DATA_ROW => row(translation, message.reader().values()),
        backend::COPY_DATA => translation.value(&message.body),
        backend::ERROR | backend::NOTICE | backend::ROW_DESCRIPTION => {
            translation.text(&message.body)
        }
        _ => message.body.clone(),
    };
    Message { tag: message.tag, body }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::request::Origin;
    use reparent_apps::histories::fresh::FreshValues;

    fn query(sql: &str) -> Request {
        Request {
            connection: 0,
            statements: vec![Statement::new(sql)],
            syncs: true,
            origin: Origin::SimpleQuery,
        }
    }

    fn row(value: &str) -> [Message; 1] {
        [Message::new(backend::DATA_ROW, &[&encode_values(&[Some(value.into())])])]
    }

    fn repeats(values: &mut FreshValues, actual: &str, kept: &str) -> bool {
        values.repeats(&query(actual), &query(kept), &|_| true).is_some()
    }

    #[test]
    fn a_value_that_differs_is_translated_both_ways() {
        let mut values = FreshValues::default();
        assert!(repeats(
            &mut values,
            "INSERT INTO t VALUES ('k3-x_9q')",
            "INSERT INTO t VALUES ('Zp01ab')"
        ));
        assert_eq!(values.reply(&row("/a/Zp01ab")), row("/a/k3-x_9q"));
        assert_eq!(
            values.new_request(query("SELECT 'k3-x_9q/b'")),
            Some(query("SELECT 'Zp01ab/b'"))
        );
    }

    #[test]
    fn an_alias_can_be_fresh_but_a_table_or_a_keyword_cannot() {
        let repeats = |actual, kept| repeats(&mut FreshValues::default(), actual, kept);
        assert!(repeats("SELECT 1 AS t8f3a61 /* 1 */", "SELECT 1 AS t07bc22 /* 2 */"));
        assert!(!repeats("DELETE FROM accounts", "DELETE FROM ledgers"));
        assert!(!repeats("SELECT CAST(1 AS bigint)", "SELECT CAST(1 AS numeric)"));
        assert!(!repeats("SELECT 1 FOR UPDATE", "SELECT 1 FOR SHARE"));
    }

    #[test]
    fn a_choice_among_known_values_is_not_fresh() {
        let mut values = FreshValues::default();
        values.reply(&row("first"));
        assert!(!repeats(&mut values, "SELECT lock('first')", "SELECT lock('second')"));
        // Two constants in either order are told by their second request.
        assert!(repeats(&mut values, "SELECT lock('north')", "SELECT lock('south')"));
        assert!(!repeats(&mut values.clone(), "SELECT lock('south')", "SELECT lock('north')"));
        assert_eq!(values.new_request(query("SELECT lock('south')")), None);
    }

    #[test]
    fn a_short_value_is_never_translated() {
        let mut values = FreshValues::default();
        assert!(repeats(&mut values, "SELECT 3", "SELECT 7"));
        assert_eq!(values.clone().new_request(query("SELECT 4")), Some(query("SELECT 4")));
        assert_eq!(values.clone().new_request(query("SELECT 3")), None);
        assert_eq!(values.reply(&row("7")), row("7"));
        assert!(values.is_misled());
    }

    #[test]
    fn a_value_is_fresh_only_where_that_is_allowed() {
        let (actual, kept) = (query("SELECT 'abcdef'"), query("SELECT 'uvwxyz'"));
        assert_eq!(FreshValues::default().repeats(&actual, &kept, &|_| false), None);
    }

    #[test]
    fn replies_take_one_course_only_if_they_differ_in_nothing_but_uuids() {
        let reply = |type_id: u32, value: &str| {
            let columns = Message::new(
                backend::ROW_DESCRIPTION,
                &[b"\0\x01id\0", &[0; 6], &type_id.to_be_bytes(), &[0; 8]],
            );
            let row = Message::new(backend::DATA_ROW, &[&encode_values(&[Some(value.into())])]);
            <Message as resource::Message>::outline(&[columns, row])
        };
        const UUID: u32 = 2950;
        const TEXT: u32 = 25;
        assert_eq!(reply(UUID, "one"), reply(UUID, "other"));
        assert_ne!(reply(TEXT, "one"), reply(TEXT, "other"));
    }
}
