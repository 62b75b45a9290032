//! The server as a whole: its schemas, a session for each process and database, and who is blocked.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select_all};
use itertools::Itertools;
use pg_escape::{quote_identifier, quote_literal};
use reparent_model::postgres::{
    Cluster, Conflict, Dump, EXTRA_ABORT, Failure, Reply, Request, Statement, sql,
};
use reparent_model::{Pause, Term};
use reparent_postgres::Address;
use reparent_scenarios::Error;

use super::call::{Call, Staging};
use super::gate::{self, Gate};
use super::layout::Layout;
use super::session::{InTime, Session, TIMEOUT};
use crate::server::{Contents, Reached, Server, StagedRequest, unique_name};

const BROKER: Term = Term {
    name: "broker",
    about: "The message broker is the model's. Only the databases are real.",
};

const ABORT: Term =
    Term { name: "extra-abort", about: "A needless failure is raised by a statement of ours." };

/// How long a reply is awaited before the lock tables are asked again. No result depends on it.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// How long a statement may run that the model takes never to end.
const TIMEOUT_IF_ENDLESS: Duration = Duration::from_millis(500);
/// Beyond this many connections the idle ones are closed, since a server admits only 100 by default.
const MANY_SESSIONS: usize = 24;

/// Runs that share a database take turns to create and to remove, since they share `ltree`.
const TAKE_TURN: &str = "SELECT pg_advisory_xact_lock(hashtextextended('reparent', 0))";
const FIND_LTREE: &str = "SELECT n.nspname::text FROM pg_extension e \
                          JOIN pg_namespace n ON n.oid = e.extnamespace WHERE e.extname = 'ltree'";
/// If a run has installed `ltree`, the last run that uses it takes it away. No other may try,
/// since even a `DROP` that fails locks the tables that depend on it.
const DROP_LTREE: &str = "DO $$ DECLARE home name; BEGIN
  SELECT n.nspname INTO home FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
    WHERE e.extname = 'ltree' AND n.nspname ~ '^reparent_[0-9a-f]{16}_ltree$'
    AND NOT EXISTS (SELECT FROM pg_namespace o WHERE o.oid <> n.oid AND o.nspname ~ '^reparent_[0-9a-f]{16}_');
  IF FOUND THEN DROP EXTENSION ltree RESTRICT; EXECUTE format('DROP SCHEMA %I RESTRICT', home); END IF;
  EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL; END $$";

pub(crate) struct Postgres {
    address: Address,
    name: String,
    /// Set from the moment that anything may have been created.
    layout: Option<Rc<Layout>>,
    /// The tables' owner, whom no policy binds.
    owner: Option<Session>,
    tables: Vec<Dump>,
    /// By process and database.
    sessions: RefCell<BTreeMap<(usize, usize), Rc<Session>>>,
    /// The sessions that have sent something since their process last hung up.
    used: Vec<(usize, Rc<Session>)>,
    flights: BTreeMap<usize, Flight>,
    answered: Vec<(usize, Reached<Reply>)>,
}

struct Flight {
    pid: usize,
    reply: LocalBoxFuture<'static, Result<Reply, Error>>,
    is_endless: bool,
    is_poll: bool,
    /// The gate that is closed for it, and whether it is known to have come to that.
    gate: Option<(Gate, bool)>,
}

impl Postgres {
    pub(crate) fn new(address: &Address) -> Postgres {
        Postgres {
            address: address.clone(),
            name: unique_name(),
            layout: None,
            owner: None,
            tables: Vec::new(),
            sessions: RefCell::default(),
            used: Vec::new(),
            flights: BTreeMap::new(),
            answered: Vec::new(),
        }
    }

    fn created(&self) -> (&Rc<Layout>, &Session) {
        self.layout.as_ref().zip(self.owner.as_ref()).expect("work comes after `create`")
    }

    /// A statement's session, and the future that runs it there.
    async fn prepare(
        &self,
        process: usize,
        database: &str,
        statement: &Statement,
        staging: Staging,
    ) -> Result<(Rc<Session>, LocalBoxFuture<'static, Result<Reply, Error>>), Error> {
        let layout = Rc::clone(self.created().0);
        let database = layout.position(database).map_err(|why| Error::new(why.to_string()))?;
        if !self.sessions.borrow().contains_key(&(process, database)) {
            let client = Session::connect(&self.address, &self.name).await?;
            let opening =
                [layout.enter(database), vec![gate::name_session(&self.session_name(process))]];
            let session = client.opened(&opening.concat()).await?;
            self.sessions.borrow_mut().insert((process, database), session.into());
        }
        let session = Rc::clone(&self.sessions.borrow()[&(process, database)]);
        let table = self
            .tables
            .iter()
            .find(|dump| dump.database == database && Some(&dump.table) == statement.table());
        let call = Call {
            layout,
            database,
            statement: statement.clone(),
            key: table.map(|dump| dump.columns[0]),
            staging,
        };
        Ok((Rc::clone(&session), async move { call.run(&session).await }.boxed_local()))
    }

