//! The rows that the scenario's queries have in a state.

use std::collections::BTreeMap;
use std::sync::Arc;

use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::Result;
use reparent_apps::judge::answer::Answer;
use reparent_apps::workload::Query;
use reparent_checker::Violation;

use super::semantics::Semantics;
use crate::answer::read_answer;
use crate::connect::connection::text;
use crate::graph::Graph;
use crate::graph::state::StateId;
use crate::graph::tables::Difference;
use crate::plan::Plan;

/// The rows of a query on the committed data of a state.
pub(crate) fn answer(
    semantics: &mut Semantics<'_>,
    state: StateId,
    query: &Query,
) -> Result<Arc<Answer>> {
    let sandbox = &*semantics.sandbox;
    let named = &sandbox.graph.states[state];
    let order = sandbox.graph.observed.has_picking_property.then_some((named.config, named.log));
    let key = digest((&query.sql.value, named.data, named.sequences, order));
    // A query that asks for the time, or for transaction ids, depends on more than the data.
    let whole_key = digest((key, named.config, named.log, &named.counters));
    if let Some(known) = sandbox.answers.get(&key).or_else(|| sandbox.answers.get(&whole_key)) {
        return Ok(Arc::clone(known));
    }
    let (reply, has_asked) =
        semantics.on_replica(|replica, graph| replica.query(graph, state, &query.sql.value))?;
    let mut answer = read_answer(semantics.plan, query, &reply)?;
    if semantics.plan.tree.as_ref().is_some_and(|tree| tree.sql.value == query.sql.value) {
        answer.referents = referents(semantics.plan, &semantics.sandbox.graph, state);
    }
    let answer = Arc::new(answer);
    semantics.sandbox.answers.insert(if has_asked { whole_key } else { key }, Arc::clone(&answer));
    Ok(answer)
}

/// A new row with a serial key is known by its values that the scenario writes. A number could be another such key.
pub(super) fn referents(
    plan: &Plan,
    graph: &Graph,
    state: StateId,
) -> BTreeMap<(String, i64), Digest> {
    let mut referents = BTreeMap::new();
    let written = std::cell::LazyCell::new(|| plan.words());
    let is_word = |value: &String| value.parse::<i64>().is_err() && written.contains(value);
    for Difference { table, added, .. } in graph.data[graph.states[state].data].iter() {
        let oid = &graph.schema.relations[*table].oid;
        if graph.tables.sequences.values().any(|sequence| sequence.table.as_ref() == Some(oid))
            && let [key] = graph.tables.saved[table].key[..]
        {
            referents.extend(added.iter().filter_map(|row| {
                let words = Vec::from_iter(row.iter().map(text).filter(is_word));
                Some(((oid.clone(), text(&row[key]).parse().ok()?), digest(words)))
            }));
        }
    }
    referents
}

pub(super) fn rows_found(
    semantics: &mut Semantics<'_>,
    state: StateId,
    queries: &[Query],
) -> Result<Vec<Violation>> {
    let (plan, mut violations) = (semantics.plan, Vec::new());
    for query in queries.iter().filter(|query| plan.judges(&query.name)) {
        violations.extend(answer(semantics, state, query)?.violation(plan, query));
    }
    Ok(violations)
}

/// What a state violates of `[always]`.
pub(crate) fn always(semantics: &mut Semantics<'_>, state: StateId) -> Result<Vec<Violation>> {
    rows_found(semantics, state, &semantics.plan.always)
}

/// Runs every query that the end of a run needs.
pub(crate) fn ask_all(semantics: &mut Semantics<'_>, state: StateId) -> Result<()> {
    let plan = semantics.plan;
    let queries = plan.always.iter().chain(&plan.finally).filter(|query| plan.judges(&query.name));
    queries.chain(&plan.tree).try_for_each(|query| answer(semantics, state, query).map(drop))
}
