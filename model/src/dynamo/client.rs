//! Typed calls for protocols whose store is a [`Table`].

use std::ops::ControlFlow::{Break, Continue};

use super::{Change, Consistency, Failure, Item, Key, Name, Request, Response, Table, Write};
use crate::{Cx, Protocol};

impl Response {
    /// The item of a [`Response::Item`] or [`Response::Written`].
    pub fn into_item(self) -> Option<Item> {
        match self {
            Response::Item(item) | Response::Written(item) => item,
            _ => None,
        }
    }
}

impl<P: Protocol<Store = Table>> Cx<P> {
    /// Reads an item.
    pub async fn get(&self, key: Key, consistency: Consistency) -> Result<Option<Item>, Failure> {
        self.send(Request::get(key, consistency)).await.map(Response::into_item)
    }

    /// Writes an item, and returns it as it then is.
    pub async fn write(&self, write: Write) -> Result<Option<Item>, Failure> {
        self.send(Request::Write(write)).await.map(Response::into_item)
    }

    /// Makes all of these writes or none.
    pub async fn transact(&self, writes: Vec<Write>) -> Result<(), Failure> {
        self.send(Request::Transact(writes)).await.map(drop)
    }

    /// Reads a partition, page by page.
    pub async fn query(
        &self,
        partition: Name,
        consistency: Consistency,
    ) -> Result<Vec<(Key, Item)>, Failure> {
        self.iterate((Vec::new(), None), async |(mut found, after)| {
            let request = Request::Query { partition: partition.clone(), consistency, after };
            match self.send(request).await {
                Ok(Response::Page { items, next }) => {
                    found.extend(items);
                    if next.is_some() { Continue((found, next)) } else { Break(Ok(found)) }
                }
                Ok(_) => unreachable!("a query is answered with a page"),
                Err(failure) => Break(Err(failure)),
            }
        })
        .await
    }

    /// Lists the keys in a partition of an index whose sort key there begins with `prefix`.
    pub async fn query_index(
        &self,
        index: &str,
        partition: Name,
        prefix: Name,
    ) -> Result<Vec<Key>, Failure> {
        self.iterate((Vec::new(), None), async |(mut found, after)| {
            let (index, partition, prefix) = (index.into(), partition.clone(), prefix.clone());
            match self.send(Request::QueryIndex { index, partition, prefix, after }).await {
                Ok(Response::Keys { keys, next }) => {
                    found.extend(keys);
                    if next.is_some() { Continue((found, next)) } else { Break(Ok(found)) }
                }
                Ok(_) => unreachable!("an index query is answered with keys"),
                Err(failure) => Break(Err(failure)),
            }
        })
        .await
    }

    /// Reads the stream's records for an item.
    pub async fn stream(&self, key: Key) -> Result<Vec<Change>, Failure> {
        match self.send(Request::ReadStream(key)).await? {
            Response::Records(records) => Ok(records),
            _ => unreachable!("a stream read is answered with records"),
        }
    }
}
