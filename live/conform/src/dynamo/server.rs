//! The endpoint as a whole: its table, and what is injected where it will not act on demand.

use std::time::{Duration, Instant};

use itertools::Itertools;
use reparent_dynamodb::remote::{Address, Remote};
use reparent_model::dynamo::{
    Action, CONFLICT, Consistency, Failure, INDEX_LAG, Item, Key, Reason, Reply, Request, Response,
    STALE_READ, Schema, TORN_QUERY, Table, Write,
};
use reparent_model::{Store, Term};
use reparent_scenarios::Error;

use super::history::History;
use crate::server::{Contents, Reached, Server, StagedRequest, unique_name};

mod stand_in {
    reparent_model::terms! {
        LAG = "lag": "A lagging read is injected, from versions that the endpoint really held.";
        STREAM = "stream": "The stream's records are made from versions that the endpoint really held.";
        CONFLICT = "conflict": "A transaction conflict is injected: the write is not sent.";
        LIMIT = "transaction-items": "A transaction over the scenario's limit is not sent.";
    }
}

/// How long a table may take to be ready, and an index to catch up.
const TABLE_TIMEOUT: Duration = Duration::from_secs(120);
const INDEX_TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub(crate) struct Dynamo {
    remote: Remote,
    /// Set from the moment that the table may exist.
    schema: Option<Schema>,
    history: History,
    answered: Vec<(usize, Reply)>,
}

impl Dynamo {
    pub(crate) fn new(address: &Address) -> Dynamo {
        let remote = Remote::new(address, unique_name());
        Dynamo { remote, schema: None, history: History::default(), answered: Vec::new() }
    }

    fn schema(&self) -> &Schema {
        self.schema.as_ref().expect("work comes after `create`")
    }

    /// With `must_be_fresh`, an eventual read is sent as a strong one.
    async fn ask(
        &self,
        request: &Request,
        must_be_fresh: bool,
        limit: Option<usize>,
    ) -> Result<Reply, Error> {
        let (remote, is_strong) = (&self.remote, |consistency: &Consistency| {
            must_be_fresh || *consistency == Consistency::Strong
        });
        Ok(Ok(match request {
            Request::Get { key, consistency, projection } => Response::Item(
                remote.get(key, is_strong(consistency), projection.as_deref()).await?,
            ),
            Request::Query { partition, consistency, after } => {
                remote.query(partition, is_strong(consistency), after.as_ref(), limit).await?
            }
            Request::QueryIndex { index, partition, prefix, after } => {
                remote
                    .query_index(self.schema(), [index, partition, prefix], after.as_deref())
                    .await?
            }
            Request::ReadStream(key) => self.history.stream(self.schema(), key),
            Request::Write(write) => return remote.write(write).await,
            _ => return remote.transact(request.writes()).await,
        }))
    }

