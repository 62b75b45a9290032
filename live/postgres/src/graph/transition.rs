//! The name of the state after a step. Each rule here says what a name must keep apart.

use reparent_apps::digest::{Digest, digest};
use reparent_checker::intern::Interner;
use smallvec::SmallVec;

use super::counters::{Counter, Reading};
use super::state::{Activity, Config, Ordered, Session, SessionId, State};
use super::statements::{Analysis, Class, StatementId};
use super::step::{Action, Isolation, Move, Outcome, OutcomeId, Progress, Slot};
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::PauseKind;
use crate::wire::request::Transaction;

/// One step, with all that its successor's name is made from.
pub(super) struct Transition<'a> {
    pub(super) from: &'a State,
    pub(super) sessions: &'a Interner<SessionId, Session>,
    pub(super) config: &'a Config,
    pub(super) movement: Move,
    /// The statement, if the step sends one.
    pub(super) sent: Option<&'a Analysis>,
    pub(super) outcome_id: OutcomeId,
    pub(super) outcome: &'a Outcome,
}

/// How far one session has got in a step: the mover, or one that it has woken.
struct Advance<'a> {
    slot: Slot,
    /// What has started it, and the statement if that is one. A woken session has neither.
    action: Option<Action>,
    sent: Option<&'a Analysis>,
    progress: &'a Progress,
    effects: Effects,
}

impl Advance<'_> {
    fn takes_snapshot(&self) -> bool {
        self.sent.is_none_or(|sent| {
            matches!(sent.class, Class::Read | Class::Procedure | Class::Other)
                && sent.verb != "lock"
        })
    }
}

