//! A document for a terminal.

pub(crate) mod layout;
pub(crate) mod trace;

use self::layout::{Page, cell, paragraph};
use crate::document::{Block, Cell, Column, Detail, Fit, Line, Span, Table};
use crate::words::mark;

pub(crate) fn text<'a>(blocks: impl IntoIterator<Item = &'a Block<'a>>, detail: Detail) -> String {
    let mut page = Page::default();
    for block in blocks {
        page.add(match block {
            Block::Heading(title, about) if about.is_empty() => paragraph("", title),
            Block::Heading(title, about) => paragraph("", &format!("{title}. {about}")),
            Block::Lines(lines) => Vec::from_iter(lines.iter().map(line)).join("\n"),
            Block::Verbatim(text) => text.clone(),
            Block::Table(found) if found.rows.is_empty() => continue,
            Block::Table(found) if found.columns[0].fit == Fit::Code => items(found),
            Block::Table(found) => table(found),
            Block::Run(example) => trace::run(example, detail),
            Block::Conclusion(status, text) => paragraph(&format!("{} ", mark(*status)), text),
            Block::Fold(..) | Block::Scenario(_) | Block::Plots(_) => continue,
        });
    }
    page.finish()
}

fn line(Line { lead, span }: &Line<'_>) -> String {
    let mark = span.mark.map(|mark| format!("{} ", mark.symbol())).unwrap_or_default();
    paragraph(&format!("{lead}{mark}"), &span.text)
}

fn words(cell: &Cell<'_>) -> String {
    Vec::from_iter(cell.iter().map(Span::plain)).join("\n")
}

fn table(Table { columns, rows, .. }: &Table<'_>) -> String {
    let has_marks =
        |index: usize| rows.iter().flat_map(|row| &row[index]).any(|it| it.mark.is_some());
    let margins =
        Vec::from_iter((0..columns.len()).map(|it| if has_marks(it) { "  " } else { "" }));
    let set = |((spans, column), margin): ((&Cell<'_>, &Column), &&str)| {
        let span = |span: &Span<'_>| {
            let text = if let Fit::Wrapped(width) = column.fit {
                &cell(&span.text, width)
            } else {
                &span.text
            };
            let first = span.mark.map_or(margin.to_string(), |mark| format!("{} ", mark.symbol()));
            first + &text.replace('\n', &format!("\n{margin}"))
        };
        Vec::from_iter(spans.iter().map(span)).join("\n")
    };
    let heading =
        columns.iter().zip(&margins).map(|(column, margin)| format!("{margin}{}", column.name));
    let heading = columns.iter().any(|column| !column.name.is_empty()).then(|| heading.collect());
    let rows = rows.iter().map(|row| row.iter().zip(columns).zip(&margins).map(set).collect());
    let numeric = Vec::from_iter((0..columns.len()).filter(|it| columns[*it].fit == Fit::Number));
    layout::table(heading.into_iter().chain(rows), &numeric)
}

/// Each row as lines: its first cell, and then each other under its column's name.
fn items(Table { columns, rows, .. }: &Table<'_>) -> String {
    let item = |row: &Vec<Cell<'_>>| {
        let rest = columns.iter().zip(row).skip(1);
        let rest =
            rest.map(|(column, cell)| paragraph(&format!("    {}: ", column.name), &words(cell)));
        let first = format!("  {}", words(&row[0]).replace('\n', "\n    "));
        Vec::from_iter([first].into_iter().chain(rest)).join("\n")
    };
    Vec::from_iter(rows.iter().map(item)).join("\n\n")
}
