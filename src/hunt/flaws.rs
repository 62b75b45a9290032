//! From a violation to its smallest scenario and its cause.

use std::ops::Range;

use rayon::prelude::*;
use reparent_checker::{Options, Screening, Shrinker, Status};
use reparent_model::{Term, Workloads};
use reparent_postgres::Host;
use reparent_reports::Witness;
use reparent_reports::views::hunt::{Cause, Flaw};
use reparent_scenarios::{Error, Expectation, Located, Overrides, Scenario};

use super::generate::{smaller, stricter, with_each};
use super::known::ingredients;
use crate::backend::Backend;

/// A shrunk scenario may have this many times the states of one that is only being tried.
const ROOM_TO_CONFIRM: u64 = 10;
/// How often, for each property, a special case is sought near a scenario that has met it.
const LOOKS: usize = 8;

/// The flaws found so far.
pub(crate) struct FlawSet<'a> {
    pub(crate) backend: &'a (dyn Backend + 'static),
    pub(crate) workloads: Workloads,
    pub(crate) host: &'a Host,
    pub(crate) options: &'a Options,
    /// The properties that are not hunted.
    pub(crate) ignored: Vec<Term>,
    pub(crate) flaws: Vec<Flaw>,
    /// The special case and the property of each look so far.
    pub(crate) looks: Vec<(Term, Term)>,
}

/// How far the flaws found account for the violations of a scenario. A worse one is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Accounted {
    Wholly,
    /// For those in as many states as were searched.
    InPart,
    /// A violation of this property is new, and could not be shrunk and confirmed.
    ButFor(Term),
}

fn named(term: &Term) -> Located<String> {
    Located::nowhere(term.name.into())
}

fn violates(screened: &Screening, property: Term) -> bool {
    screened.unexplained.iter().any(|violated| *violated == property)
}

fn without(causes: &[Term], one: Term) -> Vec<Term> {
    causes.iter().copied().filter(|cause| *cause != one).collect()
}

/// Takes away parts of a scenario that passes `test`, for as long as it does.
fn least_such(mut least: Scenario, test: impl Fn(&Scenario) -> bool) -> Scenario {
    let (mut shrinker, mut candidates) = (Shrinker::until_minimal(1), smaller(&least));
    while let Some(Range { start, .. }) = shrinker.propose(candidates.len()) {
        if test(&candidates[start]) {
            least = candidates.swap_remove(start);
            candidates = smaller(&least);
            shrinker.accept();
        }
    }
    least
}

