//! Breaking each rule in turn.
//!
//! A rule is caught when a property that holds in a scenario is violated there without the rule.

use rayon::prelude::*;
use reparent_model::check::Options;
use reparent_model::verdict::{Coverage, Effort, ScenarioResult, Verdict};
use reparent_model::{Catalog, Overrides, Term};
use reparent_reports::{Catch, Mutant};
use reparent_scenarios::{Error, Scenario, Variant, same_name};

use crate::args::Shard;
use crate::output::Progress;
use crate::registry::{Registered, Registry};
use crate::select::refuse_unknown;

/// A rule is broken in every scenario of up to this many states, and in larger ones only until it
/// is caught.
const SMALL: u64 = 5_000;

/// Mutates the rules of each protocol that `scenarios` run: those in `only`, if it names any.
pub(crate) fn mutate(
    registry: &Registry,
    scenarios: &[Scenario],
    only: &[String],
    shard: Shard,
    options: &Options,
) -> Result<Vec<Mutant>, Error> {
    let runs =
        |catalog: &Catalog, scenario: &Scenario| same_name(&scenario.protocol.value, catalog.name);
    let catalogs = registry.catalogs().filter(|catalog| scenarios.iter().any(|s| runs(catalog, s)));
    let catalogs: Vec<_> = catalogs.collect();
    refuse_unknown("rule", only, &catalogs, Catalog::breakable)?;
    let (mut mutants, mut is_own) = (Vec::new(), shard.dealer());
    for catalog in catalogs {
        let mut rules = catalog.breakable();
        rules.retain(|rule| only.is_empty() || only.iter().any(|name| same_name(name, rule.name)));
        rules.retain(|_| is_own());
        if rules.is_empty() {
            continue;
        }
        let lab = Lab { protocol: registry.named(catalog.name)?, options };
        let baselines =
            lab.baselines(scenarios.iter().filter(|scenario| runs(catalog, scenario)))?;
        let bar = Progress::of_search(rules.len(), "rules", options);
        let broken = rules
            .par_iter()
            .with_max_len(1)
            .map(|rule| lab.break_rule(*rule, &baselines).inspect(|_| bar.advance()));
        mutants.extend(broken.collect::<Result<Vec<_>, _>>()?);
    }
    if mutants.is_empty() { Err(Error::new("there is no rule to break")) } else { Ok(mutants) }
}

/// Whether a scenario leaves the design as it is, and all its runs open.
pub(crate) fn can_test(scenario: &Scenario) -> bool {
    scenario.without.is_empty() && scenario.with.is_empty() && scenario.trace.is_none()
}

struct Lab<'a> {
    protocol: &'a Registered,
    options: &'a Options,
}

fn states(result: &ScenarioResult) -> u64 {
    if let Effort::States(states) = result.coverage.effort { states } else { 0 }
}

impl Lab<'_> {
    fn check(&self, scenario: &Scenario, overrides: &Overrides) -> Result<ScenarioResult, Error> {
        Ok((self.protocol.plan)(scenario, overrides)?.check(self.options))
    }

    /// Each variant of each scenario that leaves the design as it is, smallest first.
    fn baselines<'a>(
        &self,
        scenarios: impl Iterator<Item = &'a Scenario>,
    ) -> Result<Vec<ScenarioResult>, Error> {
        let mut trials = Vec::new();
        for scenario in scenarios.filter(|scenario| can_test(scenario)) {
            for variant in [scenario.variant.value, Variant::Hardened] {
                let mut overrides = Overrides::default();
                overrides.variant = Some(variant);
                if overrides.skips(scenario, &self.protocol.catalog).is_none() {
                    trials.push((scenario, overrides));
                }
            }
        }
        trials.dedup_by_key(|(scenario, overrides)| (scenario.name.clone(), overrides.variant));
        if trials.is_empty() {
            return Err(Error::new(format!(
                "no scenario of {} can test a rule: each has `with`, `without` or a trace",
                self.protocol.catalog.name
            )));
        }
        let bar = Progress::of_search(trials.len(), "scenarios", self.options);
        let check = |(scenario, overrides): &(&Scenario, _)| {
            self.check(scenario, overrides).inspect(|_| bar.advance())
        };
        let mut baselines =
            trials.par_iter().with_max_len(1).map(check).collect::<Result<Vec<_>, _>>()?;
        baselines.sort_by_key(states);
        Ok(baselines)
    }

    fn break_rule(&self, rule: Term, baselines: &[ScenarioResult]) -> Result<Mutant, Error> {
        let catalog = self.protocol.catalog;
        let mut mutant = Mutant { catalog, rule, catches: Vec::new(), tried: 0, undecided: None };
        let mut overrides = Overrides::default();
        overrides.without.push(rule.name.into());
        for baseline in baselines {
            if self.options.stop.is_requested() {
                mutant.undecided = Some(Coverage::INTERRUPTED.into());
                break;
            }
            if states(baseline) > SMALL && !mutant.catches.is_empty() {
                break;
            }
            if catalog.repairs.contains(&rule)
                && baseline.scenario.variant.value != Variant::Hardened
            {
                continue;
            }
            // The setup may need the rule. That shows a use for it, but no property's.
            let Ok(broken) = self.check(&baseline.scenario, &overrides) else { continue };
            mutant.tried += 1;
            for result in [baseline, &broken] {
                if result.properties.iter().any(|found| found.verdict == Verdict::Inconclusive) {
                    let why = format!("the check of {} is inconclusive", result.scenario.name);
                    mutant.undecided.get_or_insert(why);
                }
            }
            mutant.catches.extend(catches(baseline, &broken));
        }
        let place = |property| catalog.properties.iter().position(|other| *other == property);
        mutant.catches.sort_by_key(|catch| (catch.story.steps.len(), place(catch.property)));
        let mut seen = std::collections::HashSet::new();
        mutant.catches.retain(|catch| seen.insert(catch.property));
        Ok(mutant)
    }
}

/// A scenario's own assertions on results do not count: they would catch any change at all.
fn catches<'a>(
    baseline: &'a ScenarioResult,
    broken: &'a ScenarioResult,
) -> impl Iterator<Item = Catch> {
    broken.catalog.properties.iter().filter_map(move |property| {
        baseline.property(property.name).filter(|before| before.verdict == Verdict::Holds)?;
        Some(Catch {
            property: *property,
            story: broken.property(property.name)?.story.clone()?,
            scenario: broken.scenario.clone(),
            verdicts: broken.properties.clone(),
            saved: None,
        })
    })
}
