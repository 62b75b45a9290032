//! Planning a statement as on large tables, and seeing whether that could change the order of its rows.

use reparent_apps::failure::Result;

use super::Replica;
use crate::connect::connection::{rows_of, text};
use crate::graph::Graph;
use crate::graph::statements::StatementId;
use crate::sandbox::schema::Footprint;

/// Without these, a small table gets the plans of a large one, of which a statement wants few rows.
const AVOIDED: [&str; 4] = ["seqscan", "bitmapscan", "hashjoin", "mergejoin"];

/// The statements after which a session plans in one way or the other.
pub(crate) fn settings(prefers_indexes: bool) -> [String; 4] {
    let value = if prefers_indexes { "off" } else { "DEFAULT" };
    AVOIDED.map(|plan| format!("SET enable_{plan} = {value}"))
}

/// How one session has been told to plan.
#[derive(Clone, Copy, Default)]
pub(super) struct Planner {
    /// Whether the plans that it has kept prefer indexes.
    prefers_indexes: bool,
    /// Whether it has been given settings since it was reset. A rollback or a RESET may undo any of
    /// them, so each later statement gets them again.
    is_set: bool,
}

impl Planner {
    /// What to run before a statement that is to be planned in this way.
    pub(super) fn choose(&mut self, prefers_indexes: bool) -> Vec<String> {
        let is_other =
            std::mem::replace(&mut self.prefers_indexes, prefers_indexes) != prefers_indexes;
        self.is_set |= prefers_indexes;
        let settings = self.is_set.then(|| settings(prefers_indexes)).into_iter().flatten();
        is_other.then(|| "DISCARD PLANS".into()).into_iter().chain(settings).collect()
    }

    /// A reset of the session undoes its settings, and keeps its plans.
    pub(super) fn after_reset(self) -> Planner {
        Planner { is_set: false, ..self }
    }
}

/// Whether a plan, in the lines of EXPLAIN, sorts all its rows before it locks or returns any.
fn sorts(plan: &[String]) -> bool {
    let mut nodes = plan.iter().map(|line| line.trim_start_matches([' ', '-', '>']));
    nodes.find(|node| !["Limit", "LockRows"].contains(node)) == Some("Sort")
        && !plan.iter().any(|line| line.contains("CTE") || line.contains("Plan "))
        && plan
            .iter()
            .skip_while(|line| !line.ends_with("Sort"))
            .all(|line| !line.ends_with("LockRows"))
}

/// Whether a plan does the same with each row that one scan finds.
pub(super) fn is_single_scan(plan: &[String]) -> bool {
    const NODES: [&str; 10] = [
        "Seq Scan",
        "Index ",
        "Bitmap",
        "Result",
        "Values Scan",
        "Append",
        "LockRows",
        "Insert on",
        "Update on",
        "Delete on",
    ];
    let lower = plan.iter().skip(1).filter_map(|line| line.trim_start().strip_prefix("->"));
    let mut nodes = plan.first().map(String::as_str).into_iter().chain(lower).map(str::trim_start);
    !plan.is_empty()
        && !plan.iter().any(|line| line.contains("CTE") || line.contains("Plan "))
        && nodes.all(|node| NODES.iter().any(|name| node.starts_with(name)))
}

/// Whether the verbose plan of a query could give other rows, and not just the same in another order.
pub(super) fn picks_in_query(plan: &[String]) -> bool {
    const MARKS: [&str; 5] = ["Limit", "Unique", "WindowAgg", "agg(", "ctid"];
    plan.iter().any(|line| MARKS.iter().any(|mark| line.contains(mark)))
}

impl Replica {
    /// Asks the planner about each statement that has newly had several rows. No actor may have a lock.
    pub(super) fn explain_scans(&mut self, graph: &mut Graph) -> Result<()> {
        let scans = graph.observed.scans.iter().filter(|(_, scan)| scan.follows_plan.is_none());
        for id in Vec::from_iter(scans.map(|(id, _)| *id)) {
            let follows_plan =
                runs_other_statements(graph, id) || self.has_other_plan(graph, id)?;
            graph.observed.scans.entry(id).or_default().follows_plan = Some(follows_plan);
        }
        Ok(())
    }

    /// A statement that cannot be explained in our own session is taken to have one.
    fn has_other_plan(&mut self, graph: &mut Graph, id: StatementId) -> Result<bool> {
        let query = format!("EXPLAIN (COSTS OFF) {}", graph.statements.statement(id).inlined());
        let mut explain = |prefers_indexes| -> Result<Option<Vec<String>>> {
            self.judge.0.run(&settings(prefers_indexes).join("; "))?;
            let rows = rows_of(&self.query_here(graph, &query)?.0).ok();
            Ok(rows.map(|rows| rows.iter().map(|row| text(&row[0])).collect()))
        };
        let (large, small) = (explain(true)?, explain(false)?);
        Ok(small.zip(large).is_none_or(|(small, large)| small != large && !sorts(&small)))
    }
}

/// Whether a statement runs others whose plans EXPLAIN does not show: those of a function, a policy or a cascade.
pub(super) fn runs_other_statements(graph: &mut Graph, id: StatementId) -> bool {
    let Graph { statements, observed, schema, .. } = graph;
    let Footprint { functions, relations, .. } = &statements[id].footprint;
    !functions.is_empty()
        || relations.iter().any(|table| schema.relations[*table].has_policies)
        || observed.written_by[&id].iter().any(|table| {
            schema.relations[*table].has_ordered_cascade
                || !schema.footprint_of_write(*table).functions.is_empty()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_repeated_once_a_session_has_had_any() {
        let mut planner = Planner::default();
        let counts = [false, true, true, false, false].map(|way| planner.choose(way).len());
        assert_eq!(counts, [0, 5, 4, 5, 4]);
        planner.choose(true);
        assert_eq!(planner.after_reset().choose(false), ["DISCARD PLANS"]);
    }

    #[test]
    fn a_limit_a_join_or_a_subquery_is_more_than_a_single_scan() {
        let is_single =
            |plan: &str| is_single_scan(&Vec::from_iter(plan.lines().map(String::from)));
        assert!(is_single(
            "Update on t\n  ->  Index Scan using t_pkey on t\n     Index Cond: (id = 1)"
        ));
        assert!(!is_single("Limit\n  ->  Seq Scan on t"));
        assert!(!is_single("Update on t\n  ->  Nested Loop\n    ->  Seq Scan on t"));
        assert!(!is_single("Result\n  InitPlan 1 (returns $0)\n    ->  Seq Scan on t"));
        assert!(!is_single(""));
    }

    #[test]
    fn only_a_sort_that_comes_before_every_lock_settles_the_order() {
        let sorts = |plan: &str| sorts(&Vec::from_iter(plan.lines().map(String::from)));
        assert!(sorts("Limit\n  ->  LockRows\n    ->  Sort\n      ->  Seq Scan on t"));
        assert!(!sorts(
            "Sort\n  ->  Subquery Scan on s\n    ->  LockRows\n      ->  Seq Scan on t"
        ));
        assert!(!sorts("Sort\n  CTE moved\n    ->  Update on t"));
        assert!(!sorts("Update on t\n  ->  Sort"));
    }
}
