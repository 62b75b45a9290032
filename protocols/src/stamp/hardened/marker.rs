//! The mark on META that says that its buckets may not have its stamp yet.

use reparent_model::dynamo::{Condition, Edit, Write};

use crate::stamp::catalog::repair;
use crate::stamp::client::Client;
use crate::stamp::items::{Entity, MARKER, Meta};
use crate::stamp::pins::meta_check;

/// The marker's one value, and so the one partition of its index.
pub(super) const OWED: &str = "owed";

/// The attribute to write with each change of META.
pub(in crate::stamp) fn marker(client: &Client<'_>) -> Option<(&'static str, &'static str)> {
    client.has(repair::FAN_OUT_MARKER).then_some((MARKER, OWED))
}

/// After each bucket has the stamp of `read`. If META has changed since, the marker is the later
/// change's, and stays. So it does after an error, which costs only a needless recovery.
pub(in crate::stamp) async fn clear_marker(client: &Client<'_>, entity: &Entity, read: &Meta) {
    let unchanged = meta_check(entity, Some(&read.link)).condition;
    let clear = Write::update(entity.meta_key(), vec![Edit::Remove(MARKER.into())]);
    _ = client.cx.write(clear.only_if(unchanged.and(Condition::Has(MARKER.into())))).await;
}
