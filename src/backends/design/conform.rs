//! `conform` for a design: random schedules of its scenarios, on the store model and on a real server.

use std::sync::Arc;

use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use reparent_conform::{Case, Target};
use reparent_model::{Definition, Plan};
use reparent_reports::views::check::Skip;
use reparent_reports::views::conform::{Conformances, ISOLATION, LEVELS};
use reparent_scenarios::{Error, Overrides, Scenario, Setting, Variant, same_name};

use crate::backend::ConformRequest;
use crate::output::Progress;

pub(super) fn conform(
    definition: &Definition,
    scenarios: &[&Scenario],
    request: &ConformRequest<'_>,
    found: &mut Conformances,
) -> Result<(), Error> {
    let on = request
        .on
        .ok_or(Error::new("name a scenario of sql; or for a design, give its server with --on"))?;
    let target = Target::new(on, request.options.deadline.clone())?;
    target.admit(definition)?;
    let plans = plans(definition, scenarios, &request.overrides)?;
    let cases =
        plans.iter().zip(deal(request, plans.len())).map(|(plan, seeds)| Case { plan, seeds });
    let (cases, idle): (Vec<_>, Vec<_>) = cases.partition(|case| !case.seeds.is_empty());
    let name = |case: &Case<'_>| case.plan.spec.scenario.name.clone();
    let idle = idle.iter().map(name).unique().filter(|it| !cases.iter().map(name).contains(it));
    found.skipped.extend(idle.map(|scenario| Skip { scenario, why: "too few --schedules".into() }));
    let progress = Progress::new(Some(request.schedules.into()), "schedules");
    let compared = reparent_conform::conform(&target, &cases, &|| progress.advance())?;
    found.protocols.push((definition.catalog.name, compared));
    found.server = target.to_string();
    Ok(())
}

/// Each scenario in each variant, at each isolation level.
fn plans(
    definition: &Definition,
    scenarios: &[&Scenario],
    asked: &Overrides,
) -> Result<Vec<Arc<Plan>>, Error> {
    let catalog = &definition.catalog;
    let has_levels = catalog.settings.iter().any(|setting| setting.name == ISOLATION);
    let levels = if has_levels { LEVELS.map(Some).to_vec() } else { vec![None] };
    let variants = asked.variant.map_or(Variant::ALL.to_vec(), |variant| vec![variant]);
    let mut plans = Vec::new();
    for (scenario, variant, level) in itertools::iproduct!(scenarios, variants, levels) {
        let mut scenario = Scenario::clone(scenario);
        let overrides = Overrides { variant: Some(variant), ..asked.clone() };
        // The setup of a hardened scenario may need the repairs.
        let is_weakened = variant != scenario.variant.value && variant == Variant::AsWritten;
        if overrides.skips(&scenario, catalog).is_some() || is_weakened && asked.variant.is_none() {
            continue;
        }
        if let Some(level) = level {
            scenario.settings.retain(|setting| !same_name(&setting.name.value, ISOLATION));
            scenario.settings.push(Setting::word(ISOLATION, level));
        }
        plans.push(Plan::new(definition, &scenario, &overrides)?);
    }
    Ok(plans)
}

/// The seeds of each case's schedules. No case gets two more than another.
fn deal(request: &ConformRequest<'_>, cases: usize) -> Vec<Vec<u64>> {
    let rng = &mut rand_pcg::Pcg64Mcg::seed_from_u64(request.seed);
    let (mut order, mut seeds) = (Vec::from_iter(0..cases), vec![Vec::new(); cases]);
    order.shuffle(rng);
    for case in order.into_iter().cycle().take(request.schedules as usize) {
        seeds[case].push(rng.r#gen());
    }
    seeds
}
