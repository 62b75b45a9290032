//! Messages of PostgreSQL's wire protocol, version 3.0.
//!
//! Most are passed on unread, so a message is its tag and its bytes.

use std::borrow::Cow;

/// A column or a parameter. `None` is NULL.
pub(crate) type Value = Option<Vec<u8>>;

/// The tags of what a client sends.
pub(crate) mod frontend {
    pub(crate) const BIND: u8 = b'B';
    pub(crate) const CLOSE: u8 = b'C';
    pub(crate) const COPY_DATA: u8 = b'd';
    pub(crate) const COPY_DONE: u8 = b'c';
    pub(crate) const COPY_FAIL: u8 = b'f';
    pub(crate) const DESCRIBE: u8 = b'D';
    pub(crate) const EXECUTE: u8 = b'E';
    pub(crate) const FLUSH: u8 = b'H';
    pub(crate) const FUNCTION_CALL: u8 = b'F';
    pub(crate) const PARSE: u8 = b'P';
    pub(crate) const PASSWORD: u8 = b'p';
    pub(crate) const QUERY: u8 = b'Q';
    pub(crate) const SYNC: u8 = b'S';
    pub(crate) const TERMINATE: u8 = b'X';
}

/// The tags of what a server sends.
pub(crate) mod backend {
    pub(crate) const AUTHENTICATION: u8 = b'R';
    pub(crate) const BIND_COMPLETE: u8 = b'2';
    pub(crate) const CLOSE_COMPLETE: u8 = b'3';
    pub(crate) const COMMAND_COMPLETE: u8 = b'C';
    pub(crate) const COPY_DATA: u8 = b'd';
    pub(crate) const COPY_IN: u8 = b'G';
    pub(crate) const DATA_ROW: u8 = b'D';
    pub(crate) const EMPTY_QUERY: u8 = b'I';
    pub(crate) const ERROR: u8 = b'E';
    pub(crate) const KEY_DATA: u8 = b'K';
    pub(crate) const NO_DATA: u8 = b'n';
    pub(crate) const NOTICE: u8 = b'N';
    pub(crate) const PARAMETER_STATUS: u8 = b'S';
    pub(crate) const PARSE_COMPLETE: u8 = b'1';
    pub(crate) const PORTAL_SUSPENDED: u8 = b's';
    pub(crate) const READY: u8 = b'Z';
    pub(crate) const ROW_DESCRIPTION: u8 = b'T';
}

/// The codes of the fields of an error or a notice.
pub(crate) mod field {
    pub(crate) const CODE: u8 = b'C';
    pub(crate) const COLUMN: u8 = b'c';
    pub(crate) const CONSTRAINT: u8 = b'n';
    pub(crate) const CONTEXT: u8 = b'W';
    pub(crate) const DETAIL: u8 = b'D';
    pub(crate) const HINT: u8 = b'H';
    pub(crate) const MESSAGE: u8 = b'M';
    pub(crate) const POSITION: u8 = b'P';
    pub(crate) const ROUTINE: u8 = b'R';
    pub(crate) const SEVERITY: u8 = b'V';
    pub(crate) const TABLE: u8 = b't';
}

/// The error codes that we act on.
pub(crate) mod sqlstate {
    pub(crate) const DEADLOCK: &str = "40P01";
    pub(crate) const IN_FAILED_TRANSACTION: &str = "25P02";
    pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub(crate) const PROTOCOL_VIOLATION: &str = "08P01";
    pub(crate) const QUERY_CANCELED: &str = "57014";
    pub(crate) const SERIALIZATION_FAILURE: &str = "40001";
    pub(crate) const SYNTAX_ERROR: &str = "42601";
    pub(crate) const UNDEFINED_OBJECT: &str = "42704";
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub(crate) tag: u8,
    pub(crate) body: Vec<u8>,
}

impl Message {
    pub(crate) fn new(tag: u8, parts: &[&[u8]]) -> Message {
        Message { tag, body: parts.concat() }
    }

    pub(crate) fn query(sql: &str) -> Message {
        Message::new(frontend::QUERY, &[sql.as_bytes(), b"\0"])
    }

