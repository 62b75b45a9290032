//! Seeing whether the code picks among the rows of a table by their stored order, as `LIMIT 1` does.
//!
//! A few runs are made twice, the second time with the table in reverse. If a step then goes otherwise, the search
//! tries both orders. If the run even ends otherwise, the search keeps each order of the writes apart too, since
//! those move rows.

use itertools::Itertools;
use reparent_apps::failure::{Failure, Result};
use smallvec::SmallVec;

use super::steps::{Granularity, Step, steps};
use super::world::{Semantics, World};
use crate::graph::state::{Config, Ordered};
use crate::graph::step::{DataId, ReplyId};

/// Who goes next, once some process has begun.
#[derive(Clone, Copy, PartialEq)]
enum Turns {
    /// No other does, so that it finds the rows as the setup has stored them.
    Alone,
    ByScript,
    ByStatement,
}

/// Adds to the sandbox's `picked_tables`, by runs from the world at the `start`.
pub(crate) fn find_picks(semantics: &mut Semantics<'_>, start: &World) -> Result<()> {
    let graph = &semantics.sandbox.graph;
    let written = graph
        .observed
        .written_by
        .values()
        .flatten()
        .flat_map(|table| graph.schema.with_dependents(*table));
    let has_order =
        |table: &_| graph.tables.saved.get(table).is_some_and(|saved| saved.rows.len() > 1);
    for table in written.filter(has_order).sorted().dedup() {
        let graph = &mut semantics.sandbox.graph;
        let config = Config { reversed: [table].into(), ..graph.config(start.server).clone() };
        let reversed = World { server: graph.start(config), ..start.clone() };
        let turns = [Turns::Alone, Turns::ByScript, Turns::ByStatement];
        for (first, turns) in (0..start.processes.len()).cartesian_product(turns) {
            let [usual, other] =
                match [start, &reversed].map(|world| run(semantics, world.clone(), first, turns)) {
                    // Without those that it waits for, a script may lack a row that it needs.
                    [Err(Failure::Input(_)), _] | [_, Err(Failure::Input(_))]
                        if turns == Turns::Alone =>
                    {
                        semantics.sandbox.replica.lose_position();
                        continue;
                    }
                    [usual, other] => [usual?, other?],
                };
            let sandbox = &mut *semantics.sandbox;
            sandbox.picked_tables.extend((usual != other).then_some(table));
            if usual.last().map(|(_, data)| data) != other.last().map(|(_, data)| data) {
                sandbox.least_ordered = sandbox.least_ordered.max(Ordered::Writes);
            }
        }
    }
    Ok(())
}

/// The replies of each step of a run that `process` begins, and the data after it.
fn run(
    semantics: &mut Semantics<'_>,
    mut world: World,
    mut process: usize,
    turns: Turns,
) -> Result<Vec<(SmallVec<[ReplyId; 2]>, DataId)>> {
    let (count, mut passed, mut taken) = (world.processes.len(), 0, Vec::new());
    for other in (0..count).filter(|other| turns == Turns::Alone && *other != process) {
        world.processes[other].line = semantics.plan.script(other).len();
    }
    while passed < count {
        let step = steps(semantics, &world, process, Granularity::Statements)?.pop();
        match step.filter(|step| semantics.polling(&step.world, process).count <= 1) {
            Some(Step { world: next, replies, .. }) => {
                taken.push((replies, semantics.sandbox.graph.states[next.server].data));
                (world, passed) = (next, 0);
            }
            None => passed += 1,
        }
        process = (process + usize::from(turns == Turns::ByStatement || passed > 0)) % count;
    }
    Ok(taken)
}
