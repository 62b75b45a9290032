//! Running `hunt` and `explain`, and handing over what they find.

use reparent_model::verdict::Standing;
use reparent_reports::{json, text};

use crate::Errors;
use crate::args::{Args, Incident};
use crate::hunt::Quarry;
use crate::output::stop_on_interrupt;
use crate::publish::Plain;
use crate::registry::Registry;
use crate::select::one_job;
use crate::traces::Archive;

pub(crate) fn hunt(registry: &Registry, quarry: &Quarry, args: &Args) -> Result<Standing, Errors> {
    let plain = Plain::new(args.format)?;
    let mut hunt = args.pool()?.install(|| quarry.hunt(registry, stop_on_interrupt()))?;
    // The results are printed even if a file cannot be written.
    let saved = Archive::at(&quarry.into).save_flaws(&mut hunt.flaws);
    plain.print(&hunt, json::hunt, text::hunt)?;
    Ok(saved.map(|()| hunt.standing())?)
}

pub(crate) fn explain(
    registry: &Registry,
    incident: &Incident,
    args: &Args,
) -> Result<Standing, Errors> {
    let Incident { what, max_faults, changes, limits, traces } = incident;
    let plain = Plain::new(args.format)?;
    let job = one_job(registry, what, &changes.overrides(), "explain")?;
    let (protocol, mut options) = (registry.of(job.scenario())?, limits.options());
    options.stop = stop_on_interrupt();
    let explain = || crate::explain::explain(protocol, job.scenario(), *max_faults, &options);
    let mut found = args.pool()?.install(explain)?;
    let saved = Archive::new(traces).save_causes(&mut found.causes);
    plain.print(&found, json::explanation, |found| text::explanation(found, traces.detail()))?;
    Ok(saved.map(|()| found.standing())?)
}
