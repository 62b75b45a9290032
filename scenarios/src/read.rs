//! From a file to a [`Scenario`], refusing what its keys' types alone cannot.

use std::mem::take;
use std::path::Path;

use crate::error::{Error, position, same_name};
use crate::format::ScenarioFile;
use crate::http::{Server, typed};
use crate::located::Located;
use crate::reader::{Node, read_text};
use crate::scenario::{
    Actor, Budget, Copies, Expectation, MAX_PROCESSES, Purpose, Scenario, Variant,
};
use crate::setting::Setting;
use crate::sql::{Source, Sql};
use crate::value::{Table, Value};

/// Reads the scenario file at `path`.
pub fn read_scenario(path: &Path) -> Result<Scenario, Error> {
    parse_scenario(&path.to_string_lossy(), &read_text(path)?)
}

/// Reads a scenario from `text`. Errors name it `name`.
pub fn parse_scenario(name: &str, text: &str) -> Result<Scenario, Error> {
    let file = Node::parse(text).and_then(Node::read);
    file.and_then(|file| scenario(name, file, true)).map_err(|error| error.within(name))
}

/// Reads the scenario file at `path`, which need not have actors.
pub fn read_without_actors(path: &Path) -> Result<Scenario, Error> {
    let (file, name) =
        (Node::parse(&read_text(path)?).and_then(Node::read), path.to_string_lossy());
    file.and_then(|file| scenario(&name, file, false)).map_err(|error| error.within(&name))
}

fn sql(file: &mut ScenarioFile) -> Result<Sql, Error> {
    let query = |name: &str, Located { value, line }| match value {
        Value::Text(value) => Ok(Located { value, line }),
        _ => Err(Error::new(format!("`{name}` must be a query in quotes")).at(line)),
    };
    let queries = |table: Table<Located<Value>>| {
        table
            .into_iter()
            .map(|(name, sql)| Ok((name.clone(), query(&name.value, sql)?)))
            .collect::<Result<_, Error>>()
    };
    let operation = |(form, code): (Located<String>, _)| {
        let value = Vec::from_iter(form.value.split_whitespace()).join(" ");
        Ok((Located { value, line: form.line }, Source::read(&form.value, code)?))
    };
    let server = |(name, Located { value, line }): (Located<String>, _)| {
        let Server { run } = match value {
            Value::Table(_) => typed(&name.value, &value, line)?,
            _ => {
                return Err(Error::new(format!(
                    "`servers.{}` must be {{ run = \"…\" }}",
                    name.value
                ))
                .at(line));
            }
        };
        Ok((name, Located { value: run, line }))
    };
    let schema = match file.schema.take() {
        Some(Located { value: Value::List(all), .. }) => all,
        one => Vec::from_iter(one),
    };
    Ok(Sql {
        folder: file.folder.take(),
        schema: schema
            .into_iter()
            .map(|source| Source::read("schema", source))
            .collect::<Result<_, _>>()?,
        tree: file.tree.take().map(|sql| query("tree", sql)).transpose()?,
        servers: take(&mut file.servers).into_iter().map(server).collect::<Result<_, Error>>()?,
        operations: take(&mut file.operations)
            .into_iter()
            .map(operation)
            .collect::<Result<_, Error>>()?,
        always: queries(take(&mut file.always))?,
        finally: queries(take(&mut file.finally))?,
        changes: take(&mut file.changes),
    })
}

fn scenario(name: &str, mut file: ScenarioFile, needs_actors: bool) -> Result<Scenario, Error> {
    let missing = || Error::new("`protocol` is missing; `reparent list` names them").at(1);
    let (hardened, expect): (Vec<_>, Vec<_>) = Setting::all(take(&mut file.expect))
        .partition(|entry| same_name(&entry.name.value, Variant::Hardened.name()));
    let hardened = hardened.first().map(Setting::entries).transpose()?.unwrap_or_default();
    let variant = file.variant.take().unwrap_or(Variant::AsWritten.name().into());
    let value = Variant::ALL[position("variant", &variant, &Variant::ALL.map(Variant::name))?];
    let is_sql = file.protocol.as_ref().is_some_and(|it| same_name(&it.value, "sql"));
    Ok(Scenario {
        name: name.to_owned(),
        protocol: file.protocol.take().ok_or_else(missing)?,
        variant: Located { value, line: variant.line },
        purpose: purpose(&file)?,
        sql: sql(&mut file)?,
        actors: match needs_actors || !file.actors.value.is_empty() {
            true => actors(file.actors, file.copies, is_sql)?,
            false => Vec::new(),
        },
        faults: Setting::all(file.faults).map(fault).collect::<Result<_, _>>()?,
        settings: Setting::all(file.settings).collect(),
        expect: expect.into_iter().map(expectation).collect::<Result<_, _>>()?,
        expect_hardened: hardened.into_iter().map(expectation).collect::<Result<_, _>>()?,
        slow: file.slow.unwrap_or_default(),
        sustain: file.sustain.map(sustain).transpose()?,
        title: file.title,
        without: file.without,
        with: file.with,
        reach: file.reach,
        setup: file.setup,
        observed: file.observed,
        trace: file.trace,
    })
}

