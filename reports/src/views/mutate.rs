//! The results of `mutate`.

use indexmap::IndexSet;
use reparent_checker::{Property, Status};
use reparent_scenarios::{Catalog, Change, ChangeKind, Term};

use crate::Witness;
use crate::document::{Block, Case, Fit, Link, Medium, Notice, Section, Span, Suite, View};
use crate::words::{counted, strings};

/// Those of one protocol are next to each other.
#[derive(Clone, Debug, Default)]
pub struct Mutants(pub Vec<Mutant>);

/// One protection that is taken away.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Weakening {
    /// A rule of a design is broken.
    Rule(Term),
    /// A team's own code loses a lock, a transaction or its isolation level.
    Code(Change),
    /// Any, in a scenario whose own check has had no verdict.
    Any,
}

/// What has come of a weakening.
#[derive(Clone, Debug)]
pub struct Mutant {
    pub catalog: Catalog,
    pub weakening: Weakening,
    /// The shortest violation of each property that holds without it, shortest first.
    pub catches: Vec<Witness>,
    /// How many scenarios it was made in.
    pub tried: usize,
    /// Why a scenario has given no verdict, if one has not.
    pub undecided: Option<String>,
    /// If it survives: another rule that does the same work, and the catch once both are broken.
    pub masked_by: Option<(Term, Witness)>,
}

impl std::fmt::Display for Weakening {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Weakening::Rule(rule) => rule.fmt(f),
            Weakening::Code(Change {
                kind: ChangeKind::RepeatableRead,
                operation: Some(form),
                ..
            }) => {
                write!(f, "run `{form}` at REPEATABLE READ")
            }
            Weakening::Code(change) => change.fmt(f),
            Weakening::Any => f.write_str("any change"),
        }
    }
}

impl Mutant {
    /// Before it is tried.
    pub fn new(catalog: Catalog, weakening: Weakening) -> Mutant {
        Mutant {
            catalog,
            weakening,
            catches: Vec::new(),
            tried: 0,
            undecided: None,
            masked_by: None,
        }
    }

    /// The rule, if it breaks one.
    pub fn rule(&self) -> Option<Term> {
        if let Weakening::Rule(rule) = self.weakening { Some(rule) } else { None }
    }

    /// Why no property needs the rule, if its protocol says so.
    pub fn declared_reason(&self) -> Option<&'static str> {
        let declared = self.catalog.survivors.iter().find(|(rule, _)| Some(*rule) == self.rule());
        declared.map(|(_, reason)| *reason)
    }

    /// It should be caught, unless it is declared to survive: then it should not be.
    pub fn status(&self) -> Status {
        match (self.catches.is_empty(), self.declared_reason()) {
            (true, _) if self.undecided.is_some() => Status::Undecided,
            (false, None) | (true, Some(_)) => Status::AsExpected,
            (false, Some(_)) | (true, None) => Status::Unexpected,
        }
    }

    pub(crate) fn caught_by(&self) -> Vec<&str> {
        self.catches.iter().map(Witness::property).collect()
    }

    /// The length and the scenario of its shortest catch.
    fn best(&self) -> [String; 2] {
        let both =
            |catch: &Witness| [catch.trace.steps.len().to_string(), catch.scenario.name.clone()];
        self.catches.first().map(both).unwrap_or_default()
    }

    /// What has come of it, unless it is simply caught.
    fn fate(&self) -> Option<String> {
        let name = self.rule().map_or_else(|| format!("“{}”", self.weakening), |it| it.name.into());
        if let Some((other, catch)) = &self.masked_by {
            return Some(format!(
                "{name} survives only because {other} masks it. With both broken, {} is violated in {}.",
                catch.property(),
                catch.scenario.name
            ));
        }
        Some(match (self.catches.is_empty(), self.declared_reason(), &self.undecided) {
            (false, None, _) => return None,
            (false, Some(_), _) => format!("{name} is declared to survive, but is caught."),
            (true, _, Some(why)) => format!("{name} is not caught, but {why}."),
            (true, Some(reason), None) => format!("{name} survives, as declared: {reason}"),
            (true, None, None) => format!(
                "{name} survives {}. Either no property needs it, or no scenario tests it.",
                counted(self.tried, "scenario")
            ),
        })
    }

    fn row(&self) -> [Span<'_>; 4] {
        let outcome = match (&self.catches[..], &self.masked_by, &self.undecided) {
            ([_, ..], ..) => self.caught_by().join(", "),
            (_, Some((other, _)), _) => format!("masked by {other}"),
            (_, None, Some(_)) => "inconclusive".into(),
            (_, None, None) => "survives".into(),
        };
        let [steps, scenario] = self.best().map(Span::from);
        [Span::marked(self.status(), &self.weakening), outcome.into(), steps, scenario]
    }

    fn case(&self) -> Case {
        let best = self.catches.first();
        let caught = || format!("caught by {}", best.map_or("", Witness::property));
        let words = self.fate().unwrap_or_else(caught);
        Case::new(&self.weakening.to_string(), self.status(), &words, best.map(|it| &it.trace))
    }
}

