//! The sets of changes that `repair` tries.

use itertools::Itertools;
use reparent_scenarios::{Change, ChangeKind};

/// Its changes are sorted.
pub(super) type Candidate = Vec<Change>;

/// What someone would try first: one kind of change, made wherever it can be.
const OBVIOUS: [(ChangeKind, &str); 6] = [
    (ChangeKind::AddTransaction, "a transaction around each operation"),
    (ChangeKind::WriteOnly, "only the changed columns in every UPDATE"),
    (ChangeKind::ForUpdate, "FOR UPDATE on every read"),
    (ChangeKind::AddLock, "an advisory lock in every operation"),
    (ChangeKind::RepeatableRead, "REPEATABLE READ everywhere, with a retry"),
    (ChangeKind::Serializable, "SERIALIZABLE everywhere, with a retry"),
];

/// Each obvious fix that these `changes` allow, with its name. It has every transaction too.
pub(super) fn obvious(changes: &[Change]) -> impl Iterator<Item = (&'static str, Candidate)> {
    let allowed = OBVIOUS.into_iter().filter(|(kind, _)| changes.iter().any(|it| it.kind == *kind));
    allowed.map(|(kind, name)| {
        let wanted =
            changes.iter().filter(|it| [kind, ChangeKind::AddTransaction].contains(&it.kind));
        (name, wanted.cloned().sorted().collect())
    })
}

/// Every set that gives each operation or function at most one kind of protection. Those that
/// change the fewest of them come first.
pub(super) fn all(changes: &[Change]) -> impl Iterator<Item = Candidate> {
    let by_place = changes.iter().into_group_map_by(|it| (&it.operation, &it.function));
    let by_place = by_place.into_iter().sorted().map(|(_, changes)| choices(&changes));
    by_place.powerset().skip(1).flat_map(|places| {
        places
            .into_iter()
            .multi_cartesian_product()
            .map(|parts| parts.into_iter().flatten().sorted().collect())
    })
}

/// The ways to protect one operation or function, the smallest first.
fn choices(changes: &[&Change]) -> Vec<Candidate> {
    let of = |kinds: &'static [ChangeKind]| {
        changes.iter().filter(|it| kinds.contains(&it.kind)).map(|it| (*it).clone())
    };
    let reads = Vec::from_iter(of(&[ChangeKind::ForUpdate]));
    let locked_reads =
        reads.iter().cloned().powerset().take_while(|some| some.len() <= 2).chain([reads.clone()]);
    let whole = of(&[
        ChangeKind::AddLock,
        ChangeKind::LockRow,
        ChangeKind::RepeatableRead,
        ChangeKind::Serializable,
    ])
    .map(|it| vec![it]);
    // A transaction that turns out to be needless is taken out again later.
    let with_transaction =
        |choice: Candidate| Vec::from_iter(of(&[ChangeKind::AddTransaction]).chain(choice));
    let narrower = Vec::from_iter(of(&[ChangeKind::WriteOnly]));
    let all = [narrower]
        .into_iter()
        .chain(locked_reads.chain(whole).map(with_transaction))
        .filter(|choice| !choice.is_empty());
    all.unique().sorted_by_key(Vec::len).collect()
}
