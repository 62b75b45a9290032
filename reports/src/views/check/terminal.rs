//! The results of `check` and `simulate` in a terminal.

use reparent_checker::{Effort, ScenarioResult, Status, Verdict};
use thousands::Separable;

use super::results::{Entry, Run};
use super::{statistics, summary};
use crate::document::{Block, Example, Fit, Line, Span};
use crate::words::scenario::{assumptions, coverage, title, unreached, verdicts, warnings};
use crate::words::{Mark, listed};

/// One scenario is reported in full. Several get a line each, and in full only what was not expected.
pub(super) fn blocks(run: &Run) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    if let [entry] = &run.entries[..] {
        blocks.extend(in_full(entry));
    } else {
        blocks.extend(overview(run));
        blocks.extend(run.entries.iter().filter(|it| it.needs_attention()).flat_map(in_full));
        blocks.extend(
            sample(run).filter(|_| run.status() == Status::AsExpected).into_iter().flatten(),
        );
    }
    blocks.push(Block::lines("Note: ", summary::notes(run.entries.iter())));
    blocks.push(summary::skipped(&run.skipped));
    // The first protocol comes last, where a terminal leaves it in view.
    for (catalog, entries) in run.by_protocol().into_iter().rev() {
        blocks.extend(statistics::blocks(&entries).unwrap_or_default());
        let sentences = summary::findings(&catalog, &entries);
        if run.entries.len() > 1 && !sentences.is_empty() {
            let name = Line::new("", catalog.heading());
            let sentences = sentences.iter().map(|sentence| Line::new("  - ", sentence));
            blocks.push(Block::Lines([name].into_iter().chain(sentences).collect()));
        }
    }
    blocks.push(all_warnings(run));
    blocks
}

pub(super) fn all_warnings<'a>(run: &Run) -> Block<'a> {
    Block::lines("Warning: ", run.entries.iter().flat_map(|entry| warnings(&entry.result)))
}

fn overview(run: &Run) -> [Block<'_>; 2] {
    let mut unit = "";
    let rows = Vec::from_iter(run.entries.iter().map(|Entry { result, .. }| {
        let amount;
        (unit, amount) = match result.coverage.effort {
            Effort::States(states) => ("states", states),
            Effort::Seeds { count, .. } => ("seeds", count),
        };
        let name = Span::marked(result, &result.scenario.name);
        [name, amount.separate_with_commas().into(), verdicts(result).into()]
    }));
    let columns = [("scenario", Fit::Whole), (unit, Fit::Number), ("verdicts", Fit::Wrapped(56))];
    let legend = Mark::LEGEND.map(|(mark, meaning)| format!("{} {meaning}", mark.symbol()));
    [Block::table("", columns, rows), Block::Verbatim(format!("  {}", legend.join("   ")))]
}

pub(super) fn in_full(entry @ Entry { result, .. }: &Entry) -> Vec<Block<'_>> {
    let head = Block::Lines(vec![
        Line::new("", title(&result.scenario)),
        Line::new("  ", coverage(result)),
    ]);
    // A violation is a run that has been made, so only a pass rests on assumptions.
    let has_pass = result
        .properties
        .iter()
        .any(|found| [Verdict::Holds, Verdict::Unrefuted].contains(&found.verdict));
    let assumed = Block::lines("  ", assumptions(result).filter(|_| has_pass));
    let worst = entry.violations().any(|(found, _)| found.status == Status::Unexpected);
    let shown =
        entry.violations().filter(|(found, _)| !worst || found.status == Status::Unexpected);
    let mut runs = Vec::<Example<'_>>::new();
    for (found, trace) in shown {
        let is_same = |run: &&mut Example<'_>| {
            run.status == found.status
                && run.trace.shrunk.is_none()
                && trace.has_steps
                && run.trace.steps == trace.steps
        };
        match runs.iter_mut().find(is_same) {
            Some(run) => run.alike.push(trace),
            None => runs.push(entry.example(found, trace)),
        }
    }
    let runs = runs.into_iter().map(Block::Run);
    [head, entry.verdicts(false), reach(result)].into_iter().chain(runs).chain([assumed]).collect()
}

fn reach<'a>(result: &ScenarioResult) -> Block<'a> {
    let met = result.reach.iter().filter(|(_, met)| *met).map(|(situation, _)| situation.name);
    let met = Some(listed(met)).filter(|met| !met.is_empty());
    let met = met.map(|met| Line::new("  ", Span::marked(Mark::Pass, format!("reached: {met}"))));
    let unmet = unreached(result).map(|text| match result.coverage.is_exhaustive() {
        true => Line::new("  ", Span::marked(Mark::Failure, text)),
        false => Line::new("    ", text),
    });
    Block::Lines(met.into_iter().chain(unmet).collect())
}

/// Shows what a caught rule looks like: the first protocol's first rule that a scenario breaks.
pub(super) fn sample(run: &Run) -> Option<[Block<'_>; 2]> {
    let rank = |entry: &Entry| {
        let ScenarioResult { scenario, catalog, .. } = &entry.result;
        let [broken] = &scenario.without[..] else { return None };
        let rule = catalog.rules.iter().position(|rule| rule.name == broken.value)?;
        scenario.with.is_empty().then_some(rule)
    };
    let first = run.entries.first()?.result.catalog.name;
    let candidates = run.entries.iter().filter(|entry| entry.result.catalog.name == first);
    let candidates =
        candidates.filter_map(|entry| Some((rank(entry)?, entry, entry.violations().next()?)));
    let (_, entry, (found, trace)) = candidates.min_by_key(|(rank, ..)| *rank)?;
    let (rule, name) = (&entry.result.scenario.without[0].value, &entry.result.scenario.name);
    let words = format!("A broken rule is caught. Without {rule}, as {name} expects:");
    Some([Block::Verbatim(words), Block::Run(entry.example(found, trace))])
}
