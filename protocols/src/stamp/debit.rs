//! The conditional write that takes tokens from a bucket.

use reparent_model::dynamo::{Condition, Edit, Write};

use super::items::{BucketId, CONSUMED, TOKEN, TOKENS};

/// One token from a bucket that has one. The stamp plays no part in the condition.
pub(super) fn debit(bucket: &BucketId) -> Write {
    consume(bucket, TOKEN).only_if(Condition::at_least(TOKENS, TOKEN))
}

/// Takes `amount` from a bucket that still exists, or gives it back if it is negative.
pub(super) fn consume(bucket: &BucketId, amount: i64) -> Write {
    Write::update(bucket.key(), vec![Edit::add(TOKENS, -amount), Edit::add(CONSUMED, amount)])
        .only_if(Condition::Exists)
}
