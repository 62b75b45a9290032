//! Words and marks as markup.

use maud::{Markup, html};

use super::links::Links;
use crate::document::Span;
use crate::words::Mark;

pub(super) fn sign(mark: impl Into<Mark>) -> Markup {
    let mark = mark.into();
    html! { span.sign.(mark.name()) role="img" aria-label=(mark.name()) { (mark.symbol()) } " " }
}

/// A sentence, with what it has between backticks as code.
pub(super) fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let parts = text.split(|c| c == '`' && is_paired).enumerate();
    html! { @for (index, part) in parts { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(super) fn span(Span { mark, text, link, aside }: &Span<'_>, links: &Links<'_>) -> Markup {
    html! {
        @if let Some(mark) = mark { (sign(*mark)) }
        @if let Some(address) = link.and_then(|link| links.to(link)) { a href=(address) { (prose(text)) } } @else { (prose(text)) }
        @if !aside.is_empty() { " " span.aside { (prose(aside)) } }
    }
}
