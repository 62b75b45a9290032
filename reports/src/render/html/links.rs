//! Addresses on the page. They are made of names, so that a shared link outlives the next run.

use std::collections::HashMap;

use reparent_checker::Trace;
use reparent_scenarios::{Scenario, Variant};

use crate::document::{Example, Link};

/// The id of each trace on the page.
pub(super) struct Links<'a>(Vec<(&'a Trace, String)>);

impl<'a> Links<'a> {
    pub(super) fn new(examples: &[&Example<'a>]) -> Self {
        let mut uses = HashMap::new();
        let link = |example: &&Example<'a>| {
            let id = run_id(example);
            let count = uses.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1);
            (example.trace, if *count == 1 { id } else { format!("{id}/{count}") })
        };
        Links(examples.iter().map(link).collect())
    }

    pub(super) fn id(&self, trace: &Trace) -> Option<&str> {
        self.0.iter().find(|(other, _)| std::ptr::eq(*other, trace)).map(|(_, id)| &**id)
    }

    pub(super) fn to(&self, link: Link<'_>) -> Option<String> {
        Some(match link {
            Link::Run(trace) => format!("#{}", self.id(trace)?),
            Link::Scenario(scenario) => format!("#{}", scenario_id(scenario)),
            Link::Section(id) => format!("#{id}"),
        })
    }
}

pub(super) fn scenario_id(scenario: &Scenario) -> String {
    id(["scenario", &scenario.name])
}

fn run_id(Example { scenario, trace, .. }: &Example<'_>) -> String {
    let mut parts = vec!["run".to_owned(), scenario.name.clone()];
    parts.extend(trace.violation.iter().map(|violation| violation.property.name.to_string()));
    parts.extend((scenario.variant.value == Variant::Hardened).then(|| "hardened".into()));
    parts.extend(scenario.without.iter().map(|rule| format!("without-{}", rule.value)));
    parts.extend(scenario.with.iter().map(|repair| format!("with-{}", repair.value)));
    parts.extend(scenario.sql.changes.iter().map(|change| change.value.to_string()));
    id(parts.iter().map(String::as_str))
}

/// Each other character is written as its number, so that two names never get one id.
fn id<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let written = |c: char| match c {
        c if c.is_alphanumeric() || "-_./".contains(c) => c.to_string(),
        ' ' => "+".into(),
        c => format!("~{:x}~", u32::from(c)),
    };
    Vec::from_iter(parts).join("/").chars().map(written).collect()
}
