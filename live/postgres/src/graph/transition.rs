//! The name of the state after a step. Each rule here says what a name must keep apart.

use reparent_apps::digest::{Digest, digest};
use reparent_checker::intern::Interner;
use smallvec::SmallVec;

use super::counters::{Counter, Reading};
use super::state::{Activity, Config, Ordered, Session, SessionId, State};
use super::statements::{Analysis, Class, StatementId};
use super::step::{Action, Move, Outcome, OutcomeId, Progress, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::pause::{Next, PauseKind};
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
    fn may_take_snapshot(&self) -> bool {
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

    /// Whether it is a read that leaves the server as it was, but for its locks on tables.
    pub(super) fn is_traceless(&self) -> bool {
        let is_pure = |sent: &Analysis| {
            sent.class == Class::Read
                && sent.executes
                && !sent.prepares
                && (sent.footprint.effects - Effects::READS).is_empty()
        };
        let (before, (_, progress, _)) = (self.session(self.movement.0), &self.outcome.progress[0]);
        let (transaction, level) = before
            .map_or((Transaction::None, self.config.isolation), |own| {
                (own.transaction, own.isolation(self.config))
            });
        let keeps_transaction = matches!(progress, Progress::Done { transaction: after, .. } if *after == transaction)
            && level != Isolation::Serializable
            && (transaction == Transaction::None
                || transaction == Transaction::Block && before.is_some_and(|own| own.has_snapshot));
        self.sent.is_some_and(is_pure)
            && self.is_plain()
            && keeps_transaction
            && self.outcome.readings.is_empty()
            && self.config.ordered != Ordered::All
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
                self.log_of_ordered_tables()
            },
            data: outcome.commit.map_or(from.data, |(data, _)| data),
            sequences: outcome.sequences.unwrap_or(from.sequences),
            counters,
            sessions: self.next_sessions(),
        }
    }

    /// A row lies after those that were written before it, whenever their transactions commit. And a commit can
    /// move a row that it leaves unchanged, so the log has the sum of the commits too.
    fn log_of_ordered_tables(&self) -> Digest {
        let moved = self
            .outcome
            .progress
            .iter()
            .filter_map(|(slot, ..)| Some((slot, self.session(*slot)?)));
        let writers = moved.filter(|(_, own)| own.writes_ordered_table && own.next() != Next::Lock);
        let log = writers.fold(self.from.log, |log, (slot, own)| {
            digest((log, slot, own.trail, self.outcome_id))
        });
        let commit = self.outcome.commit.filter(|_| !self.config.ordered_tables.is_empty());
        log.wrapping_add(commit.map_or(0, |(_, written)| written))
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
                ended.extend(
                    session
                        .is_serializable(self.config)
                        .then(|| digest((session.trail, session.commits))),
                );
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
        if let Some((_, written)) =
            self.outcome.commit.filter(|_| session.notices_commits(self.config))
        {
            session.commits = session.commits.wrapping_add(digest(written));
        }
        if !ended.is_empty() && session.is_serializable(self.config) {
            session.outlived = digest((session.outlived, ended));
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
        let writes = session.is_writing && advance.sent.is_none();
        let next = if writes { session.next() } else { Next::Lock };
        let may_write_next =
            matches!(advance.progress.pause(), Some(PauseKind::Write | PauseKind::Commit));
        session.is_writing =
            (writes || may_write_next) && !matches!(advance.progress, Progress::Done { .. });
        session.next_before_wait =
            if advance.progress.blockers().is_empty() { Next::default() } else { next };
        session.may_have_snapshot |= advance.may_take_snapshot();
        // AND CHAIN begins another transaction.
        session.has_snapshot = advance.sent.map_or(session.has_snapshot, |sent| {
            sent.takes_snapshot()
                || session.has_snapshot && !matches!(sent.class, Class::Commit | Class::Rollback)
        });
        session.effects |= advance.effects;
        session.has_session_lock |= advance.effects.contains(Effects::LOCKS_SESSION);
        if !(self.is_plain() || advance.action.is_some() && self.outcome.has_locked_nothing()) {
            session.has_locks = true;
        }
        if let Progress::Done { transaction: Transaction::Block, .. } = advance.progress {
            let own = self.outcome.idle_timeouts.iter().find(|(slot, _)| *slot == advance.slot);
            session.idle_timeout = own.map(|(_, micros)| *micros);
        }
        session.past = self.past(&session, advance);
        self.extend_trail(&mut session, advance);
        self.order_deferred_keys(&mut session, advance, next);
        self.order_serializable_steps(&mut session, advance, next);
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
        let keeps_snapshot = advance.may_take_snapshot()
            && session.isolation(self.config) != Isolation::ReadCommitted;
        self.is_plain() && advance.sent.is_some_and(|sent| !keeps_result(sent)) && !keeps_snapshot
    }

    /// A step that only locks comes to the same whether or not it has had to wait. So once it is past its
    /// wait, it is named as if it had been taken only then.
    fn extend_trail(&self, session: &mut Session, advance: &Advance<'_>) {
        let only_locks = self.only_locks(advance);
        let (before_wait, trail) = (session.trail_before_wait.take(), session.trail);
        let is_plain_lock = only_locks
            && self.outcome.readings.is_empty()
            && !self.uses_sequences()
            && self.outcome.locked.is_none();
        let start = if advance.action.is_some() { Some(trail) } else { before_wait }
            .filter(|_| is_plain_lock);
        session.trail = match start {
            _ if self.ignores_data(session, advance) => {
                let has_failed = matches!(
                    advance.progress,
                    Progress::Done { transaction: Transaction::Failed, .. }
                );
                digest((trail, advance.action, has_failed, &self.outcome.readings))
            }
            Some(start) => {
                let action = advance.action.unwrap_or(Action::Resume);
                digest((
                    start,
                    action,
                    advance.progress,
                    advance.effects,
                    self.order_of_ids(),
                    self.noticed(advance),
                ))
            }
            None => {
                let data = (!only_locks || advance.action.is_none())
                    .then_some((self.from.data, session.commits));
                let sequences = self.uses_sequences().then_some(self.from.sequences);
                digest((
                    trail,
                    advance.action,
                    data,
                    sequences,
                    self.outcome_id,
                    self.order_of_ids(),
                    self.noticed(advance),
                ))
            }
        };
        session.trail_before_wait = start.filter(|_| !advance.progress.blockers().is_empty());
    }

    fn order_of_ids(&self) -> Option<Digest> {
        (self.config.ordered == Ordered::TransactionIds).then_some(self.from.log)
    }

    /// What lets a session depend on others in this step, with no wait, no error and no lock to show it.
    fn unseen(&self, advance: &Advance<'_>) -> Effects {
        let is_seen = advance.action.is_some() && self.outcome.locked.is_some();
        (advance.effects & Effects::HIDES_CONFLICTS)
            - if is_seen { Effects::TRIES_LOCKS } else { Effects::empty() }
    }

    /// Whether a step takes no snapshot, and sees a later commit only in the rows that it locks. It keeps
    /// those locks, so a commit that has such a row cannot follow it. Any other may as well come first.
    fn only_locks(&self, advance: &Advance<'_>) -> bool {
        let Some(before) = self.session(advance.slot) else { return false };
        self.unseen(advance).is_empty()
            && match (advance.action, &before.activity) {
                (None, _) => before.trail_before_wait.is_some(),
                (Some(Action::Resume), Activity::Paused(pause)) => {
                    matches!(pause.kind, PauseKind::Write | PauseKind::Row)
                        && !matches!(pause.next, Next::ProbeKey(_))
                }
                (Some(Action::Send { .. }), _) => {
                    let keeps_snapshot = before.has_snapshot
                        && before.isolation(self.config) != Isolation::ReadCommitted;
                    keeps_snapshot && (self.is_plain() || self.has_only_begun())
                }
                _ => false,
            }
    }

    /// Whether the step depends on where the sequences stand.
    pub(super) fn uses_sequences(&self) -> bool {
        self.outcome.sequences.is_some()
            || self
                .outcome
                .progress
                .iter()
                .any(|(.., effects)| effects.contains(Effects::READS_SEQUENCE))
    }

    /// The sessions whose progress so far the step depends on. One that waits has stopped at the first lock that
    /// another holds, which is the same however far that other was then. That fails only if it has been waited for.
    fn noticed(&self, advance: &Advance<'_>) -> SmallVec<[(Slot, SessionId); 4]> {
        let observes = self.unseen(advance).intersects(Effects::NOTICES_OTHERS);
        let is_waited_for = || {
            self.others(advance.slot).any(|(.., other)| other.blockers().contains(&advance.slot))
        };
        let noticed = self.others(advance.slot).filter(|(other, _, session)| {
            observes && !session.is_inert()
                || advance.progress.blockers().contains(other) && is_waited_for()
        });
        noticed.map(|(other, id, _)| (other, id)).collect()
    }

    /// Of two equal deferrable keys, only the one that was written later waits for the other.
    fn order_deferred_keys(&self, session: &mut Session, advance: &Advance<'_>, next: Next) {
        if matches!(next, Next::ProbeKey(_)) && advance.effects.contains(Effects::DEFERRED_KEY) {
            session
                .follow(self.others(advance.slot).map(|(slot, _, other)| (slot, other.key_writes)));
            session.key_writes += 1;
        }
    }

    /// A write conflicts with the predicate locks that others have by then, and those can cover more than
    /// they have read. So whether it comes before or after a read can decide that a transaction fails.
    fn order_serializable_steps(&self, session: &mut Session, advance: &Advance<'_>, next: Next) {
        for (_, table) in self.outcome.readers.iter().filter(|(reader, _)| *reader == advance.slot)
        {
            let writes = |other: &Session| {
                other
                    .writes
                    .iter()
                    .filter(|written| written.is_none_or(|written| written == *table))
                    .count()
            };
            session.follow(self.others(advance.slot).map(|(slot, _, other)| (slot, writes(other))));
            session.trail = digest((session.trail, table, session.outlived));
        }
        if let Next::Write(table) | Next::ProbeKey(table) = next
            && session.is_serializable(self.config)
        {
            session.writes.push(table);
        }
    }
}

