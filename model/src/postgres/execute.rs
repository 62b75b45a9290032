//! Statements that lock rows, and so may wait or pause halfway.

use itertools::Itertools;

use super::database::{Database, Need, Place, RowAction, Running, Transaction};
use super::locks::denies;
use super::mentions::Mentions;
use super::read::{Reader, Settings};
use super::schema::invalid;
use super::{
    Assignments, Change, Column, Conflict, Expr, Failure, Isolation, Lock, Response, Row, Schema,
    Statement, Value, column,
};
use crate::{Nondeterminism, Pause};

/// The table that advisory locks are taken to be rows of.
const ADVISORY: usize = usize::MAX;

/// A scan can pause holding any subset of its rows, so it does that only with this many to go.
pub(super) const MAX_PAUSED_ROWS: usize = 4;

/// How far a statement has got.
pub(super) enum Executed {
    Done(Response, Vec<Change>),
    Waits,
    Paused(Pause),
}

impl Running {
    /// Whether the snapshot's version of this row can still matter.
    pub(super) fn needs_snapshot_of(&self, place: &Place) -> bool {
        self.keeps_snapshot
            || self
                .actions
                .iter()
                .any(|action| matches!(action, RowAction::Take(next, _) if next == place))
    }
}

pub(super) struct Executor<'a> {
    pub(super) schema: &'a Schema,
    pub(super) database: &'a mut Database,
    /// Not among the database's open transactions while this runs.
    pub(super) transaction: &'a mut Transaction,
    pub(super) isolation: Isolation,
    pub(super) settings: &'a Settings,
    pub(super) statement: &'a Statement,
}

