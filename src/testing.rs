//! The checker in a `#[test]`.

use std::fmt;
use std::sync::Arc;

use reparent_model::verdict::Standing;
use reparent_model::{Overrides, Plan, Protocol, check::Options};
use reparent_reports::text::{self, Detail};
use reparent_reports::{Entry, Findings, Run};
use reparent_scenarios::{Error, Scenario};

use crate::args::Shard;
use crate::registry::Registry;

/// What a check has found. It displays as the command line's report.
#[derive(Clone, Debug)]
#[must_use = "a verdict fails no test until it is asserted"]
pub struct Verdicts(Findings);

impl Verdicts {
    /// Whether the command would exit with 0. An inconclusive verdict is not as expected.
    pub fn are_as_expected(&self) -> bool {
        self.0.standing() == Standing::AsExpected
    }

    /// # Panics
    ///
    /// With the report, unless the verdicts [are as expected](Verdicts::are_as_expected).
    #[track_caller]
    pub fn assert_as_expected(&self) {
        assert!(self.are_as_expected(), "\n{self}");
    }
}

impl fmt::Display for Verdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::findings(&self.0, Detail::AllSteps))
    }
}

/// Explores every run of a scenario, given as its text. It writes no file.
///
/// # Errors
///
/// If the text is no scenario of `P`.
pub fn check<P: Protocol>(scenario: &str) -> Result<Verdicts, Error> {
    let scenario = Scenario::parse("scenario", scenario)?;
    let plan = Arc::new(Plan::<P>::new(&scenario, &Overrides::default())?);
    let entry = Entry {
        result: reparent_model::check::check(&plan, &Options::default()),
        saved: Default::default(),
        flags: Vec::new(),
    };
    let run = Run { entries: vec![entry], skipped: Vec::new() };
    Ok(Verdicts(Findings { run: Some(run), ..Findings::default() }))
}

/// Breaks each rule and repair of `P` in turn, in its [`Protocol::scenarios`]. Each is expected to
/// be caught, unless it is among [`Protocol::SURVIVORS`].
///
/// # Errors
///
/// If a scenario is bad, or there is no scenario or no rule.
pub fn mutate<P: Protocol>() -> Result<Verdicts, Error> {
    let mut registry = Registry::default();
    registry.add::<P>();
    let mut scenarios = registry.bundled()?;
    scenarios.retain(|scenario| scenario.sustain.is_none() && !scenario.slow);
    if scenarios.is_empty() {
        return Err(Error::new(format!("{} has no scenario to break its rules in", P::NAME)));
    }
    let mutants =
        crate::mutate::mutate(&registry, &scenarios, &[], Shard::WHOLE, &Options::default())?;
    Ok(Verdicts(Findings { mutants, ..Findings::default() }))
}
