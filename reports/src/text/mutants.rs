//! The results of `mutate`.

use reparent_model::verdict::Standing;

use super::layout::{Page, cell, counted, headings, mark, paragraph, table};
use super::story::{self, Detail};
use crate::Mutant;

/// The shortest trace of each caught rule, and then a table of all the rules.
pub fn mutants(mutants: &[Mutant], detail: Detail) -> String {
    let mut page = Page::default();
    for (mutant, catch) in
        mutants.iter().filter_map(|mutant| Some((mutant, mutant.catches.first()?)))
    {
        let command = catch.replay_command(mutant.rule);
        page.add(story::violation(&catch.scenario, &catch.story, detail, &command));
    }
    for protocol in mutants.chunk_by(|a, b| a.catalog.name == b.catalog.name) {
        page.add(format!("{}: {}", protocol[0].catalog.name, protocol[0].catalog.title));
        let heading = headings(["  rule", "caught by", "steps", "in"]);
        page.add(table(std::iter::once(heading).chain(protocol.iter().map(row)), &[2]));
    }
    for mutant in mutants {
        page.add(remark(mutant).map(|text| paragraph("", &text)).unwrap_or_default());
    }
    let caught = mutants.iter().filter(|mutant| !mutant.catches.is_empty()).count();
    let standing = mutants.iter().map(Mutant::standing).max().unwrap_or(Standing::AsExpected);
    let text = format!(
        "Caught: {caught} of {}, each by a property that holds in the same scenario with the rule in place.",
        counted(mutants.len(), "rule")
    );
    page.add(paragraph(&format!("{} ", mark(standing)), &text));
    page.finish()
}

fn row(mutant: &Mutant) -> Vec<String> {
    let rule = format!("{} {}", mark(mutant.standing()), mutant.rule.name);
    let Some(best) = mutant.catches.first() else {
        let fate = if mutant.undecided.is_some() { "inconclusive" } else { "survives" };
        return vec![rule, fate.into(), String::new(), String::new()];
    };
    let properties: Vec<_> = mutant.catches.iter().map(|catch| catch.property.name).collect();
    let steps = best.story.steps.len().to_string();
    vec![rule, cell(&properties.join(", "), 34), steps, best.scenario.name.clone()]
}

fn remark(mutant: &Mutant) -> Option<String> {
    let rule = mutant.rule.name;
    Some(match (mutant.catches.is_empty(), mutant.declared_reason(), &mutant.undecided) {
        (false, None, _) => return None,
        (false, Some(_), _) => format!("{rule} is declared to survive, but is caught."),
        (true, _, Some(why)) => format!("{rule} is not caught, but {why}."),
        (true, Some(reason), None) => format!("{rule} survives, as declared: {reason}"),
        (true, None, None) => format!(
            "{rule} survives {}. Either no property needs it, or no scenario tests it.",
            counted(mutant.tried, "scenario")
        ),
    })
}
