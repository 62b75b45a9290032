//! The databases and the broker as one store, and an operation's connections to them.

use std::ops::DerefMut;

use super::broker::{Delivery, Queue};
use super::database::{Database, Transaction, TransactionId};
use super::execute::{Executed, Executor};
use super::expression::Sought;
use super::locks::{is_deadlocked, is_held_up, may_be_deadlocked};
use super::mentions::Mentions;
use super::read::Reader;
use super::schema::invalid;
use super::serializable::forget_repeats;
use super::{
    Change, Column, EXTRA_ABORT, Expr, Failure, Isolation, OpenTransaction, Path, Request,
    Response, Row, Schema, Statement, Value,
};
use crate::hashed::Hashed;
use crate::text::is_same_text;
use crate::{Nondeterminism, Pause, Precision};

/// PostgreSQL databases, and a broker with a queue for each that subscribes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub(super) schemas: Hashed<Vec<Schema>>,
    pub(super) precision: Precision,
    pub(super) sites: Vec<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub(super) database: Hashed<Database>,
    pub(super) queue: Hashed<Queue>,
}

/// One operation's connections.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Session {
    pub(super) actor: usize,
    pub(super) connections: Vec<Connection>,
    /// The message that it holds, with the site that it came from.
    pub(super) message: Option<(usize, Delivery)>,
}

/// A connection that is in a transaction, or in a statement that waits or has paused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Connection {
    pub(super) site: usize,
    /// `None` without `BEGIN`.
    pub(super) isolation: Option<Isolation>,
    pub(super) settings: Vec<(&'static str, Value)>,
    /// `None` while the database has nothing to keep for it.
    pub(super) id: Option<TransactionId>,
    pub(super) failed: bool,
    /// The response of a statement that has paused before its implicit commit.
    pub(super) uncommitted: Option<Response>,
}

/// What comes of a request, unless it has to wait.
pub(super) enum Attempt {
    Done(Response, Vec<Change>),
    Waits,
    Paused(Pause),
    Idle,
}

impl From<Response> for Attempt {
    fn from(response: Response) -> Self {
        Attempt::Done(response, Vec::new())
    }
}

impl Cluster {
    /// Databases of these definitions.
    pub fn new(schemas: Vec<Schema>, precision: Precision) -> Cluster {
        let site =
            |schema| Site { database: Database::new(schema).into(), queue: Hashed::default() };
        Cluster { sites: schemas.iter().map(site).collect(), schemas: schemas.into(), precision }
    }

    /// The definitions of the databases.
    pub fn schemas(&self) -> &[Schema] {
        &self.schemas
    }

