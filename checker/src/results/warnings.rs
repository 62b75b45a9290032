//! Why a pass may be hollow: what a scenario has, and none of its runs has exercised.

use std::collections::BTreeSet;

use reparent_scenarios::{Term, abridged, is_typo_of, same_name};

use super::conclude::{Counterexample, conclude};
use super::verdict::{Coverage, ScenarioResult, Verdict, Warning, WarningKind};
use crate::spec::resolved::Spec;
use crate::spec::script::{Call, Line};
use crate::system::{Exercised, Model, Touch};

/// As [`conclude`], with what a check has taken for granted and what it has left unexercised.
pub(crate) fn conclude_check(
    model: &dyn Model,
    coverage: Coverage,
    found: &[Counterexample],
    met: &[Term],
    exercised: Option<&Exercised>,
) -> ScenarioResult {
    let mut result = conclude(model, coverage, found, met);
    if let Some(exercised) = exercised {
        result.add_default_faults(model.spec(), &|fault| exercised.struck.contains(fault.name));
        result.bounds.assumptions.extend(exercised.assumptions.iter().cloned());
        result.warnings = warnings(model.spec(), exercised, &result);
    }
    result
}

fn warnings(spec: &Spec, exercised: &Exercised, result: &ScenarioResult) -> Vec<Warning> {
    // A search that is cut short is no pass, and pinned steps are meant to leave runs out.
    if !result.coverage.is_exhaustive() || !spec.pins().is_empty() {
        return Vec::new();
    }
    let mut warnings = exercised.warnings.clone();
    let actors = (0..spec.actors.len()).filter(|actor| !spec.actors[*actor].is_daemon);
    // A scenario that shows a flaw has tested something, whatever data its actors have used.
    let is_pass = result.properties.iter().all(|found| found.verdict == Verdict::Holds);
    if actors.clone().all(|actor| calls(spec, actor).next().is_none()) {
        warnings.push(Warning::new(WarningKind::NeverRuns, 0, "no actor has an operation".into()));
    }
    if exercised.needs_race && is_pass && spec.faults.is_empty() && !can_overlap(spec) {
        let message =
            "no two operations ever run at once, so nothing races; add an actor, or copies of one";
        warnings.push(Warning::new(WarningKind::NoRace, 0, message.into()));
    }
    for actor in actors {
        warnings.extend(idle_lines(spec, exercised, actor));
        let isolation = || isolation(spec, exercised, actor).filter(|_| is_pass);
        warnings.extend(typo(spec, exercised, actor).or_else(isolation));
    }
    warnings.extend(idle_faults(spec, exercised));
    if is_pass {
        let judged = exercised
            .unjudged
            .iter()
            .filter(|(property, _)| result.property(&property.name).is_some());
        warnings.extend(judged.map(|(property, lacking)| {
            let message = format!("`{property}` has no {lacking} to judge in any run");
            Warning::new(WarningKind::NothingToJudge, 0, message)
        }));
    }
    warnings
}

/// Each call of an actor's script, with its index among the spec's.
fn calls(spec: &Spec, actor: usize) -> impl Iterator<Item = (usize, &Call)> {
    spec.actors[actor].calls().map(|index| (index, &spec.calls[index]))
}

/// The lines of an actor that are always refused, and the first that never runs.
fn idle_lines(spec: &Spec, exercised: &Exercised, actor: usize) -> Vec<Warning> {
    let (name, calls) = (&spec.actors[actor].name, Vec::from_iter(calls(spec, actor)));
    let (run, not_run) =
        calls.split_at(calls.partition_point(|(index, _)| exercised.begun.contains(index)));
    let refusals =
        |index| exercised.refusals.get(index).filter(|_| !exercised.succeeded.contains(index));
    let mut warnings = Vec::new();
    for (index, call) in run.iter().filter(|(_, call)| call.asserts.is_none()) {
        let Some(results) = refusals(index) else { continue };
        let (text, results) =
            (abridged(&call.text), Vec::from_iter(results.iter().map(|result| &**result)));
        let advice = match results[..] {
            // A result may be followed by its cause.
            [only] => format!(
                "; if that is meant, write `=> {}` after it",
                only.split(" (").next().unwrap_or(only)
            ),
            _ => String::new(),
        };
        let message = format!(
            "{name}'s `{text}` is refused in every run, as {}{advice}",
            results.join(" or ")
        );
        warnings.push(Warning::new(WarningKind::AlwaysRefused, call.line, message));
    }
    // What follows an asserted refusal that ends the process is there for when a rule is broken.
    let is_meant =
        run.last().is_some_and(|(index, call)| call.asserts.is_some() && refusals(index).is_some());
    if let Some((_, call)) = not_run.iter().find(|(_, call)| !is_meant || call.asserts.is_some()) {
        let unjudged =
            if call.asserts.is_some() { ", so its assertion is never judged" } else { "" };
        let message = format!("{name} never gets to `{}`{unjudged}", abridged(&call.text));
        warnings.push(Warning::new(WarningKind::NeverRuns, call.line, message));
    }
    warnings
}

