//! What a statement has touched, as the server tells it.
//!
//! The text of a statement gives a first guess at its effects. A probe before and after it shows the
//! locks that it has taken and the scans that it has begun. If those go beyond the guess, all that has
//! been worked out from it is dropped.

use std::collections::BTreeSet;

use crate::connect::connection::text;
use crate::graph::statements::{Analysis, Class};
use crate::rewrite::effects::Effects;
use crate::sandbox::schema::{Footprint, Schema};
use crate::wire::message::{Message, backend};
use crate::wire::request::Statement;

const COLUMN: &str = "!footprint";
/// A probe's reply has so many messages, of which the third names its column and the fourth is its row.
const REPLY_LENGTH: usize = 7;

/// The messages of a statement, with its probes. Only a query gets one before it, since a procedure
/// must come first if it is to commit.
pub(super) fn with_probes(analysis: &Analysis) -> Option<Vec<Message>> {
    let sql = format!("SELECT reparent_harness.footprint({}) AS \"{COLUMN}\"", analysis.is_local());
    let probe = Statement::named("reparent_probe", &sql).messages;
    let before = if analysis.class == Class::Read { &probe[..] } else { &[] };
    // A probe takes a snapshot, so its transaction must get one in any case. A cursor has one already.
    (analysis.executes && (analysis.takes_snapshot() || analysis.verb == "fetch"))
        .then(|| [before, &analysis.messages, &probe].concat())
}

/// What one probe has seen.
#[derive(Default)]
pub(super) struct Probe {
    scans: String,
    /// Such as `RowShareLock 16402`, `advisory` or `transactionid`.
    locks: BTreeSet<String>,
}

impl Probe {
    fn parse(row: &str) -> Probe {
        let mut parts = row.split(',').map(String::from);
        Probe { scans: parts.next().unwrap_or_default(), locks: parts.collect() }
    }
}

/// Takes the replies of the probes out of what the server has sent.
pub(super) fn take_probes(received: &mut Vec<Message>) -> Vec<Probe> {
    let is_probe = |reply: &[Message]| {
        reply[2].tag == backend::ROW_DESCRIPTION && reply[2].column_names() == [COLUMN]
    };
    let take = || {
        let start = received.windows(REPLY_LENGTH).position(is_probe)?;
        let row = received.drain(start..start + REPLY_LENGTH).nth(3)?;
        Some(Probe::parse(&text(row.reader().values().first()?)))
    };
    std::iter::from_fn(take).collect()
}

/// What a statement has been seen to do. One that has failed has no probe after it.
pub(super) fn observed(class: Class, probes: &[Probe], schema: &Schema) -> Footprint {
    let relation = |oid: &str| schema.relation(oid).map(|id| (id, schema.relations[id].kind));
    let (before, after) = match (class, probes) {
        (Class::Read, [before, after]) => (before, after),
        (Class::Read, [_]) => return Footprint { effects: Effects::READS, ..Footprint::default() },
        (_, [after]) => (&Probe::default(), after),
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
