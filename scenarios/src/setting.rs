//! One entry of `[settings]`, which only its protocol can interpret.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Error, same_name};
use crate::located::Located;
use crate::value::{Table, Value};

/// The longest duration that a scenario may name: `1y`, which stands for 365¼ days.
const MAX_DURATION: Duration = Duration::from_secs((365 * 24 + 6) * 60 * 60);

/// A named value. Each accessor's error names the setting, its line and what it should be.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: Located<String>,
    pub(crate) value: Value,
}

impl Setting {
    pub(crate) fn all(table: Table<Value>) -> impl Iterator<Item = Setting> {
        table.into_iter().map(|(name, value)| Setting { name, value })
    }

    /// A setting whose value is a word.
    #[doc(hidden)]
    pub fn word(name: &str, word: &str) -> Setting {
        Setting { name: name.into(), value: Value::Text(word.into()) }
    }

    fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// The value as a list of strings. One string alone is a list of one.
    pub(crate) fn texts(&self) -> Option<Vec<Located<String>>> {
        let text = |value: &Value, line| match value {
            Value::Text(text) => Some(Located { value: text.trim().into(), line }),
            _ => None,
        };
        match &self.value {
            Value::List(entries) => entries.iter().map(|it| text(&it.value, it.line)).collect(),
            value => Some(vec![text(value, self.name.line)?]),
        }
    }

    /// The error for a value that is not `wanted`.
    pub fn must_be(&self, wanted: &str) -> Error {
        Error::new(format!("`{}` must be {wanted}", self.name.value)).at(self.name.line)
    }

    /// The value as a whole number within `range`.
    pub fn number(&self, range: RangeInclusive<u64>) -> Result<u64, Error> {
        let number = if let Value::Integer(n) = self.value { u64::try_from(n).ok() } else { None };
        number.filter(|n| range.contains(n)).ok_or_else(|| {
            self.must_be(&format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// The setting with the value 1, if it is a greater number.
    #[doc(hidden)]
    pub fn at_one(&self) -> Option<Setting> {
        matches!(self.value, Value::Integer(2..))
            .then(|| Setting { name: self.name.clone(), value: Value::Integer(1) })
    }

    /// The value as `true` or `false`.
    pub fn flag(&self) -> Result<bool, Error> {
        if let Value::Flag(flag) = self.value {
            Ok(flag)
        } else {
            Err(self.must_be("true or false"))
        }
    }

    /// The value as a duration such as `"500ms"`.
    pub fn duration(&self) -> Result<Duration, Error> {
        let duration = self.text().and_then(Setting::parse_duration);
        duration.ok_or_else(|| self.must_be("a duration such as \"500ms\" or \"2s\", up to a year"))
    }

    /// The value as one of these words, and what the word stands for.
    pub fn one_of<T: Copy>(&self, words: &[(&str, T)]) -> Result<T, Error> {
        let names = || words.iter().map(|(word, _)| *word);
        let text = self.text().ok_or_else(|| {
            self.must_be(&format!("one of {}", Vec::from_iter(names()).join(", ")))
        })?;
        let joined = text.split_whitespace().collect::<Vec<_>>().join("-");
        let found =
            words.iter().find(|(word, _)| same_name(word, &joined)).map(|(_, value)| *value);
        found.ok_or_else(|| Error::unknown(&self.name.value, text, names()).at(self.name.line))
    }

    /// The value as one name.
    #[doc(hidden)]
    pub fn name_in_quotes(&self) -> Result<&str, Error> {
        let name = self.text().map(str::trim).filter(|name| !name.is_empty());
        name.ok_or_else(|| self.must_be("a name in quotes"))
    }

    /// The value as a list of names.
    pub fn names(&self) -> Result<Vec<String>, Error> {
        let names = self.texts().ok_or_else(|| self.must_be("a list of names"))?;
        Ok(names.into_iter().map(|name| name.value).collect())
    }

    /// The value as a table, whose entries are settings in their turn.
    pub fn entries(&self) -> Result<Vec<Setting>, Error> {
        let Value::Table(table) = &self.value else { return Err(self.must_be("a table")) };
        Ok(Setting::all(table.clone()).collect())
    }

    /// Reads a duration such as `2s`, of at most a year.
    pub fn parse_duration(text: &str) -> Option<Duration> {
        humantime::parse_duration(text.trim()).ok().filter(|duration| *duration <= MAX_DURATION)
    }
}