fn idle_faults(spec: &Spec, exercised: &Exercised) -> Vec<Warning> {
    let idle = spec.faults.iter().filter(|(fault, _)| !exercised.struck.contains(fault.name));
    let warning = |(fault, _): &(Term, _)| {
        let mut names = spec.scenario.faults.iter().map(|(name, _)| name);
        let line = names.find(|name| same_name(&name.value, fault.name))?.line;
        let message = format!("the fault `{fault}` is on, and has nothing to strike in any run");
        Some(Warning::new(WarningKind::FaultNeverStrikes, line, message))
    };
    idle.filter_map(warning).collect()
}

/// The names in a call's arguments. `chat/1` has the name `chat`.
fn names(call: &Call) -> impl Iterator<Item = &str> {
    call.arguments.iter().filter_map(|argument| argument.split('/').next())
}

/// A name that only this actor uses, where it does not use one of the others' that is nearly the same.
fn typo(spec: &Spec, exercised: &Exercised, actor: usize) -> Option<Warning> {
    let indexes = BTreeSet::from_iter(calls(spec, actor).map(|(index, _)| index));
    let used = BTreeSet::from_iter(calls(spec, actor).flat_map(|(_, call)| names(call)));
    let others = spec.calls.iter().enumerate().filter(|(index, _)| !indexes.contains(index));
    let others = BTreeSet::from_iter(others.flat_map(|(_, call)| names(call)));
    // An operation that is asserted to be refused may well name what is not there.
    let is_meant_to_work = |(index, call): &(usize, &Call)| {
        call.asserts.is_none() || exercised.succeeded.contains(index)
    };
    calls(spec, actor).filter(is_meant_to_work).find_map(|(_, call)| {
        let mut private = names(call).filter(|name| !others.contains(name));
        let (name, near) = private.find_map(|name| {
            Some((name, others.difference(&used).find(|other| is_typo_of(name, other))?))
        })?;
        let (actor, name, near) = (&spec.actors[actor].name, abridged(name), abridged(near));
        let message = format!(
            "only {actor} names `{name}`, so it may race on the wrong data; the nearest is `{near}`"
        );
        Some(Warning::new(WarningKind::NoSharedData, call.line, message))
    })
}

/// Whether `later` begins only once `earlier` has ended.
fn follows(spec: &Spec, later: usize, earlier: usize) -> bool {
    let (mut open, mut seen) = (vec![later], BTreeSet::new());
    while let Some(actor) = open.pop() {
        let script = spec.actors[actor].script.iter();
        let before_work = script.take_while(|line| actor != later || line.call().is_none());
        let awaited = before_work
            .filter_map(|line| if let Line::After(other) = line { Some(*other) } else { None });
        open.extend(awaited.filter(|other| seen.insert(*other)));
    }
    seen.contains(&earlier)
}

/// Whether two processes can be in an operation at once.
fn can_overlap(spec: &Spec) -> bool {
    let working = (0..spec.actors.len()).filter(|actor| calls(spec, *actor).next().is_some());
    working.clone().any(|actor| working.clone().any(|other| is_rival(spec, actor, other)))
}

/// Whether a process of `other` can run beside one of `actor`.
fn is_rival(spec: &Spec, actor: usize, other: usize) -> bool {
    match other == actor {
        true => spec.actors[actor].copies != 1,
        false => !follows(spec, actor, other) && !follows(spec, other, actor),
    }
}

fn conflict(one: &BTreeSet<Touch>, other: &BTreeSet<Touch>) -> bool {
    let has = |touch: &Touch, key: Option<&String>, is_write| {
        other.contains(&Touch { collection: touch.collection.clone(), key: key.cloned(), is_write })
    };
    let overlaps = |touch: &Touch, is_write| match &touch.key {
        Some(key) => has(touch, Some(key), is_write) || has(touch, None, is_write),
        None => other.iter().any(|it| it.collection == touch.collection && it.is_write == is_write),
    };
    one.iter().any(|touch| overlaps(touch, true) || touch.is_write && overlaps(touch, false))
}

/// An actor that runs beside others, and has no data in common with them that either writes.
fn isolation(spec: &Spec, exercised: &Exercised, actor: usize) -> Option<Warning> {
    let touches = |actor| exercised.touches.get(&actor);
    let rivals = (0..spec.actors.len()).filter(|other| is_rival(spec, actor, *other));
    let rivals = rivals.filter_map(|other| Some((other, touches(other)?)));
    let (touched, rivals) = (touches(actor)?, Vec::from_iter(rivals));
    let named =
        rivals.iter().filter(|(other, _)| *other != actor && !spec.actors[*other].is_daemon);
    let named = Vec::from_iter(named.map(|(other, _)| &*spec.actors[*other].name)).join(" or ");
    let is_meant_to_fail = |(index, call): (usize, &Call)| {
        call.asserts.is_some() && !exercised.succeeded.contains(&index)
    };
    if named.is_empty()
        || calls(spec, actor).all(is_meant_to_fail)
        || rivals.iter().any(|(_, theirs)| conflict(touched, theirs))
    {
        return None;
    }
    let name = &spec.actors[actor].name;
    let message = format!("{name} never touches the same data as {named}, so they do not race");
    Some(Warning::new(WarningKind::NoSharedData, calls(spec, actor).next()?.1.line, message))
}
