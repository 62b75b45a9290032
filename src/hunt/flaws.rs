//! From a violation to its smallest scenario and its cause.

use std::collections::BTreeSet;

use rayon::prelude::*;
use reparent_model::check::Options;
use reparent_model::story::Story;
use reparent_model::verdict::{PropertyResult, ScenarioResult, Standing, Verdict};
use reparent_model::{Overrides, Term};
use reparent_reports::Flaw;
use reparent_scenarios::{Error, Expectation, Located, Scenario, same_name};

use super::generate::smaller;
use crate::registry::Registered;

/// A violating scenario may have this many times the states of one that is only being tried.
const ROOM_TO_SHRINK: u64 = 10;

/// The flaws found so far.
pub(super) struct Casebook<'a> {
    pub(super) protocol: &'a Registered,
    pub(super) causes: &'static [Term],
    pub(super) options: &'a Options,
    /// The properties that are not hunted.
    pub(super) ignored: Vec<Term>,
    pub(super) flaws: Vec<Flaw>,
}

/// The verbs of some operations, and some faults. They tell apart flaws with no named cause.
fn ingredients<'a>(
    lines: impl Iterator<Item = &'a str>,
    faults: impl Iterator<Item = &'a str>,
) -> BTreeSet<String> {
    let verbs = lines.filter_map(|line| line.split_whitespace().next());
    let verbs = verbs.filter(|verb| !["after", "wait", "restart"].contains(verb));
    verbs.chain(faults).map(|word| word.to_lowercase().replace('_', "-")).collect()
}

fn ingredients_of(scenario: &Scenario) -> BTreeSet<String> {
    let lines = scenario.actors.iter().flat_map(|actor| &actor.script);
    let faults = scenario.faults.iter().map(|(fault, _)| &*fault.value);
    ingredients(lines.map(|line| &*line.value), faults)
}

fn ingredients_in(story: &Story) -> BTreeSet<String> {
    let faults = story.steps.iter().filter_map(|step| Some(step.fault?.name));
    ingredients(story.steps.iter().filter_map(|step| step.begins.as_deref()), faults)
}

fn named(term: &Term) -> Located<String> {
    Located::nowhere(term.name.into())
}

/// The run that violates a property for none of the causes that were expected.
fn surprise(found: &PropertyResult) -> Option<&Story> {
    found.story.as_ref().filter(|_| found.standing == Standing::Unexpected)
}

