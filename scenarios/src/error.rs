//! What is wrong with an input, where, and what was probably meant.

use std::fmt;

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
        Error::new(match nearest(name, valid) {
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

/// The valid name most like `name`; the first such, if several are as near.
pub fn nearest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = fold(name);
    let distance = |candidate: &str| {
        let candidate = fold(candidate);
        let unlike = 1.0 - strsim::normalized_damerau_levenshtein(&name, &candidate);
        let part_of_it = candidate.contains(&name) || name.contains(&candidate);
        if part_of_it { unlike / 2.0 } else { unlike }
    };
    valid.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
}
