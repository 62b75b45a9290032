//! The names that `tree` offers to scenarios.

pub(super) mod operation {
    reparent_model::terms! {
        ADD = "add U": "Adds a root.";
        ADD_UNDER = "add U under P": "Adds a unit below P.";
        MOVE = "move U under P": "Gives U a new parent.";
        MOVE_TO_ROOT = "move U to root": "Takes away U's parent.";
        UNDO = "undo U": "Compensates U's first move in `setup`, by a move back.";
        ENACT = "enact U": "Enacts a draft.";
        RETIRE = "retire U": "Retires a unit that has no live child.";
        DEPRECATE = "deprecate U": "Deprecates a unit with no dependency action, so only if it has no live child.";
        DEPRECATE_BLOCK = "deprecate U block": "Deprecates a unit, unless it has a live child.";
        DEPRECATE_CASCADE = "deprecate U cascade": "Deprecates a unit and every live unit below it.";
        DEPRECATE_REPARENT = "deprecate U reparent": "Deprecates a unit, and moves its live children up to its parent.";
        DELETE = "delete U": "Is refused: there is no hard delete.";
        ORDER = "order U N": "Sets U's sort order, which starts as 0.";
        REBUILD = "rebuild": "Writes the whole view into the cache.";
        DROP_CACHE = "drop-cache": "Ends the validity of every row of the cache.";
        EDIT = "edit U": "Changes U's content, and records an event for its parent.";
        LINK_INHERIT = "link U inherit": "Lets the events of U's present parent reach it.";
        LINK_ISOLATE = "link U isolate": "Forbids that. With both links, the relation is ambiguous.";
        NOTIFY = "notify U": "Fans an event of U's out to its children.";
    }
}

pub(super) mod result {
    reparent_model::terms! {
        OK = "ok": "The operation did its work.";
        UNCHANGED = "unchanged": "There was nothing to do.";
        NOT_FOUND = "not-found": "A unit does not exist, or has no move to undo or no parent to link to.";
        EXISTS = "exists": "A unit has that name already.";
        CYCLE = "cycle": "The new parent is the unit, or below it.";
        PARENT_DEAD = "parent-dead": "The parent is deprecated or retired.";
        TOO_DEEP = "too-deep": "A unit would be deeper than `max-depth`.";
        ENACTED = "enacted": "An enacted unit would move.";
        ACTION_REQUIRED = "action-required": "The unit has a live child, and no dependency action was given.";
        HAS_CHILDREN = "has-children": "The unit has a live child, and the action is `block`.";
        DELETE_REFUSED = "delete-refused": "There is no hard delete.";
        ALREADY_UNDONE = "already-undone": "The move has been compensated.";
        SUPERSEDED = "superseded": "The unit has moved again since.";
        FAILED = "failed": "A statement ended in an error.";
    }
}

pub(super) mod property {
    reparent_model::terms! {
        ACYCLIC = "acyclic": "No unit is its own ancestor.";
        VIEW_COMPLETE = "view-complete": "The view ends, and lists every unit once, in sibling order.";
        CACHE_AGREES = "cache-agrees": "Once all is quiet, the cache's current rows equal the view's, and a rebuild leaves none out.";
        LIVE_PARENT = "live-parent": "No live unit has a dead parent.";
        MAX_DEPTH = "max-depth": "No unit is deeper than the limit.";
        HISTORY_COMPLETE = "history-complete": "Each reparent has its event, provenance row and operation, which name the true prior parent. No unit disappears.";
        ENACTED_STAYS = "enacted-stays": "An enacted unit does not move.";
        UNDO_IS_SAFE = "undo-is-safe": "A compensation never overrides a later move.";
        FAILS_CLOSED = "fails-closed": "A parent's event reaches only children whose link allowed it when the links were read.";
        PARENT_NOTIFIED = "parent-notified": "A change of a child's content commits with an event for its parent.";
    }
}

pub(super) mod rule {
    reparent_model::terms! {
        REFUSE_SELF = "refuse-self": "A unit may not be its own parent.";
        REFUSE_DESCENDANT = "refuse-descendant": "The new parent may not be below the unit.";
        VIEW_CYCLE_GUARD = "view-cycle-guard": "The view does not enter a unit that is on its path.";
        CHECK_PARENT_LIVE = "check-parent-live": "A dead parent is refused.";
        CHECK_DEPTH = "check-depth": "A change that would pass `max-depth` is refused.";
        BLOCK_ENACTED = "block-enacted": "A move of an enacted unit is refused.";
        HISTORY_IN_TRANSACTION = "history-in-transaction": "A reparent's history is written in its transaction, and not after it.";
        REFRESH_DESCENDANTS = "refresh-descendants": "A reparent refreshes the cache for the whole subtree, and not for the unit alone.";
        REQUIRE_DEPENDENCY_ACTION = "require-dependency-action": "A unit with a live child cannot end without a dependency action.";
        REQUIRE_LINK = "require-link": "A child with no link to its parent gets no event.";
        REFUSE_AMBIGUOUS_LINK = "refuse-ambiguous-link": "A child with both links gets no event.";
        NO_HARD_DELETE = "no-hard-delete": "A delete is refused.";
        ORDER_SIBLINGS = "order-siblings": "The view lists siblings by sort order, and then by name.";
        NOTIFY_PARENT = "notify-parent": "An edit records an event for the unit's parent.";
    }
}

pub(super) mod repair {
    reparent_model::terms! {
        COUNTER = "counter": "Every add, move, reorder, retirement and deprecation begins by updating one row.";
        VERSION_GUARD = "version-guard": "A row of the cache carries the counter, and no upsert lowers it.";
        LATEST_ONLY = "latest-only": "Only a unit's latest operation may be undone.";
        GUARDED_UPDATE = "guarded-update": "The UPDATE of the parent has the condition that the unit is not enacted.";
    }
}

pub(super) mod alternative {
    reparent_model::terms! {
        LOCK_UNIT = "lock-unit": "A move first locks its unit FOR UPDATE.";
        LOCK_UNIT_AND_PARENT = "lock-unit-and-parent": "A move first locks its unit and the new parent FOR UPDATE.";
        ADVISORY_LOCK = "advisory-lock": "Every change of the tree begins by taking an advisory lock.";
        BEFORE_TRIGGER = "before-trigger": "The UPDATE of the parent checks for a cycle again, as the document's proposed trigger would.";
    }
}

pub(super) mod situation {
    reparent_model::terms! {
        MOVE_COMMITTED = "move-committed": "A unit gets a new parent.";
        CHANGES_OVERLAP = "changes-overlap": "A change of a unit commits between another's read and its commit.";
        REBUILD_OVERLAPS = "rebuild-overlaps": "A change of a unit commits between a rebuild's read and its commit.";
        UNDO_AFTER_LATER_MOVE = "undo-after-later-move": "A compensation reads its operation when the unit has moved again.";
        RETRIED = "retried": "A transaction loses a race, and is run again.";
        EVENT_DELIVERED = "event-delivered": "A parent's event reaches a child.";
        EVENT_WITHHELD = "event-withheld": "A parent has an event, and a child whose links do not allow it.";
    }
}

pub(super) mod setting {
    reparent_model::terms! {
        ISOLATION = "isolation": "`read-committed`, the default, `repeatable-read` or `serializable`.";
        MAX_DEPTH = "max-depth": "The greatest depth of a unit, up to 1000. A root has depth 0. By default there is no limit.";
    }
}
