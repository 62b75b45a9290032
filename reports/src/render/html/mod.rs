//! A document as one page that needs nothing else.

mod blocks;
mod diagram;
mod inline;
mod links;
mod state;

use maud::{DOCTYPE, PreEscaped, html};

use self::inline::{prose, sign, span};
use self::links::Links;
use super::page::Outline;
use crate::document::{FEW, Notice, Section};
use crate::words::Mark;

/// The page loads nothing, whatever it may be made to hold.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(super) fn html(sections: &[Section<'_>]) -> String {
    let Outline { mark, headline, conclusions, notices, runs } = Outline::of(sections);
    let links = &Links::new(&runs);
    let scenarios: usize = sections.iter().map(|section| blocks::scenarios(&section.blocks)).sum();
    let mut bodies = Vec::from_iter(
        sections.iter().map(|it| (it.id, it.name, blocks::blocks(&it.blocks, links))),
    );
    bodies.extend(
        (!runs.is_empty()).then(|| ("runs", "Counterexamples", diagram::examples(&runs, links))),
    );
    bodies.retain(|(.., body)| !body.0.is_empty());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "reparent: " (headline) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.product { "reparent" }
                    h1 { @if let Some(mark) = mark { (sign(mark)) } (headline) }
                    @for (status, text) in conclusions { p { @if let Some(status) = status { (sign(status)) } (prose(text)) } }
                    @if !notices.is_empty() {
                        ul.attention { @for Notice { subject, text } in notices { li { (span(subject, links)) ": " (prose(text)) } } }
                    }
                    @if scenarios > 0 {
                        p.aside.marks { @for (mark, meaning) in Mark::LEGEND { span { (sign(mark)) (meaning) } } }
                    }
                    nav {
                        @for (id, name, _) in &bodies { a href={ "#" (id) } { (name) } }
                        @if scenarios + runs.len() > FEW {
                            span.filter {
                                label { "Filter " input #filter type="search" placeholder="scenario or property"; }
                                output.aside aria-live="polite" {}
                            }
                        }
                    }
                }
                main { @for (id, name, body) in &bodies { section id=(id) { h2 { (name) } (body) } } }
                script { (PreEscaped(concat!(include_str!("player.js"), include_str!("navigation.js")))) }
            }
        }
    };
    page.into_string() + "\n"
}
