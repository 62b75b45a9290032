//! Taking each protection away in turn: a design's rules, and the locks in a scenario's own code.
//!
//! A weakening is caught when a property that holds in a scenario is violated there with it.

use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use reparent_checker::{Deadline, Effort, Options, ScenarioResult, Verdict};
use reparent_model::Term;
use reparent_postgres::Host;
use reparent_reports::Witness;
use reparent_reports::views::mutate::{Mutant, Mutants, Weakening};
use reparent_scenarios::{
    Change, Error, Overrides, RESULTS, Scenario, Variant, refuse_unknown, same_name,
};

use crate::backend::Backend;
use crate::flags::Shard;
use crate::output::Progress;
use crate::registry::Registry;

/// A rule is broken in every scenario of up to this many states: as written, and hardened if that
/// does not catch it. In larger ones it is broken only until it is caught.
const SMALL: u64 = 5_000;

/// Makes each weakening of the protocols that `scenarios` run, or those that `only` names.
pub(crate) fn mutate(
    registry: &Registry,
    scenarios: &[Scenario],
    only: &[String],
    shard: Shard,
    host: &Host,
    options: &Options,
) -> Result<Mutants, Error> {
    let all = Vec::from_iter(registry.by_backend(scenarios));
    let rules =
        Vec::from_iter(all.iter().flat_map(|(it, _)| it.catalog().breakable()).map(|it| it.name));
    let kinds = all.iter().flat_map(|(it, _)| it.kinds_of_weakening()).map(|it| it.0);
    let what = if rules.is_empty() { "kind of change" } else { "rule" };
    refuse_unknown(what, only, rules.into_iter().chain(kinds))?;
    let (mut mutants, mut is_own) = (Vec::new(), shard.dealer());
    let mut is_wanted =
        |name: &str| (only.is_empty() || only.iter().any(|it| same_name(it, name))) && is_own();
    for (backend, scenarios) in all {
        let mutator = Mutator { backend, host, options };
        let mut rules = backend.catalog().breakable();
        rules.retain(|rule| is_wanted(rule.name));
        if !rules.is_empty() {
            mutants.extend(mutator.break_rules(&rules, mutator.variants(&scenarios)?)?);
        }
        let kinds = backend.kinds_of_weakening();
        if !kinds.is_empty() {
            let name =
                |change: &Change| kinds.iter().find(|it| it.1 == change.kind).map_or("", |it| it.0);
            mutants.extend(mutator.weaken_code(&scenarios, &mut |change| is_wanted(name(change)))?);
        }
    }
    for mutant in &mut mutants {
        let declared = mutant.rule().map_or(&[][..], |_| mutant.catalog.properties);
        let place = |catch: &Witness| declared.iter().position(|it| it.name == catch.property());
        let catches = std::mem::take(&mut mutant.catches).into_iter();
        let catches = catches.sorted_by_key(|catch| (catch.trace.steps.len(), place(catch)));
        mutant.catches = catches.unique_by(|catch| catch.property().to_owned()).collect();
    }
    Ok(Mutants(mutants))
}

/// Whether a scenario leaves the design as it is, and all its runs open.
pub(crate) fn can_test(scenario: &Scenario) -> bool {
    scenario.without.is_empty() && scenario.with.is_empty() && scenario.trace.is_none()
}

struct Mutator<'a> {
    backend: &'a (dyn Backend + 'static),
    host: &'a Host,
    options: &'a Options,
}

fn states(result: &ScenarioResult) -> u64 {
    if let Effort::States(states) = result.coverage.effort { states } else { 0 }
}

type Variants<'a> = Vec<(&'a Scenario, Overrides)>;

