//! Which rules, repairs and alternatives are in force.

use reparent_scenarios::{Error, Located, Scenario, Variant, same_name};

use super::resolve_all;
use crate::{Catalog, Protocol, Term};

/// Changes to a scenario that are asked for from outside its file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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
        let is_own =
            scenario.trace.is_none() && !(scenario.with.is_empty() && scenario.without.is_empty());
        self.lacking(catalog).or_else(|| {
            (is_other_variant && is_own)
                .then(|| "it sets `with` or `without` for its own variant".into())
        })
    }

    /// What these overrides name that the protocol does not have, if anything.
    #[doc(hidden)]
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

    /// Writes the overrides into `scenario`, so that it says all that a run of it does.
    pub(super) fn apply<P: Protocol>(&self, scenario: &mut Scenario) -> Result<Switches, Error> {
        let catalog = Catalog::of::<P>();
        if let Some(variant) = self.variant.filter(|variant| *variant != scenario.variant.value) {
            scenario.variant = Located::nowhere(variant);
            scenario.reach.clear();
            if variant == Variant::Hardened {
                scenario.expect = std::mem::take(&mut scenario.expect_hardened);
            }
        }
        let hardened = scenario.variant.value == Variant::Hardened;
        if hardened && P::REPAIRS.is_empty() {
            let message =
                format!("{} has no hardened variant; the nearest is `as-written`", P::NAME);
            return Err(Error::new(message).at(scenario.variant.line));
        }
        let merged = |kind, own: &[Located<String>], more: &[String], terms: &[Term]| {
            let more = more.iter().cloned().map(Located::nowhere);
            let mut named =
                resolve_all(kind, &own.iter().cloned().chain(more).collect::<Vec<_>>(), terms)?;
            named.sort();
            named.dedup();
            Ok::<_, Error>(named)
        };
        scenario
            .without
            .retain(|broken| !self.with.iter().any(|name| same_name(name, &broken.value)));
        let more: Vec<_> =
            self.with.iter().filter(|name| !is_among(name, P::RULES)).cloned().collect();
        let without = merged("rule", &scenario.without, &self.without, &catalog.breakable())?;
        let with = merged("repair or alternative", &scenario.with, &more, &catalog.optional())?;
        let names =
            |terms: &[Term]| terms.iter().map(|term| Located::nowhere(term.name.into())).collect();
        (scenario.without, scenario.with) = (names(&without), names(&with));

        let repairs = if hardened { P::REPAIRS } else { &[] };
        let on = P::RULES.iter().chain(repairs).chain(&with).filter(|term| !without.contains(term));
        Ok(Switches(on.fold(0, |set, term| set | Switches::bit::<P>(*term))))
    }
}

fn is_among(name: &str, terms: &[Term]) -> bool {
    terms.iter().any(|term| same_name(term.name, name))
}

/// The set of rules, repairs and alternatives in force.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switches(u64);

impl Switches {
    pub(crate) fn is_on<P: Protocol>(self, switch: Term) -> bool {
        self.0 & Self::bit::<P>(switch) != 0
    }

    fn bit<P: Protocol>(switch: Term) -> u64 {
        let mut declared = P::RULES.iter().chain(P::REPAIRS).chain(P::ALTERNATIVES);
        let index = declared.position(|term| term.name == switch.name);
        1 << index.unwrap_or_else(|| panic!("`{}` is used but not declared", switch.name))
    }
}
