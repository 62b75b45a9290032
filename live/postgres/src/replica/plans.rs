//! Planning a statement as on large tables, and seeing whether that could change the order of its rows.

use reparent_apps::failure::Result;
use reparent_apps::locked::Locked;

use super::Replica;
use super::planner::settings;
use crate::connect::connection::{rows_of, text};
use crate::graph::Graph;
use crate::graph::statements::StatementId;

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
    pub(super) fn explain_scans(&mut self, graph: &mut Locked<'_, Graph>) -> Result<()> {
        let scans = graph.observed.scans.iter().filter(|(_, scan)| scan.follows_plan.is_none());
        for id in Vec::from_iter(scans.map(|(id, _)| *id)) {
            let follows_plan =
                runs_other_statements(graph, id) || self.has_other_plan(graph, id)?;
            graph.observed.scans.entry(id).or_default().follows_plan = Some(follows_plan);
        }
        Ok(())
    }

    /// A statement that cannot be explained in our own session is taken to have one.
    fn has_other_plan(&mut self, graph: &mut Locked<'_, Graph>, id: StatementId) -> Result<bool> {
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
    graph.calls_functions(id)
        || graph.statements[id]
            .footprint
            .relations
            .iter()
            .any(|table| graph.schema.relations[*table].has_policies)
        || graph.observed.written_by[&id]
            .iter()
            .any(|table| graph.schema.relations[*table].has_ordered_cascade)
}

#[cfg(test)]
mod tests {
    use super::*;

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
