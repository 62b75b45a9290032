//! Lines, tables, folds and plots as markup.

use maud::{Markup, PreEscaped, html};

use super::inline::{prose, sign, span};
use super::links::{Links, scenario_id};
use crate::document::{Block, Cell, Line, Plot, ScenarioFold, Table};

pub(super) fn scenarios(blocks: &[Block<'_>]) -> usize {
    let count = |block: &Block<'_>| match block {
        Block::Fold(_, inner) => scenarios(inner),
        block => matches!(block, Block::Scenario(_)).into(),
    };
    blocks.iter().map(count).sum()
}

pub(super) fn blocks(all: &[Block<'_>], links: &Links<'_>) -> Markup {
    html! { @for block in all { @match block {
        Block::Heading(title, about) => { h3 { (title) } @if !about.is_empty() { p { (prose(about)) } } }
        Block::Lines(all) => (lines(all, links)),
        Block::Verbatim(text) => pre { (text) },
        Block::Table(found) => @if !found.rows.is_empty() { div.wide { (table(found, links)) } },
        Block::Fold(name, inner) => details.group[scenarios(inner) > 0] { summary { (name) } (blocks(inner, links)) },
        Block::Scenario(fold) => (scenario(fold, links)),
        Block::Plots(plots) => (figures(plots)),
        Block::Run(_) | Block::Conclusion(..) => {}
    } } }
}

fn lines(all: &[Line<'_>], links: &Links<'_>) -> Markup {
    html! { @for lines in all.chunk_by(|one, other| one.is_item() == other.is_item()) {
        @if lines[0].is_item() {
            ul { @for line in lines { li { (line.label()) (span(&line.span, links)) } } }
        } @else {
            @for line in lines { p { (line.label()) (span(&line.span, links)) } }
        }
    } }
}

fn table(Table { style, columns, rows }: &Table<'_>, links: &Links<'_>) -> Markup {
    let cell = |cell: &Cell<'_>| html! { @for one in cell { div { (span(one, links)) } } };
    html! {
        table.(style) {
            @if columns.iter().any(|column| !column.name.is_empty()) {
                thead { tr { @for column in columns { th scope="col" { span { (column.name) } } } } }
            }
            tbody { @for row in rows { tr { th scope="row" { (cell(&row[0])) } @for other in &row[1..] { td { (cell(other)) } } } } }
        }
    }
}

fn scenario(fold @ ScenarioFold { scenario, .. }: &ScenarioFold<'_>, links: &Links<'_>) -> Markup {
    html! {
        details.scenario id=(scenario_id(scenario)) open[fold.is_open] {
            summary {
                (sign(fold.mark)) code { (scenario.name) } " "
                @if let Some(title) = &scenario.title { span.title { (title) } }
                span.aside { (fold.verdicts) }
                span.aside { (fold.bounds) }
            }
            (blocks(&fold.blocks, links))
        }
    }
}

fn figures(plots: &[Plot]) -> Markup {
    html! {
        p.aside { "Dots and solid lines are the median (p50), and rings and dashed lines the 99th percentile (p99)." }
        div.plots { @for Plot { caption, svg, legend } in plots { figure {
            figcaption { (prose(caption)) }
            (PreEscaped(svg))
            ul.legend { @for (label, colour) in legend { li data-colour=(colour) style={ "--line:" (colour) } { (label) } } }
        } } }
    }
}
