//! Finding out which calls do anything, by running each alone.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use reparent_apps::digest::Digest;
use reparent_checker::Coverage;
use reparent_checker::{Options, is_placeholder};
use reparent_postgres::Loaded;
use reparent_scenarios::Error;

use super::calls::{Argument, Call, Names};
use crate::backend::Instance;
use crate::output::Progress;

/// The calls that are worth a race.
#[derive(Default)]
pub(super) struct Probed {
    /// Those that succeed alone, and write if any call of their operation does.
    pub(super) working: Vec<Call>,
    /// The rows that each of those changes.
    pub(super) rows: BTreeMap<Call, BTreeSet<Digest>>,
    /// Those that do not, but may in a race.
    pub(super) idle: Vec<Call>,
    /// Those that violate a property alone.
    pub(super) violating: Vec<Call>,
    /// Those that have had no verdict, and why.
    pub(super) undecided: Vec<(Call, String)>,
    /// What these calls leave out or fail to test, a sentence each.
    pub(super) bounds: Vec<String>,
}

#[derive(Clone, PartialEq)]
enum Effect {
    /// With whether `tree` then has the fresh name, as anything but a parent.
    Writes {
        keeps_fresh_name: bool,
        rows: BTreeSet<Digest>,
    },
    Succeeds,
    Fails,
    Violates,
    /// The server cannot make sense of it, as of a word where a number belongs.
    Malformed(Error),
    Undecided(String),
}

/// The database that this thread works in.
pub(super) fn own_worker(workers: &[Mutex<Loaded>]) -> MutexGuard<'_, Loaded> {
    workers[rayon::current_thread_index().unwrap_or(0) % workers.len()].lock()
}

impl Probed {
    pub(super) fn of(
        calls: Vec<Call>,
        names: &Names,
        workers: &[Mutex<Loaded>],
        options: &Options,
    ) -> Result<Probed, Error> {
        let mut by_form = BTreeMap::<_, Vec<_>>::new();
        let progress = Progress::new(None, "calls alone");
        let alone = |call: &Call| {
            effect(names, call, &own_worker(workers), options).inspect(|_| progress.advance())
        };
        // The calls with a fresh name show which of the others are needless, and each call costs a process.
        let (mut open, mut later): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| call.arguments.contains(&Argument::Fresh(0)));
        while !open.is_empty() || !later.is_empty() {
            let effects: Vec<_> =
                open.par_iter().with_max_len(1).map(alone).collect::<Result<_, _>>()?;
            for (call, effect) in open.into_iter().zip(effects) {
                by_form.entry(call.form).or_default().push((call, effect));
            }
            let is_needed = |call: &Call| {
                by_form
                    .get(&call.form)
                    .is_none_or(|known| is_meaningful(names, &free_places(known), call))
            };
            open = later.drain(..).filter(is_needed).collect();
        }
        by_form.values_mut().for_each(|calls| calls.sort_by(|one, other| one.0.cmp(&other.0)));
        let mut probed = Probed::default();
        by_form.into_values().try_for_each(|calls| probed.add_operation(names, calls))?;
        Ok(probed)
    }

    fn add_operation(
        &mut self,
        names: &Names,
        mut calls: Vec<(Call, Effect)>,
    ) -> Result<(), Error> {
        let writes = calls.iter().any(|(_, effect)| matches!(effect, Effect::Writes { .. }));
        let free = free_places(&calls);
        calls.retain(|(call, _)| is_meaningful(names, &free, call));
        let form = &names.forms[calls[0].0.form];
        let places = Vec::from_iter(form.split(' ').filter(|word| is_placeholder(word)));
        self.bounds.extend(free.iter().map(|place| {
            format!("{} of `{form}` works with any word, and is given no node.", places[*place])
        }));
        if !writes && calls.iter().any(|(_, effect)| *effect == Effect::Succeeds) {
            self.bounds.push(format!(
                "No call of `{form}` changes a row. If one should, give it to an actor as an example."
            ));
        }
        let works = calls
            .iter()
            .any(|(_, effect)| matches!(effect, Effect::Writes { .. } | Effect::Succeeds));
        let mut left_out = Vec::new();
        for (call, effect) in calls {
            match effect {
                Effect::Malformed(error) if !works || names.examples.contains(&call) => {
                    return Err(error);
                }
                // The error may well be in the very statement that would write.
                Effect::Malformed(error) if !writes => {
                    self.undecided.push((call, error.to_string()))
                }
                Effect::Malformed(_) => left_out.push(names.line(&call)),
                Effect::Succeeds if writes => self.idle.push(call),
                Effect::Succeeds => self.working.push(call),
                Effect::Writes { rows, .. } => {
                    self.rows.insert(call.clone(), rows);
                    self.working.push(call);
                }
                Effect::Fails => self.idle.push(call),
                Effect::Violates => self.violating.push(call),
                Effect::Undecided(why) => self.undecided.push((call, why)),
            }
        }
        self.bounds.extend(left_out.first().map(|line| {
            format!("Calls of `{form}` whose SQL is malformed are left out, such as `{line}`.")
        }));
        Ok(())
    }
}

/// The arguments that are seen to take any word, by these `calls` of one operation. Each is a new node or a title.
fn free_places(calls: &[(Call, Effect)]) -> Vec<usize> {
    let shown = calls
        .iter()
        .filter(|(_, effect)| matches!(effect, Effect::Writes { keeps_fresh_name: true, .. }));
    let places = shown.filter_map(|(call, _)| {
        call.arguments.iter().positions(|it| *it == Argument::Fresh(0)).exactly_one().ok()
    });
    places.sorted().dedup().collect()
}

/// A node's name in a `free` place would be just another word.
fn is_meaningful(names: &Names, free: &[usize], call: &Call) -> bool {
    names.examples.contains(call)
        || free.iter().all(|place| call.arguments[*place] == Argument::Fresh(0))
}

fn effect(names: &Names, call: &Call, loaded: &Loaded, options: &Options) -> Result<Effect, Error> {
    if let Some(why) = options.deadline.why_over() {
        return Ok(Effect::Undecided(why.into()));
    }
    let scenario = names.scenario(&loaded.scenario().without_faults(), std::slice::from_ref(call));
    let loaded = loaded.for_scenario(&scenario)?;
    let screening = match loaded.screen(&Options { is_quick: true, ..options.clone() }, false) {
        Ok(screening) => screening,
        Err(error) => return Ok(Effect::Malformed(error)),
    };
    let (behaviour, fresh) = (loaded.behaviour(), names.word(Argument::Fresh(0)));
    Ok(match screening.coverage.cut_short.filter(|why| why != Coverage::QUICK) {
        _ if !screening.unexplained.is_empty() => Effect::Violates,
        Some(why) => Effect::Undecided(why),
        None if behaviour.succeeded.is_empty() => Effect::Fails,
        None if behaviour.committed.is_empty() => Effect::Succeeds,
        None => Effect::Writes {
            keeps_fresh_name: behaviour.values.iter().any(|it| it.contains(fresh))
                && !behaviour.parents.contains(fresh),
            rows: behaviour.rows,
        },
    })
}
