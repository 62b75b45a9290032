//! Judging the states of a search.

use reparent_apps::failure::Result;
use reparent_apps::judge::{serial, shape};
use reparent_checker::Violation;
use reparent_scenarios::FINISHES;

use super::answers::{answer, rows_found};
use super::semantics::Semantics;
use super::serial::{Hashes, Serial};
use super::world::World;
use crate::graph::counters::Counter;

/// What a world violates in which no process can move. With no `serial` runs, what needs those is left out.
pub(crate) fn at_end(
    semantics: &mut Semantics<'_>,
    world: &World,
    serial: Option<&mut Serial>,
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
    if let Some(serial) = serial {
        let runs = &mut serial.of(world, semantics, Hashes::MayDiffer);
        violations.extend(serial::violations(plan, runs, &world.endings(), tree.as_deref())?);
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
