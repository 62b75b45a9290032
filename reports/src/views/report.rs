//! The results of `report`.

use super::check::results::Run;
use super::latency::Latencies;
use super::mutate::Mutants;
use crate::document::{Medium, Section, View};

/// Those of `check`, and of `mutate` and `latency` for the protocols that can have them.
pub struct Report {
    pub check: Run,
    pub mutate: Option<Mutants>,
    pub latency: Option<Latencies>,
}

impl View for Report {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let mut sections = self.check.sections(medium);
        sections.extend(self.mutate.iter().flat_map(|mutants| mutants.sections(medium)));
        sections.extend(self.latency.iter().flat_map(|latencies| latencies.sections(medium)));
        sections
    }
}
