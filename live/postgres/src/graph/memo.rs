//! Predicting a step from the same step in another state.
//!
//! What comes of a step depends on the data, on its own session, and on the sessions that it meets:
//! those that it waits for or wakes. Any other is a *bystander*. The server shows which is which,
//! and a step that has not met each of some bystanders will not meet them together.

use reparent_apps::digest::{Digest, digest};
use reparent_checker::intern::Interner;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::counters::Reading;
use super::state::{Activity, Config, Session, SessionId, State};
use super::statements::{Analysis, Class};
use super::step::{Action, Move, OutcomeId, Progress, SequencesId, Slot};
use super::transition::Transition;
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;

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
    /// Where the sequences must stand, if the step uses one.
    sequences: Option<SequencesId>,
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
    digest((state.config, state.log, data, movement, state.session_id(movement.0)))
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
                && entry.sequences.is_none_or(|sequences| sequences == state.sequences)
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
    pub(super) fn learn(&mut self, key: Digest, transition: &Transition<'_>, has_deferred: bool) {
        if self.unreliable.contains(&key) {
            return;
        }
        let &Transition { from, movement: (mover, _), outcome_id, outcome, .. } = transition;
        let (ignores, is_serializable) =
            (transition.ignores(has_deferred), transition.is_serializable());
        let others = from.sessions.iter().copied().filter(|(slot, _)| *slot != mover);
        let (met, bystanders): (SmallVec<_>, SmallVec<_>) = others.partition(|(slot, id)| {
            transition.meets_all(has_deferred) || transition.meets(*slot, &transition.sessions[*id])
        });
        let sequences = transition.uses_sequences().then_some(from.sequences);
        let entries = self.entries.entry(key).or_default();
        match entries.iter_mut().find(|entry| {
            entry.met == met
                && entry.sequences == sequences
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
                    sequences,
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

impl Transition<'_> {
    fn effects(&self) -> Effects {
        self.outcome.progress.iter().fold(Effects::empty(), |all, (_, _, effects)| all | *effects)
    }

    /// Whether the server's checks of serializable transactions see the step.
    fn is_serializable(&self) -> bool {
        let level = |slot| {
            self.session(slot)
                .map_or(self.config.isolation, |session| session.isolation(self.config))
        };
        !self.sent.is_some_and(|sent| matches!(sent.class, Class::Begin | Class::Setting))
            && self
                .outcome
                .progress
                .iter()
                .any(|(slot, ..)| level(*slot) == Isolation::Serializable)
    }

    /// Whether it ends a transaction, and runs nothing on the way.
    fn only_ends(&self, has_deferred: bool) -> bool {
        let is_end = |sent: &Analysis| matches!(sent.class, Class::Commit | Class::Rollback);
        !has_deferred
            && (self.sent.is_some_and(is_end)
                || matches!(self.movement.1, Action::Sync | Action::Disconnect))
    }

    /// Whether it can notice any session without a wait, so that none is a bystander.
    fn meets_all(&self, has_deferred: bool) -> bool {
        self.effects().intersects(Effects::NOTICES_OTHERS)
            && !self.is_plain()
            && !self.only_ends(has_deferred)
            || matches!(self.movement.1, Action::Abort | Action::Elapse { .. })
    }

    /// Whether another session is seen to play a part in it.
    fn meets(&self, slot: Slot, session: &Session) -> bool {
        let progress = &self.outcome.progress;
        let is_involved = |(other, progress, _): &(Slot, Progress, _)| {
            *other == slot || progress.blockers().contains(&slot)
        };
        // Whether a session is queued depends on the others that wait.
        let both_wait = !progress[0].1.blockers().is_empty() && !session.blockers().is_empty();
        both_wait
            || self.is_serializable() && session.is_serializable(self.config)
            || progress.iter().any(is_involved)
    }

    fn ignores(&self, has_deferred: bool) -> Ignores {
        if self.meets_all(has_deferred) || self.effects().contains(Effects::LOCKS_TABLE) {
            Ignores::None
        } else if self.is_plain()
            || self.has_only_begun()
            || self.only_ends(has_deferred) && !self.outcome.is_raced()
        {
            Ignores::RowLocks
        } else {
            Ignores::Inert
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::state::Config;
    use super::super::testing::{ALICE, BOB, CAROL, Names, Step};
    use super::*;

    /// Whether the last step of `carol` is predicted `beside` some others' steps, once it has been `seen` beside each of these.
    fn is_predicted(
        isolation: Isolation,
        carol: &[Step],
        seen: &[&[Step]],
        beside: &[Step],
    ) -> bool {
        let (names, mut memo) =
            (Names::new(Config { isolation, ..Config::default() }), Memo::default());
        let (last, earlier) = carol.split_last().unwrap();
        let state = |others: &[Step]| names.after(&[earlier, others].concat());
        let key = |transition: &Transition<'_>| {
            key(transition.from, transition.movement, transition.sent)
        };
        for others in seen {
            names.with(&state(others), *last, |transition| {
                memo.learn(key(transition), transition, false)
            });
        }
        names.with(&state(beside), *last, |transition| {
            !memo
                .predict(
                    key(transition),
                    transition.from,
                    CAROL,
                    (transition.config, transition.sessions),
                )
                .is_empty()
        })
    }

    const READ_COMMITTED: Isolation = Isolation::ReadCommitted;

    #[test]
    fn a_write_is_predicted_only_beside_writers_that_it_has_passed() {
        let [alice, bob, carol] = [ALICE, BOB, CAROL].map(Step::write);
        let both = [alice, bob].concat();
        assert!(is_predicted(READ_COMMITTED, &carol, &[&alice, &bob], &both));
        assert!(!is_predicted(READ_COMMITTED, &carol, &[&alice], &both));
        assert!(is_predicted(READ_COMMITTED, &carol, &[&[]], &[Step::read(BOB)]));
    }

    #[test]
    fn a_step_that_skips_locks_or_is_serializable_has_no_bystanders() {
        let [alice, bob, carol] = [ALICE, BOB, CAROL].map(Step::write);
        let (both, skipping) =
            ([alice, bob].concat(), carol.map(|step| step.with(Effects::SKIPS_LOCKS)));
        assert!(!is_predicted(READ_COMMITTED, &skipping, &[&alice, &bob], &both));
        assert!(!is_predicted(Isolation::Serializable, &carol, &[&alice, &bob], &both));
    }

    #[test]
    fn a_read_ignores_every_lock_but_one_on_a_table() {
        let (read, writer) = ([Step::read(CAROL)], Step::write(ALICE));
        assert!(is_predicted(READ_COMMITTED, &read, &[&[]], &writer));
        assert!(!is_predicted(
            READ_COMMITTED,
            &read,
            &[&[]],
            &writer.map(|step| step.with(Effects::LOCKS_TABLE))
        ));
    }

    #[test]
    fn a_wait_is_predicted_only_where_its_blocker_is() {
        let (wait, [alice, bob]) = ([Step::wait(CAROL, ALICE)], [ALICE, BOB].map(Step::write));
        assert!(is_predicted(READ_COMMITTED, &wait, &[&alice], &alice));
        assert!(!is_predicted(READ_COMMITTED, &wait, &[&[alice, bob].concat()], &bob));
    }
}
