//! Text to [`Scenario`].

use std::path::Path;

use toml_edit::TableLike;

use crate::entries::{Entry, Fields, Reader, position, read_text, refuse_newer_format};
use crate::{
    Actor, Budget, Copies, Error, Expectation, Located, Pin, Purpose, Scenario, Trace, Variant,
    same_name,
};

/// The most processes of a scenario, all copies counted.
pub const MAX_PROCESSES: usize = 256;

impl Scenario {
    /// Reads the scenario file at `path`.
    pub fn read(path: &Path) -> Result<Scenario, Error> {
        Scenario::parse(&path.to_string_lossy(), &read_text(path)?)
    }

    /// Reads a scenario from `text`. Errors name it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Scenario, Error> {
        Reader::parse(name, text, |reader, root| reader.scenario(name, root))
    }
}

impl Reader {
    fn scenario(&self, name: &str, root: &dyn TableLike) -> Result<Scenario, Error> {
        let entries = self.entries(root)?;
        refuse_newer_format(&entries)?;
        let fields = Fields::of(entries, &crate::KEYS.map(|(key, _)| key))?;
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
            observed: self.list(fields.get("observed"))?,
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
            sustain: fields.get("sustain").map(sustain).transpose()?,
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
            if let Some(key) = ["setup", "with", "without", "reach", "sustain"]
                .iter()
                .find(|key| same_name(key, name))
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

fn sustain(entry: &Entry<'_>) -> Result<Located<std::time::Duration>, Error> {
    let value = entry.setting().duration()?;
    if value.is_zero() {
        return Err(entry.must_be("longer than no time"));
    }
    Ok(Located { value, line: entry.key.line })
}
