//! `bucket-directory`: an entity's buckets are listed from a partition of the table itself.
//!
//! An entry is written in the transaction that creates its bucket, beside the META check. So a
//! bucket is either listed by the time META changes, or born with the new stamp.

use reparent_model::dynamo::Consistency::Strong;
use reparent_model::dynamo::{Failure, Item, Request, Write};

use crate::stamp::catalog::repair;
use crate::stamp::client::Client;
use crate::stamp::items::{BY_ENTITY, BucketId, Entity, Record, Resource};

impl Client<'_> {
    pub(in crate::stamp) fn directory_entry(&self, bucket: &BucketId) -> Option<Write> {
        self.has(repair::BUCKET_DIRECTORY).then(|| Write::put(bucket.entry_key(), Item::default()))
    }

    /// The delete of a bucket, with its entry if it has one.
    pub(in crate::stamp) fn bucket_delete(&self, bucket: &BucketId) -> Request {
        let delete = Write::delete(bucket.key());
        match self.directory_entry(bucket) {
            Some(entry) => Request::Transact(vec![delete, Write::delete(entry.key)]),
            None => Request::Write(delete),
        }
    }

    /// The buckets of `entity`, for one resource or all: from the directory, or else the index.
    pub(in crate::stamp) async fn buckets_of(
        &self,
        entity: &Entity,
        resource: Option<&Resource>,
    ) -> Result<Vec<BucketId>, Failure> {
        if !self.has(repair::BUCKET_DIRECTORY) {
            let prefix = resource.map(Resource::index_prefix).unwrap_or_default();
            return self.list_buckets(BY_ENTITY, &entity.0, prefix).await;
        }
        let entries = self.cx.query(entity.directory(), Strong).await?;
        let buckets = entries.iter().filter_map(|(key, _)| match Record::at(key) {
            Record::Entry(bucket) => Some(bucket),
            _ => None,
        });
        Ok(buckets.filter(|own| resource.is_none_or(|only| own.resource == *only)).collect())
    }
}
