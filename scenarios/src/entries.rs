//! The keys and values of a TOML file, each with its line.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use toml_edit::{Document, Item, TableLike};

use crate::{Error, Located, Setting, same_name};

/// The newest version of the file formats, which is the one written.
pub const FORMAT: i64 = 1;
/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 4 << 20;
/// The most entries of a list, such as a script.
pub const MAX_LIST: usize = 1000;

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let refuse = |why: String| Error::new(why).within(&path.to_string_lossy());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refuse(format!("a file is at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        refuse("not UTF-8, which TOML requires; save the file as UTF-8".into())
            .at(valid.split(|byte| *byte == b'\n').count())
    })
}

/// Comes before any other key is judged: a newer format may have keys that this one does not know.
pub(crate) fn refuse_newer_format(entries: &[Entry<'_>]) -> Result<(), Error> {
    match entries.iter().find(|entry| same_name(&entry.key.value, "format")) {
        Some(format) if format.setting().number(1..=FORMAT as u64).is_err() => {
            Err(format.must_be(&format!("{FORMAT}; a later one needs a newer reparent")))
        }
        _ => Ok(()),
    }
}

/// A key of a table, with its value.
pub(crate) struct Entry<'a> {
    pub(crate) key: Located<String>,
    pub(crate) item: &'a Item,
}

impl Entry<'_> {
    pub(crate) fn setting(&self) -> Setting {
        Setting { name: self.key.clone(), item: self.item.clone() }
    }

    pub(crate) fn must_be(&self, wanted: &str) -> Error {
        self.setting().must_be(wanted)
    }

    pub(crate) fn text(&self) -> Result<Located<String>, Error> {
        let text = self.item.as_str().ok_or_else(|| self.must_be("a string in quotes"))?;
        Ok(Located { value: text.trim().to_owned(), line: self.key.line })
    }

    /// The value, which must be one of `names`, as its position among them.
    pub(crate) fn one_of(&self, kind: &str, names: &[&str]) -> Result<usize, Error> {
        position(kind, &self.text()?, names)
    }
}

pub(crate) fn position(kind: &str, name: &Located<String>, names: &[&str]) -> Result<usize, Error> {
    let found = names.iter().position(|valid| same_name(valid, &name.value));
    found.ok_or_else(|| Error::unknown(kind, &name.value, names.iter().copied()).at(name.line))
}

/// The entries of a table whose keys are fixed, under their proper spelling.
pub(crate) struct Fields<'a>(Vec<(&'static str, Entry<'a>)>);

impl<'a> Fields<'a> {
    pub(crate) fn of(entries: Vec<Entry<'a>>, keys: &[&'static str]) -> Result<Self, Error> {
        let named = |entry: Entry<'a>| Ok((keys[position("key", &entry.key, keys)?], entry));
        entries.into_iter().map(named).collect::<Result<_, Error>>().map(Fields)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Entry<'a>> {
        self.0.iter().find(|(name, _)| *name == key).map(|(_, entry)| entry)
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<Located<String>>, Error> {
        self.get(key).map(Entry::text).transpose()
    }
}

pub(crate) struct Reader {
    newlines: Vec<usize>,
}

impl Reader {
    /// Parses `text`, and has `read` make something of it. Errors name it `name`.
    pub(crate) fn parse<T>(
        name: &str,
        text: &str,
        read: impl FnOnce(&Reader, &dyn TableLike) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let reader = Reader { newlines: text.match_indices('\n').map(|(at, _)| at).collect() };
        Document::parse(text)
            .map_err(|error| {
                Error::new(format!("not valid TOML: {}", error.message().trim()))
                    .at(reader.line(error.span()))
            })
            .and_then(|document| read(&reader, document.as_table()))
            .map_err(|error| error.within(name))
    }

    pub(crate) fn line(&self, span: Option<Range<usize>>) -> usize {
        span.map_or(0, |span| self.newlines.partition_point(|at| *at < span.start) + 1)
    }

    pub(crate) fn entries<'a>(&self, table: &'a dyn TableLike) -> Result<Vec<Entry<'a>>, Error> {
        let mut entries = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (key, item) in table.iter() {
            let line = self.line(table.key(key).and_then(|key| key.span()));
            if !seen.insert(crate::error::fold(key)) {
                return Err(Error::new(format!("`{key}` is given twice")).at(line));
            }
            entries.push(Entry { key: Located { value: key.trim().to_owned(), line }, item });
        }
        Ok(entries)
    }

    pub(crate) fn table<'a>(&self, entry: Option<&Entry<'a>>) -> Result<Vec<Entry<'a>>, Error> {
        let Some(entry) = entry else { return Ok(Vec::new()) };
        self.entries(entry.item.as_table_like().ok_or_else(|| entry.must_be("a table"))?)
    }

    /// A list of strings. One string alone is a list of one.
    pub(crate) fn list(&self, entry: Option<&Entry<'_>>) -> Result<Vec<Located<String>>, Error> {
        let Some(entry) = entry else { return Ok(Vec::new()) };
        if entry.item.is_str() {
            return Ok(vec![entry.text()?]);
        }
        let wrong = || entry.must_be("a list of strings in quotes");
        let array = entry.item.as_array().ok_or_else(wrong)?;
        if array.len() > MAX_LIST {
            return Err(entry.must_be(&format!("a list of at most {MAX_LIST} entries")));
        }
        let located = |value: &toml_edit::Value| {
            let text = value.as_str().ok_or_else(wrong)?;
            Ok(Located { value: text.trim().to_owned(), line: self.line(value.span()) })
        };
        array.iter().map(located).collect()
    }
}
