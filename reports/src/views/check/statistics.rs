//! What the runs of a simulation came upon.

use reparent_checker::{Effort, Statistics};
use thousands::Separable;

use super::results::Entry;
use crate::document::{Block, Fit};
use crate::words::{counted, length, listed};

/// Adds up the results of one protocol, if they are a simulation's.
pub(super) fn blocks<'a>(entries: &[&Entry]) -> Option<Vec<Block<'a>>> {
    let (mut all, mut runs) = (Statistics::default(), 0);
    for Entry { result, .. } in entries {
        let Effort::Seeds { count, .. } = result.coverage.effort else { return None };
        all.add(result.statistics.as_ref()?);
        runs += count;
    }
    let catalog = entries[0].result.catalog;
    let troubles = all
        .troubles
        .iter()
        .map(|(trouble, times)| format!("{trouble} ({})", times.separate_with_commas()));
    let troubles = Some(listed(troubles)).filter(|troubles| !troubles.is_empty());
    let totals = format!(
        "{}: {} with {} and {}, in {} of simulated time. Trouble: {}.",
        catalog.name,
        counted(runs, "run"),
        counted(all.operations, "operation"),
        counted(all.requests, "request"),
        length(all.simulated),
        troubles.unwrap_or("none".into()),
    );
    let situations = || catalog.situations.iter().map(|it| (it.name, all.situations.get(it.name)));
    let rows = situations().filter_map(|(name, met)| {
        met.map(|(runs, times)| {
            [name.into(), runs.separate_with_commas(), times.separate_with_commas()]
        })
    });
    let missed = listed(situations().filter(|(_, met)| met.is_none()).map(|(name, _)| name));
    Some(vec![
        Block::line("", totals),
        Block::table(
            "",
            [("situation", Fit::Whole), ("runs", Fit::Number), ("times", Fit::Number)],
            rows,
        ),
        Block::lines("  Never reached: ", (!missed.is_empty()).then(|| format!("{missed}."))),
    ])
}
