//! Racing every two calls of a team's operations, and then every three.

mod calls;
mod causes;
mod probe;
mod promising;

use std::collections::BTreeMap;
use std::collections::HashSet;

use itertools::Itertools;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use reparent_apps::digest::digest;
use reparent_checker::Coverage;
use reparent_checker::{Deadline, Model, Options, Screening};
use reparent_postgres::{CATALOG, Loaded, Plan};
use reparent_reports::views::hunt::pairs::Pairs;
use reparent_reports::views::hunt::{Hunt, Tried};
use reparent_scenarios::{Error, Expectation, Scenario, same_name};

use self::calls::{Call, Names};
use self::causes::Causes;
use self::probe::{Probed, own_worker};
use self::promising::promising;
use super::instance::load;
use crate::backend::Instance;
use crate::hunt::search::{HuntRequest, Hunter, search};
use crate::output::Progress;

/// Each worker has a server of its own.
const MAX_WORKERS: usize = 8;

pub(crate) fn hunt(scenario: &Scenario, request: &HuntRequest<'_>) -> Result<Hunt, Error> {
    let HuntRequest { host, options, .. } = *request;

    let end = options.deadline.within(request.duration);
    // The last tenth of the time is for leaving lines out of the setups of the flaws.
    let deadline = options.deadline.within(
        request
            .duration
            .filter(|_| !scenario.setup.is_empty())
            .map(|time| time - time / 10)
            .or(request.duration),
    );
    let timed = deadline.within(request.time());
    let plan = Plan::new(&scenario.unpinned(), &request.overrides)?;
    let mut base = Scenario { actors: Vec::new(), title: None, ..scenario.unpinned() };
    for ignored in request.not_hunted(plan.spec.properties.iter().map(|it| &*it.name))? {
        base.expect.retain(|(name, _)| !same_name(&name.value, ignored));
        base.expect.push((ignored.into(), Expectation::Ignored));
    }
    // No generated call asserts a result. And what `--property` names is hunted, even if the file ignores it.
    let hunted =
        request.properties.iter().map(String::as_str).chain([reparent_scenarios::RESULTS.name]);
    base.expect.retain(|(name, _)| !hunted.clone().any(|other| same_name(&name.value, other)));
    let servers = if host.is_given() { 1 } else { rayon::current_num_threads().min(MAX_WORKERS) };
    let loading = Progress::new(Some(servers as u64), "servers loaded");
    let workers = (0..servers).into_par_iter().map(|_| {
        load(&base, &host.until(&deadline)).inspect(|_| loading.advance()).map(Mutex::new)
    });
    let workers: Vec<_> = workers.collect::<Result<_, _>>()?;
    drop(loading);
    let tree = workers[0].lock().tree()?;
    let (flaws, pairs) = match tree {
        Err(why) => (
            Vec::new(),
            Pairs { unfinished: vec![(vec!["the setup".into()], why)], ..Pairs::default() },
        ),
        Ok(tree) => {
            let names = &Names::new(&plan, &tree)?;
            let pairs = Pairs {
                operations: names.forms.clone(),
                nodes: names.node_count(),
                ..Pairs::default()
            };
            let causes = Causes::default();
            let mut racer = Racer {
                names,
                workers,
                options,
                deadline,
                is_quick: false,
                pairs,
                verdicts: BTreeMap::new(),
                causes,
            };
            racer.race(request, timed)?;
            racer.count_verdicts();
            let assumptions = racer.workers.into_iter().flat_map(|it| it.lock().assumptions(false));
            racer.pairs.assumptions.extend(assumptions.unique());
            (
                racer.causes.into_flaws(
                    names,
                    &host.until(&end),
                    &Options { deadline: end, ..options.clone() },
                ),
                racer.pairs,
            )
        }
    };
    Ok(request.conclude(CATALOG, flaws, Tried::Pairs(pairs)))
}

struct Racer<'a> {
    names: &'a Names,
    workers: Vec<Mutex<Loaded>>,
    options: &'a Options,
    /// It ends a screening. The trace of a violation that has been seen is still made.
    deadline: Deadline,
    is_quick: bool,
    pairs: Pairs,
    /// For each group of calls: whether it violates a property, and why its check has not ended.
    verdicts: BTreeMap<Vec<Call>, (bool, Option<String>)>,
    causes: Causes,
}

