//! From the flags of `latency` to sweeps of timed moves.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};
use rayon::prelude::*;
use reparent_checker::Deadline;
use reparent_model::Definition;
use reparent_model::benchmark::{Axis, Metric, Spread};
use reparent_model::runner::AnyBenchmark;
use reparent_reports::views::latency::{Budget, Latencies, Sweep};
use reparent_scenarios::{Error, Overrides, Profile, Setting, Variant, bundled_profile, same_name};
use reparent_sim::latency::{Request, measure};

use crate::flags::Changes;
use crate::output::Progress;
use crate::registry::Registry;
use crate::select::refuse_unknown_changes;

/// The most combinations of values for one protocol.
const MAX_POINTS: usize = 1000;

#[derive(Debug, clap::Args)]
pub(crate) struct Timing {
    /// A file of percentiles for each kind of request [default: the store's bundled profile]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Exits 1 if a figure is over a limit, such as move.p99=500ms or wcu.max=40
    #[arg(long = "budget", value_name = "METRIC.STATISTIC=LIMIT")]
    pub(crate) budgets: Vec<String>,
    /// How many moves to time for each row [default: 20 to 1000, fewer if they are large]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    pub(crate) samples: Option<u64>,
    /// The first seed
    #[arg(long, value_name = "S", default_value_t)]
    seed: u64,
}

/// Adds a flag for each axis of each protocol's benchmark.
pub(crate) fn add_axes(mut command: clap::Command, registry: &Registry) -> clap::Command {
    for (protocol, bench) in registry.benchmarks() {
        for axis in bench.axes {
            if command.get_arguments().any(|other| other.get_long() == Some(axis.term.name)) {
                continue;
            }
            let defaults =
                Vec::from_iter(axis.defaults.iter().map(|value| written(axis, *value))).join(",");
            let flag = Arg::new(axis.term.name)
                .long(axis.term.name)
                .value_name(if axis.is_time { "DURATION,…" } else { "N,…" })
                .value_delimiter(',')
                .action(ArgAction::Append)
                .help(format!("{} [default: {defaults}]", axis.term.about))
                .help_heading(protocol.catalog.name);
            command = command.arg(flag);
        }
    }
    command
}

fn written(axis: &Axis, value: u64) -> String {
    if axis.is_time {
        humantime::format_duration(Duration::from_micros(value)).to_string()
    } else {
        value.to_string()
    }
}

/// The values of an axis, in order.
fn values(axis: &Axis, matches: &ArgMatches, defaults: Vec<u64>) -> Result<Vec<u64>, Error> {
    let Some(given) = matches.get_many::<String>(axis.term.name) else {
        return Ok(defaults);
    };
    let (least, most) = axis.range;
    let read = |text: &String| {
        let value = match axis.is_time {
            true => Setting::parse_duration(text).map(|time| time.as_micros() as u64),
            // `1,000` would otherwise be read as 1 and 0.
            false => text
                .trim()
                .parse()
                .ok()
                .filter(|_| text.trim() == "0" || !text.trim().starts_with('0')),
        };
        value.filter(|value| (least..=most).contains(value)).ok_or_else(|| {
            let [least, most] = [least, most].map(|value| written(axis, value));
            Error::new(format!("--{} takes values from {least} to {most} with commas between them, and not `{text}`", axis.term.name))
        })
    };
    let values = given.map(read).collect::<Result<std::collections::BTreeSet<_>, _>>()?;
    Ok(values.into_iter().collect())
}

fn budget(text: &str, metrics: &[Metric]) -> Result<Budget, Error> {
    let refuse = |why: &str| Error::new(format!("the budget `{text}` {why}"));
    let (name, limit) =
        text.split_once('=').ok_or_else(|| refuse("should look like move.p99=500ms"))?;
    let (name, statistic) = name.split_once('.').unwrap_or(("move", name));
    let metric = metrics.iter().find(|metric| same_name(metric.term.name, name));
    let metric = *metric.ok_or_else(|| {
        Error::unknown("metric", name, metrics.iter().map(|metric| metric.term.name))
    })?;
    let position = Spread::STATISTICS.iter().position(|other| same_name(other, statistic));
    let statistic =
        position.ok_or_else(|| Error::unknown("statistic", statistic, Spread::STATISTICS))?;
    let limit = match metric.is_time {
        true => Setting::parse_duration(limit)
            .map(|time| time.as_micros() as f64 / 1000.0)
            .ok_or_else(|| refuse("needs a duration, such as 500ms")),
        false => limit
            .trim()
            .parse()
            .ok()
            .filter(|limit: &f64| limit.is_finite() && *limit >= 0.0)
            .ok_or_else(|| refuse("needs a number")),
    };
    Ok(Budget { metric, statistic, limit: limit? })
}