impl Transition<'_> {
    /// Whether the mover has only read, or only changed its own session, and has come to the end of that.
    pub(super) fn is_plain(&self) -> bool {
        let is_plain =
            |sent: &Analysis| matches!(sent.class, Class::Read | Class::Begin | Class::Setting);
        self.sent.is_some_and(is_plain)
            && matches!(self.outcome.progress[..], [(_, Progress::Done { .. }, _)])
    }

    /// Whether it has come only as far as the pause before its own first write.
    pub(super) fn has_only_begun(&self) -> bool {
        let is_write = |sent: &Analysis| {
            let may_lock_first =
                Effects::NOTICES_OTHERS | Effects::LOCKS_TABLE | Effects::CHANGES_SESSION;
            ["insert", "update", "delete"].contains(&&*sent.verb)
                && !sent.has(may_lock_first)
                && sent.footprint.functions.is_empty()
        };
        self.sent.is_some_and(is_write)
            && matches!(&self.outcome.progress[..], [(_, progress, _)] if progress.pause() == Some(PauseKind::Write))
    }

    pub(super) fn session(&self, slot: Slot) -> Option<&Session> {
        self.from.session_id(slot).map(|id| &self.sessions[id])
    }

    /// Each session but this one, as it was before the step.
    fn others(&self, slot: Slot) -> impl Iterator<Item = (Slot, SessionId, &Session)> {
        let others = self.from.sessions.iter().filter(move |(other, _)| *other != slot);
        others.map(|(other, id)| (*other, *id, &self.sessions[*id]))
    }

    pub(super) fn successor(&self) -> State {
        let (from, outcome) = (self.from, self.outcome);
        let mut counters = from.counters.clone();
        outcome.readings.iter().for_each(|reading| counters.apply(reading));
        State {
            config: from.config,
            log: if self.is_ordered() {
                digest((from.log, self.movement, outcome.commit))
            } else {
                from.log
            },
            data: outcome.commit.map_or(from.data, |(data, _)| data),
            sequences: outcome.sequences.unwrap_or(from.sequences),
            counters,
            sessions: self.next_sessions(),
        }
    }

    fn is_ordered(&self) -> bool {
        let takes_id = |reading: &Reading| reading.counter == Counter::TransactionIds;
        match self.config.ordered {
            Ordered::None => false,
            Ordered::TransactionIds => {
                self.outcome.commit.is_some() || self.outcome.readings.iter().any(takes_id)
            }
            Ordered::Writes => !self.is_plain() && !self.has_only_begun(),
            Ordered::All => true,
        }
    }

    fn next_sessions(&self) -> SmallVec<[(Slot, SessionId); 4]> {
        let ((mover, action), outcome) = (self.movement, self.outcome);
        let (mut changed, mut ended) = (SmallVec::<[_; 4]>::new(), SmallVec::<[Digest; 2]>::new());
        // The mover of an elapse has no session.
        let elapses = matches!(action, Action::Elapse { .. });
        for &(slot, ref progress, effects) in &outcome.progress[usize::from(elapses)..] {
            let (action, sent) =
                if slot == mover { (Some(action), self.sent) } else { (None, None) };
            let mut session = self.advanced(&Advance { slot, action, sent, progress, effects });
            if let Progress::Done { transaction: Transaction::None, isolation, .. } = progress {
                ended.extend(session.is_serializable(self.config).then_some(session.trail));
                session = after_transaction(session, self.config, *isolation);
            }
            changed.extend((action != Some(Action::Disconnect)).then_some((slot, session)));
        }
        let mut sessions = SmallVec::new();
        let has_moved = |slot: Slot| outcome.progress.iter().any(|(other, ..)| *other == slot);
        for &(slot, id) in self.from.sessions.iter().filter(|(slot, _)| !has_moved(*slot)) {
            match (outcome.commit.is_some() || !ended.is_empty())
                && self.sessions[id].notices_commits(self.config)
            {
                true => changed.push((slot, self.sessions[id].clone())),
                false => sessions.push((slot, id)),
            }
        }
        for (slot, mut session) in
            changed.into_iter().filter(|(_, session)| *session != Session::default())
        {
            self.note_ends(&mut session, &ended);
            sessions.push((slot, self.sessions.intern(session)));
        }
        sessions.sort_unstable();
        sessions
    }

    /// A snapshot is older than each commit that follows it. And the server remembers the reads of a
    /// serializable transaction that has `ended`, for as long as one that overlaps it is open.
    fn note_ends(&self, session: &mut Session, ended: &[Digest]) {
        if self.outcome.commit.is_some() && session.notices_commits(self.config) {
            session.trail = digest((session.trail, self.outcome.commit));
        }
        if !ended.is_empty() && session.is_serializable(self.config) {
            (session.trail, session.has_outlived) = (digest((session.trail, ended)), true);
        }
    }

    /// A session with this step added.
    fn advanced(&self, advance: &Advance<'_>) -> Session {
        let mut session = self.session(advance.slot).cloned().unwrap_or_default();
        match advance.action {
            Some(Action::Send { statement, .. }) => session.enter(Some(statement)),
            Some(Action::Sync) => session.enter(None),
            _ => {}
        }
        // Every write comes after the pause that is named for it.
        let writes = session.is_writing && advance.sent.is_none();
        let may_write_next =
            matches!(advance.progress.pause(), Some(PauseKind::Write | PauseKind::Commit));
        session.is_writing =
            (writes || may_write_next) && !matches!(advance.progress, Progress::Done { .. });
        session.has_snapshot |= advance.takes_snapshot();
        session.effects |= advance.effects;
        session.has_session_lock |= advance.effects.contains(Effects::LOCKS_SESSION);
        if !(self.is_plain() || advance.action.is_some() && self.outcome.has_locked_nothing()) {
            session.locked_at.get_or_insert(self.from.data);
        }
        session.past = self.past(&session, advance);
        session.trail = self.trail(&session, advance);
        self.order_deferred_keys(&mut session, advance, writes);
        self.order_serializable_steps(&mut session, advance, writes);
        session.come_to(advance.progress, self.config);
        session
    }

    /// A session keeps its prepared statements, and for `currval` what it has drawn from a sequence.
    fn past(&self, session: &Session, advance: &Advance<'_>) -> Digest {
        let prepared = session.statement.filter(|_| advance.sent.is_some_and(|sent| sent.prepares));
        match (prepared, self.outcome.sequences) {
            (None, None) => session.past,
            kept => digest((session.past, kept)),
        }
    }

    /// A plain read at READ COMMITTED leaves nothing behind that depends on the data.
    fn ignores_data(&self, session: &Session, advance: &Advance<'_>) -> bool {
        let keeps_result = |sent: &Analysis| {
            sent.footprint.effects.contains(Effects::CHANGES_SESSION | Effects::READS)
        };
        let keeps_snapshot =
            advance.takes_snapshot() && session.isolation(self.config) != Isolation::ReadCommitted;
        self.is_plain() && advance.sent.is_some_and(|sent| !keeps_result(sent)) && !keeps_snapshot
    }

    fn trail(&self, session: &Session, advance: &Advance<'_>) -> Digest {
        if self.ignores_data(session, advance) {
            let has_failed =
                matches!(advance.progress, Progress::Done { transaction: Transaction::Failed, .. });
            return digest((session.trail, advance.action, has_failed, &self.outcome.readings));
        }
        let State { data, sequences, log, .. } = self.from;
        let log = (self.config.ordered == Ordered::TransactionIds).then_some(log);
        digest((
            session.trail,
            advance.action,
            data,
            log,
            sequences,
            self.outcome_id,
            self.noticed(advance),
        ))
    }

    /// Where a session has stopped, and what it has skipped, depends on what these others hold. NOWAIT gets
    /// all of its locks or fails, which its reply shows unless a function catches that.
    fn noticed(&self, advance: &Advance<'_>) -> SmallVec<[(Slot, SessionId); 4]> {
        let observes = advance.effects.contains(Effects::OBSERVES)
            || advance.effects.contains(Effects::SKIPS_LOCKS | Effects::CATCHES);
        let noticed = self.others(advance.slot).filter(|(other, _, session)| {
            observes && !session.is_inert() || advance.progress.blockers().contains(other)
        });
        noticed.map(|(other, id, _)| (other, id)).collect()
    }

    /// Of two equal deferrable keys, only the one that was written later waits for the other.
    fn order_deferred_keys(&self, session: &mut Session, advance: &Advance<'_>, writes: bool) {
        let is_before_first_row = session.pause() == Some(PauseKind::Write)
            && advance.progress.pause() == Some(PauseKind::Row);
        if writes && advance.effects.contains(Effects::DEFERRED_KEY) && !is_before_first_row {
            session
                .follow(self.others(advance.slot).map(|(slot, _, other)| (slot, other.key_writes)));
            session.key_writes += 1;
        }
    }

    /// Whether a read comes before or after a write can decide which serializable transaction fails.
    fn order_serializable_steps(&self, session: &mut Session, advance: &Advance<'_>, writes: bool) {
        if session.is_serializable(self.config)
            && advance.takes_snapshot()
            && !self.has_only_begun()
        {
            let has_outlived = session.has_outlived;
            let rivals = self.others(advance.slot).filter(|(.., other)| {
                other.is_serializable(self.config) && (other.has_outlived || has_outlived)
            });
            session.follow(
                rivals.map(|(slot, _, other)| {
                    (slot, if writes { other.steps } else { other.writes })
                }),
            );
            session.steps += 1;
            session.writes += u16::from(writes);
        }
    }
}

