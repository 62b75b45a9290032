//! Judging the states of a search.

use reparent_apps::failure::Result;
use reparent_apps::judge::{serial, shape};
use reparent_apps::terms::{AS_IF_SERIAL, NO_RACE_ERROR};
use reparent_checker::Violation;
use reparent_scenarios::FINISHES;
use reparent_scenarios::Term;

use super::answers::{answer, rows_found};
use super::semantics::Semantics;
use super::serial::{Hashes, Serial};
use super::world::World;
use crate::graph::counters::Counter;

/// What a world violates in which no process can move. Of the properties that take `serial` runs, only the `judged` count.
pub(crate) fn at_end(
    semantics: &mut Semantics<'_>,
    world: &World,
    serial: &mut Serial,
    judged: u64,
) -> Result<Vec<Violation>> {
    let plan = semantics.plan;
    let waiting = world.processes.iter().filter_map(|process| process.operation.as_ref());
    let stuck = waiting.map(|operation| {
        Violation::new(
            FINISHES,
            format!("`{}` waits for ever", plan.spec.calls[operation.call].text),
        )
    });
    let mut violations = Vec::from_iter(stuck);
    if !violations.is_empty() {
        return Ok(violations);
    }
    violations.extend(rows_found(semantics, world.server, &plan.finally)?);
    let tree =
        plan.tree.as_ref().map(|query| answer(semantics, world.server, query)).transpose()?;
    violations.extend(tree.iter().flat_map(|tree| shape::violations(&tree.rows)));
    let is_judged =
        |property: Term| plan.judges(property.name) && judged & plan.spec.bit(property.name) != 0;
    let runs = &mut serial.of(world, semantics, Hashes::MayDiffer);
    if let Some(tree) = tree.filter(|_| is_judged(AS_IF_SERIAL)) {
        violations.extend(serial::as_if_serial(plan, runs, &world.endings(), &tree)?);
    }
    if is_judged(NO_RACE_ERROR) {
        violations.extend(serial::no_race_error(plan, runs, &world.endings())?);
    }
    Ok(violations)
}

/// The same in a variant that serves only `as-if-serial`. Under a frozen clock, a hash of the time must be that of a
/// serial run. Anything else that goes wrong there could be due to that clock, and is left to the other variants.
pub(crate) fn comparison_at_end(
    semantics: &mut Semantics<'_>,
    world: &World,
    serial: &mut Serial,
) -> Result<Vec<Violation>> {
    let (plan, endings) = (semantics.plan, world.endings());
    let has_ended = world.processes.iter().all(|process| process.operation.is_none());
    let is_frozen = semantics.variant(world).is_frozen;
    let has_slept = semantics.sandbox.graph.states[world.server].counters.get(Counter::Clock) > 0;
    let Some(query) = plan.tree.as_ref().filter(|_| has_ended && !(is_frozen && has_slept)) else {
        return Ok(Vec::new());
    };
    let tree = answer(semantics, world.server, query)?;
    let mut judge = |hashes| {
        serial::as_if_serial(plan, &mut serial.of(world, semantics, hashes), &endings, &tree)
    };
    match judge(Hashes::MayDiffer)? {
        violation if !is_frozen => Ok(Vec::from_iter(violation)),
        Some(_) => Ok(Vec::new()),
        None => Ok(Vec::from_iter(judge(Hashes::MustAgree)?)),
    }
}
