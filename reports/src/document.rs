//! Results as sections of lines, tables and runs, which every format can show.

use reparent_checker::{Status, Trace};
use reparent_scenarios::Scenario;

use crate::words::Mark;

/// A page folds more scenarios or runs than this into groups, and gets a filter for them.
pub(crate) const FEW: usize = 6;

/// The results of a command, as a reader sees them.
pub trait View {
    /// The document, of which most have one section.
    fn sections(&self, medium: Medium) -> Vec<Section<'_>>;

    /// The rows for a spreadsheet, if there is a better form than the cells of the document's tables.
    fn rows(&self) -> Option<Vec<Vec<String>>> {
        None
    }

    /// The worst status of any conclusion.
    fn status(&self) -> Status {
        status(&self.sections(Medium::Terminal(Detail::KeySteps)))
    }
}

/// How much of a trace a terminal shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The steps that explain the violation.
    KeySteps,
    /// Every step, and where each operation begins and returns.
    AllSteps,
}

/// A terminal leaves only its last lines in view, while a page can fold and link, and so has room for more.
#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Terminal(Detail),
    Page,
}

#[derive(Default)]
pub struct Section<'a> {
    /// Its address on a page, and its name there.
    pub(crate) id: &'static str,
    pub(crate) name: &'static str,
    /// What a page opens with, if its status would mislead: figures with no budget are no pass.
    pub(crate) headline: Option<(Option<Mark>, &'static str)>,
    pub(crate) notices: Vec<Notice<'a>>,
    pub(crate) blocks: Vec<Block<'a>>,
    pub(crate) suites: Vec<Suite>,
}

/// Something that needs attention, for the top of a page.
pub(crate) struct Notice<'a> {
    pub(crate) subject: Span<'a>,
    pub(crate) text: String,
}

pub(crate) enum Block<'a> {
    /// With a sentence on what follows, or none.
    Heading(String, String),
    Lines(Vec<Line<'a>>),
    /// Text that must not be wrapped, such as a command.
    Verbatim(String),
    Table(Table<'a>),
    /// A page has all its runs at its end, and its conclusions at its top.
    Run(Example<'a>),
    Conclusion(Status, String),
    /// Only a page has these three. A fold has a name, and is closed at first.
    Fold(String, Vec<Block<'a>>),
    Scenario(Box<ScenarioFold<'a>>),
    Plots(Vec<Plot>),
}

/// Words with a mark before them and an aside after them, which a terminal leaves out.
#[derive(Default)]
pub(crate) struct Span<'a> {
    pub(crate) mark: Option<Mark>,
    pub(crate) text: String,
    pub(crate) link: Option<Link<'a>>,
    pub(crate) aside: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Link<'a> {
    Run(&'a Trace),
    Scenario(&'a Scenario),
    Section(&'static str),
}

/// A paragraph. Its `lead` has its indentation, and then a label or a bullet, if any.
pub(crate) struct Line<'a> {
    pub(crate) lead: String,
    pub(crate) span: Span<'a>,
}

#[derive(Default)]
pub(crate) struct Table<'a> {
    /// Its class in the style sheet.
    pub(crate) style: &'static str,
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: Vec<Vec<Cell<'a>>>,
}

/// A line for each span.
pub(crate) type Cell<'a> = Vec<Span<'a>>;

pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) fit: Fit,
}

/// How a terminal sets a column.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    Whole,
    Number,
    /// To this many characters.
    Wrapped(usize),
    /// It has SQL to be copied, so no other column may stand beside it.
    Code,
}

/// A run that is worth telling.
pub(crate) struct Example<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) trace: &'a Trace,
    pub(crate) status: Status,
    /// The scenario that a larger one has been shrunk to.
    pub(crate) shrunk: Option<&'a Scenario>,
    /// The command that tells it again. With none, it is itself the telling, and has every step.
    pub(crate) command: Option<String>,
    /// The traces of the other violations that the same steps end in.
    pub(crate) alike: Vec<&'a Trace>,
}

pub(crate) struct ScenarioFold<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) mark: Mark,
    pub(crate) verdicts: String,
    pub(crate) bounds: String,
    pub(crate) is_open: bool,
    pub(crate) blocks: Vec<Block<'a>>,
}

pub(crate) struct Plot {
    pub(crate) caption: String,
    pub(crate) svg: String,
    /// Each line's label and colour.
    pub(crate) legend: Vec<(String, String)>,
}

/// Results as tests, for a CI system.
pub(crate) struct Suite {
    pub(crate) name: String,
    pub(crate) title: Option<String>,
    pub(crate) cases: Vec<Case>,
}

pub(crate) struct Case {
    pub(crate) name: String,
    /// `None` if it is skipped.
    pub(crate) status: Option<Status>,
    pub(crate) message: String,
    pub(crate) details: String,
}

pub(crate) fn conclusions<'a>(sections: &'a [Section<'_>]) -> Vec<(Status, &'a str)> {
    let conclusion = |block: &'a Block<'_>| match block {
        Block::Conclusion(status, text) => Some((*status, &**text)),
        _ => None,
    };
    sections.iter().flat_map(|section| &section.blocks).filter_map(conclusion).collect()
}

