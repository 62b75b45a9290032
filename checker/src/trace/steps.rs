//! A run, step by step.

use std::sync::Arc;

use reparent_scenarios::{Pin, Scenario, Term, same_name};

use super::snapshot::Snapshot;
use crate::spec::resolved::Property;

/// A property that does not hold, in words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Violation {
    pub property: Property,
    /// What went wrong.
    pub message: String,
    /// The subjects whose steps explain it. With none, all steps do.
    pub about: Vec<String>,
    /// The subject whose previous change the offending step undoes.
    pub undoes: Option<String>,
}

impl Violation {
    /// One that is about no subject.
    pub fn new(property: impl Into<Property>, message: String) -> Violation {
        Violation { property: property.into(), message, about: Vec::new(), undoes: None }
    }
}

/// What came of a request, in its protocol's words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Narration {
    /// The reply or the change, in a few words.
    pub effect: String,
    /// The subjects that it changed, or on which it bears as much. With any, a short trace shows the step.
    pub changes: Vec<String>,
    /// The subjects that its process learnt about or acted on. If that process is the offender, a short trace
    /// shows the step when the violation is about one of them, or some step changes one.
    pub concerns: Vec<String>,
}

impl Narration {
    /// A step that short traces leave out.
    pub fn new(effect: impl Into<String>) -> Self {
        Narration { effect: effect.into(), ..Narration::default() }
    }

    /// Adds to [`Narration::changes`].
    #[must_use]
    pub fn changes(mut self, subject: impl ToString) -> Self {
        self.changes.push(subject.to_string());
        self
    }

    /// Adds to [`Narration::concerns`].
    #[must_use]
    pub fn concerns(mut self, subject: impl ToString) -> Self {
        self.concerns.push(subject.to_string());
        self
    }
}

/// How far a step takes its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Completion {
    /// As far as it can go.
    #[default]
    Whole,
    /// To a point inside it, though it could have gone on.
    Paused,
    /// From such a point to no result, so that it will be sent again.
    Abandoned,
}

/// One step of a [`Trace`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The process.
    pub actor: String,
    /// The operation that begins with this step.
    pub begins: Option<String>,
    /// What the process does.
    pub request: String,
    /// Other words for that, by which a pinned step may name it.
    #[doc(hidden)]
    pub aliases: Vec<String>,
    /// The part of the store that it goes to, if it is a request.
    pub lane: Option<String>,
    pub narration: Narration,
    /// The fault that strikes it.
    pub fault: Option<Term>,
    /// How far it takes its request.
    pub completion: Completion,
    /// What the operation returns, if it ends here.
    pub returns: Option<String>,
    /// Whether a probe takes the step, after the run proper.
    pub probe: bool,
    /// Whether a short trace shows it.
    pub key: bool,
    /// The index of the step that this one undoes.
    pub undoes: Option<usize>,
    /// What a short trace shows of it, if that is less.
    pub brief: Option<Brief>,
    /// The places in the application's code that have sent it, the innermost first. Each is `FILE:LINE`.
    pub source: Vec<String>,
    /// The statements that its functions run, each with what it has read.
    pub inner: Vec<String>,
    /// Whether it goes on with a request that an earlier step has begun.
    pub resumes: bool,
}

/// A step's request and its effect, with only what bears on the violation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Brief {
    pub request: String,
    pub effect: String,
}

impl Step {
    /// Whether a run could stay quiet without it: it needs a fault, or is only a start on a request.
    pub fn is_optional(&self) -> bool {
        self.fault.is_some() || self.completion == Completion::Paused
    }

    /// Its request, or a `shorter` form of that, as a reader is shown it.
    pub fn shown(&self, shorter: Option<&str>) -> String {
        format!(
            "{}{}",
            if self.resumes { "(goes on) " } else { "" },
            shorter.unwrap_or(&self.request)
        )
    }

    /// The lines that stand below its request.
    pub fn details(&self) -> impl Iterator<Item = String> {
        let source = (!self.source.is_empty()).then(|| format!("at {}", self.source.join(" < ")));
        self.inner.iter().map(|line| format!("in {line}")).chain(source)
    }

    /// The step as a trace file has it.
    pub fn pin(&self) -> Pin {
        Pin {
            actor: self.actor.clone(),
            step: self.request.clone(),
            fault: self.fault.map(|fault| fault.name.into()),
            effect: self.fault.map(|_| self.narration.effect.clone()).filter(|it| !it.is_empty()),
        }
    }

