//! `[settings]`.

use std::collections::{BTreeMap, BTreeSet};

use reparent_model::Term;
use reparent_model::postgres::{Isolation, Name};
use reparent_scenarios::{Error, Setting, same_name};
use smol_str::format_smolstr;

use super::catalog::setting;
use super::op::Op;
use super::schema::RESERVED;
use crate::common;

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) services: Vec<Name>,
    pub(super) tables: Vec<Name>,
    pub(super) listeners: usize,
    pub(super) isolation: Isolation,
    pub(super) literal_statement: bool,
    /// Each level, and the levels that it takes. Empty if anything goes.
    levels: BTreeMap<String, BTreeSet<String>>,
}

impl Settings {
    pub(super) fn read(given: &[(Term, &Setting)]) -> Result<Self, Error> {
        let mut settings = Settings {
            services: numbered("service", 1),
            tables: numbered("table", 1),
            listeners: 1,
            isolation: Isolation::ReadCommitted,
            literal_statement: false,
            levels: BTreeMap::new(),
        };
        for (term, value) in given {
            match *term {
                setting::SERVICES => settings.services = names(value, "service", 64)?,
                setting::TABLES => settings.tables = names(value, "table", 16)?,
                setting::LISTENERS => settings.listeners = value.number(1..=8)? as usize,
                setting::ISOLATION => settings.isolation = common::isolation(value)?,
                setting::LITERAL_STATEMENT => settings.literal_statement = value.flag()?,
                setting::LEVELS => {
                    for level in value.entries()? {
                        for taken in level.names()? {
                            settings.levels.entry(taken.clone()).or_default();
                            settings
                                .levels
                                .entry(level.name.value.clone())
                                .or_default()
                                .insert(taken);
                        }
                        settings.levels.entry(level.name.value).or_default();
                    }
                }
                _ => unreachable!("every setting in the catalog is read"),
            }
        }
        Ok(settings)
    }

    /// Refuses an operation that names an unknown service, or adds a node of no level.
    pub(super) fn admit(&self, op: &Op) -> Result<(), Error> {
        match op {
            Op::Insert { service: Some(service), .. } if !self.services.contains(service) => {
                Err(Error::unknown("service", service, self.services.iter().map(Name::as_str)))
            }
            Op::Add { node, .. } if !self.levels.is_empty() && self.level(node).is_none() => {
                let levels = common::narrate::listed(self.levels.keys(), ", ");
                Err(Error::new(format!(
                    "`{node}` has no level; begin its name with one of {levels}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The longest level that the node's name begins with.
    fn level(&self, node: &str) -> Option<&String> {
        self.levels.keys().filter(|level| node.starts_with(*level)).max_by_key(|level| level.len())
    }

    /// Whether the parent's level takes the node's.
    pub(super) fn takes(&self, parent: &str, node: &str) -> bool {
        self.level(parent)
            .zip(self.level(node))
            .is_none_or(|(parent, node)| self.levels[parent].contains(node))
    }
}

fn numbered(noun: &str, count: u64) -> Vec<Name> {
    (1..=count).map(|number| format_smolstr!("{noun}-{number}")).collect()
}

fn names(value: &Setting, noun: &str, most: u64) -> Result<Vec<Name>, Error> {
    if let Ok(count) = value.number(1..=most) {
        return Ok(numbered(noun, count));
    }
    let names = value.names().ok().filter(|names| (1..=most).contains(&(names.len() as u64)));
    let names = names.ok_or_else(|| {
        value.must_be(&format!("a number from 1 to {most}, or a list of that many names"))
    })?;
    for (index, name) in names.iter().enumerate() {
        let why = if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control())
        {
            "is not one word"
        } else if RESERVED.contains(&name.as_str()) {
            "is a name that the protocol itself uses"
        } else if names[..index].iter().any(|earlier| same_name(earlier, name)) {
            "is listed twice"
        } else {
            continue;
        };
        return Err(Error::new(format!("the {noun} {name:?} {why}")).at(value.name.line));
    }
    Ok(names.iter().map(Name::new).collect())
}