    /// Closes the sessions that are in no transaction and run no statement.
    fn close_idle_sessions(&mut self) {
        let is_busy = |session: &Session| {
            session.is_in_transaction.get()
                || self.flights.values().any(|flight| flight.pid == session.pid)
        };
        self.used.retain(|(_, session)| is_busy(session));
        self.sessions.get_mut().retain(|_, session| is_busy(session));
    }

    fn session_name(&self, process: usize) -> String {
        format!("{} {process}", self.name)
    }

    /// Closes the gate of `pause` for a process, and then opens the one that it is `at`.
    async fn move_gate(
        &self,
        process: usize,
        at: Option<(Gate, bool)>,
        pause: Option<Pause>,
    ) -> Result<Option<(Gate, bool)>, Error> {
        let at = at.map(|(gate, _)| gate);
        let next = pause.and_then(|pause| Gate::new(&self.session_name(process), pause));
        let next = next.filter(|next| Some(next) != at.as_ref());
        let statements = next.iter().map(Gate::close).chain(at.iter().map(Gate::open)).join(";");
        if !statements.is_empty() {
            self.created().1.execute(&statements).in_time().await?;
        }
        Ok(next.map(|gate| (gate, false)))
    }

    /// For each statement in flight, the server processes whose locks it waits for.
    async fn blockers(&self) -> Result<BTreeMap<usize, Vec<usize>>, Error> {
        let pids = self.flights.values().map(|flight| flight.pid).join(",");
        let ask = format!(
            "SELECT pid, array_to_string(pg_blocking_pids(pid), ' ') FROM unnest(ARRAY[{pids}]) pid"
        );
        let rows = self.created().1.execute(&ask).in_time().await?;
        let numbers =
            |text: &str| Vec::from_iter(text.split(' ').filter_map(|pid| pid.parse().ok()));
        Ok(rows.iter().map(|row| (numbers(&row[0])[0], numbers(&row[1]))).collect())
    }

    /// The next reply, if one comes soon.
    async fn next_reply(&mut self) -> Result<Option<(usize, Reached<Reply>)>, Error> {
        let any = select_all(self.flights.values_mut().map(|flight| &mut flight.reply));
        let Ok((reply, index, _)) = tokio::time::timeout(BETWEEN_LOOKS, any).await else {
            return Ok(None);
        };
        let process = *self.flights.keys().nth(index).expect("the index is of a flight");
        let (flight, reply) = (self.flights.remove(&process).expect("it is in flight"), reply?);
        self.move_gate(process, flight.gate, None).await?;
        let is_in_vain = flight.is_poll && Self::is_empty(&reply);
        Ok(Some((
            process,
            if is_in_vain { Reached::Pause(Pause::EmptyPoll) } else { Reached::Reply(reply) },
        )))
    }

    async fn cancel(&self, pid: usize) -> Result<(), Error> {
        let cancel = format!("SELECT pg_cancel_backend({pid})");
        self.created().1.execute(&cancel).in_time().await.map(drop)
    }

    fn qualified(&self, Dump { database, table, .. }: &Dump) -> [String; 2] {
        let schema = self.created().0.schema(*database);
        [quote_identifier(table).into_owned(), sql::sequence(table)]
            .map(|name| format!("{schema}.{name}"))
    }
}

/// Whether each waits for someone, and none in a circle, which the server has yet to break.
fn is_at_rest(blockers: &BTreeMap<usize, Vec<usize>>) -> bool {
    let mut left = blockers.clone();
    while let Some(&last) =
        { left.keys().find(|pid| left[pid].iter().all(|other| !left.contains_key(other))) }
    {
        left.remove(&last);
    }
    left.is_empty() && blockers.values().all(|others| !others.is_empty())
}

impl Server for Postgres {
    type Model = Cluster;

