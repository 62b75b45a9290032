//! The flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use reparent_checker::Options;
use reparent_reports::{Detail, Format};
use reparent_scenarios::{Overrides, Variant};

use crate::memory;

pub(crate) fn formats() -> impl TypedValueParser<Value = Format> {
    one_of(Format::ALL, Format::name)
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find =
        move |given: String| all.into_iter().find(|it| name(*it) == given).ok_or("no such value");
    PossibleValuesParser::new(all.map(name)).try_map(find)
}

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// Files, folders, bundled names or protocols [default: all bundled scenarios]
    pub(crate) what: Vec<String>,
    /// Also runs the bundled scenarios that are marked slow
    #[arg(long)]
    pub(crate) slow: bool,
    /// Does the Ith of N shares of the work: scenarios for check, rules for mutate, seeds for simulate
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true)]
    pub(crate) shard: Shard,
}

impl Selection {
    /// All that these words name, for a command that has no shards and no `--slow`.
    pub(crate) fn of(what: &[String]) -> Selection {
        Selection { what: what.to_vec(), slow: true, shard: Shard::WHOLE }
    }
}

/// One share of the work, counted from 0, and the number of shares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shard(u64, u64);

impl Shard {
    pub(crate) const WHOLE: Shard = Shard(0, 1);

    /// Whether the piece of work with this `number` is this shard's.
    pub(crate) fn has(self, number: u64) -> bool {
        number % self.1 == self.0
    }

    /// Says of each piece of work in turn whether it is this shard's.
    pub(crate) fn dealer(self) -> impl FnMut() -> bool {
        let mut shares = (0..self.1).cycle();
        move || shares.next() == Some(self.0)
    }
}

impl From<Shard> for (u64, u64) {
    fn from(Shard(share, shares): Shard) -> Self {
        (share, shares)
    }
}

impl std::str::FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let given =
            text.split_once('/').and_then(|(share, shares)| number(share).zip(number(shares)));
        let given = given.filter(|(share, shares)| (1..=*shares).contains(share));
        given
            .map(|(share, shares)| Shard(share - 1, shares))
            .ok_or("a shard is I/N, with I from 1 to N")
    }
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Changes {
    /// Breaks a rule, keeping the expectations
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    without: Vec<String>,
    /// Turns on a repair or an alternative, or puts back a broken rule, keeping the expectations
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    with: Vec<String>,
    /// Runs this variant in place of each scenario's own
    #[arg(long, value_parser = one_of(Variant::ALL, Variant::name))]
    variant: Option<Variant>,
}

impl Changes {
    pub(crate) fn overrides(&self) -> Overrides {
        Overrides { variant: self.variant, without: self.without.clone(), with: self.with.clone() }
    }

    /// The flags as they would be typed again.
    pub(crate) fn flags(&self) -> Vec<String> {
        let variant = self.variant.map(|variant| ["--variant", variant.name()]);
        let without = self.without.iter().map(|rule| ["--without", rule]);
        let with = self.with.iter().map(|name| ["--with", name]);
        variant.into_iter().chain(without).chain(with).flatten().map(String::from).collect()
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct SearchFlags {
    /// Stops each scenario's search as inconclusive after this long, such as 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Stops each scenario's search as inconclusive after this many states
    #[arg(long, value_name = "N", default_value_t = Options::default().max_states)]
    max_states: u64,
    /// Stops a search as inconclusive when the process holds this much, such as 2GB [default: three quarters of what is available]
    #[arg(long, value_name = "SIZE", value_parser = memory::size)]
    max_memory: Option<bytesize::ByteSize>,
    /// Turns the reductions off. It is much slower, and changes no verdict
    #[arg(long)]
    no_reduce: bool,
}

/// A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
}

impl SearchFlags {
    pub(crate) fn options(&self) -> Options {
        let (memory, reduce) = (memory::limit(self.max_memory), !self.no_reduce);
        Options {
            timeout: self.timeout,
            max_states: self.max_states,
            memory,
            reduce,
            ..Options::default()
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Traces {
    /// Saves every violation in this folder [default: only unexpected ones, in `traces`]
    #[arg(long = "traces", value_name = "DIR")]
    pub(crate) folder: Option<PathBuf>,
    /// Prints every step of a violation, not only those that explain it
    #[arg(long)]
    all_steps: bool,
}

impl Traces {
    pub(crate) fn detail(&self) -> Detail {
        if self.all_steps { Detail::AllSteps } else { Detail::KeySteps }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Server {
    /// Runs scenarios of sql in a new database on this PostgreSQL [default: a throwaway server]
    #[arg(long, value_name = "SERVER")]
    pub(crate) on: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Warnings {
    /// Exits 1 if a pass may be hollow, as when an operation is refused in every run
    #[arg(long)]
    pub(crate) deny_warnings: bool,
}
