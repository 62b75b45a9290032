//! From a [`Scenario`] to a file in the newest format.

use toml_writer::{ToTomlKey, TomlKeyBuilder};

use crate::format::ScenarioFile;
use crate::http::{Server, untyped};
use crate::located::Located;
use crate::reader::FORMAT;
use crate::scenario::{Budget, Copies, Expectation, Purpose, Scenario, Variant};
use crate::value::{Table, Value};

/// The scenario as a file, which [`crate::parse_scenario`] reads back.
pub fn to_toml(scenario: &Scenario) -> String {
    print(scenario, &|_| None)
}

/// The scenario as a file to start from. It has the keys that most scenarios use, even if empty,
/// and above each key the lines that `comment` gives for it.
pub fn to_commented_toml(scenario: &Scenario, comment: &dyn Fn(&str) -> String) -> String {
    print(scenario, &|key| {
        let is_rare =
            ["observed", "changes", "servers", "operations", "always", "finally"].contains(&key);
        (!is_rare).then(|| comment(key))
    })
}

fn print(scenario: &Scenario, comment: &dyn Fn(&str) -> Option<String>) -> String {
    let keys = toml::Table::try_from(file(scenario)).expect("a scenario has only TOML values");
    let mut text = String::new();
    for (key, value) in &keys {
        let is_empty = value.as_array().is_some_and(Vec::is_empty)
            || value.as_table().is_some_and(toml::Table::is_empty);
        match comment(key) {
            Some(comment) => text += &format!("\n{comment}\n"),
            None if is_empty => continue,
            None if section_of(key, value).is_some() => text += "\n",
            None => {}
        }
        text +=
            &section_of(key, value).map_or_else(|| line(key, value), |table| section(key, table));
    }
    text
}

/// A key's table, if that goes under a heading. `schema` must come before all headings.
fn section_of<'a>(key: &str, value: &'a toml::Value) -> Option<&'a toml::Table> {
    value.as_table().filter(|_| key != "schema")
}

fn section(name: &str, table: &toml::Table) -> String {
    let entry = |(key, value): (&String, &toml::Value)| match (name, &**key, value) {
        ("expect", "hardened", toml::Value::Table(inner)) => {
            format!("\n{}", section("expect.hardened", inner))
        }
        // One step to a line, so that two traces diff well.
        ("trace", _, toml::Value::Array(steps)) => {
            format!(
                "steps = [{}\n]\n",
                String::from_iter(steps.iter().map(|it| format!("\n  {it},")))
            )
        }
        _ => line(key, value),
    };
    format!("[{name}]\n{}", String::from_iter(table.iter().map(entry)))
}

fn line(key: &str, value: &toml::Value) -> String {
    format!("{} = {value}\n", TomlKeyBuilder::new(key).as_default().to_toml_key())
}

fn file(scenario: &Scenario) -> ScenarioFile {
    let scenario = scenario.clone();
    let copies = scenario.actors.iter().filter_map(|actor| match actor.copies.value {
        Copies::Exactly(1) => None,
        Copies::Exactly(count) => Some((actor.name.clone(), Value::Integer(count as i64))),
        Copies::Any => Some((actor.name.clone(), Value::Text("any".into()))),
    });
    let faults = scenario.faults.into_iter().map(|(name, budget)| match budget {
        Budget::AtMost(count) => (name, Value::Integer(count.into())),
        Budget::Unlimited => (name, Value::Flag(true)),
    });
    let mut expect = expectations(scenario.expect);
    if !scenario.expect_hardened.is_empty() {
        let hardened = Value::Table(expectations(scenario.expect_hardened));
        expect.insert(Variant::Hardened.name().into(), hardened);
    }
    let length = |length| Value::Text(humantime::format_duration(length).to_string());
    let (sql, query) =
        (scenario.sql, |sql: Located<String>| Located::nowhere(Value::Text(sql.value)));
    let mut schema = Vec::from_iter(sql.schema.into_iter().map(|source| source.value.written()));
    let mut file = ScenarioFile {
        format: Some(FORMAT),
        title: scenario.title,
        protocol: Some(scenario.protocol),
        variant: Some(scenario.variant.value.name().into()),
        slow: scenario.slow.then_some(true),
        sustain: scenario.sustain.map(|sustain| Located::nowhere(length(sustain.value))),
        without: scenario.without,
        with: scenario.with,
        reach: scenario.reach,
        setup: scenario.setup,
        observed: scenario.observed,
        copies: copies.collect(),
        actors: Located::nowhere(
            scenario.actors.into_iter().map(|it| (it.name, it.script)).collect(),
        ),
        faults: faults.collect(),
        settings: scenario
            .settings
            .into_iter()
            .map(|setting| (setting.name, setting.value))
            .collect(),
        expect,
        trace: scenario.trace,
        folder: sql.folder,
        schema: if schema.len() > 1 {
            Some(Located::nowhere(Value::List(schema)))
        } else {
            schema.pop()
        },
        tree: sql.tree.map(query),
        changes: sql.changes,
        servers: sql
            .servers
            .into_iter()
            .map(|(name, run)| (name, untyped(&Server { run: run.value })))
            .collect(),
        operations: sql
            .operations
            .into_iter()
            .map(|(form, code)| (form, code.value.written()))
            .collect(),
        always: sql.always.into_iter().map(|(name, sql)| (name, query(sql))).collect(),
        finally: sql.finally.into_iter().map(|(name, sql)| (name, query(sql))).collect(),
        ..ScenarioFile::default()
    };
    match scenario.purpose {
        Some(Purpose::Against(text)) => file.against = Some(Located::nowhere(text)),
        Some(Purpose::Residual(text)) => file.residual = Some(Located::nowhere(text)),
        Some(Purpose::Flaw(text)) => file.flaw = Some(Located::nowhere(text)),
        None => {}
    }
    file
}

fn expectations(entries: Vec<(Located<String>, Expectation)>) -> Table<Value> {
    let written = |expectation| match expectation {
        Expectation::Holds => Value::Text("holds".into()),
        Expectation::Ignored => Value::Text("ignored".into()),
        Expectation::Violated(causes) if causes.is_empty() => Value::Text("violated".into()),
        Expectation::Violated(causes) => {
            let causes = causes.into_iter().map(|cause| Located::nowhere(Value::Text(cause.value)));
            Value::Table(Table::from([("violated".into(), Value::List(causes.collect()))]))
        }
    };
    entries.into_iter().map(|(name, expectation)| (name, written(expectation))).collect()
}
