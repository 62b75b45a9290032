//! The result of `list`.

use reparent_scenarios::{Catalog, Scenario};

use crate::document::{Block, Fit, Medium, Section, View};

/// Each protocol with all that it names, and its bundled scenarios.
pub struct Listing {
    pub catalogs: Vec<Catalog>,
    pub scenarios: Vec<Scenario>,
}

impl View for Listing {
    fn sections(&self, _: Medium) -> Vec<Section<'_>> {
        let mut blocks = Vec::new();
        for catalog @ Catalog { name, title, .. } in &self.catalogs {
            blocks.push(Block::heading(format!("{name}: {title}")));
            let columns = |kind, width| {
                [(format!("{name} {kind}"), Fit::Whole), (String::new(), Fit::Wrapped(width))]
            };
            for (kind, terms) in catalog.sections() {
                blocks.push(Block::table(
                    "",
                    columns(kind, 68),
                    terms.iter().map(|it| [it.name, it.about]),
                ));
            }
            let bundled = self.scenarios.iter().filter(|scenario| scenario.protocol.value == *name);
            let row = |scenario: &Scenario| {
                let slow = match scenario.sustain {
                    Some(_) => " (sustained)",
                    None if scenario.slow => " (slow)",
                    None => "",
                };
                [scenario.name.clone(), scenario.title.clone().unwrap_or_default() + slow]
            };
            blocks.push(Block::table("", columns("scenarios", 62), bundled.map(row)));
        }
        vec![Section {
            headline: Some((None, "Protocols")),
            ..Section::new("list", "Names", blocks)
        }]
    }
}
