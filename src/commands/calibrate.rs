//! `latency --on`: real moves, a profile from the smallest, and the simulator's prediction of all.

use std::path::{Path, PathBuf};

use reparent_conform::Target;
use reparent_model::Definition;
use reparent_model::benchmark::Axis;
use reparent_reports::views::calibration::Calibration;
use reparent_scenarios::{Error, Overrides, Profile};

use crate::context::Context;
use crate::flags::Changes;
use crate::output::{Progress, write_file};
use crate::sweeps::{Sweeps, Timing};
use crate::traces::Archive;

const SAMPLES: u64 = 30;

#[derive(Debug, clap::Args)]
pub(crate) struct Calibrate {
    /// Times real moves on this server, and fits a profile to the smallest: postgres://…, http://… or dynamodb
    #[arg(long, value_name = "SERVER", conflicts_with_all = ["profile", "budgets", "svg"])]
    pub(crate) on: Option<String>,
    /// Where to write that profile. The file must not exist [default: a new file in `profiles`]
    #[arg(long, value_name = "FILE", requires = "on")]
    save_profile: Option<PathBuf>,
}

/// The first axis gets 10 and 100. Another gets 0 if it allows that, and else its first default.
fn defaults(position: usize, axis: &Axis) -> Vec<u64> {
    match (position, axis.range) {
        (0, (least, most)) => vec![10.clamp(least, most), 100.clamp(least, most)],
        (_, (0, _)) => vec![0],
        _ => axis.defaults[..1].to_vec(),
    }
}

impl Calibrate {
    pub(crate) fn run(
        &self,
        Context { registry, matches, options, .. }: &Context<'_>,
        protocols: &[String],
        timing: &Timing,
        changes: &Changes,
    ) -> Result<Calibration, Error> {
        let target = Target::new(self.on.as_deref().unwrap_or_default(), options.deadline.clone())?;
        let server = target.to_string();
        let [name] = protocols else {
            return Err(Error::new("with --on, name one protocol to time"));
        };
        let protocol = registry.named(name)?.design()?;
        target.admit(protocol)?;
        if let Some(path) = self.save_profile.as_ref().filter(|path| path.exists()) {
            return Err(Error::new("this exists already").within(&path.to_string_lossy()));
        }
        reparent_sim::available()?;
        let mut sweeps = timing.plan_with(registry, protocols, changes, matches, defaults)?;
        let mut found = Calibration { server, predicted: None, measured: Vec::new(), saved: None };
        if let Some(text) = time(&target, &sweeps, timing.samples.unwrap_or(SAMPLES), &mut found)? {
            let file = match &self.save_profile {
                Some(path) => write_file(path, &text).map(|()| path.to_string_lossy().into())?,
                None => Archive::at(Path::new("profiles")).write(
                    protocol.catalog.name,
                    protocol.catalog.name,
                    &text,
                )?,
            };
            sweeps.latencies.sweeps[0].profile = Profile::parse(&file, &text)?;
            let mut simulated = sweeps.measure(&options.deadline)?;
            found.predicted = simulated.sweeps.pop().filter(|_| !simulated.is_interrupted);
            found.saved = Some(file);
        }
        Ok(found)
    }
}

/// Times each row, and gives the text of the profile. `None` if it is interrupted.
fn time(
    target: &Target,
    sweeps: &Sweeps<'_>,
    samples: u64,
    found: &mut Calibration,
) -> Result<Option<String>, Error> {
    let workload = |(_, definition, values, variant): &(_, &Definition, Vec<u64>, _)| {
        let overrides = Overrides { variant: Some(*variant), ..sweeps.overrides.clone() };
        reparent_sim::latency::workload(definition, values, &overrides, &Default::default())
    };
    let workloads = sweeps.rows.iter().map(workload).collect::<Result<Vec<_>, _>>()?;
    let (progress, mut smallest) =
        (Progress::new(Some(workloads.len() as u64), "rows"), Vec::new());
    let size = sweeps.rows[0].2[0];
    for ((plan, poll_interval), (_, _, values, variant)) in workloads.into_iter().zip(&sweeps.rows)
    {
        let Some(samples) = reparent_conform::time(target, &plan, poll_interval, samples)? else {
            return Ok(None);
        };
        found.measured.push(reparent_conform::measurement(values, *variant, &samples));
        smallest.extend(samples.into_iter().filter(|_| values[0] == size));
        progress.advance();
    }
    let sweep = &sweeps.latencies.sweeps[0];
    let source = format!(
        "Measured on {}, in `{}` moves with {} {size}.",
        found.server, sweep.catalog.name, sweep.axes[0].term
    );
    Ok(Some(reparent_conform::fit(&source, smallest.iter())))
}
