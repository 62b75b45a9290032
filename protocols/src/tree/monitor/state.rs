//! What the monitor remembers, and what each of its parts needs.

use std::collections::BTreeMap;

use reparent_model::postgres::{Cluster, Name, Row};
use reparent_model::{Report, Term};

use crate::common::{Overlap, Reading};
use crate::tree::history::Reparent;
use crate::tree::schema::{DATABASE, UNITS};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TreeMonitor {
    /// How often each unit has moved.
    pub(super) moves: BTreeMap<Name, u32>,
    pub(super) overlap: Overlap,
}

/// What the monitor remembers of one operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    pub(super) reading: Reading,
    /// The reparents that it has committed.
    pub(super) made: Vec<Reparent>,
    /// What it has committed to each table of the history.
    pub(super) recorded: Vec<(Name, Reparent)>,
    /// The children that its event was allowed to reach, when it looked.
    pub(super) heirs: Vec<Name>,
}

pub(super) fn violate(report: &mut Report, property: Term, message: String) {
    report.violate(property, message).about(DATABASE);
}

pub(super) fn units(cluster: &Cluster) -> impl Iterator<Item = &Row> {
    cluster.rows(DATABASE, UNITS)
}