type Timed<'a> = (&'a Definition, AnyBenchmark);

/// Work whose input is all good.
pub(crate) struct Sweeps<'a> {
    timing: &'a Timing,
    pub(crate) overrides: Overrides,
    /// With no measurement yet.
    pub(crate) latencies: Latencies,
    /// The sweep, the values and the variant of each row.
    pub(crate) rows: Vec<Row<'a>>,
}

/// The values of the axis at this position, if none are given.
type Defaults = fn(usize, &Axis) -> Vec<u64>;

type Row<'a> = (usize, &'a Definition, Vec<u64>, Variant);

impl Timing {
    /// The protocols that are named, or else those that `profile` and the given axes fit.
    fn protocols<'a>(
        registry: &'a Registry,
        names: &[String],
        profile: Option<&Profile>,
        matches: &ArgMatches,
    ) -> Result<Vec<Timed<'a>>, Error> {
        let all = registry.benchmarks().flat_map(|(_, bench)| bench.axes);
        let given: Vec<_> =
            all.map(|axis| axis.term.name).filter(|name| matches.contains_id(name)).collect();
        let has = |(_, bench): &Timed<'_>, name: &str| {
            bench.axes.iter().any(|axis| axis.term.name == name)
        };
        let mut chosen: Vec<_> = registry.benchmarks().collect();
        if names.is_empty() {
            chosen.retain(|timed| given.is_empty() || given.iter().any(|name| has(timed, name)));
            let is_covered = |(protocol, _): &Timed<'_>| {
                profile.is_none_or(|profile| {
                    kinds(protocol).iter().all(|kind| profile.of(kind).is_ok())
                })
            };
            if given.is_empty() && chosen.iter().any(is_covered) {
                chosen.retain(is_covered);
            }
        } else {
            let named = names.iter().map(|name| Ok(registry.named(name)?.design()?.catalog.name));
            let named = named.collect::<Result<Vec<_>, Error>>()?;
            if let Some(name) = named
                .iter()
                .find(|name| chosen.iter().all(|(protocol, _)| protocol.catalog.name != **name))
            {
                return Err(Error::new(format!("{name} has no benchmark")));
            }
            chosen.retain(|(protocol, _)| named.contains(&protocol.catalog.name));
        }
        match given.iter().find(|name| !chosen.iter().any(|timed| has(timed, name))) {
            Some(name) => {
                Err(Error::new(format!("--{name} applies to none of the protocols that are timed")))
            }
            None => Ok(chosen),
        }
    }

    /// Every combination of values, in each variant, for the protocols of these `names`.
    pub(crate) fn plan<'a>(
        &'a self,
        registry: &'a Registry,
        names: &[String],
        changes: &Changes,
        matches: &ArgMatches,
    ) -> Result<Sweeps<'a>, Error> {
        self.plan_with(registry, names, changes, matches, |_, axis| axis.defaults.to_vec())
    }

    pub(crate) fn plan_with<'a>(
        &'a self,
        registry: &'a Registry,
        names: &[String],
        changes: &Changes,
        matches: &ArgMatches,
        defaults: Defaults,
    ) -> Result<Sweeps<'a>, Error> {
        let given = self.profile.as_deref().map(Profile::read).transpose()?;
        if let Some(profile) = &given {
            profile.refuse_unknown(&Vec::from_iter(
                registry.benchmarks().flat_map(|(protocol, _)| kinds(protocol).iter().copied()),
            ))?;
        }
        let overrides = changes.overrides();
        refuse_unknown_changes(registry, &overrides)?;
        let (mut sweeps, mut rows, mut lacking) = (Vec::new(), Vec::new(), None);
        for (protocol, bench) in Self::protocols(registry, names, given.as_ref(), matches)? {
            if let Some(why) = overrides.lacking(&protocol.catalog) {
                match names.is_empty() {
                    true => lacking = Some(why),
                    false => return Err(Error::new(why)),
                }
                continue;
            }
            let profile =
                given.clone().map_or_else(|| bundled(protocol.store.constants().name), Ok)?;
            kinds(protocol).iter().try_for_each(|kind| profile.of(kind).map(drop))?;
            let both = &Variant::ALL[..if bench.times_both_variants { 2 } else { 1 }];
            let variants = overrides.variant.map_or(both.to_vec(), |variant| vec![variant]);
            for point in points(bench.axes, matches, defaults)? {
                rows.extend(
                    variants
                        .iter()
                        .map(|variant| (sweeps.len(), protocol, point.clone(), *variant)),
                );
            }
            let (catalog, metrics) = (protocol.catalog, protocol.metrics());
            sweeps.push(Sweep {
                catalog,
                axes: bench.axes,
                metrics,
                profile,
                measurements: Vec::new(),
            });
        }
        if sweeps.is_empty() {
            return Err(Error::new(format!(
                "there is nothing to time: {}",
                lacking.unwrap_or("no protocol has a benchmark".into())
            )));
        }
        let metrics: Vec<_> = sweeps.iter().flat_map(|sweep| sweep.metrics.clone()).collect();
        let budgets =
            self.budgets.iter().map(|text| budget(text, &metrics)).collect::<Result<_, _>>()?;

        let latencies =
            Latencies { sweeps, budgets, flags: changes.flags(), is_interrupted: false };
        Ok(Sweeps { timing: self, overrides, latencies, rows })
    }
}

