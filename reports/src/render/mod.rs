//! A renderer for each format. None knows which command a document is of.

mod csv;
mod html;
mod junit;
mod markdown;
mod page;
pub(crate) mod text;

use crate::document::{Detail, Medium, View};
use crate::json::Json;

/// The results of a command, which every format can show.
pub trait Findings: View + Json {}

impl<T: View + Json> Findings for T {}

/// A format in which results can be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
    Markdown,
    Junit,
    Html,
}

impl Format {
    pub const ALL: [Format; 6] =
        [Format::Text, Format::Json, Format::Csv, Format::Markdown, Format::Junit, Format::Html];

    /// As `--format` takes it.
    pub fn name(self) -> &'static str {
        ["text", "json", "csv", "markdown", "junit", "html"][self as usize]
    }
}

/// `findings` in a `format`. Only text has a choice of `detail`.
pub fn render(findings: &dyn Findings, format: Format, detail: Detail) -> String {
    let page = || findings.sections(Medium::Page);
    match format {
        Format::Text => {
            let sections = findings.sections(Medium::Terminal(detail));
            text::text(sections.iter().flat_map(|section| &section.blocks), detail)
        }
        Format::Json => findings.json(),
        Format::Csv => csv::csv(findings.rows().unwrap_or_else(|| csv::cells(&page()))),
        Format::Markdown => markdown::markdown(&page()),
        Format::Junit => junit::junit(&page()),
        Format::Html => html::html(&page()),
    }
}
