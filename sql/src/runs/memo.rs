//! Predicting a step from the same step in another state.
//!
//! What comes of a step depends on the data, on its own session, and on the sessions that it meets:
//! those that it waits for or wakes. Any other is a *bystander*. The server shows which is which,
//! and a step that has not met each of some bystanders will not meet them together.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::counters::Reading;
use super::state::{Activity, Config, Session, SessionId, State, Taken};
use super::statements::{Analysis, Class};
use super::step::{Action, Isolation, Move, OutcomeId, Progress, Slot};
use crate::digest::{Digest, digest};
use crate::text::effects::Effects;
use reparent_checker::intern::Interner;

pub(super) type Outcomes = SmallVec<[OutcomeId; 2]>;
type Sessions = Interner<SessionId, Session>;

/// The bystanders that a step cannot meet, so that they need not be tried.
#[derive(Clone, Copy, PartialEq)]
enum Ignores {
    None,
    Inert,
    /// All that have no lock on a whole table, and do not wait for the mover.
    RowLocks,
}

struct Entry {
    met: SmallVec<[(Slot, SessionId); 2]>,
    bystanders: FxHashSet<(Slot, SessionId)>,
    ignores: Ignores,
    /// Whether every other serializable transaction must be among `met`.
    is_serializable: bool,
    readings: Vec<Reading>,
    outcomes: Outcomes,
}

#[derive(Default)]
pub(super) struct Memo {
    entries: FxHashMap<Digest, Vec<Entry>>,
    /// The steps that have been predicted wrongly, as when they depend on where rows lie in a table.
    unreliable: FxHashSet<Digest>,
}

pub(super) fn key(state: &State, movement: Move, sent: Option<&Analysis>) -> Digest {
    let class = sent.map(|sent| sent.class);
    let data = (!matches!(class, Some(Class::Begin | Class::Setting))).then_some(state.data);
    let sequences = (data.is_some() && class != Some(Class::Read)).then_some(state.sequences);
    digest((state.config, state.log, data, sequences, movement, state.session_id(movement.0)))
}

impl Memo {
    pub(super) fn predict(
        &self,
        key: Digest,
        state: &State,
        mover: Slot,
        (config, sessions): (&Config, &Sessions),
    ) -> Outcomes {
        let fits = |entry: &&Entry| {
            let is_covered = |other @ &(slot, id): &(Slot, SessionId)| {
                let session = &sessions[id];
                let is_ignored = match entry.ignores {
                    _ if entry.is_serializable && session.is_serializable(config) => false,
                    _ if session.effects.contains(Effects::LOCKS_TABLE) => false,
                    Ignores::None => false,
                    Ignores::Inert => session.is_inert(),
                    Ignores::RowLocks => {
                        !matches!(&session.activity, Activity::Waiting(all) if all.contains(&mover))
                    }
                };
                slot == mover
                    || is_ignored
                    || entry.met.contains(other)
                    || entry.bystanders.contains(other)
            };
            entry.met.iter().all(|met| state.sessions.contains(met))
                && state.counters.allow(&entry.readings)
                && state.sessions.iter().all(is_covered)
        };
        let entries = self.entries.get(&key).into_iter().flatten();
        let mut outcomes = Outcomes::from_iter(
            entries.filter(fits).flat_map(|entry| entry.outcomes.iter().copied()),
        );
        outcomes.sort_unstable();
        outcomes.dedup();
        outcomes
    }

    /// Notes what has come of a step on the server. `has_deferred` says whether a commit checks anything.
    pub(super) fn learn(
        &mut self,
        key: Digest,
        state: &State,
        taken: &Taken<'_>,
        sessions: &Sessions,
        has_deferred: bool,
    ) {
        if self.unreliable.contains(&key) {
            return;
        }
        let (config, (mover, action), (outcome_id, outcome)) =
            (taken.config, taken.movement, taken.outcome);
        let effects =
            outcome.progress.iter().fold(Effects::empty(), |all, (_, _, effects)| all | *effects);
        let session = |slot| state.session_id(slot).map(|id| &sessions[id]);
        let level =
            |slot| session(slot).map_or(config.isolation, |session| session.isolation(config));
        let is_local =
            taken.sent.is_some_and(|sent| matches!(sent.class, Class::Begin | Class::Setting));
        let is_serializable = !is_local
            && outcome.progress.iter().any(|(slot, ..)| level(*slot) == Isolation::Serializable);
        let ends = match action {
            Action::Send { .. } => {
                taken.sent.is_some_and(|sent| matches!(sent.class, Class::Commit | Class::Rollback))
            }
            _ => matches!(action, Action::Sync | Action::Disconnect),
        };
        let meets_all = effects.intersects(Effects::NOTICES_OTHERS)
            && !taken.is_plain()
            && (!ends || has_deferred)
            || matches!(action, Action::Abort | Action::Elapse { .. });
        let ignores = if meets_all || effects.contains(Effects::LOCKS_TABLE) {
            Ignores::None
        } else if taken.is_plain()
            || taken.has_only_begun()
            || ends && !has_deferred && !outcome.is_raced()
        {
            Ignores::RowLocks
        } else {
            Ignores::Inert
        };
        let is_met = |(slot, id): &(Slot, SessionId)| {
            let is_involved = |(other, progress, _): &(Slot, Progress, _)| {
                other == slot
                    || matches!(progress, Progress::Waiting(blockers) if blockers.contains(slot))
            };
            // Whether a session is queued depends on the others that wait.
            let both_wait = matches!(outcome.progress[0].1, Progress::Waiting(_))
                && matches!(sessions[*id].activity, Activity::Waiting(_));
            meets_all
                || both_wait
                || is_serializable && sessions[*id].is_serializable(config)
                || outcome.progress.iter().any(is_involved)
        };
        let others = state.sessions.iter().copied().filter(|(slot, _)| *slot != mover);
        let (met, bystanders): (SmallVec<_>, SmallVec<_>) = others.partition(is_met);
        let entries = self.entries.entry(key).or_default();
        match entries.iter_mut().find(|entry| {
            entry.met == met
                && entry.readings == outcome.readings
                && (outcome.is_raced() || entry.outcomes.contains(&outcome_id))
        }) {
            Some(entry) => {
                entry.bystanders.extend(bystanders);
                entry
                    .outcomes
                    .extend((!entry.outcomes.contains(&outcome_id)).then_some(outcome_id));
            }
            None => {
                let (bystanders, outcomes) =
                    (bystanders.into_iter().collect(), Outcomes::from_iter([outcome_id]));
                let readings = outcome.readings.clone();
                entries.push(Entry {
                    met,
                    bystanders,
                    ignores,
                    is_serializable,
                    readings,
                    outcomes,
                });
            }
        }
    }

    pub(super) fn distrust(&mut self, key: Digest) {
        self.entries.remove(&key);
        self.unreliable.insert(key);
    }
}