impl Racer<'_> {
    fn count_verdicts(&mut self) {
        for (calls, (violates, cut_short)) in std::mem::take(&mut self.verdicts) {
            let has_verdict = cut_short.is_none() || violates;
            // A search that has found one violation may still have missed another.
            let lines = || calls.iter().map(|call| self.names.line(call)).collect();
            self.pairs.unfinished.extend(cut_short.map(|why| (lines(), why)));
            if has_verdict && calls.len() == 2 {
                let counts = self.pairs.matrix.entry(cell(&calls)).or_default();
                counts.tried += 1;
                counts.violating += usize::from(violates);
            } else if has_verdict {
                self.pairs.triples_tried += usize::from(calls.len() == 3);
            }
        }
    }

    /// The triples end at the `timed` deadline, and so do the pairs if the user has given the time.
    fn race(&mut self, request: &HuntRequest<'_>, timed: Deadline) -> Result<(), Error> {
        let names = self.names;
        let calls = request.allowed(names.calls()?, |call| names.line(call))?;
        let mut probed = Probed::of(
            calls,
            names,
            &self.workers,
            &Options { deadline: self.deadline.clone(), ..self.options.clone() },
        )?;
        if request.seed != 0 {
            probed.working.shuffle(&mut rand_pcg::Pcg64Mcg::seed_from_u64(request.seed));
        }
        let undecided = probed.undecided.iter().unique_by(|(call, _)| call.form);
        self.pairs.unfinished =
            undecided.map(|(call, why)| (vec![names.line(call)], why.clone())).collect();
        self.pairs.assumptions.clone_from(&probed.bounds);
        let all = [&probed.working[..], &probed.idle].concat();
        let is_own = |group: &Vec<Call>| request.shard.has(digest(group) as u64);
        for pair in names.groups(&all, 2).filter(is_own) {
            self.pairs.matrix.entry(cell(&pair)).or_default().pairs += 1;
        }
        let idle = HashSet::<&Call>::from_iter(&probed.idle);
        // A call that does nothing alone seldom does in a race, so groups with such a call come later.
        let in_order = |size| {
            let has_idle =
                |group: &Vec<Call>| group.iter().any(|call| idle.contains(&call.numbered(0)));
            let later = names.groups(&all, size).filter(has_idle);
            names
                .alike_last(names.groups(&probed.working, size).chain(later).filter(is_own))
                .map(Ok)
        };
        let (count, cases) = (self.pairs.total().pairs, request.cases.unwrap_or(usize::MAX));

        // A number of cases is to be checked to the end in any case.
        self.is_quick = request.cases.is_none();
        if self.is_quick {
            let first = names
                .groups(&probed.violating, 1)
                .chain(promising(names.groups(&probed.working, 2).filter(is_own), &probed.rows))
                .collect_vec();
            let count = first.len();
            search(self, first.into_iter().map(Ok), Some(count))?;
            self.is_quick = false;
        }
        search(self, names.groups(&probed.violating, 1).map(Ok), None)?;
        search(self, in_order(2).take(cases), Some(count.min(cases)))?;
        if !request.only_pairs {
            let mut triples = in_order(3);
            self.deadline = timed;
            search(self, triples.by_ref().take(cases.saturating_sub(count)), None)?;
            self.pairs.has_tried_all_triples = !self.deadline.is_over() && triples.next().is_none();
        }
        Ok(())
    }
}

impl Hunter for Racer<'_> {
    type Case = Vec<Call>;

    fn deadline(&self) -> &Deadline {
        &self.deadline
    }

    /// A violation gets its trace at once, since this worker now knows the states on the way.
    fn screen(&self, calls: &Vec<Call>) -> Result<Option<Screening>, Error> {
        let worker = own_worker(&self.workers);
        if self.deadline.is_over() {
            return Ok(None);
        }
        let loaded = worker.for_scenario(&self.names.scenario(worker.scenario(), calls))?;
        let options = &Options {
            deadline: self.deadline.clone(),
            is_quick: self.is_quick,
            ..self.options.clone()
        };
        let screening = loaded.screen(options, self.is_quick)?;
        if !screening.unexplained.is_empty() {
            self.causes.note(calls, &loaded, &screening, options)?;
        } else if screening.coverage.cut_short.is_some() && self.deadline.is_over() {
            return Ok(None);
        }
        Ok(Some(screening))
    }

    fn group(&mut self, round: Vec<(Vec<Call>, Screening)>) {
        for (calls, Screening { coverage, unexplained, .. }) in round {
            self.pairs.quick_looks += usize::from(self.is_quick && calls.len() == 2);
            if !unexplained.is_empty() || coverage.cut_short.as_deref() != Some(Coverage::QUICK) {
                let (violates, cut_short) = self.verdicts.entry(calls).or_default();
                (*violates, *cut_short) = (
                    *violates || !unexplained.is_empty(),
                    coverage
                        .cut_short
                        .map(|why| if self.is_quick { Coverage::QUICK.into() } else { why }),
                );
            }
        }
    }
}

/// The place of a pair in the matrix.
fn cell(pair: &[Call]) -> [usize; 2] {
    [pair[0].form.min(pair[1].form), pair[0].form.max(pair[1].form)]
}
