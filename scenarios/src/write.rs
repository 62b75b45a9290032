//! [`Scenario`] to text.

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value, value};

use crate::{Budget, Copies, Expectation, FORMAT, Located, Pin, Purpose, Scenario, Trace};

impl Scenario {
    /// The scenario as a file in the newest format, which [`Scenario::parse`] reads back.
    pub fn to_toml(&self) -> String {
        self.document().to_string()
    }

    /// The scenario as a file to start from. It has the keys that most scenarios use, even if empty,
    /// and above each key the lines that `comment` gives for it.
    pub fn to_commented_toml(&self, comment: impl Fn(&str) -> String) -> String {
        let mut file = self.document();
        for key in ["without", "with", "reach", "setup"] {
            file.entry(key).or_insert(value(Array::new()));
        }
        for (key, table) in self.tables().into_iter().filter(|(key, _)| *key != "trace") {
            file.remove(key);
            file[key] = Item::Table(table);
        }
        for (mut key, item) in file.iter_mut() {
            let above = format!("\n{}\n", comment(key.get()));
            match item.as_table_mut() {
                Some(table) => table.decor_mut().set_prefix(above),
                None => key.leaf_decor_mut().set_prefix(above),
            }
        }
        file.to_string()
    }

    fn document(&self) -> DocumentMut {
        let mut file = DocumentMut::new();
        file["format"] = value(FORMAT);
        if let Some(title) = &self.title {
            file["title"] = value(title);
        }
        file["protocol"] = value(&self.protocol.value);
        file["variant"] = value(self.variant.value.name());
        match &self.purpose {
            Some(Purpose::Against(text)) => file["against"] = value(text),
            Some(Purpose::Residual(text)) => file["residual"] = value(text),
            Some(Purpose::Flaw(text)) => file["flaw"] = value(text),
            None => {}
        }
        if self.slow {
            file["slow"] = value(true);
        }
        if let Some(length) = &self.sustain {
            file["sustain"] = value(humantime::format_duration(length.value).to_string());
        }
        let lists = [
            ("without", &self.without),
            ("with", &self.with),
            ("reach", &self.reach),
            ("setup", &self.setup),
            ("observed", &self.observed),
        ];
        for (key, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            file[key] = value(list(names));
        }
        for (key, table) in self.tables().into_iter().filter(|(_, table)| !table.is_empty()) {
            file[key] = Item::Table(table);
        }
        file
    }

    fn tables(&self) -> [(&'static str, Table); 6] {
        let actors = self.actors.iter().map(|actor| (&actor.name.value, list(&actor.script)));
        let copies = self.actors.iter().filter_map(|actor| match actor.copies.value {
            Copies::Exactly(1) => None,
            Copies::Exactly(count) => Some((&actor.name.value, value(count as i64))),
            Copies::Any => Some((&actor.name.value, value("any"))),
        });
        let faults = self.faults.iter().map(|(name, budget)| match budget {
            Budget::AtMost(count) => (&name.value, value(i64::from(*count))),
            Budget::Unlimited => (&name.value, value(true)),
        });
        let settings = self.settings.iter().filter_map(|setting| {
            let mut value = setting.item.clone().into_value().ok()?;
            value.decor_mut().clear();
            Some((&setting.name.value, value))
        });
        let mut expect = expectations(&self.expect);
        if !self.expect_hardened.is_empty() {
            expect["hardened"] = Item::Table(expectations(&self.expect_hardened));
        }
        [
            ("actors", actors.collect()),
            ("copies", copies.collect()),
            ("faults", faults.collect()),
            ("settings", settings.collect()),
            ("expect", expect),
            ("trace", self.trace.as_ref().map(trace).unwrap_or_default()),
        ]
    }
}

fn list(names: &[Located<String>]) -> Array {
    names.iter().map(|name| &name.value).collect()
}

fn expectations(entries: &[(Located<String>, Expectation)]) -> Table {
    let written = |expectation: &Expectation| match expectation {
        Expectation::Holds => Value::from("holds"),
        Expectation::Ignored => Value::from("ignored"),
        Expectation::Violated(situations) if situations.is_empty() => Value::from("violated"),
        Expectation::Violated(situations) => Value::from_iter([("violated", list(situations))]),
    };
    entries.iter().map(|(name, expectation)| (&name.value, written(expectation))).collect()
}

/// One step to a line, so that two traces diff well.
fn trace(trace: &Trace) -> Table {
    let mut steps = Array::new();
    for step in &trace.steps {
        steps.push_formatted(Value::from(pin(&step.value)).decorated("\n  ", ""));
    }
    steps.set_trailing_comma(true);
    steps.set_trailing("\n");
    let mut table = Table::new();
    if let Some(property) = &trace.violates {
        table["violates"] = value(&property.value);
    }
    table["steps"] = value(steps);
    table
}

fn pin(pin: &Pin) -> InlineTable {
    let fields = [
        ("actor", Some(&pin.actor)),
        ("step", Some(&pin.step)),
        ("fault", pin.fault.as_ref()),
        ("effect", pin.effect.as_ref()),
    ];
    fields.into_iter().filter_map(|(key, text)| Some((key, text?))).collect()
}