fn noun(mutants: &[Mutant]) -> &'static str {
    if mutants.iter().all(|mutant| mutant.rule().is_some()) { "rule" } else { "change" }
}

/// Which property catches which of one protocol's `mutants`, and in how many steps.
fn matrix(mutants: &[Mutant]) -> [Block<'_>; 2] {
    let declared = mutants[0].catalog.properties.iter().map(|term| Property::from(*term));
    let catches = mutants.iter().flat_map(|mutant| &mutant.catches);
    let others = catches.filter_map(|catch| Some(catch.trace.violation.as_ref()?.property.clone()));
    let properties = IndexSet::<_>::from_iter(declared.chain(others));
    let rows = mutants.iter().map(|mutant| {
        let steps = properties.iter().map(|property| {
            let catch = mutant.catches.iter().find(|catch| catch.property() == property.name);
            let steps = catch.map(|catch| catch.trace.steps.len().to_string());
            Span::from(steps.unwrap_or_default()).with_run(catch.map(|catch| &catch.trace))
        });
        Vec::from_iter([Span::marked(mutant.status(), &mutant.weakening)].into_iter().chain(steps))
    });
    let names = [noun(mutants)].into_iter().chain(properties.iter().map(|it| &*it.name));
    let rules = mutants.iter().filter_map(Mutant::rule).map(Property::from);
    let meanings = rules.chain(properties.clone()).map(|it| format!("`{it}`: {}", it.about));
    [
        Block::table("matrix", names.map(|name| (name, Fit::Number)), rows),
        Block::Fold("What these names mean".into(), vec![Block::lines("- ", meanings)]),
    ]
}

impl View for Mutants {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let (mut section, is_page) =
            (Section::new("rules", "Rules", Vec::new()), medium == Medium::Page);
        let blocks = &mut section.blocks;
        for mutant in &self.0 {
            // A terminal has only the shortest run, and marks it as the violation that it is.
            let (count, status) =
                if is_page { (usize::MAX, mutant.status()) } else { (1, Status::Unexpected) };
            blocks.extend(mutant.catches.iter().take(count).map(|catch| catch.run(status)));
        }
        blocks.extend(is_page.then(|| Block::line("",
            "A rule is a guard in the design, such as a condition on a write. In your own code, it is a lock, a transaction \
             or an isolation level. Each is taken away in turn, to show that some property needs it. A number is the \
             length of the shortest run in which that property is then violated.",
        )));
        for mutants in self.0.chunk_by(|one, other| one.catalog.name == other.catalog.name) {
            let Catalog { name, title, .. } = mutants[0].catalog;
            blocks.push(Block::heading(format!("{name}: {title}")));
            if is_page {
                blocks.extend(matrix(mutants));
            } else {
                let columns = [
                    (noun(mutants), Fit::Wrapped(44)),
                    ("caught by", Fit::Wrapped(34)),
                    ("steps", Fit::Number),
                    ("in", Fit::Whole),
                ];
                blocks.push(Block::table("", columns, mutants.iter().map(Mutant::row)));
            }
            section
                .suites
                .push(Suite::new(&format!("mutate {name}"), mutants.iter().map(Mutant::case)));
        }
        for (mutant, text) in self.0.iter().filter_map(|mutant| Some((mutant, mutant.fate()?))) {
            blocks.push(Block::line("", &text));
            let subject = Span::marked(mutant.status(), mutant.catalog.name);
            let subject = Span { link: Some(Link::Section("rules")), ..subject };
            section.notices.extend(
                (mutant.status() != Status::AsExpected).then_some(Notice { subject, text }),
            );
        }
        let caught = self.0.iter().filter(|mutant| !mutant.catches.is_empty()).count();
        let intact =
            if noun(&self.0) == "rule" { "with the rule in place" } else { "without the change" };
        blocks.push(Block::Conclusion(
            self.0.iter().map(Mutant::status).max().unwrap_or(Status::AsExpected),
            format!(
                "Caught: {caught} of {}, each by a property that holds in the same scenario {intact}.",
                counted(self.0.len(), noun(&self.0))
            ),
        ));
        vec![section]
    }

    fn rows(&self) -> Option<Vec<Vec<String>>> {
        let row = |mutant: &Mutant| {
            let ([steps, scenario], name) = (mutant.best(), mutant.weakening.to_string());
            let (status, caught_by) = (mutant.status().name(), mutant.caught_by().join(" "));
            strings([mutant.catalog.name, &name, status, &caught_by, &steps, &scenario])
        };
        let heading = strings(["protocol", "rule", "status", "caught_by", "steps", "scenario"]);
        Some([heading].into_iter().chain(self.0.iter().map(row)).collect())
    }
}
