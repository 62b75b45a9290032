//! From the words on a command line to scenarios that are ready to run.

use std::collections::HashSet;
use std::path::Path;

use reparent_checker::Options;
use reparent_reports::views::check::Skip;
use reparent_scenarios::{
    Error, Overrides, Scenario, nearest, read_scenario, refuse_unknown, same_name,
};
use walkdir::WalkDir;

use crate::backend::Job;
use crate::flags::Selection;
use crate::output::Errors;
use crate::registry::Registry;

/// The scenarios that were asked for.
#[derive(Default)]
pub(crate) struct Selected {
    pub(crate) scenarios: Vec<Scenario>,
    pub(crate) skipped: Vec<Skip>,
    errors: Vec<Error>,
    runner: Runner,
}

/// What is to run the scenarios.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Runner {
    #[default]
    Checker,
    Simulator,
}

impl Selected {
    pub(crate) fn new(
        registry: &Registry,
        Selection { what, slow, .. }: &Selection,
        runner: Runner,
    ) -> Result<Self, Error> {
        let mut selected = Selected { runner, ..Selected::default() };
        // Reading every bundled scenario takes longer than checking a small file.
        let is_file = |word: &String| Path::new(word).exists() && registry.named(word).is_err();
        let needs_bundled = what.is_empty() || !what.iter().all(is_file);
        let bundled = if needs_bundled { registry.bundled()? } else { Vec::new() };
        if what.is_empty() {
            selected.add_bundled(bundled.iter().filter(|it| registry.server(it).is_none()), *slow);
            for (scenario, server) in
                bundled.iter().filter_map(|it| Some((it, registry.server(it)?)))
            {
                selected.skip(
                    scenario,
                    format!("they need {server}; name `{}`", scenario.protocol.value),
                );
            }
        }
        for word in what {
            let path = Path::new(word);
            // A folder may well be named after a protocol. `./stamp` means the folder.
            if let Ok(protocol) = registry.named(word) {
                selected.add_bundled(bundled.iter().filter(|it| protocol.runs(it)), *slow);
            } else if path.is_dir() {
                selected.add_folder(path);
            } else if path.exists() {
                selected.add(read_scenario(path));
            } else {
                selected.add(find_bundled(
                    registry,
                    &bundled,
                    word,
                    "file, folder, bundled scenario or protocol",
                ));
            }
        }
        let mut seen = HashSet::new();
        selected.scenarios.retain(|scenario| seen.insert(scenario.name.clone()));
        selected.skipped.retain(|skip| seen.insert(skip.scenario.clone()));
        Ok(selected)
    }

    fn add(&mut self, scenario: Result<Scenario, Error>) {
        match scenario {
            Ok(scenario) if self.cannot_run(&scenario) => {
                self.skip(&scenario, "sustained, so only for `simulate`".into())
            }
            Ok(scenario) => self.scenarios.push(scenario),
            Err(error) => self.errors.push(error),
        }
    }

    fn cannot_run(&self, scenario: &Scenario) -> bool {
        scenario.sustain.is_some() && self.runner == Runner::Checker
    }

    fn skip(&mut self, scenario: &Scenario, why: String) {
        self.skipped.push(Skip { scenario: scenario.name.clone(), why });
    }

