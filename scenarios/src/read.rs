//! Text to [`Scenario`].

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use toml_edit::{Document, Item, TableLike};

use crate::{
    Actor, Budget, Copies, Error, Expectation, Located, Pin, Purpose, Scenario, Setting, Trace,
    Variant, same_name,
};

/// The newest version of the file format, which is the one written.
pub const FORMAT: i64 = 1;
/// The largest scenario file that is read.
pub const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_PROCESSES: usize = 256;
const MAX_SCRIPT: usize = 1000;

const KEYS: &[&str] = &[
    "format", "title", "protocol", "variant", "without", "with", "reach", "setup", "slow",
    "against", "residual", "flaw", "actors", "copies", "faults", "settings", "expect", "trace",
];

impl Scenario {
    /// Reads the scenario file at `path`.
    pub fn read(path: &Path) -> Result<Scenario, Error> {
        let name = path.to_string_lossy();
        let refuse = |why: String| Error::new(why).within(&name);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(error.to_string()))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(refuse(format!("a scenario is at most {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            refuse("not UTF-8, which TOML requires; save the file as UTF-8".into())
                .at(valid.split(|byte| *byte == b'\n').count())
        })?;
        Scenario::parse(&name, &text)
    }

    /// Reads a scenario from `text`. Errors name it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Scenario, Error> {
        let reader = Reader { newlines: text.match_indices('\n').map(|(at, _)| at).collect() };
        Document::parse(text)
            .map_err(|error| {
                Error::new(format!("not valid TOML: {}", error.message().trim()))
                    .at(reader.line(error.span()))
            })
            .and_then(|document| reader.scenario(name, document.as_table()))
            .map_err(|error| error.within(name))
    }
}

/// A key of a table, with its value.
struct Entry<'a> {
    key: Located<String>,
    item: &'a Item,
}

impl Entry<'_> {
    fn setting(&self) -> Setting {
        Setting { name: self.key.clone(), item: self.item.clone() }
    }

    fn must_be(&self, wanted: &str) -> Error {
        self.setting().must_be(wanted)
    }

    fn text(&self) -> Result<Located<String>, Error> {
        let text = self.item.as_str().ok_or_else(|| self.must_be("a string in quotes"))?;
        Ok(Located { value: text.trim().to_owned(), line: self.key.line })
    }

    /// The value, which must be one of `names`, as its position among them.
    fn one_of(&self, kind: &str, names: &[&str]) -> Result<usize, Error> {
        position(kind, &self.text()?, names)
    }
}

fn position(kind: &str, name: &Located<String>, names: &[&str]) -> Result<usize, Error> {
    let found = names.iter().position(|valid| same_name(valid, &name.value));
    found.ok_or_else(|| Error::unknown(kind, &name.value, names.iter().copied()).at(name.line))
}

/// The entries of a table whose keys are fixed, under their proper spelling.
struct Fields<'a>(Vec<(&'static str, Entry<'a>)>);

impl<'a> Fields<'a> {
    fn of(entries: Vec<Entry<'a>>, keys: &[&'static str]) -> Result<Self, Error> {
        let named = |entry: Entry<'a>| Ok((keys[position("key", &entry.key, keys)?], entry));
        entries.into_iter().map(named).collect::<Result<_, Error>>().map(Fields)
    }

    fn get(&self, key: &str) -> Option<&Entry<'a>> {
        self.0.iter().find(|(name, _)| *name == key).map(|(_, entry)| entry)
    }

    fn text(&self, key: &str) -> Result<Option<Located<String>>, Error> {
        self.get(key).map(Entry::text).transpose()
    }
}

struct Reader {
    newlines: Vec<usize>,
}

impl Reader {
    fn line(&self, span: Option<Range<usize>>) -> usize {
        span.map_or(0, |span| self.newlines.partition_point(|at| *at < span.start) + 1)
    }