    /// A table's committed rows by key, whatever its policy.
    ///
    /// # Panics
    ///
    /// If there is no such table, as do the next four.
    pub fn rows(&self, database: &str, table: &str) -> impl Iterator<Item = &Row> + use<'_> {
        let (site, table) = self.find(database, table);
        self.sites[site].database.tables[table].values()
    }

    /// Those of them whose `column` has this `value`, by key. A large table gets an index for that.
    pub fn rows_with<'a>(
        &'a self,
        database: &str,
        table: &str,
        column: Column,
        value: &Value,
    ) -> Vec<&'a Row> {
        self.seek(database, table, column, Sought::Equal(value))
    }

    /// Those of them whose `column` is within `path`, in no order.
    pub fn rows_within<'a>(
        &'a self,
        database: &str,
        table: &str,
        column: Column,
        path: &Path,
    ) -> Vec<&'a Row> {
        self.seek(database, table, column, Sought::Within(path))
    }

    fn seek(&self, database: &str, table: &str, column: Column, sought: Sought<'_>) -> Vec<&Row> {
        let (site, table) = self.find(database, table);
        let definition = &self.schemas[site].tables[table];
        self.sites[site].database.tables[table].find(definition, column, sought).collect()
    }

    /// The committed row of this key, whatever the policy.
    pub fn row(&self, database: &str, table: &str, key: impl Into<Value>) -> Option<&Row> {
        let (site, table) = self.find(database, table);
        self.sites[site].database.tables[table].get(&key.into())
    }

    /// Whether a transaction that began now, with these settings, could read `row`.
    pub fn shows(
        &self,
        database: &str,
        table: &str,
        row: &Row,
        settings: &[(&'static str, Value)],
    ) -> bool {
        let (site, table) = self.find(database, table);
        let (schema, database) = (&self.schemas[site], &self.sites[site].database);
        let mut reader =
            Reader { schema, database, transaction: &mut Transaction::default(), settings };
        reader.secured(table, &Expr::TRUE).and_then(|policy| policy.holds(row)).unwrap_or(false)
    }

    /// The transactions of a database that may see or change what a new one could not.
    ///
    /// # Panics
    ///
    /// If there is no such database.
    pub fn open_transactions(&self, database: &str) -> impl Iterator<Item = OpenTransaction<'_>> {
        let site = self.site(database).unwrap_or_else(|failure| panic!("{failure}"));
        let (schema, database) = (&self.schemas[site], self.database(site));
        // The checker leaves out pauses that no statement can notice, so no monitor may see one.
        let open = database.open.values().filter(|transaction| !transaction.is_paused);
        open.map(move |transaction| OpenTransaction { schema, database, transaction })
    }

    pub(super) fn database(&self, site: usize) -> &Database {
        &self.sites[site].database
    }

    pub(super) fn site(&self, database: &str) -> Result<usize, Failure> {
        let found = self.schemas.iter().position(|schema| is_same_text(&schema.name, database));
        found.ok_or_else(|| invalid(format!("there is no database `{database}`")))
    }

    fn find(&self, database: &str, table: &str) -> (usize, usize) {
        let found = self.site(database).and_then(|at| Ok((at, self.schemas[at].position(table)?)));
        found.unwrap_or_else(|failure| panic!("{failure}"))
    }

    pub(super) fn carry_out(
        &mut self,
        session: &mut Session,
        request: &Request,
        choices: &mut dyn Nondeterminism,
    ) -> Result<Attempt, Failure> {
        let precision = self.precision;
        match request {
            Request::Sql { database, label, statement } => {
                let site = self.site(database)?;
                let found = session.connections.extract_if(.., |other| other.site == site).next();
                let mut connection = found.unwrap_or(Connection { site, ..Connection::default() });
                let progress = self.run(session.actor, &mut connection, statement, choices);
                let progress = progress.map_err(|failure| match failure {
                    Failure::Invalid(why) => invalid(format!("in `{label}`, {why}")),
                    failure => failure,
                });
                if progress.is_err() {
                    self.take_transaction(&mut connection);
                    connection.failed = true;
                }
                if connection.isolation.is_some() || connection.id.is_some() {
                    session.connections.push(connection);
                    session.connections.sort_by_key(|connection| connection.site);
                }
                return progress;
            }
            Request::Publish(message) => {
                let sites = self.sites.iter_mut().zip(self.schemas.iter());
                for (site, _) in sites.filter(|(_, schema)| schema.subscribed) {
                    site.queue.publish(message, precision);
                }
            }
            Request::Receive(_) if session.message.is_some() => {
                return Err(invalid("the last message has not been settled"));
            }
            Request::Receive(queue) => {
                let site = self.site(queue)?;
                let queue = &mut self.sites[site].queue;
                let Some(delivery) =
                    (!queue.is_empty()).then(|| queue.receive(precision, choices)).flatten()
                else {
                    return Ok(Attempt::Idle);
                };
                let response = Response::from(vec![delivery.message.clone()]);
                session.message = Some((site, delivery));
                return Ok(response.into());
            }
            Request::Acknowledge | Request::Defer => {
                let held = session.message.take();
                let (site, delivery) = held.ok_or_else(|| invalid("no message is held"))?;
                match request {
                    Request::Defer => self.sites[site].queue.defer(delivery, precision),
                    _ => _ = self.sites[site].queue.release(&delivery.message),
                }
            }
        }
        Ok(Response::default().into())
    }

    fn run(
        &mut self,
        actor: usize,
        connection: &mut Connection,
        statement: &Statement,
        choices: &mut dyn Nondeterminism,
    ) -> Result<Attempt, Failure> {
        let dependencies =
            self.transaction(connection).and_then(|transaction| transaction.dependencies.as_ref());
        let may_abort = dependencies.is_some_and(|dependencies| dependencies.may_be_aborted());
        match statement {
            Statement::Commit | Statement::Rollback => {
                let transaction = self.take_transaction(connection);
                connection.isolation = None;
                if *statement == Statement::Commit {
                    if may_abort && choices.strikes(EXTRA_ABORT) {
                        return Err(Failure::Serialization);
                    }
                    let changes = self.commit(connection.site, transaction)?;
                    return Ok(Attempt::Done(Response::default(), changes));
                }
            }
            _ if connection.failed => return Err(Failure::Aborted),
            Statement::Begin(isolation) => _ = connection.isolation.get_or_insert(*isolation),
            Statement::Set(name, value) => {
                connection.settings.retain(|(other, _)| other != name);
                connection.settings.push((name, value.clone()));
            }
            Statement::Poll(_) if connection.isolation.is_some() => {
                return Err(invalid("a poll cannot be part of a transaction"));
            }
            Statement::Select(query) | Statement::Lock(query, _) if query.unlocked => {
                return Err(invalid("only a poll can pass over locked rows"));
            }
            _ => {
                // A statement that is aborted has drawn from its sequence by then.
                let progress = self.execute(actor, connection, statement, choices);
                let database = &self.sites[connection.site].database;
                let is_victim = matches!(progress, Ok(Attempt::Idle | Attempt::Waits))
                    && connection.id.is_some_and(|id| {
                        !is_deadlocked(database, id) && may_be_deadlocked(database, id)
                    });
                if is_victim && choices.strikes(EXTRA_ABORT) {
                    return Err(Failure::Deadlock);
                }
                let is_aborted = may_abort
                    && !matches!(progress, Ok(Attempt::Idle | Attempt::Paused(_)))
                    && choices.strikes(EXTRA_ABORT);
                return if is_aborted { Err(Failure::Serialization) } else { progress };
            }
        }
        Ok(Response::default().into())
    }

    /// Runs a statement that needs a snapshot, or goes on with it after a wait or a pause.
    fn execute(
        &mut self,
        actor: usize,
        connection: &mut Connection,
        statement: &Statement,
        choices: &mut dyn Nondeterminism,
    ) -> Result<Attempt, Failure> {
        let (site, id) = (connection.site, connection.id);
        let database = &self.sites[site].database;
        if let Some(id) = id.filter(|id| is_held_up(database, *id)) {
            return if is_deadlocked(database, id) {
                Err(Failure::Deadlock)
            } else {
                Ok(Attempt::Idle)
            };
        }
        let mut transaction = self.take_transaction(connection);
        let executed = match connection.uncommitted.take() {
            Some(response) => return Ok(Attempt::Done(response, self.commit(site, transaction)?)),
            None => self.advance(connection, &mut transaction, statement, choices)?,
        };
        let is_poll = matches!(statement, Statement::Poll(_));
        let progress = match executed {
            Executed::Done(response, _) if is_poll && response.rows.is_empty() => {
                return Ok(if transaction.is_paused {
                    Attempt::Paused(Pause::EmptyPoll)
                } else {
                    Attempt::Idle
                });
            }
            Executed::Done(response, changes) if connection.isolation.is_some() => {
                Attempt::Done(response, changes)
            }
            Executed::Done(response, _) => {
                if is_poll || transaction.locks.is_empty() || !choices.pauses(Pause::Commit) {
                    return Ok(Attempt::Done(response, self.commit(site, transaction)?));
                }
                connection.uncommitted = Some(response);
                Attempt::Paused(Pause::Commit)
            }
            Executed::Waits => Attempt::Waits,
            Executed::Paused(pause) => Attempt::Paused(pause),
        };
        transaction.is_paused = matches!(progress, Attempt::Paused(_));
        transaction.settings.clear();
        if transaction != Transaction::default() {
            transaction.settings.clone_from(&connection.settings);
            let open = &mut self.sites[site].database.open;
            let mut ids = id.into_iter().chain((0..).map(|slot| TransactionId { actor, slot }));
            connection.id = ids.find(|id| !open.contains_key(id));
            open.extend(connection.id.map(|id| (id, transaction.into())));
        }
        Ok(progress)
    }

    /// Takes a statement as far as it goes in this step, short of any implicit commit.
    fn advance(
        &mut self,
        connection: &Connection,
        transaction: &mut Transaction,
        statement: &Statement,
        choices: &mut dyn Nondeterminism,
    ) -> Result<Executed, Failure> {
        let (schema, database) =
            (&self.schemas[connection.site], &mut self.sites[connection.site].database);
        let (isolation, settings) =
            (connection.isolation.unwrap_or_default(), &connection.settings);
        let takes_snapshot = transaction.snapshot.is_none();
        transaction.snapshot.get_or_insert_default();
        if isolation == Isolation::Serializable {
            transaction.dependencies.get_or_insert_default();
        }
        // No snapshot covers a sequence, so its value can be newer than the rows beside it.
        let reads_sequence = || !Mentions::of(schema, statement).sequences_read.is_empty();
        if takes_snapshot && reads_sequence() && choices.pauses(Pause::Snapshot) {
            return Ok(Executed::Paused(Pause::Snapshot));
        }
        let executed = match statement {
            Statement::Select(query) | Statement::Poll(query) if !query.unlocked => {
                let rows = Reader { schema, database, transaction, settings }.select(query)?;
                Executed::Done(rows.into(), Vec::new())
            }
            _ => {
                let database = database.deref_mut();
                Executor { schema, database, transaction, isolation, settings, statement }
                    .run(takes_snapshot, choices)?
            }
        };
        if matches!(executed, Executed::Done(..)) && isolation == Isolation::ReadCommitted {
            transaction.snapshot = None;
        }
        Ok(executed)
    }

    pub(super) fn transaction(&self, connection: &Connection) -> Option<&Transaction> {
        Some(&self.sites[connection.site].database.open[&connection.id?])
    }

    /// Takes the connection's transaction out of the database. Dropping it rolls it back.
    pub(super) fn take_transaction(&mut self, connection: &mut Connection) -> Transaction {
        let database = &mut self.sites[connection.site].database;
        let open = connection.id.take().and_then(|id| database.open.remove(&id));
        open.map(Hashed::into_inner).unwrap_or_default()
    }

    fn commit(&mut self, site: usize, transaction: Transaction) -> Result<Vec<Change>, Failure> {
        let is_serializable = transaction.dependencies.is_some();
        if transaction.writes.is_empty() && !is_serializable {
            return Ok(Vec::new());
        }
        let Site { database, queue } = &mut self.sites[site];
        let changes = database.commit(&self.schemas[site], transaction)?;
        if is_serializable && self.precision == Precision::Levels {
            forget_repeats(&mut Vec::from_iter(database.serializable()));
        }
        if changes.iter().any(|change| change.before != change.after) && queue.awaits_change() {
            queue.wake(self.precision);
        }
        Ok(changes)
    }
}
