//! What `hunt` tries.

use reparent_model::Workloads;

use super::catalog::situation::*;

pub(super) const WORKLOADS: Workloads = Workloads::new(
    &[
        "add book; add part-1 under book; add part-2 under book; add part-3 under book",
        "add book; add part-1 under book; add part-2 under book; add part-3 under book; \
         add chapter under part-1",
        "add book; add part-1 under book; add part-2 under book; add part-3 under book; \
         add chapter under part-1; move chapter under part-2; link chapter inherit",
    ],
    &[
        "move chapter under part-2",
        "move chapter under part-3",
        "move chapter to root",
        "move part-1 under part-2",
        "move part-2 under part-1",
        "move part-2 under part-3",
        "add section under chapter",
        "add annex under part-2",
        "undo chapter",
        "enact chapter",
        "retire part-2",
        "deprecate part-2 block",
        "deprecate part-1 cascade",
        "deprecate part-1 reparent",
        "delete chapter",
        "order chapter 1",
        "rebuild",
        "drop-cache; rebuild",
        "edit chapter",
        "link chapter isolate",
        "notify part-2",
    ],
)
.settings(&["max-depth = 2", "isolation = 'repeatable-read'", "isolation = 'serializable'"])
.causes(&[REBUILD_OVERLAPS, UNDO_AFTER_LATER_MOVE, CHANGES_OVERLAP]);
