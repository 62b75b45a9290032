//! What a statement has touched, as the server tells it.
//!
//! The text of a statement gives a first guess at its effects. A probe before and after it shows the
//! locks that it has taken and the scans that it has begun. If those go beyond the guess, all that has
//! been worked out from it is dropped.

use std::collections::BTreeSet;

use crate::connect::connection::text;
use crate::graph::statements::{Analysis, Class};
use crate::rewrite::effects::Effects;
use crate::sandbox::schema::RelationId;
use crate::sandbox::schema::{Footprint, Schema};
use crate::wire::message::{Message, backend};
use crate::wire::request::Statement;

const COLUMN: &str = "!footprint";
/// A probe's reply has so many messages, of which the third names its columns and the fourth is its row.
const REPLY_LENGTH: usize = 7;

/// Whether a statement writes or locks rows, and may have a probe before it. A procedure must come first if it is to commit.
pub(super) fn is_plain_write(analysis: &Analysis) -> bool {
    const VERBS: [&str; 6] = ["insert", "update", "delete", "merge", "select", "with"];
    analysis.class == Class::Other && VERBS.contains(&&*analysis.verb)
}

/// The messages of a statement, with its probes.
pub(super) fn with_probes(analysis: &Analysis) -> Option<Vec<Message>> {
    let probe = |calls: [&str; 2]| {
        let sql = format!("SELECT {} AS \"{COLUMN}\"", calls.join(", "));
        Statement::named("reparent_probe", &sql).messages
    };
    let footprint = &format!("reparent_harness.footprint({})", analysis.is_local());
    let accesses = if is_plain_write(analysis) { "reparent_harness.accesses()" } else { "NULL" };
    let before = match analysis.class {
        Class::Read => probe([footprint, accesses]),
        _ if is_plain_write(analysis) => probe(["NULL", accesses]),
        _ => Vec::new(),
    };
    // A probe takes a snapshot, so its transaction must get one in any case. A cursor has one already.
    (analysis.executes && (analysis.takes_snapshot() || analysis.verb == "fetch"))
        .then(|| [before, analysis.messages.clone(), probe([footprint, accesses])].concat())
}

/// What one probe has seen.
#[derive(Default)]
pub(super) struct Probe {
    scans: String,
    /// Such as `RowShareLock 16402`, `advisory` or `transactionid`.
    locks: BTreeSet<String>,
    /// Each begins with a table's oid, and changes whenever the session looks at that table.
    accesses: BTreeSet<String>,
}

impl Probe {
    fn parse([footprint, accesses]: [String; 2]) -> Probe {
        let mut parts = footprint.split(',').map(String::from);
        let accesses = accesses.split(',').map(String::from).collect();
        Probe { scans: parts.next().unwrap_or_default(), locks: parts.collect(), accesses }
    }
}

/// Takes the replies of the probes out of what the server has sent.
pub(super) fn take_probes(received: &mut Vec<Message>) -> Vec<Probe> {
    let is_probe = |reply: &[Message]| {
        reply[2].tag == backend::ROW_DESCRIPTION
            && reply[2].column_names().last().is_some_and(|name| name == COLUMN)
    };
    let take = || {
        let start = received.windows(REPLY_LENGTH).position(is_probe)?;
        let row = received.drain(start..start + REPLY_LENGTH).nth(3)?;
        Some(Probe::parse(<[_; 2]>::try_from(row.reader().values()).ok()?.each_ref().map(text)))
    };
    std::iter::from_fn(take).collect()
}

/// What a statement has been seen to do. One that has failed has no probe after it.
pub(super) fn observed(class: Class, probes: &[Probe], schema: &Schema) -> Footprint {
    let relation = |oid: &str| schema.relation(oid).map(|id| (id, schema.relations[id].kind));
    let (before, after) = match (class, probes) {
        (Class::Read, [before, after]) => (before, after),
        (Class::Read, [_]) => return Footprint { effects: Effects::READS, ..Footprint::default() },
        (_, [.., after]) => (&Probe::default(), after),
        _ => return Footprint::default(),
    };
    let mut footprint = Footprint::default();
    footprint.effects.set(Effects::READS, before.scans != after.scans);
    for lock in after.locks.difference(&before.locks) {
        let (mode, oid) = lock.split_once(' ').unwrap_or((lock, ""));
        footprint.effects |= effects_of_lock(mode, relation(oid).map(|(_, kind)| kind));
        footprint
            .relations
            .extend(relation(oid).filter(|_| class == Class::Read).map(|(id, _)| id));
    }
    footprint
}

/// The relations that a plain write has looked at, unless it has failed.
pub(super) fn accessed(probes: &[Probe], schema: &Schema) -> Option<BTreeSet<RelationId>> {
    let [before, after] = probes else { return None };
    let oids = after.accesses.difference(&before.accesses).filter_map(|one| one.split(' ').next());
    Some(oids.filter_map(|oid| schema.relation(oid)).collect())
}

/// `kind` is the `relkind` of the locked relation, if that is the schema's.
fn effects_of_lock(mode: &str, kind: Option<char>) -> Effects {
    match (mode, kind) {
        ("advisory", _) => Effects::WRITES_OR_LOCKS | Effects::ADVISORY,
        ("AccessShareLock", Some('S')) => Effects::WRITES_OR_LOCKS | Effects::READS_SEQUENCE,
        ("transactionid", _) | (_, Some('S')) => Effects::WRITES_OR_LOCKS,
        (_, None) | ("AccessShareLock" | "SIReadLock", _) => Effects::empty(),
        ("RowShareLock" | "RowExclusiveLock", _) => Effects::WRITES_OR_LOCKS,
        _ => Effects::WRITES_OR_LOCKS | Effects::LOCKS_TABLE,
    }
}

/// What must be assumed of a statement beyond the effects that were `foreseen`. One that has acted
/// through a name that we could not follow may also do what no lock shows.
pub(super) fn unforeseen(observed: Effects, foreseen: Effects) -> Effects {
    let new = observed - foreseen;
    match new.intersects(Effects::WRITES_OR_LOCKS | Effects::ADVISORY) {
        true => new | Effects::UNKNOWN | Effects::SKIPS_LOCKS | Effects::LOCKS_SESSION,
        false => new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_that_others_can_meet_is_an_act() {
        assert_eq!(effects_of_lock("AccessShareLock", Some('r')), Effects::empty());
        assert_eq!(effects_of_lock("AccessExclusiveLock", None), Effects::empty());
        assert_eq!(effects_of_lock("RowShareLock", Some('r')), Effects::WRITES_OR_LOCKS);
        assert_eq!(effects_of_lock("RowExclusiveLock", Some('S')), Effects::WRITES_OR_LOCKS);
        assert!(effects_of_lock("AccessShareLock", Some('S')).contains(Effects::READS_SEQUENCE));
        assert!(effects_of_lock("ShareLock", Some('r')).contains(Effects::LOCKS_TABLE));
    }

    #[test]
    fn an_unforeseen_act_may_be_anything_and_a_read_is_only_a_read() {
        assert!(
            unforeseen(Effects::WRITES_OR_LOCKS, Effects::READS)
                .contains(Effects::OBSERVES | Effects::SKIPS_LOCKS)
        );
        assert_eq!(unforeseen(Effects::READS, Effects::empty()), Effects::READS);
        assert_eq!(
            unforeseen(Effects::WRITES_OR_LOCKS, Effects::WRITES_OR_LOCKS | Effects::READS),
            Effects::empty()
        );
    }
}
