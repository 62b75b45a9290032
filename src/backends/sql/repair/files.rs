//! The scenarios that a repair must pass, each in its database.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_apps::terms::NO_RACE_ERROR;
use reparent_checker::{Coverage, Schedule};
use reparent_checker::{Model, Options};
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
    /// The same with only the runs in which the operations go one at a time, after a quick look.
    serial: Loaded,
    /// The schedules of the violations that it has had under any changes, the latest first.
    schedules: Vec<Schedule>,
}

/// A set of changes that has been seen to fail by one of these is likely to be like the next.
const KEPT_SCHEDULES: usize = 4;

fn quick(options: &Options) -> Options {
    Options { is_quick: true, ..options.clone() }
}

/// Why a search has no verdict, unless it was to have only a quick look.
fn why_undecided(coverage: Coverage) -> Option<String> {
    coverage.cut_short.filter(|why| why != Coverage::QUICK)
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
            let alone = serial.check(&quick(options))?;
            // One violation is enough to go on with, and most of the time is for the changes.
            let brief = Options {
                deadline: options
                    .deadline
                    .within(options.deadline.time_left().map(|time| time / 20)),
                ..options.clone()
            };
            let mut raced = loaded.screen(&quick(options), true)?;
            let is_violated = !raced.unexplained.is_empty();
            let whole = loaded.screen(if is_violated { &brief } else { options }, false)?;
            raced.unexplained.extend(whole.unexplained);
            found.without_race.extend(Witness::all(&alone));
            found
                .violated
                .extend(raced.unexplained.iter().map(|property| property.name.to_string()));
            let cut_short = why_undecided(alone.coverage)
                .or(whole.coverage.cut_short.filter(|_| raced.unexplained.is_empty()));
            found.cut_short = found
                .cut_short
                .take()
                .or(cut_short.map(|why| format!("in {}, {why}", scenario.name)));
            files.all.push(File { serial, loaded, schedules: raced.schedules });
        }
        found.violated = found.violated.drain(..).unique().collect();
        found.assumptions = files.assumptions();
        Ok(files)
    }

    /// The changes to choose from. The server says which queries can have FOR UPDATE, and
    /// which operations can run in one transaction.
    pub(super) fn strengthenings(&self, options: &Options) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        let of = |File { loaded, serial, .. }: &File| {
            [
                serial.strengthenings(),
                loaded.strengthenings(),
                serial.strengthenings_by_rows(loaded),
            ]
            .concat()
        };
        for change in self.all.iter().flat_map(of).unique() {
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
        for File { loaded, serial, .. } in &self.all {
            let serial = serial.behaviour();
            let loaded =
                loaded.for_scenario(&loaded.scenario().without_faults().changed(changes))?.serial();
            let Ok(screening) = loaded.screen(&quick(options), false) else {
                return Ok(Some(Judgement::BreaksCode));
            };
            let Behaviour { succeeded, refusals, .. } = loaded.behaviour();
            if let Some(why) = why_undecided(screening.coverage) {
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

    /// Searches a file with `changes`, its known violations first. Gives what that is then, or why the changes are no repair.
    fn screen(
        &mut self,
        file: usize,
        changes: &[Change],
        options: &Options,
    ) -> Result<Result<Loaded, Judgement>, Error> {
        if let Some(why) = options.deadline.why_over() {
            return Ok(Err(Judgement::Undecided(why.into())));
        }
        let (loaded, known) = (self.changed(file, changes)?, &mut self.all[file].schedules);
        let Ok(screening) =
            loaded.screen(&Options { schedules: known.clone(), ..options.clone() }, true)
        else {
            return Ok(Err(Judgement::BreaksCode));
        };
        *known = screening
            .schedules
            .into_iter()
            .chain(known.drain(..))
            .unique()
            .take(KEPT_SCHEDULES)
            .collect();
        Ok(match why_undecided(screening.coverage) {
            _ if !screening.unexplained.is_empty() => Err(Judgement::Violates(file)),
            Some(why) => Err(Judgement::Undecided(why)),
            None => Ok(loaded),
        })
    }

    /// What a quick look at each file shows against `changes`, if anything.
    pub(super) fn objection(
        &mut self,
        changes: &[Change],
        options: &Options,
    ) -> Result<Option<Judgement>, Error> {
        for file in 0..self.all.len() {
            if let Err(judgement) = self.screen(file, changes, &quick(options))? {
                return Ok(Some(judgement));
            }
        }
        self.objection_to_serial_runs(changes, options)
    }

    /// Checks every run, for `changes` that have met no objection.
    pub(super) fn prove(
        &mut self,
        changes: &[Change],
        options: &Options,
    ) -> Result<Judgement, Error> {
        let (mut waits, mut aborts) = (BTreeSet::new(), BTreeSet::new());
        for file in 0..self.all.len() {
            let loaded = match self.screen(file, changes, options)? {
                Ok(loaded) => loaded,
                Err(judgement) => return Ok(judgement),
            };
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
        Ok(Judgement::Repairs(Repair { changes: changes.into(), waits, aborts }))
    }

    /// A run for each property that a quick look shows a file to violate with `changes`, or else for the first that it does.
    pub(super) fn witnesses(
        &self,
        file: usize,
        changes: &[Change],
        options: &Options,
    ) -> Result<Vec<Witness>, Error> {
        let loaded = self.changed(file, changes)?;
        let of =
            |options: Options| Vec::from_iter(loaded.check(&options).iter().flat_map(Witness::all));
        let found = of(quick(options));
        Ok(if found.is_empty() {
            of(Options { fails_fast: true, ..options.clone() })
        } else {
            found
        })
    }

    /// The violations that need no race, in every run that has none.
    pub(super) fn without_race(&self, options: &Options) -> Result<Vec<Witness>, Error> {
        self.all
            .iter()
            .map(|file| Ok(Vec::from_iter(Witness::all(&file.serial.check(options)?))))
            .flatten_ok()
            .collect()
    }

    pub(super) fn assumptions(&self) -> Vec<String> {
        self.all.iter().flat_map(|file| file.loaded.assumptions(false)).unique().collect()
    }
}