impl Executor<'_> {
    /// Runs the statement to its end, or until it waits or pauses. `takes_snapshot` says whether it
    /// has taken a snapshot in this step.
    pub(super) fn run(
        &mut self,
        takes_snapshot: bool,
        choices: &mut dyn Nondeterminism,
    ) -> Result<Executed, Failure> {
        let (mut running, pause) = match self.transaction.waiting.take() {
            Some(running) => (*running, None),
            None => (self.begin()?, self.first_pause(takes_snapshot)),
        };
        let stopped =
            match pause.filter(|pause| !running.actions.is_empty() && choices.pauses(*pause)) {
                Some(pause) => Some(Executed::Paused(pause)),
                None => match self.advance(&mut running, choices) {
                    Ok(stopped) => stopped,
                    Err(failure) => return Err(self.choose_failure(running, failure, choices)),
                },
            };
        let Some(stopped) = stopped else { return Ok(self.answer(running)) };
        if let Some(replaced) = &mut self.transaction.snapshot {
            replaced.retain(|place, _| running.needs_snapshot_of(place));
        }
        self.transaction.waiting = Some(Box::new(running));
        Ok(stopped)
    }

    /// The pause that can come between reading and the first action, if what was read can get old.
    fn first_pause(&self, takes_snapshot: bool) -> Option<Pause> {
        let mentions = Mentions::of(self.schema, self.statement);
        if !mentions.sequences_read.is_empty() {
            return Some(Pause::SequenceRead);
        }
        let uses_snapshot = self.isolation > Isolation::ReadCommitted
            || !mentions.subqueries.is_empty()
            || !matches!(self.statement, Statement::Insert { .. } | Statement::AdvisoryLock(_));
        (takes_snapshot && uses_snapshot).then_some(Pause::Snapshot)
    }

    /// Does actions. `None` once there are no more.
    fn advance(
        &mut self,
        running: &mut Running,
        choices: &mut dyn Nondeterminism,
    ) -> Result<Option<Executed>, Failure> {
        if self.may_have_lost_its_row(running) && choices.pick(2) == 1 {
            return Err(Failure::Serialization);
        }
        let mut has_advanced = running.need.take().is_some();
        if has_advanced && !self.step(running)? {
            return Ok(Some(Executed::Waits));
        }
        if self.is_scanning(running) {
            if let Some(rows) = self.choose_rows_before_pause(running, has_advanced, choices) {
                (0..rows).try_for_each(|_| self.step(running).map(drop))?;
                return Ok(Some(Executed::Paused(Pause::Rows(running.done.len()))));
            }
            self.choose_order(&mut running.actions, choices);
        }
        let mut has_drawn = false;
        while !(running.actions.is_empty() && running.deferred.is_empty()) {
            if running.actions.is_empty() {
                running.actions.extend(running.deferred.drain(..).rev());
            }
            let pause = match has_drawn {
                true => Pause::Draws(running.draws),
                false => Pause::Rows(running.done.len()),
            };
            // A poll keeps no lock, so it has nothing to show for the rows that it has passed.
            let may_pause =
                !self.is_scanning(running) && !matches!(self.statement, Statement::Poll(_));
            if has_advanced && may_pause && choices.pauses(pause) {
                return Ok(Some(Executed::Paused(pause)));
            }
            (has_advanced, has_drawn) =
                (true, matches!(running.actions.last(), Some(RowAction::Draw(_))));
            if !self.step(running)? {
                return Ok(Some(Executed::Waits));
            }
        }
        Ok(None)
    }

    /// Whether an upsert has waited for a row that is now deleted. It finds its row and then locks it. If the delete
    /// began between the two, it fails above `READ COMMITTED`, and otherwise it inserts.
    fn may_have_lost_its_row(&self, running: &Running) -> bool {
        let (Some(Need { lock: Some(_), .. }), Some(RowAction::Insert(place, _))) =
            (&running.need, running.actions.last())
        else {
            return false;
        };
        self.isolation > Isolation::ReadCommitted
            && self.database.newest(self.transaction, place).is_none()
    }

    /// Whether the actions that are left are rows which the server may meet in any order.
    fn is_scanning(&self, running: &Running) -> bool {
        matches!(self.statement, Statement::Update { .. } | Statement::Delete { .. })
            && matches!(running.actions.last(), Some(RowAction::Take(..)))
    }

    /// If a scan pauses among its rows: puts those that it does before that next, and counts them.
    fn choose_rows_before_pause(
        &self,
        running: &mut Running,
        has_advanced: bool,
        choices: &mut dyn Nondeterminism,
    ) -> Option<usize> {
        let (actions, least) = (&mut running.actions, usize::from(!has_advanced));
        if !(least + 1..=MAX_PAUSED_ROWS).contains(&actions.len()) {
            return None;
        }
        let members = |set: u32| (0..actions.len()).filter(move |index| set & 1 << index != 0);
        let is_free = |set: &u32| members(*set).all(|index| self.denied(&actions[index]).is_none());
        // After its last row it has nothing left to do, unless a newer version may not qualify.
        let is_current =
            self.transaction.snapshot.as_ref().is_none_or(|replaced| replaced.is_empty());
        let all = (1 << actions.len()) - u32::from(is_current);
        let subsets = Vec::from_iter((least as u32..all).filter(is_free));
        if subsets.is_empty() || !choices.pauses(Pause::Rows(running.done.len() + least)) {
            return None;
        }
        let chosen = subsets[choices.pick(subsets.len())];
        *actions =
            members(!chosen).chain(members(chosen)).map(|index| actions[index].clone()).collect();
        Some(chosen.count_ones() as usize)
    }

    /// A scan fails at the first bad row that it meets, which may be any of them.
    fn choose_failure(
        &mut self,
        mut running: Running,
        first: Failure,
        choices: &mut dyn Nondeterminism,
    ) -> Failure {
        let mut failures = vec![first];
        running.actions.retain(|action| self.denied(action).is_none());
        while self.is_scanning(&running) {
            let failure = self.step(&mut running).err();
            failures.extend(failure.filter(|failure| !failures.contains(failure)));
        }
        failures.swap_remove(if failures.len() > 1 { choices.pick(failures.len()) } else { 0 })
    }

    fn reader(&mut self) -> Reader<'_> {
        Reader {
            schema: self.schema,
            database: self.database,
            transaction: self.transaction,
            settings: self.settings,
        }
    }

    fn begin(&mut self) -> Result<Running, Failure> {
        let (schema, statement) = (self.schema, self.statement);
        let table = statement.table().map_or(Ok(ADVISORY), |name| schema.position(name))?;
        let mut running = Running {
            need: None,
            table,
            filter: Expr::TRUE,
            set: Vec::new(),
            using: Expr::TRUE,
            check: Expr::TRUE,
            actions: Vec::new(),
            deferred: Vec::new(),
            draws: 0,
            keeps_snapshot: self.isolation > Isolation::ReadCommitted,
            done: Vec::new(),
        };
        if let Some(policy) = schema.tables.get(table).and_then(|table| table.policy.as_ref()) {
            running.using = self.reader().resolved(table, &policy.using)?;
            running.check = self.reader().resolved(table, &policy.check)?;
        }
        let (set, filter) = match statement {
            Statement::Update { set, filter, .. }
            | Statement::Insert { conflict: Conflict::Update(set, filter), .. } => {
                (&set[..], filter)
            }
            Statement::Delete { filter, .. } => (&[][..], filter),
            Statement::Lock(query, _) | Statement::Poll(query) => (&[][..], &query.filter),
            _ => (&[][..], &Expr::TRUE),
        };
        running.filter = self.reader().resolved(table, filter)?;
        for (name, value) in set {
            running.set.push((name, self.reader().resolved(table, value)?));
        }
        running.actions = self.actions(&running)?;
        running.actions.reverse();
        Ok(running)
    }

    fn actions(&mut self, running: &Running) -> Result<Vec<RowAction>, Failure> {
        let (schema, table) = (self.schema, running.table);
        let place = |row: &Row| Place { table, key: row.get(schema.tables[table].key()).clone() };
        let visible = running.filter.clone().and(running.using.clone());
        let (rows, lock) = match self.statement {
            Statement::AdvisoryLock(key) => {
                return Ok(vec![RowAction::Take(
                    Place { table, key: (*key).into() },
                    Lock::Update,
                )]);
            }
            Statement::Insert { rows, .. } => {
                return rows.iter().map(|values| self.new_row(table, values)).collect();
            }
            Statement::Lock(query, _) | Statement::Poll(query) if query.walk.is_some() => {
                return Err(invalid("a recursive query cannot lock rows"));
            }
            Statement::Lock(query, lock) => (self.reader().candidates(query)?, *lock),
            Statement::Poll(query) => (self.reader().candidates(query)?, Lock::Share),
            Statement::Update { .. } => (self.reader().scan(table, &visible)?, Lock::NoKeyUpdate),
            _ => (self.reader().scan(table, &visible)?, Lock::Update),
        };
        if self.transaction.superseded(table).any(|old| rows.contains(old)) {
            return Err(Failure::Serialization);
        }
        Ok(rows.iter().map(|row| RowAction::Take(place(row), lock)).collect())
    }

    /// The next action for a row that is to be inserted.
    fn new_row(&mut self, table: usize, values: &Assignments) -> Result<RowAction, Failure> {
        let mut values = values.clone();
        values.iter_mut().try_for_each(|(_, expr)| self.reader().resolve(table, expr))?;
        if values.iter().any(|(_, value)| matches!(value, Expr::Next(_))) {
            return Ok(RowAction::Draw(values));
        }
        let row = assigned(&Row::default(), &values)?;
        Ok(RowAction::Insert(
            Place { table, key: row.get(self.schema.tables[table].key()).clone() },
            row,
        ))
    }

    fn draw(&mut self, running: &mut Running, mut values: Assignments) -> Result<(), Failure> {
        for (_, value) in &mut values {
            if let Expr::Next(sequence) = value {
                let last = &mut self.database.sequences[self.schema.position(sequence)?];
                *last += 1;
                *value = (*last).into();
                break;
            }
        }
        running.draws += 1;
        running.actions.push(self.new_row(running.table, &values)?);
        Ok(())
    }

    /// A scan may meet its rows in any order. That shows only if it has to wait: for which row,
    /// and holding which others.
    fn choose_order(&self, actions: &mut Vec<RowAction>, choices: &mut dyn Nondeterminism) {
        let (mut denied, free): (Vec<_>, Vec<_>) =
            (std::mem::take(actions).into_iter()).partition(|action| {
                matches!(action, RowAction::Take(..)) && self.denied(action).is_some()
            });
        if denied.is_empty() {
            *actions = free;
            return;
        }
        let awaited = denied.remove(choices.pick(denied.len()));
        let (before, after): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|_| choices.pick(2) == 0);
        *actions = [denied, after, vec![awaited], before].concat();
    }

    /// What `action` has to wait for, if anything.
    fn denied(&self, action: &RowAction) -> Option<Need> {
        let (place, lock) = match action {
            RowAction::Draw(_) | RowAction::Release(_) => return None,
            RowAction::Take(place, lock)
                if self.is_outdated(place, *lock) || self.is_gone(place) =>
            {
                return None;
            }
            RowAction::Take(place, lock) => (place, Some(*lock)),
            RowAction::Outlive(place, ..) => (place, Some(Lock::KeyShare)),
            RowAction::Refer(place) if self.is_outdated(place, Lock::KeyShare) => return None,
            RowAction::Refer(place) => (self.parent(place).map(|_| place)?, Some(Lock::KeyShare)),
            RowAction::Insert(place, _) => {
                let updates = matches!(
                    self.statement,
                    Statement::Insert { conflict: Conflict::Update(..), .. }
                );
                let exists = self.database.newest(self.transaction, place).is_some();
                (place, (updates && exists).then_some(Lock::NoKeyUpdate))
            }
        };
        Some(Need { place: place.clone(), lock }).filter(|need| denies(self.database, need))
    }

    /// Whether a commit since the snapshot has changed this row in a way that `lock` notices.
    fn is_changed(&self, place: &Place, lock: Lock) -> bool {
        self.transaction
            .replaced(place)
            .is_some_and(|old| lock > Lock::KeyShare || old.was_exclusive)
    }

    /// Whether that is so, and the transaction is bound to the snapshot.
    fn is_outdated(&self, place: &Place, lock: Lock) -> bool {
        self.isolation > Isolation::ReadCommitted && self.is_changed(place, lock)
    }

    fn is_gone(&self, place: &Place) -> bool {
        self.transaction.replaced(place).is_some_and(|old| old.deleted)
    }

    /// The row that a foreign key finds. At `READ COMMITTED` its check has a snapshot of its own.
    fn parent(&self, place: &Place) -> Option<&Row> {
        match self.isolation {
            Isolation::ReadCommitted => self.database.newest(self.transaction, place),
            _ => self.database.visible(self.transaction, place),
        }
    }

    /// Does the next action, unless it has to wait.
    fn step(&mut self, running: &mut Running) -> Result<bool, Failure> {
        running.need = running.actions.last().and_then(|action| self.denied(action));
        if matches!(self.statement, Statement::Poll(_)) && running.need.take().is_some() {
            running.actions.pop();
            return Ok(true);
        }
        match running.actions.pop_if(|_| running.need.is_none()) {
            Some(RowAction::Draw(values)) => self.draw(running, values)?,
            Some(RowAction::Take(place, lock)) => self.take(running, place, lock)?,
            Some(RowAction::Insert(place, row)) => self.insert(running, place, row)?,
            Some(RowAction::Refer(place)) => {
                self.parent(&place).ok_or(Failure::ForeignKey)?;
                if self.is_outdated(&place, Lock::KeyShare) {
                    return Err(Failure::Serialization);
                }
                self.lock(place, Lock::KeyShare);
            }
            Some(RowAction::Release(key)) => {
                running.actions.extend(self.children(running.table, &key)?)
            }
            Some(RowAction::Outlive(child, link, key)) => {
                match self.database.newest(self.transaction, &child) {
                    Some(row) if *row.get(link) == key => return Err(Failure::ForeignKey),
                    _ if self.isolation > Isolation::ReadCommitted => {
                        return Err(Failure::Serialization);
                    }
                    _ => {}
                }
            }
            None => {}
        }
        Ok(running.need.is_none())
    }

    fn lock(&mut self, place: Place, lock: Lock) {
        let held = self.transaction.locks.entry(place).or_insert(lock);
        *held = lock.max(*held);
    }

    fn take(&mut self, running: &mut Running, place: Place, lock: Lock) -> Result<(), Failure> {
        if self.is_outdated(&place, lock) {
            return Err(Failure::Serialization);
        }
        if self.is_gone(&place) {
            return Ok(());
        }
        // The lock stays even if the row no longer qualifies.
        self.lock(place.clone(), lock);
        let row = match place.table {
            ADVISORY => None,
            _ if self.is_changed(&place, lock) => self.database.newest(self.transaction, &place),
            _ => self.database.visible(self.transaction, &place),
        };
        let Some(row) = row.cloned() else { return Ok(()) };
        if !(running.using.holds(&row)? && running.filter.holds(&row)?) {
            return Ok(());
        }
        match self.statement {
            Statement::Lock(query, _) | Statement::Poll(query) => {
                running.done.push((None, Some(row)));
                running
                    .actions
                    .retain(|_| query.limit.is_none_or(|limit| running.done.len() < limit));
                Ok(())
            }
            Statement::Update { returning, .. } => {
                let after = assigned(&row, &running.set)?;
                // Only an update that reads its table must leave a row that it could read.
                let reads = || {
                    self.statement.expressions().into_iter().any(|expr| !expr.columns().is_empty())
                };
                if !running.using.holds(&after)? && (!returning.is_empty() || reads()) {
                    return Err(Failure::RowSecurity);
                }
                self.write(running, place, Some(row), Some(after))
            }
            _ => self.write(running, place, Some(row), None),
        }
    }

    fn insert(&mut self, running: &mut Running, place: Place, row: Row) -> Result<(), Failure> {
        // An upsert reads its key, so each row that it proposes or leaves must be one that it could read.
        let is_upsert =
            matches!(self.statement, Statement::Insert { conflict: Conflict::Update(..), .. });
        let must_be_readable = |running: &Running, row: &Row| {
            (!is_upsert || running.using.holds(row)?).then_some(()).ok_or(Failure::RowSecurity)
        };
        must_be_readable(running, &row)?;
        let Some(there) = self.database.newest(self.transaction, &place).cloned() else {
            self.lock(place.clone(), Lock::Update);
            return self.write(running, place, None, Some(row));
        };
        self.admit(running, &row)?;
        match self.statement {
            Statement::Insert { conflict: Conflict::Fail, .. } => Err(Failure::DuplicateKey),
            _ if self.is_outdated(&place, Lock::Update) => Err(Failure::Serialization),
            Statement::Insert { conflict: Conflict::Skip, .. } => Ok(()),
            _ if self.transaction.writes.contains_key(&place)
                && running.done.iter().any(|(_, after)| after.as_ref() == Some(&there)) =>
            {
                Err(Failure::Cardinality)
            }
            _ => {
                self.lock(place.clone(), Lock::NoKeyUpdate);
                if !proposing(&running.filter, &row).holds(&there)? {
                    return Ok(());
                }
                must_be_readable(running, &there)?;
                let set = running.set.iter().map(|(name, value)| (*name, proposing(value, &row)));
                let after = assigned(&there, &set.collect())?;
                must_be_readable(running, &after)?;
                self.write(running, place, Some(there), Some(after))
            }
        }
    }

    fn admit(&self, running: &Running, row: &Row) -> Result<(), Failure> {
        running.check.holds(row)?.then_some(()).ok_or(Failure::RowSecurity)?;
        self.schema.tables[running.table].admit(row)
    }

    fn write(
        &mut self,
        running: &mut Running,
        place: Place,
        before: Option<Row>,
        after: Option<Row>,
    ) -> Result<(), Failure> {
        let table = &self.schema.tables[place.table];
        if let Some(row) = &after {
            self.admit(running, row)?;
            if *row.get(table.key()) != place.key {
                return Err(invalid("the model cannot change a primary key"));
            }
            for (name, parent) in &table.references {
                let key = row.get(name).clone();
                if key != Value::Null && before.as_ref().is_none_or(|old| *old.get(name) != key) {
                    let parent = Place { table: self.schema.position(parent)?, key };
                    running.deferred.push(RowAction::Refer(parent));
                }
            }
        } else {
            self.transaction.deleted.insert(place.clone());
            let mut links = self.schema.tables.iter().flat_map(|child| &child.references);
            if links.any(|(_, parent)| *parent == table.name) {
                running.deferred.push(RowAction::Release(place.key.clone()));
            }
        }
        self.transaction.writes.insert(place, after.clone());
        running.done.push((before, after));
        Ok(())
    }

    /// An action for each row that refers to this key of `table`, whatever the snapshot and the
    /// policies show.
    fn children(&self, table: usize, key: &Value) -> Result<Vec<RowAction>, Failure> {
        let (schema, name, mut actions) =
            (self.schema, &self.schema.tables[table].name, Vec::new());
        let transaction =
            &mut Transaction { writes: self.transaction.writes.clone(), ..Default::default() };
        let mut reader = Reader { schema, database: self.database, transaction, settings: &[] };
        for (table, child) in schema.tables.iter().enumerate() {
            for (link, _) in child.references.iter().filter(|(_, parent)| parent == name) {
                let place = |row: &Row| Place { table, key: row.get(child.key()).clone() };
                let rows = reader.scan(table, &column(link).equals(key))?;
                actions.extend(
                    rows.iter().map(|row| RowAction::Outlive(place(row), link, key.clone())),
                );
            }
        }
        Ok(actions)
    }

    fn answer(&self, mut running: Running) -> Executed {
        let project = |running: &Running, columns: &[Column]| -> Vec<Row> {
            let rows = running.done.iter().filter_map(|(_, after)| after.as_ref());
            rows.filter(|_| !columns.is_empty()).map(|row| row.project(columns)).collect()
        };
        let returning = match self.statement {
            Statement::AdvisoryLock(_) => return Executed::Done(Response::default(), Vec::new()),
            Statement::Lock(query, _) | Statement::Poll(query) => {
                return Executed::Done(project(&running, &query.columns).into(), Vec::new());
            }
            Statement::Update { returning, .. } => &returning[..],
            _ => &[],
        };
        let table = &self.schema.tables[running.table];
        running.done.sort_by_cached_key(|(before, after)| {
            before.as_ref().or(after.as_ref()).map(|row| row.get(table.key()).clone())
        });
        let response = Response { rows: project(&running, returning), count: running.done.len() };
        let changes = running.done.into_iter().map(|(before, after)| Change {
            database: self.schema.name.clone(),
            table: table.name.clone(),
            key: before.as_ref().or(after.as_ref()).map(|row| row.get(table.key())).into(),
            before,
            after,
            committed: false,
        });
        Executed::Done(response, changes.collect())
    }
}

fn assigned(row: &Row, set: &Assignments) -> Result<Row, Failure> {
    let values = set.iter().map(|(name, value)| Ok((*name, value.value(row)?)));
    values.process_results(|values| row.with_all(values))
}

/// `expr` with the columns of the `proposed` row filled in.
fn proposing(expr: &Expr, proposed: &Row) -> Expr {
    let mut expr = match expr {
        Expr::Excluded(name) => proposed.get(name).into(),
        _ => expr.clone(),
    };
    expr.parts_mut().iter_mut().for_each(|part| *part = proposing(part, proposed));
    expr
}