impl Session {
    fn enter(&mut self, statement: Option<StatementId>) {
        (self.statement, self.pauses, self.row_pauses) = (statement, 0, 0);
    }

    /// Adds to the trail that its step has come after so many steps of each of some others.
    fn follow(&mut self, counts: impl Iterator<Item = (Slot, u16)>) {
        let counts = SmallVec::<[_; 4]>::from_iter(counts.filter(|(_, count)| *count > 0));
        self.trail = digest((self.trail, counts));
    }

    fn come_to(&mut self, progress: &Progress, config: &Config) {
        self.activity = match progress {
            Progress::Paused(pause) => {
                *if pause.kind == PauseKind::Row {
                    &mut self.row_pauses
                } else {
                    &mut self.pauses
                } += 1;
                Activity::Paused(pause.clone())
            }
            Progress::Waiting(blockers) => Activity::Waiting(blockers.clone()),
            Progress::Done { transaction, isolation, .. } => {
                if *transaction != Transaction::None {
                    self.enter(None);
                    self.transaction = *transaction;
                    self.isolation = Some(*isolation).filter(|level| *level != config.isolation);
                }
                Activity::Ready
            }
        };
    }
}

/// What is left of a session once its transaction is over. The next one has this `isolation`.
fn after_transaction(session: Session, config: &Config, isolation: Isolation) -> Session {
    let has_temporary_table =
        session.has_temporary_table || session.effects.contains(Effects::TEMPORARY);
    let is_changed = session.effects.contains(Effects::CHANGES_SESSION)
        || has_temporary_table && session.effects.contains(Effects::WRITES_OR_LOCKS);
    Session {
        past: if is_changed { digest((session.past, session.trail)) } else { session.past },
        isolation: Some(isolation).filter(|level| *level != config.isolation),
        has_session_lock: session.has_session_lock,
        has_temporary_table,
        ..Session::default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{ALICE, BOB, CAROL, Names, Step};
    use super::*;

    fn are_merged(config: Config, one: &[Step], other: &[Step]) -> bool {
        let names = Names::new(config);
        names.after(one) == names.after(other)
    }

    fn at(isolation: Isolation) -> Config {
        Config { isolation, ..Config::default() }
    }

    #[test]
    fn a_read_depends_on_earlier_commits_only_if_its_snapshot_is_kept() {
        let (read, commit) = (Step::read(ALICE), Step::commit(BOB, 1));
        let merges = |level| are_merged(at(level), &[read, commit], &[commit, read]);
        assert_eq!(Isolation::ALL.map(merges), [true, false, false]);
    }

    #[test]
    fn a_read_that_stores_its_result_depends_on_the_data() {
        let (read, commit) =
            (Step::read(ALICE).with(Effects::CHANGES_SESSION), Step::commit(BOB, 1));
        assert!(!are_merged(Config::default(), &[read, commit], &[commit, read]));
    }

    #[test]
    fn a_write_depends_on_earlier_commits() {
        let ([begin, end], commit) = (Step::write(ALICE), Step::commit(BOB, 1));
        assert!(!are_merged(Config::default(), &[begin, end, commit], &[commit, begin, end]));
        assert!(!are_merged(Config::default(), &[begin, commit], &[commit, begin]));
    }

    #[test]
    fn open_writes_commute_unless_they_skip_locks_or_defer_a_key_or_are_ordered() {
        let merges = |ordered, effects| {
            let [alice, bob] =
                [ALICE, BOB].map(|slot| Step::write(slot).map(|step| step.with(effects)));
            are_merged(
                Config { ordered, ..Config::default() },
                &[alice, bob].concat(),
                &[bob, alice].concat(),
            )
        };
        assert!(merges(Ordered::None, Effects::empty()));
        assert!(!merges(Ordered::None, Effects::OBSERVES));
        assert!(!merges(Ordered::None, Effects::DEFERRED_KEY));
        assert!(!merges(Ordered::Writes, Effects::empty()));
    }

    #[test]
    fn a_wait_depends_on_how_far_its_blocker_was() {
        let ([begin, end], wait) = (Step::write(ALICE), Step::wait(BOB, ALICE));
        assert!(!are_merged(
            Config::default(),
            &[begin, end, wait, begin],
            &[begin, end, begin, wait]
        ));
    }

    #[test]
    fn serializable_steps_are_ordered_once_a_third_transaction_has_ended() {
        let (read, [begin, end]) = (Step::read(ALICE), Step::write(BOB));
        let merges = |before: &[Step]| {
            let [one, other] =
                [[read, begin, end], [begin, end, read]].map(|steps| [before, &steps].concat());
            are_merged(at(Isolation::Serializable), &one, &other)
        };
        assert!(merges(&[read]));
        assert!(!merges(&[read, Step::read(CAROL), Step::commit(CAROL, 1)]));
    }

    #[test]
    fn only_a_change_to_the_session_outlasts_its_transaction() {
        let is_new_after = |effects| {
            let steps = [Step::read(ALICE).with(effects), Step::commit(ALICE, 1)];
            Names::new(Config::default()).after(&steps).sessions.is_empty()
        };
        assert_eq!([Effects::empty(), Effects::CHANGES_SESSION].map(is_new_after), [true, false]);
    }
}