pub(crate) fn status(sections: &[Section<'_>]) -> Status {
    conclusions(sections).into_iter().map(|(status, _)| status).max().unwrap_or(Status::AsExpected)
}

impl<'a> Section<'a> {
    pub(crate) fn new(id: &'static str, name: &'static str, blocks: Vec<Block<'a>>) -> Self {
        Section { id, name, blocks, ..Section::default() }
    }

    /// With one suite, which has these `cases` and one for the conclusion.
    pub(crate) fn tested(mut self, name: &str, cases: impl IntoIterator<Item = Case>) -> Vec<Self> {
        let whole = conclusions(std::slice::from_ref(&self)).into_iter();
        let whole = whole.map(|(status, text)| Case::new("conclusion", status, text, None));
        self.suites = vec![Suite::new(name, cases.into_iter().chain(whole))];
        vec![self]
    }
}

impl<'a> Block<'a> {
    pub(crate) fn heading(title: impl Into<String>) -> Self {
        Block::Heading(title.into(), String::new())
    }

    pub(crate) fn line(lead: &str, span: impl Into<Span<'a>>) -> Self {
        Block::lines(lead, [span])
    }

    pub(crate) fn lines(lead: &str, spans: impl IntoIterator<Item: Into<Span<'a>>>) -> Self {
        Block::Lines(spans.into_iter().map(|span| Line::new(lead, span)).collect())
    }

    pub(crate) fn table<Name: ToString, Row: IntoIterator<Item: Into<Span<'a>>>>(
        style: &'static str,
        columns: impl IntoIterator<Item = (Name, Fit)>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Self {
        let column = |(name, fit): (Name, Fit)| Column { name: name.to_string(), fit };
        let row = |row: Row| row.into_iter().map(|span| vec![span.into()]).collect();
        let (columns, rows) = (columns.into_iter().map(column), rows.into_iter().map(row));
        Block::Table(Table { style, columns: columns.collect(), rows: rows.collect() })
    }

    /// A table under its heading, or nothing if it has no row.
    pub(crate) fn titled<Name: ToString, Row: IntoIterator<Item: Into<Span<'a>>>>(
        title: &str,
        about: &str,
        columns: impl IntoIterator<Item = (Name, Fit)>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Vec<Self> {
        match Block::table("", columns, rows) {
            Block::Table(table) if table.rows.is_empty() => Vec::new(),
            table => vec![Block::Heading(title.into(), about.into()), table],
        }
    }
}

impl<'a> Line<'a> {
    pub(crate) fn new(lead: &str, span: impl Into<Span<'a>>) -> Self {
        Line { lead: lead.into(), span: span.into() }
    }

    pub(crate) fn is_item(&self) -> bool {
        self.lead.trim_start().starts_with('-')
    }

    /// Its lead, without what only a terminal needs.
    pub(crate) fn label(&self) -> &str {
        self.lead.trim_start_matches([' ', '-'])
    }
}

impl<'a> Span<'a> {
    pub(crate) fn marked(mark: impl Into<Mark>, text: impl ToString) -> Self {
        Span { mark: Some(mark.into()), ..Span::from(text.to_string()) }
    }

    pub(crate) fn with_run(self, trace: Option<&'a Trace>) -> Self {
        Span { link: trace.map(Link::Run), ..self }
    }

    pub(crate) fn with_aside(self, aside: impl ToString) -> Self {
        Span { aside: aside.to_string(), ..self }
    }

    /// Its mark and its words.
    pub(crate) fn plain(&self) -> String {
        let mark = self.mark.map(|mark| format!("{} ", mark.symbol()));
        mark.unwrap_or_default() + &self.text
    }
}

impl<T: AsRef<str>> From<T> for Span<'_> {
    fn from(text: T) -> Self {
        Span { text: text.as_ref().into(), ..Span::default() }
    }
}

impl<'a> Example<'a> {
    pub(crate) fn new(scenario: &'a Scenario, trace: &'a Trace, status: Status) -> Self {
        Example {
            scenario,
            trace,
            status,
            shrunk: trace.shrunk.as_deref(),
            command: None,
            alike: Vec::new(),
        }
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark::of(self.status, self.trace.violation.is_some())
    }

    pub(crate) fn headline(&self) -> String {
        crate::words::scenario::headline(self.trace)
    }

    /// Whether the step at `index` is the one that commits the violation.
    pub(crate) fn offends(&self, index: usize) -> bool {
        self.trace.at_last_step && index + 1 == self.trace.steps.len()
    }
}

impl Suite {
    pub(crate) fn new(name: &str, cases: impl IntoIterator<Item = Case>) -> Suite {
        Suite { name: name.into(), title: None, cases: cases.into_iter().collect() }
    }
}

impl Case {
    /// Its details are the steps of a `trace`.
    pub(crate) fn new(
        name: &str,
        status: impl Into<Option<Status>>,
        message: &str,
        trace: Option<&Trace>,
    ) -> Case {
        let steps = (1..).zip(crate::words::scenario::steps(trace));
        let details = steps.map(|(number, step)| format!("{number}. {step}\n")).collect();
        Case { name: name.into(), status: status.into(), message: message.into(), details }
    }
}
