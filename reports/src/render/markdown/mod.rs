//! A document as Markdown, for a job summary or a design document.

mod mermaid;

use reparent_checker::Status;
use tabled::builder::Builder;
use tabled::settings::Style;

use super::page::Outline;
use crate::document::{Block, Cell, Example, Line, Section, Span, Table};
use crate::words::scenario::departures;
use crate::words::{counted, mark, strings};

/// GitHub drops a job summary of over 1 MiB. No diagram is added past this many bytes.
const ROOM: usize = 900_000;

/// Blocks with a blank line between them.
#[derive(Default)]
struct Page(String);

/// Runs are drawn as Mermaid sequence diagrams.
pub(super) fn markdown(sections: &[Section<'_>]) -> String {
    let Outline { mark, headline, conclusions, notices, runs: examples } = Outline::of(sections);
    let mut page = Page::default();
    page.add(format!("# {}", Span { mark, ..headline.into() }.plain()));
    page.list(
        conclusions
            .iter()
            .map(|(status, text)| Span { mark: status.map(Into::into), ..text.into() }.plain()),
    );
    page.list(notices.iter().map(|notice| format!("{}: {}", notice.subject.plain(), notice.text)));
    sections.iter().for_each(|section| page.blocks(&section.blocks));
    if !examples.is_empty() {
        page.add("## Counterexamples");
    }
    for (index, example) in examples.iter().enumerate() {
        if page.0.len() > ROOM {
            page.add(format!(
                "There is no room for {}.",
                counted(examples.len() - index, "more counterexample")
            ));
            break;
        }
        page.example(example, examples.len() > 1 && example.status == Status::AsExpected);
    }
    page.0.trim_end().to_owned() + "\n"
}

/// Text that is not markup, not a link and not a mention.
fn text(words: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in words.char_indices() {
        let begins_link = words[at..].starts_with("://")
            || c == '.' && words[..at].to_lowercase().ends_with("www");
        let before = || words[..at].trim_start();
        let begins_list = "-+=".contains(c) && before().is_empty()
            || ".)".contains(c)
                && before().parse::<u32>().is_ok()
                && !words[at + 1..].starts_with(|c: char| c != ' ');
        if begins_link || begins_list || "\\`*_[]<>|&#~$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

impl Page {
    fn add(&mut self, block: impl AsRef<str>) {
        if !block.as_ref().is_empty() {
            self.0.extend([block.as_ref().trim_end(), "\n\n"]);
        }
    }

    fn list(&mut self, items: impl IntoIterator<Item = String>) {
        self.add(items.into_iter().map(|item| format!("- {}\n", text(&item))).collect::<String>());
    }

    fn table(&mut self, heading: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) {
        let rows = std::iter::once(heading).chain(rows);
        let cells = rows.map(|row| Vec::from_iter(row.iter().map(|cell| text(cell))));
        self.add(Builder::from_iter(cells).build().with(Style::markdown()).to_string());
    }

    /// Indented, since a fence could be closed by a name.
    fn code(&mut self, lines: &str) {
        let line = |line: &str| format!("    {}\n", line.replace(char::is_control, " "));
        self.add(String::from_iter(lines.lines().map(line)));
    }

    fn blocks(&mut self, blocks: &[Block<'_>]) {
        let are_scenarios = |one: &Block<'_>, other: &Block<'_>| {
            matches!((one, other), (Block::Scenario(_), Block::Scenario(_)))
        };
        for group in blocks.chunk_by(are_scenarios) {
            match &group[0] {
                Block::Heading(title, about) => {
                    self.add(format!("## {}", text(title)));
                    self.add(text(about));
                }
                Block::Lines(lines) => {
                    for lines in lines.chunk_by(|one, other| one.is_item() && other.is_item()) {
                        if lines[0].is_item() {
                            self.list(lines.iter().map(line))
                        } else {
                            self.add(text(&line(&lines[0])))
                        }
                    }
                }
                Block::Verbatim(lines) => self.code(lines),
                Block::Table(Table { columns, rows, .. }) if !rows.is_empty() => {
                    let heading = columns.iter().map(|column| column.name.trim().into()).collect();
                    self.table(heading, rows.iter().map(|row| row.iter().map(cell).collect()))
                }
                Block::Fold(_, inner) => self.blocks(inner),
                Block::Scenario(_) => {
                    let heading = strings(["Scenario", "Title", "Verdicts", "Bounds"]);
                    self.table(heading, group.iter().filter_map(scenario))
                }
                Block::Table(_) | Block::Plots(_) | Block::Run(_) | Block::Conclusion(..) => {}
            }
        }
    }

    fn example(&mut self, example: &Example<'_>, is_folded: bool) {
        let Example { scenario, trace, .. } = example;
        self.add(format!("### {} {}", mark(example.mark()), text(&example.headline())));
        let expected = (example.status == Status::AsExpected).then(|| "as expected".to_owned());
        let (shown, all) = (trace.steps.iter().filter(|step| step.key).count(), trace.steps.len());
        let facts = [format!("In {}", scenario.name)]
            .into_iter()
            .chain(departures(scenario))
            .chain(expected);
        let facts = facts.chain((shown < all).then(|| format!("{shown} of {all} steps shown")));
        self.add(text(&(Vec::from_iter(facts).join("; ") + ".")));
        if is_folded {
            self.add("<details><summary>The steps</summary>");
        }
        match mermaid::diagram(example) {
            Ok(diagram) => self.add(format!("```mermaid\n{diagram}```")),
            Err(why) => self.add(why),
        }
        self.code(example.command.as_deref().unwrap_or_default());
        if is_folded {
            self.add("</details>");
        }
    }
}

fn span(span: &Span<'_>) -> String {
    if span.aside.is_empty() { span.plain() } else { format!("{}: {}", span.plain(), span.aside) }
}

fn line(line: &Line<'_>) -> String {
    line.label().to_owned() + &span(&line.span)
}

fn cell(cell: &Cell<'_>) -> String {
    Vec::from_iter(cell.iter().map(span)).join("; ")
}

/// A fold as a row, with its lines and without its table.
fn scenario(block: &Block<'_>) -> Option<Vec<String>> {
    let Block::Scenario(fold) = block else { return None };
    let lines =
        fold.blocks.iter().flat_map(|it| if let Block::Lines(all) = it { &all[..] } else { &[] });
    let bounds =
        [fold.bounds.trim_start_matches("Bounds: ").into()].into_iter().chain(lines.map(line));
    Some(vec![
        format!("{} {}", mark(fold.mark), fold.scenario.name),
        fold.scenario.title.clone().unwrap_or_default(),
        fold.verdicts.clone(),
        Vec::from_iter(bounds).join(" "),
    ])
}
