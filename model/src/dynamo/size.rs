//! The sizes of items, as DynamoDB counts them.

use super::{Attribute, Item, Key};

/// A page of a query ends once it holds this many bytes.
pub(super) const PAGE_BYTES: usize = 1 << 20;

/// The names of the two key attributes, taken to be `PK` and `SK`.
pub(super) const KEY_NAME_BYTES: usize = 4;

pub(super) fn key_bytes(key: &Key) -> usize {
    KEY_NAME_BYTES + key.partition.len() + key.sort.len()
}

pub(super) fn value_bytes(value: &Attribute) -> usize {
    match value {
        Attribute::Text(text) => text.len(),
        Attribute::Number(number) => {
            2 + number.unsigned_abs().checked_ilog10().unwrap_or(0) as usize / 2
        }
        Attribute::Flag(_) | Attribute::Null => 1,
        Attribute::List(all) => 3 + all.len() + all.iter().map(value_bytes).sum::<usize>(),
        Attribute::Map(item) => 3 + item.attributes().count() + item_bytes(item),
        Attribute::Texts(all) => all.iter().map(|text| text.len()).sum(),
    }
}

pub(super) fn item_bytes(item: &Item) -> usize {
    item.attributes().map(|(name, held)| name.len() + value_bytes(held)).sum()
}

pub(super) fn bytes(key: &Key, item: Option<&Item>) -> usize {
    key_bytes(key) + item.map_or(0, item_bytes)
}
