//! Which flaws a scenario that someone has written already expects.

use std::collections::BTreeSet;

use reparent_reports::views::hunt::{Cause, Flaw};
use reparent_scenarios::{Expectation, Located, Scenario, same_name, to_toml};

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
            // A call that violates a property alone is in no pair, so it must not pass for known.
            (Cause::Operations { forms, .. }, _) => {
                forms.len() > 1 && race(scenario) == race(&flaw.witness.scenario)
            }
            (_, []) => ingredients(&flaw.witness.scenario).is_subset(&ingredients(scenario)),
            (Cause::Named(cause), _) => {
                causes.iter().any(|named| same_name(&named.value, cause.name))
            }
            (Cause::Ingredients(_), _) => false,
        }
}

/// The code and the calls of a scenario of sql. Other code or other calls may fail for another cause.
fn race(scenario: &Scenario) -> String {
    let mut bare = scenario.clone();
    (bare.title, bare.purpose, bare.expect, bare.sql.folder) = Default::default();
    to_toml(&bare)
}
