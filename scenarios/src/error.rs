//! What is wrong with an input, where, and what was probably meant.

use std::borrow::Cow;
use std::fmt;

use crate::located::Located;

/// How many characters of a name are compared for likeness. That takes the product of two lengths.
const COMPARED: usize = 64;
/// How many characters of a user's text a message repeats.
const QUOTED: usize = 200;

/// A fault in a scenario or on the command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    file: Option<String>,
    line: Option<usize>,
    message: String,
}

impl Error {
    /// An error that has no place yet.
    pub fn new(message: impl Into<String>) -> Self {
        Error { file: None, line: None, message: message.into() }
    }

    /// `name` is not among the `valid` names of its `kind`. Suggests the nearest that is.
    pub fn unknown<'a>(kind: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> Self {
        let name = abridged(name);
        Error::new(match nearest(&name, valid).map(abridged) {
            Some(near) => format!("unknown {kind} `{name}`; the nearest is `{near}`"),
            None => format!("unknown {kind} `{name}`; there is none to choose from here"),
        })
    }

    /// Places the error on a line, unless it already has one. Line 0 stands for no line.
    #[must_use]
    pub fn at(mut self, line: usize) -> Self {
        self.line = self.line.or((line > 0).then_some(line));
        self
    }

    /// Places the error in a file, unless it already has one.
    #[must_use]
    pub fn within(mut self, file: &str) -> Self {
        self.file.get_or_insert_with(|| file.to_owned());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: {}", self.message),
            (Some(file), None) => write!(f, "{file}: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

/// The position among `names` of the one of this `kind` that `name` names.
pub fn position(kind: &str, name: &Located<String>, names: &[&str]) -> Result<usize, Error> {
    let found = names.iter().position(|valid| same_name(valid, &name.value));
    found.ok_or_else(|| Error::unknown(kind, &name.value, names.iter().copied()).at(name.line))
}

pub(crate) fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

/// Whether two keywords differ only in case, surrounding space, or `_` for `-`.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        // The same, without allocating: a sustained run reads millions of words.
        let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        return a.trim().bytes().map(plain).eq(b.trim().bytes().map(plain));
    }
    fold(a) == fold(b)
}

/// The start of a text that is too long to repeat whole.
pub fn abridged(text: &str) -> Cow<'_, str> {
    abridged_to(text, QUOTED)
}

/// The same for any number of `characters`.
pub fn abridged_to(text: &str, characters: usize) -> Cow<'_, str> {
    text.char_indices()
        .nth(characters)
        .map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

/// Whether two different names look like one that has been mistyped. Names such as `org-a` and
/// `org-b`, or `model-1` and `model-2`, do not.
pub fn is_typo_of(name: &str, other: &str) -> bool {
    // Numbers and single letters are how siblings are told apart, so a slip among them is no typo.
    let shape = |name: &str| {
        let words = name.split(|c: char| !c.is_alphanumeric());
        let word = |word: &str| match word.chars().count() {
            1 if word.chars().all(char::is_alphabetic) => "a".into(),
            _ => word.split(|c: char| c.is_ascii_digit()).collect::<String>(),
        };
        Vec::from_iter(words.map(word))
    };
    let (name, other) = (abridged(name), abridged(other));
    let is_one_slip = name.chars().count().min(other.chars().count()) > 2
        && strsim::osa_distance(&name, &other) == 1
        && shape(&name) != shape(&other);
    name != other && (same_name(&name, &other) || is_one_slip)
}

/// The valid name most like `name`; the first such, if several are as near.
pub fn nearest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| fold(&String::from_iter(name.chars().take(COMPARED)));
    let name = fold(name);
    let distance = |candidate: &str| {
        let candidate = fold(candidate);
        let unlike = 1.0 - strsim::normalized_damerau_levenshtein(&name, &candidate);
        let part_of_it = candidate.contains(&name) || name.contains(&candidate);
        if part_of_it { unlike / 2.0 } else { unlike }
    };
    let distances = valid.into_iter().map(|candidate| (distance(candidate), candidate));
    distances.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// Refuses the first of `names` that is not among the `valid` ones of its `kind`.
pub fn refuse_unknown<'a>(
    kind: &str,
    names: &[String],
    valid: impl IntoIterator<Item = &'a str>,
) -> Result<(), Error> {
    let valid = Vec::from_iter(valid);
    names.iter().try_for_each(|name| position(kind, &name.as_str().into(), &valid).map(drop))
}
