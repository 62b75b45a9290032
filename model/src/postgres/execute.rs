//! Statements that lock rows, and so may have to wait halfway.

use super::database::{Database, Place, Transaction};
use super::locks::Need;
use super::read::{Reader, Settings};
use super::schema::invalid;
use super::{
    Assignments, Change, Column, Conflict, Expr, Failure, Isolation, Lock, Response, Row, Schema,
    Statement, Value, column,
};
use crate::Chance;

/// The table that advisory locks are taken to be rows of.
const ADVISORY: usize = usize::MAX;

/// A statement that has begun. Its expressions are resolved under the snapshot that it began with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Running {
    /// What it waits for, on behalf of its next task.
    pub(super) need: Option<Need>,
    table: usize,
    filter: Expr,
    set: Assignments,
    /// What the table's policy asks of a row that is read, and of one that is written.
    using: Expr,
    check: Expr,
    /// What is left to do, the next last.
    tasks: Vec<Task>,
    /// The rows that it refers to, which are checked at its end.
    referred: Vec<Place>,
    /// The rows that it has locked or written, each as it was and as it is.
    done: Vec<(Option<Row>, Option<Row>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    /// Lock a row that the snapshot showed, judge it again, and act on it.
    Take(Place, Lock),
    Insert(Place, Row),
    Refer(Place),
}

impl Running {
    /// Whether it has only picked one row by its key, so that its snapshot has no more bearing on it
    /// while that row exists.
    pub(super) fn has_only_picked_a_row(&self, schema: &Schema, statement: &Statement) -> bool {
        let (filter, set) = match statement {
            Statement::Update { filter, set, .. } => (filter, &set[..]),
            Statement::Lock(query, _) => (&query.filter, &[][..]),
            _ => return false,
        };
        let table = &schema.tables[self.table];
        matches!(&self.tasks[..], [Task::Take(place, _)] if *filter == column(table.key()).equals(&place.key))
            && self.set == set
            && table.policy.is_none()
    }
}

pub(super) struct Executor<'a> {
    pub(super) schema: &'a Schema,
    pub(super) database: &'a mut Database,
    /// Not among the database's open transactions while this runs.
    pub(super) own: &'a mut Transaction,
    pub(super) isolation: Isolation,
    pub(super) settings: &'a Settings,
    pub(super) statement: &'a Statement,
}