    fn entries<'a>(&self, table: &'a dyn TableLike) -> Result<Vec<Entry<'a>>, Error> {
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

    fn table<'a>(&self, entry: Option<&Entry<'a>>) -> Result<Vec<Entry<'a>>, Error> {
        let Some(entry) = entry else { return Ok(Vec::new()) };
        self.entries(entry.item.as_table_like().ok_or_else(|| entry.must_be("a table"))?)
    }

    /// A list of strings. One string alone is a list of one.
    fn list(&self, entry: Option<&Entry<'_>>) -> Result<Vec<Located<String>>, Error> {
        let Some(entry) = entry else { return Ok(Vec::new()) };
        if entry.item.is_str() {
            return Ok(vec![entry.text()?]);
        }
        let wrong = || entry.must_be("a list of strings in quotes");
        let array = entry.item.as_array().ok_or_else(wrong)?;
        if array.len() > MAX_SCRIPT {
            return Err(entry.must_be(&format!("a list of at most {MAX_SCRIPT} entries")));
        }
        let located = |value: &toml_edit::Value| {
            let text = value.as_str().ok_or_else(wrong)?;
            Ok(Located { value: text.trim().to_owned(), line: self.line(value.span()) })
        };
        array.iter().map(located).collect()
    }

    fn scenario(&self, name: &str, root: &dyn TableLike) -> Result<Scenario, Error> {
        let entries = self.entries(root)?;
        // Before the keys: a newer format may have keys that this version does not know.
        if let Some(format) = entries.iter().find(|entry| same_name(&entry.key.value, "format"))
            && format.setting().number(1..=FORMAT as u64).is_err()
        {
            return Err(format.must_be(&format!("{FORMAT}; a later one needs a newer reparent")));
        }
        let fields = Fields::of(entries, KEYS)?;
        let missing = || Error::new("`protocol` is missing; `reparent list` names them").at(1);
        let (hardened, expect): (Vec<_>, Vec<_>) = (self.table(fields.get("expect"))?.into_iter())
            .partition(|entry| same_name(&entry.key.value, Variant::Hardened.name()));
        Ok(Scenario {
            name: name.to_owned(),
            title: fields.text("title")?.map(|title| title.value),
            protocol: fields.text("protocol")?.ok_or_else(missing)?,
            variant: variant(fields.get("variant"))?,
            without: self.list(fields.get("without"))?,
            with: self.list(fields.get("with"))?,
            reach: self.list(fields.get("reach"))?,
            setup: self.list(fields.get("setup"))?,
            actors: self.actors(fields.get("actors"), fields.get("copies"))?,
            faults: self
                .table(fields.get("faults"))?
                .iter()
                .map(fault)
                .collect::<Result<_, _>>()?,
            settings: self.table(fields.get("settings"))?.iter().map(Entry::setting).collect(),
            expect: self.expectations(&expect)?,
            expect_hardened: self.expectations(&self.table(hardened.first())?)?,
            slow: fields.get("slow").map_or(Ok(false), |slow| slow.setting().flag())?,
            purpose: purpose(&fields)?,
            trace: fields.get("trace").map(|trace| self.trace(trace)).transpose()?,
        })
    }

    fn actors(
        &self,
        table: Option<&Entry<'_>>,
        copies: Option<&Entry<'_>>,
    ) -> Result<Vec<Actor>, Error> {
        let table_line = table.map_or(1, |table| table.key.line);
        let mut actors = Vec::new();
        for entry in self.table(table)? {
            let name = &entry.key.value;
            if let Some(key) =
                ["setup", "with", "without", "reach"].iter().find(|key| same_name(key, name))
            {
                let message = format!("`{key}` is not an actor; it belongs above `[actors]`");
                return Err(Error::new(message).at(entry.key.line));
            }
            let script = self.list(Some(&entry))?;
            if script.is_empty() {
                return Err(entry.must_be("a list of at least one operation"));
            }
            if name.is_empty() || name.contains(|c: char| c == '#' || c.is_control()) {
                return Err(entry.must_be("a name without `#` or control characters"));
            }
            actors.push(Actor {
                name: entry.key,
                copies: Located::nowhere(Copies::Exactly(1)),
                script,
            });
        }
        if actors.is_empty() {
            let message =
                "there are no actors; add `[actors]` with a line such as `admin = [\"…\"]`";
            return Err(Error::new(message).at(table_line));
        }
        for entry in self.table(copies)? {
            let names: Vec<_> = actors.iter().map(|actor| actor.name.value.as_str()).collect();
            let actor = position("actor", &entry.key, &names)?;
            let value = match entry.setting().number(1..=MAX_PROCESSES as u64) {
                Ok(count) => Copies::Exactly(count as usize),
                Err(_) if entry.item.as_str().is_some_and(|text| same_name(text, "any")) => {
                    Copies::Any
                }
                Err(_) => return Err(entry.must_be(&format!("1 to {MAX_PROCESSES}, or \"any\""))),
            };
            actors[actor].copies = Located { value, line: entry.key.line };
        }
        let count = |actor: &Actor| match actor.copies.value {
            Copies::Exactly(count) => count,
            Copies::Any => 1,
        };
        if actors.iter().map(count).sum::<usize>() > MAX_PROCESSES {
            let message = format!("a scenario has at most {MAX_PROCESSES} processes");
            return Err(Error::new(message).at(table_line));
        }
        Ok(actors)
    }

    fn expectations(
        &self,
        entries: &[Entry<'_>],
    ) -> Result<Vec<(Located<String>, Expectation)>, Error> {
        entries.iter().map(|entry| Ok((entry.key.clone(), self.expectation(entry)?))).collect()
    }

    fn expectation(&self, entry: &Entry<'_>) -> Result<Expectation, Error> {
        if entry.item.is_str() {
            return Ok(match entry.one_of("expectation", &["holds", "violated", "ignored"])? {
                0 => Expectation::Holds,
                1 => Expectation::Violated(Vec::new()),
                _ => Expectation::Ignored,
            });
        }
        let wrong = || {
            entry.must_be("\"holds\", \"violated\", \"ignored\" or { violated = \"situation\" }")
        };
        let table = entry.item.as_table_like().ok_or_else(wrong)?;
        let situations =
            self.list(Fields::of(self.entries(table)?, &["violated"])?.get("violated"))?;
        if situations.is_empty() { Err(wrong()) } else { Ok(Expectation::Violated(situations)) }
    }

    fn trace(&self, entry: &Entry<'_>) -> Result<Trace, Error> {
        let fields = Fields::of(self.table(Some(entry))?, &["violates", "steps"])?;
        let steps = fields.get("steps").ok_or_else(|| entry.must_be("a table with `steps`"))?;
        let wrong = || steps.must_be("a list of { actor = \"…\", step = \"…\" }");
        let tables: Vec<(&dyn TableLike, _)> = match steps.item.as_array_of_tables() {
            Some(tables) => tables.iter().map(|table| (table as _, table.span())).collect(),
            None => (steps.item.as_array().ok_or_else(wrong)?.iter())
                .map(|value| Ok((value.as_inline_table().ok_or_else(wrong)? as _, value.span())))
                .collect::<Result<_, Error>>()?,
        };
        let steps = tables.into_iter().map(|(table, span)| self.pin(table, self.line(span)));
        Ok(Trace { violates: fields.text("violates")?, steps: steps.collect::<Result<_, _>>()? })
    }

    fn pin(&self, table: &dyn TableLike, line: usize) -> Result<Located<Pin>, Error> {
        let fields = Fields::of(self.entries(table)?, &["actor", "step", "fault", "effect"])?;
        let optional = |key| Ok::<_, Error>(fields.text(key)?.map(|text| text.value));
        let required = |key| {
            optional(key)?.ok_or_else(|| Error::new(format!("this step has no `{key}`")).at(line))
        };
        let value = Pin {
            actor: required("actor")?,
            step: required("step")?,
            fault: optional("fault")?,
            effect: optional("effect")?,
        };
        Ok(Located { value, line })
    }
}