impl Sweeps<'_> {
    /// If it is interrupted, it keeps the combinations that it has timed in every variant.
    pub(crate) fn measure(self, deadline: &Deadline) -> Result<Latencies, Error> {
        let Sweeps { timing: &Timing { seed, samples, .. }, overrides, mut latencies, rows } = self;
        let progress = Progress::new(Some(rows.len() as u64), "rows");
        let time = |(sweep, definition, values, variant): &Row<'_>| {
            let mut overrides = overrides.clone();
            overrides.variant = Some(*variant);
            let (profile, overrides) = (&latencies.sweeps[*sweep].profile, &overrides);
            let request = Request { values, overrides, profile, seed, samples, deadline };
            measure(definition, &request).inspect(|_| progress.advance())
        };
        let mut timed = rows.par_iter().with_max_len(1).map(time).collect::<Vec<_>>().into_iter();
        for point in rows.chunk_by(|a, b| (a.0, &a.2) == (b.0, &b.2)) {
            let variants = Vec::from_iter(timed.by_ref().take(point.len()));
            match variants.into_iter().collect::<Result<Vec<_>, _>>() {
                Ok(variants) => latencies.sweeps[point[0].0].measurements.extend(variants),
                Err(_) if deadline.is_interrupted() => latencies.is_interrupted = true,
                Err(error) => return Err(error),
            }
        }
        latencies.sweeps.retain(|sweep| !sweep.measurements.is_empty());
        Ok(latencies)
    }
}

/// The kinds of request in a protocol's store.
fn kinds(protocol: &Definition) -> &'static [&'static str] {
    protocol.store.constants().kinds
}

fn bundled(store: &str) -> Result<Profile, Error> {
    let text = bundled_profile(store).ok_or_else(|| {
        Error::new(format!("no profile is bundled for {store}; give one with --profile"))
    })?;
    Profile::parse(&format!("{store} (bundled)"), text)
}

/// Every combination of the axes' values. The first axis varies fastest.
fn points(axes: &[Axis], matches: &ArgMatches, defaults: Defaults) -> Result<Vec<Vec<u64>>, Error> {
    let mut points = vec![Vec::new()];
    for (position, axis) in axes.iter().enumerate() {
        let values = values(axis, matches, defaults(position, axis))?;
        if points.len() * values.len() > MAX_POINTS {
            return Err(Error::new(format!(
                "a sweep has at most {MAX_POINTS} combinations of values"
            )));
        }
        let longer = values
            .iter()
            .flat_map(|value| points.iter().map(|point| [point, &[*value][..]].concat()));
        points = longer.collect();
    }
    Ok(points)
}