    async fn create(&mut self, store: &Cluster) -> Result<(), Error> {
        if self.layout.as_ref().is_some_and(|layout| layout.databases == store.schemas()) {
            return Ok(());
        }
        self.remove().await?;
        let (client, name) =
            (Session::connect(&self.address, &self.name).await?, self.name.clone());
        let lacks = |error| {
            let needs = "The user needs CREATEROLE, and CREATE on the database";
            Error::new(format!("cannot create its schemas and role: {error}. {needs}"))
        };
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '10s'; {TAKE_TURN}"
        );
        client.execute(&begin).in_time().await?;
        let found = client.execute(FIND_LTREE).in_time().await?.concat().pop();
        let ltree = found.clone().unwrap_or(format!("{name}_ltree"));
        if found.is_none() {
            let install = format!(
                "CREATE SCHEMA {ltree}; GRANT USAGE ON SCHEMA {ltree} TO PUBLIC; CREATE EXTENSION ltree SCHEMA {ltree}"
            );
            client.execute(&install).in_time().await.map_err(lacks)?;
        }
        let layout = Rc::new(Layout { name, databases: store.schemas().to_vec(), ltree });
        let [role, rest @ ..] = &layout.create()[..] else {
            unreachable!("it begins with the role")
        };
        client.execute(role).in_time().await.map_err(lacks)?;
        let [role, home] = [&layout.name, &layout.ltree].map(|name| quote_literal(name));
        let may_use = format!("SELECT WHERE has_schema_privilege({role}, {home}, 'USAGE')");
        if client.execute(&may_use).in_time().await?.is_empty() {
            let grant =
                format!("GRANT USAGE ON SCHEMA {} TO PUBLIC", quote_identifier(&layout.ltree));
            return Err(Error::new(format!(
                "a new role cannot use `ltree` here. That needs: {grant}"
            )));
        }
        client
            .execute(&[rest, &layout.create_gates()].concat().join(";"))
            .in_time()
            .await
            .map_err(lacks)?;
        (self.layout, self.tables) = (Some(Rc::clone(&layout)), Dump::all(store));
        self.owner = Some(client.opened(&["COMMIT".into(), layout.search(0)]).await?);
        Ok(())
    }

    async fn remove(&mut self) -> Result<(), Error> {
        let Some(layout) = self.layout.take() else { return Ok(()) };
        *self = Postgres { name: self.name.clone(), ..Postgres::new(&self.address) };
        let end_sessions = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = '{}' AND pid <> pg_backend_pid()",
            self.name
        );
        let all = [
            &end_sessions,
            "SET LOCAL lock_timeout = '10s'",
            TAKE_TURN,
            &layout.remove().join(";"),
            DROP_LTREE,
        ];
        let remove = async {
            Session::connect(&self.address, &self.name)
                .await?
                .execute(&all.join(";"))
                .in_time()
                .await
        };
        let left = |error| {
            Error::new(format!(
                "the role {0} and the schemas {0}_* could not be removed: {error}",
                self.name
            ))
        };
        remove.await.map(drop).map_err(left)
    }

    async fn load(&mut self, store: &Cluster) -> Result<(), Error> {
        while let Some((process, _)) = self.used.last() {
            self.hang_up(*process).await?;
        }
        self.answered.clear();
        let ((layout, owner), dumps) = (self.created(), Dump::all(store));
        let tables = dumps.iter().map(|dump| self.qualified(dump)[0].clone()).join(", ");
        let mut all = vec![format!("TRUNCATE {tables}")];
        for dump in &dumps {
            let ([table, sequence], last) = (self.qualified(dump), dump.sequence);
            all.push(format!(
                "SELECT setval({}, {}, {})",
                quote_literal(&sequence),
                last.max(1),
                last > 0
            ));
            if !dump.rows.is_empty() {
                let insert = Statement::insert(&dump.table, dump.rows.clone(), Conflict::Fail);
                all.extend([
                    layout.search(dump.database),
                    layout.statement(dump.database, &insert),
                ]);
            }
            all.extend((dump.rows.len() > 1).then(|| format!("ANALYZE {table}")));
        }
        owner.execute(&all.join(";")).in_time().await.map(drop)
    }

    async fn call(&self, process: usize, request: &Request) -> Result<Option<Reply>, Error> {
        let Request::Sql { database, statement, .. } = request else { return Ok(None) };
        self.prepare(process, database, statement, Staging::Plain)
            .await?
            .1
            .in_time()
            .await
            .map(Some)
    }

    fn is_empty(reply: &Reply) -> bool {
        reply.as_ref().is_ok_and(|response| response.rows.is_empty())
    }

    async fn send(
        &mut self,
        StagedRequest { process, request, expected, fault, pause }: StagedRequest<'_, Self>,
    ) -> Result<Option<Term>, Error> {
        let Request::Sql { database, statement, .. } = request else {
            self.answered.extend(expected.map(|reply| (process, Reached::Reply(reply.clone()))));
            return Ok(Some(BROKER));
        };
        if let Some(mut paused) = self.flights.remove(&process) {
            paused.gate = self.move_gate(process, paused.gate, pause).await?;
            self.flights.insert(process, paused);
            return Ok(None);
        }
        let staging = match (fault, expected, pause) {
            (Some(EXTRA_ABORT), Some(Err(failure)), _) => Staging::Aborted(failure.code()),
            (_, _, Some(_)) => Staging::Gated,
            _ => Staging::Plain,
        };
        if self.sessions.get_mut().len() > MANY_SESSIONS {
            self.close_idle_sessions();
        }
        let (session, reply) = self.prepare(process, database, statement, staging).await?;
        let is_endless = expected == Some(&Err(Failure::Endless));
        let is_poll = matches!(statement, Statement::Poll(_));
        let gate = self.move_gate(process, None, pause).await?;
        self.flights.insert(process, Flight { pid: session.pid, reply, is_endless, is_poll, gate });
        self.used.retain(|(_, other)| other.pid != session.pid);
        if !matches!(statement, Statement::Commit | Statement::Rollback) {
            self.used.push((process, session));
        }
        Ok(matches!(staging, Staging::Aborted(_)).then_some(ABORT))
    }

    fn can_pause(at: Pause) -> bool {
        Gate::new("", at).is_some()
    }

    async fn settle(&mut self) -> Result<Vec<(usize, Reached<Reply>)>, Error> {
        let (mut began, mut last) = (Instant::now(), None);
        while !self.flights.is_empty() {
            if let Some(reply) = self.next_reply().await? {
                self.answered.push(reply);
                (began, last) = (Instant::now(), None);
                continue;
            }
            // One look is not of one moment, so it takes two that agree.
            let blockers = self.blockers().await?;
            if is_at_rest(&blockers) && last.as_ref() == Some(&blockers) {
                let owner = self.created().1.pid;
                for (process, Flight { pid, gate, .. }) in &mut self.flights {
                    if let Some((gate, is_known @ false)) =
                        gate.as_mut().filter(|_| blockers[pid].contains(&owner))
                    {
                        *is_known = true;
                        self.answered.push((*process, Reached::Pause(gate.pause)));
                    }
                }
                break;
            }
            last = Some(blockers);
            let endless = self.flights.values_mut().find(|flight| flight.is_endless);
            if let Some(flight) = endless.filter(|_| began.elapsed() > TIMEOUT_IF_ENDLESS) {
                flight.is_endless = false;
                let pid = flight.pid;
                self.cancel(pid).await?;
            } else if began.elapsed() > TIMEOUT {
                return Err(Error::new(format!("a statement has run for {} s", TIMEOUT.as_secs())));
            }
        }
        Ok(std::mem::take(&mut self.answered))
    }

    async fn hang_up(&mut self, process: usize) -> Result<(), Error> {
        if let Some(flight) = self.flights.remove(&process) {
            self.cancel(flight.pid).await?;
            _ = flight.reply.in_time().await?;
            self.move_gate(process, flight.gate, None).await?;
        }
        for (_, session) in Vec::from_iter(self.used.extract_if(.., |(owner, _)| *owner == process))
        {
            session.is_in_transaction.set(false);
            session.execute("ROLLBACK").in_time().await?;
        }
        Ok(())
    }

    async fn contents(&self) -> Result<Contents, Error> {
        let ((layout, owner), mut dumps) = (self.created(), Vec::new());
        for dump in &self.tables {
            let [table, sequence] = self.qualified(dump);
            let columns = dump.columns.iter().map(|name| quote_identifier(name)).join(", ");
            let (schema, all) =
                (&layout.databases[dump.database], format!("SELECT {columns} FROM {table}"));
            let rows = owner.run(schema, &all, &dump.columns).in_time().await?;
            let rows = rows.map_err(|failure| Error::new(format!("{failure}, in: {all}")))?.rows;
            let last = format!("SELECT last_value * is_called::int FROM {sequence}");
            let last = owner.execute(&last).in_time().await?[0][0].parse();
            let sequence = last.map_err(|error| Error::new(format!("{sequence}: {error}")))?;
            dumps.push(Dump { rows, sequence, ..dump.clone() });
        }
        Ok(contents(&layout.databases, dumps))
    }

    fn contents_of(store: &Cluster) -> Contents {
        contents(store.schemas(), Dump::all(store))
    }

    fn tell(reply: &Reply) -> String {
        super::script::tell(reply)
    }
}

fn contents(databases: &[reparent_model::postgres::Schema], dumps: Vec<Dump>) -> Contents {
    let mut contents = Contents::new();
    for Dump { database, table, columns, rows, sequence } in dumps {
        let table = format!("{}/{table}", databases[database].name());
        contents.extend(
            rows.iter().map(|row| (format!("{table} {}", row.get(columns[0])), row.to_string())),
        );
        contents.insert(format!("the sequence of {table}"), sequence.to_string());
    }
    contents
}
