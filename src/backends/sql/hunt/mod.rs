//! Racing every two calls of a team's operations, and then every three.

mod calls;
mod causes;
mod probe;

use std::collections::HashSet;
use std::time::Instant;

use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use reparent_checker::{Model, Options};
use reparent_postgres::{Host, Plan};
use reparent_reports::views::races::Races;
use reparent_scenarios::{Error, Overrides, Scenario};

use self::calls::{Call, Names};
use self::causes::Causes;
use self::probe::Probed;
use crate::backend::{HuntLength, Limits};
use crate::backends::sql::trial::Trial;
use crate::output::Progress;

/// Each worker has a server of its own.
const MAX_WORKERS: usize = 8;

pub(crate) fn hunt(
    scenario: &Scenario,
    HuntLength { time, finishes_pairs, cases }: HuntLength,
    host: &Host,
    options: &Options,
) -> Result<Races, Error> {
    let for_triples =
        Limits { options: options.clone(), deadline: Instant::now().checked_add(time) };
    let deadline = for_triples.deadline.filter(|_| !finishes_pairs);
    let for_pairs = Limits { deadline, ..for_triples.clone() };
    let mut base = scenario.unpinned();
    (base.actors, base.title) = (Vec::new(), None);

    let servers = if host.is_given() { 1 } else { rayon::current_num_threads().min(MAX_WORKERS) };
    let workers: Vec<_> =
        (0..servers).into_par_iter().map(|_| Trial::load(&base, host)).collect::<Result<_, _>>()?;
    let tree = match workers[0].0.tree()? {
        Ok(tree) => tree,
        Err(why) => {
            return Ok(Races {
                unfinished: vec![(vec!["the setup".into()], why)],
                ..Races::default()
            });
        }
    };
    let names = Names::new(&Plan::new(&scenario.unpinned(), &Overrides::default())?, &tree)?;
    let races =
        Races { operations: names.forms.clone(), nodes: names.node_count(), ..Races::default() };
    let hunt = Hunt { names, workers, races: races.into(), causes: Causes::default() };
    hunt.search(cases, &for_pairs, &for_triples)?;

    let Hunt { names, workers, races, causes } = hunt;
    let mut races = races.into_inner();
    races.assumptions.extend(workers.iter().flat_map(|it| it.0.assumptions(false)).unique());
    drop(workers);
    let flaws = causes.into_flaws(&names, host, &Limits { deadline: None, ..for_pairs });
    Ok(Races { flaws, is_interrupted: options.stop.is_requested(), ..races })
}

struct Hunt {
    names: Names,
    workers: Vec<Trial>,
    races: Mutex<Races>,
    causes: Causes,
}

impl Hunt {
    fn search(&self, cases: usize, for_pairs: &Limits, for_triples: &Limits) -> Result<(), Error> {
        let names = &self.names;
        let probed =
            Probed::of(names, &self.workers[0], &Limits { deadline: None, ..for_pairs.clone() })?;
        self.races.lock().assumptions.clone_from(&probed.bounds);
        let undecided = probed.undecided.iter().unique_by(|(call, _)| call.form);
        self.races
            .lock()
            .unfinished
            .extend(undecided.map(|(call, why)| (vec![names.line(call)], why.clone())));
        self.race(names.groups(&probed.violating, 1), None, for_pairs)?;

        let all = [&probed.working[..], &probed.idle].concat();
        let mut count = 0;
        for pair in names.groups(&all, 2) {
            self.races.lock().matrix.entry(cell(&pair)).or_default().pairs += 1;
            count += 1;
        }
        let idle = HashSet::<&Call>::from_iter(&probed.idle);
        // A call that does nothing alone seldom does in a race, so groups with such a call come later.
        let in_order = |size| {
            let has_idle =
                |group: &Vec<Call>| group.iter().any(|call| idle.contains(&call.numbered(0)));
            names.alike_last(
                names
                    .groups(&probed.working, size)
                    .chain(names.groups(&all, size).filter(has_idle)),
            )
        };
        self.race(in_order(2).take(cases), Some(count.min(cases)), for_pairs)?;
        let mut triples = in_order(3);
        self.race(triples.by_ref().take(cases.saturating_sub(count)), None, for_triples)?;
        self.races.lock().has_tried_all_triples =
            !for_triples.is_over() && triples.next().is_none();
        Ok(())
    }

    fn race(
        &self,
        groups: impl Iterator<Item = Vec<Call>> + Send,
        count: Option<usize>,
        limits: &Limits,
    ) -> Result<(), Error> {
        self.share_out(groups, count, limits, &|worker, calls| {
            let trial = worker.with(&self.names.scenario(worker.scenario(), &calls))?;
            let screening = trial.screen(limits, false)?;
            let violates = !screening.unexplained.is_empty();
            if violates {
                self.causes.note(&calls, &trial, &screening, limits)?;
            }
            let races = &mut *self.races.lock();
            match (screening.coverage.cut_short, calls.len()) {
                (Some(_), _) if !violates && limits.is_over() => {}
                (Some(why), _) if !violates => {
                    races
                        .unfinished
                        .push((calls.iter().map(|call| self.names.line(call)).collect(), why));
                }
                (_, 2) => {
                    let counts = races.matrix.entry(cell(&calls)).or_default();
                    (counts.tried, counts.violating) =
                        (counts.tried + 1, counts.violating + usize::from(violates));
                }
                (_, size) => races.triples_tried += usize::from(size == 3),
            }
            Ok(())
        })
    }

    /// Gives each group to the next worker that is free, until the time is over or one fails.
    fn share_out(
        &self,
        groups: impl Iterator<Item = Vec<Call>> + Send,
        count: Option<usize>,
        limits: &Limits,
        work: &(impl Fn(&Trial, Vec<Call>) -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        let (groups, progress) =
            (Mutex::new(Some(groups)), Progress::new(count.map(|it| it as u64), "scenarios"));
        self.workers.par_iter().with_max_len(1).try_for_each(|worker| {
            let next = || groups.lock().as_mut().filter(|_| !limits.is_over())?.next();
            let done = std::iter::from_fn(next)
                .try_for_each(|group| work(worker, group).inspect(|()| progress.advance()));
            done.inspect_err(|_| *groups.lock() = None)
        })
    }
}

/// The place of a pair in the matrix.
fn cell(pair: &[Call]) -> [usize; 2] {
    [pair[0].form.min(pair[1].form), pair[0].form.max(pair[1].form)]
}
