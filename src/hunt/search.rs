//! What a hunt is asked for, and its loop.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rayon::prelude::*;
use reparent_checker::{Deadline, Options, Screening};
use reparent_postgres::Host;
use reparent_reports::views::hunt::{Flaw, Hunt, Tried};
use reparent_scenarios::{Catalog, Error, Overrides, refuse_unknown, same_name};

use crate::flags::Shard;
use crate::output::Progress;

/// The cases of a round are screened together, against the flaws of earlier rounds. So what is
/// found does not depend on the threads.
const ROUND: usize = 32;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);

/// The flags of `hunt`.
pub struct HuntRequest<'a> {
    pub(crate) properties: &'a [String],
    pub(crate) avoid: &'a [String],
    pub(crate) cases: Option<usize>,
    pub(crate) duration: Option<Duration>,
    pub(crate) only_pairs: bool,
    pub(crate) seed: u64,
    pub(crate) shard: Shard,
    pub(crate) overrides: Overrides,
    pub(crate) host: &'a Host,
    pub(crate) options: &'a Options,
}

impl HuntRequest<'_> {
    /// How long it goes on, unless a number of cases ends it.
    pub(crate) fn time(&self) -> Option<Duration> {
        self.duration.or((self.cases.is_none() && !self.only_pairs).then_some(DEFAULT_DURATION))
    }

    /// Those of `all` the properties that `--property` leaves out.
    pub(crate) fn not_hunted<'a>(
        &self,
        all: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Vec<&'a str>, Error> {
        refuse_unknown("property", self.properties, all.clone())?;
        let is_hunted = |name: &&str| self.properties.iter().any(|it| same_name(it, name));
        Ok(all.filter(|name| !self.properties.is_empty() && !is_hunted(name)).collect())
    }

    /// Those of `all` whose `lines` have no operation that `--avoid` names. A `;` separates the lines.
    pub(crate) fn allowed<T>(
        &self,
        mut all: Vec<T>,
        lines: impl Fn(&T) -> String,
    ) -> Result<Vec<T>, Error> {
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_lowercase));
        let has = |one: &T, start: &str| {
            lines(one).split(';').any(|line| words(line).starts_with(&words(start)))
        };
        if let Some(idle) = self.avoid.iter().find(|start| !all.iter().any(|one| has(one, start))) {
            return Err(Error::new(format!(
                "--avoid: no generated operation begins with `{idle}`"
            )));
        }
        all.retain(|one| !self.avoid.iter().any(|start| has(one, start)));
        if all.is_empty() {
            Err(Error::new("--avoid leaves no operation to generate"))
        } else {
            Ok(all)
        }
    }

    pub(crate) fn conclude(&self, catalog: Catalog, flaws: Vec<Flaw>, tried: Tried) -> Hunt {
        let (properties, avoided) = (self.properties.into(), self.avoid.into());
        Hunt {
            catalog,
            flaws,
            tried,
            properties,
            avoided,
            shard: self.shard.into(),
            is_interrupted: self.options.deadline.is_interrupted(),
        }
    }
}

pub(crate) trait Hunter: Sync {
    /// A generated scenario, or what stands for one.
    type Case: Sync;

    /// No round but the first begins after this.
    fn deadline(&self) -> &Deadline;

    /// Searches a case for violations. `None` if it is left untried.
    fn screen(&self, case: &Self::Case) -> Result<Option<Screening>, Error>;

    /// Counts the cases of a round, and puts their violations under causes.
    fn group(&mut self, round: Vec<(Self::Case, Screening)>);
}

/// Has `hunter` go through `cases`, of which there are so many if the `count` is known.
pub(crate) fn search<H: Hunter>(
    hunter: &mut H,
    cases: impl Iterator<Item = Result<H::Case, Error>>,
    count: Option<usize>,
) -> Result<(), Error> {
    let progress = Progress::new(count.map(|count| count as u64), "scenarios");
    for round in &cases.chunks(ROUND) {
        let round: Vec<_> = round.try_collect()?;
        let screen = |case| hunter.screen(case).inspect(|_| progress.advance());
        // The threads take the cases in order, since the most promising come first.
        let screened =
            round.iter().enumerate().par_bridge().map(|(index, case)| (index, screen(case)));
        let screened: Vec<_> = screened.collect::<BTreeMap<_, _>>().into_values().try_collect()?;
        hunter.group(
            round.into_iter().zip(screened).filter_map(|(case, it)| Some((case, it?))).collect(),
        );
        if hunter.deadline().is_over() {
            break;
        }
    }
    Ok(())
}
