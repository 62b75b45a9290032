//! The names that a protocol offers to scenarios.

use crate::error::{Error, same_name};
use crate::located::Located;
use crate::scenario::Budget;

/// A rule, property, fault, situation, setting or form of operation, with what it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Term {
    /// The name used in scenarios and reports.
    pub name: &'static str,
    /// What it means, in a sentence.
    pub about: &'static str,
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// The property that is judged when a scenario asserts results with `=>`.
pub const RESULTS: Term =
    Term { name: "results", about: "Each operation has the result that the scenario asserts." };

/// The property that is judged when a scenario has `observed`.
pub const NOT_OBSERVED: Term = Term {
    name: "not-observed",
    about: "No run has the asserted results and ends as `observed` says.",
};

/// The property that is judged where a request can be left waiting.
pub const FINISHES: Term = Term { name: "finishes", about: "No operation waits for ever." };

/// The term of this `kind` that `name` names.
pub fn resolve(kind: &str, name: &Located<String>, terms: &[Term]) -> Result<Term, Error> {
    let found = terms.iter().find(|term| same_name(term.name, &name.value)).copied();
    found.ok_or_else(|| {
        Error::unknown(kind, &name.value, terms.iter().map(|term| term.name)).at(name.line)
    })
}

/// The same for each of `names`.
pub fn resolve_all(
    kind: &str,
    names: &[Located<String>],
    terms: &[Term],
) -> Result<Vec<Term>, Error> {
    names.iter().map(|name| resolve(kind, name, terms)).collect()
}

/// Everything that a protocol names. The constants of the trait `Protocol` say what each list is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Catalog {
    pub name: &'static str,
    pub title: &'static str,
    pub operations: &'static [Term],
    pub results: &'static [Term],
    pub properties: &'static [Term],
    pub rules: &'static [Term],
    pub survivors: &'static [(Term, &'static str)],
    pub repairs: &'static [Term],
    pub alternatives: &'static [Term],
    pub faults: &'static [Term],
    pub situations: &'static [Term],
    pub settings: &'static [Term],
    /// Whether a request can be left waiting.
    pub can_wait: bool,
    /// The faults that are on unless a scenario gives them another budget.
    pub default_faults: &'static [(Term, Budget)],
}

impl Catalog {
    /// Its name and its title.
    pub fn heading(&self) -> String {
        format!("{}: {}", self.name, self.title)
    }

    /// Each list of terms, under the name of its kind.
    pub fn sections(&self) -> [(&'static str, Vec<Term>); 9] {
        [
            ("operations", self.operations.to_vec()),
            ("results", self.results.to_vec()),
            ("properties", self.properties.to_vec()),
            ("rules", self.rules.to_vec()),
            ("repairs", self.repairs.to_vec()),
            ("alternatives", self.alternatives.to_vec()),
            ("faults", self.all_faults()),
            ("situations", self.situations.to_vec()),
            ("settings", self.settings.to_vec()),
        ]
    }

    /// A name that it declares twice, if there is one.
    pub fn duplicate(&self) -> Option<Term> {
        let switches = [self.rules, self.repairs, self.alternatives].concat();
        let judged = [self.properties, &[FINISHES, RESULTS]].concat();
        let mut lists =
            self.sections().map(|(_, terms)| terms).into_iter().chain([switches, judged]);
        lists.find_map(|terms| {
            let is_taken =
                |at: &usize| terms[..*at].iter().any(|it| same_name(it.name, terms[*at].name));
            Some(terms[(0..terms.len()).find(is_taken)?])
        })
    }

    /// What `[expect]` may name, in some scenario or other.
    pub fn judged(&self) -> Vec<Term> {
        [self.properties, if self.can_wait { &[FINISHES, RESULTS] } else { &[RESULTS] }].concat()
    }

    /// What `[faults]` may name: the protocol's, and those that its store has on by default.
    pub fn all_faults(&self) -> Vec<Term> {
        let defaults = self.default_faults.iter().map(|(fault, _)| fault);
        self.faults.iter().chain(defaults).copied().collect()
    }

    /// What `without` may name.
    pub fn breakable(&self) -> Vec<Term> {
        [self.rules, self.repairs].concat()
    }

    /// What `with` may name.
    pub fn optional(&self) -> Vec<Term> {
        [self.repairs, self.alternatives].concat()
    }
}
