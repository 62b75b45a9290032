//! The scenarios that a repair must pass, each in its database.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::terms::NO_RACE_ERROR;
use reparent_checker::{Deadline, Model, Options};
use reparent_postgres::{Behaviour, Host, Loaded, Plan};
use reparent_reports::Witness;
use reparent_reports::views::repair::{Repair, Repairs};
use reparent_scenarios::{Change, ChangeKind, Error, Overrides, Scenario, same_name};

use crate::backend::Instance;
use crate::backends::sql::instance::load;

#[derive(Clone)]
pub(super) enum Judgement {
    Repairs(Repair),
    /// In the file at this position.
    Violates(usize),
    /// The server refuses a statement, or an operation that runs alone has another result than before.
    BreaksCode,
    Undecided(String),
}

impl Judgement {
    pub(super) fn why_undecided(&self) -> Option<&String> {
        if let Judgement::Undecided(why) = self { Some(why) } else { None }
    }
}

struct File {
    /// The code as it is, after its check.
    loaded: Loaded,
    /// What its operations do one at a time.
    serial: Behaviour,
}

#[derive(Default)]
pub(super) struct Files {
    all: Vec<File>,
}

impl Files {
    /// Loads and checks the code as it is, and notes in `found` what is wrong with it.
    pub(super) fn load(
        scenarios: &[Scenario],
        host: &Host,
        options: &Options,
        found: &mut Repairs,
    ) -> Result<Files, Error> {
        let mut files = Files::default();
        for scenario in scenarios.iter().map(Scenario::unpinned) {
            let plan = Plan::new(&scenario, &Overrides::default())?;
            let loaded = match files.all.iter().find(|file| file.loaded.plan.loads_like(&plan)) {
                Some(file) => file.loaded.for_scenario(&scenario)?,
                None => load(&scenario, &host.until(&options.deadline.within(options.timeout)))?,
            };
            let serial = loaded.for_scenario(&scenario.without_faults())?.serial();
            let (alone, raced) = (serial.check(options)?, loaded.screen(options, false)?);
            found.without_race.extend(Witness::all(&alone));
            found
                .violated
                .extend(raced.unexplained.iter().map(|property| property.name.to_string()));
            let cut_short = alone.coverage.cut_short.or(raced.coverage.cut_short);
            found.cut_short = found
                .cut_short
                .take()
                .or(cut_short.map(|why| format!("in {}, {why}", scenario.name)));
            files.all.push(File { serial: serial.behaviour(), loaded });
        }
        found.violated = found.violated.drain(..).unique().collect();
        found.assumptions = files.assumptions();
        Ok(files)
    }

    /// The changes to choose from. The server says which queries can have FOR UPDATE, and
    /// which operations can run in one transaction.
    pub(super) fn strengthenings(&self, options: &Options) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        for change in self.all.iter().flat_map(|file| file.loaded.strengthenings()).unique() {
            let alone = std::slice::from_ref(&change);
            if ![ChangeKind::ForUpdate, ChangeKind::AddTransaction].contains(&change.kind)
                || !matches!(
                    self.objection_to_serial_runs(alone, options)?,
                    Some(Judgement::BreaksCode)
                )
            {
                changes.push(change);
            }
        }
        Ok(changes)
    }

    fn objection_to_serial_runs(
        &self,
        changes: &[Change],
        options: &Options,
    ) -> Result<Option<Judgement>, Error> {
        for File { loaded, serial } in &self.all {
            let loaded =
                loaded.for_scenario(&loaded.scenario().without_faults().changed(changes))?.serial();
            let Ok(screening) = loaded.screen(options, false) else {
                return Ok(Some(Judgement::BreaksCode));
            };
            let Behaviour { succeeded, refusals, .. } = loaded.behaviour();
            if let Some(why) = screening.coverage.cut_short {
                return Ok(Some(Judgement::Undecided(why)));
            } else if succeeded != serial.succeeded || refusals != serial.refusals {
                return Ok(Some(Judgement::BreaksCode));
            }
        }
        Ok(None)
    }

    /// A file with `changes`. Whatever it ignores, no operation may fail because of a race.
    fn changed(&self, file: usize, changes: &[Change]) -> Result<Loaded, Error> {
        let loaded = &self.all[file].loaded;
        let mut scenario = loaded.scenario().changed(changes);
        scenario.expect.retain(|(name, _)| !same_name(&name.value, NO_RACE_ERROR.name));
        loaded.for_scenario(&scenario)
    }

    pub(super) fn judge(&self, changes: &[Change], options: &Options) -> Result<Judgement, Error> {
        if options.deadline.is_over() {
            return Ok(Judgement::Undecided(Deadline::INTERRUPTED.into()));
        }
        let (mut waits, mut aborts) = (BTreeSet::new(), BTreeSet::new());
        for file in 0..self.all.len() {
            let loaded = self.changed(file, changes)?;
            let Ok(screening) = loaded.screen(options, true) else {
                return Ok(Judgement::BreaksCode);
            };
            if !screening.unexplained.is_empty() {
                return Ok(Judgement::Violates(file));
            } else if let Some(why) = screening.coverage.cut_short {
                return Ok(Judgement::Undecided(why));
            }
            let forms = |(one, other): (usize, usize)| {
                let mut pair = [one, other].map(|call| loaded.plan.form(call).to_owned());
                pair.sort();
                pair
            };
            let behaviour = loaded.behaviour();
            waits.extend(behaviour.waits.into_iter().map(forms));
            aborts.extend(behaviour.aborts.into_iter().map(forms));
        }
        let (waits, aborts) = (waits.into_iter().collect(), aborts.into_iter().collect());
        let repair = Judgement::Repairs(Repair { changes: changes.into(), waits, aborts });
        Ok(self.objection_to_serial_runs(changes, options)?.unwrap_or(repair))
    }

    /// A shortest run for each property that a file violates with `changes`.
    pub(super) fn witnesses(
        &self,
        file: usize,
        changes: &[Change],
        options: &Options,
    ) -> Result<Vec<Witness>, Error> {
        let result = self.changed(file, changes)?.check(options);
        Ok(result.iter().flat_map(Witness::all).collect())
    }

    pub(super) fn assumptions(&self) -> Vec<String> {
        self.all.iter().flat_map(|file| file.loaded.assumptions(false)).unique().collect()
    }
}
