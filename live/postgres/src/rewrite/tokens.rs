//! SQL as tokens that know their place.

use std::cell::RefCell;
use std::ops::Range;

use rustc_hash::FxHashMap;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{self, Location, Tokenizer};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A keyword or a plain name, in lower case.
    Word(String),
    /// A name in double quotes.
    Quoted(String),
    /// The contents of a string.
    Literal(String),
    /// `$1`, counted from 1.
    Parameter(usize),
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    pub(crate) text: &'a str,
    pub(crate) place: Range<usize>,
}

impl Token<'_> {
    /// The keyword or the symbol that it is; nothing for a string or a quoted name.
    pub(crate) fn word(&self) -> &str {
        match &self.kind {
            Kind::Word(word) => word,
            Kind::Other => self.text,
            _ => "",
        }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        if let Kind::Word(name) | Kind::Quoted(name) = &self.kind { Some(name) } else { None }
    }
}

/// The word at this position, or nothing past either end.
pub(crate) fn word_at<'a>(tokens: &'a [Token<'_>], index: usize) -> &'a str {
    tokens.get(index).map_or("", Token::word)
}

/// The byte offset of a line and a column, which count from 1.
pub(crate) struct Offsets<'a> {
    text: &'a str,
    at: (Location, usize),
}

impl<'a> Offsets<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Offsets { text, at: (Location::new(1, 1), 0) }
    }

    /// Places must be asked for in order.
    pub(crate) fn of(&mut self, wanted: Location) -> usize {
        let (at, offset) = &mut self.at;
        while *at < wanted
            && let Some(c) = self.text[*offset..].chars().next()
        {
            *offset += c.len_utf8();
            *at = if c == '\n' {
                Location::new(at.line + 1, 1)
            } else {
                Location::new(at.line, at.column + 1)
            };
        }
        *offset
    }
}

/// The tokens of `sql` without its spaces and comments; `None` if it cannot be read.
///
/// An application sends the same long texts in every run, and reading them anew would be most of our own work.
pub(crate) fn tokens(sql: &str) -> Option<Vec<Token<'_>>> {
    const KEPT_TEXTS: usize = 1000;
    const LONGEST_KEPT: usize = 10_000;
    type Places = Option<Vec<(Kind, Range<usize>)>>;
    thread_local!(static KEPT: RefCell<FxHashMap<String, Places>> = RefCell::default());
    let places = KEPT.with_borrow_mut(|kept| {
        kept.get(sql).cloned().unwrap_or_else(|| {
            let places = tokenize(sql);
            if kept.len() == KEPT_TEXTS {
                kept.clear();
            }
            kept.extend((sql.len() <= LONGEST_KEPT).then(|| (sql.into(), places.clone())));
            places
        })
    });
    Some(
        places?
            .into_iter()
            .map(|(kind, place)| Token { kind, text: &sql[place.clone()], place })
            .collect(),
    )
}

fn tokenize(sql: &str) -> Option<Vec<(Kind, Range<usize>)>> {
    use tokenizer::Token as Read;
    let tokenize =
        |sql: &str| Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location().ok();
    // The tokenizer refuses the escapes of bytes over 127 and of surrogates, as in E'\xC2\xA0'. With
    // other characters in their place, it still finds where each token is.
    let read = tokenize(sql).or_else(|| tokenize(&without_numeric_escapes(sql)))?;
    let mut offsets = Offsets::new(sql);
    let token = |read: tokenizer::TokenWithSpan| {
        let kind = match read.token {
            Read::Whitespace(_) => return None,
            Read::Word(word) if word.quote_style.is_some() => Kind::Quoted(word.value),
            Read::Word(word) => Kind::Word(word.value.to_ascii_lowercase()),
            Read::SingleQuotedString(text) | Read::EscapedStringLiteral(text)
                if text.contains(STAND_IN) =>
            {
                Kind::Other
            }
            Read::SingleQuotedString(text) | Read::EscapedStringLiteral(text) => {
                Kind::Literal(text)
            }
            Read::DollarQuotedString(text) => Kind::Literal(text.value.replace(STAND_IN, "\\")),
            Read::Placeholder(name) => name[1..].parse().map_or(Kind::Other, Kind::Parameter),
            _ => Kind::Other,
        };
        Some((kind, offsets.of(read.span.start)..offsets.of(read.span.end)))
    };
    Some(read.into_iter().filter_map(token).collect())
}

/// A character that is kept for a program's private use.
const STAND_IN: char = '\u{f8ff}';

fn without_numeric_escapes(sql: &str) -> String {
    let (mut is_escaped, mut characters) = (false, sql.chars().peekable());
    let next = || {
        let character = characters.next()?;
        is_escaped = character == '\\' && !is_escaped;
        let is_numeric = characters
            .peek()
            .is_some_and(|next| next.is_ascii_hexdigit() || "xuU+".contains(*next));
        Some(if is_escaped && is_numeric { STAND_IN } else { character })
    };
    std::iter::from_fn(next).collect()
}

/// The statements among `tokens`, without their semicolons.
pub(crate) fn statements<'a, 'b>(tokens: &'a [Token<'b>]) -> Vec<&'a [Token<'b>]> {
    // Parentheses can hold semicolons, in a rule, and so can a function's BEGIN ATOMIC.
    let (mut depth, mut blocks, mut previous) = (0, 0, String::new());
    let is_end = |token: &Token<'_>| {
        match token.word() {
            "(" => depth += 1,
            ")" => depth -= 1,
            "atomic" if previous == "begin" => blocks += 1,
            "case" if blocks > 0 => blocks += 1,
            "end" if blocks > 0 => blocks -= 1,
            _ => {}
        }
        previous = token.word().into();
        previous == ";" && depth <= 0 && blocks == 0
    };
    tokens.split(is_end).filter(|statement| !statement.is_empty()).collect()
}

/// The text from the first of `tokens` to the last.
pub(crate) fn place_of(tokens: &[Token<'_>]) -> Range<usize> {
    tokens
        .first()
        .zip(tokens.last())
        .map_or(0..0, |(first, last)| first.place.start..last.place.end)
}

/// `text` with each of these places replaced. They are in order, and do not overlap.
pub(crate) fn spliced(
    text: &str,
    edits: impl IntoIterator<Item = (Range<usize>, String)>,
) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for (place, replacement) in edits {
        result.extend([&text[copied..place.start], &replacement]);
        copied = place.end;
    }
    result + &text[copied..]
}

/// `sql` on one line, without its comments and its last semicolon.
pub(crate) fn one_line(sql: &str) -> String {
    let (mut line, mut end) = (String::new(), 0);
    let Some(all) = tokens(sql) else { return Vec::from_iter(sql.split_whitespace()).join(" ") };
    for token in all {
        line.extend((token.place.start > end && !line.is_empty()).then_some(' '));
        line.extend(token.text.chars().map(|c| if c.is_whitespace() { ' ' } else { c }));
        end = token.place.end;
    }
    line.trim_end_matches([';', ' ']).into()
}

/// `sql` as a statement of a psql script.
pub(crate) fn terminated(sql: &str) -> String {
    let text = tokens(sql).map_or(sql, |all| &sql[place_of(&all)]);
    format!("{};\n", text.trim_end_matches(';'))
}
