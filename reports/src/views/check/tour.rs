//! What a bare `check` prints: the answer to the first design's question, and what to run next.

use reparent_checker::{ScenarioResult, Status, Verdict};
use reparent_scenarios::Catalog;

use super::results::{Entry, Run};
use super::summary::guarantee_ends;
use super::terminal::{all_warnings, in_full, sample};
use crate::document::{Block, Fit, Line, Span};
use crate::words::scenario::coverage_in_full;
use crate::words::{Mark, command};

const NEXT: [(&[&str], &str); 4] = [
    (&["new", "sql", "mine.toml"], "check your own schema and code, on a real PostgreSQL"),
    (&["replay", "stamp/unpinned-slow-pass"], "tell the race above step by step"),
    (&["check", "--table"], "list every scenario, and what each design's verdicts rest on"),
    (&["report", "--html", "report.html"], "draw every counterexample, and time a move"),
];

/// Whatever is not as expected comes last, where a terminal leaves it in view.
pub(super) fn blocks(run: &Run) -> Vec<Block<'_>> {
    let (mut blocks, designs) = (Vec::new(), run.by_protocol());
    if let Some((catalog, entries)) = designs.first() {
        let question =
            format!("Can a stale writer undo a move? {}: {}", catalog.name, catalog.title);
        blocks.push(Block::Verbatim(question));
        blocks.extend(proof(catalog, entries).into_iter().chain(sample(run).into_iter().flatten()));
        let ends = guarantee_ends(catalog, entries);
        blocks.push(Block::lines("", ends.map(|text| Span::marked(Mark::KnownFlaw, text))));
    }
    let marks = ["✓ pass", "△ known flaw", "✗ new failure", "? inconclusive"];
    let columns = [("design", Fit::Whole)].into_iter().chain(marks.map(|it| (it, Fit::Number)));
    blocks.push(Block::table("", columns, designs.iter().map(counts)));
    let known =
        "A known flaw is a weakness of a design that its scenario expects, so it fails nothing.";
    blocks.push(Block::line("", known));
    if run.status() == Status::AsExpected {
        let next = NEXT.map(|(words, what)| [command(words.iter().copied()), what.into()]);
        blocks.push(Block::table("", [("Next:", Fit::Whole), ("", Fit::Whole)], next));
    }
    blocks.extend(run.entries.iter().filter(|entry| entry.needs_attention()).flat_map(in_full));
    blocks.push(all_warnings(run));
    blocks
}

/// That the design's first property holds for any number of writers, if that has just been proved.
fn proof<'a>(catalog: &Catalog, entries: &[&Entry]) -> Option<Block<'a>> {
    let property = catalog.properties.first()?;
    let is_proof = |result: &&ScenarioResult| {
        !result.bounds.any_number_of.is_empty()
            && result.property(property.name).is_some_and(|found| found.verdict == Verdict::Holds)
    };
    let result = entries.iter().map(|entry| &entry.result).find(is_proof)?;
    let claim = format!(
        "It cannot, however many writers there are: {} holds in {}. {}",
        property.name, result.scenario.name, property.about
    );
    let claim = Line::new("", Span::marked(Mark::Pass, claim));
    Some(Block::Lines(vec![claim, Line::new("  ", coverage_in_full(result))]))
}

fn counts((catalog, entries): &(Catalog, Vec<&Entry>)) -> Vec<String> {
    let count = |wanted| entries.iter().filter(|it| Mark::from(&it.result) == wanted).count();
    let counts = Mark::LEGEND.map(|(mark, _)| count(mark).to_string());
    [catalog.name.to_owned()].into_iter().chain(counts).collect()
}
