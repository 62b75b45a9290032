//! Which parts of a table an exchange reads and writes.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Key, Name, Request, Schema, Table};
use crate::{Exchange, Regions};

#[derive(Hash)]
enum Region<'a> {
    /// An item with its old versions and its stream records.
    Item(&'a Key),
    Partition(&'a Name),
    /// A partition of an index.
    Index(&'a Name, &'a Name),
}

pub(super) fn of(schema: &Schema, exchange: &Exchange<Table>) -> Regions {
    let mut regions = Regions::default();
    let mut read = |region| regions.read.push(FxBuildHasher.hash_one(region));
    match &exchange.request {
        Request::Get { key, .. } | Request::ReadStream(key) => read(Region::Item(key)),
        Request::Query { partition, .. } => read(Region::Partition(partition)),
        Request::QueryIndex { index, partition, .. } => read(Region::Index(index, partition)),
        request @ (Request::Write(_) | Request::Transact(_)) => {
            request.writes().iter().for_each(|write| read(Region::Item(&write.key)));
        }
    }
    for change in &exchange.changes {
        let mut write = |region: Region<'_>| regions.written.push(FxBuildHasher.hash_one(region));
        write(Region::Item(&change.key));
        write(Region::Partition(&change.key.partition));
        let [was, is] =
            [&change.before, &change.after].map(|item| schema.listings(&change.key, item.as_ref()));
        for listing in was.iter().chain(&is).filter(|_| was != is) {
            write(Region::Index(&listing.index, &listing.at.partition));
        }
    }
    regions
}
