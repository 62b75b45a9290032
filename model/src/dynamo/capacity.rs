//! The capacity units that DynamoDB bills.

use super::size::bytes;
use super::{Change, Consistency, Request, Response, Table};
use crate::{Bill, Exchange};

const READ_UNIT_BYTES: usize = 4096;
const WRITE_UNIT_BYTES: usize = 1024;

fn read(bytes: usize, consistency: Consistency, items: usize) -> Bill {
    let units = bytes.div_ceil(READ_UNIT_BYTES).max(1) as f64;
    Bill::new(items, [if consistency == Consistency::Strong { units } else { units / 2.0 }, 0.0])
}

/// What the table charges for an exchange that it has just had. An index's own writes are left out.
pub(super) fn charge(
    table: &Table,
    Exchange { request, reply, changes }: &Exchange<Table>,
) -> Bill {
    match (request, reply) {
        (Request::Get { key, consistency, .. }, _) => {
            read(bytes(key, table.item(key)), *consistency, 1)
        }
        (Request::Query { consistency, .. }, Ok(Response::Page { items, .. })) => {
            let size = items.iter().map(|(key, item)| bytes(key, Some(item))).sum();
            read(size, *consistency, items.len())
        }
        (_, Ok(Response::Entries(entries))) => {
            let size = entries.iter().map(|(key, item)| bytes(key, Some(item))).sum();
            read(size, Consistency::Eventual, entries.len())
        }
        (Request::QueryIndex { index, .. }, Ok(Response::Keys { keys, .. })) => {
            let listings =
                keys.iter().flat_map(|key| table.schema().listings(key, table.item(key)));
            let of_index = listings.filter(|listing| listing.index == *index);
            let size = of_index.map(|listing| table.schema().bytes(&listing)).sum();
            read(size, Consistency::Eventual, keys.len())
        }
        _ => {
            // A write is billed by the larger of the item before and after, even if it is refused.
            let units = request.writes().iter().map(|write| {
                let change = changes.iter().find(|change| change.key == write.key);
                let before = change.and_then(|Change { before, .. }| before.as_ref());
                let size = bytes(&write.key, before).max(bytes(&write.key, table.item(&write.key)));
                size.div_ceil(WRITE_UNIT_BYTES)
            });
            let factor = if matches!(request, Request::Transact(_)) { 2 } else { 1 };
            Bill::new(request.writes().len(), [0.0, (factor * units.sum::<usize>()) as f64])
        }
    }
}