impl FlawSet<'_> {
    fn property(&self, flaw: &Flaw) -> Option<Term> {
        self.backend
            .catalog()
            .properties
            .iter()
            .copied()
            .find(|it| it.name == flaw.witness.property())
    }

    pub(crate) fn has_flaw(&self, property: &str) -> bool {
        self.flaws.iter().any(|flaw| flaw.witness.property() == property)
    }

    fn known_causes(&self, property: Term) -> Vec<Term> {
        let flaws = self.flaws.iter().filter(|flaw| flaw.witness.property() == property.name);
        flaws.filter_map(|flaw| flaw.named_cause()).collect()
    }

    /// `scenario`, expecting each of these properties to be violated only for its causes.
    fn excusing(
        scenario: &Scenario,
        excuses: impl IntoIterator<Item = (Term, Vec<Term>)>,
        ignored: &[Term],
    ) -> Scenario {
        let mut scenario = scenario.clone();
        let excuses = excuses.into_iter().filter(|(_, causes)| !causes.is_empty());
        let excuse = |(property, causes): (Term, Vec<Term>)| {
            (named(&property), Expectation::Violated(causes.iter().map(named).collect()))
        };
        scenario.expect = excuses.map(excuse).collect();
        scenario
            .expect
            .extend(ignored.iter().map(|property| (named(property), Expectation::Ignored)));
        scenario
    }

    /// The same for one property alone.
    fn excusing_one(&self, scenario: &Scenario, property: Term, causes: &[Term]) -> Scenario {
        let others = without(self.backend.catalog().properties, property);
        Self::excusing(scenario, [(property, causes.to_vec())], &others)
    }

    /// A search with no traces, which may end at the `first` violation.
    fn search(
        &self,
        scenario: &Scenario,
        options: &Options,
        first: bool,
    ) -> Result<Screening, Error> {
        self.backend
            .load(scenario, &Overrides::default(), self.host, options)?
            .screen(options, first)
    }

    /// Looks for a run that violates `property` and meets none of `causes`. `None` if the scenario is invalid.
    fn seek(
        &self,
        scenario: &Scenario,
        property: Term,
        causes: &[Term],
        options: &Options,
    ) -> Option<Screening> {
        self.search(&self.excusing_one(scenario, property, causes), options, true).ok()
    }

    /// Searches `scenario` for violations that no cause found so far explains.
    pub(crate) fn screen(&self, scenario: &Scenario) -> Result<Screening, Error> {
        let excuses =
            self.backend.catalog().properties.iter().map(|it| (*it, self.known_causes(*it)));
        self.search(&Self::excusing(scenario, excuses, &self.ignored), self.options, false)
    }

    fn roomy(&self) -> Options {
        Options {
            max_states: self.options.max_states.saturating_mul(ROOM_TO_CONFIRM),
            ..self.options.clone()
        }
    }

    /// Whether some run of `scenario` violates `property` and meets none of `causes`.
    fn violates(&self, scenario: &Scenario, property: Term, causes: &[Term]) -> bool {
        self.seek(scenario, property, causes, self.options)
            .is_some_and(|it| violates(&it, property))
    }

    /// Whether a search of `scenario` comes to its end and finds no such run.
    fn is_excused(&self, scenario: &Scenario, property: Term, causes: &[Term]) -> bool {
        self.seek(scenario, property, causes, self.options).is_some_and(|screened| {
            screened.coverage.is_exhaustive() && !violates(&screened, property)
        })
    }

    /// Takes away parts of `scenario` until none can go without such a run.
    fn shrink(&self, scenario: &Scenario, property: Term, causes: &[Term]) -> Option<Scenario> {
        let violates = |scenario: &Scenario| self.violates(scenario, property, causes);
        violates(scenario).then(|| least_such(scenario.clone(), violates))
    }

    /// Adds the flaws that a screening of `scenario` has come upon, when only the first `known` had
    /// been found. Returns how much of the scenario is then accounted for.
    pub(crate) fn investigate(
        &mut self,
        scenario: &Scenario,
        screened: &Screening,
        known: usize,
    ) -> Accounted {
        let mut accounted = Accounted::Wholly;
        let declared = self.backend.catalog().properties.iter().copied();
        for property in declared.filter(|property| violates(screened, *property)) {
            if self.has_unnamed_flaw(scenario, property) {
                continue;
            }
            // A flaw that has been added since the screening may explain the violation.
            if self.flaws[known..].iter().any(|flaw| flaw.witness.property() == property.name) {
                let again =
                    self.seek(scenario, property, &self.known_causes(property), self.options);
                if let Some(again) = again.filter(|again| again.unexplained.is_empty()) {
                    if !again.coverage.is_exhaustive() {
                        accounted = accounted.max(Accounted::InPart);
                    }
                    continue;
                }
            }
            match self.flaw(scenario, property) {
                None => accounted = accounted.max(Accounted::ButFor(property)),
                flaw => self.add(flaw),
            }
        }
        for &(special, general) in self.workloads.special_cases {
            let broken_by = |cause| {
                let flaws = self.flaws.iter().filter(move |flaw| flaw.named_cause() == Some(cause));
                flaws.filter_map(|flaw| self.property(flaw))
            };
            let looks =
                |property| self.looks.iter().filter(|look| **look == (special, property)).count();
            let properties =
                Vec::from_iter(broken_by(general).filter(|property| looks(*property) < LOOKS));
            if screened.met.contains(&special)
                && broken_by(special).next().is_none()
                && !properties.is_empty()
            {
                self.looks.extend(properties.iter().map(|property| (special, *property)));
                self.add(self.look_behind(scenario, special, general, &properties));
            }
        }
        accounted
    }

    fn add(&mut self, flaw: Option<Flaw>) {
        let is_new = |flaw: &Flaw| {
            !flaw
                .named_cause()
                .zip(self.property(flaw))
                .is_some_and(|(cause, it)| self.known_causes(it).contains(&cause))
        };
        // Once the hunt is over, a search finds nothing, and so seems to excuse any cause.
        let flaw = flaw.filter(is_new).filter(|_| !self.options.deadline.is_over());
        self.flaws.extend(flaw);
    }

    /// A flaw that needs `special`, although `general` has excused every run that meets it. It is
    /// sought near the least part of `scenario` that meets it: with another fault, or a stricter order.
    fn look_behind(
        &self,
        scenario: &Scenario,
        special: Term,
        general: Term,
        properties: &[Term],
    ) -> Option<Flaw> {
        let with_special = without(self.workloads.causes, general);
        let others = without(&with_special, special);
        let meets = |scenario: &Scenario| {
            self.screen(scenario).is_ok_and(|seen| seen.met.contains(&special))
        };
        let faults = with_each(&least_such(scenario.clone(), meets), self.backend.catalog().faults);
        let near = Vec::from_iter(faults.iter().flat_map(stricter));
        properties.iter().find_map(|&property| {
            let needs = |scenario: &Scenario| {
                self.is_excused(scenario, property, &with_special)
                    && self.violates(scenario, property, &others)
            };
            let least =
                least_such(near.par_iter().find_first(|scenario| needs(scenario))?.clone(), needs);
            self.blame(&least, property, &without(&self.known_causes(property), general))
                .filter(|flaw| flaw.named_cause() == Some(special))
        })
    }

    /// Whether it has all the ingredients of a known flaw of `property` that has no named cause.
    fn has_unnamed_flaw(&self, scenario: &Scenario, property: Term) -> bool {
        let mut unnamed = self.flaws.iter().filter(|flaw| {
            flaw.witness.property() == property.name && flaw.named_cause().is_none()
        });
        unnamed.any(|flaw| ingredients(&flaw.witness.scenario).is_subset(&ingredients(scenario)))
    }

    fn flaw(&self, scenario: &Scenario, property: Term) -> Option<Flaw> {
        let known = self.known_causes(property);
        let least = self.shrink(scenario, property, &known)?;
        match self.shrink(&least, property, self.workloads.causes) {
            Some(least) => self.confirm(&least, property, None, self.workloads.causes),
            None => self.blame(&least, property, &known),
        }
    }

    /// The flaw of `least`, under the most telling cause that is not `known`.
    fn blame(&self, least: &Scenario, property: Term, known: &[Term]) -> Option<Flaw> {
        // Each violating run meets one of `needed`. Known and telling causes are kept for longest.
        let whole = self
            .search(
                &self.excusing_one(least, property, self.workloads.causes),
                &self.roomy(),
                false,
            )
            .ok()?;
        whole.coverage.is_exhaustive().then_some(())?;
        let mut needed = Vec::from_iter(
            self.workloads.causes.iter().copied().filter(|cause| whole.met.contains(cause)),
        );
        let new = needed.iter().rev().filter(|cause| !known.contains(cause));
        for cause in Vec::from_iter(new.chain(known).copied()) {
            let rest = self.seek(least, property, &without(&needed, cause), &self.roomy())?;
            if !violates(&rest, property) {
                needed = without(&needed, cause);
            }
        }
        let cause = *needed.iter().find(|cause| !known.contains(cause))?;
        self.confirm(least, property, Some(cause), &needed)
    }

    /// The flaw, if it has a run with real numbers that meets no other of `causes`. Its scenario
    /// expects just what a check finds.
    fn confirm(
        &self,
        least: &Scenario,
        property: Term,
        cause: Option<Term>,
        causes: &[Term],
    ) -> Option<Flaw> {
        let others = cause.map_or(causes.to_vec(), |cause| without(causes, cause));
        let excusing = self.excusing_one(least, property, &others);
        let checked = self
            .backend
            .load(&excusing, &Overrides::default(), self.host, self.options)
            .ok()?
            .check(&self.roomy())
            .ok()?;
        checked.property(property.name).filter(|found| found.status == Status::Unexpected)?;
        let witness = Witness::of(&checked, property.name)?;

        let mut scenario = least.clone();
        let excuses = cause.map(|_| causes.iter().map(named).collect()).unwrap_or_default();
        scenario.expect = vec![(named(&property), Expectation::Violated(excuses))];
        let violated =
            self.search(&Self::excusing(least, [], &[]), &self.roomy(), false).ok()?.unexplained;
        let others = violated.iter().filter(|other| **other != property);
        scenario
            .expect
            .extend(others.map(|other| (other.name.as_str().into(), Expectation::Ignored)));
        let words = cause.map_or_else(
            || Vec::from_iter(ingredients(&scenario)).join("+"),
            |cause| cause.name.into(),
        );
        scenario.name = format!("{words}-breaks-{}", property.name);
        scenario.title = Some(witness.message().into());
        let cause = cause.map_or(Cause::Ingredients(words), Cause::Named);
        Some(Flaw { cause, witness: Witness { scenario, ..witness }, covered_by: None })
    }
}