impl Executor<'_> {
    /// Runs the statement as far as it can go. `None` if it has to wait.
    pub(super) fn run(
        &mut self,
        chance: &mut dyn Chance,
    ) -> Result<Option<(Response, Vec<Change>)>, Failure> {
        let mut running = match self.own.waiting.take() {
            Some(running) => *running,
            None => self.begin()?,
        };
        if running.need.take().is_some() && !self.step(&mut running)? {
            return self.wait(running);
        }
        if matches!(self.statement, Statement::Update { .. } | Statement::Delete { .. }) {
            self.choose_order(&mut running.tasks, chance);
        }
        while !(running.tasks.is_empty() && running.referred.is_empty()) {
            if running.tasks.is_empty() {
                running.tasks.extend(running.referred.drain(..).rev().map(Task::Refer));
            }
            if !self.step(&mut running)? {
                return self.wait(running);
            }
        }
        self.refuse_orphans(&running)?;
        Ok(Some(self.answer(running)))
    }

    fn wait<T>(&mut self, running: Running) -> Result<Option<T>, Failure> {
        self.own.waiting = Some(Box::new(running));
        Ok(None)
    }

    fn reader(&mut self) -> Reader<'_> {
        Reader {
            schema: self.schema,
            database: self.database,
            own: self.own,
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
            tasks: Vec::new(),
            referred: Vec::new(),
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
            Statement::Lock(query, _) => (&[][..], &query.filter),
            _ => (&[][..], &Expr::TRUE),
        };
        running.filter = self.reader().resolved(table, filter)?;
        for (name, value) in set {
            running.set.push((name, self.reader().resolved(table, value)?));
        }
        running.tasks = self.tasks(&running)?;
        running.tasks.reverse();
        Ok(running)
    }

    fn tasks(&mut self, running: &Running) -> Result<Vec<Task>, Failure> {
        let (schema, table) = (self.schema, running.table);
        let place = |row: &Row| Place { table, key: row.get(schema.tables[table].key()).clone() };
        let visible = running.filter.clone().and(running.using.clone());
        let (rows, lock) = match self.statement {
            Statement::AdvisoryLock(key) => {
                return Ok(vec![Task::Take(Place { table, key: (*key).into() }, Lock::Update)]);
            }
            Statement::Insert { rows, .. } => {
                let rows = rows.iter().map(|values| self.new_row(table, values));
                return rows.map(|row| row.map(|row| Task::Insert(place(&row), row))).collect();
            }
            Statement::Lock(query, _) if query.walk.is_some() => {
                return Err(invalid("a recursive query cannot lock rows"));
            }
            Statement::Lock(query, lock) => (self.reader().candidates(query)?, *lock),
            Statement::Update { .. } => (self.reader().scan(table, &visible)?, Lock::NoKeyUpdate),
            _ => (self.reader().scan(table, &visible)?, Lock::Update),
        };
        Ok(rows.iter().map(|row| Task::Take(place(row), lock)).collect())
    }

    fn new_row(&mut self, table: usize, values: &Assignments) -> Result<Row, Failure> {
        let value = |(name, expr): &(Column, Expr)| match expr {
            Expr::Next(sequence) => {
                let last = &mut self.database.sequences[self.schema.position(sequence)?];
                *last += 1;
                Ok((*name, Value::Number(*last)))
            }
            _ => Ok((*name, self.reader().resolved(table, expr)?.value(&Row::default())?)),
        };
        values.iter().map(value).collect()
    }

    /// A scan may meet its rows in any order. That shows only if it has to wait: for which row,
    /// and holding which others.
    fn choose_order(&self, tasks: &mut Vec<Task>, chance: &mut dyn Chance) {
        let (mut denied, free): (Vec<_>, Vec<_>) = (std::mem::take(tasks).into_iter())
            .partition(|task| matches!(task, Task::Take(..)) && self.denied(task).is_some());
        if denied.is_empty() {
            *tasks = free;
            return;
        }
        let awaited = denied.remove(chance.pick(denied.len()));
        let (before, after): (Vec<_>, Vec<_>) = free.into_iter().partition(|_| chance.pick(2) == 0);
        *tasks = [denied, after, vec![awaited], before].concat();
    }

    /// What `task` has to wait for, if anything.
    fn denied(&self, task: &Task) -> Option<Need> {
        let (place, lock) = match task {
            Task::Take(place, _) if self.is_outdated(place) || self.is_gone(place) => return None,
            Task::Take(place, lock) => (place, Some(*lock)),
            Task::Refer(place) => (self.parent(place).map(|_| place)?, Some(Lock::KeyShare)),
            Task::Insert(place, _) => {
                let updates = matches!(
                    self.statement,
                    Statement::Insert { conflict: Conflict::Update(..), .. }
                );
                let exists = self.database.newest(self.own, place).is_some();
                (place, (updates && exists).then_some(Lock::NoKeyUpdate))
            }
        };
        Some(Need { place: place.clone(), lock }).filter(|need| self.database.denies(need))
    }

    /// Whether the transaction is bound to a snapshot in which this row is not the newest.
    fn is_outdated(&self, place: &Place) -> bool {
        self.isolation > Isolation::ReadCommitted && self.own.replaced(place).is_some()
    }

    fn is_gone(&self, place: &Place) -> bool {
        self.own.replaced(place).is_some_and(|old| old.deleted)
    }

    /// The row that a foreign key finds. At `READ COMMITTED` its check has a snapshot of its own.
    fn parent(&self, place: &Place) -> Option<&Row> {
        match self.isolation {
            Isolation::ReadCommitted => self.database.newest(self.own, place),
            _ => self.database.visible(self.own, place),
        }
    }

    /// Does the next task, unless it has to wait.
    fn step(&mut self, running: &mut Running) -> Result<bool, Failure> {
        running.need = running.tasks.last().and_then(|task| self.denied(task));
        match running.tasks.pop_if(|_| running.need.is_none()) {
            Some(Task::Take(place, lock)) => self.take(running, place, lock)?,
            Some(Task::Insert(place, row)) => self.insert(running, place, row)?,
            Some(Task::Refer(place)) => {
                self.parent(&place).ok_or(Failure::ForeignKey)?;
                if self.is_outdated(&place) && self.is_gone(&place) {
                    return Err(Failure::Serialization);
                }
                self.lock(place, Lock::KeyShare);
            }
            None => {}
        }
        Ok(running.need.is_none())
    }

    fn lock(&mut self, place: Place, lock: Lock) {
        let held = self.own.locks.entry(place).or_insert(lock);
        *held = lock.max(*held);
    }

    fn take(&mut self, running: &mut Running, place: Place, lock: Lock) -> Result<(), Failure> {
        if self.is_outdated(&place) && (lock > Lock::KeyShare || self.is_gone(&place)) {
            return Err(Failure::Serialization);
        }
        if self.is_gone(&place) {
            return Ok(());
        }
        // The lock stays even if the row no longer qualifies.
        self.lock(place.clone(), lock);
        let row = (place.table != ADVISORY).then(|| self.database.newest(self.own, &place));
        let Some(row) = row.flatten().cloned() else { return Ok(()) };
        if !(running.using.holds(&row)? && running.filter.holds(&row)?) {
            return Ok(());
        }
        match self.statement {
            Statement::Lock(query, _) => {
                running.done.push((None, Some(row)));
                running
                    .tasks
                    .retain(|_| query.limit.is_none_or(|limit| running.done.len() < limit));
                Ok(())
            }
            Statement::Update { .. } => {
                let after = assigned(&row, &running.set)?;
                // An update reads its table, so the new row must be one that it could read.
                running.using.holds(&after)?.then_some(()).ok_or(Failure::RowSecurity)?;
                self.write(running, place, Some(row), Some(after))
            }
            _ => self.write(running, place, Some(row), None),
        }
    }

    fn insert(&mut self, running: &mut Running, place: Place, row: Row) -> Result<(), Failure> {
        let Some(there) = self.database.newest(self.own, &place).cloned() else {
            self.lock(place.clone(), Lock::Update);
            return self.write(running, place, None, Some(row));
        };
        self.admit(running, &row)?;
        match self.statement {
            Statement::Insert { conflict: Conflict::Fail, .. } => Err(Failure::DuplicateKey),
            _ if self.is_outdated(&place) => Err(Failure::Serialization),
            Statement::Insert { conflict: Conflict::Skip, .. } => Ok(()),
            _ => {
                self.lock(place.clone(), Lock::NoKeyUpdate);
                if !proposing(&running.filter, &row).holds(&there)? {
                    return Ok(());
                }
                running.using.holds(&there)?.then_some(()).ok_or(Failure::RowSecurity)?;
                let set = running.set.iter().map(|(name, value)| (*name, proposing(value, &row)));
                let after = assigned(&there, &set.collect())?;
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
                    running.referred.push(Place { table: self.schema.position(parent)?, key });
                }
            }
        }
        self.own.writes.insert(place, after.clone());
        running.done.push((before, after));
        Ok(())
    }

    /// Fails a delete that leaves a foreign key dangling, whatever the snapshot shows.
    fn refuse_orphans(&self, running: &Running) -> Result<(), Failure> {
        let Statement::Delete { table: name, .. } = self.statement else { return Ok(()) };
        let key = self.schema.tables[running.table].key();
        let keys = running.done.iter().filter_map(|(before, _)| Some(before.as_ref()?.get(key)));
        let keys = Value::list(keys);
        for (table, child) in self.schema.tables.iter().enumerate() {
            for (link, _) in child.references.iter().filter(|(_, parent)| parent == name) {
                let own =
                    &mut Transaction { writes: self.own.writes.clone(), ..Default::default() };
                let mut reader =
                    Reader { schema: self.schema, database: self.database, own, settings: &[] };
                if !reader.scan(table, &column(link).among(&keys))?.is_empty() {
                    return Err(Failure::ForeignKey);
                }
            }
        }
        Ok(())
    }

    fn answer(&self, mut running: Running) -> (Response, Vec<Change>) {
        let project = |running: &Running, columns: &[Column]| -> Vec<Row> {
            let rows = running.done.iter().filter_map(|(_, after)| after.as_ref());
            rows.filter(|_| !columns.is_empty()).map(|row| row.project(columns)).collect()
        };
        let returning = match self.statement {
            Statement::AdvisoryLock(_) => return Default::default(),
            Statement::Lock(query, _) => return (project(&running, &query.columns).into(), vec![]),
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
            before,
            after,
            committed: false,
        });
        (response, changes.collect())
    }
}

fn assigned(row: &Row, set: &Assignments) -> Result<Row, Failure> {
    set.iter().try_fold(row.clone(), |after, (name, value)| Ok(after.with(name, value.value(row)?)))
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