    /// Only a schedule may decide that a read lags, so this waits for an index that does.
    async fn ask_fresh(&self, request: &Request, limit: Option<usize>) -> Result<Reply, Error> {
        let began = Instant::now();
        loop {
            let reply = self.ask(request, true, limit).await?;
            let lags = matches!((request, &reply), (Request::QueryIndex { .. }, Ok(page))
                if !self.history.bears_out(self.schema(), request, page, false));
            if !lags || began.elapsed() > INDEX_TIMEOUT {
                return Ok(reply);
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }
}

impl Server for Dynamo {
    type Model = Table;

    async fn create(&mut self, store: &Table) -> Result<(), Error> {
        let schema = store.schema();
        if self.schema.as_ref().is_some_and(|loaded| loaded.indexes().eq(schema.indexes())) {
            self.schema = Some(schema.clone());
            return Ok(());
        }
        self.remove().await?;
        self.remote.table = unique_name();
        let cannot = |what: &str, error| Error::new(format!("cannot {what}: {error}"));
        // If this gets no answer, nothing has been created, and nothing needs removing.
        self.remote.is_active().await.map_err(|error| cannot("connect", error))?;
        let (created, began) = (self.remote.create(schema).await, Instant::now());
        self.schema = (!matches!(created, Ok(Err(_)))).then(|| schema.clone());
        created.and_then(|it| it).map_err(|error| cannot("create its table", error))?;
        while !self.remote.is_active().await? {
            if began.elapsed() > TABLE_TIMEOUT {
                return Err(Error::new("its table is not ready"));
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        Ok(())
    }

    async fn remove(&mut self) -> Result<(), Error> {
        let (remote, Some(_)) = (&self.remote, self.schema.take()) else { return Ok(()) };
        let left =
            |error| Error::new(format!("the table {} could not be removed: {error}", remote.table));
        remote.delete().await.map_err(left)
    }

    async fn load(&mut self, store: &Table) -> Result<(), Error> {
        let held = std::collections::BTreeMap::from_iter(self.remote.scan().await?);
        let strays =
            held.keys().filter(|key| store.item(key).is_none()).cloned().map(Write::delete);
        let missing = store.items("").filter(|(key, item)| held.get(key) != Some(item));
        for write in strays.chain(missing.map(|(key, item)| Write::put(key.clone(), item.clone())))
        {
            self.remote
                .write(&write)
                .await?
                .map_err(|why| Error::new(format!("a plain write fails: {why:?}")))?;
        }
        (self.history, self.answered) = Default::default();
        store.items("").for_each(|(key, item)| self.history.note(key, Some(item.clone())));
        Ok(())
    }

    async fn call(&self, _: usize, request: &Request) -> Result<Option<Reply>, Error> {
        self.ask(request, false, None).await.map(Some)
    }

    async fn send(
        &mut self,
        StagedRequest { process, request, expected, fault, .. }: StagedRequest<'_, Self>,
    ) -> Result<Option<Term>, Error> {
        let expected = expected.expect("no request to DynamoDB waits");
        let injected = match (fault, expected) {
            (Some(CONFLICT), _) => Some(stand_in::CONFLICT),
            (_, Err(Failure::TooManyItems)) => Some(stand_in::LIMIT),
            // If the endpoint never held that, its own reply shows the difference.
            (Some(STALE_READ | INDEX_LAG | TORN_QUERY), Ok(response)) => self
                .history
                .bears_out(self.schema(), request, response, true)
                .then_some(stand_in::LAG),
            _ => None,
        };
        if injected.is_some() {
            self.answered.push((process, expected.clone()));
            return Ok(injected);
        }
        let limit = match expected {
            Ok(Response::Page { items, next: Some(_) }) => Some(items.len()),
            _ => None,
        };
        let reply = self.ask_fresh(request, limit).await?;
        for write in request.writes().iter().filter(|write| write.action != Action::Check) {
            match &reply {
                Ok(Response::Written(item)) => self.history.note(&write.key, item.clone()),
                Ok(_) => {
                    self.history.note(&write.key, self.remote.get(&write.key, true, None).await?)
                }
                Err(_) => {}
            }
        }
        self.answered.push((process, reply));
        Ok(matches!(request, Request::ReadStream(_)).then_some(stand_in::STREAM))
    }

    async fn settle(&mut self) -> Result<Vec<(usize, Reached<Reply>)>, Error> {
        Ok(self
            .answered
            .drain(..)
            .map(|(process, reply)| (process, Reached::Reply(reply)))
            .collect())
    }

    fn catch_up(&mut self) {
        self.history.catch_up();
    }

    async fn contents(&self) -> Result<Contents, Error> {
        let named = |(key, item): (Key, Item)| (key.to_string(), item.to_string());
        Ok(self.remote.scan().await?.into_iter().map(named).collect())
    }

    fn contents_of(store: &Table) -> Contents {
        store.inspect().into_iter().collect()
    }

    fn tell(reply: &Reply) -> String {
        let item = |item: &Option<Item>| item.as_ref().map_or("no item".into(), Item::to_string);
        let reason = |reason: &Reason| match reason {
            Reason::Held => "held".into(),
            Reason::Failed(on) => format!("failed on {}", item(on)),
        };
        match reply {
            Ok(Response::Written(after)) => format!("leaves {}", item(after)),
            Ok(Response::Committed) => "committed".into(),
            Err(Failure::Refused(reasons)) => {
                format!("refused: {}", reasons.iter().map(reason).join("; "))
            }
            Ok(Response::Item(found)) => item(found),
            Ok(Response::Page { items, .. }) => {
                items.iter().map(|(key, own)| format!("({key}: {own})")).join(" ")
            }
            Ok(Response::Keys { keys, .. }) => format!("lists ({})", keys.iter().join("; ")),
            other => format!("{other:?}"),
        }
    }
}