impl Session {
    fn enter(&mut self, statement: Option<StatementId>) {
        (self.statement, self.pauses, self.row_pauses) = (statement, 0, 0);
        self.writes_ordered_table = false;
    }

    /// Adds to the trail that its step has come after so many steps of each of some others.
    fn follow(&mut self, counts: impl Iterator<Item = (Slot, usize)>) {
        let counts = SmallVec::<[_; 4]>::from_iter(counts.filter(|(_, count)| *count > 0));
        if !counts.is_empty() {
            self.trail = digest((self.trail, counts));
        }
    }

    fn come_to(&mut self, progress: &Progress, config: &Config) {
        self.activity = match progress {
            Progress::Paused(pause) => {
                *if pause.kind == PauseKind::Row {
                    &mut self.row_pauses
                } else {
                    &mut self.pauses
                } += 1;
                self.writes_ordered_table |=
                    pause.table.is_some_and(|table| config.ordered_tables.contains(&table));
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
        past: if is_changed {
            digest((session.past, session.trail, session.commits))
        } else {
            session.past
        },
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
    fn a_later_read_commutes_with_commits_only_once_the_snapshot_is_sure() {
        let (read, commit) = (Step::read(ALICE), Step::commit(BOB, 1));
        let merges = |first| {
            are_merged(
                at(Isolation::RepeatableRead),
                &[first, read, commit],
                &[first, commit, read],
            )
        };
        assert_eq!([read, Step::notify(ALICE)].map(merges), [true, false]);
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
    fn a_commit_commutes_with_a_step_that_only_locks() {
        let merges = |effects| {
            let ([begin, end], commit) =
                (Step::write(ALICE).map(|step| step.with(effects)), Step::commit(BOB, 1));
            are_merged(Config::default(), &[begin, end, commit], &[begin, commit, end])
        };
        let effects =
            [Effects::empty(), Effects::SKIPS_LOCKS, Effects::CATCHES, Effects::UNPAUSED_READS];
        assert_eq!(effects.map(merges), [true, false, false, false]);
    }

    #[test]
    fn a_blocker_is_overtaken_by_a_commit_after_its_snapshot() {
        let (names, write, commit) =
            (Names::new(Config::default()), Step::write(ALICE), [Step::commit(BOB, 1)]);
        let is_overtaken = |steps: [&[Step]; 2]| {
            let state = names.after(&steps.concat());
            names.with(&state, Step::read(BOB), |transition| {
                transition.session(ALICE).unwrap().is_overtaken()
            })
        };
        assert!(is_overtaken([&write, &commit]) && !is_overtaken([&commit, &write]));
    }

    #[test]
    fn a_read_is_traceless_unless_it_takes_the_first_snapshot_or_is_serializable() {
        let is_traceless = |level, earlier: &[Step]| {
            let names = Names::new(at(level));
            names.with(&names.after(earlier), Step::read(ALICE), |transition| {
                transition.is_traceless()
            })
        };
        assert_eq!(
            Isolation::ALL.map(|level| is_traceless(level, &[Step::read(ALICE)])),
            [true, true, false]
        );
        assert!(!is_traceless(Isolation::RepeatableRead, &[]));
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
    fn a_wait_depends_on_how_far_its_blocker_was_only_if_it_is_waited_for() {
        let ([begin, end], wait) = (Step::write(ALICE), Step::wait(BOB, ALICE));
        let merges = |before: &[Step]| {
            let [one, other] = [[begin, end, wait, begin], [begin, end, begin, wait]]
                .map(|steps| [before, &steps].concat());
            are_merged(Config::default(), &one, &other)
        };
        assert!(merges(&[]));
        assert!(!merges(&[Step::wait(CAROL, BOB)]));
    }

    #[test]
    fn a_write_is_ordered_against_a_read_only_at_serializable() {
        let (read, [begin, end]) = (Step::read(ALICE), Step::write(BOB));
        let merges = |level| are_merged(at(level), &[read, begin, end], &[begin, end, read]);
        assert_eq!(Isolation::ALL.map(merges), [true, true, false]);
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
