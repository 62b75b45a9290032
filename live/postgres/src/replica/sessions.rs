//! The actors' real sessions, and the one that holds their gates and watches their locks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use itertools::Itertools;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::readiness::wait;
use reparent_apps::timeout::Timeout;
use smallvec::SmallVec;

use super::backend::{Backend, Report};
use super::timeouts::Interruption;
use crate::connect::connection::Connection;
use crate::gates::gate::{Gate, answer_call};
use crate::graph::step::{Leftovers, MAX_ROW_PAUSES, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::rewrite::simulation::{kept_timeout, kept_timeouts};
use crate::sandbox::database::{Database, REPEATABLE};
use crate::wire::request::Transaction;

/// Most statements are done by then, so that the server need not be asked whether they wait.
const BEFORE_FIRST_LOOK: Duration = Duration::from_micros(400);

pub(super) type Blockers = BTreeMap<Slot, SmallVec<[Slot; 4]>>;

pub(super) struct Sessions {
    pub(super) controller: Connection,
    pub(super) backends: BTreeMap<Slot, Backend>,
    pub(super) isolation: Isolation,
    /// Whom each session that waits was last seen to wait for.
    pub(super) blockers: Blockers,
    /// Whether a session that has been reset may stand for a new one.
    pub(super) are_reused: bool,
}

impl Sessions {
    pub(super) fn new(controller: Connection) -> Sessions {
        let (backends, isolation, blockers) = Default::default();
        Sessions { controller, backends, isolation, blockers, are_reused: true }
    }

    pub(super) fn get(&mut self, slot: Slot) -> &mut Backend {
        self.backends.get_mut(&slot).expect("a session that has been sent a statement is open")
    }

    /// The session of a slot, for a statement that sets these `startup` parameters, or none.
    pub(super) fn open(
        &mut self,
        slot: Slot,
        startup: &[(String, String)],
        splits_rows: bool,
        database: &Database,
    ) -> Result<&mut Backend> {
        if let Entry::Occupied(open) = self.backends.entry(slot)
            && open.get().startup != startup
            && !(open.get().is_used && startup.is_empty())
        {
            open.remove().gate.remove(&mut self.controller)?;
        }
        let backend = match self.backends.entry(slot) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                let connection = connect(database, self.isolation, startup)?;
                let gate = Gate::close(&mut self.controller, &connection)?;
                new.insert(Backend::new((connection, gate), self.isolation, startup.into()))
            }
        };
        backend.gate.split_rows(&mut self.controller, splits_rows).map(|()| backend)
    }

    /// Lets a session through its gate, with the `answer` if it has asked a question.
    pub(super) fn resume(&mut self, slot: Slot, answer: Option<i64>) -> Result<()> {
        let backend = self.backends.get_mut(&slot).expect("a paused session is open");
        // A statement may have any number of rows.
        if backend.row_pauses.len() > MAX_ROW_PAUSES {
            backend.gate.split_rows(&mut self.controller, false)?;
        }
        backend.is_paused = false;
        backend.gate.pass(&mut self.controller, answer)
    }

    /// Ends a session's wait. The server would do so by a timer.
    pub(super) fn interrupt(&mut self, slot: Slot, cause: Interruption) -> Result<()> {
        let backend = self.get(slot);
        backend.interruption = Some(cause);
        let (answer, pid) = (answer_call(cause as i64), backend.connection.pid);
        self.controller.run(&format!("SELECT {answer}, pg_cancel_backend({pid})"))
    }

    /// The ids that the sessions hold, in order. This takes an id too, so that a later snapshot ends
    /// after all of them, whatever else the server has done.
    pub(super) fn transaction_ids(&mut self) -> Result<Vec<i64>> {
        let pids = self.backends.values().map(|backend| backend.connection.pid).join(",");
        let rows = self.controller.texts(&format!(
            "SELECT own - reparent_harness.age(transactionid) FROM reparent_harness.txid_current() own LEFT JOIN pg_locks
             ON locktype = 'transactionid' AND mode = 'ExclusiveLock' AND pid = ANY ('{{{pids}}}') ORDER BY 1"
        ))?;
        Ok(rows.iter().filter_map(|row| row[0].parse().ok()).collect())
    }

    /// Whether a session waits behind another, for the same lock or for the same transaction.
    pub(super) fn is_queued(&mut self, slot: Slot) -> Result<bool> {
        let Some(own) = self.blockers.get(&slot) else { return Ok(false) };
        let mut others = self.blockers.iter().filter(|(other, _)| **other != slot);
        if others.clone().any(|(_, theirs)| theirs.iter().any(|blocker| own.contains(blocker))) {
            return Ok(true);
        }
        // Only a session that waits for a row has its tuple lock.
        let pid = self.backends[&slot].connection.pid;
        let query = format!(
            "SELECT FROM pg_locks WHERE pid = {pid} AND locktype = 'tuple' AND NOT granted"
        );
        Ok(others.any(|(other, _)| own.contains(other))
            && !self.controller.rows(&query)?.is_empty())
    }

    pub(super) fn require_hard_deadlock(&mut self) -> Result<()> {
        self.has_hard_deadlock()?.then_some(()).ok_or_else(|| {
            Failure::undecided(
                "some sessions wait in a circle that PostgreSQL would break by reordering a lock's queue, which cannot be staged",
            )
        })
    }

    /// Whether sessions wait in a circle for locks that are held, and not just asked for earlier.
    fn has_hard_deadlock(&mut self) -> Result<bool> {
        let pids = self.backends.values().map(|backend| backend.connection.pid).join(",");
        let rows = self
            .controller
            .rows(&include_str!("../queries/deadlock.sql").replace("$pids", &pids))?;
        Ok(!rows.is_empty())
    }

    /// Waits until each session is done, paused or blocked. Gives what they have reported, in order.
    /// `unblocked` is not taken for blocked, and with `expects_wait` the server is asked at once.
    pub(super) fn settle(
        &mut self,
        unblocked: Option<Slot>,
        expects_wait: bool,
    ) -> Result<Vec<(Slot, Report)>> {
        let (began, mut reports) = (Instant::now(), Vec::new());
        let (mut delay, mut seen) =
            (if expects_wait { Duration::ZERO } else { BEFORE_FIRST_LOOK }, None);
        loop {
            for (slot, backend) in &mut self.backends {
                if let Some(report) = backend.poll()? {
                    reports.push((*slot, report));
                    (delay, seen) = (Duration::ZERO, None);
                }
            }
            let running = self.backends.iter().filter(|(_, backend)| backend.is_running());
            let (slots, mut interests): (Vec<_>, Vec<_>) = running
                .map(|(slot, backend)| (*slot, backend.connection.channel.interest()))
                .unzip();
            if slots.is_empty() {
                self.blockers.clear();
                return Ok(reports);
            } else if !delay.is_zero() && wait(&mut interests, delay) {
                if began.elapsed() < self.controller.timeout.each {
                    continue;
                }
            } else if let Some(blockers) = self
                .blocked(&slots)?
                .filter(|_| unblocked.is_none_or(|slot| !slots.contains(&slot)))
            {
                // The server looks at one session after another, so with several it is asked twice.
                if slots.len() == 1 || seen.as_ref() == Some(&blockers) {
                    self.blockers = blockers;
                    return Ok(reports);
                }
                (delay, seen) = (Duration::ZERO, Some(blockers));
                continue;
            }
            self.controller.timeout.check(began, &|| "a statement was still running".into())?;
            (delay, seen) = ((delay * 2).clamp(BEFORE_FIRST_LOOK / 4, Timeout::INTERVAL), None);
        }
    }

    /// Whom each of `slots` waits for, if they all wait for other actors.
    fn blocked(&mut self, slots: &[Slot]) -> Result<Option<Blockers>> {
        let pids = slots.iter().map(|slot| self.backends[slot].connection.pid);
        let calls = pids
            .map(|pid| format!("pg_blocking_pids({pid}) || pg_safe_snapshot_blocking_pids({pid})"));
        let arrays = self.controller.texts(&format!("SELECT {}", calls.format(", ")))?.remove(0);
        let slot_of = |pid: &str| {
            let found =
                self.backends.iter().find(|(_, backend)| pid.parse() == Ok(backend.connection.pid));
            found.map(|(slot, _)| *slot)
        };
        let blockers = |(slot, array): (&Slot, String)| {
            let pids = array.trim_matches(['{', '}']).split(',');
            let blockers = pids.map(slot_of).collect::<Option<Vec<_>>>()?;
            Some((*slot, blockers.into_iter().sorted().dedup().collect()))
        };
        Ok(slots.iter().zip(arrays).map(blockers).collect())
    }

    /// Ends a session as a client's disconnect does, and says what it has still had.
    pub(super) fn disconnect(&mut self, slot: Slot) -> Result<Leftovers> {
        self.end_copy(slot)?;
        let Some(backend) = self.backends.get_mut(&slot) else { return Ok(Leftovers::default()) };
        let writes = backend.transaction == Transaction::Block && !backend.written.is_empty();
        // A session's lock looks like a transaction's until the transaction is over.
        let locks = "ROLLBACK; SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid()";
        let lock = backend.lifetime_effects.contains(Effects::LOCKS_SESSION)
            && !backend.connection.rows(locks)?.is_empty();
        self.reset(&[slot])?;
        Ok(Leftovers { writes, lock })
    }

    /// Rolls back whatever these sessions have open, and has them forget all. None may be busy.
    fn reset(&mut self, slots: &[Slot]) -> Result<()> {
        slots.iter().try_for_each(|slot| self.end_copy(*slot))?;
        let mut backends =
            Vec::from_iter(slots.iter().filter_map(|slot| self.backends.remove_entry(slot)));
        backends.iter_mut().for_each(|(_, backend)| backend.start_reset());
        for (slot, backend) in backends {
            // A new session has no such parameter, where this one would have it empty.
            let is_marked = backend.lifetime_effects.contains(Effects::CUSTOM_SETTING);
            let backend = backend.end_reset(self.isolation)?;
            match is_marked || !self.are_reused {
                true => backend.gate.remove(&mut self.controller)?,
                false => drop(self.backends.insert(slot, backend)),
            }
        }
        Ok(())
    }

    /// Fails a COPY that has not had its data. The server asks for that before it comes to the pause
    /// of the write, so the session must be let through.
    fn end_copy(&mut self, slot: Slot) -> Result<()> {
        let began = Instant::now();
        self.backends.get_mut(&slot).map(Backend::fail_copy);
        while let Some(backend) = self.backends.get_mut(&slot).filter(|backend| backend.is_busy()) {
            match backend.poll()? {
                Some(Report::Paused(..) | Report::Asks(_)) => self.resume(slot, Some(0))?,
                Some(Report::Done(_)) => {}
                None => {
                    wait(&mut [backend.connection.channel.interest()], Timeout::INTERVAL);
                    self.controller.timeout.check(began, &|| "a COPY could not be ended".into())?
                }
            }
        }
        Ok(())
    }

    /// Ends every statement and every transaction. From now on, sessions begin at this `isolation`.
    pub(super) fn reset_all(&mut self, isolation: Isolation) -> Result<()> {
        // A cancelled statement frees others, and an EXCEPTION block can outlive a cancel.
        while self.backends.values().any(Backend::is_busy) {
            let busy = self.backends.values_mut().filter(|backend| backend.is_busy());
            let pids = busy.map(|backend| (backend.is_paused = false, backend.connection.pid).1);
            let calls = pids.map(|pid| format!("pg_cancel_backend({pid})")).join(", ");
            self.controller.run(&format!("SELECT {}, {calls}", answer_call(0)))?;
            self.drain()?;
        }
        let used = self.backends.iter().filter(|(_, backend)| backend.is_used);
        self.reset(&Vec::from_iter(used.map(|(slot, _)| *slot)))?;
        self.blockers.clear();
        if std::mem::replace(&mut self.isolation, isolation) != isolation {
            std::mem::take(&mut self.backends)
                .into_values()
                .try_for_each(|backend| backend.gate.remove(&mut self.controller))?;
        }
        Ok(())
    }

    /// Reads until each cancelled session is done, or has been silent for a while.
    fn drain(&mut self) -> Result<()> {
        let began = Instant::now();
        loop {
            for backend in self.backends.values_mut() {
                while let Some(Report::Paused(..) | Report::Asks(_)) = backend.poll()? {
                    backend.is_paused = false;
                }
            }
            let busy = self.backends.values().filter(|backend| backend.is_busy());
            let mut interests =
                Vec::from_iter(busy.map(|backend| backend.connection.channel.interest()));
            self.controller
                .timeout
                .check(began, &|| "a statement could not be cancelled".into())?;
            if interests.is_empty() || !wait(&mut interests, Timeout::INTERVAL) {
                return Ok(());
            }
        }
    }
}

/// An actor's session, whose timeouts are all kept where they start no timer.
fn connect(
    database: &Database,
    isolation: Isolation,
    startup: &[(String, String)],
) -> Result<Connection> {
    let mut settings = Vec::from_iter(kept_timeouts());
    for (name, value) in [&database.settings, &database.actor_settings, startup].concat() {
        settings.extend(
            kept_timeout(&name)
                .into_iter()
                .flat_map(|kept| [(kept, value.clone()), (name.clone(), "0".into())]),
        );
    }
    let own = startup.iter().filter(|(name, _)| kept_timeout(name).is_none());
    let own = own.chain(&settings).map(|(name, value)| (&**name, &**value));
    let level = ("default_transaction_isolation", isolation.sql());
    database.as_actor(&Vec::from_iter(REPEATABLE.into_iter().chain([level]).chain(own)))
}
