//! A hunt through scenarios that are made from a protocol's workloads.

use reparent_checker::{Coverage, Deadline, Effort, Options, Screening};
use reparent_model::Term;
use reparent_reports::views::hunt::sample::Sample;
use reparent_reports::views::hunt::{Hunt, Tried};
use reparent_scenarios::{Error, Scenario};

use super::flaws::{Accounted, FlawSet};
use super::generate;
use super::search::{HuntRequest, Hunter, search};
use crate::backend::Backend;

/// How many scenarios in a row may be invalid before the flags are taken to leave no valid one.
const MAX_REDRAWS: usize = 256;

pub(crate) fn hunt(
    backend: &(dyn Backend + 'static),
    request: &HuntRequest<'_>,
) -> Result<Hunt, Error> {
    let (catalog, HuntRequest { host, options, seed, .. }) = (backend.catalog(), request);
    let options =
        &Options { deadline: options.deadline.within(request.time()), ..(*options).clone() };
    let workloads = backend.workloads().ok_or(Error::new(match catalog.operations {
        [] => "name the file with your schema and operations, as in `hunt mine.toml`".into(),
        _ => format!("{} has no `Protocol::WORKLOADS` to hunt with", catalog.name),
    }))?;
    let refuse = |why: String| Err(Error::new(why).within(catalog.name));
    if let Some(cause) = workloads.causes.iter().find(|cause| !catalog.situations.contains(cause)) {
        return refuse(format!("the cause `{cause}` is not among its situations"));
    } else if workloads.setups.is_empty() || workloads.phrases.is_empty() {
        return refuse("its workloads need a setup and a phrase".into());
    }
    let not_hunted = request.not_hunted(catalog.properties.iter().map(|it| it.name))?;
    let ignored =
        catalog.properties.iter().copied().filter(|it| not_hunted.contains(&it.name)).collect();
    let mut sampler = Sampler {
        found: FlawSet {
            backend,
            workloads,
            host,
            options,
            ignored,
            flaws: Vec::new(),
            looks: Vec::new(),
        },
        sample: Sample { seed: *seed, max_states: options.max_states, ..Sample::default() },
    };
    let phrases = request.allowed(workloads.phrases.to_vec(), ToString::to_string)?;
    // A phrase may name what its setup lacks. Such a scenario is no case.
    let plan =
        |scenario| Ok(backend.plan(&scenario, &request.overrides, options)?.scenario().clone());
    let (cases, mut is_own) = (request.cases.unwrap_or(usize::MAX), request.shard.dealer());
    if request.only_pairs {
        let pairs = generate::pairs(&catalog, &workloads, &phrases)?;
        let valid = Vec::from_iter(
            pairs.iter().filter(|_| is_own()).cloned().map(plan).filter(Result::is_ok),
        );
        sampler.sample.pairs = Some(valid.len() as u64);
        let count = valid.len().clamp(1, cases);
        search(
            &mut sampler,
            valid.into_iter().chain([plan(pairs[0].clone())]).take(count),
            Some(count),
        )?;
    } else {
        let mut draw = generate::random(&catalog, &workloads, phrases, *seed)?;
        let valid =
            || (1..MAX_REDRAWS).find_map(|_| plan(draw()).ok()).map_or_else(|| plan(draw()), Ok);
        search(
            &mut sampler,
            std::iter::repeat_with(valid).filter(|_| is_own()).take(cases),
            request.cases,
        )?;
    }
    let mut flaws = sampler.found.flaws;
    let place = |terms: &[Term], name| terms.iter().position(|term| Some(term.name) == name);
    flaws.sort_by_key(|flaw| {
        let cause = place(workloads.causes, flaw.named_cause().map(|cause| cause.name));
        (
            cause,
            flaw.words(),
            catalog.properties.iter().position(|it| it.name == flaw.witness.property()),
        )
    });
    Ok(request.conclude(catalog, flaws, Tried::Sample(sampler.sample.into())))
}

struct Sampler<'a> {
    found: FlawSet<'a>,
    sample: Sample,
}

impl Hunter for Sampler<'_> {
    type Case = Scenario;

    fn deadline(&self) -> &Deadline {
        &self.found.options.deadline
    }

    fn screen(&self, scenario: &Scenario) -> Result<Option<Screening>, Error> {
        let screening = self.found.screen(scenario)?;
        Ok(Some(screening).filter(|it| !(self.deadline().is_over() && it.unexplained.is_empty())))
    }

    fn group(&mut self, round: Vec<(Scenario, Screening)>) {
        let known = self.found.flaws.len();
        for (scenario, screening) in round {
            let accounted = self.found.investigate(&scenario, &screening, known);
            // Every search fails once the hunt is over, which says nothing of the scenario. Only a violation of a
            // property that seems to have no flaw must not pass in silence.
            if self.deadline().is_over() {
                let violated =
                    screening.unexplained.iter().find(|it| !self.found.has_flaw(&it.name));
                if let Some(property) = violated.filter(|_| !self.deadline().is_interrupted()) {
                    let why = format!(
                        "it violates {}, but that could not be shrunk and confirmed within --duration",
                        property.name
                    );
                    self.sample.undecided.get_or_insert((scenario, why));
                }
                continue;
            }
            count(&mut self.sample, scenario, &screening.coverage, accounted);
        }
    }
}

fn count(sample: &mut Sample, scenario: Scenario, coverage: &Coverage, accounted: Accounted) {
    let is_large = matches!(coverage.effort, Effort::States(states) if states >= sample.max_states);
    sample.tried += 1;
    let why = match (&coverage.cut_short, accounted) {
        (_, Accounted::ButFor(property)) => format!(
            "it violates {property}, but that could not be shrunk and confirmed within --max-states"
        ),
        (None, Accounted::Wholly) => return sample.exhausted += 1,
        (Some(why), _) if !is_large => why.clone(),
        _ => return,
    };
    sample.undecided.get_or_insert((scenario, why));
}
