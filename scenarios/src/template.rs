//! Lines that stand for many: `move user-{1..2000} under {org-a,org-b}`.

use std::fmt::Write;

use crate::error::{Error, abridged};

/// The most values that one placeholder may have.
const MAX_VALUES: u64 = 100_000;

/// A line of a setup or of a sustained script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    /// Each placeholder, with the text before it.
    parts: Vec<(String, Placeholder)>,
    rest: String,
}

/// What stands between braces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placeholder {
    values: Values,
    /// How many like it come earlier in its line. Each of those gets a value of its own.
    occurrence: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Values {
    Range { first: u64, count: u64 },
    List(Vec<String>),
    New,
}

impl Placeholder {
    /// How many values it has; `None` for `{new}`, which takes any number.
    pub fn count(&self) -> Option<u64> {
        match &self.values {
            Values::Range { count, .. } => Some(*count),
            Values::List(words) => Some(words.len() as u64),
            Values::New => None,
        }
    }
}

impl Values {
    fn parse(text: &str) -> Option<Values> {
        if text.trim().eq_ignore_ascii_case("new") {
            return Some(Values::New);
        }
        if let Some((first, last)) = text.split_once("..") {
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse::<u64>().ok()?);
            let count = last.checked_sub(first).filter(|more| *more < MAX_VALUES)? + 1;
            return Some(Values::Range { first, count });
        }
        let words: Vec<_> = text.split(',').map(|word| word.trim().to_owned()).collect();
        let is_word = |word: &String| !word.is_empty() && !word.contains('{');
        (words.len() > 1 && words.iter().all(is_word)).then_some(Values::List(words))
    }
}

impl Template {
    /// Whether `line` has braces around a range, a list or `new`, well formed or not.
    pub fn is_meant(line: &str) -> bool {
        let mut insides = line.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        insides
            .any(|text| text.contains("..") || text.contains(',') || Values::parse(text).is_some())
    }

    pub fn parse(line: &str) -> Result<Template, Error> {
        let (mut parts, mut rest) = (Vec::<(String, Placeholder)>::new(), line);
        while let Some((before, after)) = rest.split_once('{') {
            let inside = after.split_once('}');
            let found = inside.and_then(|(inside, after)| Some((Values::parse(inside)?, after)));
            let Some((values, after)) = found else {
                let line = abridged(line);
                return Err(Error::new(format!(
                    "`{line}`: a placeholder is {{a,b}}, {{new}}, or a range of up to {MAX_VALUES} \
                     numbers such as {{1..20}}"
                )));
            };
            let occurrence = parts.iter().filter(|(_, other)| other.values == values).count();
            parts.push((before.to_owned(), Placeholder { values, occurrence }));
            rest = after;
        }
        Ok(Template { parts, rest: rest.to_owned() })
    }

    /// The line with each placeholder's value of the position that `choose` gives, counted round.
    pub fn fill(&self, mut choose: impl FnMut(&Placeholder) -> u64) -> String {
        let mut line = String::new();
        for (before, placeholder) in &self.parts {
            let position = choose(placeholder);
            _ = match &placeholder.values {
                Values::Range { first, count } => {
                    write!(line, "{before}{}", first + position % count)
                }
                Values::List(words) => {
                    write!(line, "{before}{}", words[(position % words.len() as u64) as usize])
                }
                Values::New => write!(line, "{before}{position}"),
            };
        }
        line + &self.rest
    }

    /// As few lines as have every value of every placeholder, which all advance together.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = String> {
        let longest = self.parts.iter().filter_map(|(_, placeholder)| placeholder.count()).max();
        (0..longest.unwrap_or(1) as usize).map(|position| self.fill(|_| position as u64))
    }
}
