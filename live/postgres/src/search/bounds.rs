//! What the search has left out, for the verdict to state.

use itertools::Itertools;
use reparent_apps::supervisor::http::{LATE_TIMERS, LINGER, REAL_LINGER};
use reparent_apps::terms::{AS_IF_SERIAL, STALL};

use super::steps::polls::MAX_POLLS;
use crate::graph::step::{FIRST_PAUSES, MAX_ROW_PAUSES};
use crate::plan::Plan;
use crate::rewrite::locks::has_whole_join;
use crate::rewrite::tokens::{statements, tokens};
use crate::sandbox::Sandbox;

pub(crate) fn assumptions(plan: &Plan, sandbox: &Sandbox) -> Vec<String> {
    let (graph, bounds) = (&sandbox.graph, &sandbox.bounds_reached);
    let (schema, reached) = (&graph.schema, &graph.observed.footprint);
    let functions = reached.functions.iter().map(|position| &schema.functions[*position]);
    let blocks = graph.statements.has_block_with_gap.then_some("a DO block");
    let whole = functions
        .filter(|function| function.has_gap)
        .map(|function| &*function.name)
        .unique()
        .chain(blocks)
        .join(", ");
    let (has_times, unsimulated) = (sandbox.uses_clock(), sandbox.histories.unsimulated());
    let partly_simulated = sandbox.histories.partly_simulated();
    let has_random_values = sandbox.uses_randomness() || graph.tables.are_random();
    let sent = graph.observed.written_by.keys().map(|id| &*graph.statements.statement(*id).sql);
    let bodies = reached.functions.iter().map(|position| &*schema.functions[*position].body);
    let has_whole_join = sent.chain(bodies).filter_map(tokens).any(|all| {
        statements(&all)
            .into_iter()
            .any(|statement| has_whole_join(statement, &schema.uses(statement)))
    });
    let retries = match plan.retries {
        0 => String::new(),
        retries => format!(
            ", and an operation that fails with 40001 or 40P01 runs up to {} times",
            retries + 1
        ),
    };
    let sentences = [
        (
            plan.tree.is_none() && plan.always.is_empty() && plan.finally.is_empty(),
            "No property looks at the data, since there is no `tree`, `[always]` or `[finally]`.".into(),
        ),
        (plan.judges(AS_IF_SERIAL.name), "`as-if-serial` compares only the columns that `tree` selects.".into()),
        (
            plan.judges(AS_IF_SERIAL.name) && has_times,
            "It takes new times for equal, whatever their order, unless they are further apart than the run has lasted.".into(),
        ),
        (true, format!("Sessions begin at {}{retries}.", sandbox.isolation(plan).sql().to_uppercase())),
        (graph.observed.written_by.values().flatten().any(|table| schema.relations[*table].has_deferred_exclusion), "A row's insert is one step with the first check of a deferrable exclusion constraint.".into()),
        (has_whole_join, "Some query locks the parts of each joined row in one step.".into()),
        (!whole.is_empty(), format!("These are split before their writes, but not before every read: {whole}.")),
        (bounds.polling, format!("A loop that polls {MAX_POLLS} times in vain is taken never to give up.")),
        (bounds.many_pauses, format!("After its first {FIRST_PAUSES} pauses, a statement is split only before a lock that it can wait for, and not past {MAX_ROW_PAUSES} rows.")),
        (sandbox.graph.observed.has_raced, "Statements that one commit wakes together, and that have no pause before their lock, go on in the orders that were seen.".into()),
        (has_times, "The clock is simulated. Each order of the steps is tried with times that all differ, and with times that tie once they are rounded.".into()),
        (has_times && plan.budget(STALL).is_none(), "Next to no time passes, so no lease runs out.".into()),
        (sandbox.histories.has_timeouts() && plan.budget(STALL).is_none(), "No timeout of a client runs out.".into()),
        (has_random_values, "Random values are simulated. Each draw is tried with few values.".into()),
        (
            !unsimulated.is_empty(),
            format!("The clock and the randomness of these are not simulated, so each keeps the values that it first made: {}.", unsimulated.iter().map(|label| format!("`{label}`")).join(", ")),
        ),
        (
            !partly_simulated.is_empty(),
            format!("These also make values that are not simulated, and each keeps those that it first made: {}.", partly_simulated.iter().map(|label| format!("`{label}`")).join(", ")),
        ),
        (
            !sandbox.histories.concurrent.is_empty(),
            "Requests that one process sends on several connections at once are tried with the oldest first, and with the latest first. In each run, one of them may be held back until the others are done.".into(),
        ),
        (!plan.spec.scenario.sql.servers.is_empty(), format!("Each request has a new server to itself. Work after the response is left out once the server has been idle for {} s, or {} s on the real clock, or has been woken by {LATE_TIMERS} timers.", LINGER.as_secs(), REAL_LINGER.as_secs())),
        (plan.role.is_some(), format!("The actors have the role {}.", plan.role.iter().map(|role| &role.value).join(""))),
    ];
    sentences.into_iter().filter(|(applies, _)| *applies).map(|(_, sentence)| sentence).collect()
}
