//! Changing a scenario from outside its file.

use crate::catalog::{Catalog, Term, resolve_all};
use crate::error::{Error, same_name};
use crate::located::Located;
use crate::scenario::{Scenario, Variant};

/// Changes to a scenario that are asked for from outside its file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The variant to run in place of the file's own.
    pub variant: Option<Variant>,
    /// More rules to break.
    pub without: Vec<String>,
    /// More repairs or alternatives to turn on, and rules to put back that the file breaks.
    pub with: Vec<String>,
}

impl Overrides {
    /// Why `scenario` is left out under these overrides, if it is.
    pub fn skips(&self, scenario: &Scenario, catalog: &Catalog) -> Option<String> {
        let is_other_variant =
            self.variant.is_some_and(|variant| variant != scenario.variant.value);
        // A trace is there to be tried on other code.
        let has_switches =
            scenario.trace.is_none() && !(scenario.with.is_empty() && scenario.without.is_empty());
        self.lacking(catalog).or_else(|| {
            (is_other_variant && has_switches)
                .then(|| "it sets `with` or `without` for its own variant".into())
        })
    }

    /// What these overrides name that the protocol does not have, if anything.
    pub fn lacking(&self, catalog: &Catalog) -> Option<String> {
        let lacking = |names: &[String], terms: Vec<Term>| {
            let name = names.iter().find(|name| !is_among(name, &terms))?;
            Some(format!("{} has no `{name}`", catalog.name))
        };
        if self.variant == Some(Variant::Hardened) && catalog.repairs.is_empty() {
            return Some(format!("{} has no hardened variant", catalog.name));
        }
        lacking(&self.without, catalog.breakable())
            .or_else(|| lacking(&self.with, [catalog.rules, &catalog.optional()].concat()))
    }

    /// Writes the overrides into `scenario`, so that it says all that a run of it does. Returns the
    /// rules, repairs and alternatives that are then in force.
    pub fn apply(&self, catalog: &Catalog, scenario: &mut Scenario) -> Result<Vec<Term>, Error> {
        if let Some(variant) = self.variant.filter(|variant| *variant != scenario.variant.value) {
            scenario.variant = Located::nowhere(variant);
            scenario.reach.clear();
            if variant == Variant::Hardened {
                scenario.expect = std::mem::take(&mut scenario.expect_hardened);
            }
        }
        let hardened = scenario.variant.value == Variant::Hardened;
        if hardened && catalog.repairs.is_empty() {
            let message =
                format!("{} has no hardened variant; the nearest is `as-written`", catalog.name);
            return Err(Error::new(message).at(scenario.variant.line));
        }
        let merged = |kind, written: &[Located<String>], more: &[String], terms: &[Term]| {
            let more = more.iter().cloned().map(Located::nowhere);
            let mut named =
                resolve_all(kind, &written.iter().cloned().chain(more).collect::<Vec<_>>(), terms)?;
            named.sort();
            named.dedup();
            Ok::<_, Error>(named)
        };
        scenario
            .without
            .retain(|broken| !self.with.iter().any(|name| same_name(name, &broken.value)));
        let more: Vec<_> =
            self.with.iter().filter(|name| !is_among(name, catalog.rules)).cloned().collect();
        let without = merged("rule", &scenario.without, &self.without, &catalog.breakable())?;
        let with = merged("repair or alternative", &scenario.with, &more, &catalog.optional())?;
        let names = |terms: &[Term]| terms.iter().map(|term| term.name.into()).collect();
        (scenario.without, scenario.with) = (names(&without), names(&with));

        let repairs = if hardened { catalog.repairs } else { &[] };
        let on =
            catalog.rules.iter().chain(repairs).chain(&with).filter(|term| !without.contains(term));
        Ok(on.copied().collect())
    }
}

fn is_among(name: &str, terms: &[Term]) -> bool {
    terms.iter().any(|term| same_name(term.name, name))
}