impl Mutator<'_> {
    fn blank(&self, weakening: Weakening) -> Mutant {
        Mutant::new(self.backend.catalog(), weakening)
    }

    /// Notes what comes of `mutant` in the scenario of `baseline`, where `check` makes it if it can.
    fn try_in(
        &self,
        mutant: &mut Mutant,
        baseline: &ScenarioResult,
        check: impl FnOnce() -> Option<Result<ScenarioResult, Error>>,
    ) {
        if self.options.deadline.is_interrupted() {
            mutant.undecided = Some(Deadline::INTERRUPTED.into());
            return;
        }
        let Some(weakened) = check() else { return };
        mutant.tried += 1;
        let is_open = |it: &ScenarioResult| {
            it.properties.iter().any(|it| it.verdict == Verdict::Inconclusive)
        };
        let undecided = match &weakened {
            Err(error) => Some(format!("the code cannot run so: {error}")),
            Ok(weakened) if is_open(baseline) || is_open(weakened) => {
                Some(format!("the check of {} is inconclusive", baseline.scenario.name))
            }
            Ok(weakened) => weakened.coverage.cut_short.clone(),
        };
        mutant.undecided = mutant.undecided.take().or(undecided);
        let is_rule = mutant.rule().is_some();
        mutant.catches.extend(weakened.iter().flat_map(|it| catches(baseline, it, is_rule)));
    }

    /// Each scenario is loaded once, and its check shows which changes there are.
    fn weaken_code(
        &self,
        scenarios: &[&Scenario],
        is_wanted: &mut dyn FnMut(&Change) -> bool,
    ) -> Result<Vec<Mutant>, Error> {
        let (mut all, mut unchecked) = (IndexMap::<Change, Option<Mutant>>::new(), Vec::new());
        let progress = Progress::new(None, "changes");
        for scenario in scenarios {
            let instance = self.backend.load(
                &scenario.unpinned(),
                &Overrides::default(),
                self.host,
                self.options,
            )?;
            let baseline = instance.check(self.options)?;
            // Only a whole search has met every statement, and shown what holds.
            if let Some(why) = &baseline.coverage.cut_short {
                let undecided =
                    Some(format!("the check of {} is inconclusive: {why}", scenario.name));
                unchecked.push(Mutant { undecided, ..self.blank(Weakening::Any) });
                continue;
            }
            for change in instance.weakenings() {
                let new =
                    || is_wanted(&change).then(|| self.blank(Weakening::Code(change.clone())));
                if let Some(mutant) = all.entry(change.clone()).or_insert_with(new) {
                    self.try_in(mutant, &baseline, || {
                        Some(instance.check_weakened(&change, self.options))
                    });
                    progress.advance();
                }
            }
        }
        Ok(all.into_values().flatten().chain(unchecked).collect())
    }

    /// Each variant of each scenario that leaves the design as it is.
    fn variants<'a>(&self, scenarios: &[&'a Scenario]) -> Result<Variants<'a>, Error> {
        let mut all = Vec::new();
        for scenario in scenarios.iter().copied().filter(|scenario| can_test(scenario)) {
            for variant in [scenario.variant.value, Variant::Hardened].into_iter().dedup() {
                let overrides = Overrides { variant: Some(variant), ..Overrides::default() };
                if overrides.skips(scenario, &self.backend.catalog()).is_none() {
                    all.push((scenario, overrides));
                }
            }
        }
        if all.is_empty() {
            return Err(Error::new(format!(
                "no scenario of {} can test a rule: each has `with`, `without` or a trace",
                self.backend.catalog().name
            )));
        }
        Ok(all)
    }

    /// Checks each of `variants` with no rule broken, in at most so many states.
    fn baselines(
        &self,
        variants: &Variants<'_>,
        max_states: u64,
    ) -> Result<Vec<ScenarioResult>, Error> {
        let mut options = self.options.clone();
        options.max_states = options.max_states.min(max_states);
        let bar = Progress::of_search(variants.len(), "scenarios", &options);
        let check = |(scenario, overrides): &(&Scenario, Overrides)| {
            self.backend
                .load(scenario, overrides, self.host, &options)?
                .check(&options)
                .inspect(|_| bar.advance())
        };
        variants.par_iter().with_max_len(1).map(check).collect()
    }

    fn break_rules(&self, rules: &[Term], variants: Variants<'_>) -> Result<Vec<Mutant>, Error> {
        let mut mutants =
            Vec::from_iter(rules.iter().map(|rule| self.blank(Weakening::Rule(*rule))));
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for (baseline, variant) in self.baselines(&variants, SMALL)?.into_iter().zip(variants) {
            if baseline.coverage.is_exhaustive() {
                small.push(baseline)
            } else {
                large.push(variant)
            }
        }
        let is_hardened =
            |result: &ScenarioResult| result.scenario.variant.value == Variant::Hardened;
        let (hardened, as_written) = small.iter().cloned().partition(is_hardened);
        self.break_uncaught(&mut mutants, as_written, false);
        self.break_uncaught(&mut mutants, hardened, false);
        if mutants.iter().any(|mutant| mutant.catches.is_empty()) {
            self.break_uncaught(&mut mutants, self.baselines(&large, u64::MAX)?, true);
        }
        small.sort_by_key(states);
        let is_unexplained =
            |mutant: &&mut Mutant| mutant.catches.is_empty() && mutant.declared_reason().is_none();
        mutants.par_iter_mut().filter(is_unexplained).for_each(|mutant| {
            mutant.masked_by =
                small.iter().find_map(|baseline| self.find_mask(mutant.rule()?, baseline));
        });
        Ok(mutants)
    }

    /// Breaks each rule that is not caught yet in each of `baselines`, smallest first.
    fn break_uncaught(
        &self,
        mutants: &mut [Mutant],
        mut baselines: Vec<ScenarioResult>,
        until_caught: bool,
    ) {
        baselines.sort_by_key(states);
        let uncaught =
            Vec::from_iter(mutants.iter_mut().filter(|mutant| mutant.catches.is_empty()));
        let bar = Progress::of_search(uncaught.len(), "rules", self.options);
        uncaught.into_par_iter().with_max_len(1).for_each(|mutant| {
            let rule = mutant.rule();
            for baseline in &baselines {
                if !until_caught || mutant.catches.is_empty() {
                    self.try_in(mutant, baseline, || self.check_without(rule?, baseline).map(Ok));
                }
            }
            bar.advance();
        });
    }

    /// The scenario of `baseline` with one more rule broken, if it has that rule.
    fn check_without(&self, rule: Term, baseline: &ScenarioResult) -> Option<ScenarioResult> {
        let is_repair = self.backend.catalog().repairs.contains(&rule);
        if is_repair && baseline.scenario.variant.value != Variant::Hardened {
            return None;
        }
        let overrides = Overrides { without: vec![rule.name.into()], ..Overrides::default() };
        // The setup may need the rule. That shows a use for it, but no property's.
        self.backend
            .load(&baseline.scenario, &overrides, self.host, self.options)
            .ok()?
            .check(self.options)
            .ok()
    }

    /// Another rule, such that a property of `baseline` holds with either and fails with neither.
    fn find_mask(&self, rule: Term, baseline: &ScenarioResult) -> Option<(Term, Witness)> {
        let others = self.backend.catalog().breakable().into_iter().filter(|other| *other != rule);
        others.take_while(|_| !self.options.deadline.is_interrupted()).find_map(|other| {
            let without_other = self.check_without(other, baseline)?;
            let without_both = self.check_without(rule, &without_other)?;
            let mut caught = catches(&without_other, &without_both, true);
            Some((other, caught.find(|catch| holds(baseline, catch.property()))?))
        })
    }
}

fn holds(result: &ScenarioResult, property: &str) -> bool {
    result.property(property).is_some_and(|found| found.verdict == Verdict::Holds)
}

/// A scenario's own assertions on results do not count: they would catch any change at all. A rule must be
/// needed by a property that its design declares.
fn catches<'a>(
    baseline: &'a ScenarioResult,
    weakened: &'a ScenarioResult,
    is_rule: bool,
) -> impl Iterator<Item = Witness> {
    let counts = move |name: &str| match is_rule {
        true => weakened.catalog.properties.iter().any(|declared| declared.name == name),
        false => name != RESULTS.name,
    };
    Witness::all(weakened).filter(move |it| counts(it.property()) && holds(baseline, it.property()))
}