fn actors(
    scripts: Located<Table<Vec<Located<String>>>>,
    copies: Table<Value>,
    is_sql: bool,
) -> Result<Vec<Actor>, Error> {
    let refuse = |message: String, line: usize| Err(Error::new(message).at(line.max(1)));
    let mut actors = Vec::new();
    for (name, script) in scripts.value {
        let (text, keys) = (&name.value, ["setup", "with", "without", "reach", "sustain"]);
        let keys_of_sql = ["tree", "schema"].iter().filter(|_| is_sql);
        if let Some(key) = keys.iter().chain(keys_of_sql).find(|key| same_name(key, text)) {
            return refuse(
                format!("`{key}` is not an actor; it belongs above `[actors]`"),
                name.line,
            );
        } else if script.is_empty() {
            return refuse(format!("`{text}` must be a list of at least one operation"), name.line);
        } else if text.is_empty() || text.contains(|c: char| c == '#' || c.is_control()) {
            let why = format!("`{text}` must be a name without `#` or control characters");
            return refuse(why, name.line);
        }
        actors.push(Actor { name, copies: Located::nowhere(Copies::Exactly(1)), script });
    }
    if actors.is_empty() {
        let why = "there are no actors; add `[actors]` with a line such as `admin = [\"…\"]`";
        return refuse(why.into(), scripts.line);
    }
    for entry in Setting::all(copies) {
        let names = Vec::from_iter(actors.iter().map(|actor| actor.name.value.as_str()));
        let actor = position("actor", &entry.name, &names)?;
        let count = entry.number(1..=MAX_PROCESSES as u64).map(|it| Copies::Exactly(it as usize));
        let value = count.or_else(|_| entry.one_of(&[("any", Copies::Any)]));
        let value =
            value.map_err(|_| entry.must_be(&format!("1 to {MAX_PROCESSES}, or \"any\"")))?;
        actors[actor].copies = Located { value, line: entry.name.line };
    }
    let count =
        |actor: &Actor| if let Copies::Exactly(count) = actor.copies.value { count } else { 1 };
    if actors.iter().map(count).sum::<usize>() > MAX_PROCESSES {
        return refuse(format!("a scenario has at most {MAX_PROCESSES} processes"), scripts.line);
    }
    Ok(actors)
}

fn expectation(entry: Setting) -> Result<(Located<String>, Expectation), Error> {
    let wrong =
        || entry.must_be("\"holds\", \"violated\", \"ignored\" or { violated = \"situation\" }");
    let expectation = match &entry.value {
        Value::Text(word) => {
            let word = Located { value: word.trim().into(), line: entry.name.line };
            let all = [Expectation::Holds, Expectation::Violated(Vec::new()), Expectation::Ignored];
            all[position("expectation", &word, &["holds", "violated", "ignored"])?].clone()
        }
        _ => {
            let mut causes = Vec::new();
            for inner in entry.entries().map_err(|_| wrong())? {
                position("key", &inner.name, &["violated"])?;
                causes = inner.texts().ok_or_else(wrong)?;
            }
            Expectation::Violated(Some(causes).filter(|all| !all.is_empty()).ok_or_else(wrong)?)
        }
    };
    Ok((entry.name, expectation))
}

fn fault(entry: Setting) -> Result<(Located<String>, Budget), Error> {
    let budget = match (entry.flag(), entry.number(0..=u16::MAX.into())) {
        (Ok(true), _) => Budget::Unlimited,
        (Ok(false), _) => Budget::AtMost(0),
        (_, Ok(count)) => Budget::AtMost(count as u16),
        _ => return Err(entry.must_be("true, false or a number from 0 to 65535")),
    };
    Ok((entry.name, budget))
}

fn purpose(file: &ScenarioFile) -> Result<Option<Purpose>, Error> {
    let kinds = [Purpose::Against, Purpose::Residual, Purpose::Flaw];
    let texts = [&file.against, &file.residual, &file.flaw];
    let mut given =
        kinds.into_iter().zip(texts).filter_map(|(kind, text)| Some((kind, text.clone()?)));
    match (given.next(), given.next()) {
        (_, Some((_, second))) => {
            Err(Error::new("give only one of `against`, `residual` and `flaw`").at(second.line))
        }
        (first, None) => Ok(first.map(|(kind, text)| kind(text.value))),
    }
}

fn sustain(Located { value, line }: Located<Value>) -> Result<Located<std::time::Duration>, Error> {
    let entry = Setting { name: Located { value: "sustain".into(), line }, value };
    let value = Some(entry.duration()?).filter(|length| !length.is_zero());
    Ok(Located { value: value.ok_or_else(|| entry.must_be("longer than no time"))?, line })
}
