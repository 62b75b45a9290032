//! A scenario as its file states it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::located::Located;
use crate::setting::Setting;
use crate::sql::{Change, Sql};

/// The most processes of a scenario, all copies counted.
pub const MAX_PROCESSES: usize = 256;

/// One scenario file.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The bundled name, or the path it was read from.
    pub name: String,
    /// What the race is, in a sentence.
    pub title: Option<String>,
    /// The protocol it runs.
    pub protocol: Located<String>,
    /// Which version of the protocol.
    pub variant: Located<Variant>,
    /// Rules to break.
    pub without: Vec<Located<String>>,
    /// Repairs or alternatives to turn on.
    pub with: Vec<Located<String>>,
    /// Situations that some run must meet.
    pub reach: Vec<Located<String>>,
    /// Operations that run first, alone and without faults.
    pub setup: Vec<Located<String>>,
    /// Words from the description of the end state that someone found.
    pub observed: Vec<Located<String>>,
    /// The processes.
    pub actors: Vec<Actor>,
    /// The faults that are on.
    pub faults: Vec<(Located<String>, Budget)>,
    /// The protocol's own settings.
    pub settings: Vec<Setting>,
    /// What is expected of the file's own variant.
    pub expect: Vec<(Located<String>, Expectation)>,
    /// What is expected when the hardened variant is asked for from outside.
    pub expect_hardened: Vec<(Located<String>, Expectation)>,
    /// Whether a bundled scenario is left out unless asked for.
    pub slow: bool,
    /// How long the scripts repeat, if they do. Their lines, and those of `setup`, are then [`crate::Template`]s.
    pub sustain: Option<Located<std::time::Duration>>,
    /// How the scenario counts in a summary.
    pub purpose: Option<Purpose>,
    /// The schema and the code, if its protocol is `sql`.
    pub sql: Sql,
    /// Steps that every run begins with.
    pub trace: Option<PinnedSteps>,
}

/// A version of a protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// As its design document has it.
    AsWritten,
    /// With every repair on.
    Hardened,
}

impl Variant {
    /// Both variants.
    pub const ALL: [Variant; 2] = [Variant::AsWritten, Variant::Hardened];

    /// The name used in files and flags.
    pub fn name(self) -> &'static str {
        match self {
            Variant::AsWritten => "as-written",
            Variant::Hardened => "hardened",
        }
    }
}

/// A process, or several alike, and the operations it runs in order.
#[derive(Clone, Debug)]
pub struct Actor {
    /// Its name.
    pub name: Located<String>,
    /// How many processes run the script.
    pub copies: Located<Copies>,
    /// Its operations.
    pub script: Vec<Located<String>>,
}

impl Actor {
    /// One process that runs `script`.
    pub fn new(name: String, script: Vec<Located<String>>) -> Actor {
        Actor { name: Located::nowhere(name), copies: Located::nowhere(Copies::Exactly(1)), script }
    }
}

/// How many processes run one script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copies {
    /// This many.
    Exactly(usize),
    /// Any number.
    Any,
}

/// How often a fault may strike in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// At most this often.
    AtMost(u16),
    /// Without limit.
    Unlimited,
}

/// What a scenario expects of a property.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// No run violates it.
    Holds,
    /// Some run violates it. If situations are named, only runs that have met one of them do.
    Violated(Vec<Located<String>>),
    /// It is not judged.
    Ignored,
}

/// How a scenario counts in the summary of a check, and the words that stand for it there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It shows the protocol withstanding this.
    Against(String),
    /// It reproduces a weakness that the design document admits.
    Residual(String),
    /// It reproduces a weakness that the design document does not list.
    Flaw(String),
}

impl Purpose {
    /// The words that stand for the scenario.
    pub fn text(&self) -> &str {
        let (Purpose::Against(text) | Purpose::Residual(text) | Purpose::Flaw(text)) = self;
        text
    }
}

/// The pinned steps of a counterexample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PinnedSteps {
    /// The property that the steps end up violating.
    pub violates: Option<Located<String>>,
    /// The steps, in order.
    pub steps: Vec<Located<Pin>>,
}

/// One pinned step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The process that takes it.
    pub actor: String,
    /// What it does, in the words of a trace.
    pub step: String,
    /// The fault that strikes it.
    pub fault: Option<String>,
    /// What comes of it, where the fault leaves a choice.
    pub effect: Option<String>,
}

impl Scenario {
    pub fn without_faults(&self) -> Scenario {
        Scenario { faults: Vec::new(), ..self.clone() }
    }

    /// The same with those of `changes` that are to its own code.
    pub fn changed(&self, changes: &[Change]) -> Scenario {
        let has = |form: &String| self.sql.operations.iter().any(|(own, _)| own.value == *form);
        let own = changes.iter().filter(|change| change.operation.as_ref().is_none_or(has));
        let mut scenario = self.clone();
        scenario.sql.changes.extend(own.cloned().map(Located::nowhere));
        scenario
    }

    /// The same with all its runs open, and expecting each property that it judges to hold.
    pub fn unpinned(&self) -> Scenario {
        let mut scenario = self.clone();
        scenario.expect.retain(|(_, expectation)| *expectation == Expectation::Ignored);
        (scenario.trace, scenario.purpose) = (None, None);
        scenario
    }
}
