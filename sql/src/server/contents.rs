//! Saving the contents of a table or a sequence, and putting them back.

use itertools::Itertools;

use super::connection::{Connection, Row, rows_of, text};
use crate::failure::Result;
use crate::judge::serial::Sequences;
use crate::wire::message::{Message, Value, backend, frontend};

/// A table as the setup has left it. The copy is kept here, since a table for it would show in the catalog.
pub(crate) struct SavedTable {
    name: String,
    pub(crate) columns: Vec<String>,
    /// The positions of the primary key's columns.
    pub(crate) key: Vec<usize>,
    /// Sorted.
    pub(crate) rows: Vec<Row>,
    /// The statement that fills it again, and what that is to be sent.
    fill: String,
    data: [Message; 2],
    /// The superuser's statements that turn off the constraints which its rows need not pass, and
    /// that turn them on again.
    relax: [String; 2],
}

impl SavedTable {
    pub(crate) fn read(controller: &mut Connection, oid: &str, name: &str) -> Result<SavedTable> {
        let columns = controller.texts(&format!(
            "SELECT attname, quote_ident(attname), attgenerated = '', attnum = ANY (indkey) FROM pg_attribute
             LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        ))?;
        let stored =
            columns.iter().filter(|column| column[2] == "t").map(|column| &column[1]).join(", ");
        let list = if stored.is_empty() { stored } else { format!("({stored})") };
        let reply =
            controller.ask(&format!("COPY {name} {list} TO STDOUT; SELECT * FROM ONLY {name}"))?;
        let copied = reply.iter().filter(|message| message.tag == backend::COPY_DATA);
        let body = copied.flat_map(|message| &message.body).copied().collect();
        let relax = controller.texts(&include_str!("../queries/relax.sql").replace("$oid", oid))?;
        Ok(SavedTable {
            name: name.into(),
            key: columns.iter().positions(|column| column[3] == "t").collect(),
            columns: columns.into_iter().map(|mut column| column.remove(0)).collect(),
            rows: rows_of(&reply)?.into_iter().sorted().collect(),
            fill: format!("COPY {name} {list} FROM STDIN;"),
            data: [
                Message { tag: frontend::COPY_DATA, body },
                Message::new(frontend::COPY_DONE, &[]),
            ],
            relax: [0, 1].map(|column| relax.iter().map(|row| &*row[column]).collect()),
        })
    }
}

/// A sequence as the setup has left it.
pub(crate) struct SavedSequence {
    oid: String,
    /// Its `last_value` and `is_called`.
    pub(crate) row: Row,
    increment: i64,
    range: [i64; 2],
}

impl SavedSequence {
    pub(crate) fn read(
        controller: &mut Connection,
        oid: &str,
        name: &str,
    ) -> Result<SavedSequence> {
        let query = format!(
            "SELECT last_value, is_called, seqincrement, seqmin, seqmax FROM {name}, pg_sequence WHERE seqrelid = {oid}"
        );
        let mut row = controller.rows(&query)?.remove(0);
        let [increment, least, most] = [2, 3, 4].map(|column| number(&row[column]));
        row.truncate(2);
        Ok(SavedSequence { oid: oid.into(), row, increment, range: [least, most] })
    }

    fn set(&self, position: Sequences) -> String {
        let skipped = if let Sequences::Advanced(count) = position { count as i64 } else { 0 };
        let value = number(&self.row[0]).saturating_add(self.increment.saturating_mul(skipped));
        format!(
            "setval({}, {}, '{}')",
            self.oid,
            value.clamp(self.range[0], self.range[1]),
            text(&self.row[1])
        )
    }
}

fn number(value: &Value) -> i64 {
    text(value).parse().unwrap_or_default()
}

/// Puts these back. No other session may have a transaction. Gives the id of the transaction that has
/// written the rows.
pub(crate) fn restore<'a>(
    (controller, admin): (&mut Connection, &mut Connection),
    tables: &[&SavedTable],
    sequences: impl Iterator<Item = &'a SavedSequence>,
    position: Sequences,
) -> Result<u64> {
    let mut queries = Vec::new();
    // With the VACUUM, rows lie in the same places after each reset. TRUNCATE would do that too,
    // but only together with every table that refers to these.
    if !tables.is_empty() {
        let names = tables.iter().map(|table| &table.name);
        queries.push(names.clone().map(|name| format!("DELETE FROM ONLY {name};")).join(""));
        queries.push(format!("VACUUM (INDEX_CLEANUP ON, TRUNCATE ON) {}", { names }.join(", ")));
    }
    let set = |sequence: &SavedSequence| format!(", {}", sequence.set(position));
    let fills = String::from_iter(tables.iter().map(|table| &*table.fill));
    queries.push(format!(
        "{fills} SELECT pg_current_xact_id(){}",
        String::from_iter(sequences.map(set))
    ));
    let [off, on] =
        [0, 1].map(|index| String::from_iter(tables.iter().map(|table| &*table.relax[index])));
    (!off.is_empty()).then(|| admin.run(&off)).transpose()?;
    controller.channel.send(&Vec::from_iter(queries.iter().map(|sql| Message::query(sql))));
    controller.channel.send(tables.iter().flat_map(|table| &table.data));
    let replies = queries.iter().map(|_| controller.reply()).collect::<Result<Vec<_>>>()?;
    (!on.is_empty()).then(|| admin.run(&on)).transpose()?;
    Ok(text(&rows_of(&replies.concat())?[0][0]).parse().unwrap_or_default())
}