fn variant(entry: Option<&Entry<'_>>) -> Result<Located<Variant>, Error> {
    let Some(entry) = entry else { return Ok(Located::nowhere(Variant::AsWritten)) };
    let value = Variant::ALL[entry.one_of("variant", &Variant::ALL.map(Variant::name))?];
    Ok(Located { value, line: entry.key.line })
}

fn fault(entry: &Entry<'_>) -> Result<(Located<String>, Budget), Error> {
    let budget = match (entry.item.as_bool(), entry.setting().number(0..=u16::MAX.into())) {
        (Some(true), _) => Budget::Unlimited,
        (Some(false), _) => Budget::AtMost(0),
        (None, Ok(count)) => Budget::AtMost(count as u16),
        (None, Err(_)) => return Err(entry.must_be("true, false or a number from 0 to 65535")),
    };
    Ok((entry.key.clone(), budget))
}

fn purpose(fields: &Fields<'_>) -> Result<Option<Purpose>, Error> {
    let kinds = [
        ("against", Purpose::Against as fn(_) -> _),
        ("residual", Purpose::Residual),
        ("flaw", Purpose::Flaw),
    ];
    let mut purpose = None;
    for (key, kind) in kinds {
        if let Some(text) = fields.text(key)?
            && purpose.replace(kind(text.value)).is_some()
        {
            return Err(
                Error::new("give only one of `against`, `residual` and `flaw`").at(text.line)
            );
        }
    }
    Ok(purpose)
}
