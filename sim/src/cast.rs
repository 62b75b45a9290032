//! Who takes part in a run, and what each is to do.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use reparent_model::runner::Line;
use reparent_model::{Call, Plan, Protocol};
use siphasher::sip128::{Hasher128, SipHasher13};

/// Every process of a run. A shrunk run has the same roles, with less to do.
pub(crate) type Cast<P> = Arc<[Role<<P as Protocol>::Op>]>;

#[derive(Clone, Debug)]
pub(crate) struct Role<Op> {
    pub(crate) name: String,
    /// The position in the scenario of the actor that it is a copy of.
    pub(crate) actor: usize,
    pub(crate) script: Script<Op>,
}

#[derive(Clone, Debug)]
pub(crate) enum Script<Op> {
    Once(Vec<Cue<Op>>),
    /// Its actor's beats, for as long as the run is sustained, and at most so many times.
    Repeats(u64),
    Daemon(Arc<Call<Op>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Cue<Op> {
    /// When it began in an earlier run, which this one is to follow.
    pub(crate) at: Option<Duration>,
    pub(crate) task: Task<Op>,
}

#[derive(Clone, Debug)]
pub(crate) enum Task<Op> {
    Run(Arc<Call<Op>>),
    After(usize),
    Restart,
    Wait(Duration),
}

impl<Op> Role<Op> {
    pub(crate) fn is_daemon(&self) -> bool {
        matches!(self.script, Script::Daemon(_))
    }
}

/// The cast as the scenario has it.
pub(crate) fn of<P: Protocol>(plan: &Plan<P>) -> Cast<P> {
    let mut calls = BTreeMap::new();
    let mut call = |index: usize| {
        Arc::clone(calls.entry(index).or_insert_with(|| Arc::new(plan.calls[index].clone())))
    };
    let role = |(actor, name): (usize, String)| {
        let cue = |line: &Line| {
            let task = match *line {
                Line::Run(index) => Task::Run(call(index)),
                Line::After(actor) => Task::After(actor),
                Line::Restart => Task::Restart,
                Line::Wait(duration) => Task::Wait(duration),
            };
            Cue { at: None, task }
        };
        let written = &plan.actors[actor];
        let script = match written.script[..] {
            [Line::Run(index)] if written.is_daemon => Script::Daemon(call(index)),
            _ if plan.sustained().is_some() => Script::Repeats(u64::MAX),
            _ => Script::Once(written.script.iter().map(cue).collect()),
        };
        Role { name, actor, script }
    };
    plan.processes().into_iter().map(role).collect()
}

/// Random numbers that depend on `key` and on nothing else.
pub(crate) fn dice(key: impl Hash) -> rand_pcg::Pcg64Mcg {
    let mut hasher = SipHasher13::new();
    key.hash(&mut hasher);
    rand_pcg::Pcg64Mcg::new(hasher.finish128().as_u128())
}
