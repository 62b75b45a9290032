//! What a monitor reports.

use crate::Term;

/// What a monitor has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Report {
    /// The violations.
    pub violations: Vec<Violation>,
    /// The situations met.
    pub met: Vec<Term>,
}

impl Report {
    /// Reports a violation of `property`, which the caller may go on to annotate.
    pub fn violate(&mut self, property: Term, message: String) -> &mut Violation {
        let index = self.violations.len();
        self.violations.push(Violation { property, message, about: Vec::new(), undoes: None });
        &mut self.violations[index]
    }

    /// Reports that the run has met a situation.
    pub fn meet(&mut self, situation: Term) {
        self.met.push(situation);
    }
}

/// A property that does not hold, in words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Violation {
    /// The property.
    pub property: Term,
    /// What went wrong.
    pub message: String,
    /// The subjects whose steps explain it.
    pub about: Vec<String>,
    /// The subject whose previous change the offending step undoes.
    pub undoes: Option<String>,
}

impl Violation {
    /// Adds a subject, by the name that [`crate::Narration`] gives it. A short trace shows
    /// the steps that touch one of these, or all steps if there is none.
    pub fn about(&mut self, subject: impl ToString) -> &mut Self {
        self.about.push(subject.to_string());
        self
    }

    /// Says that the offending step undoes the previous change to `subject`.
    pub fn undoes(&mut self, subject: impl ToString) -> &mut Self {
        self.undoes = Some(subject.to_string());
        self.about(subject)
    }
}

impl From<&Violation> for reparent_checker::Violation {
    fn from(violation: &Violation) -> Self {
        let Violation { property, message, about, undoes } = violation.clone();
        reparent_checker::Violation { property: property.into(), message, about, undoes }
    }
}
