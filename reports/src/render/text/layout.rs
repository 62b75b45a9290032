//! Tables, paragraphs and lists.

use tabled::builder::Builder;
use tabled::settings::formatting::AlignmentStrategy;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Padding, Style};

const WIDTH: usize = 100;

/// Blocks of text with a blank line between them.
#[derive(Default)]
pub(crate) struct Page(Vec<String>);

impl Page {
    pub(crate) fn add(&mut self, block: impl Into<String>) {
        let block = block.into();
        if !block.is_empty() {
            self.0.push(block);
        }
    }

    /// The page, with any control character that a scenario brought in spelt out, so that a
    /// terminal does not obey it.
    pub(crate) fn finish(self) -> String {
        let mut text = String::new();
        for c in (self.0.join("\n\n") + "\n").chars() {
            if c.is_control() && c != '\n' { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text
    }
}

/// An indented table with no rules. The columns at `numeric` are aligned to the right.
pub(crate) fn table(rows: impl IntoIterator<Item = Vec<String>>, numeric: &[usize]) -> String {
    let mut table = Builder::from_iter(rows).build();
    table.with(Style::empty()).with(Padding::new(2, 0, 0, 0)).with(AlignmentStrategy::PerLine);
    for column in numeric {
        table.modify(Columns::one(*column), Alignment::right());
    }
    table.to_string().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

fn wrapping(width: usize) -> textwrap::Options<'static> {
    textwrap::Options::new(width)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false)
}

/// `text` wrapped, with `first` before its first line and as many spaces before the others.
pub(crate) fn paragraph(first: &str, text: &str) -> String {
    let rest = " ".repeat(first.chars().count());
    textwrap::fill(text, wrapping(WIDTH).initial_indent(first).subsequent_indent(&rest))
}

/// `text` wrapped for a table's cell.
pub(crate) fn cell(text: &str, width: usize) -> String {
    textwrap::fill(text, wrapping(width))
}
