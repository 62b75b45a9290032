//! Which flaws a scenario that someone has written already expects.

use std::collections::BTreeSet;

use itertools::Itertools;
use reparent_checker::arguments;
use reparent_reports::views::hunt::{Cause, Flaw};
use reparent_scenarios::{Expectation, Located, Scenario, same_name};

/// The verbs of a scenario's operations, and its faults. They tell apart flaws with no named cause.
pub(super) fn ingredients(scenario: &Scenario) -> BTreeSet<String> {
    let lines = scenario.actors.iter().flat_map(|actor| &actor.script);
    let verbs = lines.filter_map(|line| line.value.split_whitespace().next());
    let words = verbs.chain(scenario.faults.iter().map(|(fault, _)| &*fault.value));
    let words = words.map(|word| word.to_lowercase().replace('_', "-"));
    words.filter(|word| !["after", "wait", "restart"].contains(&&**word)).collect()
}

/// Whether `scenario` expects the property of `flaw` to be violated, for its cause, in the same code.
pub(crate) fn covers(scenario: &Scenario, flaw: &Flaw) -> bool {
    let code = |scenario: &Scenario| {
        let names =
            |all: &[Located<String>]| Vec::from_iter(all.iter().map(|one| one.value.clone()));
        let changes = Vec::from_iter(scenario.sql.changes.iter().map(|it| it.value.clone()));
        (scenario.variant.value, names(&scenario.with), names(&scenario.without), changes)
    };
    let expected =
        scenario.expect.iter().find(|(name, _)| same_name(&name.value, flaw.witness.property()));
    let Some((_, Expectation::Violated(causes))) = expected else { return false };
    code(scenario) == code(&flaw.witness.scenario)
        && match (&flaw.cause, &causes[..]) {
            (Cause::Operations { forms, .. }, _) => runs_just(scenario, forms),
            (_, []) => ingredients(&flaw.witness.scenario).is_subset(&ingredients(scenario)),
            (Cause::Named(cause), _) => {
                causes.iter().any(|named| same_name(&named.value, cause.name))
            }
            (Cause::Ingredients(_), _) => false,
        }
}

/// Whether the actors have one line of each of these `forms` and no other.
fn runs_just(scenario: &Scenario, forms: &[String]) -> bool {
    let lines = scenario.actors.iter().flat_map(|actor| &actor.script);
    let lines = Vec::from_iter(lines.map(|line| line.value.split_whitespace().collect_vec()));
    let fit = |forms: Vec<&String>| {
        forms.iter().zip(&lines).all(|(form, line)| arguments(form, line).is_some())
    };
    lines.len() == forms.len() && forms.iter().permutations(forms.len()).any(fit)
}
