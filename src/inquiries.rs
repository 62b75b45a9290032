//! Running `hunt` and `explain`, and handing over what they find.

use reparent_model::verdict::Standing;
use reparent_reports::{json, text};
use reparent_scenarios::Error;

use crate::Errors;
use crate::args::{Args, Format, Incident};
use crate::hunt::Quarry;
use crate::output::{print, print_marked, stop_on_interrupt};
use crate::registry::Registry;
use crate::select::one_job;
use crate::traces::Archive;

fn wants_json(args: &Args) -> Result<bool, Error> {
    match args.format {
        Format::Text | Format::Json => Ok(args.format == Format::Json),
        _ => Err(Error::new(
            "this prints text or JSON; for other formats, `check` the files that it writes",
        )),
    }
}

pub(crate) fn hunt(registry: &Registry, quarry: &Quarry, args: &Args) -> Result<Standing, Errors> {
    let wants_json = wants_json(args)?;
    let mut hunt = args.pool()?.install(|| quarry.hunt(registry, stop_on_interrupt()))?;
    // The results are printed even if a file cannot be written.
    let saved = Archive::at(&quarry.into).save_flaws(&mut hunt.flaws);
    if wants_json { print(&json::hunt(&hunt)) } else { print_marked(&text::hunt(&hunt)) }?;
    Ok(saved.map(|()| hunt.standing())?)
}

pub(crate) fn explain(
    registry: &Registry,
    incident: &Incident,
    args: &Args,
) -> Result<Standing, Errors> {
    let Incident { what, max_faults, changes, limits, traces } = incident;
    let wants_json = wants_json(args)?;
    let job = one_job(registry, what, &changes.overrides(), "explain")?;
    let (protocol, mut options) = (registry.of(job.scenario())?, limits.options());
    options.stop = stop_on_interrupt();
    let explain = || crate::explain::explain(protocol, job.scenario(), *max_faults, &options);
    let mut found = args.pool()?.install(explain)?;
    let saved = Archive::new(traces).save_causes(&mut found.causes);
    match wants_json {
        true => print(&json::explanation(&found)),
        false => print_marked(&text::explanation(&found, traces.detail())),
    }?;
    Ok(saved.map(|()| found.standing())?)
}
