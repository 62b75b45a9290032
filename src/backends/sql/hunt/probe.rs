//! Finding out which calls do anything, by running each alone.

use std::collections::BTreeMap;

use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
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
        let progress = Progress::new(Some(calls.len() as u64), "calls alone");
        let alone = |call| {
            effect(names, call, &own_worker(workers), options).inspect(|_| progress.advance())
        };
        let effects: Vec<_> = calls.par_iter().map(alone).collect::<Result<_, _>>()?;
        for (call, effect) in calls.into_iter().zip(effects) {
            by_form.entry(call.form).or_default().push((call, effect));
        }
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
        // Such an argument is a new node or a title, and a node's name there would be just another word.
        let takes_any_word = |place: &usize| {
            let is_shown = |(call, effect): &(Call, Effect)| {
                let fresh = call.arguments.iter().positions(|it| *it == Argument::Fresh(0));
                *effect == Effect::Writes { keeps_fresh_name: true } && fresh.eq([*place])
            };
            calls.iter().any(is_shown)
        };
        let free = Vec::from_iter((0..calls[0].0.arguments.len()).filter(takes_any_word));
        calls.retain(|(call, _)| {
            names.examples.contains(call)
                || free.iter().all(|place| call.arguments[*place] == Argument::Fresh(0))
        });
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
                Effect::Writes { .. } | Effect::Succeeds => self.working.push(call),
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

fn effect(names: &Names, call: &Call, loaded: &Loaded, options: &Options) -> Result<Effect, Error> {
    if let Some(why) = options.deadline.why_over() {
        return Ok(Effect::Undecided(why.into()));
    }
    let scenario = names.scenario(&loaded.scenario().without_faults(), std::slice::from_ref(call));
    let loaded = loaded.for_scenario(&scenario)?;
    let screening = match loaded.screen(options, false) {
        Ok(screening) => screening,
        Err(error) => return Ok(Effect::Malformed(error)),
    };
    let (behaviour, fresh) = (loaded.behaviour(), names.word(Argument::Fresh(0)));
    Ok(match screening.coverage.cut_short {
        _ if !screening.unexplained.is_empty() => Effect::Violates,
        Some(why) => Effect::Undecided(why),
        None if behaviour.succeeded.is_empty() => Effect::Fails,
        None if behaviour.committed.is_empty() => Effect::Succeeds,
        None => Effect::Writes {
            keeps_fresh_name: behaviour.values.iter().any(|it| it.contains(fresh))
                && !behaviour.parents.contains(fresh),
        },
    })
}
