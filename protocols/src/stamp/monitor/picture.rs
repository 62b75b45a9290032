//! The table for a reader.

use std::collections::BTreeMap;

use reparent_model::Node;
use reparent_model::dynamo::Table;

use super::lineage::{StampMonitor, meta, true_stamp};
use super::quiet::buckets;
use super::stamps::place_of;
use crate::stamp::items::{
    Balance, BucketStamp, CASCADE, CONSUMED, Entity, Link, MARKER, Meta, Record, TOKEN,
};
use crate::stamp::narrate::{link, parent, policy};

/// Each entity, with the stamps of its buckets as its copies.
pub(super) fn tree(table: &Table) -> Vec<Node> {
    let mut stamps = BTreeMap::<Entity, Vec<_>>::new();
    for (key, _) in table.items("ENTITY#") {
        if let Record::Meta(entity) = Record::at(key) {
            stamps.entry(entity).or_default();
        }
    }
    for (bucket, image) in buckets(table, "BUCKET#") {
        let BucketStamp { link: stamped, cascade } = &image.stamp;
        let truth = true_stamp(table, &bucket.entity, &bucket.resource);
        let should_cascade = truth.as_ref().is_none_or(|truth| truth.cascade);
        let is_stale = truth
            .is_none_or(|truth| (&truth.link.parent, truth.cascade) != (&stamped.parent, *cascade));
        let names = match (&stamped.parent, cascade) {
            (None, _) => parent(stamped).into(),
            (Some(_), true) if should_cascade => link(stamped),
            (Some(_), true) => format!("{}, cascades against its policy", link(stamped)),
            (Some(_), false) => format!("{}, no cascade", link(stamped)),
        };
        let told = format!("{bucket}: {names}");
        stamps.entry(bucket.entity).or_default().push((told, is_stale));
    }
    let node = |(entity, stamps): (Entity, Vec<_>)| {
        let link = meta(table, &entity).map(|meta| meta.link);
        let note = match &link {
            None => "no META".into(),
            Some(Link { parent: Some(_), generation: Some(number), .. }) => {
                format!("generation {number}")
            }
            Some(_) => String::new(),
        };
        Node::new(entity, link.and_then(|link| link.parent)).note(note).copies(stamps)
    };
    stamps.into_iter().map(node).collect()
}

/// META, policies and buckets, a line each. A stamp's age is given in changes of META.
pub(super) fn describe_table(
    monitor: &StampMonitor,
    table: &Table,
    with_debits: bool,
) -> Vec<String> {
    let stamp = |stamp: &BucketStamp| match (&stamp.link.parent, stamp.cascade) {
        (Some(parent), true) => format!("cascades to {parent}"),
        (Some(parent), false) => format!("under {parent}, no cascade"),
        (None, _) => "no parent".into(),
    };
    let items =
        ["ENTITY#", "RESOURCE#", "BUCKET#"].into_iter().flat_map(|prefix| table.items(prefix));
    let describe = |(key, item)| {
        let record = Record::at(key);
        let state = match &record {
            Record::Meta(_) => Meta::live(item).map_or("deleted".into(), |meta| {
                let mut parts = vec![stamp(&meta.stamp(None))];
                parts.extend(meta.policies.iter().map(policy));
                parts.extend(item.get(MARKER).map(|_| "fan-out owed".into()));
                parts.join(", ")
            }),
            Record::Bucket(bucket) => {
                let (stamped, Balance { tokens, shards, .. }) =
                    (BucketStamp::of(item), Balance::of(item));
                let changes = monitor.lineage(&bucket.entity).held.len();
                let age = match place_of(monitor, bucket, &stamped.link)
                    .map(|place| changes - 1 - place)
                {
                    Some(0) => String::new(),
                    Some(age) => format!(", {age} behind META"),
                    None => ", as META never was".into(),
                };
                let shards =
                    if shards > 1 { format!(", one of {shards} shards") } else { String::new() };
                let debits = item.number(CONSUMED).filter(|_| with_debits);
                format!(
                    "{}{age}{shards}{}{}",
                    stamp(&stamped),
                    if tokens < TOKEN { ", empty" } else { "" },
                    debits.map_or(String::new(), |taken| format!(", {} debited", taken / TOKEN))
                )
            }
            _ => format!("cascade {}", if item.flag(CASCADE) == Some(true) { "on" } else { "off" }),
        };
        format!("{record}: {state}")
    };
    items.map(describe).collect()
}
