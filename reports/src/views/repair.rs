//! What `repair` has found.

use reparent_checker::Status;
use reparent_scenarios::Change;

use crate::Witness;
use crate::document::{Block, Case, Detail, Fit, Medium, Section, Span, View};
use crate::words::{counted, listed};

/// The repairs of some scenarios of sql.
#[derive(Clone, Debug, Default)]
pub struct Repairs {
    /// What the code violates as it is.
    pub violated: Vec<String>,
    /// The cheapest first.
    pub repairs: Vec<Repair>,
    /// The obvious fixes that are none.
    pub failed: Vec<FailedFix>,
    /// The violations that need no race and no fault.
    pub without_race: Vec<Witness>,
    /// How many sets of changes have had a verdict.
    pub tried: usize,
    /// Why some have had none, if so.
    pub cut_short: Option<String>,
    /// What the checks rest on, a sentence each.
    pub assumptions: Vec<String>,
}

/// Changes under which every property holds, and of which none can be left out.
#[derive(Clone, Debug)]
pub struct Repair {
    pub changes: Vec<Change>,
    /// The pairs of operations of which one waits for the other in some run.
    pub waits: Vec<[String; 2]>,
    /// The pairs of operations of which one may make the other run again.
    pub aborts: Vec<[String; 2]>,
}

/// Changes that look like a repair.
#[derive(Clone, Debug)]
pub struct FailedFix {
    /// What they amount to, in a few words.
    pub name: &'static str,
    pub changes: Vec<Change>,
    /// A run that still violates a property.
    pub witness: Witness,
}

impl Repair {
    fn edits(&self) -> String {
        Vec::from_iter(self.changes.iter().map(Change::to_string)).join(";\n")
    }

    fn price(&self) -> String {
        let clause = |pairs: &[[String; 2]], alone: &str, together: &str| {
            let words = |[one, other]: &[String; 2]| match one == other {
                true => format!("`{one}` {alone} another of its kind"),
                false => format!("`{one}` and `{other}` {together} each other"),
            };
            Vec::from_iter(pairs.iter().map(words))
        };
        let clauses =
            [clause(&self.waits, "waits for", "wait for"), clause(&self.aborts, "aborts", "abort")]
                .concat();
        if clauses.is_empty() { "nothing waits or aborts".into() } else { clauses.join(";\n") }
    }
}

impl Repairs {
    pub(crate) fn status(&self) -> Status {
        match (&self.cut_short, self.violated.is_empty()) {
            _ if !self.repairs.is_empty() => Status::AsExpected,
            _ if !self.without_race.is_empty() => Status::Unexpected,
            (Some(_), _) => Status::Undecided,
            (None, true) => Status::AsExpected,
            (None, false) => Status::Unexpected,
        }
    }

    fn conclusion(&self) -> String {
        let (violated, tried) = (listed(&self.violated), counted(self.tried, "set"));
        let verdict = match (self.repairs.len(), &self.cut_short) {
            _ if !self.without_race.is_empty() => {
                return "A property fails with no race at all, so no lock can repair it. Fix the operation or the property."
                    .into();
            }
            (_, Some(why)) if self.violated.is_empty() => return format!("Inconclusive: {why}."),
            _ if self.violated.is_empty() => "No repair is needed: every property holds.".into(),
            (0, _) => format!("No repair of {violated} is among {tried} of changes."),
            (count, _) => format!(
                "{} of {violated}, among {tried} of changes. Each is checked in every run of these scenarios, and of no others.",
                counted(count, "repair")
            ),
        };
        let rest = self.cut_short.iter().map(|why| format!("There may be others, since {why}."));
        Vec::from_iter([verdict].into_iter().chain(rest).chain(self.assumptions.iter().cloned()))
            .join(" ")
    }
}

impl View for Repairs {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let failed = self.failed.iter().map(|fix| (&fix.witness, Status::AsExpected));
        let witnesses = failed.chain(self.without_race.iter().map(|it| (it, Status::Unexpected)));
        // The traces are many, and in a terminal would bury a repair.
        let is_brief = medium == Medium::Terminal(Detail::KeySteps) && !self.repairs.is_empty();
        let status = |own| if medium == Medium::Page { own } else { Status::Unexpected };
        let mut blocks = Vec::from_iter(
            witnesses.clone().filter(|_| !is_brief).map(|(it, own)| it.run(status(own))),
        );
        let wrapped = |name| (name, Fit::Wrapped(44));
        let failed = self.failed.iter().map(|FailedFix { name, witness, .. }| {
            let file = witness.saved.as_deref().unwrap_or_default();
            [
                Span::from(name).with_run(Some(&witness.trace)),
                witness.property().into(),
                file.into(),
            ]
        });
        let about = "A property is still violated with these.";
        blocks.extend(Block::titled(
            "Fixes that fail",
            about,
            ["fix", "violates", "trace"].map(wrapped),
            failed,
        ));
        let repairs = self
            .repairs
            .iter()
            .map(|it| [Span::marked(Status::AsExpected, it.edits()), it.price().into()]);
        let about = "Each is enough, and needs all of its edits. The cheapest comes first.";
        blocks.extend(Block::titled(
            "Repairs",
            about,
            [("edits", Fit::Code), ("price", Fit::Whole)],
            repairs,
        ));
        let alone = self.without_race.iter().map(|it| {
            let property =
                Span::marked(Status::Unexpected, it.property()).with_run(Some(&it.trace));
            [property, it.message().into(), Span::from(&it.scenario.name)]
        });
        let about = "These fail when the operations run one at a time.";
        blocks.extend(Block::titled(
            "Failures with no race",
            about,
            ["property", "what happens", "in"].map(wrapped),
            alone,
        ));
        blocks.extend(witnesses.take(is_brief.into()).map(|(witness, _)| witness.pointer()));
        blocks.push(Block::Conclusion(Repairs::status(self), self.conclusion()));
        let repairs = self
            .repairs
            .iter()
            .map(|it| Case::new(&it.edits(), Status::AsExpected, &it.price(), None));
        let failure = |it: &Witness| {
            Case::new(it.property(), Status::Unexpected, it.message(), Some(&it.trace))
        };
        let cases = repairs.chain(self.without_race.iter().map(failure));
        Section::new("code", "Your code", blocks).tested("repair sql", cases)
    }
}
