//! A document as a table for a spreadsheet.

use crate::document::{Block, Cell, Section};
use crate::words::strings;

type Rows = Vec<Vec<String>>;

pub(super) fn csv(rows: Rows) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let write = |row: Vec<String>| writer.write_record(row.into_iter().map(text));
    rows.into_iter().try_for_each(write).expect("the rows are of one length");
    String::from_utf8(writer.into_inner().expect("memory takes it all"))
        .expect("only text was written")
}

/// A row for each cell, since the tables have different columns.
pub(super) fn cells(sections: &[Section<'_>]) -> Rows {
    let mut rows = vec![strings(["section", "row", "status", "column", "value"])];
    let words = |cell: &Cell<'_>| Vec::from_iter(cell.iter().map(|span| &*span.text)).join("\n");
    let mut title = "";
    for block in sections.iter().flat_map(|section| &section.blocks) {
        match block {
            Block::Heading(new, _) => title = new,
            Block::Table(table) => rows.extend(table.rows.iter().flat_map(|row| {
                let status = row[0][0].mark.map_or("", |mark| mark.status().name());
                table.columns.iter().zip(row).skip(1).map(move |(column, cell)| {
                    strings([title, &words(&row[0]), status, &column.name, &words(cell)])
                })
            })),
            Block::Conclusion(status, text) => {
                rows.push(strings(["Conclusion", "", status.name(), "", text]))
            }
            _ => {}
        }
    }
    rows
}

/// A cell that a spreadsheet does not take for a formula.
fn text(cell: String) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell }
}
