//! What the runs have shown that decides which steps there are. A search must start again when it changes.

use reparent_checker::Mode;

use super::independence::{Independent, most_independent};
use super::semantics::Semantics;
use super::variants::VariantSpace;

#[derive(PartialEq)]
pub(super) struct Lessons {
    generation: u64,
    timed: usize,
    sensitivities: usize,
    uses_clock: bool,
    /// What decides which steps the reductions take together.
    reduction: Option<(usize, usize, Independent)>,
    /// A coarse search has no pause and no variant.
    fine: Option<Fine>,
}

#[derive(PartialEq)]
struct Fine {
    late_pauses: usize,
    picked: (usize, bool),
    variants: VariantSpace,
}

impl Lessons {
    pub(super) fn of(Semantics { plan, sandbox, .. }: &Semantics<'_>, mode: Mode) -> Lessons {
        let observed = &sandbox.graph.observed;
        Lessons {
            generation: sandbox.graph.generation,
            timed: sandbox.timed.len(),
            sensitivities: sandbox.histories.sensitivities(),
            uses_clock: sandbox.uses_clock(),
            reduction: mode.reduces.then(|| {
                (sandbox.row_splits.size(), sandbox.dependent.len(), most_independent(sandbox))
            }),
            fine: (!mode.is_coarse).then(|| Fine {
                late_pauses: sandbox.row_splits.late_pauses(),
                picked: (observed.picked.len(), observed.has_picking_property),
                variants: VariantSpace::of(plan, sandbox),
            }),
        }
    }
}
