//! The results of `check` and `simulate` on a page: what needs attention, the claims, and each scenario in a fold.

use indexmap::IndexSet;
use reparent_checker::{Property, ScenarioResult, Status, Verdict};
use reparent_scenarios::Variant;

use super::results::{Entry, Run};
use super::summary;
use crate::document::{Block, Cell, Column, FEW, Fit, Link, Notice, ScenarioFold, Span, Table};
use crate::words::scenario::{
    assumptions, coverage, departures, message, remarks, unreached, verdicts, warnings,
};
use crate::words::{Mark, counted};

/// The protocols that need attention come first.
pub(super) fn blocks(run: &Run) -> Vec<Block<'_>> {
    let (mut blocks, mut protocols) = (Vec::new(), run.by_protocol());
    protocols.sort_by_key(|(_, entries)| !entries.iter().any(|entry| entry.needs_attention()));
    for (catalog, entries) in protocols {
        blocks.push(Block::heading(catalog.heading()));
        blocks.push(Block::lines("- ", summary::findings(&catalog, &entries)));
        blocks.push(Block::lines("- Note: ", summary::notes(entries.iter().copied())));
        blocks.push(claims(&entries));
        let (open, rest): (Vec<&Entry>, Vec<_>) =
            entries.iter().partition(|entry| entries.len() <= FEW || entry.needs_attention());
        blocks.extend(open.iter().map(|entry| scenario(entry, run.entries.len() == 1)));
        let count =
            counted(rest.len(), if open.is_empty() { "scenario" } else { "other scenario" });
        let rest = Vec::from_iter(rest.into_iter().map(|entry| scenario(entry, false)));
        blocks.extend(
            (!rest.is_empty()).then(|| Block::Fold(format!("{count} of {}", catalog.name), rest)),
        );
    }
    blocks.push(summary::skipped(&run.skipped));
    for entry in &run.entries {
        blocks.extend(
            entry.violations().map(|(found, trace)| Block::Run(entry.example(found, trace))),
        );
    }
    blocks
}

/// Each property with its verdicts, over the scenarios that leave a variant as it is.
fn claims<'a>(entries: &[&Entry]) -> Block<'a> {
    let mut whole = Vec::from_iter(entries.iter().map(|entry| &entry.result));
    whole.retain(|result| result.scenario.with.is_empty() && result.scenario.without.is_empty());
    let of = |variant: Variant| whole.iter().filter(move |it| it.scenario.variant.value == variant);
    let variants = Vec::from_iter(Variant::ALL.into_iter().filter(|it| of(*it).next().is_some()));
    let tally = |property: &Property, variant: Variant| {
        let count = |(verdict, mark): (Verdict, Mark)| {
            let judged = of(variant).filter_map(|result| result.property(&property.name));
            let count =
                judged.filter(|it| (it.verdict, Mark::from(*it)) == (verdict, mark)).count();
            let words = format!("{} in {}", verdict.name(), counted(count, "scenario"));
            (count > 0).then(|| Span::marked(mark, words))
        };
        let verdicts =
            [Verdict::Holds, Verdict::Unrefuted, Verdict::Violated, Verdict::Inconclusive];
        let kinds = verdicts.map(|verdict| Mark::LEGEND.map(|(mark, _)| (verdict, mark)));
        Cell::from_iter(kinds.into_iter().flatten().filter_map(count))
    };
    let declared = whole.iter().take(1).flat_map(|result| result.catalog.properties);
    let judged = whole.iter().flat_map(|result| &result.properties).map(|it| it.property.clone());
    let properties =
        IndexSet::<_>::from_iter(declared.map(|term| Property::from(*term)).chain(judged));
    let row = |property: Property| {
        let claim = vec![Span::from(&property.name).with_aside(&property.about)];
        [claim]
            .into_iter()
            .chain(variants.iter().map(|variant| tally(&property, *variant)))
            .collect()
    };
    let first = "Claim, over the scenarios that break no rule and try no single repair";
    let names = [first].into_iter().chain(variants.iter().map(|variant| variant.name()));
    let columns = names.map(|name| Column { name: name.into(), fit: Fit::Whole }).collect();
    Block::Table(Table {
        style: "claims",
        columns,
        rows: properties.into_iter().map(row).collect(),
    })
}

fn scenario(entry @ Entry { result, .. }: &Entry, is_alone: bool) -> Block<'_> {
    let unreached = unreached(result).map(|text| Span::marked(result, text));
    let blocks = vec![
        entry.verdicts(is_alone),
        Block::lines("", assumptions(result)),
        Block::lines("", unreached),
        Block::lines("Reached: ", situations(result)),
    ];
    let verdicts = [verdicts(result)].into_iter().chain(departures(&result.scenario));
    Block::Scenario(Box::new(ScenarioFold {
        scenario: &result.scenario,
        mark: result.into(),
        verdicts: Vec::from_iter(verdicts).join("; "),
        bounds: coverage(result),
        is_open: is_alone || entry.needs_attention(),
        blocks,
    }))
}

/// How often a simulation has met each situation.
fn situations(result: &ScenarioResult) -> Option<String> {
    let met = &result.statistics.as_ref()?.situations;
    let told = result.catalog.situations.iter().map(|situation| match met.get(situation.name) {
        Some((runs, _)) => format!("{situation} in {}", counted(*runs, "run")),
        None => format!("{situation} never"),
    });
    told.reduce(|all, one| format!("{all}; {one}")).map(|all| all + ".")
}

pub(super) fn notices(entry @ Entry { result, .. }: &Entry) -> Vec<Notice<'_>> {
    let mut notices = Vec::new();
    let mut add = |mark: Mark, run: Option<_>, text| {
        let link = Some(run.map_or(Link::Scenario(&result.scenario), Link::Run));
        notices.push(Notice {
            subject: Span { link, ..Span::marked(mark, &result.scenario.name) },
            text,
        });
    };
    // What a limit has left open is told once, for the whole scenario.
    let is_told = |status| match status {
        Status::Undecided => result.coverage.cut_short.is_none(),
        status => status == Status::Unexpected,
    };
    for found in result.properties.iter().filter(|found| is_told(found.status)) {
        let what = message(found.trace.as_ref()).unwrap_or(found.verdict.name());
        let title = result.scenario.title.iter().map(|title| format!(" The race: {title}."));
        let text =
            format!("{}: {what} ({}).{}", found.property, remarks(found), String::from_iter(title));
        add(found.into(), found.trace.as_ref(), text);
    }
    if let Some(why) = result.coverage.cut_short.as_ref().filter(|_| entry.needs_attention()) {
        add(Mark::Undecided, None, why.clone());
    }
    if let Some(text) = unreached(result).filter(|_| result.coverage.is_exhaustive()) {
        add(Mark::Failure, None, text);
    }
    let mark = if result.denies_warnings { Mark::Failure } else { Mark::Undecided };
    warnings(result).for_each(|warning| add(mark, None, format!("Warning: {warning}")));
    notices
}
