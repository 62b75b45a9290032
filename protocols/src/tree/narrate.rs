//! The words of a trace.

use reparent_model::postgres::{Change, Query, Row};

use super::schema::{
    CACHE, CHILD_CHANGED, CURRENT, DRAFT, KIND, LINKS, PARENT, PATH, POLICY, PRIOR, PROPAGATED,
    REVISION, ROLLED_BACK, SORT_ORDER, STATUS, UNIT, UNITS, has_status,
};
use crate::common::ID;
use crate::common::narrate::listed;

fn parent<'a>(row: &'a Row, column: &str) -> &'a str {
    row.text(column).map_or("(none)", |parent| parent)
}

pub(super) fn row(table: &str, row: &Row) -> String {
    let unit = row.get(UNIT);
    match (table, row.text(KIND).map(|kind| kind.as_str())) {
        (UNITS, _) if !row.list(Query::TRAIL).is_empty() => listed(row.list(Query::TRAIL), "/"),
        (UNITS, _) => {
            let under = row.text(PARENT).map(|parent| format!(" under {parent}"));
            let status = row
                .text(STATUS)
                .filter(|status| *status != DRAFT)
                .map(|status| format!(", {status}"));
            format!("{}{}{}", row.get(ID), under.unwrap_or_default(), status.unwrap_or_default())
        }
        (CACHE, _) if *row.get(CURRENT) == true.into() => listed(row.list(PATH), "/"),
        (CACHE, _) => format!("{} (expired)", row.get(ID)),
        (LINKS, _) => format!("{unit} to {}: {}", row.get(PARENT), row.get(POLICY)),
        (_, Some(CHILD_CHANGED)) => format!("{} hears of {unit}", row.get(PARENT)),
        (_, Some(PROPAGATED)) => format!("{unit} hears of {}", row.get(PARENT)),
        _ => {
            let undone = if has_status(row, ROLLED_BACK) { ", rolled back" } else { "" };
            format!("{unit} from {} to {}{undone}", parent(row, PRIOR), parent(row, PARENT))
        }
    }
}

pub(super) fn change(Change { table, before, after, .. }: &Change) -> String {
    match (before, after) {
        (Some(before), Some(after)) if table == UNITS => {
            let changed = [PARENT, STATUS, SORT_ORDER, REVISION]
                .into_iter()
                .find(|column| before.get(column) != after.get(column));
            match changed {
                Some(PARENT) => format!(
                    "{}: parent {} → {}",
                    after.get(ID),
                    parent(before, PARENT),
                    parent(after, PARENT)
                ),
                Some(column) => format!(
                    "{}: {column} {} → {}",
                    after.get(ID),
                    before.get(column),
                    after.get(column)
                ),
                None => format!("{}: unchanged", after.get(ID)),
            }
        }
        (_, Some(after)) => row(table, after),
        (before, None) => format!(
            "{} is gone",
            before.as_ref().map(|row| row.get(ID).to_string()).unwrap_or_default()
        ),
    }
}
