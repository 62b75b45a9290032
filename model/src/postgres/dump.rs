//! What a cluster holds, in the form that a real server is loaded from and compared with.

use super::{Cluster, Column, Name, Row, Schema};

/// One table's committed contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dump {
    /// The position of its database.
    pub database: usize,
    /// Its name.
    pub table: Name,
    /// Its columns. The first is the key.
    pub columns: Vec<Column>,
    /// Its rows, by key.
    pub rows: Vec<Row>,
    /// The last value of its sequence, or 0.
    pub sequence: i64,
}

impl Cluster {
    /// Every table.
    #[doc(hidden)]
    pub fn dump(&self) -> Vec<Dump> {
        let mut dumps = Vec::new();
        for (index, schema) in self.schemas().iter().enumerate() {
            let database = self.database(index);
            let contents = database.tables.iter().zip(&database.sequences);
            dumps.extend(schema.tables.iter().zip(contents).map(|(table, (rows, sequence))| {
                Dump {
                    database: index,
                    table: table.name.clone(),
                    columns: table.columns.iter().map(|(name, _)| *name).collect(),
                    rows: rows.values().cloned().collect(),
                    sequence: *sequence,
                }
            }));
        }
        dumps
    }
}

impl Schema {
    /// The names of its `CHECK` constraints.
    #[doc(hidden)]
    pub fn checks(&self) -> impl Iterator<Item = &'static str> {
        self.tables.iter().flat_map(|table| &table.checks).map(|(name, _)| *name)
    }
}
