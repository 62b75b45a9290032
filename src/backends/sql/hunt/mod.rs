//! Racing every two calls of a team's operations, and then every three.

mod calls;
mod causes;
mod probe;

use std::collections::HashSet;

use itertools::Itertools;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use reparent_apps::digest::digest;
use reparent_checker::{Deadline, Model, Options, Screening};
use reparent_postgres::{CATALOG, Loaded, Plan};
use reparent_reports::views::hunt::pairs::Pairs;
use reparent_reports::views::hunt::{Hunt, Tried};
use reparent_scenarios::{Error, Expectation, Scenario, same_name};

use self::calls::{Call, Names};
use self::causes::Causes;
use self::probe::{Probed, own_worker};
use super::instance::load;
use crate::backend::Instance;
use crate::hunt::search::{HuntRequest, Hunter, search};

/// Each worker has a server of its own.
const MAX_WORKERS: usize = 8;

pub(crate) fn hunt(scenario: &Scenario, request: &HuntRequest<'_>) -> Result<Hunt, Error> {
    let HuntRequest { host, options, .. } = *request;
    let timed = options.deadline.within(request.time());
    let deadline = options.deadline.within(request.duration);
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
    let workers =
        (0..servers).into_par_iter().map(|_| load(&base, &host.until(&deadline)).map(Mutex::new));
    let workers: Vec<_> = workers.collect::<Result<_, _>>()?;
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
            let mut racer = Racer { names, workers, options, deadline, pairs, causes };
            racer.race(request, timed)?;
            let assumptions = racer.workers.into_iter().flat_map(|it| it.lock().assumptions(false));
            racer.pairs.assumptions.extend(assumptions.unique());
            (racer.causes.into_flaws(names, host, options), racer.pairs)
        }
    };
    Ok(request.conclude(CATALOG, flaws, Tried::Pairs(pairs)))
}

struct Racer<'a> {
    names: &'a Names,
    workers: Vec<Mutex<Loaded>>,
    options: &'a Options,
    /// It ends a screening, but not the search for the trace of a violation that has been seen.
    deadline: Deadline,
    pairs: Pairs,
    causes: Causes,
}

impl Racer<'_> {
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
        let screening = loaded
            .screen(&Options { deadline: self.deadline.clone(), ..self.options.clone() }, false)?;
        if !screening.unexplained.is_empty() {
            self.causes.note(calls, &loaded, &screening, self.options)?;
        } else if screening.coverage.cut_short.is_some() && self.deadline.is_over() {
            return Ok(None);
        }
        Ok(Some(screening))
    }

    fn group(&mut self, round: Vec<(Vec<Call>, Screening)>) {
        for (calls, Screening { coverage, unexplained, .. }) in round {
            let has_verdict = coverage.cut_short.is_none() || !unexplained.is_empty();
            // A search that has found one violation may still have missed another.
            let lines = || calls.iter().map(|call| self.names.line(call)).collect();
            self.pairs.unfinished.extend(coverage.cut_short.map(|why| (lines(), why)));
            if has_verdict && calls.len() == 2 {
                let counts = self.pairs.matrix.entry(cell(&calls)).or_default();
                counts.tried += 1;
                counts.violating += usize::from(!unexplained.is_empty());
            } else if has_verdict {
                self.pairs.triples_tried += usize::from(calls.len() == 3);
            }
        }
    }
}

/// The place of a pair in the matrix.
fn cell(pair: &[Call]) -> [usize; 2] {
    [pair[0].form.min(pair[1].form), pair[0].form.max(pair[1].form)]
}
