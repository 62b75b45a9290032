//! The results of `check` and `simulate`.

mod cases;
mod page;
pub(crate) mod results;
mod statistics;
pub(super) mod summary;
mod terminal;
mod tour;

use crate::document::{Block, Medium, Section, View};

pub use results::{Entry, Run, Skip};

impl View for Run {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let (mut section, mut conclusion) =
            (Section::new("claims", "Claims", Vec::new()), summary::conclusion(self));
        if medium == Medium::Page {
            (section.blocks, section.suites) = (page::blocks(self), cases::suites(self));
            section.notices = self.entries.iter().flat_map(page::notices).collect();
        } else if self.is_tour {
            section.blocks = tour::blocks(self);
            conclusion +=
                &format!(" {} more scenarios are slow or need PostgreSQL.", self.skipped.len());
        } else {
            section.blocks = terminal::blocks(self);
        }
        section.blocks.push(Block::Conclusion(Run::status(self), conclusion));
        vec![section]
    }

    fn rows(&self) -> Option<Vec<Vec<String>>> {
        Some(cases::rows(self))
    }
}
