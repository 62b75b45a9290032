//! Saving the contents of a table or a sequence, and putting them back.

use itertools::Itertools;
use reparent_apps::failure::Result;
use reparent_apps::judge::gaps::SequenceShifts;
use reparent_apps::judge::serial::SequenceStart;

use super::schema::Relation;
use crate::connect::connection::{Connection, Row, rows_of, text};
use crate::wire::message::{Message, Value, backend, frontend};

/// A table as the setup has left it. The copy is kept here, since a table for it would show in the catalog.
#[derive(Clone)]
pub(crate) struct SavedTable {
    name: String,
    pub(crate) columns: Vec<String>,
    /// The positions of the primary key's columns.
    pub(crate) key: Vec<usize>,
    /// Sorted.
    pub(crate) rows: Vec<Row>,
    /// The columns that are not generated, as a list in SQL.
    stored: String,
    /// Their positions.
    stored_at: Vec<usize>,
    /// Its rows as COPY gives and takes them, in their stored order.
    data: Vec<Message>,
    /// The superuser's statements that turn off the constraints which its rows need not pass, and
    /// that turn them on again and give it back its statistics.
    relax: [String; 2],
}

impl SavedTable {
    pub(crate) fn read(controller: &mut Connection, table: &Relation) -> Result<SavedTable> {
        let Relation { oid, qualified, .. } = table;
        let columns = controller.texts(&format!(
            "SELECT attname, quote_ident(attname), attgenerated = '', attnum = ANY (indkey) FROM pg_attribute
             LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        ))?;
        let stored = columns.iter().filter(|column| column[2] == "t").map(|column| &column[1]);
        // The VACUUM of a reset would take it for empty.
        let statistics = controller.texts(&format!(
            "SELECT '', format('UPDATE pg_class SET reltuples = %s, relpages = %s WHERE oid = %s;', reltuples, relpages, oid)
             FROM pg_class WHERE oid = {oid} AND reltuples > 0"
        ))?;
        let relax = controller.texts(&include_str!("../queries/relax.sql").replace("$oid", oid))?;
        let empty = SavedTable {
            name: qualified.clone(),
            stored: { stored }.join(", "),
            stored_at: columns.iter().positions(|column| column[2] == "t").collect(),
            key: columns.iter().positions(|column| column[3] == "t").collect(),
            columns: columns.into_iter().map(|mut column| column.remove(0)).collect(),
            rows: Vec::new(),
            data: Vec::new(),
            relax: [0, 1]
                .map(|column| relax.iter().chain(&statistics).map(|row| &*row[column]).collect()),
        };
        if table.is_populated { empty.as_in(controller) } else { Ok(empty) }
    }

    /// The same table with the rows that it has in the database of this session.
    pub(crate) fn as_in(&self, controller: &mut Connection) -> Result<SavedTable> {
        let SavedTable { name, stored, .. } = self;
        let reply = controller.ask(&format!(
            "COPY (SELECT {stored} FROM ONLY {name}) TO STDOUT; SELECT * FROM ONLY {name}"
        ))?;
        let rows = rows_of(&reply)?.into_iter().sorted().collect();
        let data = reply.into_iter().filter(|message| message.tag == backend::COPY_DATA);
        Ok(SavedTable { rows, data: data.collect(), ..self.clone() })
    }

    /// The same table with these rows, stored in this order.
    pub(crate) fn with_rows(&self, rows: Vec<Row>) -> SavedTable {
        let line = |row: &Row| {
            let line = self.stored_at.iter().map(|at| copy_text(&row[*at])).join("\t") + "\n";
            Message::new(frontend::COPY_DATA, &[line.as_bytes()])
        };
        SavedTable { data: rows.iter().map(line).collect(), rows, ..self.clone() }
    }

    /// A script that reverses the stored order of its rows, and has it planned as the small table that it is.
    pub(crate) fn reversal(&self) -> String {
        let SavedTable { name, stored, .. } = self;
        format!(
            "SET session_replication_role = replica;
WITH gone AS (DELETE FROM ONLY {name} RETURNING ctid, *)
INSERT INTO {name} ({stored}) OVERRIDING SYSTEM VALUE SELECT {stored} FROM gone ORDER BY ctid DESC;
RESET session_replication_role;
ANALYZE {name};
"
        )
    }

    /// The statement that fills it again.
    fn fill(&self) -> String {
        let list =
            if self.stored.is_empty() { String::new() } else { format!("({})", self.stored) };
        format!("COPY {} {list} FROM STDIN;", self.name)
    }
}

/// A sequence as the setup has left it.
#[derive(Clone)]
pub(crate) struct SavedSequence {
    oid: String,
    row: Row,
    increment: i64,
    range: [i64; 2],
    /// The oid of the table whose primary key it gives.
    pub(crate) table: Option<String>,
    /// How many more values it skips than it is asked to, so that two sequences that go in step can be told apart.
    stagger: i64,
}

