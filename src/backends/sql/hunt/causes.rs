//! Grouping a hunt's violations by cause, with the smallest scenario for each.

use std::collections::BTreeMap;

use itertools::Itertools;
use parking_lot::Mutex;
use reparent_checker::Deadline;
use reparent_checker::{Effort, Options, Screening};
use reparent_postgres::{Host, Loaded};
use reparent_reports::Witness;
use reparent_reports::views::hunt::{self, Flaw};
use reparent_scenarios::{Error, Expectation, Purpose, Scenario};

use super::calls::{Call, Names};
use crate::backend::Instance;
use crate::backends::sql::instance::load;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Cause {
    /// Sorted.
    forms: Vec<usize>,
    needs_race: bool,
    property: String,
}

impl Cause {
    /// Whether `other` is the same with further operations.
    fn explains(&self, other: &Cause) -> bool {
        (self.needs_race, &self.property) == (other.needs_race, &other.property)
            && self.forms.len() < other.forms.len()
            && other.forms.iter().copied().combinations(self.forms.len()).contains(&self.forms)
    }
}

/// The states of a scenario's search, and its calls to break a tie.
type Size = (u64, Vec<Call>);

#[derive(Default)]
pub(super) struct Causes(Mutex<BTreeMap<Cause, (Size, Witness)>>);

impl Causes {
    /// Notes the violations of a `screening`. A trace is sought only for a smaller scenario than is known.
    pub(super) fn note(
        &self,
        calls: &[Call],
        loaded: &Loaded,
        screening: &Screening,
        options: &Options,
    ) -> Result<(), Error> {
        let (is_whole, states) = (
            screening.coverage.is_exhaustive(),
            match screening.coverage.effort {
                Effort::States(states) => states,
                Effort::Seeds { .. } => 0,
            },
        );
        // The steps of these searches have been taken, so they are quick if they go no further than the screening has.
        let options = &Options {
            deadline: Deadline::default(),
            max_states: if is_whole || options.is_quick && !options.deadline.is_over() {
                options.max_states
            } else {
                states
            },
            fails_fast: options.is_quick,
            ..options.clone()
        };
        let (serial, serial_options) = (
            loaded.serial(),
            &Options { is_quick: !is_whole, fails_fast: false, ..options.clone() },
        );
        let without_race = serial.screen(serial_options, false)?.unexplained;
        let states = if is_whole { states } else { u64::MAX };
        let (size, forms) =
            ((states, calls.to_vec()), calls.iter().map(|call| call.form).sorted().collect_vec());
        let is_best = |all: &BTreeMap<Cause, (Size, Witness)>, cause: &Cause| {
            !all.keys().any(|known| known.explains(cause))
                && all.get(cause).is_none_or(|(known, _)| size < *known && is_whole)
        };
        for (needs_race, loaded, options) in
            [(false, &serial, serial_options), (true, loaded, options)]
        {
            let violated =
                screening.unexplained.iter().filter(|it| without_race.contains(it) != needs_race);
            let causes = violated.map(|it| Cause {
                forms: forms.clone(),
                needs_race,
                property: it.name.to_string(),
            });
            let causes = causes.filter(|cause| is_best(&self.0.lock(), cause)).collect_vec();
            if causes.is_empty() {
                continue;
            }
            let (result, all) = (loaded.check(options)?, &mut *self.0.lock());
            for cause in causes {
                if let Some(witness) =
                    Witness::of(&result, &cause.property).filter(|_| is_best(all, &cause))
                {
                    all.insert(cause, (size.clone(), witness));
                }
            }
        }
        Ok(())
    }

    /// A flaw for each cause, whose scenario expects its violations and has no needless line of setup.
    pub(super) fn into_flaws(self, names: &Names, host: &Host, options: &Options) -> Vec<Flaw> {
        let by_calls =
            self.0.into_inner().into_iter().into_group_map_by(|(cause, ((_, calls), _))| {
                (cause.forms.len(), cause.forms.clone(), !cause.needs_race, calls.clone())
            });
        let mut flaws = Vec::new();
        for ((.., calls), found) in by_calls.into_iter().sorted_by(|one, other| one.0.cmp(&other.0))
        {
            let (causes, mut witnesses): (Vec<_>, Vec<_>) =
                found.into_iter().map(|(cause, (_, it))| (cause, it)).unzip();
            shrink_setup(&causes, &mut witnesses, host, options);
            let operations =
                causes[0].forms.iter().map(|form| names.forms[*form].clone()).collect_vec();
            let title =
                calls.iter().map(|call| format!("`{}`", names.line(call))).join(" against ");
            for mut witness in witnesses {
                let violated = witness.verdicts.iter().filter(|found| found.trace.is_some());
                let scenario = &mut witness.scenario;
                scenario
                    .expect
                    .extend(violated.map(|it| {
                        ((&*it.property.name).into(), Expectation::Violated(Vec::new()))
                    }));
                (scenario.title, scenario.purpose) =
                    (Some(title.clone()), Some(Purpose::Flaw(title.clone())));
                let cause = hunt::Cause::Operations {
                    forms: operations.clone(),
                    needs_race: causes[0].needs_race,
                };
                flaws.push(Flaw { cause, witness, covered_by: None });
            }
        }
        flaws
    }
}

/// Leaves out each line of the setup without which the scenario still has these `causes`.
fn shrink_setup(causes: &[Cause], witnesses: &mut Vec<Witness>, host: &Host, options: &Options) {
    let reproduce = |scenario: &Scenario| {
        let loaded = load(scenario, host).ok()?;
        let (serial, raced) = (loaded.serial().check(options).ok()?, loaded.check(options).ok()?);
        let is_as_before =
            |cause: &Cause| Witness::of(&serial, &cause.property).is_none() == cause.needs_race;
        let is_whole = raced.coverage.is_exhaustive() && causes.iter().all(is_as_before);
        let of = |cause: &Cause| {
            Witness::of(if cause.needs_race { &raced } else { &serial }, &cause.property)
        };
        let verdicts = causes
            .iter()
            .map(|cause| Some(Witness { verdicts: raced.properties.clone(), ..of(cause)? }));
        verdicts.collect::<Option<Vec<_>>>().filter(|_| is_whole)
    };
    let scenario = witnesses[0].scenario.clone();
    // A violation with no race may have been checked without the runs that have one.
    if !causes[0].needs_race && !options.deadline.is_over() {
        *witnesses = reproduce(&scenario).unwrap_or(std::mem::take(witnesses));
    }
    let words =
        Vec::from_iter(scenario.actors.iter().flat_map(|actor| actor.script[0].value.split(' ')));
    for (line, text) in scenario.setup.iter().enumerate().rev() {
        // A line's first argument is most often what it makes, and each attempt takes a new database.
        let is_needed = text.value.split(' ').nth(1).is_none_or(|made| words.contains(&made));
        if !is_needed && !options.deadline.is_over() {
            let mut smaller = witnesses[0].scenario.clone();
            smaller.setup.remove(line);
            // With a line less, a property can fail for another reason, such as an empty tree.
            let is_same = |found: &Vec<Witness>| {
                found.iter().zip(&*witnesses).all(|(one, other)| {
                    one.message() == other.message()
                        && one.trace.steps.len() == other.trace.steps.len()
                })
            };
            if let Some(found) = reproduce(&smaller).filter(is_same) {
                *witnesses = found;
            }
        }
    }
}
