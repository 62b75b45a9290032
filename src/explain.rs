//! `explain`: every cause that could have left the data as someone found it.
//!
//! A cause is a set of faults and a set of the protocol's named causes, such that some run with
//! just those ends as observed, and no run with fewer does.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use rayon::prelude::*;
use reparent_checker::{Options, ScenarioResult, Status, Verdict};
use reparent_model::Term;
use reparent_postgres::Host;
use reparent_reports::Witness;
use reparent_reports::views::explain::{Cause, Explanation};
use reparent_scenarios::{Budget, Error, Expectation, Located, NOT_OBSERVED, Overrides, Scenario};

use crate::backend::Backend;
use crate::output::Progress;

type Faults = Vec<(Located<String>, Budget)>;

/// Tries the faults that `incident` lists, or else each of the protocol's up to twice, up to
/// `max_faults` kinds at a time.
pub(crate) fn explain(
    backend: &(dyn Backend + 'static),
    incident: &Scenario,
    max_faults: usize,
    host: &Host,
    options: &Options,
) -> Result<Explanation, Error> {
    let refuse = |why: &str| Err(Error::new(why).within(&incident.name));
    if backend.catalog().operations.is_empty() {
        return refuse(
            "`explain` is for designs; for your own code, put the state in `[finally]` and run `check`",
        );
    } else if incident.observed.is_empty() {
        return refuse(
            "`explain` needs `observed`: lines of the end state, in the words of `replay`",
        );
    }
    if incident.trace.is_some() {
        return refuse("this is a trace, which `replay` tells; `explain` takes no pinned steps");
    }
    let twice = |fault: &Term| (Located::nowhere(fault.name.into()), Budget::AtMost(2));
    let mut faults = incident.faults.clone();
    if faults.is_empty() {
        faults = backend.catalog().faults.iter().map(twice).collect();
    }
    faults.retain(|(_, budget)| *budget != Budget::AtMost(0));
    let max_faults = max_faults.min(faults.len());
    let named = backend.workloads().map_or(&[][..], |workloads| workloads.causes);
    let inquiry = Inquiry { backend, incident, named, host, options };
    let mut explanation = Explanation {
        incident: Scenario::clone(incident),
        faults: faults.clone(),
        max_faults,
        causes: Vec::new(),
        undecided: None,
        usual_ending: Vec::new(),
    };
    for count in 0..=max_faults {
        let mixes = Vec::from_iter(faults.iter().cloned().combinations(count));
        let progress = Progress::of_search(mixes.len(), "mixes of faults", options);
        let inquire =
            |mix| inquiry.causes(mix, &explanation.causes).inspect(|_| progress.advance());
        let found = mixes.par_iter().with_max_len(1).map(inquire).collect::<Result<Vec<_>, _>>()?;
        for (causes, undecided) in found {
            explanation.undecided = explanation.undecided.or(undecided);
            for cause in causes {
                if !explanation.causes.iter().any(|known| known.is_within(&cause)) {
                    explanation.causes.retain(|known| !cause.is_within(known));
                    explanation.causes.push(cause);
                }
            }
        }
    }
    explanation.causes.sort_by_key(|cause| (cause.strikes(), cause.witness.trace.steps.len()));
    if explanation.causes.is_empty() {
        let instance = backend.load(
            &inquiry.scenario(&Vec::new(), &[]),
            &Overrides::default(),
            host,
            options,
        )?;
        let usual = reparent_checker::replay(instance.model(options), None, options).trace;
        explanation.usual_ending = usual.map(|trace| trace.ending().to_vec()).unwrap_or_default();
    }
    Ok(explanation)
}

struct Inquiry<'a> {
    backend: &'a (dyn Backend + 'static),
    incident: &'a Scenario,
    named: &'static [Term],
    host: &'a Host,
    options: &'a Options,
}

impl Inquiry<'_> {
    /// The incident with these faults, where a run that meets an `excluded` cause is expected.
    fn scenario(&self, faults: &Faults, excluded: &[Term]) -> Scenario {
        let name = |term: &Term| Located::nowhere(term.name.to_owned());
        let mut scenario = self.incident.clone();
        (scenario.faults, scenario.reach) = (faults.clone(), Vec::new());
        let others = self.backend.catalog().properties.iter();
        scenario.expect = others.map(|property| (name(property), Expectation::Ignored)).collect();
        let mut lines = scenario.actors.iter().flat_map(|actor| &actor.script);
        if lines.any(|line| line.value.contains("=>")) {
            scenario.expect.push((Located::nowhere("results".into()), Expectation::Ignored));
        }
        if !excluded.is_empty() {
            let causes = excluded.iter().map(name).collect();
            scenario.expect.push((name(&NOT_OBSERVED), Expectation::Violated(causes)));
        }
        scenario
    }

    fn check(&self, faults: &Faults, excluded: &[Term]) -> Result<ScenarioResult, Error> {
        let scenario = self.scenario(faults, excluded);
        self.backend
            .load(&scenario, &Overrides::default(), self.host, self.options)?
            .check(self.options)
    }

    /// The causes under these `faults` that are not `known`, and why there may be more.
    ///
    /// Any other cause lacks some named cause of each that has been found. So each of those is
    /// excluded in turn, until no run is left.
    fn causes(
        &self,
        faults: &Faults,
        known: &[Cause],
    ) -> Result<(Vec<Cause>, Option<String>), Error> {
        let is_on = |fault: &Term| {
            faults.iter().any(|(name, _)| reparent_scenarios::same_name(&name.value, fault.name))
        };
        let known = Vec::from_iter(known.iter().filter(|cause| cause.faults.iter().all(is_on)));
        let (mut found, mut undecided) = (Vec::<Cause>::new(), None);
        let (mut open, mut seen) = (vec![BTreeSet::new()], HashSet::new());
        while let Some(excluded) = open.pop() {
            let mut all = known.iter().copied().chain(&found);
            let fitting =
                all.find(|cause| !cause.named.iter().any(|named| excluded.contains(named)));
            let named = match fitting {
                Some(cause) => cause.named.clone(),
                None => match self.find(faults, &excluded, &mut undecided)? {
                    Some(cause) => {
                        found.push(cause);
                        found[found.len() - 1].named.clone()
                    }
                    None => continue,
                },
            };
            let more = named.into_iter().map(|cause| &excluded | &BTreeSet::from([cause]));
            open.extend(more.filter(|more| seen.insert(more.clone())));
        }
        Ok((found, undecided))
    }

    /// A run that ends as observed and meets no `excluded` cause.
    fn find(
        &self,
        faults: &Faults,
        excluded: &BTreeSet<Term>,
        undecided: &mut Option<String>,
    ) -> Result<Option<Cause>, Error> {
        let result = self.check(faults, &Vec::from_iter(excluded.iter().copied()))?;
        let found = result.property(NOT_OBSERVED.name).expect("an incident has this property");
        let Some(witness) =
            Witness::of(&result, NOT_OBSERVED.name).filter(|_| found.status == Status::Unexpected)
        else {
            if found.verdict == Verdict::Inconclusive || found.status == Status::Undecided {
                *undecided = result.coverage.cut_short.clone().or(found.note.clone());
            }
            return Ok(None);
        };
        let named =
            self.named.iter().copied().filter(|named| witness.trace.met.contains(named)).collect();
        let faults = witness.trace.steps.iter().filter_map(|step| step.fault).unique().collect();
        Ok(Some(Cause { faults, named, witness }))
    }
}
