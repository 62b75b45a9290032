//! One connection: statements out, and the model's replies back.

use std::cell::Cell;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::Duration;

use fallible_iterator::FallibleIterator;
use postgres_protocol::types::{
    array_from_sql, bool_from_sql, int8_from_sql, ltree_from_sql, text_from_sql,
};
use reparent_model::postgres::{Column, Failure, Reply, Response, Row, Schema, Value, sql};
use reparent_postgres::{Address, Client, Refusal, Rows};
use reparent_scenarios::Error;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

/// The failures that have no detail.
const PLAIN: [Failure; 9] = [
    Failure::Serialization,
    Failure::Deadlock,
    Failure::DuplicateKey,
    Failure::Cardinality,
    Failure::ForeignKey,
    Failure::RowSecurity,
    Failure::InvalidPositions,
    Failure::Endless,
    Failure::Aborted,
];

/// How long a statement may take, unless it is blocked.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait InTime<T>: Future<Output = Result<T, Error>> + Sized {
    /// Its output, or an error if the server has gone silent.
    async fn in_time(self) -> Result<T, Error> {
        let silent = |_| Error::new(format!("no answer in {} s", TIMEOUT.as_secs()));
        tokio::time::timeout(TIMEOUT, self).await.map_err(silent)?
    }
}

impl<T, F: Future<Output = Result<T, Error>>> InTime<T> for F {}

pub(super) struct Session {
    /// Another handle on the client's socket. It is only waited for, so it serves for TCP too.
    socket: UnixStream,
    client: Mutex<Client>,
    /// The id of its process on the server.
    pub(super) pid: usize,
    /// The oid of `ltree`, which differs from server to server.
    ltree: u32,
    /// Whether it has been sent a `BEGIN`, and nothing that ends it.
    pub(super) is_in_transaction: Cell<bool>,
}

fn failed(why: impl ToString) -> Error {
    Error::new(why.to_string())
}

impl Session {
    /// One that the server lists under this `application` name.
    pub(super) async fn connect(address: &Address, application: &str) -> Result<Session, Error> {
        let (address, application) = (address.clone(), application.to_owned());
        let login = tokio::task::spawn_blocking(move || Client::open(&address, &application));
        let client = login.await.map_err(failed)??;
        let socket =
            client.as_fd().try_clone_to_owned().and_then(|it| UnixStream::from_std(it.into()));
        let (socket, pid) = (socket.map_err(failed)?, client.pid());
        Ok(Session {
            socket,
            client: client.into(),
            pid,
            ltree: 0,
            is_in_transaction: false.into(),
        })
    }

    /// Runs `opening`, which must put `ltree` on the search path.
    pub(super) async fn opened(mut self, opening: &[String]) -> Result<Session, Error> {
        self.execute(&opening.join(";")).in_time().await?;
        let oid = self.execute("SELECT 'ltree'::regtype::oid").in_time().await?;
        self.ltree = oid[0][0].parse().map_err(failed)?;
        Ok(self)
    }

    async fn ask(&self, send: impl FnOnce(&mut Client)) -> Result<Result<Rows, Refusal>, Error> {
        let mut client = self.client.lock().await;
        send(&mut client);
        loop {
            if let Some(reply) = client.poll()? {
                return Ok(reply);
            }
            self.socket.ready(Interest::READABLE | Interest::WRITABLE).await.map_err(failed)?;
            // This clears the readiness. The next poll reads and writes all that it can, so no event is lost.
            for interest in [Interest::READABLE, Interest::WRITABLE] {
                _ = self.socket.try_io(interest, || Err::<(), _>(ErrorKind::WouldBlock.into()));
            }
        }
    }

    /// The rows of some statements that should not fail, as text.
    pub(super) async fn execute(&self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let rows =
            self.ask(|client| client.send_script(sql)).await?.map_err(|it| failed(it.words))?;
        let text = |value: Option<Vec<u8>>| {
            String::from_utf8_lossy(&value.unwrap_or_default()).into_owned()
        };
        Ok(rows.values.into_iter().map(|row| row.into_iter().map(text).collect()).collect())
    }

    /// Runs a statement whose rows have these `columns`. An error that the model knows of is a reply.
    pub(super) async fn run(
        &self,
        schema: &Schema,
        sql: &str,
        columns: &[Column],
    ) -> Result<Reply, Error> {
        match self.ask(|client| client.send_statement(sql)).await? {
            Ok(Rows { types, values, count }) => {
                let row = |row: &Vec<Option<Vec<u8>>>| {
                    let cells = row
                        .iter()
                        .zip(&types)
                        .map(|(bytes, oid)| self.value(*oid, bytes.as_deref()));
                    columns.iter().zip(cells).map(|(name, value)| Ok((*name, value?))).collect()
                };
                let rows = values.iter().filter(|_| !columns.is_empty()).map(row);
                let mut response = Response::default();
                (response.rows, response.count) =
                    (rows.collect::<Result<Vec<Row>, Error>>()?, count);
                Ok(Ok(response))
            }
            Err(Refusal { code, constraint, words }) => {
                let checks = schema.checks().filter(|name| *name == constraint).map(Failure::Check);
                let known = PLAIN.into_iter().chain(checks).find(|known| known.code() == code);
                known.map(Err).ok_or_else(|| failed(format!("{words}, in: {sql:.200}")))
            }
        }
    }

    /// A value in binary, whose type has this `oid`. Any type that is not named here is a list.
    fn value(&self, oid: u32, bytes: Option<&[u8]>) -> Result<Value, Error> {
        const BOOL: u32 = 16;
        const INT8: u32 = 20;
        const TEXT: u32 = 25;
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        Ok(match oid {
            BOOL => bool_from_sql(bytes).map_err(failed)?.into(),
            INT8 => int8_from_sql(bytes).map_err(failed)?.into(),
            TEXT => text_from_sql(bytes).map_err(failed)?.into(),
            _ if oid == self.ltree => sql::path(ltree_from_sql(bytes).map_err(failed)?).into(),
            _ => {
                let array = array_from_sql(bytes).map_err(failed)?;
                let items: Vec<_> = array.values().collect().map_err(failed)?;
                let items = items.into_iter().map(|item| self.value(array.element_type(), item));
                Value::list(items.collect::<Result<Vec<_>, _>>()?)
            }
        })
    }
}