    /// The messages of the extended protocol that run `sql` as a simple query would, under this name.
    pub(crate) fn extended_query(name: &str, sql: &str) -> Vec<Message> {
        let name = name.as_bytes();
        vec![
            Message::new(frontend::PARSE, &[name, b"\0", sql.as_bytes(), &[0; 3]]),
            Message::new(frontend::BIND, &[name, b"\0", name, &[0; 7]]),
            Message::new(frontend::DESCRIBE, &[b"P", name, b"\0"]),
            Message::new(frontend::EXECUTE, &[name, &[0; 5]]),
        ]
    }

    pub(crate) fn error(severity: &str, code: &str, text: &str) -> Message {
        let body = format!("S{severity}\0V{severity}\0C{code}\0M{text}\0\0");
        Message::new(backend::ERROR, &[body.as_bytes()])
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader(&self.body)
    }

    /// The fields of an error or a notice, each with its code.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let fields = self.body.split(|byte| *byte == 0).filter_map(<[u8]>::split_first);
        fields.map(|(code, text)| (*code, text))
    }

    /// One of those fields, or nothing.
    pub(crate) fn field(&self, code: u8) -> Cow<'_, str> {
        let found = self.fields().find(|(other, _)| *other == code);
        String::from_utf8_lossy(found.map_or(b"", |(_, text)| text))
    }

    /// An error as a reader wants it.
    pub(crate) fn complaint(&self) -> String {
        format!("{} ({})", self.field(field::MESSAGE), self.field(field::CODE))
    }

    /// The name of each column in a row description, with the oid of its type.
    pub(crate) fn columns(&self) -> Vec<(String, u32)> {
        let mut reader = self.reader();
        let count = reader.number(2);
        let column = |_| {
            let (name, _origin) = (reader.text().into_owned(), reader.take(6));
            (name, (reader.number(4) as u32, reader.take(8)).0)
        };
        (0..count).map(column).collect()
    }

    pub(crate) fn column_names(&self) -> Vec<String> {
        self.columns().into_iter().map(|(name, _)| name).collect()
    }
}

/// Reads a message's parts in turn. Past the end it gives empty ones, and leaves the complaint to the server.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(length.min(self.0.len()));
        taken
    }

    /// An unsigned number of so many bytes.
    pub(crate) fn number(&mut self, bytes: usize) -> usize {
        self.take(bytes).iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
    }

    pub(crate) fn text(&mut self) -> Cow<'a, str> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0).unwrap_or(usize::MAX));
        self.take(1);
        String::from_utf8_lossy(text)
    }

    /// The columns of a row, or the parameters of a Bind.
    pub(crate) fn values(&mut self) -> Vec<Value> {
        let count = self.number(2);
        let value = |_| match self.number(4) {
            length if length == u32::MAX as usize => None,
            length => Some(self.take(length).to_vec()),
        };
        (0..count).map(value).collect()
    }

    /// Goes on to the parameters of a Bind.
    pub(crate) fn skip_to_parameters(&mut self) -> &mut Self {
        let (_portal, _statement, formats) = (self.text(), self.text(), self.number(2));
        self.take(2 * formats);
        self
    }
}

/// The opposite of [`Reader::values`].
pub(crate) fn encode_values(values: &[Value]) -> Vec<u8> {
    let mut bytes = (values.len() as u16).to_be_bytes().to_vec();
    for value in values {
        bytes.extend(value.as_ref().map_or(u32::MAX, |value| value.len() as u32).to_be_bytes());
        bytes.extend(value.iter().flatten());
    }
    bytes
}

/// The first error of a reply.
pub(crate) fn error_in(reply: &[Message]) -> Option<&Message> {
    reply.iter().find(|message| message.tag == backend::ERROR)
}

/// How many rows a reply has, or says that its statement has written.
pub(crate) fn row_count(reply: &[Message]) -> usize {
    let tag = reply.iter().rfind(|message| message.tag == backend::COMMAND_COMPLETE);
    let written = tag.and_then(|tag| tag.reader().text().rsplit(' ').next()?.parse().ok());
    written
        .unwrap_or_else(|| reply.iter().filter(|message| message.tag == backend::DATA_ROW).count())
}