impl Casebook<'_> {
    fn known_causes(&self, property: Term) -> Vec<Term> {
        let own = self.flaws.iter().filter(|flaw| flaw.property == property);
        own.filter_map(|flaw| flaw.cause).collect()
    }

    /// Checks `scenario`, expecting each of these properties to be violated only for its causes.
    fn check(
        &self,
        scenario: &Scenario,
        excuses: impl Iterator<Item = (Term, Vec<Term>)>,
        ignored: &[Term],
        options: &Options,
    ) -> Result<ScenarioResult, Error> {
        let mut scenario = scenario.clone();
        let excuses = excuses.filter(|(_, causes)| !causes.is_empty());
        let excuse = |(property, causes): (Term, Vec<Term>)| {
            (named(&property), Expectation::Violated(causes.iter().map(named).collect()))
        };
        scenario.expect = excuses.map(excuse).collect();
        scenario.expect.extend(ignored.iter().map(|own| (named(own), Expectation::Ignored)));
        Ok((self.protocol.plan)(&scenario, &Overrides::default())?.check(options))
    }

    /// Checks `scenario` for violations that no cause found so far explains.
    pub(super) fn screen(&self, scenario: &Scenario) -> Result<ScenarioResult, Error> {
        let properties = self.flaws.iter().map(|flaw| flaw.property);
        let excuses = BTreeSet::from_iter(properties).into_iter();
        let excuses = excuses.map(|property| (property, self.known_causes(property)));
        self.check(scenario, excuses, &self.ignored, self.options)
    }

    fn roomy(&self) -> Options {
        let mut options = self.options.clone();
        options.max_states = options.max_states.saturating_mul(ROOM_TO_SHRINK);
        options
    }

    /// A run of `scenario` that violates `property` and meets none of `causes`.
    fn violation(&self, scenario: &Scenario, property: Term, causes: &[Term]) -> Option<Story> {
        let mut others = self.protocol.catalog.properties.to_vec();
        others.retain(|other| *other != property);
        let excuse = std::iter::once((property, causes.to_vec()));
        let result = self.check(scenario, excuse, &others, &self.roomy()).ok()?;
        surprise(result.property(property.name)?).cloned()
    }

    /// Takes away parts of `scenario` until none can go without the violation.
    fn shrink(
        &self,
        scenario: &Scenario,
        property: Term,
        causes: &[Term],
    ) -> Option<(Scenario, Story)> {
        let violating = |own: Scenario| {
            let story = self.violation(&own, property, causes)?;
            Some((own, story))
        };
        let mut least = violating(scenario.clone())?;
        while let Some(less) = smaller(&least.0).into_par_iter().find_map_first(violating) {
            least = less;
        }
        Some(least)
    }

    /// Adds the flaws that a screening has come upon.
    pub(super) fn investigate(&mut self, screened: &ScenarioResult) {
        for found in &screened.properties {
            let Some(story) = surprise(found) else { continue };
            let property = found.property;
            if self.is_known(property, &ingredients_in(story)) {
                continue;
            }
            let known = self.known_causes(property);
            let Some((least, story)) = self.shrink(&screened.scenario, property, &known) else {
                continue;
            };
            match self.shrink(&least, property, self.causes) {
                Some((least, _)) if self.is_known(property, &ingredients_of(&least)) => {}
                Some((least, story)) => self.add(property, None, &[], least, story),
                None => {
                    let needed = self.needed_causes(&least, property, &known);
                    // Another cause may have a smaller scenario, and is left until that is met.
                    let cause = needed.iter().find(|cause| !known.contains(cause)).copied();
                    if cause.is_some() {
                        let others = Vec::from_iter(
                            needed.iter().copied().filter(|own| Some(*own) != cause),
                        );
                        let story = self.violation(&least, property, &others).unwrap_or(story);
                        self.add(property, cause, &needed, least, story);
                    }
                }
            }
        }
    }

    /// Whether a flaw with no named cause needs no more than `ingredients`.
    fn is_known(&self, property: Term, ingredients: &BTreeSet<String>) -> bool {
        let mut own =
            self.flaws.iter().filter(|own| own.property == property && own.cause.is_none());
        own.any(|flaw| ingredients_of(&flaw.scenario).is_subset(ingredients))
    }

    /// Causes of which each violating run meets one, and none of which can be left out. `known`
    /// ones and telling ones are kept for longest.
    fn needed_causes(&self, scenario: &Scenario, property: Term, known: &[Term]) -> Vec<Term> {
        let mut needed = self.causes.to_vec();
        let new = self.causes.iter().rev().filter(|cause| !known.contains(cause));
        for cause in new.chain(known) {
            let rest = Vec::from_iter(needed.iter().copied().filter(|other| other != cause));
            if self.violation(scenario, property, &rest).is_none() {
                needed = rest;
            }
        }
        needed
    }

    /// Records a flaw, with a scenario that expects just what a check of it finds.
    fn add(
        &mut self,
        property: Term,
        cause: Option<Term>,
        needed: &[Term],
        least: Scenario,
        story: Story,
    ) {
        let checked = self.check(&least, std::iter::empty(), &[], &self.roomy());
        // Once it is interrupted, a check finds nothing, and so seems to excuse any cause.
        let Some(checked) = checked.ok().filter(|_| !self.options.stop.is_requested()) else {
            return;
        };
        let mut scenario = checked.scenario;
        for found in checked.properties.iter().filter(|found| found.verdict != Verdict::Holds) {
            let expectation = match found.property == property {
                true => Expectation::Violated(needed.iter().map(named).collect()),
                false => Expectation::Ignored,
            };
            scenario.expect.push((named(&found.property), expectation));
        }
        let words = cause.map_or_else(
            || Vec::from_iter(ingredients_of(&scenario)).join("+"),
            |cause| cause.name.into(),
        );
        scenario.name = format!("{words}-breaks-{}", property.name);
        scenario.title = story.violation.as_ref().map(|violation| violation.message.clone());
        let flaw = Flaw { property, cause, words, scenario, story, covered_by: None, saved: None };
        self.flaws.push(flaw);
    }
}

/// Whether `scenario` expects `flaw`: its property to be violated, for its cause or by its ingredients.
pub(super) fn covers(scenario: &Scenario, flaw: &Flaw) -> bool {
    let design = |own: &Scenario| {
        let names =
            |all: &[Located<String>]| Vec::from_iter(all.iter().map(|one| one.value.clone()));
        (own.variant.value, names(&own.with), names(&own.without))
    };
    let expected =
        scenario.expect.iter().find(|(name, _)| same_name(&name.value, flaw.property.name));
    let Some((_, Expectation::Violated(causes))) = expected else { return false };
    design(scenario) == design(&flaw.scenario)
        && match (flaw.cause, &causes[..]) {
            (_, []) => ingredients_of(&flaw.scenario).is_subset(&ingredients_of(scenario)),
            (Some(cause), _) => causes.iter().any(|own| same_name(&own.value, cause.name)),
            (None, _) => false,
        }
}