impl SavedSequence {
    /// `index` counts the sequences that have been read before it.
    pub(crate) fn read(
        controller: &mut Connection,
        sequence: &Relation,
        index: usize,
    ) -> Result<SavedSequence> {
        let Relation { oid, qualified: name, .. } = sequence;
        let query = format!(
            "SELECT last_value, is_called, seqincrement, seqmin, seqmax, (
               SELECT min(refobjid::bigint) FROM pg_depend JOIN pg_index ON indrelid = refobjid AND indisprimary AND refobjsubid = ANY (indkey)
               WHERE classid = 'pg_class'::regclass AND objid = {oid})
             FROM {name}, pg_sequence WHERE seqrelid = {oid}"
        );
        let mut row = controller.rows(&query)?.remove(0);
        let [increment, least, most] = [2, 3, 4].map(|column| number(&row[column]));
        let table = row[5].is_some().then(|| text(&row[5]));
        // The ids of a small tree still fit three digits.
        let stagger = 7 * (index % 97) as i64;
        row.truncate(2);
        Ok(SavedSequence { oid: oid.into(), row, increment, range: [least, most], table, stagger })
    }

    /// A number that goes up by one with each draw, given its `last_value` and `is_called`.
    pub(crate) fn position(&self, row: &Row) -> i64 {
        number(&row[0]).saturating_div(self.increment).saturating_add((text(&row[1]) == "t").into())
    }

    fn shift(&self, start: SequenceStart) -> i64 {
        match start {
            SequenceStart::AsLoaded => 0,
            SequenceStart::Advanced(count) => {
                self.increment.saturating_mul(count as i64 + self.stagger)
            }
        }
    }

    pub(crate) fn shifts<'a>(
        all: impl Iterator<Item = &'a Self>,
        start: SequenceStart,
    ) -> SequenceShifts {
        all.map(|sequence| (sequence.shift(start), sequence.table.clone())).collect()
    }

    /// Its `last_value` and `is_called` at this `start`.
    pub(crate) fn row(&self, start: SequenceStart) -> Row {
        let value = number(&self.row[0])
            .saturating_add(self.shift(start))
            .clamp(self.range[0], self.range[1]);
        vec![Some(value.to_string().into_bytes()), self.row[1].clone()]
    }

    fn set(&self, start: SequenceStart) -> String {
        let row = self.row(start);
        format!("setval({}, {}, '{}')", self.oid, text(&row[0]), text(&row[1]))
    }
}

fn copy_text(value: &Value) -> String {
    const ESCAPES: [(char, &str); 4] = [('\\', r"\\"), ('\t', r"\t"), ('\n', r"\n"), ('\r', r"\r")];
    let escaped = || ESCAPES.iter().fold(text(value), |text, (raw, code)| text.replace(*raw, code));
    if value.is_some() { escaped() } else { r"\N".into() }
}

fn number(value: &Value) -> i64 {
    text(value).parse().unwrap_or_default()
}

/// Puts these back, each table with whether its rows are to be stored in reverse. No other session may
/// have a transaction. Gives the id of the transaction that has written the rows.
pub(crate) fn restore<'a>(
    (controller, admin): (&mut Connection, &mut Connection),
    tables: &[(&SavedTable, bool)],
    sequences: impl Iterator<Item = &'a SavedSequence>,
    position: SequenceStart,
) -> Result<u64> {
    let mut queries = Vec::new();
    // With the VACUUM, rows lie in the same places after each reset. TRUNCATE would do that too,
    // but only together with every table that refers to these.
    if !tables.is_empty() {
        let names = tables.iter().map(|(table, _)| &table.name);
        queries.push(names.clone().map(|name| format!("DELETE FROM ONLY {name};")).join(""));
        queries.push(format!("VACUUM (INDEX_CLEANUP ON, TRUNCATE ON) {}", { names }.join(", ")));
    }
    let set = |sequence: &SavedSequence| format!(", {}", sequence.set(position));
    let fills = String::from_iter(tables.iter().map(|(table, _)| table.fill()));
    queries.push(format!(
        "{fills} SELECT reparent_harness.txid_current(){}",
        String::from_iter(sequences.map(set))
    ));
    let [off, on] =
        [0, 1].map(|index| String::from_iter(tables.iter().map(|(table, _)| &*table.relax[index])));
    (!off.is_empty()).then(|| admin.run(&off)).transpose()?;
    controller.channel.send(&Vec::from_iter(queries.iter().map(|sql| Message::query(sql))));
    let (done, mut data) = (Message::new(frontend::COPY_DONE, &[]), Vec::new());
    for (table, is_reversed) in tables {
        let start = data.len();
        data.extend(&table.data);
        is_reversed.then(|| data[start..].reverse());
        data.push(&done);
    }
    controller.channel.send(data);
    let replies = queries.iter().map(|_| controller.reply()).collect::<Result<Vec<_>>>()?;
    (!on.is_empty()).then(|| admin.run(&on)).transpose()?;
    Ok(text(&rows_of(&replies.concat())?[0][0]).parse().unwrap_or_default())
}