    /// Whether `pin` describes it, whoever takes it. A step may do without the pinned fault if it
    /// has the pinned effect anyway, as when a stale read differs only in a counter.
    pub(crate) fn fits(&self, pin: &Pin) -> bool {
        let same_words = |a: &str, b: &str| a.split_whitespace().eq(b.split_whitespace());
        let same_effect =
            pin.effect.as_ref().map(|effect| same_words(effect, &self.narration.effect));
        let same_fault = match (&pin.fault, self.fault) {
            (Some(pinned), Some(fault)) => same_name(pinned, fault.name),
            (Some(_), None) => same_effect.is_some(),
            // A step such as a crash is named after its fault, which a pin then need not repeat.
            (None, fault) => fault.is_none_or(|fault| fault.name == self.request),
        };
        let is_named = same_words(&pin.step, &self.request) || self.aliases.contains(&pin.step);
        is_named && same_fault && same_effect.unwrap_or(true)
    }
}

/// A run with real numbers.
#[derive(Clone, Debug)]
pub struct Trace {
    /// The violation that it ends in.
    pub violation: Option<Violation>,
    pub steps: Vec<Step>,
    /// Whether no run gets there in fewer steps.
    pub shortest: bool,
    /// The system at the start, and after each step that is not a probe's.
    pub snapshots: Vec<Arc<Snapshot>>,
    /// Whether the last step commits the violation, as against leaving a quiet state that does.
    pub at_last_step: bool,
    /// The smaller scenario that it is a run of, if a simulated run was shrunk to it, or if it
    /// gives numbers to actors that had any number of copies.
    pub shrunk: Option<Box<Scenario>>,
    /// Whether it has its steps. A long simulated run that could not be shrunk does not.
    pub has_steps: bool,
    /// The situations that it meets.
    pub met: Vec<Term>,
    /// If it ends as its scenario has observed: scripts that put the data right from there.
    pub remedies: Vec<String>,
}

impl Trace {
    pub(crate) fn new(
        violation: Option<Violation>,
        at_last_step: bool,
        mut steps: Vec<Step>,
        snapshots: Vec<Arc<Snapshot>>,
    ) -> Trace {
        let about = violation.as_ref().map_or(&[][..], |violation| &violation.about);
        // A cause may lie in a change of another subject, such as a parent or a policy.
        let changed = Vec::from_iter(steps.iter().flat_map(|step| step.narration.changes.clone()));
        let is_about = |subjects: &[String]| {
            subjects.iter().any(|subject| about.contains(subject) || changed.contains(subject))
        };
        let offender = steps.last().filter(|_| at_last_step).map(|step| step.actor.clone());
        for step in &mut steps {
            let offends = offender.as_ref().is_none_or(|offender| *offender == step.actor);
            step.key = about.is_empty()
                || step.fault.is_some()
                || step.completion != Completion::Whole
                || is_about(&step.narration.changes)
                || offends && is_about(&step.narration.concerns);
        }
        if let Some((last, earlier)) = steps.split_last_mut().filter(|_| at_last_step) {
            let subject = violation.as_ref().and_then(|violation| violation.undoes.as_ref());
            last.key = true;
            last.undoes = subject.and_then(|subject| {
                earlier.iter().rposition(|step| step.narration.changes.contains(subject))
            });
        }
        Trace {
            violation,
            steps,
            shortest: false,
            snapshots,
            at_last_step,
            shrunk: None,
            has_steps: true,
            met: Vec::new(),
            remedies: Vec::new(),
        }
    }

    /// Steps that end in no violation.
    pub fn of_steps(steps: Vec<Step>) -> Trace {
        Trace::new(None, false, steps, Vec::new())
    }

    /// A violation whose steps are too many to show.
    pub fn without_steps(violation: Violation) -> Trace {
        Trace { has_steps: false, ..Trace::new(Some(violation), false, Vec::new(), Vec::new()) }
    }

    /// The store after the last step that is not a probe's.
    pub fn ending(&self) -> &[String] {
        self.snapshots.last().map_or(&[], |last| &last.summary)
    }

    /// Its steps as a trace file has them.
    pub fn pins(&self) -> Vec<Pin> {
        self.steps.iter().filter(|step| !step.probe).map(Step::pin).collect()
    }
}
