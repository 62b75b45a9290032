//! The cluster as a [`Store`]: what the checker and the simulator ask of it.

use reparent_scenarios::Budget;

use super::broker::{Delivery, Queue};
use super::cluster::{Attempt, Cluster, Connection, Session, Site};
use super::database::{Database, Transaction};
use super::footprint::{Sender, TableUses};
use super::inserters::Inserters;
use super::locks::{holders, is_held_up};
use super::rows::Rows;
use super::{Change, EXTRA_ABORT, Failure, Isolation, Reply, Request, Statement};
use crate::hashed::Known;
use crate::{
    Access, Bill, Exchange, Footprint, Handled, Narration, Nondeterminism, Store, Term, Touch,
    Waiting,
};

/// The parts of stores that the checker has met, so that equal parts share their memory.
#[derive(Default)]
pub struct Parts {
    pub(super) databases: Known<Database>,
    pub(super) rows: Known<Rows>,
    pub(super) transactions: Known<Transaction>,
    pub(super) queues: Known<Queue>,
    pub(super) tables: TableUses,
    pub(super) inserters: Inserters,
}

impl Store for Cluster {
    type Request = Request;
    type Reply = Reply;
    type Change = Change;
    type Session = Session;
    type Usage = Parts;

    const NAME: &'static str = "postgres";
    const KINDS: &'static [&'static str] =
        &["control", "select", "poll", "modify", "commit", "broker"];
    const DEFAULT_FAULTS: &'static [(Term, Budget)] = &[(EXTRA_ABORT, Budget::AtMost(1))];
    const FAULTS: &'static [Term] =
        &[super::DUPLICATE, super::REORDER, crate::fault::CRASH, crate::fault::CLOCK_SKEW];
    const ATTEMPTS: u8 = 1;
    const CAN_WAIT: bool = true;

    fn connect(actor: usize) -> Session {
        Session { actor, connections: Vec::new(), message: None }
    }

    fn handle(
        &mut self,
        session: &mut Session,
        request: &Request,
        choices: &mut dyn Nondeterminism,
    ) -> Handled<Exchange<Self>> {
        let (reply, changes) = match self.carry_out(session, request, choices) {
            Ok(Attempt::Done(response, changes)) => (Ok(response), changes),
            Ok(Attempt::Waits) => return Handled::Waits,
            Ok(Attempt::Paused(pause)) => return Handled::Paused(pause),
            Ok(Attempt::Idle) => return Handled::Idle,
            Err(failure) => (Err(failure), Vec::new()),
        };
        Handled::Answered(Exchange::new(request.clone(), reply, changes))
    }

    fn disconnect(&mut self, session: Session) {
        for mut connection in session.connections {
            self.take_transaction(&mut connection);
        }
        if let Some((site, Delivery { message, .. })) = session.message {
            self.sites[site].queue.release(&message);
            self.sites[site].queue.put_back(message, self.precision);
        }
    }

    fn timed_out() -> Reply {
        Err(Failure::TimedOut)
    }

    fn complaint(reply: &Reply) -> Option<&str> {
        if let Err(Failure::Invalid(why)) = reply { Some(why) } else { None }
    }

    fn is_write(request: &Request) -> bool {
        !matches!(request.statement(), Some(Statement::Select(_) | Statement::Poll(_)))
    }

    fn kind(request: &Request) -> &'static str {
        request.kind()
    }

    fn bill(&self, Exchange { reply, .. }: &Exchange<Self>) -> Bill {
        Bill::new(reply.as_ref().map_or(0, |response| response.count), [0.0; 2])
    }

    fn waiting(request: &Request) -> Waiting {
        match (request, request.statement()) {
            (Request::Receive(_), _) => Waiting::Subscribed,
            (_, Some(Statement::Poll(_))) => Waiting::Polling,
            _ => Waiting::ForLock,
        }
    }

    fn may_wake(Exchange { request, reply, changes }: &Exchange<Self>, waiting: &Request) -> bool {
        let ends_transaction = reply.is_err()
            || matches!(request.statement(), Some(Statement::Commit | Statement::Rollback))
            || changes.iter().any(|change| change.committed);
        match (request, waiting) {
            (Request::Publish(_) | Request::Defer, Request::Receive(_)) => true,
            (
                Request::Sql { database, .. },
                Request::Sql { database: awaited, .. } | Request::Receive(awaited),
            ) => ends_transaction && database == awaited,
            _ => false,
        }
    }

    fn lane(request: &Request) -> String {
        match request {
            Request::Sql { database, .. } => database.to_string(),
            _ => "broker".into(),
        }
    }

    fn name(request: &Request) -> String {
        request.label().into()
    }

    fn narrate(exchange: &Exchange<Self>) -> Narration {
        super::narrate::narrate(exchange)
    }

    fn inspect(&self) -> Vec<(String, String)> {
        let sites = self.schemas.iter().zip(&self.sites);
        sites
            .flat_map(|(schema, site)| super::inspect::inspect(schema, &site.database, &site.queue))
            .collect()
    }

    fn access(_: &Parts, session: &Session, request: &Request) -> Access {
        let holds_nothing = || session.connections.iter().all(|connection| connection.id.is_none());
        match request.statement() {
            Some(Statement::Begin(_) | Statement::Set(..)) if holds_nothing() => Access::Constant,
            Some(Statement::Set(..)) => Access::Constant,
            Some(Statement::Commit | Statement::Rollback) if holds_nothing() => Access::Constant,
            _ => Access::Shared,
        }
    }

    fn note_sender(parts: &mut Parts, session: &Session, request: &Request) -> bool {
        let Request::Sql { database, statement, .. } = request else { return false };
        parts.inserters.note(database, statement, session.actor)
    }

    fn is_private(&self, parts: &Parts, session: &Session, request: &Request) -> bool {
        let Request::Sql { database, statement, .. } = request else { return false };
        let is_private = |connection: &Connection| {
            let schema = &self.schemas[connection.site];
            schema.name == *database
                && connection.isolation == Some(Isolation::ReadCommitted)
                && parts.inserters.is_private(schema, statement)
        };
        session.connections.iter().any(is_private)
    }

    fn note(parts: &mut Parts, request: &Request) -> bool {
        request.statement().is_some_and(|statement| parts.tables.note(statement))
    }

    /// At `READ COMMITTED` it will take the row's newest version, as a later start would. And since its
    /// transaction holds nothing, those who queue behind it wait only for the row's one holder.
    fn waits_needlessly(&self, parts: &Parts, session: &Session, request: &Request) -> bool {
        let Some(statement) = request.statement() else { return false };
        let is_needless = |connection: &Connection| {
            let transaction =
                self.transaction(connection).filter(|transaction| transaction.waiting.is_some())?;
            Some(
                parts.tables.only_picks_a_row(&self.schemas[connection.site], statement)
                    && transaction.locks.is_empty()
                    && holders(self.database(connection.site), transaction) == 1
                    && connection.isolation.unwrap_or_default() == Isolation::ReadCommitted,
            )
        };
        session.connections.iter().find_map(is_needless).unwrap_or(false)
    }

    fn footprint(&self, parts: &Parts, session: &Session, request: &Request) -> Footprint {
        let Request::Sql { database, statement, .. } = request else { return Footprint::default() };
        let Ok(site) = self.site(database) else { return Footprint::default() };
        let connection = session.connections.iter().find(|connection| connection.site == site);
        // No pause lets a statement go on that waits for a lock.
        if connection
            .and_then(|connection| connection.id)
            .is_some_and(|id| is_held_up(self.database(site), id))
        {
            return Footprint::default();
        }
        let sender = Sender {
            schema: &self.schemas[site],
            first_bit: self.schemas[..site].iter().map(|schema| schema.tables.len() + 1).sum(),
            isolation: connection.and_then(|connection| connection.isolation),
            transaction: connection.and_then(|connection| self.transaction(connection)),
        };
        sender.footprint(&parts.tables, statement)
    }

    fn touches(&self, exchange: &Exchange<Self>) -> Vec<Touch> {
        super::touches::touches(&self.schemas, exchange)
    }

    fn assumptions(&self, exchanges: &[&Exchange<Self>]) -> Vec<String> {
        exchanges
            .iter()
            .flat_map(|exchange| super::touches::assumptions(&self.schemas, exchange))
            .collect()
    }

    fn forget(&mut self, parts: &Parts) {
        for Site { database, queue } in &mut self.sites {
            parts.queues.share(queue, |_| ());
            parts.databases.share(database, |Database { tables, open, .. }| {
                tables.iter_mut().for_each(|rows| parts.rows.share(rows, |_| ()));
                open.values_mut().for_each(|open| parts.transactions.share(open, |_| ()));
            });
        }
    }

    fn admit_any_number(&mut self) -> Result<Vec<String>, &'static str> {
        Err("PostgreSQL keeps every open transaction, so its states have no bound")
    }
}