    fn add_bundled<'a>(&mut self, scenarios: impl Iterator<Item = &'a Scenario>, slow: bool) {
        for scenario in scenarios {
            if scenario.slow && !slow && !self.cannot_run(scenario) {
                self.skip(scenario, "slow; add --slow".into());
            } else {
                self.add(Ok(scenario.clone()));
            }
        }
    }

    /// Adds every `.toml` file below `folder`, hidden ones aside.
    fn add_folder(&mut self, folder: &Path) {
        let before = self.scenarios.len() + self.skipped.len() + self.errors.len();
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name()))
        {
            match entry {
                Ok(entry) => {
                    let is_toml =
                        entry.path().extension().is_some_and(|e| e.eq_ignore_ascii_case("toml"));
                    if is_toml && entry.file_type().is_file() {
                        self.add(read_scenario(entry.path()));
                    }
                }
                Err(error) => self.errors.push(Error::new(error.to_string())),
            }
        }
        if self.scenarios.len() + self.skipped.len() + self.errors.len() == before {
            self.errors.push(
                Error::new("no .toml file is in this folder").within(&folder.to_string_lossy()),
            );
        }
    }

    /// The scenarios, if all could be read.
    pub(crate) fn all(self) -> Result<Vec<Scenario>, Errors> {
        if self.errors.is_empty() { Ok(self.scenarios) } else { Err(Errors(self.errors)) }
    }

    /// Resolves each scenario that `overrides` apply to, and leaves only those in `scenarios`.
    /// Nothing runs unless all the input is good.
    pub(crate) fn plan(
        &mut self,
        registry: &Registry,
        overrides: &Overrides,
        options: &Options,
    ) -> Result<Vec<Box<dyn Job>>, Errors> {
        refuse_unknown_changes(registry, overrides)?;
        let mut jobs = Vec::new();
        for scenario in std::mem::take(&mut self.scenarios) {
            match registry.plan(&scenario, overrides, options) {
                Ok(Ok(job)) => {
                    jobs.push(job);
                    self.scenarios.push(scenario);
                }
                Ok(Err(why)) => self.skip(&scenario, why),
                Err(error) => self.errors.push(error),
            }
        }
        if self.errors.is_empty() && jobs.is_empty() {
            let why = self.skipped.last().map(|skip| {
                format!(": every scenario is skipped, such as {} ({})", skip.scenario, skip.why)
            });
            self.errors
                .push(Error::new(format!("there is nothing to run{}", why.unwrap_or_default())));
        }
        if self.errors.is_empty() {
            Ok(jobs)
        } else {
            Err(Errors(std::mem::take(&mut self.errors)))
        }
    }
}

pub(crate) fn refuse_unknown_changes(
    registry: &Registry,
    overrides: &Overrides,
) -> Result<(), Error> {
    let is_both = |name: &&String| overrides.without.iter().any(|other| same_name(name, other));
    if let Some(name) = overrides.with.iter().find(is_both) {
        return Err(Error::new(format!("`{name}` is given to both --with and --without")));
    }
    let rules = registry.catalogs().flat_map(|catalog| catalog.breakable());
    refuse_unknown("rule", &overrides.without, rules.map(|rule| rule.name))?;
    let switches =
        registry.catalogs().flat_map(|catalog| [&catalog.optional(), catalog.rules].concat());
    refuse_unknown("repair or alternative", &overrides.with, switches.map(|switch| switch.name))
}

/// The bundled scenario of this name. The protocol may be left out if only one has the name.
pub(crate) fn find_bundled(
    registry: &Registry,
    bundled: &[Scenario],
    name: &str,
    wanted: &str,
) -> Result<Scenario, Error> {
    let is_meant = |scenario: &&Scenario| {
        let stem = scenario.name.split_once('/').map_or("", |(_, stem)| stem);
        same_name(&scenario.name, name) || same_name(stem, name)
    };
    let names = bundled.iter().map(|scenario| scenario.name.as_str());
    match bundled.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [scenario] => Ok(scenario.clone()),
        [first, second, ..] => {
            Err(Error::new(format!("`{name}` could be `{}` or `{}`", first.name, second.name)))
        }
        [] if name.to_lowercase().ends_with(".toml") && !Path::new(name).exists() => {
            Err(Error::new("no such file").within(name))
        }
        [] => {
            let near = nearest(
                name,
                names.chain(
                    registry
                        .catalogs()
                        .map(|catalog| catalog.name)
                        .filter(|protocol| !same_name(protocol, name)),
                ),
            );
            let near = near.map(|near| format!("; the nearest is `{near}`")).unwrap_or_default();
            Err(Error::new(format!("`{name}` is no {wanted}{near}")))
        }
    }
}
